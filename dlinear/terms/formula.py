"""Reading a formula: its sides, and the operators that make features of its variables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import chain, product
from math import prod
from typing import Any, TypeAlias

from lark import Token

from dlinear.expressions import unsupported
from dlinear.expressions.syntax import Node, Syntax
from dlinear.expressions.tree import Column, Expression, chained, columns_of, learnt_calls
from dlinear.sources.schema import Schema
from dlinear.terms.limits import MAX_INTERACTIONS, MAX_NUMERIC_COLUMNS
from dlinear.terms.roles import ON_ITS_OWN, RoleReader, columns_with_roles, has_role
from dlinear.terms.terms import Feature, Role, Terms
from dlinear.terms.variable_reader import VariableReader
from dlinear.terms.variables import Categorical, Named, Variable

# Bounds the time that multiplying out can take, even where few of the products are new.
_MAX_PRODUCTS = 500_000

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
        self._schema, self._reserved = schema, set(reserved)
        self._variable_reader = VariableReader(self._syntax, schema, declared)
        self._reader = self._variable_reader.reader
        self._variables = self._variable_reader.variables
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
        response = None if left is None else Named(*self._variable_reader.named(left))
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
            if variable.is_plain and self._variable_reader.is_boolean(variable.expression):
                self._variables[name] = Categorical(name, variable.expression, is_declared=True)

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
                return iter([self._variable_reader.named(node)[0]])
            if node.data in ("interaction", "order"):
                return chain.from_iterable(map(self._combined, node.children))
        message = "Only columns can follow |, alone or combined, as in | firm + state:year."
        raise self._syntax.error(node, message)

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
                variables = self._other_columns()
            case "number":
                message = "A number can only be the 0 or 1 of the intercept. Put arithmetic in I()."
                raise self._syntax.error(node, message)
            case _:
                variables = self._variable_reader.read(node, self._reads_groups)
        return [(self._variable_reader.add(node, variable),) for variable in variables]

    def _other_columns(self) -> list[Variable]:
        """What a dot stands for."""
        return [
            self._variable_reader.plain(name, Column(name), self._reads_groups)
            for name in (self._schema.default_columns if self._schema else ())
            if name not in self._reserved
        ]

    def _check_not_division(self, sign: Token, outer: _Features, inner: _Features) -> None:
        """R takes a number within a number for a + a:b, which is hardly ever what was meant."""
        variables = [self._variables[name] for name in chain(*outer, *inner)]
        if self._schema and not any(
            isinstance(each, Categorical) or self._variable_reader.is_boolean(each.expression)
            for each in variables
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


def _all_in_one(features: _Features) -> _Features:
    """The interaction of all their variables, which is what R nests others within."""
    return [tuple(dict.fromkeys(chain(*features)))]
