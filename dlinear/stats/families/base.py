"""What the fitting path needs from a family."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dlinear.stats.arrays import Bools, Floats, Ints


class Recession(NamedTuple):
    """How rows limit a direction d in which the loss might fall for ever.

    A row in doubt needs x'd = 0. A row that is predicted with certainty needs only c'(x'd) >= 0,
    for each of its contrasts c.

    doubt: row weights of 0 or 1, laid out like `Family.curvature`.
    rows, contrasts, slack: (m,), (m, k) and (m,). Slack is the residual that is left.
    """

    doubt: Iterable[Floats]
    rows: Ints
    contrasts: Floats
    slack: Floats


@dataclass(frozen=True)
class PairProducts:
    """The row weights sign * scales[a] * scales[b] for each a < b, made one at a time."""

    scales: Floats
    sign: float = 1.0

    def __iter__(self) -> Iterator[Floats]:
        for index, first in enumerate(self.scales):
            signed = self.sign * first
            yield from (signed * second for second in self.scales[index + 1 :])


class Family(ABC):
    """The loss of targets (n,), given linear predictors (n, k).

    Second derivatives come as one vector of row weights D for each X'DX that the Hessian needs,
    and `assemble` puts those matrices together. With one predictor, there is one of each.
    """

    # Whether the variance has a scale that is estimated, so that tests use t and not z.
    has_dispersion: ClassVar[bool] = False

    @property
    def n_predictors(self) -> int:
        return 1

    @property
    def converges_quadratically(self) -> bool:
        """Whether a Newton step of s in the predictor leaves an error of about s**2 / 2."""
        return True

    @abstractmethod
    def loss_and_residual(self, target: np.ndarray, predictor: Floats) -> tuple[Floats, Floats]:
        """Half the unit deviance (n,), and its derivative by the predictors (n, k).

        The loss is infinite where the mean is outside the family's range.
        """

    @abstractmethod
    def curvature(
        self, target: np.ndarray, predictor: Floats, residual: Floats
    ) -> Iterable[Floats]:
        """Row weights for the Hessian. None is negative."""

    def residual_products(self, residual: Floats) -> Iterable[Floats]:
        """Row weights for the sum of the outer products of the rows' gradients."""
        return [residual[:, 0] ** 2]

    def assemble(self, matrices: Iterable[Floats]) -> Floats:
        (matrix,) = matrices
        return matrix

    def side(self, target: np.ndarray) -> Floats:
        """+1 or -1 for a target that is fitted best by a predictor of that infinity, else 0."""
        return np.zeros(len(target))

    def is_certain(self, target: np.ndarray, residual: Floats, certain: float) -> Bools:
        """(n, predictors). A row at the edge of the range is so once its residual is below that."""
        return (self.side(target) != 0)[:, None] & (np.abs(residual) < certain)

    def recession(self, target: np.ndarray, residual: Floats, certain: float) -> Recession:
        side, slack = self.side(target), np.abs(residual[:, 0])
        is_certain = self.is_certain(target, residual, certain)[:, 0]
        rows = np.flatnonzero(is_certain)
        return Recession([1.0 - is_certain], rows, side[rows, None], slack[rows])
