"""What `cross_validate` returns."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from dlinear.docstrings import documented
from dlinear.evaluation.metrics import json_rows
from dlinear.evaluation.paired import Measured
from dlinear.model.rendering import Displayed, Section, printable
from dlinear.sources.schema import listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SMALL_AUC = 0.005


@documented()
class CrossValidation(Displayed):
    """How some estimators do on rows that they were not fitted to, as `cross_validate` returns it.

    It prints as text, and shows as HTML in a notebook. Every estimator is measured on the same
    rows: those that all of them can score. The intervals and tests take the fitted models to be
    fixed, and the rows to be independent, or with `key` the keys.

    Attributes
    ----------
    n_passes_ : int
        The number of times that the data was read, for all the fits and metrics together.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": range(40), "y": [0, 0, 0, 1] * 5 + [0, 1, 1, 0] * 5})
    >>> plain, prior = dl.LogisticRegression(), dl.LogisticRegression(threshold="prior")
    >>> tried = dl.cross_validate({"plain": plain, "prior": prior}, rows, "y")
    >>> tried.metrics["recall"].idxmax()
    'prior'
    """

    def __init__(
        self,
        measured: Measured,
        n_folds: int,
        key: Sequence[str],
        n_passes: int,
        fit_warnings: Sequence[str],
    ) -> None:
        self._measured, self._n_folds, self._key = measured, n_folds, list(key)
        self.n_passes_, self._fit_warnings = n_passes, fit_warnings
        self._first = next(iter(measured.evaluations.values()))

    @property
    def metrics(self) -> pd.DataFrame:
        """pandas.DataFrame: By name, the metrics of all the out-of-fold predictions together.

        Examples
        --------
        >>> tried.metrics["n_rows"].to_dict()
        {'plain': 40, 'prior': 40}
        """
        return self._measured.metrics

    @property
    def folds(self) -> pd.DataFrame:
        """pandas.DataFrame: By name and fold, the metrics of that fold's rows.

        Examples
        --------
        >>> tried.folds.loc["plain", "n_rows"].tolist()
        [8, 8, 8, 8, 8]
        """
        return self._measured.folds

    @property
    def intervals(self) -> pd.DataFrame:
        """pandas.DataFrame: By name and metric, `estimate`, `std_error`, `ci_low` and `ci_high`.

        The intervals have a coverage of 95%.

        Examples
        --------
        >>> low, high = tried.intervals.loc[("plain", "roc_auc"), ["ci_low", "ci_high"]]
        >>> bool(low < 0.5 < high)
        True
        """
        return self._measured.intervals

    @property
    def differences(self) -> pd.DataFrame:
        """pandas.DataFrame: By name and metric, each estimator less the first, paired by row.

        It has `estimate`, `std_error`, `ci_low`, `ci_high` and `p_value`.

        Examples
        --------
        >>> float(tried.differences.loc[("prior", "roc_auc"), "estimate"])
        0.0
        """
        return self._measured.differences

    def plot(self) -> "Figure":
        """Overlay the estimators' out-of-fold curves.

        For two classes those are the ROC, precision-recall and calibration curves. For more, they
        are each class's precision and recall. For a number, they are the actual values against the
        predicted ones.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = tried.plot()
        """
        from dlinear.evaluation.overlays import plot_overlaid  # Matplotlib is slow to import

        return plot_overlaid(self._measured.evaluations)

    def to_dict(self) -> dict[str, Any]:
        """Give the results as plain values for JSON.

        Returns
        -------
        dict
            `metrics`, `intervals` and `differences` by name and metric; `folds` by name and fold;
            and `cv`, `key`, `n_passes`, `weight`, `warnings` and `notes`.

        Examples
        --------
        >>> list(tried.to_dict()["metrics"])
        ['plain', 'prior']
        """
        by_name = self.folds.groupby("name", sort=False)
        return self._measured.to_dict() | {
            "folds": {name: json_rows(own.droplevel(0).rename(str)) for name, own in by_name},
            "cv": self._n_folds,
            "key": self._key,
            "n_passes": self.n_passes_,
            "warnings": self._warnings(),
            "notes": self._notes(),
        }

    def _section(self) -> Section:
        target = printable(self._first.model.target)
        title = f"Cross-validation of {target}: {self._n_folds} folds, {self.n_passes_} passes"
        return Section(title, self._warnings(), self._measured.tables(), self._notes())

    def _warnings(self) -> list[str]:
        found = [*self._fit_warnings, *self._measured.warnings]
        if n_empty := self._n_folds - len(next(iter(self._measured.by_fold.values()))):
            advice = "Lower `cv`" + ", or choose a `key` with more values" * bool(self._key)
            found.append(f"{n_empty} of {self._n_folds} folds have no row to score. {advice}.")
        if "roc_auc" in self.metrics:
            lowest = self.folds["roc_auc"].groupby("name", sort=False).min()
            if names := list(lowest.index[self.metrics["roc_auc"] < lowest - _SMALL_AUC]):
                found.append(
                    f"For {printable(listing(names))}, the AUC of all the rows is below that of "
                    "every fold. The folds have different shares of positives, which biases it "
                    "downwards. Go by the AUCs of the folds."
                )
        return found

    def _notes(self) -> list[str]:
        note = "The intervals take the rows to be independent, and the fitted models to be fixed."
        if self._key:
            note = (
                f"The rows of each value of {printable(listing(self._key))} are in one fold. The "
                "intervals take those values to be independent, and the fitted models to be fixed."
            )
        return [*self._measured.notes, note]
