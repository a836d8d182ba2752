"""Variance inflation factors, from the correlations of a model's estimates."""

import numpy as np
import pandas as pd
from scipy.linalg import LinAlgError, cho_solve, cholesky

from dlinear.errors import OptionError
from dlinear.model.combinations import is_unbounded, stored_covariance
from dlinear.model.model import Model
from dlinear.stats.arrays import Floats


def why_no_inflation(model: Model) -> str | None:
    if len(model.estimates.values) > 1:
        return "`vif` applies to two classes, and not to more. Fit one class against the rest."
    if model.fit.cov_type is None:
        return "`vif` needs standard errors, and the summary says why there are none."
    if model.fit.penalties or model.estimates.omitted or "bound" in model.estimates.flags:
        return "`vif` does not apply beside smooths, random effects or constraints that bind."
    is_classical = model.fit.cov_type == "classical" and model.estimates.covariance
    if not (model.estimates.unscaled or is_classical):
        return "`vif` needs the inverse of X'WX. If the file is of an earlier version, refit it."
    return None


def inflation(model: Model) -> pd.DataFrame:
    """By feature, Fox and Monette's generalised `vif`, and its number of terms as `df`.

    With R the correlations in the inverse of X'WX, the intercept left out, it is the determinant
    of the feature's block of R, times that of its block of R's inverse.
    """
    if reason := why_no_inflation(model):
        raise OptionError(reason)
    unscaled = model.estimates.unscaled
    matrix = (unscaled or stored_covariance(model)).centred()
    # Of dependent terms the matrix holds a basis, and has zeros for the rest.
    kept = np.flatnonzero(matrix.diagonal()[1:] > 0) + 1
    scale = np.sqrt(matrix.diagonal()[kept])
    correlation = matrix[np.ix_(kept, kept)] / np.outer(scale, scale)
    # Along a separated direction the matrix is arbitrary, and that reaches all of its inverse.
    is_separated = model.has_flag("separated").any() or (not unscaled and is_unbounded(model).any())
    inverse = None if is_separated else _inverse(correlation)
    is_explained, is_constant = model.has_flag("dependent", "absorbed"), model.has_flag("constant")
    found = {}
    for feature, run in zip(model.terms.features, model.terms.placement().features, strict=True):
        own = slice(*np.searchsorted(kept, [run.start, run.stop]))
        if is_explained[0, run].any():
            value = np.inf
        elif inverse is None or is_constant[0, run].all():
            value = np.nan
        else:
            logs = [np.linalg.slogdet(each[own, own])[1] for each in (correlation, inverse)]
            with np.errstate(over="ignore"):
                value = np.exp(sum(logs))
        found[feature.name] = value, run.stop - run.start
    return pd.DataFrame.from_dict(found, "index", columns=["vif", "df"]).rename_axis("feature")


def _inverse(correlation: Floats) -> Floats | None:
    """None if rounding has left it singular."""
    try:
        return cho_solve((cholesky(correlation), False), np.eye(len(correlation)))
    except LinAlgError:
        return None
