"""Summaries of how predictions compare with the truth."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from dlinear.stats.arrays import Floats, Ints, floats
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.families import ExponentialFamily, Family
from dlinear.stats.summaries.distribution import Quantiles
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.null_model import NullDeviance
from dlinear.stats.summaries.scores import ScoreBins

_RESIDUAL_BINS = 512
_PROBABILITY_BINS = 64
TOP_ACCURACY, _TOP = "top_5_accuracy", 5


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
        sums = DenseColumns.of(list(values.values()), len(target)).gram(weight)
        cells = np.bincount(target * n_classes + predicted, weight, n_classes**2)
        scores = (
            ScoreBins.of(predictor[:, 0], target == positive, weight) if n_classes == 2 else None
        )
        return cls(
            cells.reshape(n_classes, n_classes).astype(float),
            {name: np.array([sums[0, k], sums[k, k]]) for k, name in enumerate(values, 1)},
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
    elif family.n_predictors > _TOP:
        own = predictor[np.arange(len(target)), target][:, None]
        # Of classes that tie, the first ranks first, as it is the one that is predicted.
        is_before = np.arange(family.n_predictors) < target[:, None]
        n_ahead = np.count_nonzero((predictor > own) | (is_before & (predictor == own)), axis=1)
        values[TOP_ACCURACY] = 1.0 * (n_ahead < _TOP)
    return values


def _calibration(target: Ints, predictor: Floats, weight: Floats) -> Floats:
    """Bins are of equal width in the square root, so that a rare class has several."""
    shares, n_cells = softmax(predictor, axis=1), predictor.shape[1] * _PROBABILITY_BINS
    cells = (np.sqrt(shares) * (_PROBABILITY_BINS - 1)).astype(np.int64)
    cells += np.arange(0, n_cells, _PROBABILITY_BINS)
    sums = [
        np.bincount(cells.ravel(), weight.repeat(shares.shape[1]), n_cells),
        np.bincount(cells.ravel(), (weight[:, None] * shares).ravel(), n_cells),
        np.bincount(cells[np.arange(len(target)), target], weight, n_cells),
    ]
    return np.array(sums, float).reshape(3, -1, _PROBABILITY_BINS).swapaxes(0, 1)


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
        size, net = float(weight.sum()), np.subtract(target, offset, dtype=float)
        # Averaging differences from one value keeps a constant target's scatter at exactly zero.
        mean = float(net[0] + weight @ (net - net[0]) / size) if size else 0.0
        residual, place = target - predicted, predicted - centre
        # In place, since new arrays of this length cost more than the arithmetic.
        place /= spread or 1.0
        np.arctan(place, out=place)
        place *= _RESIDUAL_BINS / np.pi
        place += _RESIDUAL_BINS / 2
        index = place.astype(np.int32).clip(0, _RESIDUAL_BINS - 1)
        terms = residual_terms(np.subtract(net, mean, out=net), residual, deviance)
        _, spreads, sizes, squares = terms.arrays[:4]
        binned = DenseColumns.of([predicted, residual, squares], len(residual))
        bins = binned.by_level(index, _RESIDUAL_BINS, floats(weight)).T
        total, scatter, absolute = (float(weight @ v) for v in (target, spreads, sizes))
        products = terms.gram(np.square(weight, out=place))
        return cls(size, total, mean, scatter, absolute, bins, products)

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
        with np.errstate(over="ignore", invalid="ignore"):  # then only intervals are undefined
            return change @ self.products @ change.T


def residual_terms(centred: Floats, residual: Floats, deviance: Floats | None) -> DenseColumns:
    """The columns 1, c, c^2, |r| and r^2, and then the deviance if there is one.

    c: the target less the offset, less the mean of that. r: the residual.
    """
    terms = [centred, centred**2, np.abs(residual), residual**2]
    return DenseColumns.of(terms if deviance is None else [*terms, deviance], len(residual))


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
