"""Linear combinations of a model's estimates: their variances, tests and intervals."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dlinear.errors import OptionError
from dlinear.results.covariance import Covariance
from dlinear.results.model import Model
from dlinear.stats.arrays import Bools, Floats

DEFAULT_LEVEL = 0.95


def stored_covariance(model: Model) -> Covariance:
    """Or an error that says why there is none."""
    if covariance := model.estimates.covariance:
        return covariance
    if model.fit.cov_type:
        raise OptionError(
            "The model comes from a version 1 file, which has no covariance matrix. Refit it."
        )
    reasons = [note for note in model.fit.notes if "no standard errors" in note]
    raise OptionError(" ".join(["The model has no covariance matrix.", *reasons]))


def with_covariance(by_predictor: np.ndarray) -> np.ndarray:
    """Of (predictors, terms), the entries that the covariance is of: not a first class's."""
    return by_predictor[int(len(by_predictor) > 1) :].ravel()


def lacks_error(model: Model) -> Bools:
    """For each estimate that the covariance is of, whether it has no standard error."""
    return with_covariance(np.isnan(np.array(model.estimates.std_errors, float)))


def is_unbounded(model: Model) -> Bools:
    """The estimates that leave whatever depends on them without a variance.

    Redundant terms are not among them: the data determines their combinations in its own rows.
    """
    is_redundant = np.zeros(model.coefficients.T.shape, bool)
    is_redundant[:, 0] = not model.fit_intercept
    for flag, places in model.estimates.flags.items():
        for place in places if flag != "separated" else ():
            is_redundant[place] = True
    return lacks_error(model) & ~with_covariance(is_redundant)


def centred_rows(model: Model, rows: Floats) -> Floats:
    """Rows (n, estimates) as they apply to `Covariance.centred`."""
    centre = np.array(stored_covariance(model).centre)
    by_predictor = rows.reshape(len(rows), rows.shape[1] // len(centre), len(centre))
    return (by_predictor - by_predictor[:, :, :1] * centre).reshape(rows.shape)


def variances(model: Model, rows: Floats) -> Floats:
    """Of each row's combination of the estimates, or NaN where it has none.

    rows: (n, terms). With more than two classes, the terms of each class but the first, in turn.
    """
    centred = centred_rows(model, rows)
    variance = np.einsum("ij,ij->i", centred @ stored_covariance(model).centred(), centred)
    return np.where(rows[:, is_unbounded(model)].any(axis=1), np.nan, np.maximum(variance, 0))


def standard_errors_to(level: float, model: Model) -> float:
    """How many lie on each side of an estimate, in an interval of this level."""
    tail, freedom = (1 + level) / 2, model.fit.df_tests
    return float(ndtri(tail) if freedom is None else stdtrit(freedom, tail))


def with_tests(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Each `estimate` and `std_error`, with its t or z test and its interval."""
    statistic, freedom = table["estimate"] / table["std_error"], model.fit.df_tests
    tail = ndtr(-statistic.abs()) if freedom is None else stdtr(freedom, -statistic.abs())
    margin = standard_errors_to(DEFAULT_LEVEL, model) * table["std_error"]
    return table.assign(
        statistic=statistic,
        p_value=2 * tail,
        ci_low=table["estimate"] - margin,
        ci_high=table["estimate"] + margin,
    )
