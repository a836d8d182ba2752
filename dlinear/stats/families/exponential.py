"""The family of a generalised linear model: a variance function and a link."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import ClassVar, NamedTuple

import numpy as np

from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.families.base import Family
from dlinear.stats.families.links import LINKS, Link

TINY = float(np.finfo(float).tiny)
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
        return self.link.is_logarithmic and self.link.name in self.convex_links and not self.edges

    @property
    def edges(self) -> list[float]:
        """The ends of the mean's range that a finite predictor can reach, and pass."""
        low, high = self.link.means
        return [end for end in (self.support.low, self.support.high) if low < end < high]

    @property
    def curvature_is_information(self) -> bool:
        return self.link.name == self.canonical_link

    @property
    def has_unit_information(self) -> bool:
        """Whether every row's information is 1, so that their sum is the Gram matrix."""
        return False

    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        mean = self._mean(predictor)
        if not self._is_in_range(mean):
            return self._where_inside(target, predictor)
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
        ridge = _RIDGE * np.diag(absolute.diagonal() + TINY)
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

    def _where_inside(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        """Only the rows whose means are out of range get an infinite loss. In a search, the others
        may belong to other models."""
        loss, residual = np.full(len(target), inf), np.zeros_like(predictor)
        inside = self.support.inside(self._mean(predictor))
        loss[inside], residual[inside] = self.loss_and_residual(target[inside], predictor[inside])
        return loss, residual

    def _is_in_range(self, mean: Floats) -> bool:
        is_safe = self.link.is_logarithmic and not self.edges
        return is_safe or bool(self.support.inside(mean).all())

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
        low, high = self.link.means
        return 1.0 * (target >= high) - (target <= low)
