"""Standard errors and measures of fit, from summaries alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import fdtrc

from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import Floats
from dlinear.stats.curves import ratio

PENALISED = "a penalty biases the estimates, so the usual intervals would not hold"
UNCONVERGED = "the fit is not at an optimum"
NO_FREEDOM = "there are no more rows than terms"
TOO_MANY_TERMS = "there are too many terms for a covariance matrix"


@dataclass(frozen=True)
class Uncertainty:
    """std_errors: (design columns, predictors)."""

    std_errors: Floats | None
    cov_type: str | None
    notes: tuple[str, ...] = ()

    @classmethod
    def absent(cls, reason: str) -> Self:
        return cls(None, None, (f"There are no standard errors: {reason}.",))

    @classmethod
    def of(cls, variances: Floats, coordinates: Coordinates, cov_type: str) -> Self:
        return cls(
            np.sqrt(np.where(coordinates.free & (variances >= 0), variances, np.nan)), cov_type
        )


def variances(coordinates: Coordinates, root: Floats, middle: Floats | None = None) -> Floats:
    """(columns, predictors): the diagonal of LL', or of the sandwich LL' middle LL'.

    `root` is L, on the free coefficients. It is moved to the data's own units before anything is
    squared, so that a column's offset costs the intercept's variance no digits.
    """
    moved = coordinates.unshifted(coordinates.unpack(root))
    left = moved if middle is None else moved @ (root.T @ middle @ root)
    return (left * moved).sum(axis=-1)


def small_sample_factor(cov_type: str, n_rows: float, rank: int) -> float:
    return float(ratio(n_rows, max(n_rows - rank, 0))) if cov_type == "HC1" else 1.0


def linear_statistics(
    residual_sum: float, total_sum: float, n_rows: int, rank: int | None, fit_intercept: bool
) -> dict[str, float]:
    """`rank` is None where it does not count the degrees of freedom, as under a penalty."""
    unexplained = float(ratio(residual_sum, total_sum))
    if rank is None:
        return {"r_squared": 1 - unexplained}
    df_model, df_resid = rank - fit_intercept, max(n_rows - rank, 0)
    variance = float(ratio(residual_sum, df_resid))
    f_statistic = float(ratio(total_sum - residual_sum, df_model * variance))
    return {
        "r_squared": 1 - unexplained,
        "adj_r_squared": 1 - unexplained * float(ratio(n_rows - fit_intercept, df_resid)),
        "residual_se": variance**0.5,
        "f_statistic": f_statistic,
        "f_p_value": float(fdtrc(df_model, df_resid, f_statistic)),
        "df_model": df_model,
        "df_resid": df_resid,
    }


def likelihood_statistics(
    loss: float, null_loss: float, weight: float, rank: int | None
) -> dict[str, float]:
    """The losses are means over `weight` rows, since weights are counts."""
    deviances = {"deviance": 2 * weight * loss, "null_deviance": 2 * weight * null_loss}
    if rank is None:
        return deviances
    freedom = weight - rank
    return deviances | {
        "aic": deviances["deviance"] + 2 * rank,
        "bic": deviances["deviance"] + np.log(weight) * rank,
        "df_resid": int(freedom) if freedom.is_integer() else freedom,
    }
