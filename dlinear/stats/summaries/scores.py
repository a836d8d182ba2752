"""The distribution of a two-class model's scores in bounded memory, and its threshold curves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats, ratio
from dlinear.stats.blocks.block import Block

MAX_BINS = 2**16
_EXACT = -1074  # the exponent of the smallest float


@dataclass(frozen=True)
class ScoreBins:
    """The weight of each class in bins of log odds, in rising order.

    Every distinct score has its own bin until there are too many. From then on bins have width
    `2 ** exponent`, the finest that fits. Only occupied bins are stored, so an outlier costs one
    bin and no resolution, and the result does not depend on the order of the rows.
    """

    lowest: Floats
    highest: Floats
    negatives: Floats
    positives: Floats
    exponent: int = _EXACT

    @classmethod
    def of(cls, scores: Floats, is_positive: Bools, weight: Floats) -> Self:
        return cls.of_sums(scores, weight * ~is_positive, weight * is_positive)

    @classmethod
    def of_sums(cls, scores: Floats, negatives: Floats, positives: Floats) -> Self:
        order = np.argsort(scores)
        scores = scores[order]
        return cls(scores, scores, negatives[order], positives[order])._pooled()

    @classmethod
    def of_block(cls, block: Block, coefficients: Floats, positive: int) -> Self:
        scores = block.times_repeatably(coefficients)[:, 0]
        scores = scores if block.offset is None else scores + block.offset
        return cls.of(scores, block.target == positive, block.weight)

    def merge(self, other: Self) -> Self:
        lowest = np.append(self.lowest, other.lowest)
        # A stable sort merges two sorted runs in linear time.
        order = np.argsort(lowest, kind="stable")
        return type(self)(
            lowest[order],
            np.append(self.highest, other.highest)[order],
            np.append(self.negatives, other.negatives)[order],
            np.append(self.positives, other.positives)[order],
            max(self.exponent, other.exponent),
        )._pooled()

    def within(self, n_bins: int) -> Self:
        """With wider bins, if there are more than this many."""
        return self if len(self.lowest) <= n_bins else self._pooled(n_bins)

    def _pooled(self, most: int = MAX_BINS) -> Self:
        if not len(self.lowest):
            return self
        exponent = self.exponent
        starts = self._bin_starts(exponent)
        if len(starts) > most and exponent == _EXACT:
            # Start below the smallest of the gaps that may remain, and widen from there.
            gaps = np.diff(self.lowest[starts])
            exponent = int(np.frexp(np.quantile(gaps, 1 - most / len(starts)))[1]) - 2
            starts = self._bin_starts(exponent)
        while len(starts) > most:
            exponent += 1
            starts = self._bin_starts(exponent)
        return type(self)(
            self.lowest[starts],
            np.maximum.reduceat(self.highest, starts),
            np.add.reduceat(self.negatives, starts),
            np.add.reduceat(self.positives, starts),
            exponent,
        )

    def _bin_starts(self, exponent: int) -> np.ndarray:
        bins = self.lowest if exponent == _EXACT else np.floor(np.ldexp(self.lowest, -exponent))
        return np.flatnonzero(np.append(True, bins[1:] != bins[:-1]))


@dataclass(frozen=True)
class Sweep:
    """Weights flagged as the threshold falls: from none at the first entry to all at the last.

    A row is flagged if its probability is above the threshold, which lies between two scores.
    is_attainable: false where those scores round to one probability, such as 1.0.
    """

    threshold: Floats
    true_positives: Floats
    false_positives: Floats
    is_attainable: Bools

    @classmethod
    def of(cls, bins: ScoreBins, positive_weight: float = 1.0) -> Self:
        from scipy.special import expit  # late, since workers only fill the bins

        below, above = expit(bins.highest[:-1]), expit(bins.lowest[1:])
        midway = expit((bins.lowest[1:] + bins.highest[:-1]) / 2)
        between = np.where((below <= midway) & (midway < above), midway, below)
        return cls(
            np.concatenate([[1.0], between[::-1], [0.0]]),
            np.append(0.0, np.cumsum(bins.positives[::-1])) * positive_weight,
            np.append(0.0, np.cumsum(bins.negatives[::-1])),
            np.concatenate([[True], (below < above)[::-1], expit(bins.lowest[:1]) > 0]),
        )

    @property
    def recall(self) -> Floats:
        return ratio(self.true_positives, self.true_positives[-1])

    @property
    def false_positive_rate(self) -> Floats:
        return ratio(self.false_positives, self.false_positives[-1])

    @property
    def precision(self) -> Floats:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def roc_auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_positive_rate))

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov distance between the two classes' scores."""
        return float(np.abs(self.recall - self.false_positive_rate).max())

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision[1:])

    def best(self, rule: str) -> float:
        """The threshold with the highest "f1", or the highest "youden" index."""
        if rule == "youden":
            return self._maximising(self.recall - self.false_positive_rate)
        flagged = self.true_positives + self.false_positives
        return self._maximising(self.true_positives / (flagged + self.true_positives[-1]))

    def cheapest(self, false_positive: float, false_negative: float) -> float:
        gain = false_negative * self.true_positives - false_positive * self.false_positives
        return self._maximising(gain)

    def _maximising(self, values: Floats) -> float:
        return float(self.threshold[self.is_attainable][values[self.is_attainable].argmax()])
