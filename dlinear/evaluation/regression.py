"""How a linear model does: its errors, overall and by prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.docstrings import documented
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.metrics import DECILES, Chapter, as_table, pooled
from dlinear.stats.curves import ratio
from dlinear.stats.summaries.outcomes import Residuals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESIDUAL_BINS = 30


@documented()
class RegressionEvaluation(Evaluation[Residuals]):
    """How a linear model does on some rows, as its `evaluate` returns it.

    It prints as text, and shows as HTML in a notebook. Its `metrics` are `rmse`, `mae` and `r2`.
    `r2` compares the model with the best one without features for these same rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    >>> evaluation = dl.LinearRegression().fit(rows, "y").evaluate(rows, "y")
    >>> evaluation
    Evaluation
    <BLANKLINE>
    n_rows     4
    n_skipped  0
    rmse       0.223607
    mae        0.2
    r2         0.98
    """

    _headline = ("rmse", "mae", "r2")

    @property
    def binned_residuals(self) -> pd.DataFrame:
        """pandas.DataFrame: The residuals in up to 30 bins of similar predictions, rising.

        The columns are the means `predicted`, `actual` and `residual`, the residuals' standard
        deviation as `spread`, and the bin's `weight`.

        Examples
        --------
        >>> evaluation.binned_residuals["residual"].round(2).tolist()
        [0.1, -0.3, 0.3, -0.1]
        """
        return self._binned(_RESIDUAL_BINS)

    def _binned(self, n_bins: int) -> pd.DataFrame:
        weight, predicted, residual, square = pooled(self._outcomes.bins, n_bins)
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
        """Plot the binned residuals, and the actual against the predicted values.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = evaluation.plot()
        """
        from dlinear.evaluation.plots import plot_residuals

        return plot_residuals(self.binned_residuals)

    def _chapters(self) -> list[Chapter]:
        caption = "Means in groups of similar predictions, and the residuals' standard deviation."
        bins = self._binned(DECILES).rename(lambda place: place + 1)
        return [Chapter("Calibration", caption, as_table(bins, "group"))]

    def _means(self) -> dict[str, float]:
        return mean_values(self._outcomes)

    def _measures(self) -> dict[str, Any]:
        residuals = self._outcomes
        squares = residuals.bins[3].sum()
        return {
            "rmse": np.sqrt(squares / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            "r2": 1 - ratio(squares, residuals.scatter),
        }


def mean_values(residuals: Residuals) -> dict[str, float]:
    sums = {"actual": residuals.total, "predicted": residuals.bins[1].sum()}
    return {name: each / residuals.weight for name, each in sums.items()}
