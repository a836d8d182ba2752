"""Newton steps from a Hessian, which may have lost its curvature in some directions.

That happens under separation: along such a direction every row that moves is already predicted
with certainty, and the optimum lies at infinity.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, eigh

from dlinear.solvers.objective import Objective, Point
from dlinear.solvers.penalties import TotalPenalty
from dlinear.solvers.rank import inverse_triangle
from dlinear.stats.arrays import Floats

# A level is flat when its curvature is under this share of that in the model without features.
_FLAT_LEVEL = 1e-10
# A numeric column's variance may all be in one outlier, so that share says nothing. It is flat when
# its curvature is under _ROUNDING of the Hessian's diagonal, or has all but underflowed.
_ROUNDING, _FLAT_NUMBER = 1e-13, 1e-30
# Nearly dependent columns have little curvature from the start. A flat direction has also fallen
# to under this share of what it had.
_FALLEN = 1e-3
# Under separation the gradient falls with the curvature. One above this has another cause.
_STEEP = 1e-8
# Bounds the step along a direction that is not flat, but whose eigenvalue is lost in rounding.
_LEAST_EIGENVALUE = 0.01


class Curvature(ABC):
    """The Hessian at a point, in whichever form it is held, ready to give Newton steps.

    finds_limits: whether it leaves flat directions out, so that a separated fit can converge.
    """

    finds_limits = True
    is_usable = True

    @abstractmethod
    def step(self, gradient: Floats) -> Floats: ...

    def without_overshoot(self, position: Floats, objective: Objective) -> Floats | None:
        """The position, less any part that is certain about rows on the wrong side."""
        return None

    def decaying_step(self, here: Point, earlier: Point, ratio: float) -> Floats:
        """The part of the step along which curvature has fallen by over `ratio` since earlier."""
        return np.zeros_like(here.gradient)


@dataclass(frozen=True)
class ProximalCurvature(Curvature):
    """Under a penalty with kinks, a step minimises the quadratic model plus those kinks."""

    hessian: Floats
    penalty: TotalPenalty
    position: Floats

    def step(self, gradient: Floats) -> Floats:
        return self.penalty.proximal_step(self.hessian, gradient, self.position)


@dataclass(frozen=True)
class DenseCurvature(Curvature):
    """root: upper triangular, with root'root the Hessian, if that has lost no curvature.
    kept: otherwise L, with LL' the inverse Hessian on all but the flat directions.
    flat: directions, as columns, in which neither curvature nor gradient is left.
    overshot: those in which no curvature is left, but some rows are on the wrong side.
    """

    root: Floats | None
    kept: Floats
    flat: Floats
    overshot: Floats

    @classmethod
    def of(cls, objective: Objective, hessian: Floats, gradient: Floats) -> Self:
        coordinates, metric = objective.coordinates, objective.metric
        floor = coordinates.pack(np.where(coordinates.levels, _FLAT_LEVEL, _FLAT_NUMBER))
        resolution = _ROUNDING * hessian.diagonal() + floor * metric.diagonal()
        if is_positive_definite(hessian - np.diag(resolution)):
            none = np.empty((len(hessian), 0))
            return cls(cholesky(hessian), none, none, none)

        # In units of its own resolution, the Hessian is flat where an eigenvalue is below one.
        scale = np.sqrt(resolution)
        values, directions = eigh(hessian / np.outer(scale, scale))
        values, directions = np.maximum(values, _LEAST_EIGENVALUE), directions / scale[:, None]
        typical = np.abs((directions * (metric @ directions)).sum(axis=0))
        fallen = (values < 1) & (_FALLEN * typical > values)
        steep = np.abs(gradient @ directions) > _STEEP * np.sqrt(typical * objective.baseline.size)
        flat = fallen & ~steep
        kept = directions[:, ~flat] / np.sqrt(values[~flat])
        return cls(None, kept, directions[:, flat], directions[:, fallen & steep])

    @cached_property
    def inverse_root(self) -> Floats:
        """L, with LL' the inverse Hessian on all but the flat directions."""
        if self.root is None:
            return self.kept
        return inverse_triangle(self.root)

    def step(self, gradient: Floats) -> Floats:
        if self.root is None:
            return -self.kept @ (gradient @ self.kept)
        return -cho_solve((self.root, False), gradient)

    def without_overshoot(self, position: Floats, objective: Objective) -> Floats | None:
        if not (wrong := self.overshot).size:
            return None
        weighted = objective.metric @ wrong
        return position - wrong @ np.linalg.lstsq(wrong.T @ weighted, position @ weighted)[0]

    def decaying_step(self, here: Point, earlier: Point, ratio: float) -> Floats:
        assert here.hessian is not None and earlier.hessian is not None
        # A Cholesky factorisation is far cheaper than finding the directions.
        if is_positive_definite(ratio * here.hessian - earlier.hessian):
            return np.zeros_like(here.gradient)
        values, vectors = eigh(self.inverse_root.T @ earlier.hessian @ self.inverse_root)
        decaying = self.inverse_root @ vectors[:, values > ratio]
        return -decaying @ (here.gradient @ decaying)


def is_positive_definite(matrix: Floats) -> bool:
    try:
        cholesky(matrix, overwrite_a=True)
    except LinAlgError:
        return False
    return True
