"""Each row's influence on the metrics, from which their intervals and paired tests follow.

To first order, the error of a metric is a weighted sum over the rows of their influence values u.
If weights are counts, its variance is sum(w u^2). If they are precisions, it is sum(w^2 u^2). The
variance of the difference between two models is the same sum, of the differences of their values.
Each u includes the factor that makes its variance unbiased, such as sqrt(n / (n - 1)) for a mean.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints, floats, ratio
from dlinear.stats.intervals import Interval
from dlinear.stats.summaries.outcomes import TOP_ACCURACY, ClassOutcomes, Residuals, residual_terms
from dlinear.stats.summaries.scores import ScoreBins, score_kernels


@dataclass(frozen=True)
class ClassInfluence:
    """The influence values of a classifier's rows, by metric.

    means: of the metrics that are means of `class_values`. A row's u is (value - mean) * scale.
    by_cell: (actual class, predicted class).
    by_score: (2, bins), of a negative and of a positive row, in the bins that start at `edges`.
    positive: the code of the positive class; None for more than two.
    """

    means: dict[str, float]
    scale: float
    by_cell: dict[str, Floats]
    by_score: dict[str, Floats]
    edges: Floats
    positive: int | None

    @classmethod
    def of(cls, outcomes: ClassOutcomes, positive: int | None) -> Self:
        weight, scores = outcomes.confusion.sum(), outcomes.scores
        return cls(
            {name: total / weight for name, (total, _) in outcomes.sums.items()},
            _scale_of_a_mean(weight),
            _by_cell(outcomes.confusion, positive),
            _by_score(scores) if scores else {},
            scores.lowest if scores else np.empty(0),
            positive,
        )

    def of_rows(
        self, values: Mapping[str, Floats], target: Ints, predicted: Ints, predictor: Floats
    ) -> dict[str, Floats]:
        """values: the rows' `class_values`."""
        found = {name: (values[name] - mean) * self.scale for name, mean in self.means.items()}
        cells = target * max(predictor.shape[1], 2) + predicted
        found |= {name: table.take(cells) for name, table in self.by_cell.items()}
        if self.positive is None:
            return found
        places = score_kernels().places_among(floats(self.edges), floats(predictor[:, 0]))
        places = places + len(self.edges) * (target == self.positive)
        return found | {name: table.take(places) for name, table in self.by_score.items()}


def class_intervals(
    outcomes: ClassOutcomes, influence: ClassInfluence, estimates: Mapping[str, float]
) -> dict[str, Interval]:
    found, cells = {}, outcomes.confusion
    for name, (total, squares) in outcomes.sums.items():
        std_error = np.sqrt(max(squares - total * estimates[name], 0.0)) * influence.scale
        most = 1.0 if name == "mean_probability" else np.inf
        found[name] = Interval.normal(estimates[name], std_error, 0.0, most)
    if TOP_ACCURACY in found:
        found[TOP_ACCURACY] = Interval.wilson(outcomes.sums[TOP_ACCURACY][0], cells.sum())
    right, actual, predicted = cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)
    own = slice(None) if influence.positive is None else influence.positive
    found |= {
        "accuracy": Interval.wilson(right.sum(), cells.sum()),
        "balanced_accuracy": Interval.wilson(right, actual),
        "precision": Interval.wilson(right[own], predicted[own]),
        "recall": Interval.wilson(right[own], actual[own]),
    }
    f1_error = float(np.sqrt(np.sum(cells * influence.by_cell["f1"] ** 2)))
    if outcomes.scores is None:
        return found | {"f1": Interval.normal(estimates["f1"], f1_error, 0.0, 1.0)}
    # F1 is 2J / (1 + J), for the share J of true positives in the flagged or positive rows.
    _, *ends = Interval.wilson(right[own], (actual + predicted - right)[own])
    weights = np.array([outcomes.scores.negatives, outcomes.scores.positives])
    ranked = {
        name: (estimates[name], float(np.sqrt(np.sum(weights * values**2))))
        for name, values in influence.by_score.items()
    }
    # With few positives, these scales keep the coverage that a symmetric interval loses.
    auc = Interval.on_log_odds(*ranked["roc_auc"])
    return found | {
        "f1": Interval(f1_error, *(2 * end / (1 + end) for end in ends)),
        "base_rate": Interval.wilson(actual[own], cells.sum()),
        "roc_auc": auc,
        "gini": Interval(2 * auc.std_error, 2 * auc.low - 1, 2 * auc.high - 1),
        "average_precision": Interval.on_arcsine(*ranked["average_precision"]),
    }


def _scale_of_a_mean(n: float) -> float:
    return 1 / np.sqrt(n * (n - 1)) if n > 1 else np.nan


