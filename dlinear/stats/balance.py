"""Rebalancing classes inside a fit: copies of a row become its weight, so no row is repeated."""

from dataclasses import dataclass

import numpy as np

from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.draws import Plan, uniform


@dataclass(frozen=True)
class Balance:
    """rates: (classes,), the mean number of copies of a row.
    plan: which rows get them, when their number is exact.
    unit: (classes,), when weighted rows are undersampled. A row whose weight times its rate is
        under this is kept with probability (weight * rate) / unit, and then weighs `unit`. Any
        other row is kept, with its weight times its rate.
    first_ranks: (pieces, classes), to turn a rank in a piece into a rank in the data.
    spared: for each categorical column, (levels, classes): the cells that have too few rows to
        draw from, whose rows are weighted instead.
    """

    rates: Floats
    plan: Plan | None
    unit: Floats | None
    seed: int
    first_ranks: Ints
    spared: tuple[Bools, ...]

    def copies(self, block: Block) -> Floats:
        classes = block.classes
        rates = self.rates.take(classes)
        if self.plan is None and self.unit is None:
            return rates
        ranks = block.table_ranks(self.first_ranks)
        if self.plan:
            copies = self.plan.copies(classes, ranks).astype(float)
        else:
            chance = self._chance(block)
            copies = (
                (uniform(ranks * len(self.rates) + classes, self.seed) < chance) * rates / chance
            )
        for codes, spared in zip(block.codes, self.spared, strict=False):
            if spared.any():
                cells = np.ascontiguousarray(spared)
                code_kernels().copy_in_cells(codes, classes, cells, rates, copies)
        return copies

    def drawn_share(self, block: Block) -> Floats:
        """For each row, the variance of its copies over their mean square."""
        if self.unit is not None:
            return 1 - self._chance(block)
        return (self.relative_variance / (1 + self.relative_variance))[block.target]

    @property
    def leaves_rows_out(self) -> bool:
        return (self.plan is not None or self.unit is not None) and bool((self.rates < 1).any())

    @property
    def only_drops_rows(self) -> bool:
        """Whether every row counts once or not at all, as in a case-control study."""
        drops = self.plan is not None and bool((self.rates <= 1).all())
        return drops and not any(spared.any() for spared in self.spared)

    @property
    def relative_variance(self) -> Floats:
        """(classes,): under a plan, the variance of a row's copies over their squared mean."""
        fraction = self.rates % 1 if self.plan else np.zeros_like(self.rates)
        return fraction * (1 - fraction) / self.rates**2

    def _chance(self, block: Block) -> Floats:
        assert self.unit is not None
        due = block.weight * self.rates[block.target]
        return due / np.maximum(due, self.unit[block.target])


def rebalanced(block: Block, balance: Balance | None) -> tuple[Block, Floats | float]:
    """The rows that count, and the copies of each."""
    if balance is None:
        return block, 1.0
    copies = balance.copies(block)
    if copies.all():
        return block, copies
    kept = np.flatnonzero(copies)
    return block.take(kept), copies[kept]
