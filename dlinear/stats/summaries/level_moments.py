"""For each level of a category, the cross-products of the numbers that have slopes by it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.products import translate
from dlinear.stats.summaries.merging import Additive


@dataclass(frozen=True)
class SlopeMoments:
    """Taken about one of each level's own rows, so that the level's offset costs no digits.

    origins: (levels, r), that row's Z = [1, slopes], with 0 for the 1.
    table: (levels, r, r), each level's (Z - origin)'W(Z - origin).
    """

    origins: Floats
    table: Floats

    @classmethod
    def of(cls, factors: Sequence[CodedColumns], weight: Floats) -> Self:
        """The factors have the same codes, and each a slope."""
        codes, n_levels = factors[0].codes, factors[0].width
        origins, slopes = np.zeros((n_levels, 1 + len(factors))), []
        for origin, factor in zip(origins.T[1:], factors, strict=True):
            origin[codes] = factor.slope
            slopes.append(factor.slope - origin[codes])
        columns = DenseColumns.of(slopes, len(weight))
        table = np.empty((n_levels, columns.width, columns.width))
        for row, values in enumerate([np.ones(len(weight)), *slopes]):
            table[:, row] = columns.by_level(codes, n_levels, weight * values)
        return cls(origins, table)

    def about(self, origins: Floats | float) -> Floats:
        return translate(self.table, (), self.origins - origins)[0]

    def merge(self, other: Self) -> Self:
        is_heavier = self.table[:, 0, :1] >= other.table[:, 0, :1]
        origins = np.where(is_heavier, self.origins, other.origins)
        return type(self)(origins, self.about(origins) + other.about(origins))


@dataclass(frozen=True)
class LevelMoments(Additive):
    """parts: one for each set of factors."""

    parts: tuple[SlopeMoments, ...]

    @classmethod
    def of(cls, block: Block, sets: Sequence[Sequence[int]]) -> Self:
        """The factors of a set are given by number."""
        factors = block.factors
        return cls(
            tuple(SlopeMoments.of([factors[i] for i in each], block.weight) for each in sets)
        )
