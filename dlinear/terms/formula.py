"""Reading a formula: its operators, which make features, and its variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from itertools import chain, product
from math import prod
from typing import Any, TypeAlias

import pyarrow as pa
from lark import Token
from pydantic import ValidationError

from dlinear.errors import DataError, OptionError
from dlinear.expressions import unsupported
from dlinear.expressions.parsing import FORMULA_FUNCTIONS, Reader, function_of
from dlinear.expressions.syntax import Node, Syntax
from dlinear.expressions.tree import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Expression,
    Value,
    chained,
    columns_of,
    learnt_calls,
)
from dlinear.sources.schema import Schema
from dlinear.terms import smooths  # noqa: F401  (it defines the function s)
from dlinear.terms.bases import Number, PolynomialPlan, SplinePlan
from dlinear.terms.limits import MAX_DEGREE, MAX_INTERACTIONS, MAX_KNOTS, MAX_NUMERIC_COLUMNS
from dlinear.terms.pooling import PoolingPlan, TagPoolingPlan
from dlinear.terms.roles import ON_ITS_OWN, RoleReader, columns_with_roles, has_role
from dlinear.terms.terms import Feature, Role, Terms, plain_variable
from dlinear.terms.variables import KINDS, Categorical, Named, Variable, variable_from
from dlinear.terms.vectors import Tags

# Bounds the time that multiplying out can take, even where few of the products are new.
_MAX_PRODUCTS = 500_000
_TESTS = {*COMPARISONS, "in", "and", "or", "not", "isnull"}

# Each is the names of its variables, in the order written. No two have the same set of them.
_Features: TypeAlias = list[tuple[str, ...]]


@dataclass(frozen=True)
class Formula:
    """terms: before any data is read.
    intercept: None if the formula has neither 0 nor 1.
    takes_others: whether it has a dot, for every other column.
    absorbed: for each effect after the bar, the columns that it combines.
    clusters: the same for each way in which the errors are clustered.
    """

    terms: Terms
    intercept: bool | None
    takes_others: bool
    absorbed: tuple[tuple[str, ...], ...] = ()
    clusters: tuple[tuple[str, ...], ...] = ()

    @property
    def learns(self) -> bool:
        """Whether any term takes something from the data, such as knots or a mean."""
        asks = any(variable.question for variable in self.terms.variables)
        return asks or any(learnt_calls(each.expression) for each in self.terms.both_sides)


def parse_formula(
    text: str, schema: Schema, declared: Sequence[str], reserved: Iterable[str | None]
) -> Formula:
    """declared: columns that are categories whatever they hold.
    reserved: columns that a dot leaves out, such as the target and the weights.
    """
    return _FormulaReader(text, schema, declared, reserved).read()


@lru_cache(maxsize=16)
def outline_of(text: str) -> Formula:
    """The formula without a table: checked as far as its text allows, with nothing for a dot."""
    return _FormulaReader(text, None, (), ()).read()


def sum_of(offsets: Sequence[Named]) -> Named | None:
    if not offsets:
        return None
    name = " + ".join(each.name for each in offsets)
    return Named(name, chained("+", [each.expression for each in offsets]))


class _FormulaReader:
    def __init__(
        self,
        text: str,
        schema: Schema | None,
        declared: Sequence[str],
        reserved: Iterable[str | None],
    ) -> None:
        self._syntax = Syntax(text, "formula", "formula")
        self._schema, self._declared, self._reserved = schema, set(declared), set(reserved)
        self._functions = _functions()
        self._reader = Reader(self._syntax, self._require, True, self._functions)
        self._variables: dict[str, Variable] = {}
        self._names: dict[Variable, str] = {}
        self._offsets: dict[Expression, Named] = {}
        self._intercept: bool | None = None
        self._takes_others = False
        self._n_products = 0
        self._reads_groups = False
        self._roles = RoleReader(self._syntax, self._features_as, self._variables)
        self._with_roles: dict[Feature, Node] = {}

    def read(self) -> Formula:
        left, right, *after_bars = self._syntax.root.children
        if further := after_bars[2:]:
            raise self._syntax.error(further[0], unsupported.FURTHER_PARTS)
        absorbed = tuple(self._absorbed(after_bars[1])) if after_bars else ()
        self._reserved.update(*absorbed, columns_with_roles(right))
        response = None if left is None else Named(*self._named(left))
        if response:
            self._reserved.update(columns_of([response.expression]))
        features = self._outermost(right)
        is_empty = not (features or absorbed) and (self._schema or not self._takes_others)
        if is_empty and self._intercept is False:
            raise self._syntax.error(right, "No term is left, not even an intercept.")
        self._code_booleans([each.variables for each in features if each.role == "fixed"])
        names = [each.variables for each in features]
        self._check_size(right, names)
        variables = tuple(self._variables[name] for name in dict.fromkeys(chain(*names)))
        offset = sum_of(list(self._offsets.values()))
        columns = columns_of(each.expression for each in (*variables, *filter(None, [offset])))
        if self._schema:  # an array's columns are known by their order
            columns = list(filter(set(columns).__contains__, self._schema.types))
        terms = Terms(tuple(columns), variables, tuple(features), response, offset)
        return Formula(terms, self._intercept, self._takes_others, absorbed)

    def _outermost(self, node: Node) -> list[Feature]:
        """As in R, interactions come after the main effects. Random effects count as main ones."""
        features = self._sum(node, is_outermost=True)
        for feature, place in self._with_roles.items():
            self._roles.check(place, feature, features)
        for feature in features:
            wide = [name for name in feature.variables if not self._variables[name].is_scalar]
            if wide and (len(feature.variables) > 1 or feature.role != "fixed"):
                message = (
                    f"{wide[0]} has several values in a row, so it cannot be in {feature.name}."
                )
                raise self._syntax.error(node, f"{message} Add it on its own.")
            if sum(self._variables[name].estimates_strength for name in feature.variables) > 1:
                message = f"{feature.name} multiplies two smooths. Make one of them an ns()."
                raise self._syntax.error(node, message)
        return sorted(
            features, key=lambda each: 1 if each.role == "random" else len(each.variables)
        )

    def _with_role(self, node: Node) -> list[Feature]:
        if node.data == "random_effects":
            return self._roles.random_effects(node)
        return [self._roles.monotone(node, self._reader.arguments(node)[1]["x"])]

    def _features_as(self, node: Node, are_groups: bool) -> _Features:
        self._reads_groups = are_groups
        features, self._reads_groups = self._features(node), False
        return features

    def _code_booleans(self, features: _Features) -> None:
        """In R, true and false are levels. A 0/1 number gives the same terms, unless it is in a
        feature whose other variables are not a feature themselves, as b is in x:b without x."""
        present = set(map(frozenset, features))
        if self._intercept is not False:
            present.add(frozenset())
        for name in {n for each in features for n in each if frozenset(each) - {n} not in present}:
            variable = self._variables[name]
            if variable.is_plain and self._is_boolean(variable.expression):
                self._variables[name] = Categorical(name, variable.expression, is_declared=True)

    def _is_boolean(self, expression: Expression) -> bool:
        if isinstance(expression, Column) and self._schema:
            return bool(self._schema.types[expression.column] == pa.bool_())
        return isinstance(expression, Call) and expression.function in _TESTS

    def _absorbed(self, node: Node) -> Iterator[tuple[str, ...]]:
        """As in fixest, | 0 is no effect."""
        for effect in node.children if node.data == "features" else [node]:
            if effect != "+" and getattr(effect, "children", None) != ["0"]:
                yield tuple(self._combined(effect))

    def _combined(self, node: Node | Token) -> Iterator[str]:
        """The columns of one effect, which are joined by : or by ^."""
        if isinstance(node, Node):
            if node.data == "call":
                function, given = self._reader.arguments(node)
                node = given["x"] if function == "C" and len(given) == 1 else node
            if node.data == "column":
                return iter([self._named(node)[0]])
            if node.data in ("interaction", "order"):
                return chain.from_iterable(map(self._combined, node.children))
        message = "Only columns can follow |, alone or combined, as in | firm + state:year."
        raise self._syntax.error(node, message)

    def _require(self, names: Sequence[str]) -> None:
        """A column that cannot be read may still be named, to take it away from a dot."""
        if self._schema:
            self._schema.require(name for name in names if name not in self._schema.types)

    def _features(self, node: Node) -> _Features:
        parts: list[Any] = node.children
        if has_role(node):
            raise self._syntax.error(node, ON_ITS_OWN)
        match node.data:
            case "features":
                return [each.variables for each in self._sum(node, is_outermost=False)]
            case "bracketed":
                return self._features(parts[0])
            case "crossing":
                found = self._features(parts[0])
                for sign, other in zip(parts[1::2], map(self._features, parts[2::2]), strict=True):
                    if sign == "/":
                        self._check_not_division(sign, found, other)
                        added = self._products(node, _all_in_one(found), other)
                    else:
                        added = other + self._products(node, found, other)
                    found = self._distinct(node, found + added)
                return found
            case "nesting":
                outer = (_all_in_one(self._features(part)) for part in parts[1:])
                return reduce(partial(self._products, node), outer, self._features(parts[0]))
            case "interaction":
                return reduce(partial(self._products, node), map(self._features, parts))
            case "order":
                return self._to_order(node)
            case "others":
                self._takes_others = True
                columns = self._schema.default_columns if self._schema else []
                variables = [self._plain(n, Column(n)) for n in columns if n not in self._reserved]
            case "number":
                message = "A number can only be the 0 or 1 of the intercept. Put arithmetic in I()."
                raise self._syntax.error(node, message)
            case _:
                variables = self._variables_of(node)
        return [(self._add(node, variable),) for variable in variables]

    def _check_not_division(self, sign: Token, outer: _Features, inner: _Features) -> None:
        """R takes a number within a number for a + a:b, which is hardly ever what was meant."""
        variables = [self._variables[name] for name in chain(*outer, *inner)]
        if self._schema and not any(
            isinstance(each, Categorical) or self._is_boolean(each.expression) for each in variables
        ):
            message = "To divide, write I(a / b). For b within the levels of a, write C(a)/b."
            raise self._syntax.error(sign, message)

    def _sum(self, node: Node, is_outermost: bool) -> list[Feature]:
        found: dict[tuple[frozenset[str], Role], Feature] = {}
        is_added = True
        for part in node.children if node.data == "features" else [node]:
            if isinstance(part, str):
                is_added = part == "+"
            elif is_outermost and part.data == "number" and part.children[0] in ("0", "1"):
                self._intercept = (part.children[0] == "1") == is_added
            elif is_outermost and is_added and part.data == "call" and part.children[0] == "offset":
                expression = self._reader.expression(self._reader.arguments(part)[1]["x"])
                self._offsets.setdefault(expression, Named(self._syntax.written(part), expression))
            elif is_outermost and is_added and has_role(part):
                for feature in self._with_role(part):
                    key = frozenset(feature.variables), feature.role
                    self._with_roles.setdefault(found.setdefault(key, feature), part)
            else:
                for names in self._features(part):
                    if is_added:
                        found.setdefault((frozenset(names), "fixed"), Feature(names))
                    else:
                        found.pop((frozenset(names), "fixed"), None)
                self._check_count(part, len(found))
        return list(found.values())

    def _to_order(self, node: Node) -> _Features:
        base, order, *more = node.children
        if more or order.data != "number":
            message = "Here ^ takes a number, as in (a + b)^2. To combine columns, write a:b."
            raise self._syntax.error(order, message)
        if base.data in ("column", "call"):
            message = "Here ^ makes interactions, as in (a + b)^2. For a power, write I(x^2)."
            raise self._syntax.error(node, message)
        highest = self._reader.whole_number(order, 1)
        found = first = self._features(base)
        for _ in range(min(highest, len(first)) - 1):
            found = self._distinct(node, found + self._products(node, found, first))
        return found

    def _products(self, node: Node, left: _Features, right: _Features) -> _Features:
        self._n_products += len(left) * len(right)
        if self._n_products > _MAX_PRODUCTS:
            raise self._too_many(node)
        return self._distinct(node, (tuple(dict.fromkeys(a + b)) for a, b in product(left, right)))

    def _distinct(self, node: Node, features: Iterable[tuple[str, ...]]) -> _Features:
        """Of a:b and b:a, the first is kept."""
        found: dict[frozenset[str], tuple[str, ...]] = {}
        for feature in features:
            found.setdefault(frozenset(feature), feature)
            self._check_count(node, len(found))
        return list(found.values())

    def _check_count(self, node: Node, count: int) -> None:
        if count > MAX_NUMERIC_COLUMNS:
            raise self._too_many(node)

    def _too_many(self, node: Node) -> ValueError:
        message = f"It makes too many terms: the limit is {MAX_NUMERIC_COLUMNS:,}, besides levels."
        return self._syntax.error(node, message)

    def _check_size(self, node: Node, features: _Features) -> None:
        widths = [prod(self._variables[name].width for name in each) for each in features]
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
        variable = plain_variable(name, expression, self._schema, self._declared)
        if not self._reads_groups:
            return variable
        if isinstance(variable, Categorical):
            return replace(variable, is_declared=True)
        return Categorical(f"C({name})", expression, label=name, is_declared=True)

    def _variables_of(self, node: Node) -> list[Variable]:
        """One, or the powers of a raw polynomial."""
        if function_of(node) not in self._functions:
            return [self._plain(*self._named(node))]
        reader, name = self._reader, self._syntax.written(node)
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

    def _of_kind(self, node: Node, x: Expression, given: Mapping[str, Node]) -> Variable:
        """A function that is one of `KINDS`. Its arguments are checked as a model file's are."""
        members = {"kind": function_of(node), "name": self._syntax.written(node), "expression": x}
        try:
            return variable_from(members | {k: self._reader.constant(given[k]) for k in given})
        except ValidationError as error:
            first = error.errors()[0]
            place = given.get(str(first["loc"][0]), node) if first["loc"] else node
            raise self._syntax.error(place, f"{first['msg']}.") from None

    def _is_true(self, node: Node) -> bool:
        if (written := self._syntax.written(node)) in ("T", "F"):
            return written == "T"
        return bool(self._reader.whole_number(node, 0, 1))

    def _knots(self, node: Node, given: Mapping[str, Node], degree: int) -> tuple[float, ...] | int:
        """A spline's inner knots, or how many it has."""
        reader, function = self._reader, function_of(node)
        if ("df" in given) == ("knots" in given):
            raise self._syntax.error(node, f"{function}() needs either df or knots, but not both.")
        if "knots" in given:
            if function_of(knots := given["knots"]) == "c":
                knots = Node("list", knots.children[1:], knots.meta)
            return tuple(map(float, reader.rising_numbers(knots, MAX_KNOTS)))
        least = 1 if function == "ns" else degree
        return reader.whole_number(given["df"], least, least + MAX_KNOTS) - least

    def _category(self, node: Node, given: Mapping[str, Node]) -> Categorical:
        reader, name = self._reader, self._syntax.written(node)
        if function_of(given["x"]) == "C":  # as in relevel(factor(g), ref="b")
            given = {**reader.arguments(given["x"])[1], **{k: given[k] for k in given if k != "x"}}
        label, expression = self._named(given["x"])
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
        reference = self._reader.constant(node)
        if call.children[0] == "relevel" and not isinstance(reference, str):
            message = "In R's relevel(), a number is a position. Put the level itself in quotes."
            raise self._syntax.error(node, message)
        return reference

    def _add(self, node: Node, variable: Variable) -> str:
        """Its name. Two ways to write one variable, such as g and C(g), share the first name."""
        if (meaning := variable.meaning) not in self._names:
            if variable.name in self._variables:
                message = f"{variable.name!r} is also the name of a column. Rename that one."
                raise self._syntax.error(node, message, DataError if self._schema else OptionError)
            self._names[meaning], self._variables[variable.name] = variable.name, variable
        return self._names[meaning]


def _functions() -> dict[str, Sequence[str]]:
    """The parameters of each function that makes a variable. A bare column needs no function."""
    bare = Number.kind, Categorical.kind
    kinds = {
        name: kind.signature()
        for name, kind in KINDS.items()
        if name not in bare and kind.is_scalar
    }
    return kinds | FORMULA_FUNCTIONS


def _all_in_one(features: _Features) -> _Features:
    """The interaction of all their variables, which is what R nests others within."""
    return [tuple(dict.fromkeys(chain(*features)))]
