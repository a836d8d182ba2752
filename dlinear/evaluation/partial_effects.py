"""The effects that a report draws: each column's curve, and the terms of each interaction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlinear.evaluation.tallies import HISTOGRAM_BINS
from dlinear.expressions.tree import Column
from dlinear.model.combinations import DEFAULT_LEVEL, critical_value
from dlinear.model.curves import Curves
from dlinear.model.grids import Grid, has_range
from dlinear.model.inversion import inverse
from dlinear.model.model import Model
from dlinear.model.rendering import largest
from dlinear.model.term_sums import Weights
from dlinear.sources.levels import level_name
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.terms import Feature
from dlinear.terms.variables import Numeric

_MOST_BARS = 25
_MOST_CURVES = 6


class Curve(NamedTuple):
    """The effect, relative to that at its base. half_width: NaN without an interval."""

    label: str
    estimate: Floats
    half_width: Floats


class Bar(NamedTuple):
    """The effect of one level or term. note: "reference", or the term's flag."""

    label: str
    estimate: float
    half_width: float
    rows: int | None
    note: str


@dataclass(frozen=True)
class PartialEffect:
    """One effect: either curves over `x`, with a histogram of its rows, or bars.

    spread: its standard deviation over the rows, by which effects are ranked.
    n_hidden: how many curves or bars are left out. They are those with the fewest rows.
    edges: those of the histogram's bins, which are even in the units of the variable that was
        counted, such as log(x).
    """

    title: str
    spread: float
    n_hidden: int
    bars: tuple[Bar, ...] = ()
    curves: tuple[Curve, ...] = ()
    x_name: str = ""
    x: Floats | None = None
    histogram: Ints | None = None
    edges: Floats | None = None


def partial_effects(model: Model, histograms: Ints) -> list[PartialEffect]:
    """The effects, strongest first. With more than two classes, each class has its own."""
    numbers = model.terms.numeric_variables
    effects = _PartialEffects(model, dict(zip(numbers, histograms, strict=True)))
    return sorted(effects, key=lambda effect: -effect.spread)


