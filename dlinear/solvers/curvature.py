"""Inverting a Hessian that may have lost its curvature in some directions.

That happens under separation: along such a direction every row that moves is already predicted
with certainty, and the optimum lies at infinity.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cholesky, eigh, solve_triangular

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
    """Each field holds directions as columns.

    inverse_root: L, with LL' the inverse Hessian on all but the flat directions.
    flat: neither curvature nor slope is left.
    overshot: no curvature is left, but some rows are on the wrong side.
    """

    inverse_root: Floats
    flat: Floats
    overshot: Floats

    @classmethod
    def of(cls, objective: Objective, hessian: Floats, gradient: Floats) -> Self:
        coordinates, metric = objective.coordinates, objective.metric
        floor = coordinates.pack(np.where(coordinates.levels, _FLAT_LEVEL, _FLAT_NUMBER))
        resolution = _ROUNDING * hessian.diagonal() + floor * metric.diagonal()
        try:
            cholesky(hessian - np.diag(resolution), overwrite_a=True)
        except LinAlgError:
            pass
        else:
            none = np.empty((len(hessian), 0))
            return cls(solve_triangular(cholesky(hessian), np.eye(len(hessian))), none, none)

        # In units of its own resolution, the Hessian is flat where an eigenvalue is below one.
        scale = np.sqrt(resolution)
        values, directions = eigh(hessian / np.outer(scale, scale))
        directions /= scale[:, None]
        typical = np.abs((directions * (metric @ directions)).sum(axis=0))
        faded = (values < 1) & (_FADED * typical > np.maximum(values, 0.01))
        steep = np.abs(gradient @ directions) > _STEEP * np.sqrt(typical)
        flat = faded & ~steep
        root = directions[:, ~flat] / np.sqrt(np.maximum(values[~flat], 0.01))
        return cls(root, directions[:, flat], directions[:, faded & steep])

    def newton_step(self, gradient: Floats) -> Floats:
        return -self.inverse_root @ (gradient @ self.inverse_root)

    def fading_part(self, gradient: Floats, earlier_hessian: Floats, ratio: float) -> Floats:
        """The part of the Newton step along which curvature has just fallen by over `ratio`."""
        values, vectors = eigh(self.inverse_root.T @ earlier_hessian @ self.inverse_root)
        fading = self.inverse_root @ vectors[:, values > ratio]
        return -fading @ (gradient @ fading)
