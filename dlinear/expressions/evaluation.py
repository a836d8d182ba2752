"""The values of an expression on a batch of rows.

A missing value is a null or a NaN. What is undefined, such as log(0), is missing too. A comparison
with a missing value is missing, and `and`, `or` and `not` then follow SQL. `comparisons` says what
equal and less mean.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.bins import cut
from dlinear.expressions.comparisons import compare, is_among
from dlinear.expressions.kinds import Kind
from dlinear.expressions.operands import Operand
from dlinear.expressions.texts import UUID_TYPE, uuid_texts
from dlinear.expressions.times import is_dated, wall_clock
from dlinear.expressions.tree import COMPARISONS, Call, Column, Constant, Expression, Value
from dlinear.stats.arrays import Floats


def evaluate(expression: Expression, rows: pa.RecordBatch) -> pa.Array:
    """The value for each row. Wrong types raise a `DataError`, even on a batch of no rows."""
    if isinstance(expression, Column):
        return rows.column(expression.column)
    if isinstance(expression, Constant):
        return pa.repeat(_storable(expression.value), len(rows))
    if expression.function not in _FUNCTIONS:
        raise DataError(f"{expression.function}() has not learnt from any rows. Fit the model.")
    first, *others = expression.arguments
    operands = [Operand(_decoded(evaluate(first, rows)), first)] + [
        Operand(each.value if isinstance(each, Constant) else _decoded(evaluate(each, rows)), each)
        for each in others
    ]
    with np.errstate(all="ignore"):
        return _FUNCTIONS[expression.function](expression, *operands)


def numbers(expression: Expression, rows: pa.RecordBatch, user: str) -> Floats:
    """The values as floats, with NaN for missing ones. `user` is what needs them, for messages."""
    return as_numbers(evaluate(expression, rows), expression, user)


def as_numbers(values: pa.Array, expression: Expression, user: str) -> Floats:
    """As `numbers`, for an expression that has been evaluated already."""
    return np.asarray(Operand(values, expression).floats(user))


def condition(expression: Expression, rows: pa.RecordBatch, user: str) -> pa.BooleanArray:
    return _booleans(user, Operand(_decoded(evaluate(expression, rows)), expression))


def _storable(value: Value) -> Value:
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _decoded(array: pa.Array) -> pa.Array:
    if array.type == UUID_TYPE:
        return uuid_texts(array)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _booleans(user: str, operand: Operand) -> pa.Array | pa.Scalar:
    if isinstance(operand.values, bool):
        return pa.scalar(operand.values)
    if operand.is_constant or operand.values.type not in (pa.bool_(), pa.null()):
        raise DataError(
            f"{user} needs true or false, but is given {operand}. Compare it, as in x > 0."
        )
    return operand.values.cast(pa.bool_())


def _title(call: Call) -> str:
    return f"{call.function}()" if call.function[0].isalpha() else repr(call.function)


def _arithmetic(function: Callable[..., Floats], call: Call, *operands: Operand) -> pa.Array:
    values = function(*(operand.floats(_title(call)) for operand in operands))
    values[np.isinf(values)] = np.nan
    return pa.array(values)


def _from_the_left(function: Callable[..., Floats]) -> Callable[..., Floats]:
    return lambda *values: reduce(function, values)


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    # NaN and not infinity, since y / 0 / z must stay missing whatever z is.
    return numerator / np.where(denominator == 0, np.nan, denominator)


def _power(base: Floats, exponent: Floats) -> Floats:
    # By IEEE's rules, NaN ** 0 and 1 ** NaN are 1.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, base**exponent)


def _logic(function: Callable[..., pa.Array], call: Call, *operands: Operand) -> pa.Array:
    values = [_booleans(repr(call.function), operand) for operand in operands]
    return reduce(function, values) if len(values) > 1 else function(*values)


def _is_null(call: Call, operand: Operand) -> pa.Array:
    return pc.is_null(operand.values, nan_is_null=True)


def _date_part(function: Callable[..., pa.Array], call: Call, operand: Operand) -> pa.Array:
    values = operand.values
    if operand.kind is Kind.EMPTY:
        return pa.nulls(len(values), pa.int64())
    if operand.kind is Kind.TEXT:
        return function(operand.clock())
    if not (is_dated(values.type) or (pa.types.is_time(values.type) and call.function == "hour")):
        raise DataError(
            f"{_title(call)} needs dates or timestamps, but is given {operand}. Convert it."
        )
    return function(wall_clock(values))


def _compare(call: Call, left: Operand, right: Operand) -> pa.Array:
    return compare(call.function, left, right)


def _among(call: Call, operand: Operand, *choices: Operand) -> pa.Array:
    return is_among(operand, choices)


_FUNCTIONS: dict[str, Callable[..., pa.Array]] = {
    "+": partial(_arithmetic, _from_the_left(np.add)),
    "-": partial(_arithmetic, _from_the_left(np.subtract)),
    "*": partial(_arithmetic, _from_the_left(np.multiply)),
    "/": partial(_arithmetic, _from_the_left(_divide)),
    "**": partial(_arithmetic, _power),
    "log": partial(_arithmetic, np.log),
    "log1p": partial(_arithmetic, np.log1p),
    "exp": partial(_arithmetic, np.exp),
    "sqrt": partial(_arithmetic, np.sqrt),
    "abs": partial(_arithmetic, np.abs),
    "clip": partial(_arithmetic, np.clip),
    **dict.fromkeys(COMPARISONS, _compare),
    "in": _among,
    "and": partial(_logic, pc.and_kleene),
    "or": partial(_logic, pc.or_kleene),
    "not": partial(_logic, pc.invert),
    "isnull": _is_null,
    "year": partial(_date_part, pc.year),
    "month": partial(_date_part, pc.month),
    "day": partial(_date_part, pc.day),
    "weekday": partial(_date_part, pc.day_of_week),
    "hour": partial(_date_part, pc.hour),
    "cut": cut,
}
