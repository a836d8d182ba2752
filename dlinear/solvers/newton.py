"""Newton's method, spending as few passes as it can.

Two things save passes. Most of Newton's error is the second-order change in the gradient over a
step, and a sample in memory can estimate that. And under separation, the curvature along the step
falls by a factor of e in each iteration, so plain Newton gains only one unit of log odds a pass.
Here that part of the step doubles each time.
"""

from dataclasses import replace

import numpy as np

from dlinear.solvers.curvature import Curvature, curvature_at
from dlinear.solvers.line_search import LEVEL_STEP, line_search
from dlinear.solvers.objective import Evaluate, Limits, Objective, Point, Request, Solution, Solver
from dlinear.stats.arrays import Floats

# A fall in curvature by this factor, a little under e, in one iteration marks a decaying direction.
_DECAY = 2.5
# Up to this change in a predictor, the loss is close to its cubic expansion.
_SHORT_STEP = 0.5
# The share of the sample's correction that is itself taken to be wrong.
_SAMPLING_ERROR = 0.2
# The sample's correction is iterated until a change is _SETTLED of the first, or _ROUNDING of the
# step. It is abandoned unless each change is under _CONTRACTION of the one before.
_SETTLED, _ROUNDING, _CONTRACTION = 0.01, 1e-6, 0.4
# If a column has values this many standard deviations out, a sample may miss the rows that matter.
_HEAVY_TAIL = 30
# Standard errors come from the Hessian before the last step. Its relative error may be tol / this.
_STALE_HESSIAN = 1e-3
# If a start has this many times the loss of the model without features, that model replaces it.
_BAD_START = 1.5
# Near an optimum each step gains far less than the last, but under separation it gains 1/e as much.
# A fit that cannot find limits stops once that ratio is over _SLOW and the gain is under _NO_GAIN.
_SLOW, _NO_GAIN = 0.1, 1e-24
# A lasso can have a direction that costs no penalty, and moves only rows that are all but certain.
# Steps along it do not shrink. Once they gain under this, its points are tied for the optimum.
_TIED = 1e-12
# A step under this share of its coefficient may be only the rounding of the gradient.
_LAST_DIGITS = 1e-9


def newton(
    objective: Objective, start: Floats, limits: Limits, sample: Evaluate | None = None
) -> Solver[Solution]:
    """Minimise from `start`. `sample` is an estimate of the objective that costs no pass."""
    is_quadratic = objective.family.converges_quadratically and objective.penalty.is_quadratic
    sample = sample if is_quadratic else None
    start = objective.penalty.inequalities.feasible(start)
    here, curvature = yield from _first_point(objective, start)
    earlier, boost, gain, fraction = None, 1.0, np.inf, 1.0
    for iteration in range(1, limits.max_iter + 1):
        if objective.is_perfect(here) or not np.isfinite(here.value):
            return Solution(here, False, iteration)
        damped, step = _damped_step(objective, here, curvature)
        if step is None:
            return Solution(here, False, iteration)
        effect, sampled = objective.largest_effect(step), None
        error = effect**2 / 2 if is_quadratic else objective.typical_effect(step)
        if sample and objective.typical_effect(step) < _SHORT_STEP:
            sampled = sample(Request(here.position, with_hessian=True))
            step, error = _corrected(objective, sample, sampled, here, damped, step, error)
        if here.hessian is not None and objective.can_separate:
            error = max(error, _STALE_HESSIAN * _staleness(objective, here, sampled, step))
        is_done = error <= limits.tol or _is_rounding(objective, here, step, limits.tol)
        if is_done and damped is curvature:
            if fraction < 1 and not is_quadratic:
                # Steps also shrink as a mean nears the edge of its range, where no optimum is.
                beyond = yield Request(here.position + 2 * step)
                if not np.isfinite(beyond.loss):
                    return Solution(here, False, iteration)
            return Solution(_extrapolate(objective, here, step, sample, sampled), True, iteration)
        gain, earlier_gain = -objective.slope(here, step) / objective.baseline.size, gain
        if not curvature.finds_limits and _SLOW * earlier_gain < gain < _NO_GAIN:
            return Solution(here, False, iteration)
        is_lasso = not (objective.penalty.is_smooth or objective.can_separate)
        if is_lasso and _SLOW * earlier_gain < gain < _TIED:
            return Solution(here, True, iteration)

        if earlier and effect > _SHORT_STEP and objective.can_separate:
            decaying = curvature.decaying_step(here, earlier, _DECAY)
            boost = 2 * boost if decaying.any() else 1.0
            step = step + (boost - 1) * decaying
        else:
            boost = 1.0
        found = yield from line_search(objective, here, step, with_hessian=True)
        if found is None:
            return Solution(here, False, iteration)
        earlier, (here, fraction) = here, found
        if fraction < 1:
            # The boost or the sample's correction went too far, so neither is used next.
            earlier = None
            sample = None if sampled else sample
        curvature = curvature_at(objective, here)
    return Solution(here, False, limits.max_iter)


