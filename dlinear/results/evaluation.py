"""How a model does on some data: metrics and curves, from the summary of one pass."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np
import pandas as pd
from scipy.special import expit

from dlinear.errors import DataError, OptionError
from dlinear.passes.passes import Counted
from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, json_number, number, printable
from dlinear.runtime.execution import S
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import REPORT_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.stats.curves import Sweep, ratio
from dlinear.stats.summaries.outcomes import ClassOutcomes, Residuals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CALIBRATION_GROUPS = 10
_RESIDUAL_GROUPS = 30


class Evaluation(ABC, Generic[S]):
    """Prints as text, and shows as HTML in a notebook."""

    footprint = Footprint()  # the data, which a report must not touch

    def __init__(self, model: Model, counted: Counted[S]) -> None:
        self.model = model
        self.title = "Evaluation"
        self._summary = counted.summary
        self._counts = {"n_rows": counted.n_rows, "n_skipped": counted.n_skipped}

    @property
    def metrics(self) -> dict[str, float]:
        """A metric that the data leaves undefined is NaN."""
        return self._counts | {name: float(value) for name, value in self._measures().items()}

    @property
    def warnings(self) -> list[str]:
        return []

    @abstractmethod
    def plot(self) -> "Figure": ...

    def save_report(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write one self-contained HTML page with the metrics, the coefficients and their plots."""
        from dlinear.results.report import write_report

        output = FileOutput(REPORT_FILE, path, overwrite, storage_options, self.footprint)
        write_report(self.model, self.section(), self.plot(), output)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON, in which undefined is null."""
        metrics = {name: json_number(value) for name, value in self.metrics.items()}
        return metrics | {"warnings": self.warnings}

    def section(self) -> Section:
        metrics = Table([], [[name, number(value)] for name, value in self.metrics.items()])
        notes = []
        if n_skipped := self._counts["n_skipped"]:
            notes = [f"Rows skipped for a missing value or an unseen level: {n_skipped:,}."]
        return Section(self.title, self.warnings, [metrics, *self._tables()], notes)

    def __repr__(self) -> str:
        return str(self.section())

    def _repr_html_(self) -> str:
        return self.section().to_html()

    @abstractmethod
    def _measures(self) -> dict[str, Any]: ...

    def _tables(self) -> list[Table]:
        return []


class RegressionEvaluation(Evaluation[Residuals]):
    @property
    def binned_residuals(self) -> pd.DataFrame:
        """Means within groups of rows with similar predictions, and the residuals' spread."""
        bins = self._summary.bins
        weight, predicted, residual, square = pooled(bins, _RESIDUAL_GROUPS)
        return pd.DataFrame(
            {
                "predicted": predicted / weight,
                "actual": (predicted + residual) / weight,
                "residual": residual / weight,
                "spread": np.sqrt(np.maximum(square / weight - (residual / weight) ** 2, 0.0)),
                "weight": weight,
            }
        )

    def plot(self) -> "Figure":
        """Binned residuals, and predicted against actual."""
        from dlinear.results.plots import plot_residuals

        return plot_residuals(self.binned_residuals)

    def _measures(self) -> dict[str, Any]:
        residuals = self._summary
        squares = residuals.bins[3].sum()
        return {
            "rmse": np.sqrt(squares / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            "r2": 1 - ratio(squares, residuals.scatter),
        }


class ClassEvaluation(Evaluation[ClassOutcomes]):
    """With more than two classes, precision, recall and F1 are plain means over the classes."""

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
        cells = self._summary.confusion
        right, actual, predicted = cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)
        return pd.DataFrame(
            {
                "precision": ratio(right, predicted),
                "recall": ratio(right, actual),
                "f1": ratio(2 * right, actual + predicted),
                "support": actual,
            },
            index=self.confusion_matrix.index.rename("class"),
        )

    def plot(self) -> "Figure":
        """The confusion matrix, and each class's precision and recall."""
        from dlinear.results.plots import plot_classes

        return plot_classes(self.confusion_matrix, self.per_class)

    def to_dict(self) -> dict[str, Any]:
        matrix = self.confusion_matrix
        return super().to_dict() | {
            "classes": matrix.index.tolist(),
            "confusion_matrix": matrix.to_numpy().tolist(),
            "per_class": {
                name: list(map(json_number, column)) for name, column in self.per_class.items()
            },
        }

    def _measures(self) -> dict[str, Any]:
        outcomes, per_class = self._summary, self.per_class
        weight = outcomes.confusion.sum()
        return {
            "log_loss": outcomes.log_loss / weight,
            "brier": outcomes.brier / weight,
            "accuracy": outcomes.confusion.trace() / weight,
            "balanced_accuracy": per_class["recall"].mean(skipna=False),
            **per_class[["precision", "recall", "f1"]].mean(skipna=False),
        }

    def _tables(self) -> list[Table]:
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

    def __init__(self, model: Model, counted: Counted[ClassOutcomes]) -> None:
        super().__init__(model, counted)
        classes, scores = model.classes, counted.summary.scores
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
        scores = self._scores
        weight = scores.positives + scores.negatives
        expected = weight * expit((scores.lowest + scores.highest) / 2)
        weight, expected, positives = pooled(
            np.array([weight, expected, scores.positives]), _CALIBRATION_GROUPS
        )
        return pd.DataFrame(
            {"predicted": expected / weight, "observed": positives / weight, "weight": weight}
        )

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
        from dlinear.results.plots import plot_curves

        return plot_curves(self.curves, self.calibration, self.threshold, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        return content | {
            "positive": content["classes"][self._positive],
            "threshold": self.threshold,
        }

    def _measures(self) -> dict[str, Any]:
        return {
            "roc_auc": self._sweep.roc_auc,
            "average_precision": self._sweep.average_precision,
            **super()._measures(),
            **self.per_class[["precision", "recall", "f1"]].iloc[self._positive],
        }

    def section(self) -> Section:
        positive = printable(self.confusion_matrix.index[self._positive])
        title = f"{self.title}: positive class {positive}, threshold {self.threshold:.4g}"
        return replace(super().section(), title=title)


def pooled(sums: np.ndarray, n_groups: int) -> np.ndarray:
    """Join neighbouring columns into groups of about equal weight, which is the first row."""
    sums = sums[:, sums[0] > 0]
    group = ((np.cumsum(sums[0]) - sums[0] / 2) / sums[0].sum() * n_groups).astype(int)
    return np.add.reduceat(sums, np.flatnonzero(np.diff(group, prepend=-1)), axis=1)
