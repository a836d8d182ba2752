"""Backtracking. Each trial is a pass, so the first acceptable one is taken."""

import numpy as np

from dlinear.solvers.objective import Objective, Point, Request, Solver
from dlinear.stats.arrays import Floats

_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 1e-13
_MAX_TRIALS = 20


def line_search(
    objective: Objective, here: Point, step: Floats, with_hessian: bool
) -> Solver[tuple[Point, float] | None]:
    """A lower point along the step and the fraction taken, or None if there is none."""
    slope = objective.slope(here, step)
    fraction = 1.0
    for _ in range(_MAX_TRIALS):
        there = yield Request(here.position + fraction * step, with_hessian)
        rise = there.value - here.value
        if rise <= _SUFFICIENT_DECREASE * fraction * slope + _ROUNDING * abs(here.value):
            return there, fraction
        # The objective is convex: where it still falls, it is lower, whatever rounding says.
        if objective.slope(there, fraction * step) <= 0:
            return there, fraction
        vertex = -slope * fraction / (2 * (rise - fraction * slope))
        fraction *= float(np.clip(np.nan_to_num(vertex), 0.05, 0.5))
    return None
