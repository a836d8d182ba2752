"""Linear combinations of a model's estimates: their variances, tests and intervals."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dlinear.errors import OptionError
from dlinear.model.model import Model
from dlinear.model.packed import Covariance
from dlinear.model.scoring.intervals import Intervals, RowVariances
from dlinear.model.scoring.scorer import Scorer
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.quadratic import MOST_ROUNDING, rounding_in_forms

DEFAULT_LEVEL = 0.95


def stored_covariance(model: Model) -> Covariance:
    """The model's covariance. If it has none, the error says why."""
    if omitted := model.estimates.omitted:
        names = listing(model.terms.features[index].name for index in omitted)
        raise OptionError(
            f"This needs the covariance of every term, which is not formed for {names}, with so "
            "many levels. `curve` gives each column's own interval."
        )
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

    That holds for a separated term. It does not hold for a constant, absorbed, dependent or bound
    one, although that has no standard error either: the fitted values are still determined.
    """
    is_redundant = model.has_flag("constant", "absorbed", "dependent", "bound")
    is_redundant[:, 0] |= not model.fit_intercept
    return lacks_error(model) & ~in_covariance_order(is_redundant)


def centred_rows(model: Model, rows: Floats) -> Floats:
    """Centre rows (n, estimates) as `Covariance.centred` expects: z = x - x[0] * centre."""
    centre = np.array(stored_covariance(model).centre)
    by_predictor = rows.reshape(len(rows), rows.shape[1] // len(centre), len(centre))
    return (by_predictor - by_predictor[:, :, :1] * centre).reshape(rows.shape)


def variances(model: Model, rows: Floats, places: Ints | None = None) -> Floats:
    """The variance of x'b for each row x, or NaN where it is not known, or not finite.

    rows: (n, terms). With more than two classes, the terms of each class but the first, in turn.
    places: the positions among those of the columns of `rows`, if the other entries are zero.
    """
    if model.estimates.omitted:
        places = np.arange(rows.shape[1]) if places is None else places
        is_known, known = model.is_covered[places], model.is_covered.cumsum() - 1
        variance = variances(model.covered(), rows[:, is_known], known[places[is_known]])
        return np.where(rows[:, ~is_known].any(axis=1), np.nan, variance)
    if places is not None:
        given, rows = rows, np.zeros((len(rows), stored_covariance(model).size))
        rows[:, places] = given
    centred, matrix = centred_rows(model, rows), stored_covariance(model).centred()
    variance = np.einsum("ij,ij->i", centred @ matrix, centred)
    is_hidden = rounding_in_forms(centred, matrix) > MOST_ROUNDING * variance
    return np.where(is_hidden | rows[:, is_unbounded(model)].any(axis=1), np.nan, variance)


def row_variances(model: Model, covariance: Covariance, unbounded: Bools) -> RowVariances:
    """`variances` for the blocks of the model's scorer, under this covariance of the terms."""
    on_design = model.on_design
    return RowVariances(
        covariance=on_design(on_design(covariance.centred()).T),
        centre=on_design(np.array(covariance.centre)[:, None])[1 : 1 + len(model.terms.numeric), 0],
        is_unbounded=on_design(1.0 * unbounded[:, None])[:, 0] != 0,
    )


def critical_value(level: float, model: Model) -> float:
    """The t or normal quantile for a two-sided interval of this level."""
    tail, freedom = (1 + level) / 2, model.fit.df_tests
    return float(ndtri(tail) if freedom is None else stdtrit(freedom, tail))


def with_tests(table: pd.DataFrame, model: Model, level: float = DEFAULT_LEVEL) -> pd.DataFrame:
    """Add a t or z test and an interval to a table of `estimate` and `std_error`."""
    statistic, freedom = table["estimate"] / table["std_error"], model.fit.df_tests
    tail = ndtr(-statistic.abs()) if freedom is None else stdtr(freedom, -statistic.abs())
    margin = critical_value(level, model) * table["std_error"]
    return table.assign(
        statistic=statistic,
        p_value=2 * tail,
        ci_low=table["estimate"] - margin,
        ci_high=table["estimate"] + margin,
    )


def check_level(level: float) -> None:
    if not (isinstance(level, int | float) and 0 < level < 1):
        raise OptionError(f"level={level!r} is not valid: it must be between 0 and 1, such as 0.9.")


def check_interval(interval: str | None, level: float, kind: str) -> None:
    if interval not in (None, "confidence", "prediction"):
        raise OptionError(
            f"interval={interval!r} is not valid: it must be 'confidence' or 'prediction'."
        )
    check_level(level)
    if interval is None and level != DEFAULT_LEVEL:
        raise OptionError("`level` applies to an interval. Give `interval` too.")
    if interval == "prediction" and kind != "linear":
        raise OptionError(
            "interval='prediction' applies to linear regression only. Use interval='confidence'."
        )


def with_interval(model: Model, interval: str | None, level: float) -> Scorer:
    """The model's scorer, which also gives `lower` and `upper` unless `interval` is None."""
    check_interval(interval, level, model.kind)
    scorer = model.scorer()
    if interval is None:
        return scorer
    if model.classes and not scorer.is_binary:
        raise OptionError("`interval` applies to two classes, and not to more. Leave it out.")
    if model.effects:
        raise OptionError(
            "`interval` needs the covariance of the absorbed effects, which is never formed. Leave "
            "it out, or fit them as categorical features."
        )
    by_row = row_variances(model, stored_covariance(model), is_unbounded(model))
    intervals = Intervals(by_row, critical_value(level, model))
    if interval == "prediction":
        variance = float(model.fit.statistics["residual_se"] or 0) ** 2
        intervals = replace(intervals, residual_variance=variance, weight=model.weight)
    return replace(scorer, outputs=intervals)
