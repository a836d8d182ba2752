"""How a linear model does: its errors, overall and by prediction."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.evaluation.base import Chapter, Evaluation, as_table, pooled
from dlinear.stats.curves import ratio
from dlinear.stats.summaries.outcomes import Residuals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RESIDUAL_GROUPS, _CALIBRATION_GROUPS = 30, 10


class RegressionEvaluation(Evaluation[Residuals]):
    headline = ("rmse", "mae", "r2")

    @property
    def binned_residuals(self) -> pd.DataFrame:
        """Means within groups of rows with similar predictions, and the residuals' spread."""
        return self._binned(_RESIDUAL_GROUPS)

    def _binned(self, n_groups: int) -> pd.DataFrame:
        weight, predicted, residual, square = pooled(self._summary.bins, n_groups)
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
        from dlinear.evaluation.plots import plot_residuals

        return plot_residuals(self.binned_residuals)

    def chapters(self) -> list[Chapter]:
        caption = "Means in groups of similar predictions, and the residuals' standard deviation."
        groups = self._binned(_CALIBRATION_GROUPS).rename(lambda place: place + 1)
        return [Chapter("Calibration", caption, as_table(groups, "group"))]

    def _means(self) -> dict[str, float]:
        return mean_values(self._summary)

    def _measures(self) -> dict[str, Any]:
        residuals = self._summary
        squares = residuals.bins[3].sum()
        return {
            "rmse": np.sqrt(squares / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            "r2": 1 - ratio(squares, residuals.scatter),
        }


def mean_values(residuals: Residuals) -> dict[str, float]:
    sums = {"actual": residuals.total, "predicted": residuals.bins[1].sum()}
    return {name: each / residuals.weight for name, each in sums.items()}
