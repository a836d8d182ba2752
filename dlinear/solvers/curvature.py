"""Inverting a Hessian that may have lost its curvature in some directions.

That happens under separation: along such a direction every row that moves is already predicted
with certainty, and the optimum lies at infinity.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import LinAlgError, cholesky, eigh, solve_triangular

from dlinear.stats.arrays import EPSILON, Floats

# A direction is flat once its rows are this much surer than a model without features would be.
_FLAT = 1e-10
_ROUNDING = 100 * EPSILON
# Under separation the slope fades with the curvature. One this much larger has another cause.
_STEEP = 100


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
    def of(cls, hessian: Floats, gradient: Floats, metric: Floats) -> Self:
        none = np.empty((len(hessian), 0))
        rounding = _ROUNDING * hessian.diagonal()
        try:
            cholesky(hessian - _FLAT * metric - np.diag(rounding), overwrite_a=True)
        except LinAlgError:
            pass
        else:
            return cls(solve_triangular(cholesky(hessian), np.eye(len(hessian))), none, none)

        scale = np.sqrt(metric.diagonal())
        unit = np.outer(scale, scale)
        values, directions = eigh(hessian / unit, metric / unit + _ROUNDING * np.eye(len(unit)))
        directions /= scale[:, None]
        noise = _ROUNDING + rounding @ directions**2
        faded = values < _FLAT + noise
        steep = np.abs(gradient @ directions) > _STEEP * (_FLAT + noise)
        flat = faded & ~steep
        root = directions[:, ~flat] / np.sqrt(np.maximum(values, noise)[~flat])
        return cls(root, directions[:, flat], directions[:, faded & steep])

    def newton_step(self, gradient: Floats) -> Floats:
        return -self.inverse_root @ (gradient @ self.inverse_root)

    def fading_part(self, gradient: Floats, earlier_hessian: Floats, ratio: float) -> Floats:
        """The part of the Newton step along which curvature has just fallen by over `ratio`."""
        values, vectors = eigh(self.inverse_root.T @ earlier_hessian @ self.inverse_root)
        fading = self.inverse_root @ vectors[:, values > ratio]
        return -fading @ (gradient @ fading)
