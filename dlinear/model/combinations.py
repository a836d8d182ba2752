"""Linear combinations of a model's estimates: their variances, tests and intervals."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dlinear.errors import OptionError
from dlinear.model.covariance import Covariance
from dlinear.model.model import Model
from dlinear.stats.arrays import Bools, Floats

DEFAULT_LEVEL = 0.95


def stored_covariance(model: Model) -> Covariance:
    """The model's covariance. If it has none, the error says why."""
    if covariance := model.estimates.covariance:
        return covariance
    if model.fit.cov_type:
        raise OptionError(
            "The model comes from a version 1 file, which has no covariance matrix. Refit it."
        )
    reasons = [note for note in model.fit.notes if "no standard errors" in note]
    raise OptionError(" ".join(["The model has no covariance matrix.", *reasons]))


def in_covariance_order(by_predictor: np.ndarray) -> np.ndarray:
    """Flatten (predictors, terms) to match the covariance, which omits the reference class."""
    return by_predictor[int(len(by_predictor) > 1) :].ravel()


def lacks_error(model: Model) -> Bools:
    """For each estimate in the covariance, whether it has no standard error."""
    return in_covariance_order(np.isnan(np.array(model.estimates.std_errors, float)))


def is_unbounded(model: Model) -> Bools:
    """For each estimate, whether any combination that uses it has no finite variance.

    That holds for a separated term. It does not hold for a constant, absorbed or dependent one,
    although that has no standard error either: the fitted values are still determined.
    """
    is_redundant = model.has_flag("constant", "absorbed", "dependent")
    is_redundant[:, 0] |= not model.fit_intercept
    return lacks_error(model) & ~in_covariance_order(is_redundant)


def centred_rows(model: Model, rows: Floats) -> Floats:
    """Centre rows (n, estimates) as `Covariance.centred` expects: z = x - x[0] * centre."""
    centre = np.array(stored_covariance(model).centre)
    by_predictor = rows.reshape(len(rows), rows.shape[1] // len(centre), len(centre))
    return (by_predictor - by_predictor[:, :, :1] * centre).reshape(rows.shape)


def variances(model: Model, rows: Floats) -> Floats:
    """The variance of x'b for each row x, or NaN where it is not finite.

    rows: (n, terms). With more than two classes, the terms of each class but the first, in turn.
    """
    centred = centred_rows(model, rows)
    variance = np.einsum("ij,ij->i", centred @ stored_covariance(model).centred(), centred)
    return np.where(rows[:, is_unbounded(model)].any(axis=1), np.nan, np.maximum(variance, 0))


def critical_value(level: float, model: Model) -> float:
    """The t or normal quantile for a two-sided interval of this level."""
    tail, freedom = (1 + level) / 2, model.fit.df_tests
    return float(ndtri(tail) if freedom is None else stdtrit(freedom, tail))


def with_tests(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Add a t or z test and a 95% interval to a table of `estimate` and `std_error`."""
    statistic, freedom = table["estimate"] / table["std_error"], model.fit.df_tests
    tail = ndtr(-statistic.abs()) if freedom is None else stdtr(freedom, -statistic.abs())
    margin = critical_value(DEFAULT_LEVEL, model) * table["std_error"]
    return table.assign(
        statistic=statistic,
        p_value=2 * tail,
        ci_low=table["estimate"] - margin,
        ci_high=table["estimate"] + margin,
    )
