"""A bounded sample that spans every piece, and favours the rows that count for most in a fit:
those of rare classes and rare levels, heavy ones, and those of high importance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import uniform
from dlinear.stats.summaries.tally import Tally

# The rows of each class that a level keeps, however rare it is, if the budget allows.
_ROWS_PER_CELL = 200
# Thinning copies a sample, so it waits until that is this many times its allowance.
_WORTH_THINNING = 1.1
# Each part costs time for every column, whenever it is sent.
_MOST_PARTS = 32


@dataclass(frozen=True)
class Drawn:
    """chance: of being drawn. importance: the factor on that chance, from `importance.py`."""

    rows: Block
    chance: Floats
    importance: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Block.stacked([part.rows for part in parts]),
            np.concatenate([part.chance for part in parts]),
            np.concatenate([part.importance for part in parts]),
        )


@dataclass(frozen=True)
class Sample:
    """Rows whose uniform random number fell below their `chance`.

    A row's number is fixed, and its chance only falls as more rows are counted. So
    samples merge by thinning, and weights of `1 / chance` keep every sum unbiased.

    parts: kept apart, so that a merge need not copy them.
    tally: of all the rows that it was drawn from.
    allowance: the rows that this part of the data may contribute to the whole `budget`.
    """

    parts: tuple[Drawn, ...]
    tally: Tally
    allowance: float
    budget: int
    seed: int

    @classmethod
    def of(
        cls,
        block: Block,
        importance: Floats,
        tally: Tally,
        allowance: float,
        budget: int,
        seed: int,
    ) -> Self:
        everything = Drawn(block, np.ones(len(block)), importance)
        return cls((everything,), tally, allowance, budget, seed).thinned()

    @classmethod
    def joined(cls, samples: Sequence[Self]) -> Self:
        """In one part, with the last one's tally and allowance."""
        parts = [part for sample in samples for part in sample.parts]
        return replace(samples[-1], parts=(Drawn.joined(parts),))

    @property
    def n_rows(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @cached_property
    def whole(self) -> Drawn:
        return Drawn.joined(self.parts)

    @property
    def rows(self) -> Block:
        return self.whole.rows

    def merge(self, other: Self) -> Self:
        tally, allowance = self.tally.merge(other.tally), self.allowance + other.allowance
        both = replace(other, parts=self.parts + other.parts, tally=tally, allowance=allowance)
        if len(both.parts) > _MOST_PARTS:
            both = self.joined([both])
        return both.thinned() if both.n_rows > _WORTH_THINNING * allowance else both

    def thinned(self) -> Self:
        return replace(self, parts=tuple(map(self._thinned, self.parts)))

    def relabelled(self, change: Relabelling) -> Self:
        parts = (replace(part, rows=part.rows.relabelled(change)) for part in self.parts)
        return replace(self, parts=tuple(parts), tally=self.tally.relabelled(change))

    def _thinned(self, part: Drawn) -> Drawn:
        chance = np.minimum(part.chance, self._target_chance(part))
        kept = np.flatnonzero(uniform(part.rows.row_id, self.seed) < chance)
        return Drawn(part.rows.take(kept), chance[kept], part.importance[kept])

    def _target_chance(self, part: Drawn) -> Floats:
        block, tally, class_rows = part.rows, self.tally, self.tally.class_rows
        if tally.n_rows <= self.allowance:
            return np.ones(len(block))
        # A piece may hold only one of a classifier's classes.
        per_class = self.allowance / max(int(np.count_nonzero(class_rows)), 1 + block.has_classes)
        classes = block.classes
        chance = (per_class / np.maximum(class_rows, 1)).take(classes) * part.importance
        if tally.is_weighted:
            mean_weight = tally.class_weight / np.maximum(class_rows, 1)
            chance *= (1 + block.weight / mean_weight[classes]) / 2
        n_cells = sum(rows.size for rows in tally.cell_rows)
        for factor, rows in zip(block.factors, tally.cell_rows, strict=True):
            per_cell = min(_ROWS_PER_CELL, self.budget / (2 * n_cells))
            table = floats(per_cell / np.maximum(rows, 1))
            code_kernels().raise_to_cells(factor.codes, classes, table, chance)
        return chance
