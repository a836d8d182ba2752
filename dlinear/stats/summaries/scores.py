"""The distribution of a two-class model's scores in bounded memory, and its threshold curves."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats, ratio
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import on_first_use

score_kernels = on_first_use("dlinear.stats.summaries.score_kernels")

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
        table = np.array([scores, scores, negatives, positives], float)
        return cls._pooled(table.take(np.argsort(scores), axis=1), _EXACT, MAX_BINS)

    @classmethod
    def of_block(cls, block: Block, coefficients: Floats, positive: int) -> Self:
        scores = block.times_repeatably(coefficients)[:, 0]
        scores = scores if block.offset is None else scores + block.offset
        return cls.of(scores, block.target == positive, block.weight)

    def merge(self, other: Self) -> Self:
        table = score_kernels().interleaved(self._table(), other._table())
        return self._pooled(table, max(self.exponent, other.exponent), MAX_BINS)

    def within(self, n_bins: int) -> Self:
        """With wider bins, if there are more than this many."""
        if len(self.lowest) <= n_bins:
            return self
        return self._pooled(self._table(), self.exponent, n_bins)

    def _table(self) -> Floats:
        return np.array([self.lowest, self.highest, self.negatives, self.positives])

    @classmethod
    def _pooled(cls, table: Floats, exponent: int, most: int) -> Self:
        """table: bins in rising order, as the kernels take them."""
        scores, count = table[0], score_kernels().count_bins
        if exponent == _EXACT and count(scores, 0.0) > most:
            # Start below the smallest of the gaps that may remain, and widen from there.
            gap = np.partition(np.diff(scores), -most)[-most]
            exponent = int(np.frexp(gap)[1]) - 2
        while (n_bins := count(scores, _width(exponent))) > most:
            exponent += 1
        pooled = score_kernels().pooled(table, _width(exponent), n_bins)
        lowest, highest, negatives, positives = pooled
        return cls(lowest, highest, negatives, positives, exponent)


def _width(exponent: int) -> float:
    return 0.0 if exponent <= _EXACT else 2.0**exponent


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
