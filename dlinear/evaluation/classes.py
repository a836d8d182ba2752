"""How a classifier does: its confusions and calibration; for two classes, its curves too."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dlinear.docstrings import documented
from dlinear.errors import DataError, OptionError
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.metrics import DECILES, Chapter, as_table, calibration_table, json_columns
from dlinear.evaluation.tallies import Tallies
from dlinear.model.model import Model
from dlinear.model.rendering import Section, Table, number, printable
from dlinear.stats.arrays import Floats, Ints, ratio
from dlinear.stats.influence import ClassInfluence, class_intervals
from dlinear.stats.intervals import Interval
from dlinear.stats.summaries.outcomes import TOP_ACCURACY, ClassOutcomes
from dlinear.stats.summaries.scores import Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CALIBRATED = "Predicted and observed shares, in groups of similar probability. They should agree."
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
        from dlinear.model.plots import plot_classes

        return plot_classes(self.confusion_matrix, self.per_class.iloc[self._shown])

    def to_dict(self) -> dict[str, Any]:
        matrix = self.confusion_matrix
        return super().to_dict() | {
            "classes": matrix.index.tolist(),
            "confusion_matrix": matrix.to_numpy().tolist(),
            "per_class": json_columns(self.per_class),
        }

    def _chapters(self) -> list[Chapter]:
        from dlinear.model.plots import plot_class_calibration

        shown = self.calibration.loc[self.per_class.index[self._shown]]
        return [Chapter("Calibration", _CALIBRATED, None, plot_class_calibration(shown))]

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
        support = self._outcomes.confusion.sum(axis=1)
        return np.sort(np.argsort(-support, kind="stable")[:_MOST_CLASSES_SHOWN])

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


@documented()
class BinaryEvaluation(ClassEvaluation):
    """How a classifier of two classes does on some rows, as its `evaluate` returns it.

    It prints as text, and shows as HTML in a notebook. Its `metrics` are `roc_auc`, `gini`, `ks`
    (the Kolmogorov-Smirnov distance between the classes' scores), `average_precision`, `log_loss`,
    `brier`, `accuracy`, `balanced_accuracy`, `precision`, `recall` and `f1`. The last three are the
    positive class's, and so are `base_rate`, its share of the rows, and `mean_probability`. Curves
    are exact up to 65,536 distinct scores, and binned beyond that.

    Attributes
    ----------
    threshold : float
        The probability above which a row was predicted to be positive.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": range(10), "late": [0, 0, 0, 1, 0, 0, 1, 0, 1, 1]})
    >>> evaluation = dl.LogisticRegression(formula="late ~ x").fit(rows).evaluate(rows)
    >>> round(evaluation.metrics["roc_auc"], 3)
    0.833
    """

    _headline = ("roc_auc", "ks", "average_precision", "log_loss", "precision", "recall")

    def __init__(self, model: Model, tallies: Tallies) -> None:
        super().__init__(model, tallies)
        classes, scores = model.classes, self._outcomes.scores
        assert classes and scores and classes.positive is not None
        self._positive, self.threshold = classes.positive, classes.threshold_value or 0.0
        self._scores, self._sweep = scores, Sweep.of(scores)

    @property
    def warnings(self) -> list[str]:
        """list of str: A warning if the threshold flags no row, which rare classes often cause.

        Examples
        --------
        >>> model = dl.LogisticRegression(formula="late ~ x", threshold=0.95).fit(rows)
        >>> model.evaluate(rows).warnings
        ['The threshold 0.95 flags nothing: ...']
        """
        if self._outcomes.confusion[:, self._positive].any():
            return []
        return [
            f"The threshold {self.threshold:.4g} flags nothing: the highest probability is "
            f'{expit(self._scores.highest[-1]):.4g}. Lower it, for example with threshold="prior".'
        ]

    @property
    def curves(self) -> pd.DataFrame:
        """pandas.DataFrame: The ROC and precision-recall curves, from the highest threshold down.

        The columns are `threshold`, `precision`, `recall` and `false_positive_rate`.

        Examples
        --------
        >>> evaluation.curves.head(4).round(2)
           threshold  precision  recall  false_positive_rate
        0       1.00        NaN    0.00                 0.00
        1       0.82       1.00    0.25                 0.00
        2       0.73       1.00    0.50                 0.00
        3       0.61       0.67    0.50                 0.17
        """
        names = ("threshold", "precision", "recall", "false_positive_rate")
        return pd.DataFrame({name: getattr(self._sweep, name) for name in names})

    @property
    def calibration(self) -> pd.DataFrame:
        """pandas.DataFrame: The `predicted` and `observed` shares of positives, by probability.

        There are up to ten bins of about equal `weight`, from the lowest probability up.

        Examples
        --------
        >>> evaluation.calibration.tail(2).round(2)
           predicted  observed  weight
        8       0.77       1.0     1.0
        9       0.85       1.0     1.0
        """
        return calibration_table(self._by_score())

    @property
    def gains(self) -> pd.DataFrame:
        """pandas.DataFrame: The gains and the lift by decile, from the highest probability down.

        A decile has its `weight`, its `positives`, their `rate`, and as `lift` that rate over the
        rate of all rows. `gain` is the share of all positives in this decile and those before it,
        and `cumulative_lift` is their lift. Rows that tie across a boundary are shared out.

        Examples
        --------
        >>> evaluation.gains.head(3).round(2)
                weight  positives  rate  lift  gain  cumulative_lift
        decile
        1          1.0        1.0   1.0   2.5  0.25             2.50
        2          1.0        1.0   1.0   2.5  0.50             2.50
        3          1.0        0.0   0.0   0.0  0.50             1.67
        """
        sweep, shares = self._sweep, np.linspace(0, 1, DECILES + 1)
        flagged = sweep.true_positives + sweep.false_positives
        found = np.interp(shares * flagged[-1], flagged, sweep.true_positives)
        weight, gain = flagged[-1] / DECILES, ratio(found, sweep.true_positives[-1])
        table = {
            "weight": weight,
            "positives": np.diff(found),
            "rate": np.diff(found) / weight,
            "lift": np.diff(gain) * DECILES,
            "gain": gain[1:],
            "cumulative_lift": gain[1:] / shares[1:],
        }
        return pd.DataFrame(table, index=pd.RangeIndex(1, DECILES + 1, name="decile"))

    def threshold_for(
        self,
        *,
        precision: float | None = None,
        recall: float | None = None,
        costs: tuple[float, float] | None = None,
    ) -> float:
        """Find the threshold that does best on these rows, given exactly one requirement.

        Parameters
        ----------
        precision : float, default=None
            Give the most recall with at least this precision.
        recall : float, default=None
            Give the most precision with at least this recall.
        costs : tuple of (float, float), default=None
            Give the least total cost, where these are the costs of a false positive and of a
            false negative.

        Returns
        -------
        float
            A probability, which can be assigned to the estimator's `threshold_`.

        Raises
        ------
        DataError
            If no threshold reaches the precision or the recall.

        Examples
        --------
        >>> round(evaluation.threshold_for(recall=0.75), 2)
        0.48
        >>> round(evaluation.threshold_for(costs=(1, 10)), 2)
        0.16
        """
        if sum(each is not None for each in (precision, recall, costs)) != 1:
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
        """Plot the ROC, precision-recall and calibration curves, and the rates by threshold.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = evaluation.plot()
        """
        from dlinear.model.plots import plot_curves

        return plot_curves(self.curves, self.calibration, self.threshold, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        return content | {
            "positive": content["classes"][self._positive],
            "threshold": self.threshold,
            "gains": json_columns(self.gains),
        }

    def _chapters(self) -> list[Chapter]:
        from dlinear.model.plots import plot_gains

        caption = (
            "Tenths of the rows, from the highest probability down. The gain is the share of all "
            "positives found so far, and KS is its greatest lead over the share of negatives."
        )
        bins = self.calibration.rename(lambda place: place + 1)
        return [
            Chapter(
                "Gains and KS", caption, as_table(self.gains, "decile"), plot_gains(self._sweep)
            ),
            Chapter("Calibration", _CALIBRATED, as_table(bins, "group")),
        ]

    def _by_score(self) -> Floats:
        scores = self._scores
        weight = scores.positives + scores.negatives
        expected = weight * expit((scores.lowest + scores.highest) / 2)
        return np.array([weight, expected, scores.positives])

    def _means(self) -> dict[str, float]:
        confusion, (expected, _) = self._outcomes.confusion, self._outcomes.sums["mean_probability"]
        weight = confusion.sum()
        return {"actual": confusion[self._positive].sum() / weight, "predicted": expected / weight}

    def _measures(self) -> dict[str, Any]:
        return {
            "roc_auc": self._sweep.roc_auc,
            "gini": 2 * self._sweep.roc_auc - 1,
            "ks": self._sweep.ks,
            "average_precision": self._sweep.average_precision,
            **super()._measures(),
            **{name: each[self._positive] for name, each in self._rates().items()},
            "base_rate": self._means()["actual"],
            "mean_probability": self._means()["predicted"],
        }

    def _section(self) -> Section:
        positive = printable(self.confusion_matrix.index[self._positive])
        title = f"{self.title}: positive class {positive}, threshold {self.threshold:.4g}"
        return replace(super()._section(), title=title)
