"""How well a column's bins predict the target. Each half of the rows is predicted from the other,
so that a column cannot score by having many bins.

Sums here are (bins, halves, outcomes), and the first bin is that of the missing values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import xlogy

from dlinear.profiling.reading import TableSums
from dlinear.sources.levels import Level, canonical
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.summaries.columns import ROWS, TARGET, WEIGHT, ValueBins

_QUANTILES = (4, 16, 64)
# A bin's mean is drawn towards the whole's as if by this many further rows. The best is taken.
_PRIOR_ROWS = (0.01, 1, 10, 100)
# Equal rows are a coincidence, and not copies, if the target tells this many more of them apart,
# or if a table has only so few different rows.
_COINCIDENCE, _FEW_PATTERNS = 1.02, 200
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Outcome:
    """What the pass found of the target.

    classes: none for a numeric target. Numbers that take just two values are two classes.
    codes: those two numbers.
    squares: a numeric target's sum of squares about its `mean`.
    copies: how many times the average row appears. None if equal rows are a coincidence.
    """

    classes: tuple[Level, ...]
    codes: Floats | None
    mean: float
    squares: float
    row_weight: float
    copies: float | None

    @classmethod
    def of(cls, sums: TableSums, is_boolean: bool) -> Self:
        spread, classes, codes = sums.spread, sums.classes, None
        if len(spread.values) == 2:
            codes = spread.values
            classes = (False, True) if is_boolean else tuple(map(canonical, codes.tolist()))
        n_patterns, n_labelled = (each.estimate for each in sums.patterns)
        copies = max(sums.n_rows / n_labelled, 1.0)
        is_few = n_patterns < _FEW_PATTERNS and copies > 2
        is_chance = is_few or n_labelled > _COINCIDENCE * n_patterns
        squares = spread.squares if len(spread.values) > 1 else 0.0
        row_weight = sums.weight / sums.n_rows
        return cls(classes, codes, spread.mean, squares, row_weight, None if is_chance else copies)

    @property
    def varies(self) -> bool:
        return len(self.classes) > 1 or 0 < self.squares < np.inf

    def halved(self, bins: ValueBins) -> Floats:
        """Its sums in halves that keep copies of a row together, or else in random halves."""
        return bins.sums.reshape(len(bins.sums), 2, 2, -1).sum(axis=2 if self.copies else 1)

    def halves(self, bins: ValueBins) -> Floats:
        """The weight of each class; or the weight, and the sum of the target less its mean.

        Weights are in units of the average row's.
        """
        sums = self.halved(bins) / self.row_weight
        weight, target = sums[..., WEIGHT], sums[..., TARGET]
        if self.codes is not None:
            low, high = self.codes
            both = np.stack([high * weight - target, target - low * weight], -1) / (high - low)
            return np.where(both > _ROUNDING * weight[..., None], both, 0.0)
        if self.classes:
            return sums[..., TARGET:]
        return np.stack([weight, target - self.mean * weight], -1)


def rows_in(bins: ValueBins) -> Floats:
    return bins.sums[..., ROWS].sum(axis=1)


def quantile_starts(rows: Floats, n: int) -> Ints:
    """The first bin of each of about `n` runs of equally many rows. Missing values stay apart."""
    middles = (np.cumsum(rows[1:]) - rows[1:] / 2) / max(rows[1:].sum(), 1)
    return np.flatnonzero(np.diff(np.floor(n * middles), prepend=[-2, -1]))


def binnings(halves: Floats, rows: Floats, is_ordered: bool) -> list[Floats]:
    """The sums as they are, and for numbers also in fewer and wider bins."""
    counts = [n for n in _QUANTILES if is_ordered and n < len(rows)]
    return [halves, *(np.add.reduceat(halves, quantile_starts(rows, n)) for n in counts)]


def strength_of(bins: ValueBins, outcome: Outcome, is_ordered: bool) -> float:
    """The best of several binnings and, for numbers, of a trend, which has too few parameters to
    overfit."""
    halves = outcome.halves(bins)
    each, whole = binnings(halves, rows_in(bins), is_ordered), halves.sum(axis=1)
    if len(outcome.classes) == 2:
        trend = _trend_aucs(whole) if is_ordered else []
        return float(max(0.5, *trend, *map(_held_out_auc, each)))
    if outcome.classes:
        return max(0.0, *(_deviance_share(sums, n) for sums in each for n in _PRIOR_ROWS))
    explained = [_explained(sums, n) for sums in each for n in _PRIOR_ROWS]
    total = outcome.squares / outcome.row_weight
    trend_share = _trend_share(whole, bins, total, outcome.copies or 1.0) if is_ordered else 0.0
    return min(max(0.0, trend_share, max(explained) / total), 1.0)


def information_value(bins: ValueBins, outcome: Outcome, is_ordered: bool) -> float:
    """The sum over deciles or levels of (p - q) log(p / q), for the classes' shares p and q. The
    logarithm comes from the other half."""
    halves = outcome.halves(bins)
    if is_ordered and len(halves) > 11:
        halves = np.add.reduceat(halves, quantile_starts(rows_in(bins), 10))
    values = []
    for train, test in _both_ways(halves):
        shares = train.sum(axis=0) / train.sum()
        smoothed = train / shares + 0.5 / shares.min()  # half a row more of the rarer class
        values.append(np.diff(test / test.sum(axis=0)).T @ np.diff(np.log(smoothed)))
    return max(float(np.mean(values)), 0.0) if values else np.nan


def _both_ways(halves: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Training and test sums of two classes, unless a half lacks one."""
    if halves.sum(axis=0).all():
        yield from ((halves[:, 0], halves[:, 1]), (halves[:, 1], halves[:, 0]))