def _by_cell(cells: Floats, positive: int | None) -> dict[str, Floats]:
    """The derivatives of each metric by the cells of the confusion matrix."""
    right, actual, predicted = cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)
    is_right = np.eye(len(cells))
    evenly = np.full(len(cells), 1 / len(cells))
    own = evenly if positive is None else is_right[positive]

    def over(values: Floats, totals: Floats) -> Floats:
        return np.nan_to_num(ratio(values, totals))  # a class without rows has no influence

    recall = is_right - over(right, actual)[:, None]
    f1, slope = over(2 * right, actual + predicted), over(own, actual + predicted)
    return {
        "accuracy": (is_right - right.sum() / cells.sum()) / cells.sum(),
        "balanced_accuracy": recall * over(evenly, actual)[:, None],
        "precision": (is_right - over(right, predicted)) * over(own, predicted),
        "recall": recall * over(own, actual)[:, None],
        "f1": np.diag(2 * slope) - np.add.outer(f1 * slope, f1 * slope),
    }


def _by_score(scores: ScoreBins) -> dict[str, Floats]:
    negatives, positives = scores.negatives, scores.positives
    n_negative, n_positive = negatives.sum(), positives.sum()
    found, flagged = (np.cumsum(each[::-1])[::-1] for each in (positives, positives + negatives))
    # DeLong's placements: the share of the other class that a row is ranked rightly against.
    of_negative = ratio(found - positives / 2, n_positive)
    of_positive = ratio(np.cumsum(negatives) - negatives / 2, n_negative)
    auc = ratio(positives @ of_positive, n_positive)
    scales = [[_scale_of_a_mean(n_negative)], [_scale_of_a_mean(n_positive)]]
    delong = (np.array([of_negative, of_positive]) - auc) * scales
    # A row changes the precision at each positive that is scored no higher than itself.
    precision, slope = found / flagged, positives / flagged
    lost = -np.cumsum(slope * precision)
    gained = np.cumsum(slope) + lost + precision - ratio(positives @ precision, n_positive)
    average_precision = np.array([lost, gained]) * scales[1]
    return {"roc_auc": delong, "gini": 2 * delong, "average_precision": average_precision}


@dataclass(frozen=True)
class NumberInfluence:
    """The influence values of the rows of a model of a number.

    mean: of the target less the offset.
    slopes: for each metric, a row's u is this vector times its `residual_terms`.
    """

    mean: float
    slopes: dict[str, Floats]

    @classmethod
    def of(cls, residuals: Residuals, estimates: Mapping[str, float]) -> Self:
        one, _, centred_square, absolute, square, *deviance = np.eye(len(residuals.products))
        n_rows, rmse = estimates["n_rows"], estimates["rmse"]
        slopes: dict[str, Floats] = {
            "rmse": (square - rmse**2 * one) / (2 * rmse or 1.0),
            "mae": absolute - estimates["mae"] * one,
        }
        if deviance:
            slopes["mean_deviance"] = deviance[0] - estimates["mean_deviance"] * one
        else:
            variance = residuals.scatter / residuals.weight
            slopes["r2"] = ratio((1 - estimates["r2"]) * centred_square - square, variance)
        scale = _scale_of_a_mean(n_rows) * n_rows / residuals.weight
        return cls(residuals.mean, {name: each * scale for name, each in slopes.items()})

    def of_rows(self, net: Floats, residual: Floats, deviance: Floats | None) -> dict[str, Floats]:
        """net: the target less the offset."""
        terms = residual_terms(net - self.mean, residual, deviance)
        return {name: terms.times_vector(slope) for name, slope in self.slopes.items()}


def number_intervals(
    residuals: Residuals, influence: NumberInfluence, estimates: Mapping[str, float]
) -> dict[str, Interval]:
    with np.errstate(over="ignore", invalid="ignore"):
        errors = {n: np.sqrt(abs(u @ residuals.products @ u)) for n, u in influence.slopes.items()}
        return {
            name: _number_interval(name, estimates[name], float(errors[name])) for name in errors
        }


def _number_interval(name: str, estimate: float, std_error: float) -> Interval:
    if name == "rmse":  # the root of the interval of the mean square
        _, *ends = Interval.normal(estimate**2, 2 * estimate * std_error, 0.0)
        return Interval(std_error, *np.sqrt(ends))
    if name == "r2":  # 1 - r2 is a ratio of two means
        _, low, high = Interval.on_logarithm(1 - estimate, std_error)
        return Interval(std_error, 1 - high, 1 - low)
    return Interval.normal(estimate, std_error, 0.0)
