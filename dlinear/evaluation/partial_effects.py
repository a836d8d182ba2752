"""Each feature's partial effect on the linear predictor, with its 95% interval, for the report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlinear.expressions.tree import Column
from dlinear.model.combinations import DEFAULT_LEVEL, critical_value, variances
from dlinear.model.model import Model
from dlinear.model.summary import Summary
from dlinear.sources.levels import level_name
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.terms import Feature
from dlinear.terms.variables import Numeric

_POINTS = 49
_MOST_BARS = 25
_MOST_CURVES = 6


class Curve(NamedTuple):
    """The effect, relative to that at the variable's mean. half_width: NaN without an interval."""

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
    """One feature's effect: either curves over `x`, with a histogram of its rows, or bars.

    spread: its standard deviation over the rows, by which effects are ranked.
    n_hidden: how many curves or bars are left out. They are those with the fewest rows.
    """

    title: str
    spread: float
    n_hidden: int
    bars: tuple[Bar, ...] = ()
    curves: tuple[Curve, ...] = ()
    x_name: str = ""
    x: Floats | None = None
    histogram: Ints | None = None


def partial_effects(model: Model, histograms: Ints) -> list[PartialEffect]:
    """The effects, strongest first. With more than two classes, each class has its own."""
    numbers = model.terms.numeric_variables
    effects = _PartialEffects(model, dict(zip(numbers, histograms, strict=True)))
    return sorted(effects, key=lambda effect: -effect.spread)


