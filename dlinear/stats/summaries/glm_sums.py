"""What a generalised linear model's statistics need, beyond its loss and derivatives."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.summaries.derivatives import Matrices, predictor_of
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.null_deviance import NullDeviance
from dlinear.stats.summaries.outcomes import Residuals
from dlinear.stats.summaries.scores import ScoreBins


@dataclass(frozen=True)
class GlmSums:
    """pearson: the sum of w (y - m)**2 / V(m), with its gradient (columns, 1). Zero where the
    family has no dispersion.
    constant: the part of the log-likelihood that depends on no coefficient.
    information: the expected Hessian. None where it equals the solver's Hessian or the Gram matrix.
    """

    pearson: float
    gradient: Floats
    constant: float
    is_count: bool
    information: Matrices | None

    @classmethod
    def of(cls, block: Block, family: ExponentialFamily, coefficients: Floats) -> Self:
        y, w = block.target, block.weight
        pearson, gradient, information = 0.0, np.zeros_like(coefficients), None
        if cls.vary_with_coefficients(family):
            predictor = predictor_of(block, coefficients)
        if family.has_dispersion:
            squares, slopes = family.pearson(y, predictor)
            pearson, gradient = float(w @ squares), block.transpose_times((w * slopes)[:, None])
        if not (family.curvature_is_information or family.has_unit_information):
            information = Matrices.of(block, w, [family.information(predictor)])
        return cls(
            pearson, gradient, family.likelihood_constant(y, w), family.is_count(y, w), information
        )

    @staticmethod
    def vary_with_coefficients(family: ExponentialFamily) -> bool:
        return family.has_dispersion or not family.curvature_is_information

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.pearson + other.pearson,
            self.gradient + other.gradient,
            self.constant + other.constant,
            self.is_count and other.is_count,
            self.information and other.information and self.information.merge(other.information),
        )


@dataclass(frozen=True)
class ThetaScore(Additive):
    """The derivative of the negative binomial's log-likelihood by log(theta)."""

    score: float

    @classmethod
    def of(
        cls, block: Block, family: ExponentialFamily, coefficients: Floats, theta: float
    ) -> Self:
        mean = family.mean(predictor_of(block, coefficients))[:, 0]
        return cls.of_means(block.target, mean, block.weight, theta)

    @classmethod
    def of_means(cls, y: Floats, mean: Floats, weight: Floats, theta: float) -> Self:
        from scipy.special import digamma

        rows = digamma(y + theta) - digamma(theta) - np.log1p(mean / theta)
        return cls(theta * float(weight @ (rows + (mean - y) / (mean + theta))))


@dataclass(frozen=True)
class GlmOutcomes(Additive):
    """How a model's means compare with the truth.

    rates: in rising order of the predicted rate, the exposure (as `negatives`) and the target (as
    `positives`). expected: in the same bins, the weight and the predictions.
    """

    residuals: Residuals
    rates: ScoreBins
    expected: ScoreBins
    deviance: float
    null: NullDeviance

    @classmethod
    def of(
        cls,
        y: Floats,
        w: Floats,
        bare: Floats,
        offset: Floats,
        family: ExponentialFamily,
        null_intercept: float,
        scale: tuple[float, float],
        has_exposure: bool,
    ) -> Self:
        """bare, offset: (n, 1), which add up to the linear predictor.

        Rows are ranked without the offset. has_exposure: whether exp(offset) is an exposure.
        """
        predictor = bare + offset
        mean = family.mean(predictor)[:, 0]
        rank = bare[:, 0] * (-1 if family.link.name == "inverse" else 1)
        exposure = w * np.exp(offset[:, 0]) if has_exposure else w
        order = np.argsort(rank)  # once for both sets of bins
        return cls(
            Residuals.of(y, mean, w, *scale),
            ScoreBins.of_sums(rank[order], exposure[order], (w * y)[order]),
            ScoreBins.of_sums(rank[order], w[order], (w * mean)[order]),
            2 * float(w @ family.loss_and_residual(y, predictor)[0]),
            NullDeviance.of(y, w, offset, family, null_intercept),
        )
