"""How a classifier does: its confusions and calibration; for two classes, its curves too."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dlinear.errors import DataError, OptionError
from dlinear.evaluation.base import Chapter, Evaluation, as_table, json_columns, pooled
from dlinear.evaluation.tallies import Tallies
from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, number, printable
from dlinear.stats.arrays import Floats
from dlinear.stats.curves import Sweep, ratio
from dlinear.stats.summaries.outcomes import ClassOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DECILES = 10
_CALIBRATED = "Predicted and observed shares, in groups of similar probability. They should agree."


class ClassEvaluation(Evaluation[ClassOutcomes]):
    """With more than two classes, precision, recall and F1 are plain means over the classes."""

    headline: tuple[str, ...] = ("log_loss", "accuracy", "balanced_accuracy", "f1")

    @property
    def confusion_matrix(self) -> pd.DataFrame:
        """The weight of the rows, by actual and predicted class."""
        assert self.model.classes
        labels, cells = self.model.classes.labels, self._summary.confusion
        return pd.DataFrame(
            cells.astype(np.int64) if (cells % 1 == 0).all() else cells,
            index=pd.Index(labels, name="actual"),
            columns=pd.Index(labels, name="predicted"),
        )

    @property
    def per_class(self) -> pd.DataFrame:
        table = self._rates() | {"support": self._summary.confusion.sum(axis=1)}
        return pd.DataFrame(table, index=self.confusion_matrix.index.rename("class"))

    @property
    def calibration(self) -> pd.DataFrame:
        """For each class, its predicted and observed shares in groups of similar probability."""
        assert self.model.classes and self._summary.calibration is not None
        groups = map(_calibration, self._summary.calibration)
        return pd.concat(groups, keys=self.model.classes.labels, names=["class", "group"])

    def plot(self) -> "Figure":
        """The confusion matrix, and each class's precision and recall."""
        from dlinear.evaluation.plots import plot_classes

        return plot_classes(self.confusion_matrix, self.per_class)

    def to_dict(self) -> dict[str, Any]:
        matrix = self.confusion_matrix
        return super().to_dict() | {
            "classes": matrix.index.tolist(),
            "confusion_matrix": matrix.to_numpy().tolist(),
            "per_class": json_columns(self.per_class),
        }

    def chapters(self) -> list[Chapter]:
        from dlinear.evaluation.plots import plot_class_calibration

        return [Chapter("Calibration", _CALIBRATED, None, plot_class_calibration(self.calibration))]

    def _rates(self) -> dict[str, Floats]:
        cells = self._summary.confusion
        right, actual, predicted = cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)
        return {
            "precision": ratio(right, predicted),
            "recall": ratio(right, actual),
            "f1": ratio(2 * right, actual + predicted),
        }

    def _measures(self) -> dict[str, Any]:
        outcomes, rates = self._summary, self._rates()
        weight = outcomes.confusion.sum()
        return {
            "log_loss": outcomes.log_loss / weight,
            "brier": outcomes.brier / weight,
            "accuracy": outcomes.confusion.trace() / weight,
            "balanced_accuracy": rates["recall"].mean(),
            **{name: each.mean() for name, each in rates.items()},
        }

    def tables(self) -> list[Table]:
        matrix = self.confusion_matrix
        labels = list(map(printable, matrix.index))
        rates = self.per_class[["precision", "recall"]].to_numpy().tolist()
        rows = zip(labels, matrix.to_numpy().tolist(), rates, strict=True)
        return [
            Table(
                ["actual", *(f"predicted {label}" for label in labels), "precision", "recall"],
                [[label, *map(number, [*cells, *rate])] for label, cells, rate in rows],
            )
        ]


