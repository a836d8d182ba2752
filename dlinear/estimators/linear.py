"""Linear regression, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import RegressorMixin

from dlinear.estimators.base import Estimator, Searching
from dlinear.estimators.parameters import GivenAlpha
from dlinear.fitting.options import LinearOptions
from dlinear.stats.arrays import Floats


class Regressor(RegressorMixin, Estimator):
    """An estimator of a number, with one linear predictor."""

    @property
    def coef_(self) -> Floats:
        """(terms,), in the data's own units."""
        return self._fitted.coefficients[1:, 0]

    @property
    def intercept_(self) -> float:
        return self._fitted.estimates.values[0][0]

    @property
    def effects_(self) -> dict[str, pd.Series]:
        """For each absorbed effect, its value by level. The first takes the intercept's part."""
        effects = self._fitted.effects
        return effects.series() if effects else {}


class _Linear(Regressor):
    options_type = LinearOptions

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R-squared. The arguments are `evaluate`'s."""
        return self._score("r2", X, y, sample_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(GivenAlpha, _Linear):
    """Least squares, ridge, lasso and elastic net, in one pass over the data.

    Parameters
    ----------
    formula
        Such as ``"log(fare) ~ ns(distance, df=4) + C(hour(pickup)) * borough"``, in place of
        `features`. The model then takes raw columns. With a left side, `y` is left out.
    features
        Column names. None is every column but the target and the weights.
    categorical
        Further columns to treat as categories. Text and dictionary columns always are.
    missing
        For a null or NaN: "error"; "drop" the row, whose prediction is null; or "fill" in the
        training mean or a level of its own. A missing target is never filled.
    unseen
        For a level not met in training: a "null" prediction, an "error", or the "reference".
        "auto" adds nothing for the level under a penalty, and is "null" without one.
    alpha, l1_ratio
        The mean loss is penalised by alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2).
    standardize
        Whether the penalty acts on numeric columns scaled by their standard deviation.
    fit_intercept
        Whether there is an intercept. It is never penalised.
    solver
        "auto" is "normal", followed by a "qr" pass only if that is needed for accuracy.
        "lbfgs" and "gradient_descent" take a pass for each step.
    tol, max_iter
        For the iterative solvers: the error that may remain in a term's effect, relative to the
        target's standard deviation; and the most steps.
    random_state
        Seeds every random choice.
    cov_type
        Standard errors: "classical", which is what "auto" gives, or "HC0" or "HC1" for one pass
        more.
    reuse
        A folder or URL for what a later fit can use. Least squares then reads only the files that
        are new or changed, and any other fit starts from the last answer.
    cluster
        One or two columns whose rows may be correlated. The errors are then clustered, for one
        pass more, and cross-validation keeps each cluster of the first column in one fold.
        Either can be a combination, such as "state:year".
    absorb
        Columns, or combinations such as "state:year", that get an effect for each level but no
        terms. In a formula they follow ``|``. Their values are in `effects_`.

    Examples
    --------
    >>> model = dl.LinearRegression(features=["dep_delay", "carrier"], missing="drop")
    >>> print(model.fit("flights/", "arr_delay").summary())
    """


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressionCV(Searching, _Linear):
    """`LinearRegression` with alpha chosen by cross-validation, still in one pass.

    Parameters
    ----------
    alphas
        The values to try, or how many. None is an automatic grid of 100.
    cv
        The number of folds, which are random whatever the order of the rows.

    The others are those of `LinearRegression`.

    Examples
    --------
    >>> dl.LinearRegressionCV(l1_ratio=1, missing="drop").fit("flights/", "arr_delay").alpha_
    """
