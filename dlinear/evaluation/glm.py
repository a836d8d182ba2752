"""How a generalised linear model does: deviance explained, lift by decile, and the Lorenz curve."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from dlinear.evaluation.base import Chapter, Evaluation, as_table, json_columns, pooled
from dlinear.evaluation.regression import mean_values
from dlinear.results.model import Model
from dlinear.results.rendering import Table, printable
from dlinear.stats.curves import ratio
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.summaries.glm_sums import GlmOutcomes
from dlinear.stats.summaries.null_deviance import least_null_deviance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DECILES = 10


class GlmEvaluation(Evaluation[GlmOutcomes]):
    """Rows are ranked by their predicted rate: the mean for a unit of exposure, if there is one."""

    headline = ("mean_deviance", "d2", "gini", "rmse", "exposure")

    @classmethod
    def metrics_together(cls, evaluations: Sequence[Self]) -> dict[str, float]:
        return super().metrics_together(evaluations) | {"d2": _deviance_explained(evaluations)}

    @property
    def family(self) -> ExponentialFamily:
        assert self.model.distribution
        return self.model.distribution.build()

    @property
    def rate(self) -> str | None:
        """The unit of `actual` and `predicted`, such as "claims per unit of years".

        None for a model without an exposure, where they are means of the target.
        """
        terms = self.model.terms
        if not has_exposure(self.model):
            return None
        factors = [terms.exposure, f"exp({terms.offset.name})" if terms.offset else None]
        return f"{self.model.target} per unit of {' * '.join(filter(None, factors))}"

    @property
    def notes(self) -> list[str]:
        if self.rate is None:
            return super().notes
        return [*super().notes, f"Actual and predicted are rates: {printable(self.rate)}."]

    @property
    def deciles(self) -> pd.DataFrame:
        """The `predicted` and `actual` rates, in ten groups of about equal `exposure`, rising."""
        rates, expected = self._summary.rates, self._summary.expected.positives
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
        means = mean_values(self._summary.residuals)
        if self.rate is None:
            return means
        weight, exposure = self._summary.residuals.weight, self._summary.rates.negatives.sum()
        rates = {name: mean * weight / exposure for name, mean in means.items()}
        return rates | {"exposure": exposure}

    def _measures(self) -> dict[str, Any]:
        residuals, lorenz = self._summary.residuals, self.lorenz
        return {
            "mean_deviance": self._summary.deviance / residuals.weight,
            "d2": _deviance_explained([self]),
            "gini": 1 - 2 * np.trapezoid(lorenz["target"], lorenz["exposure"]),
            "rmse": np.sqrt(residuals.bins[3].sum() / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            **(self._means() if self.rate else {}),
        }


def has_exposure(model: Model) -> bool:
    """Under the log and cloglog links, exp(offset) multiplies a rate, just as an exposure does."""
    terms = model.terms
    return bool(terms.exposure or (terms.offset and model.link.name in ("log", "cloglog")))


def _deviance_explained(evaluations: Sequence[GlmEvaluation]) -> float:
    """Against the one model without features that suits all their rows best."""
    outcomes: list[GlmOutcomes] = [each.tallies.whole.summary for each in evaluations]
    nulls = [(each.family, own.null) for each, own in zip(evaluations, outcomes, strict=True)]
    return float(1 - ratio(sum(own.deviance for own in outcomes), least_null_deviance(nulls)))