class BinaryEvaluation(ClassEvaluation):
    """Precision, recall and F1 are the positive class's, at the model's threshold."""

    headline = ("roc_auc", "ks", "average_precision", "log_loss", "precision", "recall")

    def __init__(self, model: Model, tallies: Tallies) -> None:
        super().__init__(model, tallies)
        classes, scores = model.classes, self._summary.scores
        assert classes and scores and classes.positive is not None
        self._positive, self.threshold = classes.positive, classes.threshold_value or 0.0
        self._scores, self._sweep = scores, Sweep.of(scores)

    @property
    def warnings(self) -> list[str]:
        if self._summary.confusion[:, self._positive].any():
            return []
        return [
            f"The threshold {self.threshold:.4g} flags nothing: the highest probability is "
            f'{expit(self._scores.highest[-1]):.4g}. Lower it, for example with threshold="prior".'
        ]

    @property
    def curves(self) -> pd.DataFrame:
        """The ROC and precision-recall curves, with a row for each threshold, falling."""
        names = ("threshold", "precision", "recall", "false_positive_rate")
        return pd.DataFrame({name: getattr(self._sweep, name) for name in names})

    @property
    def calibration(self) -> pd.DataFrame:
        """Predicted and observed shares of positives, in groups of about equal weight."""
        return _calibration(self._by_score())

    @property
    def gains(self) -> pd.DataFrame:
        """Ten groups of equal weight, from the highest probability down.

        `gain` is the share of all positives that a group and those before it hold. `lift` is the
        group's `rate` of positives over that of all rows. Tied rows are shared in proportion.
        """
        sweep, shares = self._sweep, np.linspace(0, 1, _DECILES + 1)
        flagged, n_positives = (
            sweep.true_positives + sweep.false_positives,
            sweep.true_positives[-1],
        )
        found = np.interp(shares * flagged[-1], flagged, sweep.true_positives)
        weight, gain = flagged[-1] / _DECILES, ratio(found, n_positives)
        table = {
            "weight": weight,
            "positives": np.diff(found),
            "rate": np.diff(found) / weight,
            "lift": np.diff(gain) * _DECILES,
            "gain": gain[1:],
            "cumulative_lift": gain[1:] / shares[1:],
        }
        return pd.DataFrame(table, index=pd.RangeIndex(1, _DECILES + 1, name="decile"))

    def threshold_for(
        self,
        *,
        precision: float | None = None,
        recall: float | None = None,
        costs: tuple[float, float] | None = None,
    ) -> float:
        """The threshold that does best on this data, given one requirement.

        precision: the most recall with at least this precision.
        recall: the most precision with at least this recall.
        costs: the least total, given the costs of a false positive and of a false negative.
        """
        if [precision, recall, costs].count(None) != 2:
            raise OptionError("Give exactly one of precision, recall and costs.")
        sweep = self._sweep
        if costs is not None:
            if len(costs) != 2 or not all(0 < cost < np.inf for cost in costs):
                raise OptionError("costs must be two numbers above zero: (false positive, miss).")
            return sweep.cheapest(*costs)
        name, required, reached, other = "precision", precision, sweep.precision, sweep.recall
        if precision is None:
            name, required, reached, other = "recall", recall, sweep.recall, sweep.precision
        if required is None or not 0 < required <= 1:
            raise OptionError(f"{name} must be above 0 and at most 1, not {required}.")
        if not (enough := sweep.is_attainable & (reached >= required)).any():
            raise DataError(
                f"No threshold reaches a {name} of {required} on this data; the most is "
                f"{np.nan_to_num(reached)[sweep.is_attainable].max():.4g}. Ask for less."
            )
        return float(sweep.threshold[enough][other[enough].argmax()])

    def plot(self) -> "Figure":
        """ROC, precision-recall and calibration curves, and both rates against the threshold."""
        from dlinear.evaluation.plots import plot_curves

        return plot_curves(self.curves, self.calibration, self.threshold, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        return content | {
            "positive": content["classes"][self._positive],
            "threshold": self.threshold,
            "gains": json_columns(self.gains),
        }

    def chapters(self) -> list[Chapter]:
        from dlinear.evaluation.plots import plot_gains

        caption = (
            "Tenths of the rows, from the highest probability down. The gain is the share of all "
            "positives found so far, and KS is its greatest lead over the share of negatives."
        )
        groups = self.calibration.rename(lambda place: place + 1)
        return [
            Chapter(
                "Gains and KS", caption, as_table(self.gains, "decile"), plot_gains(self._sweep)
            ),
            Chapter("Calibration", _CALIBRATED, as_table(groups, "group")),
        ]

    def _by_score(self) -> Floats:
        scores = self._scores
        weight = scores.positives + scores.negatives
        expected = weight * expit((scores.lowest + scores.highest) / 2)
        return np.array([weight, expected, scores.positives])

    def _means(self) -> dict[str, float]:
        weight, expected, positives = self._by_score().sum(axis=1)
        return {"actual": positives / weight, "predicted": expected / weight}

    def _measures(self) -> dict[str, Any]:
        return {
            "roc_auc": self._sweep.roc_auc,
            "gini": 2 * self._sweep.roc_auc - 1,
            "ks": self._sweep.ks,
            "average_precision": self._sweep.average_precision,
            **super()._measures(),
            **{name: each[self._positive] for name, each in self._rates().items()},
        }

    def section(self) -> Section:
        positive = printable(self.confusion_matrix.index[self._positive])
        title = f"{self.title}: positive class {positive}, threshold {self.threshold:.4g}"
        return replace(super().section(), title=title)


def _calibration(sums: Floats) -> pd.DataFrame:
    """From the weight, the expected weight and the observed weight, by rising probability."""
    weight, expected, observed = pooled(sums, _DECILES)
    return pd.DataFrame(
        {"predicted": expected / weight, "observed": observed / weight, "weight": weight}
    )
