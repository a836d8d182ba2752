"""How raw columns become a block, and what each coefficient is called.

A *variable* is a number or a category that a row gives. A *feature* is a product of variables, and
has one or more *terms*, each with a name and a coefficient. The *design columns* are those of a
block: the intercept, the numeric columns, and then every level of every factor.

Each variable is a column of the block under its own name, where its missing values, levels and
range are found. Bases and products add further columns. A design column that is no term, such as
a reference level or the input of a spline, has a coefficient of zero.

A vector's numbers are the last numeric columns. Tags and sparse vectors count as the last factors,
although a row has any number of their levels.
"""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, product
from math import prod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from dlinear.expressions.functions import check_calls
from dlinear.expressions.kinds import Kind
from dlinear.expressions.tree import CHOICES, Call, Column, Constant, Expression, columns_of
from dlinear.sources.levels import Level, Levels
from dlinear.sources.schema import Schema
from dlinear.sources.vectors import VectorShape
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.bases import Number
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import MAX_NUMERIC_COLUMNS, MAX_VECTOR_SIZE
from dlinear.terms.variables import Categorical, Named, Numeric, Variable, keys_of
from dlinear.terms.vectors import SparseVector, Tags, Vector, variable_of_lists

INTERCEPT = "Intercept"

# The columns that are multiplied: each is a variable's name, and a position in its basis.
Product: TypeAlias = tuple[tuple[str, int], ...]
Role: TypeAlias = Literal["fixed", "random", "increasing", "decreasing"]


@dataclass(frozen=True)
class Feature:
    """Its *cells* are the combinations of its categories' levels that were met in training.

    variables: the names of those that it multiplies.
    cells: with two or more categories, for each of them, the position of its level in each cell.
    rows: how many training rows each cell has.
    references: the positions of the cells that have no terms.
    role: whether it is an ordinary feature, a random effect, or one that may only rise or fall.
    label: its name, if that is not its variables'.
    """

    variables: tuple[str, ...]
    cells: tuple[tuple[int, ...], ...] = ()
    rows: tuple[int, ...] = ()
    references: tuple[int, ...] = ()
    role: Role = "fixed"
    label: str | None = None

    @property
    def name(self) -> str:
        return self.label or ":".join(self.variables)

    @property
    def direction(self) -> int:
        """1 if its effect may only rise, -1 if it may only fall, and otherwise 0."""
        return (self.role == "increasing") - (self.role == "decreasing")


class CodedFeature(NamedTuple):
    """A column of codes, for the cells of `feature`. slope: the column that multiplies them."""

    feature: Feature
    slope: str | None


class Placement(NamedTuple):
    """Where each term lies, the intercept first.

    columns: (terms,), its design column.
    features: for each feature, its run of terms.
    spans: for each numeric column and factor, its design columns.
    """

    columns: Ints
    features: list[slice]
    spans: dict[str, slice]
    n_columns: int


