"""Linear inequalities Cb >= 0 on the coefficients, and the exact minimum of a quadratic under them.

With A the Hessian and b the free minimum, the constrained one is b + A^-1 C'm, for multipliers m
that are not negative. Finding those is a small problem of non-negative least squares (Lawson and
Hanson, 1974, chapter 23). It needs only solves with A, in whichever form that is held.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy.linalg import null_space as orthogonal_complement
from scipy.linalg import orth

from dlinear.solvers.rank import null_space, square_root
from dlinear.stats.arrays import Bools, Floats, Ints

# Multiplies a vector by the inverse Hessian.
Solve: TypeAlias = Callable[[Floats], Floats]

# A slack under this share of a predictor's unit, or of the largest sum in Cb, is rounding.
_ROUNDING = 1e-9
_STEPS_PER_ROW = 30


@dataclass(frozen=True)
class Inequalities:
    """matrix @ b[places] >= 0, on `size` coefficients. It is false if it has no rows.

    Each row is scaled so that it gives a change in the linear predictor.
    """

    matrix: Floats
    places: Ints
    size: int

    def __bool__(self) -> bool:
        return bool(len(self.matrix))

    @property
    def involved(self) -> Bools:
        is_involved = np.zeros(self.size, bool)
        is_involved[self.places] = self.matrix.any(axis=0)
        return is_involved

    def under(self, solve: Solve) -> Callable[[Floats], Floats]:
        """For this Hessian, what takes the free minimum to the force C'm that constrains it."""
        from scipy.optimize import nnls  # scipy.optimize is large

        units = (self._spread(unit) for unit in np.eye(len(self.places)))
        inverse = np.array([solve(unit)[self.places] for unit in units])
        whitened = square_root(inverse) @ self.matrix.T
        # A row that moves only directions without curvature cannot be helped.
        matrix, whitened = self.matrix.T[:, whitened.any(axis=0)], whitened[:, whitened.any(axis=0)]
        lengths = np.linalg.norm(whitened, axis=0)

        def force(b: Floats) -> Floats:
            shortfall = -(b[self.places] @ matrix) / lengths
            if not (worst := shortfall.max(initial=0.0)) > 0:
                return np.zeros(self.size)
            system = np.vstack([whitened / lengths, shortfall / worst])
            target = np.eye(len(system))[-1]
            amounts, residual = nnls(system, target, maxiter=_STEPS_PER_ROW * len(lengths))
            return self._spread(matrix @ (amounts / lengths) * worst / residual**2)

        return force

    def feasible(self, b: Floats) -> Floats:
        """b itself if it holds to rounding, and otherwise the nearest that holds."""
        own = b[self.places]
        sizes = np.abs(self.matrix) @ np.abs(own)
        if (self.matrix @ own >= -_ROUNDING * sizes.max(initial=0.0)).all():
            return b
        return b + self.under(np.copy)(b)

    def binding(self, b: Floats, unit: float) -> Self:
        """The rows that hold as equalities. unit: the size of a predictor."""
        return replace(self, matrix=self.matrix[self.matrix @ b[self.places] <= _ROUNDING * unit])

    def met(self, b: Floats) -> Floats:
        """With every row as an equality, to the bit where those tie coefficients or zero them."""
        if not self:
            return b
        free = null_space(self.matrix.T @ self.matrix)
        free = np.where(np.abs(free - free.round()) < _ROUNDING, free.round(), free)
        met = b.copy()
        met[self.places] = (free * np.linalg.lstsq(free, b[self.places])[0]).sum(axis=1) + 0.0
        return met

    def normals(self) -> Floats:
        """(size, rank): a basis of the rows."""
        return self._spread(orth(self.matrix.T, _ROUNDING))

    def restricted(self, root: Floats) -> Floats:
        """From L with LL' a covariance, to that of the covariance with every row as an equality."""
        if not self:
            return root
        whitened = self.normals().T @ root
        lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
        return root @ orthogonal_complement(whitened / np.where(lengths > 0, lengths, 1.0))

    def _spread(self, own: Floats) -> Floats:
        whole = np.zeros((self.size, *own.shape[1:]))
        whole[self.places] = own
        return whole
