"""Least squares from a Gram matrix, and its refinement by a QR pass where that is not enough."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.penalties import TotalPenalty
from dlinear.solvers.rank import CholeskyFactor, Factoring, square_root
from dlinear.stats.arrays import EPSILON, Floats
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.qr import QRFactor, stack_triangles, triangle_of

# If the other columns leave a share 10**-k of a column's variance unexplained, the normal equations
# lose about k digits. Below this share, their error is estimated, and must be in _RELATIVE_ERROR.
_WELL_CONDITIONED = 1e-5
_RELATIVE_ERROR = 1e-10
# In this band of unexplained variance, subtraction leaves too few digits of the residual sum of
# squares. Below it, the fit is perfect to rounding.
_NEARLY_PERFECT = (1e-14, 1e-9)


def is_nearly_perfect(mean_square: float, target_square: float) -> bool:
    low, high = _NEARLY_PERFECT
    return low * target_square < mean_square < high * target_square


class RidgeSolution(NamedTuple):
    """coefficients: (columns,), in the data's own units."""

    coefficients: Floats
    mean_square: float
    factor: CholeskyFactor


class NormalEquations:
    """X'WX, X'Wy and y'Wy for a unit of weight, centred unless there is no intercept."""

    def __init__(self, gram: Gram, coordinates: Coordinates) -> None:
        self.coordinates = coordinates
        self.weight = gram.weight
        self.target_shift = gram.mean[-1] if coordinates.free[0, 0] else 0.0
        centred = gram.about(np.append(coordinates.shift, self.target_shift))
        self.xx, self.xy, self.yy = centred.split()

    def mean_square(self, shifted: Floats) -> float:
        return max(float(self.yy - shifted @ (2 * self.xy - self.xx @ shifted)), 0.0)

    def in_own_units(self, shifted: Floats) -> Floats:
        coefficients = self.coordinates.unshifted(shifted)
        coefficients[0] += self.target_shift
        return coefficients


class Ridge:
    """Least squares with a penalty b'Sb / 2 on the design columns, which may be zero."""

    def __init__(self, equations: NormalEquations, penalty: TotalPenalty) -> None:
        self._equations, self._penalty = equations, penalty
        self._matrix = equations.xx + penalty.hessian() if penalty else equations.xx
        self._factoring = Factoring(self._matrix, equations.coordinates)
        self.factor = self._factoring.from_gram()
        self._shifted = shifted = self.factor.solve(equations.xy)
        coefficients = equations.in_own_units(shifted)
        self.solution = RidgeSolution(coefficients, equations.mean_square(shifted), self.factor)

    @property
    def is_accurate(self) -> bool:
        """Whether the solution has enough digits without a QR pass."""
        factor, numeric = self.factor, self._factoring.numeric
        # Only QR tells a dependent numeric column from one that is nearly so.
        if factor.left_out[numeric].any():
            return False
        if is_nearly_perfect(self.solution.mean_square, self._equations.yy):
            return False
        if factor.weakest >= _WELL_CONDITIONED:
            return True
        root = factor.inverse_root()
        scale = np.sqrt(self._matrix.diagonal())
        error = np.abs(root @ root.T) @ scale * (EPSILON * scale @ np.abs(self._shifted))
        return bool((error <= _RELATIVE_ERROR * np.abs(self._shifted))[numeric].all())

    @cached_property
    def mixing(self) -> Floats:
        return self._factoring.mixing()

    def refined(self, triangle: QRFactor) -> RidgeSolution:
        """One step of iterative refinement. `triangle` is the R factor of X @ `mixing`, beside the
        residuals of `solution`."""
        equations, factoring = self._equations, self._factoring
        upper = triangle.factor / np.sqrt(equations.weight)
        products = triangle.products / equations.weight
        if self._penalty:
            # Ridge is least squares with more rows: those of a square root of S.
            extra = square_root(self._penalty.hessian())
            rows = extra @ np.column_stack([self.mixing, -self._shifted])
            upper = stack_triangles(upper, rows)
            products[:, :-1] += extra.T @ rows[:, :-1]
        factor = factoring.from_triangle(upper[:-1, :-1], products[:, :-1])

        independent = ~factor.left_out[factoring.numeric]
        order = np.append(np.flatnonzero(independent), len(independent))
        reduced = triangle_of(upper[:, order])
        # The step solves R'R step = M'X'Wr. The last column of R would give it too, but with an
        # error of about condition**2 * EPSILON * |r|, which the exact gradient does not have.
        coordinates, root = equations.coordinates, reduced[:-1, :-1]
        slope = triangle.gradient.sum(axis=0) / equations.weight
        slope[coordinates.numeric] -= coordinates.shift * slope[0]
        slope -= self._penalty.gradient(self._shifted)
        numeric_step = cho_solve((root, False), slope @ self.mixing[:, independent])
        indicator_step = factoring.indicators.solve(slope)
        step = indicator_step + self.mixing[:, independent] @ numeric_step

        left = reduced[-1, -1] ** 2 - indicator_step @ slope
        left -= 2 * self._penalty.value(self._shifted + step)
        coefficients = self.solution.coefficients + coordinates.unshifted(step)
        return RidgeSolution(coefficients, max(left, 0.0), factor)
