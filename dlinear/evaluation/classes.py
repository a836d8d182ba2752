"""How a classifier does: its confusion matrix, each class's rates, and its calibration."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.docstrings import documented
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.metrics import Chapter, as_table, calibration_table, json_columns
from dlinear.model.rendering import Table, largest, number, printable
from dlinear.stats.arrays import Floats, Ints, ratio
from dlinear.stats.influence import ClassInfluence, class_intervals
from dlinear.stats.intervals import Interval
from dlinear.stats.summaries.outcomes import TOP_ACCURACY, ClassOutcomes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CALIBRATION_CAPTION = (
    "Predicted and observed shares, in groups of similar probability. They should agree."
)
_MOST_CLASSES_SHOWN, _MOST_MISTAKES_SHOWN = 20, 10


@documented()
class ClassEvaluation(Evaluation[ClassOutcomes]):
    """How a classifier of three or more classes does on some rows, as its `evaluate` returns it.

    It prints as text, and shows as HTML in a notebook. Its `metrics` are `log_loss`, `brier`,
    `accuracy`, `balanced_accuracy`, `precision`, `recall` and `f1`. The last three are unweighted
    means over the classes. Past five classes there is also `top_5_accuracy`: the share of the rows
    whose class is among the five likeliest.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": range(9), "grade": list("aababcbcc")})
    >>> evaluation = dl.LogisticRegression(formula="grade ~ x").fit(rows).evaluate(rows)
    >>> round(evaluation.metrics["accuracy"], 3)
    0.556
    """

    _headline: tuple[str, ...] = ("log_loss", "accuracy", "balanced_accuracy", "f1")

    @property
    def confusion_matrix(self) -> pd.DataFrame:
        """pandas.DataFrame: The number of rows, or their weight, by actual and predicted class.

        Examples
        --------
        >>> evaluation.confusion_matrix
        predicted  a  b  c
        actual
        a          2  1  0
        b          1  1  1
        c          0  1  2
        """
        assert self.model.classes
        labels, cells = self.model.classes.labels, self._outcomes.confusion
        return pd.DataFrame(
            cells.astype(np.int64) if (cells % 1 == 0).all() else cells,
            index=pd.Index(labels, name="actual"),
            columns=pd.Index(labels, name="predicted"),
        )

    @property
    def per_class(self) -> pd.DataFrame:
        """pandas.DataFrame: Each class's `precision`, `recall`, `f1` and `support`, its weight.

        Examples
        --------
        >>> evaluation.per_class.round(2)
               precision  recall    f1  support
        class
        a           0.67    0.67  0.67      3.0
        b           0.33    0.33  0.33      3.0
        c           0.67    0.67  0.67      3.0
        """
        table = self._rates() | {"support": self._outcomes.confusion.sum(axis=1)}
        return pd.DataFrame(table, index=self.confusion_matrix.index.rename("class"))

    @property
    def calibration(self) -> pd.DataFrame:
        """pandas.DataFrame: Each class's `predicted` and `observed` shares, by probability.

        A class has up to ten bins of about equal `weight`, from the lowest probability up.

        Examples
        --------
        >>> evaluation.calibration.loc["a"].tail(2).round(2)
               predicted  observed  weight
        group
        7           0.86       1.0     1.0
        8           0.95       1.0     1.0
        """
        assert self.model.classes and self._outcomes.calibration is not None
        bins = map(calibration_table, self._outcomes.calibration)
        return pd.concat(bins, keys=self.model.classes.labels, names=["class", "group"])

    def plot(self) -> "Figure":
        """Plot the confusion matrix, and each class's precision and recall.

        Of more than 20 classes, the rates are those of the 20 with the most rows.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = evaluation.plot()
        """
        from dlinear.evaluation.plots import plot_classes

        return plot_classes(self.confusion_matrix, self.per_class.iloc[self._shown])

    def to_dict(self) -> dict[str, Any]:
        matrix = self.confusion_matrix
        return super().to_dict() | {
            "classes": matrix.index.tolist(),
            "confusion_matrix": matrix.to_numpy().tolist(),
            "per_class": json_columns(self.per_class),
        }

    def _chapters(self) -> list[Chapter]:
        from dlinear.evaluation.plots import plot_class_calibration

        shown = self.calibration.loc[self.per_class.index[self._shown]]
        return [Chapter("Calibration", CALIBRATION_CAPTION, None, plot_class_calibration(shown))]

    def _rates(self) -> dict[str, Floats]:
        cells = self._outcomes.confusion
        right, actual, predicted = cells.diagonal(), cells.sum(axis=1), cells.sum(axis=0)
        return {
            "precision": ratio(right, predicted),
            "recall": ratio(right, actual),
            "f1": ratio(2 * right, actual + predicted),
        }

    def _measures(self) -> dict[str, Any]:
        outcomes, rates = self._outcomes, self._rates()
        weight = outcomes.confusion.sum()
        return {
            **{name: outcomes.sums[name][0] / weight for name in ("log_loss", "brier")},
            "accuracy": outcomes.confusion.trace() / weight,
            **{name: x[0] / weight for name, x in outcomes.sums.items() if name == TOP_ACCURACY},
            "balanced_accuracy": rates["recall"].mean(),
            **{name: each.mean() for name, each in rates.items()},
        }

    @cached_property
    def _influence(self) -> ClassInfluence:
        assert self.model.classes
        return ClassInfluence.of(self._outcomes, self.model.classes.positive)

    def _intervals(self) -> dict[str, Interval]:
        return class_intervals(self._outcomes, self._influence, self.metrics)

    def _tables(self) -> list[Table]:
        matrix = self.confusion_matrix
        if len(matrix) > _MOST_CLASSES_SHOWN:
            return [self._commonest_classes(), self._commonest_mistakes()]
        labels = list(map(printable, matrix.index))
        rates = self.per_class[["precision", "recall"]].to_numpy().tolist()
        rows = zip(labels, matrix.to_numpy().tolist(), rates, strict=True)
        return [
            Table(
                ["actual", *(f"predicted {label}" for label in labels), "precision", "recall"],
                [[label, *map(number, [*cells, *rate])] for label, cells, rate in rows],
            )
        ]

    @property
    def _shown(self) -> Ints:
        """The classes with the most rows, in their own order."""
        return largest(self._outcomes.confusion.sum(axis=1), _MOST_CLASSES_SHOWN)

    def _commonest_classes(self) -> Table:
        table = self.per_class
        return as_table(
            table.iloc[self._shown], f"{len(self._shown)} largest of {len(table):,} classes"
        )

    def _commonest_mistakes(self) -> Table:
        cells, labels = self._outcomes.confusion, self.confusion_matrix.index
        wrong = (cells - np.diag(cells.diagonal())).ravel()
        worst = np.argsort(-wrong, kind="stable")[:_MOST_MISTAKES_SHOWN]
        rows = [
            [printable(labels[a]), printable(labels[b]), number(cells[a, b])]
            for a, b in zip(*np.divmod(worst[wrong[worst] > 0], len(cells)), strict=True)
        ]
        return Table(["most often mistaken", "for", "rows"], rows)
