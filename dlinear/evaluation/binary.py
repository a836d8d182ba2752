"""How a classifier of two classes does: its curves, gains and thresholds."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dlinear.docstrings import documented
from dlinear.errors import DataError, OptionError
from dlinear.evaluation.classes import CALIBRATION_CAPTION, ClassEvaluation
from dlinear.evaluation.metrics import DECILES, Chapter, as_table, calibration_table, json_columns
from dlinear.evaluation.tallies import Tallies
from dlinear.model.model import Model
from dlinear.model.rendering import Section, printable
from dlinear.stats.arrays import Floats, ratio
from dlinear.stats.summaries.scores import Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        from dlinear.evaluation.plots import plot_curves

        return plot_curves(self.curves, self.calibration, self.threshold, self.metrics)

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        return content | {
            "positive": content["classes"][self._positive],
            "threshold": self.threshold,
            "gains": json_columns(self.gains),
        }

    def _chapters(self) -> list[Chapter]:
        from dlinear.evaluation.plots import plot_gains

        caption = (
            "Tenths of the rows, from the highest probability down. The gain is the share of all "
            "positives found so far, and KS is its greatest lead over the share of negatives."
        )
        bins = self.calibration.rename(lambda place: place + 1)
        return [
            Chapter(
                "Gains and KS", caption, as_table(self.gains, "decile"), plot_gains(self._sweep)
            ),
            Chapter("Calibration", CALIBRATION_CAPTION, as_table(bins, "group")),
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
