"""Sums for the model without features, which has only an intercept and the offset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import ExponentialFamily, Family
from dlinear.stats.families.distributions import PowerVariance
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.scores import ScoreBins

# What is left of the deviance under this share of it is rounding: the target is constant.
_ROUNDING = 1e-12
# The search for the intercept starts with a step of this share of the largest predictor.
_FIRST_STEP = 0.01


@dataclass(frozen=True)
class OffsetSums:
    """The mean and the range of the offset, which a starting intercept must allow for."""

    weight: float
    total: float
    low: float
    high: float

    @classmethod
    def of(cls, block: Block) -> Self:
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        low, high = float(offset.min(initial=np.inf)), float(offset.max(initial=-np.inf))
        return cls(float(block.weight.sum()), float(block.weight @ offset), low, high)

    def merge(self, other: Self) -> Self:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return type(self)(self.weight + other.weight, self.total + other.total, low, high)

    @property
    def mean(self) -> float:
        return self.total / self.weight


@dataclass(frozen=True)
class NullDeviance:
    """Enough to give the deviance of the predictors b + offset, for any intercept b.

    The deviance is a Bregman divergence: for rows with one mean m and the mean target t,
    sum(w d(y, m)) = sum(w d(y, t)) + sum(w) d(t, m). So rows with the same offset act as one row.
    Under a log link and a power variance all rows do, as y / m with the weights w m**2 / V(m).

    deviance: at `intercept`, which is that of the model without features in training.
    by_offset: for each offset, the weight (as `negatives`) and the weighted target (`positives`).
    """

    intercept: float
    deviance: float
    by_offset: ScoreBins

    @classmethod
    def of(
        cls, y: Floats, w: Floats, offset: Floats, family: ExponentialFamily, intercept: float
    ) -> Self:
        """offset: (n, 1)."""
        predictor = intercept + offset
        deviance = 2 * float(w @ family.loss_and_residual(y, predictor)[0])
        if isinstance(family, PowerVariance) and family.link.name == "log":
            mean = family.link.mean(predictor)[:, 0]
            factor = w * mean / family.variance(mean)
            rows = np.array([[-intercept], [factor @ mean], [factor @ y]])
        elif offset.any():
            rows = np.array([offset[:, 0], w, w * y])
        else:
            rows = np.array([[0.0], [w.sum()], [w @ y]])
        return cls(intercept, deviance, ScoreBins.of_sums(*rows))

    def merge(self, other: Self) -> Self:
        by_offset = self.by_offset.merge(other.by_offset)
        return type(self)(self.intercept, self.deviance + other.deviance, by_offset)

    @property
    def offsets(self) -> Floats:
        return (self.by_offset.lowest + self.by_offset.highest) / 2

    def between_offsets(self, family: ExponentialFamily, intercept: float) -> float:
        """The part of the deviance that depends on the intercept."""
        weight, total = self.by_offset.negatives, self.by_offset.positives
        # Rounding can take a mean of targets just outside their range.
        target = np.clip(total / weight, family.support.low, family.support.high)
        loss, _ = family.loss_and_residual(target, intercept + self.offsets[:, None])
        return 2 * float(weight @ loss)


def least_null_deviance(parts: Sequence[tuple[ExponentialFamily, NullDeviance]]) -> float:
    """With one intercept for all the parts. Each has its own family, since thetas may differ."""
    deviance = sum(part.deviance for _, part in parts)
    left = deviance - sum(part.between_offsets(family, part.intercept) for family, part in parts)
    if sum(len(part.offsets) for _, part in parts) > 1:  # a single row can be fitted exactly
        left += _least_between_offsets(parts)
    return left if left > _ROUNDING * deviance else 0.0


def _least_between_offsets(parts: Sequence[tuple[ExponentialFamily, NullDeviance]]) -> float:
    from scipy.optimize import minimize_scalar

    def at(intercept: float) -> float:
        return sum(part.between_offsets(family, intercept) for family, part in parts)

    intercepts = [part.intercept for _, part in parts]
    start = min(min(intercepts), max(intercepts), key=at)
    largest = max(abs(part.intercept) + np.abs(part.offsets).max() for _, part in parts)
    step = _FIRST_STEP * (largest or 1.0)
    with np.errstate(invalid="ignore", over="ignore"):  # outside the means' range, `at` is inf
        return float(minimize_scalar(lambda n_steps: at(start + n_steps * step)).fun)


@dataclass(frozen=True)
class NullSums(Additive):
    """Poisson's model with only an intercept and the offset o, which has a closed form.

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


def without_features(
    family: Family, intercept: Floats, with_hessian: bool, block: Block
) -> Derivatives:
    return Derivatives.of(block.without_features(), family, intercept[:, None], with_hessian)
