"""The exact minimum of a quadratic plus an L1 penalty or sign constraints, by active sets.

Coordinate descent only approaches that minimum, and slowly on correlated columns. Here each
step is a linear solve, so the result is exact to rounding and its zeros are true zeros.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import splu

from dlinear.stats.arrays import Bools, Floats

# This share of the diagonal is added, so that dependent active columns can be solved for. The step
# along such a direction is then long, and ends where a coefficient reaches zero.
_JITTER = 1e-12
# A coefficient leaves zero only if its gradient exceeds its cost by more than this share.
_SLACK = 1e-10
_STEPS_PER_COEFFICIENT = 20


class Kink(NamedTuple):
    """The cost of each coefficient per unit `below` zero, and per unit `above` it.

    An L1 penalty has equal costs. An infinite cost forbids that sign.
    """

    below: Floats | float
    above: Floats | float

    @property
    def is_present(self) -> Bools:
        return np.maximum(self.below, self.above) > 0

    def slopes(self, x: Floats) -> Floats:
        """The derivatives at x, taken to be 0 where x is."""
        return np.where(x > 0, self.above, 0.0) - np.where(x < 0, self.below, 0.0)

    def values(self, x: Floats) -> Floats:
        return self.slopes(x) * x


def minimise_lasso(hessian: Floats, gradient: Floats, kink: Kink, start: Floats) -> Floats:
    """argmin over x of g's + s'Hs / 2 + sum(kink.values(x)), where s = x - start.

    H may be sparse. The start must have no forbidden sign.
    """
    x, slope = start.copy(), gradient.copy()
    settled, is_kinked, magnitudes = False, kink.is_present, abs(hessian)
    for _ in range(_STEPS_PER_COEFFICIENT * (len(x) + 5)):
        entering = np.zeros(len(x), dtype=bool)
        if settled:
            cost = np.where(slope < 0, kink.above, kink.below)
            noise = _SLACK * cost + 1e-14 * (magnitudes @ np.abs(x))
            entering = (x == 0) & is_kinked & (np.abs(slope) > cost + noise)
            if not entering.any():
                return x
        signs = np.where(entering, -np.sign(slope), np.sign(x))
        active = (signs != 0) | ~is_kinked
        while True:
            step = _face_step(hessian, slope + kink.slopes(signs), active)
            contrary = entering & active & (step * signs <= 0)
            if not contrary.any():
                break
            active &= ~contrary
        if settled and not (entering & active).any():
            return x + step
        moved, settled = _advance(hessian, slope, kink, x, step)
        slope += hessian @ (moved - x)
        x = moved
    raise ArithmeticError("The lasso's active set did not settle.")


def _face_step(hessian: Floats, slope: Floats, active: Bools) -> Floats:
    """The Newton step with every inactive coefficient held at zero."""
    step = np.zeros(len(slope))
    face = hessian[active][:, active]
    jitter = _JITTER * face.diagonal() + np.finfo(float).tiny ** 0.5
    if sparse.issparse(face):
        face = (face + sparse.diags_array(jitter)).tocsc()
        solve = splu(face, "COLAMD", diag_pivot_thresh=0.0, options={"SymmetricMode": True}).solve
    else:
        face[np.diag_indices_from(face)] += jitter
        factor = cho_factor(face, overwrite_a=True, check_finite=False)
        solve = partial(cho_solve, factor, check_finite=False)
    # One step of iterative refinement takes out the error that the jitter makes.
    first = -solve(slope[active])
    step[active] = first + solve(jitter * first)
    return step


def _advance(
    hessian: Floats, slope: Floats, kink: Kink, x: Floats, step: Floats
) -> tuple[Floats, bool]:
    """Go along the step as far as the signs hold. Also says whether that was all the way."""
    crossing = kink.is_present & (x * (x + step) < 0)
    if not crossing.any():
        return x + step, True
    fractions = np.full(len(x), np.inf)
    fractions[crossing] = -x[crossing] / step[crossing]
    stopped = x + fractions.min() * step
    stopped[(fractions == fractions.min()) | (crossing & (x * stopped < 0))] = 0.0
    # Zeroing every crossing coefficient at once is often better still, and saves many solves.
    clipped = np.where(crossing, 0.0, x + step)

    def value(point: Floats) -> float:
        change = point - x
        return float(change @ (slope + hessian @ change / 2) + kink.values(point).sum())

    return min(stopped, clipped, key=value), False
