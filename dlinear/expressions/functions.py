"""The functions and operators of expressions: the parameters, values and slopes of each.

A missing value is a null or a NaN. What is undefined, such as log(0), is missing too. A comparison
with a missing value is missing, and `and`, `or` and `not` then follow SQL. `comparisons` says what
equal and less mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions import choices
from dlinear.expressions.bins import cut
from dlinear.expressions.comparisons import compare, is_among
from dlinear.expressions.kinds import Kind
from dlinear.expressions.operands import Operand
from dlinear.expressions.times import is_dated, wall_clock
from dlinear.expressions.tree import COMPARISONS, Call, Expression
from dlinear.stats.arrays import Floats

Slopes: TypeAlias = Sequence[Floats | float]


@dataclass(frozen=True)
class Function:
    """A function or an operator of one row.

    values: takes the `Call`, and an `Operand` for each of its arguments.
    parameters: their names, as a formula may write them.
    slopes: takes the arguments as floats, and gives the partial derivative by each. Without it,
        marginal effects take the function's value for an input of its own.
    is_variadic: whether its last parameter may be repeated.
    """

    values: Callable[..., pa.Array]
    parameters: tuple[str, ...] = ("x",)
    slopes: Callable[..., Slopes] | None = None
    is_variadic: bool = False


def check_calls(expression: Expression) -> None:
    """Raise a ValueError if a call does not fit its function, as in a damaged model file."""
    if not isinstance(expression, Call):
        return
    name, count = expression.function, len(expression.arguments)
    if name not in CALLABLE:
        raise ValueError(f"there is no function {name!r}")
    function, constants = CALLABLE[name], expression.constants
    surplus = count - len(function.parameters)
    lacks_constants = name in ("in", "cut", "qcut") and len(constants) < count - 1
    if surplus < 0 or (surplus and not function.is_variadic) or lacks_constants:
        raise ValueError(f"{name!r} has the wrong arguments")
    n_labels = sum(isinstance(value, str) for value in constants)
    if name == "cut" and n_labels and 2 * n_labels != count:
        raise ValueError("'cut' must have a label for each bin")
    for argument in expression.arguments:
        check_calls(argument)


def _arithmetic(
    formula: Callable[..., Floats],
    slopes: Callable[..., Slopes] | None,
    parameters: tuple[str, ...] = ("x",),
    is_variadic: bool = False,
) -> Function:
    """A function of floats. One that is variadic is applied from the left."""

    def values(call: Call, *operands: Operand) -> pa.Array:
        floats: list[Any] = [operand.floats(call.title) for operand in operands]
        result = reduce(formula, floats) if is_variadic else formula(*floats)
        result[np.isinf(result)] = np.nan
        return pa.array(result)

    return Function(values, parameters, slopes, is_variadic)


def _product_slopes(*factors: Floats) -> Slopes:
    return [reduce(np.multiply, factors[:k] + factors[k + 1 :]) for k in range(len(factors))]


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    # NaN and not infinity, since y / 0 / z must stay missing whatever z is.
    return numerator / np.where(denominator == 0, np.nan, denominator)


def _quotient_slopes(x: Floats, *divisors: Floats) -> Slopes:
    reciprocal = reduce(_divide, divisors, np.ones_like(x))
    return [reciprocal, *(-x * reciprocal / each for each in divisors)]


def _power(base: Floats, exponent: Floats) -> Floats:
    # By IEEE's rules, NaN ** 0 and 1 ** NaN are 1.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, base**exponent)


def _clip_slopes(x: Floats, low: Floats, high: Floats) -> Slopes:
    clipped = np.clip(x, low, high)
    return [clipped == x, *((clipped == limit) & (clipped != x) for limit in (low, high))]


def _logic(kernel: Callable[..., pa.Array], call: Call, *operands: Operand) -> pa.Array:
    values = [operand.booleans(repr(call.function)) for operand in operands]
    return reduce(kernel, values) if len(values) > 1 else kernel(*values)


def _date_part(kernel: Callable[..., pa.Array], call: Call, operand: Operand) -> pa.Array:
    values = operand.values
    if operand.kind is Kind.EMPTY:
        return pa.nulls(len(values), pa.int64())
    if operand.kind is Kind.TEXT:
        return kernel(operand.clock())
    if not (is_dated(values.type) or (pa.types.is_time(values.type) and call.function == "hour")):
        raise DataError(
            f"{call.title} needs dates or timestamps, but is given {operand}. Convert it."
        )
    return kernel(wall_clock(values))


def _not_learnt(call: Call, *_: Operand) -> pa.Array:
    raise DataError(f"{call.title} has not learnt from any rows. Fit the model.")


_AB = ("a", "b")
# An entry here is a function of formulas and of `where`. `model/sql/expressions.py` has its SQL.
FUNCTIONS = {
    "log": _arithmetic(np.log, lambda x: [1 / x]),
    "log10": _arithmetic(np.log10, lambda x: [1 / (x * np.log(10))]),
    "log1p": _arithmetic(np.log1p, lambda x: [1 / (1 + x)]),
    "exp": _arithmetic(np.exp, lambda x: [np.exp(x)]),
    "sqrt": _arithmetic(np.sqrt, lambda x: [0.5 / np.sqrt(x)]),
    "abs": _arithmetic(np.abs, lambda x: [np.sign(x)]),
    "floor": _arithmetic(np.floor, None),
    "min": Function(partial(choices.extreme, "<="), _AB, lambda a, b: [a <= b, a > b]),
    "max": Function(partial(choices.extreme, ">="), _AB, lambda a, b: [a >= b, a < b]),
    "ifelse": Function(choices.ifelse, ("test", *_AB), lambda test, *_: [0, test, 1 - test]),
    "coalesce": Function(choices.coalesce, _AB, lambda a, _: [~np.isnan(a), np.isnan(a)]),
    "days_between": Function(choices.days_between, ("start", "end")),
    "isnull": Function(lambda _, x: pc.is_null(x.values, nan_is_null=True)),
    "year": Function(partial(_date_part, pc.year)),
    "month": Function(partial(_date_part, pc.month)),
    "day": Function(partial(_date_part, pc.day)),
    "weekday": Function(partial(_date_part, pc.day_of_week)),
    "hour": Function(partial(_date_part, pc.hour)),
    "clip": _arithmetic(np.clip, _clip_slopes, ("x", "low", "high")),
    "cut": Function(cut, ("x", "edges"), is_variadic=True),
    "qcut": Function(_not_learnt, ("x", "n")),
    "scale": Function(_not_learnt),
}
_XY = ("x", "y")
_OPERATORS = {
    "+": _arithmetic(np.add, lambda *terms: [1] * len(terms), _XY, is_variadic=True),
    "-": _arithmetic(np.subtract, lambda _, *rest: [1] + [-1] * len(rest), _XY, is_variadic=True),
    "*": _arithmetic(np.multiply, _product_slopes, _XY, is_variadic=True),
    "/": _arithmetic(_divide, _quotient_slopes, _XY, is_variadic=True),
    "**": _arithmetic(_power, lambda x, y: [y * x ** (y - 1), x**y * np.log(x)], _XY),
    **dict.fromkeys(COMPARISONS, Function(lambda call, x, y: compare(call.function, x, y), _XY)),
    "in": Function(lambda _, x, *choices: is_among(x, choices), _XY, is_variadic=True),
    "and": Function(partial(_logic, pc.and_kleene), _XY, is_variadic=True),
    "or": Function(partial(_logic, pc.or_kleene), _XY, is_variadic=True),
    "not": Function(partial(_logic, pc.invert)),
}
# All that a `Call` can name.
CALLABLE = FUNCTIONS | _OPERATORS
