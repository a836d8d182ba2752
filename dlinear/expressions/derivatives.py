"""Derivatives of expressions. A step function, such as a comparison, counts as constant."""

from collections.abc import Iterator

from dlinear.expressions.tree import Call, Constant, Expression, chained

SMOOTH = ("+", "-", "*", "/", "**", "log", "log1p", "exp", "sqrt", "abs", "clip")
_ONE = Constant(1)


def inputs_of(expression: Expression) -> Iterator[Expression]:
    """The subexpressions of which it is a smooth function: columns, parts of dates, and tests."""
    if isinstance(expression, Call) and expression.function in SMOOTH:
        for argument in expression.arguments:
            yield from inputs_of(argument)
    elif not isinstance(expression, Constant):
        yield expression


def derivative(expression: Expression, of: Expression) -> Expression | None:
    """The derivative with respect to one of `inputs_of`. None stands for zero."""
    if expression == of:
        return _ONE
    if not (isinstance(expression, Call) and expression.function in SMOOTH):
        return None
    inner = (derivative(argument, of) for argument in expression.arguments)
    parts = [_call("*", _partial(expression, k), each) for k, each in enumerate(inner) if each]
    return chained("+", parts) if parts else None


def _partial(call: Call, position: int) -> Expression:
    """The partial derivative of the call with respect to the argument at this position."""
    x, *others = arguments = call.arguments
    rest = arguments[:position] + arguments[position + 1 :]
    match call.function, position:
        case ("+", _) | ("-", 0):
            return _ONE
        case "-", _:
            return Constant(-1)
        case "*", _:
            return chained("*", rest)
        case "/", 0:
            return _call("/", _ONE, *others)
        case "/", _:
            return _call("/", call, arguments[position], Constant(-1))
        case "**", 0:
            return _call("*", others[0], _call("**", x, _call("-", others[0], _ONE)))
        case "**", _:
            return _call("*", call, _call("log", x))
        case "log", _:
            return _call("/", _ONE, x)
        case "log1p", _:
            return _call("/", _ONE, _call("+", _ONE, x))
        case "exp", _:
            return call
        case "sqrt", _:
            return _call("/", Constant(0.5), call)
        case "abs", _:
            return _call("-", _call(">", x, Constant(0)), _call("<", x, Constant(0)))
        case "clip", 0:
            return _call("==", call, x)
    return _call("and", _call("==", call, arguments[position]), _call("!=", call, x))


def _call(function: str, *arguments: Expression) -> Expression:
    return Call(function, arguments)