@dataclass(frozen=True)
class Terms:
    """columns: the raw columns that a prediction needs.
    response: the left side of a formula. Without one, the target is given with the data.
    offset: what is added to the linear predictor.
    exposure: a raw column whose logarithm is added too.
    """

    columns: tuple[str, ...]
    variables: tuple[Variable, ...]
    features: tuple[Feature, ...]
    response: Named | None = None
    offset: Named | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        for each in self.both_sides:
            check_calls(each.expression)
        if not set(self.columns) >= set(columns_of(each.expression for each in self.inputs)):
            raise ValueError("a variable needs a column that is not listed")
        for feature in self._composed:
            if not (feature.variables and self._fits(feature)):
                raise ValueError(f"the feature {feature.name!r} does not match the variables")

    def _fits(self, feature: Feature) -> bool:
        if not self.named.keys() >= set(feature.variables):
            return False
        n_cells, categories = self.n_cells(feature), self.categories(feature)
        return (
            self.width(feature) <= MAX_NUMERIC_COLUMNS
            and (len(feature.variables) == 1 or self.is_scalar(feature))
            and len(feature.rows) in (0, n_cells)
            and all(0 <= cell < n_cells for cell in feature.references)
            and len(feature.cells) in (0, len(categories))
            and all(
                len(positions) == n_cells and set(positions) <= set(range(len(variable.levels)))
                for positions, variable in zip(feature.cells, categories, strict=False)
            )
        )

    @cached_property
    def named(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def numeric_variables(self) -> dict[str, Numeric]:
        """Without the `vectors`."""
        return {v.name: v for v in self.variables if isinstance(v, Numeric) and v.is_scalar}

    @cached_property
    def categorical_variables(self) -> dict[str, Categorical]:
        """Without the `sparse` ones."""
        return {v.name: v for v in self.variables if isinstance(v, Categorical) and v.is_scalar}

    @cached_property
    def vectors(self) -> dict[str, Vector]:
        return {v.name: v for v in self.variables if isinstance(v, Vector)}

    @cached_property
    def sparse(self) -> dict[str, Tags | SparseVector]:
        return {v.name: v for v in self.variables if isinstance(v, Tags | SparseVector)}

    @property
    def list_columns(self) -> list[str]:
        """The raw columns of vectors and tags."""
        return columns_of(each.expression for each in self.variables if not each.is_scalar)

    @property
    def shapes(self) -> dict[str, VectorShape]:
        """Those that the raw columns of vectors must have."""
        sized = (v for v in self.variables if isinstance(v, Vector | SparseVector))
        return {v.name: VectorShape(v.size, min(v.size, MAX_VECTOR_SIZE)) for v in sized}

    @property
    def matrix(self) -> SparseVector | None:
        """The one variable of a model of a whole sparse matrix."""
        sparse = self.sparse.values()
        return next((v for v in sparse if isinstance(v, SparseVector) and v.is_matrix), None)

    def is_scalar(self, feature: Feature) -> bool:
        return all(self.named[name].is_scalar for name in feature.variables)

    def is_plain(self, feature: Feature) -> bool:
        """Whether it is one number as it stands, and so one term on one design column."""
        names = feature.variables
        is_bare = len(names) == 1 and not (feature.cells or feature.rows or feature.references)
        return is_bare and names[0] in self._plain_variables

    @cached_property
    def _plain_variables(self) -> set[str]:
        return {v.name for v in self.variables if v.is_plain}

    @cached_property
    def _composed(self) -> list[Feature]:
        return [feature for feature in self.features if not self.is_plain(feature)]

    @property
    def inputs(self) -> list[Named]:
        """All that a prediction computes from the raw columns."""
        return [*self.variables, *filter(None, [self.offset])]

    @property
    def both_sides(self) -> list[Named]:
        """The inputs, and the response if there is one."""
        return [*self.inputs, *filter(None, [self.response])]

    @property
    def has_offset(self) -> bool:
        return self.offset is not None or self.exposure is not None

    @property
    def target(self) -> str | None:
        return self.response.name if self.response else None

    @property
    def all_columns(self) -> list[str]:
        """The raw columns of both sides."""
        left = columns_of([self.response.expression]) if self.response else []
        return list(dict.fromkeys([*self.columns, *left]))

    @property
    def coded_columns(self) -> dict[str, Categorical]:
        """The raw columns that are categories as they stand."""
        categories = self.categorical_variables.values()
        return {v.expression.column: v for v in categories if isinstance(v.expression, Column)}

    def numbers(self, feature: Feature) -> list[Numeric]:
        return [v for name in feature.variables if isinstance(v := self.named[name], Numeric)]

    def categories(self, feature: Feature) -> list[Categorical]:
        return [v for name in feature.variables if isinstance(v := self.named[name], Categorical)]

    def has_estimated_strength(self, feature: Feature) -> bool:
        """Whether it has a penalty whose strength REML chooses, as a smooth does."""
        variables = map(self.named.__getitem__, feature.variables)
        return feature.role == "random" or any(each.estimates_strength for each in variables)

    def width(self, feature: Feature) -> int:
        """How many terms each cell has."""
        return prod(variable.width for variable in self.numbers(feature))

    def n_cells(self, feature: Feature) -> int:
        """A feature without categories has one."""
        categories = self.categories(feature)
        if len(categories) > 1:
            return len(feature.cells[0]) if feature.cells else 0
        return len(categories[0].levels) if categories else 1

    def cells(self, feature: Feature) -> Ints:
        """(categories, cells): the position of each one's level."""
        n_categories, n_cells = len(self.categories(feature)), self.n_cells(feature)
        if n_categories == 1:
            return np.arange(n_cells)[None]
        return np.array(feature.cells, np.int64).reshape(n_categories, n_cells)

    def cell_names(self, feature: Feature) -> list[str]:
        return _names(self.categories(feature), self.cells(feature))

    def names(self) -> list[str]:
        """Of the terms, the intercept first."""
        names = [INTERCEPT]
        for feature in self.features:
            if self.is_plain(feature):
                names += feature.variables
            else:
                names += _names([self.named[v] for v in feature.variables], self._grid(feature)[2])
        return names

    def positions(self, feature: Feature) -> Ints:
        """(its variables, its terms): which of each one's columns or levels a term has."""
        return self._grid(feature)[2]

    def products(self, feature: Feature) -> dict[str, Product]:
        """The numeric columns that the feature's numbers make, by name."""
        numbers = self.numbers(feature)
        parts = [list(enumerate(variable.part_names())) for variable in numbers]
        return {
            ":".join(name for _, name in choice): tuple(
                (variable.name, k) for variable, (k, _) in zip(numbers, choice, strict=True)
            )
            for choice in (product(*parts) if numbers else ())
        }

    def factors_of(self, feature: Feature) -> dict[str, CodedFeature]:
        """By name: one, or one for each of the feature's numeric columns."""
        if not (cells := ":".join(variable.name for variable in self.categories(feature))):
            return {}
        slopes = {f"{name}:{cells}": CodedFeature(feature, name) for name in self.products(feature)}
        return slopes or {cells: CodedFeature(feature, None)}

    @cached_property
    def made_columns(self) -> dict[str, Product]:
        """The numeric columns that are no variable: bases, and products."""
        return {
            name: parts
            for feature in filter(self.is_scalar, self._composed)
            for name, parts in self.products(feature).items()
            if name not in self.named
        }

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The block's numeric columns."""
        in_vectors = (name for each in self.vectors.values() for name in each.part_names())
        return (*self.numeric_variables, *self.made_columns, *in_vectors)

    @cached_property
    def factors(self) -> dict[str, CodedFeature]:
        """The block's columns of codes."""
        own = (Feature((name,)) for name in self.categorical_variables)
        every = sorted((*own, *self._composed), key=lambda each: not self.is_scalar(each))
        return {n: f for each in every for n, f in self.factors_of(each).items()}

    def without_gaps(self, numeric: str) -> str:
        """The column of a derived batch that has these numbers, with none missing."""
        return f"{numeric} (as a slope)" if numeric in self.named else numeric

    def is_keyed(self, feature: Feature) -> bool:
        """Whether its column of codes holds `keys_of` levels, and not plain levels."""
        first, *others = self.categories(feature)
        return first.is_pooled or bool(others)

    def encoding(self, **roles: Any) -> Encoding:
        """How a block is made. `roles` are the members of `Encoding` that are not about terms."""
        levels = tuple(Levels.of(self._levels(factor.feature)) for factor in self.factors.values())
        # Bases and products are never missing: their variables are.
        fill = [v.mean for v in self.numeric_variables.values()] + [0.0] * len(self.made_columns)
        for vector in self.vectors.values():
            fill += vector.means or [None]
        return Encoding(
            numeric=self.numeric,
            categorical=tuple(self.factors),
            levels=levels if all(levels) else None,
            fill=None if None in fill else np.array(fill, dtype=float),
            offset=self.offset.name if self.offset else None,
            exposure=self.exposure,
            slopes={n: self.without_gaps(slope) for n, (_, slope) in self.factors.items() if slope},
            vectors={name: each.size for name, each in self.vectors.items()},
            sparse={n: len(v.levels) * (not isinstance(v, Tags)) for n, v in self.sparse.items()},
            **roles,
        )

    def placement(self, spared: Collection[str] = ()) -> Placement:
        """The one mapping between terms and design columns.

        spared: the factors that have one more level, for unseen values.
        """
        return self._placed(spared) if spared else self._placement

    @cached_property
    def _placement(self) -> Placement:
        return self._placed(())

    def _placed(self, spared: Collection[str]) -> Placement:
        spans = {name: slice(index, index + 1) for index, name in enumerate(self.numeric, 1)}
        end = 1 + len(spans)
        for name, (feature, _) in self.factors.items():
            spans[name] = slice(end, end := end + self.n_cells(feature) + (name in spared))
        runs: list[list[int] | Ints] = []
        for feature in self.features:
            if self.is_plain(feature):
                runs.append([spans[feature.variables[0]].start])
                continue
            starts = [
                spans[name].start for name in self.factors_of(feature) or self.products(feature)
            ]
            numbers, cells, _ = self._grid(feature)
            runs.append(np.array(starts)[numbers] + cells)
        edges = list(accumulate(map(len, runs), initial=1))
        return Placement(
            np.concatenate([[0], *runs]), list(map(slice, edges, edges[1:])), spans, end
        )

    def on_design(self, coefficients: Floats, spared: Mapping[str, bool]) -> Floats:
        """(terms, predictors) to (design columns, predictors).

        spared: the factors that have a level for unseen values, and for each whether that level
            takes the baseline's effect. Otherwise it has none.
        """
        placement = self.placement(spared)
        design = np.zeros((placement.n_columns, coefficients.shape[1]))
        design[placement.columns] = coefficients
        for name in filter(spared.__getitem__, spared):
            if not (feature := self.factors[name].feature).references:
                first, *others = self.categories(feature)
                effects = design[placement.spans[name]]
                effects[-1] = effects[0 if others else first.baseline]
        return design

    def _levels(self, feature: Feature) -> tuple[Level, ...]:
        categories = self.categories(feature)
        if not self.is_keyed(feature):
            return categories[0].levels
        keys = [keys_of(variable.levels) for variable in categories]
        return tuple(_joined(",", keys, self.cells(feature)))

    def _grid(self, feature: Feature) -> tuple[Ints, Ints, Ints]:
        """For each of its terms: which of its `products`; which cell; and (variables, terms), the
        position in each one's basis or levels. As in R, the first variable varies fastest."""
        kept = np.arange(self.n_cells(feature))
        if feature.references:
            kept = np.delete(kept, feature.references)
        if len(feature.variables) == 1:
            if self.categories(feature):
                return np.zeros_like(kept), kept, kept[None]
            numbers = np.arange(self.width(feature))
            return numbers, np.zeros_like(numbers), numbers[None]
        numbers = np.arange(self.width(feature)).repeat(len(kept))
        cells = np.tile(kept, self.width(feature))
        shape = [variable.width for variable in self.numbers(feature)]
        in_bases = iter(np.unravel_index(numbers, shape) if shape else ())
        in_levels = iter(self.cells(feature)[:, cells])
        is_numeric = (name in self.numeric_variables for name in feature.variables)
        positions = np.array([next(in_bases if each else in_levels) for each in is_numeric])
        order = np.lexsort(positions)
        return numbers[order], cells[order], positions[:, order]


def plain_variable(
    name: str, expression: Expression, schema: Schema | None, declared: Container[str]
) -> Variable:
    """Bins, text, and columns that are stored or `declared` as categories give levels."""
    match expression:
        case Column(column) if schema and (
            own := variable_of_lists(column, schema, column in declared)
        ):
            return replace(own, name=name)
        case Call("cut" | "qcut"):
            return Categorical(name, expression, is_declared=True)
        case Column(column) if column in declared:
            return Categorical(name, expression, is_declared=True)
        case Column(column) if schema:
            if column in schema.dictionaries or schema.kind(column) is Kind.TEXT:
                return Categorical(name, expression)
        case Call(function) if function in CHOICES:
            if _kinds(expression, schema) - {Kind.EMPTY} == {Kind.TEXT}:
                return Categorical(name, expression, is_declared=True)
    return Number(name, expression)


def _kinds(expression: Expression, schema: Schema | None) -> set[Kind]:
    """Of the values that it chooses among. Without a table, a column's is not known."""
    match expression:
        case Column(column):
            return {schema.kind(column) if schema else Kind.EMPTY}
        case Constant(str()) | Call("cut" | "qcut"):
            return {Kind.TEXT}
        case Call(function, (*_, a, b)) if function in CHOICES:
            return _kinds(a, schema) | _kinds(b, schema)
    return {Kind.NUMBER}


def _names(variables: Sequence[Variable], positions: Ints) -> list[str]:
    return _joined(":", [variable.part_names() for variable in variables], positions)


def _joined(separator: str, parts: Sequence[list[str]], positions: Ints) -> list[str]:
    chosen = [map(own.__getitem__, row) for own, row in zip(parts, positions.tolist(), strict=True)]
    return list(map(separator.join, zip(*chosen, strict=True)))
