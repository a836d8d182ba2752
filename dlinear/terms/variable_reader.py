"""Reading the variables of a formula: columns, expressions, and functions such as C and bs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from pydantic import ValidationError

from dlinear.errors import DataError, OptionError
from dlinear.expressions import unsupported
from dlinear.expressions.parsing import FORMULA_FUNCTIONS, Reader, function_of
from dlinear.expressions.syntax import Node, Syntax
from dlinear.expressions.tree import (
    TESTS,
    Call,
    Column,
    Constant,
    Expression,
    Value,
    columns_of,
)
from dlinear.sources.schema import Schema
from dlinear.terms import smooths  # noqa: F401  (it defines the function s)
from dlinear.terms.bases import Number, PolynomialPlan, SplinePlan
from dlinear.terms.limits import MAX_DEGREE, MAX_KNOTS
from dlinear.terms.pooling import PoolingPlan, TagPoolingPlan
from dlinear.terms.terms import plain_variable
from dlinear.terms.variables import KINDS, Categorical, Variable, variable_from
from dlinear.terms.vectors import Tags


class VariableReader:
    """declared: columns that are categories whatever they hold.
    reader: reads the expressions and the arguments of the same formula.
    variables: by name, those that have been added.
    """

    def __init__(self, syntax: Syntax, schema: Schema | None, declared: Sequence[str]) -> None:
        self._syntax, self._schema, self._declared = syntax, schema, set(declared)
        self._functions = _functions()
        self.reader = Reader(syntax, self._require, True, self._functions)
        self.variables: dict[str, Variable] = {}
        self._names: dict[Variable, str] = {}

    def named(self, node: Node) -> tuple[str, Expression]:
        """As written, but a column's name has no backticks."""
        expression = self.reader.expression(node)
        is_column = node.data == "column" and isinstance(expression, Column)
        return columns_of([expression])[0] if is_column else self._syntax.written(node), expression

    def plain(self, name: str, expression: Expression, is_group: bool) -> Variable:
        """is_group: whether it gives the groups of a random effect, and so is a category."""
        variable = plain_variable(name, expression, self._schema, self._declared)
        if not is_group:
            return variable
        if isinstance(variable, Categorical):
            return replace(variable, is_declared=True)
        return Categorical(f"C({name})", expression, label=name, is_declared=True)

    def read(self, node: Node, is_group: bool) -> list[Variable]:
        """One, or the powers of a raw polynomial."""
        if function_of(node) not in self._functions:
            return [self.plain(*self.named(node), is_group)]
        reader, name = self.reader, self._syntax.written(node)
        function, given = reader.arguments(node)
        if function == "offset":
            raise self._syntax.error(node, "An offset can only be added, on its own.")
        if function == "C":
            return [self._category(node, given)]
        x = reader.unlearnt(given.pop("x"))
        if function not in FORMULA_FUNCTIONS:
            return [self._of_kind(node, x, given)]
        degree = reader.whole_number(given["degree"], 1, MAX_DEGREE) if "degree" in given else 3
        if function != "poly":
            knots = self._knots(node, given, degree)
            return [SplinePlan(name, x, degree, knots, is_natural=function == "ns")]
        if not ("raw" in given and self._is_true(given["raw"])):
            return [PolynomialPlan(name, x, degree)]
        powers = [x, *(Call("**", (x, Constant(k))) for k in range(2, degree + 1))]
        return [Number(f"{name}[{k}]", power) for k, power in enumerate(powers, 1)]

    def add(self, node: Node, variable: Variable) -> str:
        """Its name. Two ways to write one variable, such as g and C(g), share the first name."""
        if (meaning := variable.meaning) not in self._names:
            if variable.name in self.variables:
                message = f"{variable.name!r} is also the name of a column. Rename that one."
                raise self._syntax.error(node, message, DataError if self._schema else OptionError)
            self._names[meaning], self.variables[variable.name] = variable.name, variable
        return self._names[meaning]

    def is_boolean(self, expression: Expression) -> bool:
        if isinstance(expression, Column) and self._schema:
            return bool(self._schema.types[expression.column] == pa.bool_())
        return isinstance(expression, Call) and expression.function in TESTS

    def _require(self, names: Sequence[str]) -> None:
        """A column that cannot be read may still be named, to take it away from a dot."""
        if self._schema:
            self._schema.require(name for name in names if name not in self._schema.types)

    def _of_kind(self, node: Node, x: Expression, given: Mapping[str, Node]) -> Variable:
        """A function that is one of `KINDS`. Its arguments are checked as a model file's are."""
        members = {"kind": function_of(node), "name": self._syntax.written(node), "expression": x}
        try:
            return variable_from(members | {k: self.reader.constant(given[k]) for k in given})
        except ValidationError as error:
            first = error.errors()[0]
            place = given.get(str(first["loc"][0]), node) if first["loc"] else node
            raise self._syntax.error(place, f"{first['msg']}.") from None

    def _is_true(self, node: Node) -> bool:
        if (written := self._syntax.written(node)) in ("T", "F"):
            return written == "T"
        return bool(self.reader.whole_number(node, 0, 1))

    def _knots(self, node: Node, given: Mapping[str, Node], degree: int) -> tuple[float, ...] | int:
        """A spline's inner knots, or how many it has."""
        reader, function = self.reader, function_of(node)
        if ("df" in given) == ("knots" in given):
            raise self._syntax.error(node, f"{function}() needs either df or knots, but not both.")
        if "knots" in given:
            if function_of(knots := given["knots"]) == "c":
                knots = Node("list", knots.children[1:], knots.meta)
            return tuple(map(float, reader.rising_numbers(knots, MAX_KNOTS)))
        least = 1 if function == "ns" else degree
        return reader.whole_number(given["df"], least, least + MAX_KNOTS) - least

    def _category(self, node: Node, given: Mapping[str, Node]) -> Categorical:
        reader, name = self.reader, self._syntax.written(node)
        if function_of(given["x"]) == "C":  # as in relevel(factor(g), ref="b")
            given = {**reader.arguments(given["x"])[1], **{k: given[k] for k in given if k != "x"}}
        label, expression = self.named(given["x"])
        reference = self._reference(node, given["ref"]) if "ref" in given else None
        limits = {k: reader.whole_number(given[k], 1) for k in given if k not in ("x", "ref")}
        has_tags = isinstance(plain_variable(label, expression, self._schema, [label]), Tags)
        if has_tags and reference is not None:
            raise self._syntax.error(given["ref"], "Tags have no reference: each has a term.")
        if not limits:
            kind = Tags if has_tags else Categorical
            return kind(name, expression, label=label, is_declared=True, reference=reference)
        reader.unlearnt(given["x"])
        least, most = limits.get("min_count", 1), limits.get("max_levels")
        plan = TagPoolingPlan if has_tags else PoolingPlan
        return plan(name, expression, least, most, label=label, reference=reference)

    def _reference(self, call: Node, node: Node) -> Value:
        if node.data == "column":  # as in C(g, Sum)
            raise self._syntax.error(node, unsupported.CONTRASTS)
        reference = self.reader.constant(node)
        if call.children[0] == "relevel" and not isinstance(reference, str):
            message = "In R's relevel(), a number is a position. Put the level itself in quotes."
            raise self._syntax.error(node, message)
        return reference


def _functions() -> dict[str, Sequence[str]]:
    """The parameters of each function that makes a variable. A bare column needs no function."""
    bare = Number.kind, Categorical.kind
    kinds = {
        name: kind.signature()
        for name, kind in KINDS.items()
        if name not in bare and kind.is_scalar
    }
    return kinds | FORMULA_FUNCTIONS
