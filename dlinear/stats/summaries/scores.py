"""The distribution of a two-class model's scores, in bounded memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats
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
