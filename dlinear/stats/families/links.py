"""Links. Each maps a mean m to a linear predictor e and back, elementwise."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import inf, pi
from typing import ClassVar

import numpy as np

from dlinear.stats.arrays import Floats

# Bounds a predictor on a log scale, so that the cube of its exponential is still a normal float.
LARGEST_EXPONENT = 230.0


class Link(ABC):
    """is_logarithmic: whether the predictor has no units.
    means: the ends of the range that the mean covers, which no finite predictor reaches.
    strip: within this distance of the real line, the mean is analytic and of moderate size.
    """

    name: ClassVar[str]
    is_logarithmic: ClassVar[bool] = True
    means: ClassVar[tuple[float, float]] = (-inf, inf)
    strip: ClassVar[float] = 0.0

    @abstractmethod
    def predictor(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats: ...

    @abstractmethod
    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        """m'(e), and m''(e) / m'(e)."""


class ProbabilityLink(Link):
    """Its mean F(e) can be a probability. It works in logarithms, since 1 - F(e) rounds to 0 in
    the tail."""

    means = (0.0, 1.0)

    @abstractmethod
    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        """log F, log(1 - F) and log F'."""

    @abstractmethod
    def bend(self, predictor: Floats) -> Floats | float:
        """F'' / F'."""

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(invalid="ignore"):  # a row that cannot be scored is NaN
            return np.exp(self.logarithms(predictor)[0])

    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        return np.exp(self.logarithms(predictor)[2]), self.bend(predictor)


@dataclass(frozen=True)
class Identity(ProbabilityLink):
    name, is_logarithmic = "identity", False
    means, strip = (-inf, inf), inf

    def predictor(self, mean: Floats) -> Floats:
        return mean

    def mean(self, predictor: Floats) -> Floats:
        return predictor

    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        return np.ones_like(mean), 0.0

    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        return np.log(predictor), np.log1p(-predictor), np.zeros_like(predictor)

    def bend(self, predictor: Floats) -> float:
        return 0.0


@dataclass(frozen=True)
class Inverse(Link):
    """m = 1 / e."""

    name, is_logarithmic = "inverse", False

    def predictor(self, mean: Floats) -> Floats:
        return self.mean(mean)

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 1 / predictor

    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        return -(mean**2), -2 * mean


@dataclass(frozen=True)
class Log(ProbabilityLink):
    """m = exp(e)."""

    name, means, strip = "log", (0.0, inf), pi

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, predictor: Floats) -> Floats:
        return np.exp(np.minimum(predictor, LARGEST_EXPONENT))

    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        return mean, 1.0

    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        return predictor, np.log(-np.expm1(predictor)), predictor

    def bend(self, predictor: Floats) -> float:
        return 1.0


@dataclass(frozen=True)
class Logit(ProbabilityLink):
    """F(e) = 1 / (1 + exp(-e))."""

    name, strip = "logit", pi

    def predictor(self, mean: Floats) -> Floats:
        return np.log(mean) - np.log1p(-mean)

    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        shared = np.log1p(np.exp(-np.abs(predictor)))
        success, failure = np.minimum(predictor, 0) - shared, np.minimum(-predictor, 0) - shared
        return success, failure, success + failure

    def bend(self, predictor: Floats) -> Floats:
        return -np.tanh(predictor / 2)

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-predictor))

    def derivatives(self, predictor: Floats, mean: Floats) -> tuple[Floats, Floats | float]:
        """F' = F(e) F(-e), which needs no logarithm to keep its digits in both tails."""
        complement = self.mean(-predictor)
        return mean * complement, complement - mean


@dataclass(frozen=True)
class Probit(ProbabilityLink):
    """F is the standard normal's. SciPy is imported late, to keep it off other models' workers."""

    name, strip = "probit", pi / 2

    def predictor(self, mean: Floats) -> Floats:
        from scipy.special import ndtri

        return ndtri(mean)

    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        from scipy.special import log_ndtr

        density = -(predictor**2 + np.log(2 * np.pi)) / 2
        return log_ndtr(predictor), log_ndtr(-predictor), density

    def bend(self, predictor: Floats) -> Floats:
        return -predictor


@dataclass(frozen=True)
class ComplementaryLogLog(ProbabilityLink):
    """F(e) = 1 - exp(-exp(e))."""

    name, strip = "cloglog", pi / 2

    def predictor(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def logarithms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        predictor = np.clip(predictor, -LARGEST_EXPONENT, LARGEST_EXPONENT)
        hazard = np.exp(predictor)
        return np.log(-np.expm1(-hazard)), -hazard, predictor - hazard

    def bend(self, predictor: Floats) -> Floats:
        return 1 - Log().mean(predictor)


LINKS: dict[str, Link] = {
    link.name: link
    for link in (Identity(), Inverse(), Log(), Logit(), Probit(), ComplementaryLogLog())
}
