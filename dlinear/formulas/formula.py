"""Reading a formula: its operators, which make features, and its variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, product
from math import prod
from typing import Any, TypeAlias

import pyarrow as pa

from dlinear.errors import DataError, OptionError
from dlinear.expressions.kinds import Kind
from dlinear.expressions.parsing import FORMULA_FUNCTIONS, Reader
from dlinear.expressions.syntax import Node, Syntax
from dlinear.expressions.tree import COMPARISONS, Call, Column, Expression, columns_of
from dlinear.formulas.learning import Plan, PolynomialPlan, PoolingPlan, SplinePlan
from dlinear.sources.schema import Schema
from dlinear.terms.limits import MAX_DEGREE, MAX_INTERACTIONS, MAX_KNOTS, MAX_NUMERIC_COLUMNS
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.variables import Categorical, Named, Numeric, Variable

# Bounds the time that multiplying out can take, even where few of the products are new.
_MAX_PRODUCTS = 500_000
_TESTS = {*COMPARISONS, "in", "and", "or", "not", "isnull"}

# Features in order, each by its set of variables, with those in the order written.
_Features: TypeAlias = dict[frozenset[str], tuple[str, ...]]


@dataclass(frozen=True)
class Formula:
    """terms: before any data is read. plans: by name, for the variables that have yet to learn.
    intercept: None if the formula has neither 0 nor 1.
    takes_others: whether it has a dot, for every other column.
    absorbed: for each effect after the bar, the columns that it combines.
    """

    terms: Terms
    plans: Mapping[str, Plan]
    intercept: bool | None
    takes_others: bool
    absorbed: tuple[tuple[str, ...], ...] = ()


def parse_formula(
    text: str,
    schema: Schema | None = None,
    declared: Sequence[str] = (),
    reserved: Iterable[str | None] = (),
) -> Formula:
    """Without a schema, it is checked as far as its text allows, and a dot stands for nothing.

    declared: columns that are categories whatever they hold.
    reserved: columns that a dot leaves out, such as the target and the weights.
    """
    if schema is None:
        return _outline(text)
    return _FormulaReader(text, schema, declared, reserved).read()


@lru_cache(maxsize=16)
def _outline(text: str) -> Formula:
    return _FormulaReader(text, None, (), ()).read()


class _FormulaReader:
    def __init__(
        self, text: str, schema: Schema | None, declared: Sequence[str], reserved: Iterable[Any]
    ) -> None:
        self._syntax = Syntax(text, "formula", "formula")
        self._schema, self._declared, self._reserved = schema, set(declared), set(reserved)
        self._reader = Reader(self._syntax, self._require, may_learn=True)
        self._variables: dict[str, Variable] = {}
        self._names: dict[tuple[Variable, Plan | None], str] = {}
        self._plans: dict[str, Plan] = {}
        self._offsets: dict[Expression, str] = {}
        self._intercept: bool | None = None
        self._takes_others = False
        self._n_products = 0

    def read(self) -> Formula:
        left, right, _, effects = self._syntax.root.children
        absorbed = () if effects is None else tuple(self._absorbed(effects))
        self._reserved.update(*absorbed)
        response = None if left is None else Named(*self._named(left))
        if response:
            self._reserved.update(columns_of([response.expression]))
        features = sorted(self._sum(right, is_outermost=True).values(), key=len)
        is_empty = not (features or absorbed) and (self._schema or not self._takes_others)
        if is_empty and self._intercept is False:
            raise self._syntax.error(right, "No term is left, not even an intercept.")
        self._code_booleans(features)
        self._check_size(right, features)
        variables = tuple(self._variables[name] for name in dict.fromkeys(chain(*features)))
        offset = None
        if offsets := tuple(self._offsets):
            total = Call("+", offsets) if len(offsets) > 1 else offsets[0]
            offset = Named(" + ".join(self._offsets.values()), total)
        columns = columns_of(each.expression for each in (*variables, *filter(None, [offset])))
        if self._schema:  # an array's columns are known by their order
            columns = list(filter(set(columns).__contains__, self._schema.types))
        terms = Terms(tuple(columns), variables, tuple(map(Feature, features)), response, offset)
        plans = {name: plan for name, plan in self._plans.items() if name in terms.named}
        return Formula(terms, plans, self._intercept, self._takes_others, absorbed)

    def _code_booleans(self, features: Sequence[tuple[str, ...]]) -> None:
        """In R, true and false are levels. A 0/1 number gives the same terms, unless it is in a
        feature whose other variables are not a feature themselves, as b is in x:b without x."""
        present = set(map(frozenset, features))
        if self._intercept is not False:
            present.add(frozenset())
        for name in {n for each in features for n in each if frozenset(each) - {n} not in present}:
            variable = self._variables[name]
            is_plain = isinstance(variable, Numeric) and name not in self._plans
            if is_plain and self._is_boolean(variable.expression):
                self._variables[name] = Categorical(name, variable.expression, is_declared=True)

    def _is_boolean(self, expression: Expression) -> bool:
        if isinstance(expression, Column) and self._schema:
            return bool(self._schema.types[expression.column] == pa.bool_())
        return isinstance(expression, Call) and expression.function in _TESTS

    def _absorbed(self, node: Node) -> Iterator[tuple[str, ...]]:
        message = "Only columns can follow |, alone or combined, as in | firm + state:year."
        for effect in node.children if node.data == "features" else [node]:
            if effect == "+":
                continue
            is_combined = isinstance(effect, Node) and effect.data == "interaction"
            parts: list[Any] = effect.children if is_combined else [effect]
            for part in parts:
                if not (isinstance(part, Node) and part.data == "column"):
                    raise self._syntax.error(part, message)
            yield tuple(self._named(part)[0] for part in parts)

    def _require(self, names: Sequence[str]) -> None:
        """A column that cannot be read may still be named, to take it away from a dot."""
        if self._schema:
            self._schema.require(name for name in names if name not in self._schema.types)

    def _features(self, node: Node) -> _Features:
        parts: list[Any] = node.children
        match node.data:
            case "features":
                return self._sum(node, is_outermost=False)
            case "group":
                return self._features(parts[0])
            case "crossing":
                found = self._features(parts[0])
                for sign, part in zip(parts[1::2], parts[2::2], strict=True):
                    if sign == "/":
                        message = "To divide, write I(a / b). For b within a, write a + a:b."
                        raise self._syntax.error(sign, message)
                    other = self._features(part)
                    found = self._united(node, found, other, self._products(node, found, other))
                return found
            case "interaction":
                found = self._features(parts[0])
                for part in parts[1:]:
                    found = self._products(node, found, self._features(part))
                return found
            case "order":
                return self._to_order(node)
            case "others":
                self._takes_others = True
                others = self._schema.default_columns if self._schema else []
                names = [
                    self._add(node, self._plain(n, Column(n)))
                    for n in others
                    if n not in self._reserved
                ]
            case "number":
                message = "A number can only be the 0 or 1 of the intercept. Put arithmetic in I()."
                raise self._syntax.error(node, message)
            case _:
                names = [self._add(node, *self._variable(node))]
        return {frozenset([name]): (name,) for name in names}

    def _sum(self, node: Node, is_outermost: bool) -> _Features:
        found: _Features = {}
        is_added = True
        for part in node.children if node.data == "features" else [node]:
            if isinstance(part, str):
                is_added = part == "+"
            elif is_outermost and part.data == "number" and part.children[0] in ("0", "1"):
                self._intercept = (part.children[0] == "1") == is_added
            elif is_outermost and is_added and part.data == "call" and part.children[0] == "offset":
                expression = self._reader.expression(self._reader.arguments(part)[1]["x"])
                self._offsets.setdefault(expression, self._syntax.written(part))
            else:
                for key, feature in self._features(part).items():
                    if is_added:
                        found.setdefault(key, feature)
                    else:
                        found.pop(key, None)
                self._check_count(part, len(found))
        return found

    def _to_order(self, node: Node) -> _Features:
        base, digits = node.children
        if base.data in ("column", "call"):
            message = "Here ^ makes interactions, as in (a + b)^2. For a power, write I(x^2)."
            raise self._syntax.error(node, message)
        if not (str(digits).isdigit() and float(str(digits)) >= 1):
            raise self._syntax.error(digits, "A whole number from 1 up is needed here.")
        found = first = self._features(base)
        for _ in range(int(min(float(str(digits)), len(first))) - 1):
            found = self._united(node, found, self._products(node, found, first))
        return found

    def _products(self, node: Node, left: _Features, right: _Features) -> _Features:
        self._n_products += len(left) * len(right)
        if self._n_products > _MAX_PRODUCTS:
            raise self._too_many(node)
        found: _Features = {}
        for a, b in product(left.values(), right.values()):
            found.setdefault(frozenset(a + b), tuple(dict.fromkeys(a + b)))
            self._check_count(node, len(found))
        return found

    def _united(self, node: Node, *parts: _Features) -> _Features:
        found: _Features = {}
        for key, feature in chain.from_iterable(part.items() for part in parts):
            found.setdefault(key, feature)
        self._check_count(node, len(found))
        return found

    def _check_count(self, node: Node, count: int) -> None:
        if count > MAX_NUMERIC_COLUMNS:
            raise self._too_many(node)

    def _too_many(self, node: Node) -> ValueError:
        message = f"It makes too many terms: the limit is {MAX_NUMERIC_COLUMNS:,}, besides levels."
        return self._syntax.error(node, message)

    def _check_size(self, node: Node, features: Sequence[tuple[str, ...]]) -> None:
        widths = [prod(self._plans[n].width for n in each if n in self._plans) for each in features]
        self._check_count(node, sum(widths))
        n_interactions = sum(
            width
            for width, names in zip(widths, features, strict=True)
            if len(names) > 1 and any(isinstance(self._variables[n], Categorical) for n in names)
        )
        if n_interactions > MAX_INTERACTIONS:
            raise self._syntax.error(
                node,
                f"It makes {n_interactions:,} interactions with categories, counting each column "
                f"of a basis; the limit is {MAX_INTERACTIONS:,}.",
            )

    def _named(self, node: Node) -> tuple[str, Expression]:
        """As written, but a column's name has no backticks."""
        expression = self._reader.expression(node)
        is_column = node.data == "column" and isinstance(expression, Column)
        return columns_of([expression])[0] if is_column else self._syntax.written(node), expression

    def _plain(self, name: str, expression: Expression) -> Variable:
        if isinstance(expression, Call) and expression.function in ("cut", "qcut"):
            return Categorical(name, expression, is_declared=True)
        if isinstance(expression, Column):
            column, schema = expression.column, self._schema
            if column in self._declared or (
                schema and (column in schema.dictionaries or schema.kind(column) is Kind.TEXT)
            ):
                return Categorical(name, expression, is_declared=column in self._declared)
        return Numeric(name, expression)

    def _variable(self, node: Node) -> tuple[Variable, Plan | None]:
        if node.data != "call" or node.children[0] not in FORMULA_FUNCTIONS:
            return self._plain(*self._named(node)), None
        reader, name = self._reader, self._syntax.written(node)
        function, given = reader.arguments(node)
        if function == "offset":
            raise self._syntax.error(node, "An offset can only be added, on its own.")
        if function == "C":
            return self._category(name, given)
        variable = Numeric(name, reader.unlearnt(given["x"]))
        degree = reader.whole_number(given["degree"], 1, MAX_DEGREE) if "degree" in given else 3
        if function == "poly":
            return variable, PolynomialPlan(degree)
        if ("df" in given) == ("knots" in given):
            raise self._syntax.error(node, f"{function}() needs either df or knots, but not both.")
        is_natural = function == "ns"
        if "knots" in given:
            knots = reader.rising_numbers(given["knots"], MAX_KNOTS)
            return variable, SplinePlan(degree, knots, is_natural)
        least = 1 if is_natural else degree
        df = reader.whole_number(given["df"], least, least + MAX_KNOTS)
        return variable, SplinePlan(degree, df - least, is_natural)

    def _category(self, name: str, given: Mapping[str, Node]) -> tuple[Variable, Plan | None]:
        reader = self._reader
        label, expression = self._named(given["x"])
        reference = reader.constant(given["ref"]) if "ref" in given else None
        variable = Categorical(name, expression, label, is_declared=True, reference=reference)
        limits = {k: reader.whole_number(given[k], 1) for k in given if k not in ("x", "ref")}
        if not limits:
            return variable, None
        reader.unlearnt(given["x"])
        return variable, PoolingPlan(limits.get("min_count", 1), limits.get("max_levels"))

    def _add(self, node: Node, variable: Variable, plan: Plan | None = None) -> str:
        """Its name. Two ways to write one variable, such as g and C(g), share the first name."""
        meaning = replace(variable, name="")
        if isinstance(meaning, Categorical):
            meaning = replace(meaning, label=None, is_declared=False)
        if (meaning, plan) not in self._names:
            if variable.name in self._variables:
                message = f"{variable.name!r} is also the name of a column. Rename that one."
                raise self._syntax.error(node, message, DataError if self._schema else OptionError)
            self._names[meaning, plan], self._variables[variable.name] = variable.name, variable
            if plan:
                self._plans[variable.name] = plan
        return self._names[meaning, plan]
