"""The passes of a Poisson model with absorbed effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.effects.within import located, with_factors
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.summaries.derivatives import predictor_of
from dlinear.stats.summaries.merging import Additive


@dataclass(frozen=True)
class NullSums(Additive):
    """The model with only an intercept and the offset o, which has a closed form.

    sums: weighted, of y, of exp(o) and of y (log y - o).
    """

    sums: Floats

    @classmethod
    def of(cls, block: Block) -> Self:
        y, offset = block.target, np.zeros(len(block)) if block.offset is None else block.offset
        log_ratio = y * (np.log(np.where(y > 0, y, 1.0)) - offset)
        return cls(np.array([y, np.exp(offset), log_ratio]) @ block.weight)

    @property
    def intercept(self) -> float:
        return float(np.log(self.sums[0] / self.sums[1]))

    @property
    def deviance(self) -> float:
        return max(2 * float(self.sums[2] - self.sums[0] * self.intercept), 0.0)


@dataclass(frozen=True)
class WorkingSums(Additive):
    """One round of iteratively reweighted least squares. The fit to `sums` is Newton's step.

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
