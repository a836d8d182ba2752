"""Blocks of a design with absorbed effects, once the effects' levels are known.

`levels` are always the rising keys of each effect's levels. Rows in other levels are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from dlinear.sizes import SIZES
from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.relabelling import ABSENT
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.effects.keys import combined, positions_in
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.summaries.derivatives import predictor_of
from dlinear.stats.summaries.merging import Additive, Summarisers, Together
from dlinear.stats.summaries.null_model import NullSums


def effect_sums_in(block: Block, levels: Sequence[Ints]) -> EffectSums:
    return EffectSums.of(located(block, levels)[0])


def summarise_within(
    block: Block, levels: Sequence[Ints], mixing: Floats, summarisers: Summarisers
) -> Together:
    """Summaries of rows whose numeric columns are [X Z] @ mixing, where Z is the effects'
    indicators. The last column of that product is added to the offset instead."""
    rows = with_factors(*located(block, levels), levels)
    step = max(SIZES.max_batch_cells // mixing.shape[1], 1)

    def summarise(start: int) -> Together:
        strip = rows.take(slice(start, start + step))
        *numbers, predictor = strip.times(mixing).T
        within = replace(
            strip,
            parts=(DenseColumns.of(numbers, len(strip)),),
            offset=predictor if strip.offset is None else predictor + strip.offset,
        )
        return Together.of(within, summarisers)

    return reduce(Together.merge, map(summarise, range(0, max(len(rows), 1), step)))


def located(block: Block, levels: Sequence[Ints]) -> tuple[Block, list[Codes]]:
    """The rows that are in these levels, and their codes."""
    codes = list(map(positions_in, levels, map(combined, block.effect_keys)))
    if all(each.min(initial=0) != ABSENT for each in codes):
        return block, codes
    rows = np.flatnonzero(np.min(codes, axis=0) != ABSENT)
    return block.take(rows), [each[rows] for each in codes]


def inverse_level_weights(block: Block, levels: Ints, weights: Floats) -> Floats:
    """The leverage that the only effect gives each row, for a unit of the row's weight."""
    return 1 / weights[located(block, [levels])[1][0]]


def with_factors(block: Block, codes: Sequence[Codes], levels: Sequence[Ints]) -> Block:
    """The block of [X Z]."""
    return block.with_parts(*block.parts, *map(CodedColumns, codes, map(len, levels)))


@dataclass(frozen=True)
class WorkingSums(Additive):
    """One round of iteratively reweighted least squares, for a Poisson model. The fit to `sums`
    is Newton's step.

    null: in the first round only.
    """

    sums: EffectSums
    loss: float
    null: NullSums | None = None

    @classmethod
    def of(
        cls, block: Block, levels: Sequence[Ints], family: ExponentialFamily, coefficients: Floats
    ) -> Self:
        """coefficients: (design columns + levels, 1)."""
        block, codes = located(block, levels)
        predictor = predictor_of(with_factors(block, codes, levels), coefficients)
        return cls._at(block, family, predictor, 0.0)

    @classmethod
    def at_start(
        cls,
        block: Block,
        levels: Sequence[Ints],
        family: ExponentialFamily,
        level_means: Sequence[Floats],
    ) -> Self:
        """The step from zero, with each mean guessed from its row's target and its levels'."""
        block, codes = located(block, levels)
        least = np.min([means[own] for means, own in zip(level_means, codes, strict=True)], axis=0)
        predictor = family.link.predictor((block.target + least) / 2)
        guess = predictor if block.offset is None else predictor - block.offset
        return replace(cls._at(block, family, predictor[:, None], guess), null=NullSums.of(block))

    @classmethod
    def _at(
        cls, block: Block, family: ExponentialFamily, predictor: Floats, guess: Floats | float
    ) -> Self:
        """guess: the part of the predictor that the coefficients do not yet give."""
        # A step that overflows has an infinite loss, and is taken back.
        with np.errstate(over="ignore", invalid="ignore"):
            loss, residual = family.loss_and_residual(block.target, predictor)
            information = family.information(predictor)
            target, weight = guess - residual[:, 0] / information, block.weight * information
            sums = EffectSums.of(replace(block, target=target, weight=weight, offset=None))
            return cls(sums, float(block.weight @ loss))

    def merge(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return super().merge(other)
