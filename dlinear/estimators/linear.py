"""Linear regression, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from sklearn.base import RegressorMixin

from dlinear.docstrings import documented
from dlinear.estimators.base import Estimator, Searching
from dlinear.estimators.parameters import GivenAlpha
from dlinear.fitting.options import LinearOptions
from dlinear.stats.arrays import Floats


class Regressor(RegressorMixin, Estimator):
    """An estimator of a number, with one linear predictor."""

    @property
    def coef_(self) -> Floats:
        """ndarray of shape (n_terms,): The coefficient of each of `terms_`, in the data's units."""
        return self._slopes[:, 0]

    @property
    def intercept_(self) -> float:
        """float: The intercept. It is 0 if the model has none, or if it absorbs effects."""
        return self._fitted.estimates.values[0][0]

    @property
    def effects_(self) -> dict[str, pd.Series]:
        """dict of str to pandas.Series: The values of each absorbed effect, by level.

        It is empty if there are none. The first effect includes the intercept.
        """
        effects = self._fitted.effects
        return effects.series() if effects else {}


class _Linear(Regressor):
    """What the estimators of least squares share.

    Parameters
    ----------
    solver : {"auto", "normal", "qr", "lbfgs", "gradient_descent"}, default="auto"
        How the optimum is found. All of them reach the same one.

        - "normal" solves the normal equations, or the lasso, from the sums of one pass.
        - "qr" refines that answer by a QR decomposition, in a second pass.
        - "lbfgs" and "gradient_descent" use only gradients, and take a pass for each step.
        - "auto" is "normal", followed by "qr" only where accuracy needs it. Past 4,000 levels it
          eliminates the column that has the most, or else uses "lbfgs".
    """

    _options_type = LinearOptions

    @documented(Estimator.evaluate)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute R-squared, the share of the target's variance that the model explains.

        Rows that cannot be scored are left out, with a warning.

        Returns
        -------
        float
            1 is a perfect fit, and 0 is no better than the mean of these rows.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> round(dl.LinearRegression().fit(rows, "y").score(rows, "y"), 3)
        0.98
        """
        return self._score("r2", X, y, sample_weight)


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegression(GivenAlpha, _Linear):
    """Least squares, ridge, the lasso and the elastic net, on data of any size.

    The fit is exact, and usually takes one pass over the data. Its loss is half the squared error.
    Without a penalty, it has standard errors, tests and intervals, as R's ``lm`` does.

    See Also
    --------
    LinearRegressionCV : The same model, with `alpha` chosen by cross-validation.
    GLM : Models of counts, costs and rates.
    fit_by : One model for each group of rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> homes = pd.DataFrame({
    ...     "area": [50, 60, 80, 100, 120, 140],
    ...     "zone": ["east", "west", "east", "west", "east", "west"],
    ...     "price": [150, 200, 220, 290, 300, 380],
    ... })
    >>> model = dl.LinearRegression().fit(homes, "price")
    >>> model.terms_
    ['area', 'zone[west]']
    >>> model.coef_.round(2)
    array([ 2.2, 30. ])
    >>> model.predict(pd.DataFrame({"area": [90], "zone": ["west"]})).round(1)
    array([268.])

    A formula makes terms from the raw columns, and a path takes the place of a DataFrame:

    >>> homes.to_parquet("homes.parquet")
    >>> model = dl.LinearRegression(formula="log(price) ~ log(area) + zone").fit("homes.parquet")
    >>> model.summary().table.round(3)
                estimate  std_error  statistic  p_value  ci_low  ci_high
    term
    Intercept      1.993      0.065     30.601    0.000   1.786    2.201
    log(area)      0.774      0.015     52.163    0.000   0.727    0.821
    zone[west]     0.122      0.011     11.287    0.001   0.088    0.157
    """


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressionCV(Searching, _Linear):
    """Ridge, the lasso or the elastic net, with `alpha` chosen by cross-validation.

    The fit keeps the cross-products of each fold, so all the folds, all the alphas and the final
    model take one pass over the data. Past 4,000 levels the penalty must be a ridge, and more
    passes are needed if the levels are not mostly in one column.

    See Also
    --------
    LinearRegression : The same model, for a given `alpha`.

    Examples
    --------
    >>> import numpy as np
    >>> import dlinear as dl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = 2 * X[:, 0] + rng.normal(size=200)
    >>> lasso = dl.LinearRegressionCV(l1_ratio=1, alphas=[10, 1, 0.1]).fit(X, y)
    >>> lasso.alpha_
    0.1
    >>> lasso.path_[["alpha", "n_nonzero"]]
       alpha  n_nonzero
    0   10.0          0
    1    1.0          1
    2    0.1          1
    """
