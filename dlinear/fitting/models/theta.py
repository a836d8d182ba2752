"""The negative binomial's theta, by maximum likelihood.

Theta and the coefficients are orthogonal in expectation, so alternating between them converges
in a few rounds, as in R's `glm.nb`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from dlinear.fitting.design import Design
from dlinear.stats.arrays import Floats
from dlinear.stats.families.distributions import NegativeBinomial
from dlinear.stats.summaries.derivatives import predictor_of
from dlinear.stats.summaries.inference import ThetaScore

# At the largest theta, times the mean count, the variance is Poisson's to five digits.
_SMALLEST, _LARGEST = 1e-8, 1e5


def largest_theta(design: Design) -> float:
    return _LARGEST * max(float(design.gram.mean[-1]), 1.0)


def next_theta(
    design: Design, family: NegativeBinomial, shift: Floats, coefficients: Floats
) -> float:
    """The root of theta's score at these coefficients, or nearly.

    One pass gives the score s at the present theta t. The sample's score r then stands in for the
    rest of the curve: s(t) + r(u) - r(t) = 0.
    """

    def exact(log_theta: float) -> float:
        summarise = partial(
            ThetaScore.of, family=family, coefficients=coefficients, theta=np.exp(log_theta)
        )
        return design.rows.summarise("theta", shift, summarise).score

    start, score = float(np.log(family.theta)), exact
    if (rows := design.rows.sample(shift)) is not None:
        mean = family.mean(predictor_of(rows, coefficients))[:, 0]

        def sampled(log_theta: float) -> float:
            return ThetaScore.of_means(rows.target, mean, rows.weight, np.exp(log_theta)).score

        correction = exact(start) - sampled(start)

        def score(log_theta: float) -> float:
            # The score falls as 1 / theta, and so must its correction.
            return sampled(log_theta) + correction * min(np.exp(start - log_theta), 1.0)

    found = _root(score, start, np.log(_SMALLEST), np.log(largest_theta(design)))
    return float(np.exp(found))


def _root(score: Callable[[float], float], start: float, low: float, high: float) -> float:
    """The maximum that is reached by going uphill from `start`, or the bound that is."""
    sign, reach = np.sign(score(start)), 0.1
    while sign:
        end = float(np.clip(start + sign * reach, low, high))
        if np.sign(score(end)) != sign:
            return brentq(score, start, end, xtol=1e-11)
        if end in (low, high):
            return end
        start, reach = end, 3 * reach
    return start
