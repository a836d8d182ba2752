"""The range of each numeric column, and the share of it that was missing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.summaries.gram import Gram

_ROUNDING = 1e-13


@dataclass(frozen=True)
class ColumnStats:
    """extremes: (2, columns), the least and greatest values. NaN where there are no rows.
    gap_weight, gap_sum: (columns,), the weight of the rows whose value is missing, and the weighted
        sum of the placeholders that those rows have, so that means can leave both out.

    Any leading axes stack the summaries of several tables.
    """

    extremes: Floats
    gap_weight: Floats
    gap_sum: Floats

    @classmethod
    def of(cls, block: Block, extremes: Floats, gaps: Mapping[int, Bools]) -> Self:
        """gaps: by column, the rows that hold its shift as a placeholder."""
        gap_weight = np.zeros(len(block.shift))
        for column, rows in gaps.items():
            gap_weight[column] = block.weight @ rows
        return cls(extremes, gap_weight, gap_weight * block.shift)

    def merge(self, other: Self) -> Self:
        extremes = np.fmin(self.extremes, other.extremes)
        extremes[..., 1, :] = np.fmax(self.extremes, other.extremes)[..., 1, :]
        return type(self)(
            extremes, self.gap_weight + other.gap_weight, self.gap_sum + other.gap_sum
        )

    def relabelled(self, change: Relabelling) -> Self:
        return self

    def observed_means(self, gram: Gram) -> Floats:
        """`gram` is of the same rows. The mean is zero for a column with no values at all."""
        mean, observed = gram.mean[:-1], gram.weight - self.gap_weight
        empty = observed <= _ROUNDING * gram.weight
        excess = (mean * self.gap_weight - self.gap_sum) / np.where(empty, 1.0, observed)
        return np.where(empty, 0.0, mean + excess)
