"""How a generalised linear model does: deviance explained, lift by decile, and the Lorenz curve."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.evaluation.base import Chapter, Evaluation, as_table, json_columns, pooled
from dlinear.evaluation.regression import mean_values
from dlinear.results.rendering import Table
from dlinear.stats.curves import ratio
from dlinear.stats.summaries.glm_sums import GlmOutcomes, rate_unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DECILES = 10
# What is left of the null deviance under this share of it is rounding: the target is constant.
_ROUNDING = 1e-12


class GlmEvaluation(Evaluation[GlmOutcomes]):
    """Rows are ranked by their predicted rate: the mean for a unit of exposure, if there is one."""

    headline = ("mean_deviance", "d2", "gini", "rmse")

    @property
    def deciles(self) -> pd.DataFrame:
        """The `predicted` and `actual` rates, in ten groups of about equal `exposure`, rising."""
        rates, distribution = self._summary.rates, self.model.distribution
        assert distribution
        unit = rate_unit(distribution.build(), distribution.null_intercept)
        expected = rates.negatives * unit * np.sinh((rates.lowest + rates.highest) / 2)
        exposure, expected, actual = pooled(
            np.array([rates.negatives, expected, rates.positives]), _DECILES
        )
        table = {
            "predicted": expected / exposure,
            "actual": actual / exposure,
            "exposure": exposure,
        }
        return pd.DataFrame(table, index=pd.RangeIndex(1, len(exposure) + 1, name="group"))

    @property
    def lorenz(self) -> pd.DataFrame:
        """The shares of the `exposure` and of the `target` that lie at or below each rate."""
        rates = self._summary.rates
        sums = {"exposure": rates.negatives, "target": rates.positives}
        totals = {name: np.append(0.0, np.cumsum(each)) for name, each in sums.items()}
        return pd.DataFrame(
            {name: ratio(each, max(each[-1], 0.0)) for name, each in totals.items()}
        )

    def plot(self) -> "Figure":
        """Actual against predicted by decile, and the Lorenz curve."""
        from dlinear.evaluation.plots import plot_lift

        return plot_lift(self.deciles, self.lorenz, self.metrics["gini"])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"deciles": json_columns(self.deciles)}

    def tables(self) -> list[Table]:
        return [as_table(self.deciles, "by predicted rate")]

    def chapters(self) -> list[Chapter]:
        caption = "Predicted and actual rates, in tenths of the exposure. They should agree."
        return [Chapter("Calibration", caption, self.tables()[0])]

    def _means(self) -> dict[str, float]:
        return mean_values(self._summary.residuals)

    def _measures(self) -> dict[str, Any]:
        residuals, deviance, lorenz = self._summary.residuals, self._summary.sums[0], self.lorenz
        return {
            "mean_deviance": deviance / residuals.weight,
            "d2": 1 - ratio(deviance, self._null_deviance()),
            "gini": 1 - 2 * np.trapezoid(lorenz["target"], lorenz["exposure"]),
            "rmse": np.sqrt(residuals.bins[3].sum() / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
        }

    def _null_deviance(self) -> float:
        """Of the model without features, with its intercept moved to suit these rows.

        Deviance is a Bregman divergence: sum(w d(y, m)) = sum(w d(y, mean)) + sum(w) d(mean, m).
        With a log link and a power variance, that also holds for y / m under weights m**2 / V(m).
        """
        assert self.model.distribution
        family = self.model.distribution.build()
        _, deviance, total, information, pull = self._summary.sums
        if family.link.name != "log" and self.model.terms.has_offset:
            return float(deviance)
        null = np.array([total / self._summary.residuals.weight])
        gain = (
            family.unit_deviance(null * pull / information, null) * family.variance(null) / null**2
        )
        left = float(deviance - information * gain[0])
        return left if left > _ROUNDING * deviance else 0.0
