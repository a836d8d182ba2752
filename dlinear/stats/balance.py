"""Rebalancing classes inside a fit: copies of a row become its weight, so no row is repeated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.draws import Plan, resampled_sizes, uniform
from dlinear.stats.summaries.tally import Tally

# Undersampling could leave a level with one class, or none, and so with an infinite coefficient.
# Where it would keep fewer rows of a class than this, they are weighted down instead of drawn.
_MIN_DRAWN_PER_CELL = 20


@dataclass(frozen=True)
class Balance:
    """rates: (classes,), the mean number of copies of a row.
    plan: which rows get them, when their number is exact.
    unit: (classes,), when weighted rows are undersampled: the least weight that a drawn row
        carries. A row that is due more stays, at what it is due.
    first_ranks: (pieces, classes), to turn a rank in a piece into a rank in the data.
    spared: for each categorical column, (levels, classes): cells too small to draw from.
    """

    rates: Floats
    plan: Plan | None
    unit: Floats | None
    seed: int
    first_ranks: Ints
    spared: tuple[Bools, ...]

    @classmethod
    def of(cls, tally: Tally, method: str, ratio: float, seed: int, least: float = 0) -> Self:
        """Undersampling that would leave a class under `least` rows weights them instead."""
        rates = resampled_sizes(tally.class_weight, method, ratio) / tally.class_weight
        sizes, plan, unit = tally.class_rows, None, None
        # A count is that many rows. Weights that average under 1 are drawn in units of their mean.
        units = np.minimum(tally.class_weight / sizes, 1.0)
        drawn = (rates * tally.class_weight / units)[rates < 1]
        if method == "undersample" and drawn.min(initial=np.inf) < least:
            method = "weights"
        if method == "undersample" and tally.is_weighted:
            unit = np.where(rates < 1, units, 0.0)
        elif method != "weights" and not tally.is_weighted:
            plan = Plan(sizes, np.maximum(np.rint(sizes * rates), 1).astype(np.int64), seed)
            rates = plan.totals / sizes
        spared = tuple(
            (rows > 0) & (rates < 1) & (rows * rates < _MIN_DRAWN_PER_CELL)
            for rows in tally.cell_rows
        )
        return cls(rates, plan, unit, seed, tally.first_ranks(), spared)

    def copies(self, block: Block) -> Floats:
        classes = block.target
        rates = self.rates[classes]
        if self.plan is None and self.unit is None:
            return rates
        ranks = self.first_ranks[block.piece, classes] + block.rank
        if self.plan:
            copies = self.plan.copies(classes, ranks).astype(float)
        else:
            chance = self._chance(block)
            copies = (
                (uniform(ranks * len(self.rates) + classes, self.seed) < chance) * rates / chance
            )
        for codes, spared in zip(block.codes, self.spared, strict=True):
            if spared.any():
                copies = np.where(spared[codes, classes], rates, copies)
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