class _PartialEffects:
    def __init__(self, model: Model, histograms: Mapping[str, Ints]) -> None:
        self._model, self._terms, self._histograms = model, model.terms, histograms
        summary, self._placement = Summary(model), model.terms.placement()
        table = summary._table
        self._classes = table.index.unique("class").tolist() if table.index.nlevels > 1 else [None]
        self._estimate = self._by_term(table["estimate"], 0.0)
        self._half_width = self._by_term(table["ci_high"] - table["estimate"], 0.0)
        self._note = self._by_term(table["flag"].astype(object), "reference")
        self._term_of = np.zeros(self._placement.n_columns, np.int64)
        self._term_of[self._placement.columns] = np.arange(len(self._placement.columns))

    def _by_term(self, column: pd.Series, of_a_reference: float | str) -> np.ndarray:
        """A column of the summary as (classes, terms).

        Reference levels have no term, so they all use position 0, in place of the intercept.
        """
        slopes = np.asarray(column).reshape(len(self._classes), -1)[:, self._model.fit_intercept :]
        return np.insert(slopes, 0, of_a_reference, axis=1)

    def __iter__(self) -> Iterator[PartialEffect]:
        terms = self._terms
        for feature in terms.features:
            spans = map(
                self._placement.spans.get, terms.factors_of(feature) or terms.products(feature)
            )
            places = np.array([self._term_of[span] for span in spans])  # (columns, cells)
            numbers = terms.numbers(feature)
            is_curve = len(numbers) == 1 and None not in (numbers[0].low, numbers[0].mean)
            # If there is a slope for each of many levels, bars can show more of them than lines.
            if is_curve and numbers[0].width == 1 and places.shape[1] > _MOST_CURVES:
                is_curve = False
            for k, label in enumerate(self._classes):
                title = feature.name if label is None else f"{feature.name}, for class {label}"
                yield (self._curves if is_curve else self._bars)(title, feature, k, places)

    def _curves(self, title: str, feature: Feature, k: int, places: Ints) -> PartialEffect:
        (variable,) = self._terms.numbers(feature)
        x = np.linspace(variable.low or 0.0, variable.high or 0.0, _POINTS)
        at = np.append(x, variable.mean or 0.0)
        columns = np.array(variable.columns(at)).T
        change, histogram = columns[:-1] - columns[-1], self._histograms[variable.name]
        cells, rows = self._cells(feature)
        shown = _commonest(rows, _MOST_CURVES)
        estimates = (change @ self._estimate[k, places[:, shown]]).T
        half_widths = self._half_widths(change, k, places[:, shown])
        curves = []
        for cell, estimate, half_width in zip(shown, estimates, half_widths, strict=True):
            facts = [f"{rows[cell]:,} rows" * bool(feature.rows), *self._note[k, places[:, cell]]]
            label = ", ".join(filter(None, dict.fromkeys([cells[cell], *facts])))
            curves.append(Curve(label, estimate, half_width))
        # Every other point is the middle of a bar of the histogram.
        spread = _spread(estimates[:, 1::2], np.outer(rows[shown], histogram))
        n_hidden = len(cells) - len(shown)
        name = variable.expression.column if isinstance(variable.expression, Column) else None
        return PartialEffect(
            title, spread, n_hidden, (), tuple(curves), name or variable.name, x, histogram
        )

    def _half_widths(self, change: Floats, k: int, places: Ints) -> Floats:
        """(cells, points): half the width of each curve's interval."""
        if len(places) == 1 or self._model.estimates.covariance is None:
            lone = self._half_width[k, places[0]] if len(places) == 1 else places[0] * np.nan
            return np.outer(lone, np.abs(change[:, 0]))
        rows = np.zeros((places.shape[1], len(change), *self._estimate.shape))
        for own, terms in zip(rows, places.T, strict=True):
            own[:, k, terms] = change * (terms > 0)
        variance = variances(self._model, rows.reshape(-1, self._estimate.size))
        std_error = np.sqrt(variance).reshape(rows.shape[:2])
        return critical_value(DEFAULT_LEVEL, self._model) * std_error

    def _bars(self, title: str, feature: Feature, k: int, places: Ints) -> PartialEffect:
        cells, rows = self._cells(feature)
        # If each level has a single slope, the level's name is enough of a label.
        is_named = len(places) > 1 or not self._terms.categories(feature)
        products = list(self._terms.products(feature)) if is_named else [""]
        terms, rows = places.T.ravel(), rows.repeat(len(places))
        estimate, half_width = self._estimate[k, terms], self._half_width[k, terms]
        bars = []
        has_references = 0 < (terms == 0).sum() < _MOST_BARS / 2
        priority = np.where((terms == 0) & has_references, rows.max() + 1, rows)
        for i in _commonest(priority, _MOST_BARS).tolist():
            cell, product = divmod(i, len(places))
            label = ", ".join(filter(None, [cells[cell], products[product]]))
            count = int(rows[i]) if feature.rows else None
            bars.append(Bar(label, estimate[i], half_width[i], count, self._note[k, terms[i]]))
        spread = _spread(estimate, rows)
        if numbers := self._terms.numbers(feature):
            # The root mean square of the slopes, times the standard deviation of each number, as if
            # the numbers were independent.
            spread = _spread(np.append(estimate, -estimate), np.tile(rows, 2))
            title += ": slopes"
            spread *= np.prod([self._deviation(variable) for variable in numbers])
        return PartialEffect(title, spread, len(terms) - len(bars), tuple(bars))

    def _deviation(self, variable: Numeric) -> float:
        x = np.linspace(variable.low or 0.0, variable.high or 0.0, _POINTS)[1::2]
        columns = variable.columns(x)
        return max(_spread(column, self._histograms[variable.name]) for column in columns)

    def _cells(self, feature: Feature) -> tuple[list[str], Ints]:
        categories, cells = self._terms.categories(feature), self._terms.cells(feature).T.tolist()
        names = [
            ", ".join(level_name(v.levels[i]) for v, i in zip(categories, cell, strict=True))
            for cell in cells
        ]
        return names, np.array(feature.rows or [1] * len(names))


def _commonest(rows: Ints, most: int) -> Ints:
    """The positions of the `most` largest counts, in rising order of position."""
    return np.sort(np.argsort(-rows, kind="stable")[:most])


def _spread(values: Floats, weights: Ints) -> float:
    """The weighted standard deviation of the finite values."""
    is_known = np.isfinite(values) & (weights > 0)
    if not is_known.any():
        return 0.0
    return float(np.sqrt(np.cov(values[is_known], aweights=weights[is_known], ddof=0)))
