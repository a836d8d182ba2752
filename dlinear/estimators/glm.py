"""Generalised linear models, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils import Tags

from dlinear.docstrings import documented
from dlinear.estimators.base import Estimator, Searching
from dlinear.estimators.linear import Regressor
from dlinear.estimators.parameters import GivenAlpha, GlmParameters
from dlinear.fitting.options import GlmOptions


class _Glm(GlmParameters, Regressor):
    _options_type = GlmOptions

    @property
    def theta_(self) -> float:
        """float: The negative binomial's theta, as given or estimated. Other families lack it."""
        distribution = self._fitted.distribution
        if distribution is None or distribution.theta is None:
            raise AttributeError("Only a negative binomial model has a theta.")
        return distribution.theta

    @documented(Estimator.evaluate)
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute D-squared, the share of the deviance that the model explains.

        Rows that cannot be scored are left out, with a warning.

        Returns
        -------
        float
            1 is a perfect fit, and 0 is no better than a model of these rows without features.

        Examples
        --------
        >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
        >>> round(dl.GLM(family="poisson").fit(rows, "y").score(rows, "y"), 3)
        0.96
        """
        return self._score("d2", X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class GLM(GivenAlpha, _Glm):
    """A generalised linear model of counts, costs or rates, on data of any size.

    The fit is by maximum likelihood, in a few passes over the data. Its loss is half the unit
    deviance. Without a penalty, its estimates and standard errors are those of R's ``glm``.

    See Also
    --------
    GLMCV : The same model, with `alpha` chosen by cross-validation.
    LogisticRegression : A model of class labels, with thresholds and rebalancing.
    fit_by : One model for each group of rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> policies = pd.DataFrame({
    ...     "district": ["rural", "rural", "urban", "urban"],
    ...     "years": [1, 3, 1, 3],
    ...     "claims": [1, 3, 5, 7],
    ... })
    >>> model = dl.GLM(family="poisson", formula="claims ~ district", exposure="years")
    >>> model.fit(policies).summary().rate_ratios.round(2)
                     estimate  ci_low  ci_high
    term
    Intercept             1.0    0.38     2.66
    district[urban]       3.0    0.97     9.30
    >>> model.predict(pd.DataFrame({"district": ["urban"], "years": [2]})).round(2)
    array([6.])
    """


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class GLMCV(Searching, _Glm):
    """A generalised linear model, with `alpha` chosen by cross-validation.

    Each pass over the data advances the fit of every fold and every alpha by one step. Past
    4,000 levels it advances a few alphas at a time, and the penalty must be a ridge.

    See Also
    --------
    GLM : The same model, for a given `alpha`.

    Examples
    --------
    >>> import numpy as np
    >>> import dlinear as dl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> counts = rng.poisson(np.exp(X[:, 0]))
    >>> model = dl.GLMCV(family="poisson", alphas=[10, 1, 0.01]).fit(X, counts)
    >>> model.alpha_
    0.01
    """
