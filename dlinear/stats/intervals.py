"""95% intervals for an estimate with a standard error, and for shares."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from dlinear.stats.arrays import Floats, ratio

_Z = float(ndtri(0.975))


class Interval(NamedTuple):
    std_error: float
    low: float
    high: float

    @classmethod
    def normal(
        cls, estimate: float, std_error: float, least: float = -np.inf, most: float = np.inf
    ) -> Self:
        """Wald's, cut to the range that the estimate can have."""
        ends = np.clip([estimate - _Z * std_error, estimate + _Z * std_error], least, most)
        return cls(std_error, *ends)

    @classmethod
    def on_logarithm(cls, estimate: float, std_error: float) -> Self:
        """Wald's for the logarithm of the estimate, mapped back."""
        factor = np.exp(_Z * std_error / (estimate or 1.0))
        return cls(std_error, estimate / factor, estimate * factor)

    @classmethod
    def on_log_odds(cls, estimate: float, std_error: float) -> Self:
        """Wald's for the log odds of the estimate, mapped back."""
        if not 0 < estimate < 1:
            return cls.normal(estimate, std_error, 0.0, 1.0)
        margin = _Z * std_error / (estimate * (1 - estimate))
        return cls(std_error, *expit(logit(estimate) + np.array([-margin, margin])))

    @classmethod
    def on_arcsine(cls, estimate: float, std_error: float) -> Self:
        """Wald's for the arcsine of the estimate's square root, mapped back."""
        if not 0 < estimate < 1:
            return cls.normal(estimate, std_error, 0.0, 1.0)
        angle, slope = np.arcsin(np.sqrt(estimate)), 0.5 / np.sqrt(estimate * (1 - estimate))
        _, *ends = cls.normal(angle, std_error * slope, 0.0, np.pi / 2)
        return cls(std_error, *np.sin(ends) ** 2)

    @classmethod
    def wilson(cls, hits: Floats | float, totals: Floats | float) -> Self:
        """For the mean of independent shares, or for one share.

        Each share's distances to the ends of its own Wilson interval add in squares, as in
        Newcombe's interval for a difference.
        """
        share, n_shares = ratio(hits, totals), np.size(totals)
        spread = np.maximum(hits * (1 - share), 0.0)
        centre = (hits + _Z**2 / 2) / (totals + _Z**2)
        margin = _Z * np.sqrt(spread + _Z**2 / 4) / (totals + _Z**2)
        below = np.where(share == 0, 0.0, share - (centre - margin))
        above = np.where(share == 1, 0.0, centre + margin - share)
        std_error, down, up = (
            float(np.sqrt(np.sum(each**2))) / n_shares
            for each in (ratio(np.sqrt(spread), totals), below, above)
        )
        return cls(std_error, float(share.mean()) - down, float(share.mean()) + up)