def _auc(scores: Floats, weights: Floats) -> float:
    """weights: (bins, 2). A tie counts as a half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    negative, positive = (np.bincount(ranks, each) / each.sum() for each in weights.T)
    return min(float(positive @ (np.cumsum(negative) - negative / 2)), 1.0)


def _held_out_auc(halves: Floats) -> float:
    aucs = []
    for train, test in _both_ways(halves):
        shares = train.sum(axis=0) / train.sum()
        prior = 0.5 / shares.min()
        scores = (train[:, 1] + prior * shares[1]) / (train.sum(axis=1) + prior)
        aucs.append(_auc(scores.round(12), test))  # rounding must not break ties
    return float(np.mean(aucs)) if aucs else 0.5


def _trend_aucs(whole: Floats) -> Sequence[float]:
    """Of the values themselves, rising or falling, with the missing ones first or last."""
    places = (0.0, np.inf) if whole[0].any() else (0.0,)
    aucs = [_auc(np.append(place, np.arange(1, len(whole))), whole) for place in places]
    return [max(auc, 1 - auc) for auc in aucs]


def _deviance_share(halves: Floats, prior: float) -> float:
    classes = halves.sum(axis=(0, 1))
    shares, train = classes / classes.sum(), halves[:, ::-1]
    chances = (train + prior * shares) / (train.sum(axis=2, keepdims=True) + prior)
    return float(1 - xlogy(halves, chances).sum() / xlogy(classes, shares).sum())


def _explained(halves: Floats, prior: float) -> float:
    """The fall in the sum of squares, from predicting each bin by its mean in the other half."""
    weight, total = halves[..., 0], halves[..., 1]
    means = (total / (weight + prior))[:, ::-1]
    return float((means * (2 * total - weight * means)).sum())


def _trend_share(whole: Floats, bins: ValueBins, squares: float, copies: float) -> float:
    """The adjusted R² of a straight line through the bins, and a mean for the missing values."""
    (weight, total), (low, high) = whole[1:].T, bins.edges
    n_rows = whole[:, 0].sum() / copies
    if np.count_nonzero(weight) < 2 or n_rows <= 3:
        return 0.0
    x = low / 2 + high / 2
    x = x / np.abs(x).max()
    x = x - np.average(x, weights=weight)
    explained = (x @ total) ** 2 / (weight @ x**2 or np.inf) + total.sum() ** 2 / weight.sum()
    explained += whole[0, 1] ** 2 / (whole[0, 0] or np.inf)
    n_parameters = 2 + bool(whole[0, 0])
    return float(1 - (1 - explained / squares) * (n_rows - 1) / (n_rows - n_parameters))
