"""A bounded sample that spans every piece, and favours the rows that count for most in a fit:
those of rare classes and rare levels, heavy ones, and those with some emphasis.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.columns import floats, kernels
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import uniform
from dlinear.stats.summaries.tally import Tally

# The rows of each class that a level keeps, however rare it is, if the budget allows.
_ROWS_PER_CELL = 200
# Thinning copies a sample, so it waits until that is this many times its allowance.
_WORTH_THINNING = 1.1


@dataclass(frozen=True)
class Sample:
    """Rows whose lottery number fell below their `chance`.

    A row's lottery number is fixed, and its chance only falls as more rows are counted. So
    samples merge by thinning, and weights of `1 / chance` keep every sum unbiased.

    emphasis: how many times an ordinary row's chance each row deserves for its position.
    allowance: the rows that this part of the data may contribute to the whole `budget`.
    """

    rows: Block
    chance: Floats
    emphasis: Floats
    allowance: float
    budget: int
    seed: int

    @classmethod
    def of(cls, block: Block, emphasis: Floats, allowance: float, budget: int, seed: int) -> Self:
        return cls(block, np.ones(len(block)), emphasis, allowance, budget, seed)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return replace(
            parts[-1],
            rows=Block.stacked([part.rows for part in parts]),
            chance=np.concatenate([part.chance for part in parts]),
            emphasis=np.concatenate([part.emphasis for part in parts]),
        )

    def merge(self, other: Self, tally: Tally) -> Self:
        """`tally` is of all the rows that the two were drawn from."""
        both = replace(self.joined([self, other]), allowance=self.allowance + other.allowance)
        return both.thinned(tally) if len(both.rows) > _WORTH_THINNING * both.allowance else both

    def thinned(self, tally: Tally) -> Self:
        chance = np.minimum(self.chance, self._deserved_chance(tally))
        kept = np.flatnonzero(uniform(self.rows.row_id, self.seed) < chance)
        return replace(
            self, rows=self.rows.take(kept), chance=chance[kept], emphasis=self.emphasis[kept]
        )

    def _deserved_chance(self, tally: Tally) -> Floats:
        if tally.n_rows <= self.allowance:
            return np.ones(len(self.rows))
        classes, class_rows = self.rows.classes, tally.class_rows
        # A piece may hold only one of a classifier's classes.
        per_class = self.allowance / max(
            int(np.count_nonzero(class_rows)), 1 + self.rows.has_classes
        )
        chance = (per_class / np.maximum(class_rows, 1)).take(classes) * self.emphasis
        if tally.is_weighted:
            mean_weight = tally.class_weight / np.maximum(class_rows, 1)
            chance *= (1 + self.rows.weight / mean_weight[classes]) / 2
        n_cells = sum(rows.size for rows in tally.cell_rows)
        for factor, rows in zip(self.rows.factors, tally.cell_rows, strict=True):
            per_cell = min(_ROWS_PER_CELL, self.budget / (2 * n_cells))
            table = floats(per_cell / np.maximum(rows, 1))
            kernels().raise_to_cells(factor.codes, classes, table, chance)
        return chance

    def relabelled(self, change: Relabelling) -> Self:
        return replace(self, rows=self.rows.relabelled(change))