def _first_point(objective: Objective, start: Floats) -> Solver[tuple[Point, Curvature]]:
    """The start, unless it proves poor. A sample may be separated where all the rows are not, and
    its optimum may be far off for an outlier that the sample lacks."""
    here = yield Request(start, with_hessian=True)
    curvature = curvature_at(objective, here)
    # Where some mean is out of range, the derivatives are only those of the other rows.
    better = curvature.without_overshoot(start, objective) if here.loss < np.inf else None
    if better is not None:
        here = yield Request(better, with_hessian=True)
        curvature = curvature_at(objective, here)
    is_bad = not (here.loss <= _BAD_START * objective.baseline.loss and here.value < np.inf)
    if is_bad and not np.array_equal(here.position, objective.null_model):
        here = yield Request(objective.null_model, with_hessian=True)
        curvature = curvature_at(objective, here)
    return here, curvature


def _damped_step(
    objective: Objective, here: Point, curvature: Curvature
) -> tuple[Curvature, Floats | None]:
    """Newton's step, and the curvature that gave it. Levels that would move too far are damped.

    A rare level with one rare outcome has almost no curvature, and would be sent to certainty.
    Shortening the whole step instead would hold every other term back, for dozens of passes.
    """
    coordinates = objective.coordinates
    levels = coordinates.pack(coordinates.levels)
    # A level that is far from zero already may move further.
    longest = np.maximum(LEVEL_STEP / objective.largest_effects, np.abs(here.position) / 2)
    step = curvature.step(here.gradient) if curvature.is_usable else None
    if step is None or (levels & (np.abs(step) > longest)).any():
        damping = levels * np.maximum(np.abs(here.gradient) / longest - here.diagonal, 0.0)
        if damping.any():
            curvature = curvature_at(objective, here, damping)
            step = curvature.step(here.gradient) if curvature.is_usable else None
    return curvature, step


def _is_rounding(objective: Objective, here: Point, step: Floats, tol: float) -> bool:
    """A long tail can have log odds of 1e12, which no step moves by as little as `tol`."""
    is_slight = np.abs(step) * objective.largest_effects <= tol
    is_last = np.abs(step) <= min(_LAST_DIGITS, tol) * np.abs(here.position)
    return bool((is_slight | is_last).all())


def _staleness(objective: Objective, here: Point, sampled: Point | None, step: Floats) -> float:
    """The relative error in the Hessian that `_extrapolate` would give."""
    if sampled is None:
        return objective.typical_effect(step)
    exact, estimate = here.diagonal, sampled.diagonal
    mismatch = np.abs(estimate - exact) / (estimate + exact + np.finfo(float).tiny)
    return 4 * float(np.sqrt(np.mean(mismatch**2))) * objective.typical_effect(step)


def _corrected(
    objective: Objective,
    sample: Evaluate,
    sampled: Point,
    here: Point,
    curvature: Curvature,
    plain: Floats,
    plain_error: float,
) -> tuple[Floats, float]:
    """The step s that solves g + Hs + r(s) = 0, and its likely error.

    r(s) = g(b + s) - g(b) - Hs is the remainder of the gradient's expansion, taken on the sample.
    """
    assert sampled.hessian is not None and here.hessian is not None
    # Squared lengths of the step and of each change to it, in the Hessian's own norm.
    step, lengths = plain, [float(plain @ here.hessian @ plain)]
    while len(lengths) < 2 or lengths[-1] > max(
        _SETTLED**2 * lengths[1], _ROUNDING**2 * lengths[0]
    ):
        ahead = sample(Request(here.position + step))
        remainder = ahead.gradient - sampled.gradient - sampled.hessian @ step
        corrected = curvature.step(here.gradient + remainder)
        change = corrected - step
        lengths.append(float(change @ here.hessian @ change))
        # One heavy row can make the sample's remainder far larger than the data's. Changes that
        # keep shrinking add up to less than the step, so it still leads downhill.
        if not lengths[-1] <= _CONTRACTION**2 * lengths[-2]:
            return plain, plain_error
        step = corrected
    correction = objective.typical_effect(step - plain)
    coordinates = objective.coordinates
    heavy_tailed = coordinates.pack(objective.reach > _HEAVY_TAIL * coordinates.spread)
    unsampled = objective.largest_effect(plain * heavy_tailed) ** 2 / 2
    return step, min(plain_error, max(_SAMPLING_ERROR * correction, unsampled))


def _extrapolate(
    objective: Objective, here: Point, step: Floats, sample: Evaluate | None, sampled: Point | None
) -> Point:
    """The point after the last step, by Taylor's expansion. That step is too short for a pass."""
    position, hessian = here.position + step, here.hessian
    change = -here.gradient if hessian is None else hessian @ step
    value = here.value + objective.slope(here, step) + float(step @ change) / 2
    if sample and sampled:
        ahead = sample(Request(position, with_hessian=True))
        assert hessian is not None and sampled.hessian is not None and ahead.hessian is not None
        hessian = hessian + (ahead.hessian - sampled.hessian)
    loss, gradient = value - objective.penalty.value(position), here.gradient + change
    return replace(
        here, position=position, loss=loss, value=value, gradient=gradient, hessian=hessian
    )
