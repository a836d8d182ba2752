"""From the values of an expression back to those of a part of it, as from log(x) to x."""

from collections.abc import Callable
from math import prod

import numpy as np

from dlinear.expressions.tree import Call, Constant, Expression, walk
from dlinear.stats.arrays import Floats

# Each leaves some values as they are, and moves the others onto those.
_LOSSY = ("clip", "min", "max", "coalesce", "floor")
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "exp": np.log,
    "sqrt": np.square,
    **dict.fromkeys(_LOSSY, lambda y: y),
}


def inverse(expression: Expression, part: Expression, y: Floats) -> Floats | None:
    """Values of `part` at which the expression is y. None unless it is monotone over y's range."""
    if expression == part:
        return y
    if not isinstance(expression, Call):
        return None
    arguments = expression.arguments
    inner = [each for each in arguments if not isinstance(each, Constant)]
    constants = [each.value for each in arguments if isinstance(each, Constant)]
    if len(inner) != 1 or any(isinstance(each, str) for each in constants):
        return None
    with np.errstate(all="ignore"):
        is_first = inner[0] == arguments[0]
        x = _argument(expression.function, is_first, list(map(float, constants)), y)
    return inverse(inner[0], part, x) if x is not None and np.isfinite(x).all() else None


def is_lossy(expression: Expression) -> bool:
    """Whether the inverse of its range may be only a part of the range that gave it."""
    return any(isinstance(node, Call) and node.function in _LOSSY for node in walk(expression))


def _argument(function: str, is_first: bool, constants: list[float], y: Floats) -> Floats | None:
    """The one argument that is not a constant. is_first: whether it stands before them."""
    has_one_sign = y.min() > 0 or y.max() < 0  # otherwise 1 / y has a pole in the range
    match function, is_first, constants:
        case "+", _, _:
            return y - sum(constants)
        case "*", _, _:
            return y / prod(constants)
        case "-", True, _:
            return y + sum(constants)
        case "-", False, [first, *others]:
            return first - sum(others) - y
        case "/", True, _:
            return y * prod(constants)
        case "/", False, [first, *others] if has_one_sign:
            return first / (y * prod(others))
        case "**", True, [power] if power % 2 and (power > 0 or has_one_sign):
            return np.sign(y) * np.abs(y) ** (1 / power)
        case "**", False, [base]:
            return np.log(y) / np.log(base)
    return _INVERSES[function](y) if function in _INVERSES else None
