"""Newton steps, from a Hessian in each of the forms in which it is held.

A Hessian may have lost its curvature in some directions. That happens under separation: along such
a direction every row that moves is already predicted with certainty, and the optimum is at
infinity.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, eigh

from dlinear.solvers.bordered import Bordered, Schur
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.inequalities import Inequalities
from dlinear.solvers.objective import Objective, Point
from dlinear.solvers.penalties import TotalPenalty
from dlinear.solvers.rank import inverse_triangle
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.products import CrossProducts

# A level is flat when its curvature is under this share of that in the model without features.
_FLAT_LEVEL = 1e-10
# That test would fail a numeric column whose variance is all in one outlier. A number is flat when
# its curvature is under _ROUNDING of the Hessian's diagonal, or has almost underflowed.
_ROUNDING, _FLAT_NUMBER = 1e-13, 1e-30
# Nearly dependent columns have little curvature from the start. So a direction counts as flat only
# if its curvature has also fallen to under this share of that in the model without features.
_FALLEN = 1e-3
# Under separation the gradient vanishes with the curvature. If it is above this, the fit has
# instead overshot: some rows are predicted with certainty, but wrongly.
_STEEP = 1e-8
# Bounds the step along a direction that is not flat, but whose eigenvalue is lost in rounding.
_LEAST_EIGENVALUE = 0.01
# Below this share of a term's variance, its part of a Schur complement is mostly rounding.
_USABLE = 1e-10


class Curvature(ABC):
    """The Hessian at a point, in whichever form it is held, ready to give Newton steps.

    finds_limits: whether it leaves flat directions out, so that a separated fit can converge.
    is_usable: whether it is far enough from singular to give a step.
    """

    finds_limits = True
    is_usable = True

    @abstractmethod
    def step(self, gradient: Floats) -> Floats: ...

    def without_overshoot(self, position: Floats, objective: Objective) -> Floats | None:
        """The position less its part along any direction that has overshot; None if none has."""
        return None

    def decaying_step(self, here: Point, earlier: Point, ratio: float) -> Floats:
        """The step's part in directions whose curvature was over `ratio` times larger earlier."""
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
        return self.kept if self.root is None else inverse_triangle(self.root)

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


class Elimination(Curvature):
    """Solves with X'DX + diag(ridge), where one factor has too many levels for a dense matrix.

    products: X'DX for a unit of weight. ridge: (free coefficients,).
    """

    finds_limits = False

    def __init__(self, coordinates: Coordinates, products: CrossProducts, ridge: Floats) -> None:
        self._coordinates = coordinates
        self.schur = Schur(Bordered.of(products, coordinates.used), coordinates.unpack(ridge)[:, 0])
        self.weakest = self.schur.weakest
        self.is_usable = self.weakest > _USABLE

    def dependence(self) -> tuple[Bools, Floats]:
        """The columns that the rest span, and (columns, directions) that change no prediction."""
        schur = self.schur
        left_out = schur.matrix.others[schur.factor.left_out]
        return np.isin(np.arange(len(schur.matrix.used)), left_out), schur.null()

    def step(self, gradient: Floats) -> Floats:
        return -self(gradient)

    def __call__(self, gradient: Floats) -> Floats:
        return self._coordinates.pack(self.schur.solve(self._coordinates.unpack(gradient)[:, 0]))


class ConstrainedCurvature(Curvature):
    """Takes the steps of the `free` one to the nearest point that meets the inequalities."""

    def __init__(self, free: Curvature, inequalities: Inequalities, position: Floats) -> None:
        self._free, self._inequalities, self._position = free, inequalities, position
        self.finds_limits, self.is_usable = free.finds_limits, free.is_usable

    @cached_property
    def _force(self) -> Callable[[Floats], Floats]:
        return self._inequalities.under(lambda right: -self._free.step(right))

    def step(self, gradient: Floats) -> Floats:
        step = self._free.step(gradient)
        return step - self._free.step(self._force(self._position + step))

    def without_overshoot(self, position: Floats, objective: Objective) -> Floats | None:
        better = self._free.without_overshoot(position, objective)
        return None if better is None else self._inequalities.feasible(better)

    def decaying_step(self, here: Point, earlier: Point, ratio: float) -> Floats:
        """It meets the inequalities itself, so that any multiple of it can be added."""
        return self._inequalities.feasible(self._free.decaying_step(here, earlier, ratio))


def curvature_at(objective: Objective, point: Point, damping: Floats | None = None) -> Curvature:
    """In the form that suits the point and the penalty. `damping` is added to the diagonal."""
    penalty = objective.penalty
    free: Curvature
    if point.hessian is None:
        assert point.products is not None
        ridge = penalty.diagonal if damping is None else penalty.diagonal + damping
        free = Elimination(objective.coordinates, point.products, ridge)
    else:
        hessian = point.hessian if damping is None else point.hessian + np.diag(damping)
        if not penalty.is_smooth:
            return ProximalCurvature(hessian, penalty, point.position)
        free = DenseCurvature.of(objective, hessian, point.gradient)
    inequalities = penalty.inequalities
    return ConstrainedCurvature(free, inequalities, point.position) if inequalities else free


def is_positive_definite(matrix: Floats) -> bool:
    try:
        cholesky(matrix, overwrite_a=True)
    except LinAlgError:
        return False
    return True
