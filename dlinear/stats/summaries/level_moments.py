"""For each level of a category, the cross-products of the numbers that have slopes by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.columns import Columns
from dlinear.stats.blocks.factors import Factor


@dataclass(frozen=True)
class LevelMoments:
    """tables: for each set of factors, (levels, r, r): each level's Z'WZ, for Z = [1, slopes]."""

    tables: tuple[Floats, ...]

    @classmethod
    def of(cls, block: Block, sets: Sequence[Sequence[int]]) -> Self:
        """The factors of a set, given by number, have the same codes and each a slope."""
        factors = list(block.factors)
        return cls(tuple(_moments([factors[i] for i in each], block.weight) for each in sets))

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(np.add, self.tables, other.tables)))


def _moments(factors: Sequence[Factor], weight: Floats) -> Floats:
    slopes = [each.slope for each in factors if each.slope is not None]
    columns, (codes, n_levels, *_) = Columns.of(slopes, len(weight)), factors[0]
    table = np.empty((n_levels, columns.width, columns.width))
    for row, values in enumerate([np.ones(len(weight)), *slopes]):
        table[:, row] = columns.by_level(np.zeros(len(slopes)), codes, n_levels, weight * values)
    return table