class _PartialEffects:
    def __init__(self, model: Model, histograms: Mapping[str, Ints]) -> None:
        self._curves, self._histograms = Curves(model), histograms
        self._sums, self._terms = self._curves.sums, self._curves.sums.terms
        self._critical_value = critical_value(DEFAULT_LEVEL, model)

    def __iter__(self) -> Iterator[PartialEffect]:
        terms, alone = self._terms, []
        # One number of a vector means nothing to a reader.
        for feature in (each for each in terms.features if each.name not in terms.shapes):
            first, *others = map(terms.named.__getitem__, feature.variables)
            if others or not self._curves.grids.of_variable(first):
                yield from self._of_feature(feature)
            else:
                alone.append(first)
        for grid in self._curves.drawable(alone):
            yield from self._of_range(grid) if grid.is_continuous else self._of_levels(grid)

    def _of_range(self, grid: Grid) -> Iterator[PartialEffect]:
        source = grid.source
        assert isinstance(source, Numeric)
        marks = inverse(source.expression, grid.along, _marks(source))
        assert marks is not None
        edges, middles, histogram = marks[::2], marks[1::2], self._histograms[source.name]
        if edges[0] > edges[-1]:
            edges, middles, histogram = edges[::-1], middles[::-1], histogram[::-1]
        at_middles = self._sums.estimates(self._curves.weights(replace(grid, values=middles)))
        name, x, weights = str(grid.index.name), np.asarray(grid.values), self._curves.weights(grid)
        for k, title, estimate, half_width in self._by_class(name, weights):
            curve = Curve(", ".join(self._sums.flags(weights, k)), estimate, half_width)
            spread = _spread(at_middles[k], histogram)
            yield PartialEffect(title, spread, 0, (), (curve,), name, x, histogram, edges)

    def _of_levels(self, grid: Grid) -> Iterator[PartialEffect]:
        rows, weights = self._curves.level_rows(grid), self._curves.weights(grid)
        shares = np.ones(len(grid.index)) if rows is None else rows
        if isinstance(grid.source, Numeric) and grid.source.mean is not None:  # false and true
            shares = np.array([1 - grid.source.mean, grid.source.mean])
        shown = _shown(weights, shares)
        labels = list(map(level_name, grid.index[shown]))
        for title, estimates, bars in self._bars(
            str(grid.index.name), weights, shown, labels, rows
        ):
            yield PartialEffect(title, _spread(estimates, shares), len(shares) - len(bars), bars)

    def _of_feature(self, feature: Feature) -> Iterator[PartialEffect]:
        numbers, places = self._terms.numbers(feature), self._sums.places(feature)
        rows = np.array(feature.rows or [1] * len(places))
        is_curve = len(numbers) == 1 and has_range(numbers[0])
        # If there is a slope for each of many levels, bars can show more of them than lines.
        if is_curve and numbers[0].width == 1 and len(places) > _MOST_CURVES:
            is_curve = False
        return (self._by_cell if is_curve else self._by_term)(feature, places, rows)

    def _by_cell(self, feature: Feature, places: Ints, rows: Ints) -> Iterator[PartialEffect]:
        """For each cell of an interaction, a curve over its one number."""
        (variable,) = self._terms.numbers(feature)
        x, histogram = _marks(variable), self._histograms[variable.name]
        columns = np.array(variable.columns(np.append(x, variable.mean or 0.0))).T
        shown = largest(rows, _MOST_CURVES)
        change = np.tile(columns[:-1] - columns[-1], (len(shown), 1))
        weights = self._sums.weights(places[shown].repeat(len(x), axis=0), change)
        runs = [slice(start, start + len(x)) for start in range(0, len(change), len(x))]
        expression, cells = variable.expression, self._cell_names(feature, shown)
        name = expression.column if isinstance(expression, Column) else variable.name
        for k, title, estimates, half_widths in self._by_class(feature.name, weights):
            curves = []
            for cell, cell_name, run in zip(shown, cells, runs, strict=True):
                count = f"{rows[cell]:,} rows" * bool(feature.rows)
                notes = self._sums.flags(weights[run], k) if places[cell].any() else ["reference"]
                label = ", ".join(filter(None, [cell_name, count, *notes]))
                curves.append(Curve(label, estimates[run], half_widths[run]))
            at_middles = estimates.reshape(len(shown), -1)[:, 1::2]
            spread = _spread(at_middles, np.outer(rows[shown], histogram))
            n_hidden = len(rows) - len(shown)
            yield PartialEffect(
                title, spread, n_hidden, (), tuple(curves), name, x, histogram, x[::2]
            )

    def _by_term(self, feature: Feature, places: Ints, rows: Ints) -> Iterator[PartialEffect]:
        """A bar for each of the feature's terms."""
        width, numbers = places.shape[1], self._terms.numbers(feature)
        # If each level has a single slope, the level's name is enough of a label.
        is_named = width > 1 or not self._terms.categories(feature)
        products = list(self._terms.products(feature)) if is_named else [""]
        rows = rows.repeat(width)
        weights = self._sums.weights(places.reshape(-1, 1), np.ones((len(rows), 1)))
        shown = _shown(weights, rows)
        cells = zip(self._cell_names(feature, shown // width), shown % width, strict=True)
        labels = [", ".join(filter(None, [cell, products[i]])) for cell, i in cells]
        counts = rows if feature.rows else None
        for title, estimates, bars in self._bars(feature.name, weights, shown, labels, counts):
            spread = _spread(estimates, rows)
            if numbers:
                # The root mean square of the slopes, times the standard deviation of each number,
                # as if the numbers were independent.
                spread = _spread(np.append(estimates, -estimates), np.tile(rows, 2))
                spread *= np.prod([self._deviation(variable) for variable in numbers])
            n_hidden = len(rows) - len(bars)
            yield PartialEffect(title + ": slopes" * bool(numbers), spread, n_hidden, bars)

    def _bars(
        self, name: str, weights: Weights, shown: Ints, labels: list[str], rows: Ints | None
    ) -> Iterator[tuple[str, Floats, tuple[Bar, ...]]]:
        """For each class: the title, all the estimates, and the bars of those that are shown."""
        in_all = self._sums.estimates(weights)
        for k, title, estimates, half_widths in self._by_class(name, weights[shown]):
            bars = []
            for j, i in enumerate(shown):
                own = weights[[i]]
                note = ", ".join(self._sums.flags(own, k)) if own.nnz else "reference"
                count = None if rows is None else int(rows[i])
                bars.append(Bar(labels[j], estimates[j], half_widths[j], count, note))
            yield title, in_all[k], tuple(bars)

    def _by_class(self, name: str, weights: Weights) -> Iterator[tuple[int, str, Floats, Floats]]:
        """For each class: its position, the title, the estimates and their half-widths."""
        estimates, errors = self._sums.estimates(weights), self._sums.std_errors(weights)
        for k, label in enumerate(self._sums.classes or [None]):
            title = name if label is None else f"{name}, for class {label}"
            yield k, title, estimates[k], self._critical_value * errors[k]

    def _deviation(self, variable: Numeric) -> float:
        if not has_range(variable):
            return 0.0
        columns = variable.columns(_marks(variable)[1::2])
        return max(_spread(column, self._histograms[variable.name]) for column in columns)

    def _cell_names(self, feature: Feature, cells: Ints) -> list[str]:
        categories = self._terms.categories(feature)
        return [
            ", ".join(level_name(v.levels[i]) for v, i in zip(categories, cell, strict=True))
            for cell in self._terms.cells(feature)[:, cells].T.tolist()
        ]


def _marks(variable: Numeric) -> Floats:
    """The edges and the middles of its histogram's bins, in turn."""
    return np.linspace(variable.low or 0.0, variable.high or 0.0, 2 * HISTOGRAM_BINS + 1)


def _shown(weights: Weights, rows: np.ndarray) -> Ints:
    """The bars with the most rows, and the references if they are few."""
    is_reference = np.diff(weights.indptr) == 0
    is_kept = is_reference & (is_reference.sum() < _MOST_BARS / 2)
    return largest(np.where(is_kept, rows.max() + 1, rows), _MOST_BARS)


def _spread(values: Floats, weights: np.ndarray) -> float:
    """The weighted standard deviation of the finite values."""
    is_known = np.isfinite(values) & (weights > 0)
    if not is_known.any():
        return 0.0
    return float(np.sqrt(np.cov(values[is_known], aweights=weights[is_known], ddof=0)))
