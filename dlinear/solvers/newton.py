"""Newton's method, spending as few passes as it can.

Two things save passes. A sample in memory predicts how the gradient bends along a step, which
removes most of Newton's error. And where curvature is draining away, as under separation, plain
Newton gains one unit of log odds a pass; here that part of the step doubles each time.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dlinear.solvers.curvature import Curvature, is_positive_definite
from dlinear.solvers.lasso import proximal_step
from dlinear.solvers.line_search import line_search
from dlinear.solvers.objective import (
    Evaluate,
    Limits,
    Objective,
    Point,
    Request,
    Solution,
    Solver,
)
from dlinear.stats.arrays import Floats

# In the tail of the logistic loss, one Newton step divides the curvature by e.
_FADING = 2.5
_SHORT_STEP = 0.5
_LEVEL_STEP = 3.0
# The share of the sample's correction that is itself taken to be wrong.
_SAMPLING_ERROR = 0.2
# Correcting ends once a change is this share of the first, and fails if one shrinks by less.
_SETTLED, _CONTRACTION = 0.01, 0.4
_NOISE = 1e-12
# A sample may miss the few rows that carry a column reaching this many standard deviations.
_SPIKY = 30
# Standard errors come from a Hessian that is one short step old. They may have three digits
# fewer than the coefficients.
_STALE_HESSIAN = 1e-3
# A start that loses this much more than the model without features has met an outlier.
_MISLED = 1.5


def newton(
    objective: Objective, start: Floats, limits: Limits, sample: Evaluate | None = None
) -> Solver[Solution]:
    here, curvature = yield from _begin(objective, start)
    earlier, boost = None, 1.0
    for iteration in range(1, limits.max_iter + 1):
        if objective.is_perfect(here):
            return Solution(here, False, iteration)
        solve = _solver(objective, here, curvature)
        step = solve(here.gradient)
        if damped := _with_wild_levels_damped(objective, here, step):
            solve = _solver(objective, damped, _curvature(objective, damped))
            step = solve(here.gradient)
        effect = objective.largest_effect(step)
        error, anchor = effect**2 / 2, None
        if sample and objective.typical_effect(step) < _SHORT_STEP:
            anchor = sample(Request(here.position, with_hessian=True))
            step, error = _corrected(objective, sample, anchor, here, solve, step, error)
        if not objective.penalty.alpha:
            error = max(error, _STALE_HESSIAN * _staleness(objective, here, anchor, step))
        if error <= limits.tol:
            return Solution(_arrive(objective, here, step, sample, anchor), True, iteration)

        fading = np.zeros_like(step)
        if (
            curvature
            and effect > _SHORT_STEP
            and earlier is not None
            and _fades(objective, here, earlier)
        ):
            fading = curvature.fading_part(here.gradient, earlier, _FADING)
        boost = 2 * boost if fading.any() else 1.0
        found = yield from line_search(objective, here, step + (boost - 1) * fading, True)
        if found is None:
            return Solution(here, False, iteration)
        earlier = here.hessian
        if found[1] < 1:
            # Whichever short cut led too far, it has lost its credit.
            earlier, boost, sample = None, 1.0, None if anchor else sample
        here = found[0]
        curvature = _curvature(objective, here)
    return Solution(here, False, limits.max_iter)


def _begin(objective: Objective, start: Floats) -> Solver[tuple[Point, Curvature | None]]:
    """The first point. It gives up what of the start the data shows to be far wrong."""
    here = yield Request(start, with_hessian=True)
    curvature = _curvature(objective, here)
    if curvature and (wrong := curvature.overshot).size:
        # The start is separated where the data is not.
        weighted = objective.metric @ wrong
        start = start - wrong @ np.linalg.lstsq(wrong.T @ weighted, start @ weighted)[0]
        here = yield Request(start, with_hessian=True)
        curvature = _curvature(objective, here)
    if here.value > _MISLED * objective.null_loss:
        here = yield Request(objective.null_model, with_hessian=True)
        curvature = _curvature(objective, here)
    return here, curvature


def _staleness(objective: Objective, here: Point, anchor: Point | None, step: Floats) -> float:
    """The relative error in the Hessian that `_arrive` would give."""
    if anchor is None:
        return objective.typical_effect(step)
    assert here.hessian is not None and anchor.hessian is not None
    exact, sampled = here.hessian.diagonal(), anchor.hessian.diagonal()
    mismatch = np.abs(sampled - exact) / (sampled + exact + np.finfo(float).tiny)
    return 4 * float(np.sqrt(np.mean(mismatch**2))) * objective.typical_effect(step)


def _fades(objective: Objective, here: Point, earlier: Floats) -> bool:
    """Far cheaper than finding the directions. A penalty leaves none that fade for ever."""
    assert here.hessian is not None
    return not objective.penalty.alpha and not is_positive_definite(
        _FADING * here.hessian - earlier
    )


def _curvature(objective: Objective, point: Point) -> Curvature | None:
    """None under an L1 penalty, which has its own solve and no optimum at infinity."""
    assert point.hessian is not None
    if objective.l1.any():
        return None
    return Curvature.of(objective, point.hessian, point.gradient)


def _solver(
    objective: Objective, point: Point, curvature: Curvature | None
) -> Callable[[Floats], Floats]:
    """From a gradient to a step."""
    if curvature:
        return curvature.newton_step
    hessian, position = point.hessian, point.position
    assert hessian is not None
    return lambda gradient: proximal_step(hessian, gradient, objective.l1, position)


def longest_level_steps(position: Floats) -> Floats:
    return np.maximum(_LEVEL_STEP, np.abs(position) / 2)


def _with_wild_levels_damped(objective: Objective, here: Point, step: Floats) -> Point | None:
    """None if no level's step is too long.

    A rare level with one rare outcome has almost no curvature, and would be sent to certainty.
    Shortening the whole step instead would hold every other term back, for dozens of passes.
    """
    assert here.hessian is not None
    levels = objective.coordinates.pack(objective.coordinates.levels)
    longest = longest_level_steps(here.position)
    if not (levels & (np.abs(step) > longest)).any():
        return None
    lacking = np.maximum(np.abs(here.gradient) / longest - here.hessian.diagonal(), 0.0)
    return replace(here, hessian=here.hessian + np.diag(levels * lacking))


def _corrected(
    objective: Objective,
    sample: Evaluate,
    anchor: Point,
    here: Point,
    solve: Callable[[Floats], Floats],
    plain: Floats,
    plain_error: float,
) -> tuple[Floats, float]:
    """The step again, allowing for the bend in the sample's gradient; and its likely error."""
    assert anchor.hessian is not None and here.hessian is not None
    # Squared lengths of the step and of each change to it, in the Hessian's own norm.
    step, lengths = plain, [float(plain @ here.hessian @ plain)]
    while len(lengths) < 2 or lengths[-1] > max(_SETTLED**2 * lengths[1], _NOISE * lengths[0]):
        ahead = sample(Request(here.position + step))
        bend = ahead.gradient - anchor.gradient - anchor.hessian @ step
        change = solve(here.gradient + bend) - step
        lengths.append(float(change @ here.hessian @ change))
        # One heavy row can bend the sample's gradient far more than the data's. Changes that
        # keep shrinking add up to less than the step, so it still leads downhill.
        if not lengths[-1] <= _CONTRACTION**2 * lengths[-2]:
            return plain, plain_error
        step = step + change
    correction = objective.typical_effect(step - plain)
    spiky = objective.coordinates.pack(objective.reach > _SPIKY * objective.coordinates.spread)
    unsampled = objective.largest_effect(plain * spiky) ** 2 / 2
    return step, min(plain_error, max(_SAMPLING_ERROR * correction, unsampled))


def _arrive(
    objective: Objective, here: Point, step: Floats, sample: Evaluate | None, anchor: Point | None
) -> Point:
    """The point at the end of the last step, which is too short to be worth a pass."""
    assert here.hessian is not None
    position = here.position + step
    value = here.value + objective.slope(here, step) + float(step @ here.hessian @ step) / 2
    hessian = here.hessian
    if sample and anchor:
        ahead = sample(Request(position, with_hessian=True))
        assert anchor.hessian is not None and ahead.hessian is not None
        hessian = hessian + (ahead.hessian - anchor.hessian)
    return replace(
        here,
        position=position,
        loss=value - objective.penalty_at(position),
        value=value,
        gradient=here.gradient + here.hessian @ step,
        hessian=hessian,
    )
