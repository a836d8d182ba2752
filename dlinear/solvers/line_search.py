"""Backtracking. Each trial is a pass, so the first acceptable one is taken."""

import numpy as np

from dlinear.solvers.objective import Objective, Point, Request, Solver
from dlinear.stats.arrays import Floats

# The most that a step may move a level's predictor. Solvers damp one that would go further.
LEVEL_STEP = 3.0
# Armijo's condition: the share of the first-order decrease that a step must achieve.
_SUFFICIENT_DECREASE = 1e-4
# The usual and the greatest share of the loss that rounding accounts for.
_ROUNDING, _NOISE = 1e-13, 1e-3
_MAX_TRIALS = 30


def line_search(
    objective: Objective, here: Point, step: Floats, with_hessian: bool
) -> Solver[tuple[Point, float] | None]:
    """A lower point along the step and the fraction taken, or None if there is none."""
    slope = objective.slope(here, step)
    fraction = 1.0
    for _ in range(_MAX_TRIALS):
        there = yield Request(here.position + fraction * step, with_hessian)
        rise = there.value - here.value
        if not np.isfinite(rise):  # some row's mean has left the family's range
            fraction /= 2
            continue
        if rise <= _SUFFICIENT_DECREASE * fraction * slope + _ROUNDING * abs(here.value):
            return there, fraction
        # Where a convex objective still falls, it is lower, whatever rounding says.
        still_falls = objective.slope(there, fraction * step) <= 0
        if still_falls and rise <= _NOISE * objective.baseline.size:
            return there, fraction
        vertex = -slope * fraction / (2 * (rise - fraction * slope))
        fraction *= float(np.clip(np.nan_to_num(vertex), 0.05, 0.5))
    return None
