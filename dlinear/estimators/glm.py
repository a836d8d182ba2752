"""Generalised linear models, as scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any

from dlinear.estimators.base import Searching
from dlinear.estimators.linear import Regressor
from dlinear.estimators.parameters import Distribution, GivenAlpha
from dlinear.fitting.options import GlmOptions


class _Glm(Distribution, Regressor):
    options_type = GlmOptions

    @property
    def theta_(self) -> float:
        """The negative binomial's theta, as given or as estimated."""
        distribution = self._fitted.distribution
        if distribution is None or distribution.theta is None:
            raise AttributeError("Only a negative binomial model has a theta.")
        return distribution.theta

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """D-squared: the share of the deviance explained. The arguments are `evaluate`'s."""
        return self._score("d2", X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class GLM(GivenAlpha, _Glm):
    """A generalised linear model of counts, costs or rates, with the results of R's `glm`.

    Parameters
    ----------
    family
        "poisson", "quasipoisson", "negative_binomial", "gamma", "tweedie", "binomial" or
        "gaussian". A binomial target is a proportion, and its weight is the number of trials.
    link
        None is "log", except "logit" for binomial and "identity" for Gaussian. Also "probit",
        "cloglog" and "inverse", where they suit the family.
    power
        Tweedie's, between 1 and 2. None is 1.5.
    theta
        The negative binomial's, with variance mu + mu**2 / theta. None estimates it.
    offset, exposure
        Column names. The offset, or the exposure's logarithm, is added to the linear predictor,
        in predictions too.
    solver
        "auto" is "newton". "lbfgs" and "gradient_descent" take a pass for each step.
    cov_type
        "auto" is classical, or HC0 where a Poisson or binomial target is not whole counts.
    absorb
        For the Poisson and quasi-Poisson families with the log link.

    The others are those of `LinearRegression`.

    Examples
    --------
    >>> model = dl.GLM(family="poisson", formula="claims ~ age + C(district)", exposure="years")
    >>> model.fit("policies/").summary().rate_ratios
    """


@dataclass(kw_only=True, eq=False, repr=False)
class GLMCV(Searching, _Glm):
    """`GLM` with alpha chosen by cross-validation. Folds and alphas share passes.

    Parameters
    ----------
    alphas
        The values to try, or how many. None is an automatic grid of 20.
    cv
        The number of folds, which are random whatever the order of the rows.

    The others are those of `GLM`.

    Examples
    --------
    >>> dl.GLMCV(family="tweedie", l1_ratio=1).fit("policies/", "cost").alpha_
    """
