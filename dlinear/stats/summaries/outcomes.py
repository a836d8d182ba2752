"""Summaries of how predictions compare with the truth."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.families import ExponentialFamily, Family
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.null_model import NullDeviance
from dlinear.stats.summaries.scores import ScoreBins

_RESIDUAL_BINS = 512
_PROBABILITY_BINS = 64


@dataclass(frozen=True)
class ClassOutcomes(Additive):
    """confusion: (true class, predicted class), by weight. scores: for two classes only.
    calibration: for more, (classes, 3, bins): by the class's probability, the weighted sums of 1,
    of that probability and of being in the class.
    """

    confusion: Floats
    log_loss: float
    brier: float
    scores: ScoreBins | None
    calibration: Floats | None

    @classmethod
    def of(
        cls,
        family: Family,
        target: Ints,
        predictor: Floats,
        predicted: Ints,
        weight: Floats,
        positive: int,
    ) -> Self:
        n_classes = max(family.n_predictors, 2)
        loss, residual = family.loss_and_residual(target, predictor)
        cells = np.bincount(target * n_classes + predicted, weight, n_classes**2)
        scores = (
            ScoreBins.of(predictor[:, 0], target == positive, weight) if n_classes == 2 else None
        )
        return cls(
            cells.reshape(n_classes, n_classes).astype(float),
            float(weight @ loss),
            float(weight @ (residual**2).sum(axis=1)),
            scores,
            _calibration(target, predictor, weight) if n_classes > 2 else None,
        )


def _calibration(target: Ints, predictor: Floats, weight: Floats) -> Floats:
    """Bins are of equal width in the square root, so that a rare class has several."""
    sums = []
    for code, probability in enumerate(softmax(predictor, axis=1).T):
        index = (np.sqrt(probability) * (_PROBABILITY_BINS - 1)).astype(np.int64)
        values = (weight, weight * probability, weight * (target == code))
        sums.append([np.bincount(index, each, _PROBABILITY_BINS) for each in values])
    return np.array(sums)


@dataclass(frozen=True)
class Residuals(Additive):
    """total: the weighted sum of the target.
    mean, scatter: of the target less the offset; its weighted sum of squares about the mean.
    bins: (4, bins): weighted sums of 1, prediction, residual and its square, by prediction.
    """

    weight: float
    total: float
    mean: float
    scatter: float
    absolute: float
    bins: Floats

    @classmethod
    def of(
        cls,
        target: Floats,
        predicted: Floats,
        weight: Floats,
        centre: float,
        spread: float,
        offset: Floats | float = 0.0,
    ) -> Self:
        """Bins are finest within `spread` of `centre`, and widen to take in any prediction."""
        size, net = float(weight.sum()), target - offset
        # Averaging differences from one value keeps a constant target's scatter at exactly zero.
        mean = float(net[0] + weight @ (net - net[0]) / size) if size else 0.0
        residual = target - predicted
        place = np.arctan((predicted - centre) / (spread or 1.0)) / np.pi + 0.5
        index = np.minimum((place * _RESIDUAL_BINS).astype(np.int64), _RESIDUAL_BINS - 1)
        values = (1.0, predicted, residual, residual**2)
        bins = np.array([np.bincount(index, weight * v, _RESIDUAL_BINS) for v in values], float)
        scatter = float(weight @ (net - mean) ** 2)
        absolute = float(weight @ np.abs(residual))
        return cls(size, float(weight @ target), mean, scatter, absolute, bins)

    def merge(self, other: Self) -> Self:
        if not self.weight:
            return other
        both = super().merge(other)
        gap, share = other.mean - self.mean, other.weight / both.weight
        scatter = both.scatter + gap**2 * self.weight * share
        return replace(both, mean=self.mean + gap * share, scatter=scatter)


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
        mean = family.link.mean(predictor)[:, 0]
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
