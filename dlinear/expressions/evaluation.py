"""The values of an expression on a batch of rows.

A missing value is a null or a NaN. What is undefined, such as log(0), is missing too. A comparison
with a missing value is missing, and `and`, `or` and `not` then follow SQL.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of, to_float64
from dlinear.expressions.tree import Call, Column, Constant, Expression, Value, columns_of
from dlinear.stats.arrays import Floats

_MICROSECOND = timedelta(microseconds=1)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FEWEST_DIGITS, _ALL_DIGITS = 6, 17


class _Operand(NamedTuple):
    """values: an Arrow array, or the Python value of a constant."""

    values: Any
    expression: Expression

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.values, pa.Array)

    @property
    def kind(self) -> Kind:
        if self.is_constant:
            return Kind.TEXT if isinstance(self.values, str) else Kind.NUMBER
        return kind_of(self.values.type)

    def __str__(self) -> str:
        if isinstance(self.expression, Constant):
            return f"the {'text' if self.kind is Kind.TEXT else 'number'} {self.values!r:.60}"
        if isinstance(self.expression, Column):
            return f"column {self.expression.column!r}, which holds {self.kind}"
        names = ", ".join(map(repr, columns_of([self.expression])))
        return f"{self.kind} made from {names or 'constants':.200}"


def evaluate(expression: Expression, rows: pa.RecordBatch) -> pa.Array:
    """On no rows, this checks the types: whatever is wrong with them raises a `DataError`."""
    if isinstance(expression, Column):
        return rows.column(expression.column)
    if isinstance(expression, Constant):
        return pa.repeat(_storable(expression.value), len(rows))
    if expression.function not in _FUNCTIONS:
        raise DataError(f"{expression.function}() has not learnt from any rows. Fit the model.")
    first, *others = expression.arguments
    operands = [_Operand(_decoded(evaluate(first, rows)), first)] + [
        _Operand(each.value if isinstance(each, Constant) else _decoded(evaluate(each, rows)), each)
        for each in others
    ]
    with np.errstate(all="ignore"):
        return _FUNCTIONS[expression.function](expression, *operands)


def numbers(expression: Expression, rows: pa.RecordBatch, user: str) -> Floats:
    """The values as floats, with NaN for missing ones. `user` is what needs them, for messages."""
    return as_numbers(evaluate(expression, rows), expression, user)


def as_numbers(values: pa.Array, expression: Expression, user: str) -> Floats:
    """As `numbers`, for an expression whose values are at hand."""
    return np.asarray(_floats(user, _Operand(values, expression)))


def condition(expression: Expression, rows: pa.RecordBatch, user: str) -> pa.BooleanArray:
    return _booleans(user, _Operand(_decoded(evaluate(expression, rows)), expression))


def bin_names(edges: Sequence[Any]) -> list[str]:
    """With as many digits as tell the edges apart."""
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS + 1):
        shown = [
            f"{e:.0f}" if 1e6 <= abs(e) < 1e16 and e == int(e) else f"{e:.{digits}g}" for e in edges
        ]
        if len(set(shown)) == len(shown):
            break
    return [f"({low}, {high}]" for low, high in pairwise(["-inf", *shown])] + [
        f"({shown[-1]}, inf)"
    ]


def _storable(value: Value) -> Value:
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _floats(user: str, operand: _Operand) -> Floats | float:
    if operand.kind not in (Kind.NUMBER, Kind.EMPTY):
        is_time = operand.kind is Kind.TIME
        advice = "Take a part of it, as with hour(...)." if is_time else "Convert it to numbers."
        raise DataError(f"{user} needs numbers, but is given {operand}. {advice}")
    if operand.is_constant:
        return float(operand.values)
    values = (
        operand.values if pa.types.is_integer(operand.values.type) else to_float64(operand.values)
    )
    return values.to_numpy(zero_copy_only=False).astype(float, copy=False)


def _booleans(user: str, operand: _Operand) -> Any:
    if isinstance(operand.values, bool):
        return pa.scalar(operand.values)
    if operand.is_constant or operand.values.type not in (pa.bool_(), pa.null()):
        raise DataError(
            f"{user} needs true or false, but is given {operand}. Compare it, as in x > 0."
        )
    return operand.values.cast(pa.bool_())


def _title(call: Call) -> str:
    return f"{call.function}()" if call.function[0].isalpha() else repr(call.function)


def _arithmetic(function: Callable[..., Floats], call: Call, *operands: _Operand) -> pa.Array:
    values = function(*(_floats(_title(call), operand) for operand in operands))
    values[np.isinf(values)] = np.nan
    return pa.array(values)


def _from_the_left(function: Callable[..., Floats]) -> Callable[..., Floats]:
    return lambda *values: reduce(function, values)


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    # In a chain, x / 0 / y must not come back from infinity.
    return numerator / np.where(denominator == 0, np.nan, denominator)


def _power(base: Floats, exponent: Floats) -> Floats:
    # By IEEE's rules, NaN ** 0 and 1 ** NaN are 1.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, base**exponent)


def _logic(function: Callable[..., pa.Array], call: Call, *operands: _Operand) -> pa.Array:
    values = [_booleans(repr(call.function), operand) for operand in operands]
    return reduce(function, values) if len(values) > 1 else function(*values)


def _is_null(call: Call, operand: _Operand) -> pa.Array:
    return pc.is_null(operand.values, nan_is_null=True)


def _date_part(function: Callable[..., pa.Array], call: Call, operand: _Operand) -> pa.Array:
    values = operand.values
    if pa.types.is_date(values.type) or operand.kind is Kind.EMPTY:
        values = values.cast(pa.timestamp("ms"))
    is_clock = pa.types.is_time(values.type) and call.function == "hour"
    if not (pa.types.is_timestamp(values.type) or is_clock):
        raise DataError(
            f"{_title(call)} needs dates or timestamps, but is given {operand}. Convert it."
        )
    if fixed := _fixed_offset(getattr(values.type, "tz", None)):
        unit = values.type.unit
        offset = pa.scalar(fixed.utcoffset(None), pa.duration(unit))
        values = pc.add(values.cast(pa.timestamp(unit)), offset)
    return function(values)


def _fixed_offset(zone: str | None) -> tzinfo | None:
    """A zone such as "+05:30", which Arrow 21 cannot compute with."""
    return datetime.strptime(zone, "%z").tzinfo if zone and zone[0] in "+-" else None


def _cut(call: Call, operand: _Operand, *edges: _Operand) -> pa.Array:
    values = np.asarray(_floats("cut()", operand))
    limits, names = _bins(tuple([float(_floats("cut()", edge)) for edge in edges]))
    bins = pa.array(limits.searchsorted(values).astype(np.int32), mask=np.isnan(values))
    return pa.DictionaryArray.from_arrays(bins, names, ordered=True, safe=False)


@lru_cache(maxsize=256)
def _bins(edges: tuple[float, ...]) -> tuple[Floats, pa.Array]:
    return np.array(edges), pa.array(bin_names(edges))


def _compare(
    in_numpy: Callable[..., Any], in_arrow: Callable[..., Any], call: Call, *sides: _Operand
) -> pa.Array:
    left, right = sides
    if isinstance(left.expression, Constant) and not right.is_constant:
        right, left = _Operand(left.expression.value, left.expression), right
        in_numpy, in_arrow = _flipped(in_numpy), _flipped(in_arrow)
    if Kind.EMPTY in (left.kind, right.kind):
        return pa.nulls(len(left.values), pa.bool_())
    if left.kind is right.kind is not Kind.NUMBER:
        try:
            return in_arrow(_as_text(left), _as_text(right))
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid):
            raise _cannot_compare(left, right) from None
    missing = _is_missing(left) if right.is_constant else _is_missing(left) | _is_missing(right)
    return pa.array(in_numpy(_exact(left), _comparable(right, left)), mask=missing)


def _flipped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda left, right: function(right, left)


def _among(call: Call, operand: _Operand, *choices: _Operand) -> pa.Array:
    if operand.kind is Kind.EMPTY:
        return pa.nulls(len(operand.values), pa.bool_())
    if all(operand.kind is choice.kind is Kind.TEXT for choice in choices):
        texts = _as_text(operand)
        is_among = pc.is_in(texts, pa.array(call.constants, texts.type))
        return pa.array(is_among.to_numpy(zero_copy_only=False), mask=_is_missing(operand))
    wanted = [_comparable(choice, operand) for choice in choices]
    values = _exact(operand)
    if values.dtype.kind in "iu":
        limits = np.iinfo(values.dtype)
        wanted = [int(x) for x in wanted if x == int(x) and limits.min <= x <= limits.max]
    return pa.array(np.isin(values, np.array(wanted, values.dtype)), mask=_is_missing(operand))


def _as_text(operand: _Operand) -> Any:
    """Text as bytes, whose order in UTF-8 is that of its code points. Others stay as they are."""
    if operand.is_constant:
        return pa.scalar(operand.values.encode(), pa.large_binary())
    return operand.values.cast(pa.large_binary()) if operand.kind is Kind.TEXT else operand.values


def _is_missing(operand: _Operand) -> np.ndarray:
    return pc.is_null(operand.values, nan_is_null=True).to_numpy(zero_copy_only=False)


def _exact(operand: _Operand) -> np.ndarray:
    """Numbers in their own type, so that large integers stay apart and a float32 0.1 equals 0.1.
    Dates and timestamps are counts of their unit."""
    values, dtype = operand.values, operand.values.type
    if pa.types.is_floating(dtype):
        return values.to_numpy(zero_copy_only=False)
    if operand.kind is Kind.TIME:
        values = values.view(pa.int32() if dtype.bit_width == 32 else pa.int64())
    elif not pa.types.is_integer(dtype):
        with suppress(pa.ArrowInvalid):
            return _exact(operand._replace(values=values.cast(pa.int64())))
        return to_float64(values).to_numpy(zero_copy_only=False)
    return values.fill_null(0).to_numpy()


def _comparable(operand: _Operand, other: _Operand) -> Any:
    """The operand in the terms of `_exact(other)`."""
    if operand.kind is other.kind is Kind.NUMBER:
        return operand.values if operand.is_constant else _exact(operand)
    dtype = other.values.type
    is_dated = pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)
    if not (is_dated and isinstance(operand.values, str)):
        raise _cannot_compare(other, operand)
    unit = {pa.date32(): 86_400 * 10**9, pa.date64(): 10**6}.get(dtype) or _NANOSECONDS[dtype.unit]
    ticks, rest = divmod(
        microseconds(operand.values, getattr(dtype, "tz", None), other) * 1000, unit
    )
    return ticks + 0.5 if rest else ticks


def microseconds(text: str, zone: str | None, other: object) -> int:
    """Since 1970. Text without a zone is in `zone`, that of the `other` side of its comparison."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DataError(
            f"{text!r:.60} is compared with {other}, but is not a date. Write it as '2024-01-31' "
            "or '2024-01-31 18:30'."
        ) from None
    if moment.tzinfo and not zone:
        raise DataError(f"{text!r} has a time zone, unlike {other}. Leave the zone out.")
    moment = moment.replace(tzinfo=moment.tzinfo or _fixed_offset(zone))
    if zone and not moment.tzinfo:
        local = pa.scalar(moment, pa.timestamp("us"))
        return pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest").value
    epoch = datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    return (moment - epoch) // _MICROSECOND


def _cannot_compare(left: _Operand, right: _Operand) -> DataError:
    return DataError(
        f"Cannot compare {left}, with {right}. Put text and dates in quotes, and numbers without."
    )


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
    "==": partial(_compare, operator.eq, pc.equal),
    "!=": partial(_compare, operator.ne, pc.not_equal),
    "<": partial(_compare, operator.lt, pc.less),
    "<=": partial(_compare, operator.le, pc.less_equal),
    ">": partial(_compare, operator.gt, pc.greater),
    ">=": partial(_compare, operator.ge, pc.greater_equal),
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
    "cut": _cut,
}
