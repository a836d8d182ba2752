"""The families of generalised linear models: a variance function and a link."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from math import inf, lgamma, log, pi
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dlinear.errors import OptionError
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.families.base import Family
from dlinear.stats.families.links import LINKS, Link, Logit, ProbabilityLink

_LOGIT = Logit()
_TINY = float(np.finfo(float).tiny)
# The relative step at which a central difference keeps the most digits, about ten.
_STEP = 1e-5
# Under a log link a mean is kept above this, so that its square is still a normal float.
_LEAST_MEAN = 1e-100
# The true Hessian is used once it is at least this share of the absolute one, in every direction.
_LEAST_CURVATURE, _RIDGE = 0.01, 1e-10

# Every subclass of `ExponentialFamily`, by its name.
FAMILIES: dict[str, type["ExponentialFamily"]] = {}


class Support(NamedTuple):
    """The targets lie from `low` to `high`, and the means strictly between."""

    low: float = -inf
    high: float = inf
    has_ends: bool = True

    def excludes(self, target: Floats) -> Bools:
        """False for NaN."""
        if self.has_ends:
            return (target < self.low) | (target > self.high)
        return (target <= self.low) | (target >= self.high)

    def inside(self, mean: Floats) -> Bools:
        return (mean > self.low) & (mean < self.high)

    def __str__(self) -> str:
        if self.high < inf:
            return f"from {self.low:g} to {self.high:g}"
        return f"{self.low:g} or more" if self.has_ends else f"above {self.low:g}"


class Totals(NamedTuple):
    """What a log-likelihood at the optimum needs. constant: the sum of `likelihood_constant`."""

    deviance: float
    constant: float
    n_rows: int
    weight: float


@dataclass(frozen=True)
class ExponentialFamily(Family):
    """A target with mean m = link.mean(e) and variance dispersion * V(m) / weight.

    A subclass needs only `variance` and `unit_deviance`. The loss is half the unit deviance, and
    its derivatives by e follow from V:

        residual    = (m - y) m' / V
        information = m'**2 / V
        curvature   = information + residual * (m'' / m' - m' V' / V)

    Under a link in `convex_links`, the curvature is never negative. Under any other, Newton's
    method uses its absolute value until the Hessian is positive definite.

    Examples
    --------
    >>> class InverseGaussian(ExponentialFamily):
    ...     name, support = "inverse_gaussian", Support(0, has_ends=False)
    ...     def variance(self, mean):
    ...         return mean**3
    ...     def unit_deviance(self, target, mean):
    ...         return (target - mean) ** 2 / (target * mean**2)
    >>> dl.GLM(family="inverse_gaussian").fit("claims/", "cost")
    """

    link: Link = LINKS["log"]

    name: ClassVar[str]
    support: ClassVar[Support] = Support()
    suitable_links: ClassVar[tuple[str, ...]] = ("log", "identity", "inverse")
    convex_links: ClassVar[tuple[str, ...]] = ()
    canonical_link: ClassVar[str | None] = None
    has_dispersion: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FAMILIES[cls.name] = cls

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """V(m)."""

    @abstractmethod
    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        """Twice the integral of (y - t) / V(t), for t from m to y."""

    def variance_slope(self, mean: Floats) -> Floats:
        """V'(m) / V(m). By default, a central difference."""
        above, below = (self.variance(mean * (1 + sign * _STEP)) for sign in (1, -1))
        return np.log(above / below) / (2 * _STEP * mean)

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        """The part of the rows' log-likelihood that depends on no coefficient."""
        return 0.0

    def log_likelihood(self, totals: Totals) -> float | None:
        """None where there is none."""
        return None

    def is_count(self, target: Floats, weight: Floats) -> bool:
        """Whether the rows are as a dispersion of 1 assumes."""
        return True

    @property
    def converges_quadratically(self) -> bool:
        return self.link.is_logarithmic and self.link.name in self.convex_links

    @property
    def curvature_is_information(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def has_unit_information(self) -> bool:
        """Whether every row's information is 1, so that their sum is the Gram matrix."""
        return False

    def mean(self, predictor: Floats) -> Floats:
        return self.link.mean(predictor)

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        mean = self._mean(predictor)
        if not self._is_in_range(mean):
            return np.full(len(target), inf), np.zeros_like(predictor)
        residual = mean - target
        if not (self.link.name == self.canonical_link == "log"):
            residual *= self.link.derivatives(predictor[:, 0], mean)[0] / self.variance(mean)
        return self.unit_deviance(target, mean) / 2, residual[:, None]

    def information(self, predictor: Floats) -> Floats:
        """The expected curvature, (n,)."""
        mean = self._mean(predictor)
        if not self._is_in_range(mean):
            return np.zeros(len(mean))
        slope = self.link.derivatives(predictor[:, 0], mean)[0]
        return slope / self.variance(mean) * slope

    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        information = self.information(predictor)
        if self.curvature_is_information:
            return [information]
        observed = information + residual[:, 0] * self._residual_factor(predictor)
        if self.link.name in self.convex_links:
            return [np.maximum(observed, 0.0)]
        return [np.abs(observed), np.abs(observed) - observed]

    def assemble(self, matrices: Iterable[Floats]) -> Floats:
        absolute, *excess = matrices
        if not excess:
            return absolute
        # The ridge is for dependent columns, on which both matrices are zero.
        ridge = _RIDGE * np.diag(absolute.diagonal() + _TINY)
        try:
            np.linalg.cholesky((1 - _LEAST_CURVATURE) * absolute - excess[0] + ridge)
        except np.linalg.LinAlgError:
            return absolute
        return absolute - excess[0]

    def pearson(self, target: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """(y - m)**2 / V(m), and its derivative by the predictor."""
        mean = self._mean(predictor)
        scaled = (mean - target) / self.variance(mean)
        squares, slope = scaled * (mean - target), self.link.derivatives(predictor[:, 0], mean)[0]
        return squares, slope * (2 * scaled - squares * self.variance_slope(mean))

    def _residual_factor(self, predictor: Floats) -> Floats | float:
        """m'' / m' - m' V' / V."""
        mean = self._mean(predictor)
        if not self._is_in_range(mean):
            return 0.0
        slope, bend = self.link.derivatives(predictor[:, 0], mean)
        return bend - slope * self.variance_slope(mean)

    def _is_in_range(self, mean: Floats) -> bool:
        return self.link.is_logarithmic or bool(self.support.inside(mean).all())

    def _mean(self, predictor: Floats) -> Floats:
        mean = self.link.mean(predictor[:, 0])
        return np.maximum(mean, _LEAST_MEAN, out=mean) if self.link.is_logarithmic else mean

    @property
    def has_sides(self) -> bool:
        """Whether some targets are fitted best by an infinite predictor."""
        return self.link.is_logarithmic and self.support.has_ends

    def side(self, target: np.ndarray) -> Floats:
        if not self.has_sides:
            return super().side(target)
        return 1.0 * (target >= self.support.high) - (target <= max(self.support.low, 0.0))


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
        y, w = target[target > 0], weight[target > 0]
        return float(w @ (y * np.log(y) - y - _log_gamma(y + 1)))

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
    suitable_links = convex_links = ("logit", "probit", "cloglog")

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, target: Floats, mean: Floats) -> Floats:
        return 2 * self.loss_and_residual(target, self.link.predictor(mean)[:, None])[0]

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        success, failure, density = self.link.logarithms(predictor[:, 0])
        rest = 1 - target
        loss = _x_log_y(target, target) + _x_log_y(rest, rest) - target * success - rest * failure
        residual = rest * np.exp(density - failure) - target * np.exp(density - success)
        return loss, residual[:, None]

    def information(self, predictor: Floats) -> Floats:
        success, failure, density = self.link.logarithms(predictor[:, 0])
        return np.exp(2 * density - success - failure)

    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        success, failure, density = self.link.logarithms(predictor[:, 0])
        a, b = np.exp(density - success), np.exp(density - failure)
        bend = self.link.bend(predictor[:, 0])
        return [np.maximum(target * a * (a - bend) + (1 - target) * b * (b + bend), 0.0)]

    def likelihood_constant(self, target: Floats, weight: Floats) -> float:
        mixed = (target > 0) & (target < 1)
        y, n = target[mixed], weight[mixed]
        choices = _log_gamma(n + 1) - _log_gamma(n * y + 1) - _log_gamma(n * (1 - y) + 1)
        return float(choices.sum() + n @ (y * np.log(y) + (1 - y) * np.log1p(-y)))

    def log_likelihood(self, totals: Totals) -> float | None:
        return totals.constant - totals.deviance / 2

    def is_count(self, target: Floats, weight: Floats) -> bool:
        return _are_whole(weight * target) and _are_whole(weight)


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
    return x * np.log(np.maximum(y, _TINY))


def _log_gamma(values: Floats) -> Floats:
    from scipy.special import gammaln

    return gammaln(values)


def _are_whole(values: Floats) -> bool:
    """To R's tolerance, which lets a proportion be rounded to a few digits."""
    return bool((np.abs(values - np.rint(values)) <= 1e-3).all())
