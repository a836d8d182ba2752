"""Backtracking. Each trial is a pass, so as a rule the first acceptable one is taken."""

from typing import NamedTuple

import numpy as np

from dlinear.solvers.objective import Objective, Point, Request, Solver
from dlinear.stats.arrays import Floats

# The most that a step may move a level's predictor. Solvers damp one that would go further.
LEVEL_STEP = 3.0
# Armijo's condition: the share of the first-order decrease that a step must achieve.
_SUFFICIENT_DECREASE = 1e-4
# Wolfe's condition: a shortened step is too short if it leaves over this share of the slope.
_STILL_STEEP = 0.9
# The usual and the greatest share of the loss that rounding accounts for.
_ROUNDING, _NOISE = 1e-13, 1e-3
_MAX_TRIALS, _MAX_REFINEMENTS = 30, 8


class _Trial(NamedTuple):
    point: Point
    fraction: float


def line_search(
    objective: Objective, here: Point, step: Floats, with_hessian: bool
) -> Solver[_Trial | None]:
    """A lower point along the step and the fraction taken, or None if there is none."""
    slope = objective.slope(here, step)
    fraction, too_far = 1.0, None
    for _ in range(_MAX_TRIALS):
        there = yield Request(here.position + fraction * step, with_hessian)
        rise = there.value - here.value
        if not np.isfinite(rise):  # some row's mean has left the family's range
            fraction, too_far = fraction / 2, None
            continue
        trial = _Trial(there, fraction)
        if rise <= _SUFFICIENT_DECREASE * fraction * slope + _ROUNDING * abs(here.value):
            if too_far and with_hessian and objective.penalty.is_smooth:
                return (yield from _refined(here, step, trial, too_far))
            return trial
        # Where a convex objective still falls, it is lower, whatever rounding says.
        still_falls = objective.slope(there, fraction * step) <= 0
        if still_falls and rise <= _NOISE * objective.baseline.size:
            return trial
        vertex = -slope * fraction / (2 * (rise - fraction * slope))
        fraction, too_far = fraction * float(np.clip(np.nan_to_num(vertex), 0.05, 0.5)), trial
    return None


def _refined(here: Point, step: Floats, low: _Trial, high: _Trial) -> Solver[_Trial]:
    """A point between two trials that meets Wolfe's condition, or else the lowest that was found.

    A far row that is predicted with certainty has no curvature, so Newton's step can carry it to
    the wrong side. Until a step ends where that row is in doubt, the next one would do so again.
    Above the tangent at `low`, such a row's loss grows first exponentially and then linearly. With
    E that excess at `high` and S its slope, the linear part starts E / S before `high`. In the
    exponential part, the minimum lies log(S / -slope) times as far back.
    """
    steep = _STILL_STEEP * float(here.gradient @ step)
    for _ in range(_MAX_REFINEMENTS):
        slope, far_slope = (float(each.point.gradient @ step) for each in (low, high))
        width, growth = high.fraction - low.fraction, far_slope - slope
        excess = high.point.value - low.point.value - width * slope
        if not (slope < steep and far_slope > 0 and 0 < (back := excess / growth) < width):
            break
        further = back * np.log(growth / -slope)
        fraction = high.fraction - (further if back < further < width else back)
        there = yield Request(here.position + fraction * step, with_hessian=True)
        trial = _Trial(there, fraction)
        low, high = (trial, high) if there.value <= low.point.value else (low, trial)
    return low
