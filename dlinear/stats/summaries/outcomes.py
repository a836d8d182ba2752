"""Summaries of how predictions compare with the truth."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.families import ExponentialFamily, Family
from dlinear.stats.summaries.distribution import Quantiles
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.null_model import NullDeviance
from dlinear.stats.summaries.scores import ScoreBins

_RESIDUAL_BINS = 512
_PROBABILITY_BINS = 64


@dataclass(frozen=True)
class ClassOutcomes(Additive):
    """confusion: (true class, predicted class), by weight. scores: for two classes only.
    sums: for each of the `class_values`, the weighted sums of it and of its square.
    calibration: for more, (classes, 3, bins): by the class's probability, the weighted sums of 1,
    of that probability and of being in the class.
    """

    confusion: Floats
    sums: dict[str, Floats]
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
        values = class_values(family, target, predictor, positive)
        cells = np.bincount(target * n_classes + predicted, weight, n_classes**2)
        scores = (
            ScoreBins.of(predictor[:, 0], target == positive, weight) if n_classes == 2 else None
        )
        return cls(
            cells.reshape(n_classes, n_classes).astype(float),
            {name: np.array([weight @ x, weight @ (x * x)]) for name, x in values.items()},
            scores,
            _calibration(target, predictor, weight) if n_classes > 2 else None,
        )


def class_values(
    family: Family, target: Ints, predictor: Floats, positive: int
) -> dict[str, Floats]:
    """For each metric that is a mean over the rows, the value of each row."""
    loss, residual = family.loss_and_residual(target, predictor)
    values = {"log_loss": loss, "brier": np.einsum("ij,ij->i", residual, residual)}
    if family.n_predictors == 1:
        values["mean_probability"] = residual[:, 0] + (target == positive)
    return values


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
    products: the sums of the products of the `residual_terms`, weighted by the weight's square.
    quantiles: for a linear model, of each residual times the root of its weight.
    """

    weight: float
    total: float
    mean: float
    scatter: float
    absolute: float
    bins: Floats
    products: Floats
    quantiles: Quantiles | None = None

    @classmethod
    def of(
        cls,
        target: Floats,
        predicted: Floats,
        weight: Floats,
        centre: float,
        spread: float,
        offset: Floats | float = 0.0,
        deviance: Floats | None = None,
    ) -> Self:
        """Bins are finest within `spread` of `centre`, and widen to take in any prediction."""
        size, net = float(weight.sum()), target - offset
        # Averaging differences from one value keeps a constant target's scatter at exactly zero.
        mean = float(net[0] + weight @ (net - net[0]) / size) if size else 0.0
        residual = target - predicted
        place = np.arctan((predicted - centre) / (spread or 1.0)) / np.pi + 0.5
        index = np.minimum((place * _RESIDUAL_BINS).astype(np.int64), _RESIDUAL_BINS - 1)
        terms = residual_terms(weight, net - mean, residual, deviance)
        _, _, spreads, absolute, squares = terms[:5]
        values = (weight, weight * predicted, weight * residual, squares)
        bins = np.array([np.bincount(index, each, _RESIDUAL_BINS) for each in values], float)
        with np.errstate(over="ignore", invalid="ignore"):  # then only the intervals are undefined
            products = terms @ terms.T
        total, scatter = float(weight @ target), float(spreads.sum())
        return cls(size, total, mean, scatter, float(absolute.sum()), bins, products)

    def merge(self, other: Self) -> Self:
        if not self.weight:
            return other
        both = super().merge(other)
        gap, share = other.mean - self.mean, other.weight / both.weight
        mean, scatter = self.mean + gap * share, both.scatter + gap**2 * self.weight * share
        products = self._products_about(mean) + other._products_about(mean)
        return replace(both, mean=mean, scatter=scatter, products=products)

    def _products_about(self, mean: float) -> Floats:
        gap, change = self.mean - mean, np.eye(len(self.products))
        change[1:3, :2] = [[gap, 1.0], [gap**2, 2 * gap]]
        with np.errstate(over="ignore", invalid="ignore"):
            return change @ self.products @ change.T


def residual_terms(
    weight: Floats | float, centred: Floats, residual: Floats, deviance: Floats | None
) -> Floats:
    """(terms, n): the weight times 1, c, c^2, |r|, r^2, and the deviance if there is one.

    c: the target less the offset, less the mean of that. r: the residual.
    """
    terms = np.empty((5 + (deviance is not None), len(residual)))
    size = np.abs(residual)
    terms[0] = weight
    np.multiply(np.multiply(weight, centred, out=terms[1]), centred, out=terms[2])
    np.multiply(np.multiply(weight, size, out=terms[3]), size, out=terms[4])
    if deviance is not None:
        np.multiply(weight, deviance, out=terms[5])
    return terms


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
        deviance = 2 * family.loss_and_residual(y, predictor)[0]
        return cls(
            Residuals.of(y, mean, w, *scale, deviance=deviance),
            ScoreBins.of_sums(rank[order], exposure[order], (w * y)[order]),
            ScoreBins.of_sums(rank[order], w[order], (w * mean)[order]),
            float(w @ deviance),
            NullDeviance.of(y, w, offset, family, null_intercept),
        )
