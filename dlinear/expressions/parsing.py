"""From text to expressions. Nothing is ever run as Python: only the listed functions exist."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import groupby, pairwise
from typing import Any

from dlinear.errors import DataError
from dlinear.expressions import unsupported
from dlinear.expressions.functions import FUNCTIONS
from dlinear.expressions.kinds import EXACT_IN_FLOAT64, LONGEST_INTEGER, exact_number
from dlinear.expressions.syntax import MAX_DEPTH, Node, Syntax, suggestion, unquoted
from dlinear.expressions.tree import (
    LEARNT,
    Call,
    Column,
    Constant,
    Expression,
    Value,
    chained,
    learnt_calls,
)

MAX_BINS = 1_000

# Each function's parameters. Those after "*" may be left out.
_ROW_FUNCTIONS = {"I": ("x",)} | {name: each.parameters for name, each in FUNCTIONS.items()}
FORMULA_FUNCTIONS: dict[str, Sequence[str]] = {
    "C": ("x", "*", "ref", "min_count", "max_levels"),
    "poly": ("x", "degree", "*", "raw"),
    "bs": ("x", "*", "df", "knots", "degree"),
    "ns": ("x", "*", "df", "knots"),
    **dict.fromkeys(["offset", "increasing", "decreasing"], ("x",)),
}
# R's names for functions that mean the same here.
_ALIASES = {
    **dict.fromkeys(["factor", "as.factor", "relevel"], "C"),
    **{f"splines::{name}": name for name in ("bs", "ns")},
    "is.na": "isnull",
    "pmin": "min",
    "pmax": "max",
}
# For suggestions: names from R, patsy and SQL, with the function here that is most like each.
_ELSEWHERE = {
    "isna": "isnull",
    **dict.fromkeys(["standardize", "center"], "scale"),
    **dict.fromkeys(["cr", "rcs"], "ns"),
    "ln": "log",
    **dict.fromkeys(["where", "iif", "case_when"], "ifelse"),
    **dict.fromkeys(["fillna", "ifnull", "nvl"], "coalesce"),
    **dict.fromkeys(["least", "minimum"], "min"),
    **dict.fromkeys(["greatest", "maximum"], "max"),
    **dict.fromkeys(["datediff", "difftime"], "days_between"),
}

# Raises a DataError unless there are columns of these names.
Require = Callable[[Sequence[str]], None]


def parse_expression(
    text: str, parameter: str, require: Require | None = None, may_learn: bool = False
) -> Expression:
    """parameter: for messages. may_learn: whether it may learn from the data, as qcut does."""
    syntax = Syntax(text, parameter, "expression")
    return Reader(syntax, require, may_learn).expression(syntax.root.children[0])


def function_of(node: Node) -> str:
    """The function that a node calls, by its name here. Empty if the node is no call."""
    name = str(node.children[0]) if node.data == "call" else ""
    return _ALIASES.get(name, name)


class Reader:
    """Turns the nodes of one parsed text into expressions and constants.

    may_learn: whether it may use `scale` and `qcut`, which depend on the training rows.
    formula_functions: the parameters of those that make a whole variable, as `ns` does.
    """

    def __init__(
        self,
        syntax: Syntax,
        require: Require | None,
        may_learn: bool,
        formula_functions: Mapping[str, Sequence[str]] = FORMULA_FUNCTIONS,
    ) -> None:
        self._syntax, self._require, self._may_learn = syntax, require, may_learn
        self._functions = {**_ROW_FUNCTIONS, **formula_functions}

    def expression(self, node: Node) -> Expression:
        parts: list[Any] = node.children
        match node.data:
            case "column":
                return self._column(node)
            case "number":
                return Constant(self._number(node))
            case "text":
                return Constant(unquoted(parts[0]))
            case "true" | "false":
                return Constant(node.data == "true")
            case "bracketed":
                return self.expression(parts[0])
            case "call":
                return self._call(node)
            case "disjunction" | "conjunction" | "negated" | "power":
                names = {"disjunction": "or", "conjunction": "and", "negated": "not", "power": "**"}
                return Call(names[node.data], tuple(map(self.expression, parts)))
            case "comparison":
                sides = pairwise(map(self.expression, parts[::2]))
                return chained("and", list(map(Call, map(str, parts[1::2]), sides)))
            case "among" | "not_among":
                values = map(Constant, self._constants(parts[1]))
                test = Call("in", (self.expression(parts[0]), *values))
                return test if node.data == "among" else Call("not", (test,))
            case "sum" | "product":
                return self._chain(node)
            case "signed":
                return self._signed(parts[0], self.expression(parts[1]))
            case "range":
                raise self._syntax.error(node, unsupported.RANGE)
        raise self._syntax.error(node, "A list cannot come here.")

    def arguments(self, node: Node) -> tuple[str, dict[str, Node]]:
        """The function of a call, and what was given for each of its parameters."""
        function, given = function_of(node), node.children[1:]
        if function not in self._functions:
            if function in unsupported.FUNCTIONS:
                raise self._syntax.error(node, unsupported.FUNCTIONS[function])
            near = _ELSEWHERE.get(function, re.split("[.:]", function)[-1])
            advice = suggestion(near, self._functions)
            raise self._syntax.error(node, f"There is no function {function!r:.60}. {advice}")
        signature = self._functions[function]
        names = [name for name in signature if name != "*"]
        usage = f"Its parameters are {', '.join(names)}."
        if len(given) > len(names):
            raise self._syntax.error(
                given[len(names)], f"{function}() has too many values. {usage}"
            )
        bound: dict[str, Node] = {}
        for name, value in zip(names, given, strict=False):
            place = value
            if value.data == "keyword":
                name, value = str(value.children[0]), value.children[1]
            if function == "C" and name in ("levels", "labels", "ordered"):
                raise self._syntax.error(place, unsupported.LEVELS)
            if name not in names:
                message = f"{function}() has no parameter {name!r:.60}. {suggestion(name, names)}"
                raise self._syntax.error(place, message)
            if name in bound:
                raise self._syntax.error(place, f"{function}() is given {name!r} twice.")
            bound[name] = value
        for name in signature[: signature.index("*") if "*" in signature else None]:
            if name not in bound:
                raise self._syntax.error(node, f"{function}() needs {name!r}. {usage}")
        return function, bound

    def constant(self, node: Node) -> Value:
        if not isinstance(expression := self.expression(node), Constant):
            raise self._syntax.error(node, "A number or quoted text is needed here.")
        return expression.value

    def whole_number(self, node: Node, least: int, most: float = math.inf) -> int:
        value = self.constant(node)
        if isinstance(value, str) or value != int(value) or not least <= value <= most:
            end = f"to {most:,}" if most < math.inf else "up"
            raise self._syntax.error(node, f"A whole number from {least} {end} is needed here.")
        return int(value)

    def rising_numbers(self, node: Node, most: int) -> tuple[float, ...]:
        """A list of increasing numbers. They are floats, except integers too large to be exact."""
        values = self._constants(node)
        numbers = tuple(
            float(value) if abs(value) < EXACT_IN_FLOAT64 else value
            for value in values
            if not isinstance(value, str)
        )
        if len(numbers) < len(values) or any(a >= b for a, b in pairwise(numbers)):
            raise self._syntax.error(node, "These must be numbers, each above the one before.")
        if len(numbers) > most:
            raise self._syntax.error(node, f"These are more than {most:,}, which is the limit.")
        return numbers

    def unlearnt(self, node: Node) -> Expression:
        """The argument of a function that learns from the data.

        All such functions learn in the same pass, so none can depend on the result of another.
        """
        expression = self.expression(node)
        for call in learnt_calls(expression):
            message = f"{call.function}() learns from the data, so it cannot be inside another "
            raise self._syntax.error(node, message + "function that does. Leave it out.")
        return expression

    def _constants(self, node: Node) -> list[Value]:
        if node.data != "list" or not node.children:
            if node.data in ("call", "range"):
                self.expression(node)  # this refuses R's c() and 1:3 by name
            raise self._syntax.error(node, "A list of one or more values is needed, as in [1, 2].")
        return list(map(self.constant, node.children))

    def _column(self, node: Node) -> Column:
        name = str(node.children[0])
        name = unquoted(name) if name.startswith("`") else name
        try:
            if self._require:
                self._require([name])
        except DataError as error:
            raise self._syntax.error(node, str(error), DataError) from None
        return Column(name)

    def _number(self, node: Node) -> int | float:
        digits = str(node.children[0])
        if not math.isfinite(value := float(digits)):
            raise self._syntax.error(node, "This number is too large.")
        is_exact = digits.isdigit() or value >= EXACT_IN_FLOAT64  # as 9007199254740993.0 must be
        return exact_number(Decimal(digits)) if is_exact and value <= LONGEST_INTEGER else value

    def _signed(self, sign: str, operand: Expression) -> Expression:
        if sign == "+":
            return operand
        if isinstance(operand, Constant) and not isinstance(operand.value, str):
            return Constant(-operand.value)
        return Call("*", (Constant(-1), operand))

    def _chain(self, node: Node) -> Expression:
        """A run of one operator is one call, so that a long sum is not a deep tree."""
        parts: list[Any] = node.children
        result, steps = self.expression(parts[0]), zip(parts[1::2], parts[2::2], strict=True)
        for sign, run in groupby(steps, key=lambda step: step[0]):
            result = Call(str(sign), (result, *(self.expression(operand) for _, operand in run)))
            if _depth(result) > MAX_DEPTH:
                raise self._syntax.too_deep(sign)
        return result

    def _call(self, node: Node) -> Expression:
        function, given = self.arguments(node)
        if function not in _ROW_FUNCTIONS:
            message = f"{function}() can only stand on its own, on the right side of a formula."
            raise self._syntax.error(node, message)
        if function in LEARNT and not self._may_learn:
            message = f"{function}() learns from training data, so only a formula can use it."
            raise self._syntax.error(node, message)
        first, *rest = (given[name] for name in _ROW_FUNCTIONS[function])
        x = self.unlearnt(first) if function in LEARNT else self.expression(first)
        match function:
            case "I":
                return x
            case "cut":
                edges = self.rising_numbers(given["edges"], MAX_BINS)
                return Call("cut", (x, *map(Constant, edges)))
            case "qcut":
                return Call("qcut", (x, Constant(self.whole_number(given["n"], 2, MAX_BINS))))
        call = Call(function, (x, *map(self.expression, rest)))
        limits = [each for each in call.constants if not isinstance(each, str)]
        if function == "clip" and limits != sorted(limits):
            raise self._syntax.error(given["low"], "The low limit is above the high one.")
        return call


def _depth(expression: Expression) -> int:
    return 1 + max(map(_depth, expression.arguments)) if isinstance(expression, Call) else 0
