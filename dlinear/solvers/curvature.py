"""Inverting a Hessian that may have lost its curvature in some directions.

That happens under separation: along such a direction every row that moves is already predicted
with certainty, and the optimum lies at infinity.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky, eigh, solve_triangular

from dlinear.solvers.objective import Objective
from dlinear.stats.arrays import Floats

# A level is flat once its rows are this much surer than a model without features would be.
_FLAT_LEVEL = 1e-10
# No such yardstick suits a numeric column, whose spread may be all in one outlier. It is flat
# when its curvature is lost in the rounding of the Hessian, or has all but underflowed.
_ROUNDING = 1e-13
_FLAT_NUMBER = 1e-30
# Nearly dependent columns have little curvature too, but they had no more to begin with.
_FADED = 1e-3
# Under separation the slope fades with the curvature. One above this has another cause.
_STEEP = 1e-8


@dataclass(frozen=True)
class Curvature:
    """root: upper triangular, with root'root the Hessian, if that has lost no curvature.
    kept: otherwise L, with LL' the inverse Hessian on all but the flat directions.
    flat: directions, as columns, in which neither curvature nor slope is left.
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
        directions /= scale[:, None]
        typical = np.abs((directions * (metric @ directions)).sum(axis=0))
        faded = (values < 1) & (_FADED * typical > np.maximum(values, 0.01))
        steep = np.abs(gradient @ directions) > _STEEP * np.sqrt(typical)
        flat = faded & ~steep
        kept = directions[:, ~flat] / np.sqrt(np.maximum(values[~flat], 0.01))
        return cls(None, kept, directions[:, flat], directions[:, faded & steep])

    @cached_property
    def inverse_root(self) -> Floats:
        """L, with LL' the inverse Hessian on all but the flat directions."""
        return (
            self.kept if self.root is None else solve_triangular(self.root, np.eye(len(self.root)))
        )

    def newton_step(self, gradient: Floats) -> Floats:
        if self.root is None:
            return -self.kept @ (gradient @ self.kept)
        return -cho_solve((self.root, False), gradient)

    def fading_part(self, gradient: Floats, earlier_hessian: Floats, ratio: float) -> Floats:
        """The part of the Newton step along which curvature has just fallen by over `ratio`."""
        values, vectors = eigh(self.inverse_root.T @ earlier_hessian @ self.inverse_root)
        fading = self.inverse_root @ vectors[:, values > ratio]
        return -fading @ (gradient @ fading)


def is_positive_definite(matrix: Floats) -> bool:
    try:
        cholesky(matrix, overwrite_a=True)
    except LinAlgError:
        return False
    return True
