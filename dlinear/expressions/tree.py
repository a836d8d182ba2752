"""An expression is a tree of plain values, which can be compared, saved and walked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

Value: TypeAlias = bool | int | float | str

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
# These give true or false.
TESTS = (*COMPARISONS, "in", "and", "or", "not", "isnull")
DATE_PARTS = ("year", "month", "day", "weekday", "hour")
DATE_FUNCTIONS = (*DATE_PARTS, "days_between")
# The value of each is that of one of its last two arguments.
CHOICES = ("ifelse", "coalesce", "min", "max")
# These depend on the training rows, and are replaced by plain expressions once those are known.
LEARNT = ("scale", "qcut")


@dataclass(frozen=True)
class Column:
    column: str


@dataclass(frozen=True)
class Constant:
    value: Value


@dataclass(frozen=True)
class Call:
    """One of those in `functions.py`. An operator with many arguments is applied from the left.

    After its first argument, "in" has the constants to look for, and "cut" its rising edges
    and then, if they are not the usual ones, the labels of its bins.
    """

    function: str
    arguments: tuple["Column | Constant | Call", ...]

    @property
    def title(self) -> str:
        """How a message names its function."""
        return f"{self.function}()" if self.function[0].isalpha() else repr(self.function)

    @property
    def constants(self) -> list[Value]:
        """The values of the constants among the arguments after the first."""
        return [each.value for each in self.arguments[1:] if isinstance(each, Constant)]


Expression: TypeAlias = Column | Constant | Call


def chained(operator: str, operands: Sequence[Expression]) -> Expression:
    """The operands joined by the operator. A single operand stands alone."""
    return Call(operator, tuple(operands)) if len(operands) > 1 else operands[0]


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for argument in expression.arguments:
            yield from walk(argument)


def columns_of(expressions: Iterable[Expression]) -> list[str]:
    nodes = (node for expression in expressions for node in walk(expression))
    return list(dict.fromkeys(node.column for node in nodes if isinstance(node, Column)))


def column_uses(expression: Expression) -> Iterator[tuple[str, str, list[str]]]:
    """For each column that is an argument: the function, the column, and the text arguments.

    A column that an argument may choose counts too, as t does in hour(coalesce(t, u)). The test of
    an `ifelse` does not, since it never meets the other arguments.
    """
    for call in (node for node in walk(expression) if isinstance(node, Call)):
        arguments = call.arguments[1:] if call.function == "ifelse" else call.arguments
        constants = (each.value for each in arguments if isinstance(each, Constant))
        texts = [value for value in constants if isinstance(value, str)]
        for name in dict.fromkeys(chain.from_iterable(map(_passed_on, arguments))):
            yield call.function, name, texts


def _passed_on(expression: Expression) -> Iterator[str]:
    """The columns whose own values it may have."""
    if isinstance(expression, Column):
        yield expression.column
    elif isinstance(expression, Call) and expression.function in CHOICES:
        for argument in expression.arguments[-2:]:
            yield from _passed_on(argument)


def compared_columns(expressions: Iterable[Expression]) -> list[str]:
    """The columns whose own values are compared, looked up in a list, or put in bins."""
    uses = (use for expression in expressions for use in column_uses(expression))
    comparing = (*COMPARISONS, "in", "cut", "qcut")
    return list(dict.fromkeys(name for function, name, _ in uses if function in comparing))


def learnt_calls(expression: Expression) -> list[Call]:
    return [node for node in walk(expression) if isinstance(node, Call) and node.function in LEARNT]


def rewritten(expression: Expression, rewrite: Callable[[Call], Expression]) -> Expression:
    """The expression with `rewrite` applied to every call, from the leaves up."""
    if not isinstance(expression, Call):
        return expression
    arguments = tuple(rewritten(argument, rewrite) for argument in expression.arguments)
    return rewrite(Call(expression.function, arguments))
