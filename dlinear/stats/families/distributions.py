"""The exponential families that `GLM` has by name."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from math import lgamma, log, pi
from typing import Any

import numpy as np

from dlinear.errors import OptionError
from dlinear.stats.arrays import Floats
from dlinear.stats.families.exponential import FAMILIES, TINY, ExponentialFamily, Support, Totals
from dlinear.stats.families.links import LINKS, Link, Logit, ProbabilityLink

_LOGIT = Logit()


@dataclass(frozen=True)
class Gaussian(ExponentialFamily):
    """V = 1."""

    link: Link = LINKS["identity"]

    name, canonical_link, convex_links = "gaussian", "identity", ("identity",)

    @property
    def converges_quadratically(self) -> bool:
        return self.link.name == "identity"

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def variance_slope(self, mean: Floats) -> Floats:
        return np.zeros_like(mean)

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        return (target - mean) ** 2

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        return float(np.log(weight).sum()) / 2

    def log_likelihood(self, totals: Totals) -> float | None:
        n, deviance = totals.n_rows, totals.deviance
        return totals.constant - n * (log(2 * pi * deviance / n) + 1) / 2 if deviance > 0 else None


class PowerVariance(ExponentialFamily):
    """V = m**p. Under a log link, the information is exp((2 - p) e), and the curvature is that
    plus (1 - p) times the residual."""

    @property
    @abstractmethod
    def p(self) -> float: ...

    @property
    def has_unit_information(self) -> bool:
        return self.p == 2 and self.link.name == "log"

    def variance(self, mean: Floats) -> Floats:
        # NumPy is far quicker at the powers 0, 0.5 and 1 than at 1.5.
        return mean if self.p == 1 else mean * mean ** (self.p - 1)

    def variance_slope(self, mean: Floats) -> Floats:
        return self.p / mean

    def information(self, predictor: Floats) -> Floats:
        if self.link.name != "log":
            return super().information(predictor)
        return np.ones(len(predictor)) if self.p == 2 else self._mean((2 - self.p) * predictor)

    def _residual_factor(self, predictor: Floats) -> Floats | float:
        return 1 - self.p if self.link.name == "log" else super()._residual_factor(predictor)


@dataclass(frozen=True)
class QuasiPoisson(PowerVariance):
    """V = m."""

    name, p, support, canonical_link = "quasipoisson", 1, Support(0), "log"
    suitable_links = convex_links = ("log", "identity")

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        return 2 * (_x_log_y(target, target / mean) + (mean - target))


@dataclass(frozen=True)
class Poisson(QuasiPoisson):
    """V = m, with a dispersion of 1."""

    name, has_dispersion = "poisson", False

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        from scipy.special import gammaln

        y, w = target[target > 0], weight[target > 0]
        return float(w @ (y * np.log(y) - y - gammaln(y + 1)))

    def log_likelihood(self, totals: Totals) -> float | None:
        return totals.constant - totals.deviance / 2

    def is_count(self, target: Floats, weight: Floats) -> bool:
        return _are_whole(target)


@dataclass(frozen=True)
class NegativeBinomial(ExponentialFamily):
    """V = m + m**2 / theta."""

    theta: float = 1.0

    name, support, has_dispersion = "negative_binomial", Support(0), False
    suitable_links, convex_links = ("log", "identity"), ("log",)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 + mean / self.theta)

    def variance_slope(self, mean: Floats) -> Floats:
        return 1 / mean + 1 / (self.theta + mean)

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        growth = np.log1p(target / self.theta) - np.log1p(mean / self.theta)
        return 2 * (_x_log_y(target, target / mean) - (target + self.theta) * growth)

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        from scipy.special import betaln

        y, w, theta = target[target > 0], weight[target > 0], self.theta
        choices = -betaln(y, theta) - np.log(y)
        return float(w @ (choices - y * np.log1p(theta / y) - theta * np.log1p(y / theta)))

    def log_likelihood(self, totals: Totals) -> float | None:
        return totals.constant - totals.deviance / 2


@dataclass(frozen=True)
class Gamma(PowerVariance):
    """V = m**2."""

    name, p, support, canonical_link = "gamma", 2, Support(0, has_ends=False), "inverse"
    convex_links = ("log", "inverse")

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        ratio = target / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        return -float(weight @ np.log(target))

    def log_likelihood(self, totals: Totals) -> float | None:
        """As in R, at the shape weight / deviance."""
        if totals.deviance <= 0:
            return None
        shape = totals.weight / totals.deviance
        return totals.constant + totals.weight * (shape * (log(shape) - 1) - lgamma(shape) - 0.5)


@dataclass(frozen=True)
class Tweedie(PowerVariance):
    """V = m**power, for a power between 1 and 2."""

    power: float = 1.5

    name, support = "tweedie", Support(0)
    suitable_links, convex_links = ("log", "identity"), ("log",)

    @property
    def p(self) -> float:
        return self.power

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        a, b = 1 - self.power, 2 - self.power
        return 2 * (target**b / (a * b) + (mean / b - target / a) / mean**-a)


@dataclass(frozen=True)
class Binomial(ExponentialFamily):
    """V = m (1 - m). The target is a proportion, and its weight is the number of trials.

    With the hazards a = F' / F and b = F' / (1 - F), the residual is (1 - y) b - y a and the
    information is a b. Unlike the general formulas, these hold where m rounds to 1.
    """

    link: ProbabilityLink = _LOGIT

    name, support, canonical_link, has_dispersion = "binomial", Support(0, 1), "logit", False
    suitable_links = convex_links = ("logit", "probit", "cloglog", "log", "identity")

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        return 2 * self.loss_and_residual(target, self.link.predictor(mean)[:, None])[0]

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        if self._passes_an_edge(predictor):
            return self._where_inside(target, predictor)
        success, failure, density = self.link.logarithms(predictor[:, 0])
        rest = 1 - target
        loss = _x_log_y(target, target) + _x_log_y(rest, rest) - target * success - rest * failure
        residual = rest * np.exp(density - failure) - target * np.exp(density - success)
        return loss, residual[:, None]

    def information(self, predictor: Floats) -> Floats:
        if self._passes_an_edge(predictor):
            return np.zeros(len(predictor))
        success, failure, density = self.link.logarithms(predictor[:, 0])
        return np.exp(2 * density - success - failure)

    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        if self._passes_an_edge(predictor):
            return [np.zeros(len(predictor))]
        success, failure, density = self.link.logarithms(predictor[:, 0])
        a, b = np.exp(density - success), np.exp(density - failure)
        bend = self.link.bend(predictor[:, 0])
        return [np.maximum(target * a * (a - bend) + (1 - target) * b * (b + bend), 0.0)]

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        from scipy.special import gammaln

        mixed = (target > 0) & (target < 1)
        y, n = target[mixed], weight[mixed]
        choices = gammaln(n + 1) - gammaln(n * y + 1) - gammaln(n * (1 - y) + 1)
        return float(choices.sum() + n @ (y * np.log(y) + (1 - y) * np.log1p(-y)))

    def log_likelihood(self, totals: Totals) -> float | None:
        return totals.constant - totals.deviance / 2

    def is_count(self, target: Floats, weight: Floats) -> bool:
        return _are_whole(weight * target) and _are_whole(weight)

    def _passes_an_edge(self, predictor: Floats) -> bool:
        return bool(self.edges) and not self._is_in_range(self._mean(predictor))


def family_named(name: str, link: str | None, **shapes: float | None) -> ExponentialFamily:
    """A link or a shape, such as `power`, that is None takes the family's default."""
    if name not in FAMILIES:
        near = get_close_matches(name.lower(), FAMILIES, n=1)
        advice = f"Did you mean {near[0]!r}?" if near else f"There are {', '.join(FAMILIES)}."
        raise OptionError(f"family={name!r} is not known. {advice}")
    kind = FAMILIES[name]
    given: dict[str, Any] = {shape: value for shape, value in shapes.items() if value is not None}
    for shape in (shape for shape in given if not hasattr(kind, shape)):
        owner = next(other for other, each in FAMILIES.items() if hasattr(each, shape))
        raise OptionError(f"`{shape}` applies to the {owner} family only. Leave it out.")
    if link is not None and link not in kind.suitable_links:
        raise OptionError(
            f"link={link!r} does not suit the {name} family. Choose one of "
            f"{', '.join(kind.suitable_links)}."
        )
    return kind(LINKS[link] if link else kind.link, **given)


def _x_log_y(x: Floats, y: Floats) -> Floats:
    """Zero where x is."""
    return x * np.log(np.maximum(y, TINY))


def _are_whole(values: Floats) -> bool:
    """To R's tolerance, which lets a proportion be rounded to a few digits. An amount in small
    units is not a count of zero."""
    nearest = np.rint(values)
    return bool((np.abs(values - nearest) <= 1e-3 * (nearest != 0)).all())
