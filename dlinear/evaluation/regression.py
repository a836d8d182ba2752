"""How a model of a number does: a linear one, or a generalised linear one."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from dlinear.docstrings import documented
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.metrics import (
    DECILES,
    Chapter,
    as_table,
    calibration_table,
    json_columns,
    pooled,
)
from dlinear.evaluation.normality import qq_table
from dlinear.model.model import Model
from dlinear.model.rendering import Table
from dlinear.stats.arrays import ratio
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.influence import NumberInfluence, number_intervals
from dlinear.stats.intervals import Interval
from dlinear.stats.summaries.null_model import least_null_deviance
from dlinear.stats.summaries.outcomes import GlmOutcomes, Residuals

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
    rmse       0.223607  [0.06882, 0.3086]
    mae        0.2       [0.08684, 0.3132]
    r2         0.98      [0.9025, 0.9959]
    <BLANKLINE>
    In brackets are 95% intervals, which take the rows to be independent.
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

    @property
    def qq(self) -> pd.DataFrame:
        """pandas.DataFrame: The points of the residuals' normal Q-Q plot, at most 201 of them.

        `residual` is a quantile of the residuals, to 0.2%, each times the root of its row's
        weight. `normal` is the same quantile of a standard normal distribution. `line` is where the
        residual would be if they were normal, with the quartiles that they have.

        Examples
        --------
        >>> evaluation.qq.round(2)
           normal  residual  line
        0   -1.15      -0.3 -0.26
        1   -0.32      -0.1 -0.07
        2    0.32       0.1  0.07
        3    1.15       0.3  0.26
        """
        assert self._outcomes.quantiles
        return qq_table(self._outcomes.quantiles)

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
        """Plot the binned residuals, the actual against the predicted values, and `qq`.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = evaluation.plot()
        """
        from dlinear.evaluation.plots import plot_residuals

        return plot_residuals(self.binned_residuals, self.qq)

    def _chapters(self) -> list[Chapter]:
        caption = "Means in groups of similar predictions, and the residuals' standard deviation."
        bins = self._binned(DECILES).rename(lambda place: place + 1)
        return [Chapter("Calibration", caption, as_table(bins, "group"))]

    @cached_property
    def _influence(self) -> NumberInfluence:
        return NumberInfluence.of(self._outcomes, self.metrics)

    def _intervals(self) -> dict[str, Interval]:
        return number_intervals(self._outcomes, self._influence, self.metrics)

    def _means(self) -> dict[str, float]:
        return _mean_values(self._outcomes)

    def _measures(self) -> dict[str, Any]:
        residuals = self._outcomes
        squares = residuals.bins[3].sum()
        return {
            "rmse": np.sqrt(squares / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            "r2": 1 - ratio(squares, residuals.scatter),
        }


@documented()
class GlmEvaluation(Evaluation[GlmOutcomes]):
    """How a generalised linear model does on some rows, as its `evaluate` returns it.

    It prints as text, and shows as HTML in a notebook. Its `metrics` are `mean_deviance`, `d2`,
    `gini`, `rmse` and `mae`. `d2` is the share of the deviance that is explained. With an exposure,
    or an offset under the log or cloglog link, they also have the rates `actual` and `predicted`,
    and the total `exposure`. Rows are ranked by their prediction for a unit of exposure.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> policies = pd.DataFrame(
    ...     {"urban": [0, 0, 1, 1], "years": [1, 3, 1, 3], "claims": [1, 3, 5, 7]}
    ... )
    >>> model = dl.GLM(formula="claims ~ urban", exposure="years").fit(policies)
    >>> evaluation = model.evaluate(policies)
    >>> round(evaluation.metrics["d2"], 3)
    0.725
    """

    _headline = ("mean_deviance", "d2", "gini", "rmse", "exposure")
    # Those that it was pooled from. Each has its own theta, and its own sums for the null model.
    _parts: Sequence["GlmEvaluation"] = ()

    @classmethod
    def _pooled(cls, evaluations: Sequence[Self], n_skipped: int) -> Self:
        total = super()._pooled(evaluations, n_skipped)
        total._parts = evaluations
        return total

    @property
    def _family(self) -> ExponentialFamily:
        assert self.model.distribution
        return self.model.distribution.build()

    @property
    def _rate(self) -> str | None:
        terms = self.model.terms
        if not has_exposure(self.model):
            return None
        factors = [terms.exposure, f"exp({terms.offset.name})" if terms.offset else None]
        return f"{self.model.target} per unit of {' * '.join(filter(None, factors))}"

    @property
    def deciles(self) -> pd.DataFrame:
        """pandas.DataFrame: The `predicted` and `actual` rates, in bins of about equal `exposure`.

        There are ten bins, from the lowest predicted rate up, or fewer if many predictions tie.

        Examples
        --------
        >>> evaluation.deciles.round(2)
               predicted  actual  exposure
        group
        1            1.0     1.0       4.0
        2            3.0     3.0       4.0
        """
        rates, expected = self._outcomes.rates, self._outcomes.expected.positives
        table = calibration_table(np.array([rates.negatives, expected, rates.positives]))
        table = table.rename(columns={"observed": "actual", "weight": "exposure"})
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="group"))

    @property
    def lorenz(self) -> pd.DataFrame:
        """pandas.DataFrame: The Lorenz curve, from which the Gini is computed.

        Each row has the shares of the `exposure` and of the `target` at or below a predicted rate.

        Examples
        --------
        >>> evaluation.lorenz
           exposure  target
        0       0.0    0.00
        1       0.5    0.25
        2       1.0    1.00
        """
        rates = self._outcomes.rates
        sums = {"exposure": rates.negatives, "target": rates.positives}
        totals = {name: np.append(0.0, np.cumsum(each)) for name, each in sums.items()}
        return pd.DataFrame(
            {name: ratio(each, max(each[-1], 0.0)) for name, each in totals.items()}
        )

    def plot(self) -> "Figure":
        """Plot the actual against the predicted rates by decile, and the Lorenz curve.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = evaluation.plot()
        """
        from dlinear.evaluation.plots import plot_lift

        return plot_lift(self.deciles, self.lorenz, self.metrics["gini"])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"deciles": json_columns(self.deciles)}

    def _tables(self) -> list[Table]:
        return [as_table(self.deciles, "by predicted rate")]

    def _chapters(self) -> list[Chapter]:
        caption = "Predicted and actual rates, in tenths of the exposure. They should agree."
        return [Chapter("Calibration", caption, self._tables()[0])]

    @cached_property
    def _influence(self) -> NumberInfluence:
        return NumberInfluence.of(self._outcomes.residuals, self.metrics)

    def _intervals(self) -> dict[str, Interval]:
        return number_intervals(self._outcomes.residuals, self._influence, self.metrics)

    def _means(self) -> dict[str, float]:
        means = _mean_values(self._outcomes.residuals)
        if self._rate is None:
            return means
        weight, exposure = self._outcomes.residuals.weight, self._outcomes.rates.negatives.sum()
        rates = {name: mean * weight / exposure for name, mean in means.items()}
        return rates | {"exposure": exposure}

    def _measures(self) -> dict[str, Any]:
        residuals, lorenz = self._outcomes.residuals, self.lorenz
        return {
            "mean_deviance": self._outcomes.deviance / residuals.weight,
            "d2": _deviance_explained(self._parts or [self]),
            "gini": 1 - 2 * np.trapezoid(lorenz["target"], lorenz["exposure"]),
            "rmse": np.sqrt(residuals.bins[3].sum() / residuals.weight),
            "mae": residuals.absolute / residuals.weight,
            **(self._means() if self._rate else {}),
        }


def has_exposure(model: Model) -> bool:
    """Under the log and cloglog links, exp(offset) multiplies a rate, just as an exposure does."""
    terms = model.terms
    return bool(terms.exposure or (terms.offset and model.link.name in ("log", "cloglog")))


def _deviance_explained(evaluations: Sequence[GlmEvaluation]) -> float:
    """D-squared of all their rows, against the one best model without features for them."""
    deviance = sum(each._outcomes.deviance for each in evaluations)
    nulls = [(each._family, each._outcomes.null) for each in evaluations]
    return float(1 - ratio(deviance, least_null_deviance(nulls)))


def _mean_values(residuals: Residuals) -> dict[str, float]:
    sums = {"actual": residuals.total, "predicted": residuals.bins[1].sum()}
    return {name: each / residuals.weight for name, each in sums.items()}
