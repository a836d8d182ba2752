"""A column's effect on the linear predictor, summed over all the features that use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.expressions.kinds import level_kind, zone_in
from dlinear.expressions.operands import Operand
from dlinear.expressions.tree import Column, rewritten
from dlinear.model.combinations import DEFAULT_LEVEL, critical_value
from dlinear.model.grids import Grid, Grids, is_test, other_columns
from dlinear.model.model import Model
from dlinear.model.term_sums import TermSums, Weights
from dlinear.sources.coder import UNSEEN, Coder, KnownLevels
from dlinear.sources.levels import check_same_kind
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoding import fills
from dlinear.terms.terms import Feature
from dlinear.terms.variables import POOL, Categorical, Numeric, Variable

# The name under which an expression's values are put in a batch, in place of its columns.
_GIVEN = "<given>"


class Curves:
    """A variable's *state* at n points is its (n, width) numeric columns, or the (n,) positions of
    its levels. NaN or a negative position marks a point at which it has no value."""

    def __init__(self, model: Model) -> None:
        self._model, self.sums = model, TermSums(model)
        self._terms = terms = self.sums.terms
        self.grids = Grids(terms, model.column_types)
        zones = {name: zone for name, each in model.column_types.items() if (zone := zone_in(each))}
        self._derivation = Derivation(terms, model.missing, zones=zones)
        self._features: dict[str, list[int]] = defaultdict(list)
        for position, feature in enumerate(terms.features):
            for name in feature.variables:
                self._features[name].append(position)

    def of_column(self, column: str, at: Any = None) -> pd.DataFrame:
        return self.table(self.grids.of_column(column, at))

    def table(self, grid: Grid) -> pd.DataFrame:
        """As an estimator's `curve` gives it."""
        weights, index, classes = self.weights(grid), grid.index, self.sums.classes
        effect, std_error = self.sums.estimates(weights), self.sums.std_errors(weights)
        if classes:
            index = pd.MultiIndex.from_product([classes, index], names=["class", index.name])
        table = pd.DataFrame({"effect": effect.ravel(), "std_error": std_error.ravel()}, index)
        margin = critical_value(DEFAULT_LEVEL, self._model) * table["std_error"]
        table = table.assign(ci_low=table["effect"] - margin, ci_high=table["effect"] + margin)
        if self._model.link.name in ("log", "logit"):
            with np.errstate(over="ignore"):
                table["ratio"] = np.exp(table["effect"])
        table.attrs["base"] = None if self._is_from_zero(grid) else grid.base
        return table

    def drawable(self, variables: Iterable[Variable]) -> list[Grid]:
        """The grids along which these variables are drawn, each once."""
        return list(dict.fromkeys(filter(None, map(self.grids.of_variable, variables))))

    def level_rows(self, grid: Grid) -> Ints | None:
        """How many training rows each of the grid's levels has, if the model stores that."""
        if isinstance(grid.source, Categorical):
            for feature in self._features_of([grid.source]):
                if feature.rows and len(self._terms.categories(feature)) == 1:
                    return np.array(feature.rows)
        return None

    def weights(self, grid: Grid) -> Weights:
        """For each value of the grid, the design's row there less its row at the base."""
        moved, n = self._moved(grid), len(grid.values)
        states = self._states(grid, moved)
        at_base = {variable.name: self._base_state(variable) for variable in moved}
        if grid.base is not None:
            for name, state in self._evaluated(grid, moved, pa.array([grid.base])).items():
                # The mean may lie in a bin that has no rows.
                if state.ndim > 1 or state[0] >= 0:
                    at_base[name] = state
        is_from_zero = self._is_from_zero(grid)
        parts: list[tuple[Ints, Floats]] = [(np.zeros((n, 0), np.int64), np.zeros((n, 0)))]
        for feature in self._features_of(moved):
            is_random = feature.role == "random"
            # A random effect has no baseline, so one whose group is held is at its mean of zero.
            if is_random and any(v.name not in states for v in self._terms.categories(feature)):
                continue
            is_first = len(parts) == 1
            parts.append(self._row(feature, states, n, is_first))
            if not (is_from_zero or is_random):
                places, values = self._row(feature, at_base, 1, is_first=False)
                parts.append((places.repeat(n, axis=0), -values.repeat(n, axis=0)))
        return self.sums.weights(*map(np.hstack, zip(*parts, strict=True)))

    def _moved(self, grid: Grid) -> list[Variable]:
        """The variables that change along the grid, and can be computed there."""
        return [v for v in self.grids.users(grid.along) if not self.grids.unheld(v, grid.along)]

    def _features_of(self, variables: Iterable[Variable]) -> list[Feature]:
        """Those that use any of them, main effects first."""
        positions = sorted({each for v in variables for each in self._features[v.name]})
        features = (self._terms.features[position] for position in positions)
        return sorted(features, key=lambda feature: len(feature.variables))

    def _is_from_zero(self, grid: Grid) -> bool:
        """Whether the grid is of levels, and none of them is a reference."""
        if grid.is_continuous:
            return False
        moved = self._moved(grid)
        fixed = [feature for feature in self._features_of(moved) if feature.role != "random"]
        if not fixed:
            return True
        own = {variable.name for variable in moved if isinstance(variable, Categorical)}
        return not (fixed[0].references or own.isdisjoint(fixed[0].variables))

    def _row(
        self, feature: Feature, states: Mapping[str, np.ndarray], n: int, is_first: bool
    ) -> tuple[Ints, Floats]:
        """(n, the feature's numeric columns): the terms that each point has, and their values.

        A combination of levels that training lacked has no terms, and so adds nothing to the
        features before it. If it is the first feature, the effect there is NaN.
        """

        def state(variable: Variable) -> np.ndarray:
            own = states[variable.name] if variable.name in states else self._base_state(variable)
            return np.broadcast_to(own, (n, *own.shape[1:]))

        ones: Floats = np.ones((n, 1))
        values = reduce(_products, map(state, self._terms.numbers(feature)), ones)
        codes = np.array(list(map(state, self._terms.categories(feature))), np.int64)
        cells = self._cells(feature, codes) if len(codes) else np.zeros(n, np.int64)
        is_unknown = cells < 0 if is_first else (codes < 0).any(axis=0)
        places = self.sums.places(feature)[cells] * (cells >= 0)[:, None]
        return places, values * np.where(is_unknown, np.nan, 1.0)[..., None]

    def _cells(self, feature: Feature, codes: Ints) -> Ints:
        """The cell of each column of `codes`, or -1."""
        if len(codes) == 1:
            return np.maximum(codes[0], -1)
        met = pd.MultiIndex.from_arrays(self._terms.cells(feature))
        return met.get_indexer(pd.MultiIndex.from_arrays(codes))

    def _base_state(self, variable: Variable) -> np.ndarray:
        """Its state at its baseline, at false, or at its mean; or else columns of zeros."""
        if isinstance(variable, Categorical):
            return np.array([variable.baseline])
        assert isinstance(variable, Numeric)
        if variable.mean is None or type(variable).columns is Numeric.columns:
            return np.zeros((1, variable.width))
        value = 0.0 if is_test(variable.expression, self._model.column_types) else variable.mean
        return np.column_stack(variable.columns(np.array([value])))

    def _states(self, grid: Grid, moved: list[Variable]) -> dict[str, np.ndarray]:
        """At the grid's values. A category's own levels need no look-up."""
        source = grid.source
        if not isinstance(source, Categorical):
            return self._evaluated(grid, moved, pa.array(grid.values))
        states: dict[str, np.ndarray] = {source.name: np.arange(len(source.levels))}
        if others := [variable for variable in moved if variable is not source]:
            levels = np.array(source.levels, object)
            is_pool = (levels == POOL) & source.is_pooled
            levels[is_pool] = None
            for name, state in self._evaluated(grid, others, pa.array(levels.tolist())).items():
                # Nothing can be computed from the pooled level.
                state[is_pool] = np.nan if state.ndim > 1 else UNSEEN
                states[name] = state
        return states

    def _evaluated(
        self, grid: Grid, variables: list[Variable], values: pa.Array
    ) -> dict[str, np.ndarray]:
        """The states where `grid.along` has these values, and other columns are at their bases."""
        along, is_filled = grid.along, fills(self._model.missing)
        held = {column for v in variables for column in other_columns(v.expression, along)}
        columns = {column: pa.repeat(self.grids.held(column), len(values)) for column in held}
        columns[along.column if isinstance(along, Column) else _GIVEN] = values
        rows = self._derivation.in_training_zones(pa.RecordBatch.from_pydict(columns))
        states = {}
        for variable in variables:
            given = rewritten(variable.expression, lambda c: Column(_GIVEN) if c == along else c)
            states[variable.name] = _state(replace(variable, expression=given), rows, is_filled)
        return states


def _state(variable: Variable, rows: pa.RecordBatch, is_filled: bool) -> np.ndarray:
    values = variable.values(rows)
    if isinstance(variable, Categorical):
        check_same_kind(variable.name, level_kind(values.type), variable.own_levels)
        codes = Coder(variable.name, KnownLevels(variable.levels), is_filled).codes(values)
        if variable.is_pooled and POOL in variable.levels:
            codes[codes == UNSEEN] = variable.levels.index(POOL)
        return codes
    assert isinstance(variable, Numeric)
    x = np.asarray(Operand(values, variable.expression).floats("The curve"))
    columns = np.column_stack(variable.design_columns(values, rows)).astype(float)
    columns[np.isinf(x) if is_filled else ~np.isfinite(x)] = np.nan
    return columns


def _products(left: Floats, right: Floats) -> Floats:
    """Row by row, each column of one times each of the other, in the order of `Terms.products`."""
    width = left.shape[1] * right.shape[1]
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), width)
