"""Solvers that need only gradients from a pass.

SciPy's L-BFGS stops once the loss no longer falls. Through rounding, that happens when the
coefficients have eight digits, and sooner for a rare level. These stop on the size of the step.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from dlinear.solvers.line_search import line_search
from dlinear.solvers.objective import Limits, Objective, Point, Request, Solution, Solver
from dlinear.stats.arrays import Floats

# Multiplies a gradient by an approximate inverse Hessian.
Preconditioner: TypeAlias = Callable[[Floats], Floats]
# Makes a new preconditioner from a point that has the diagonal blocks of its Hessian.
Refresh: TypeAlias = Callable[[Point], Preconditioner]
# A move, and the change in the gradient over it.
_Pair: TypeAlias = tuple[Floats, Floats]

_HISTORY = 20
# A step that moves a predictor by more than this changes the curvature enough to measure it again.
_LONG_STEP = 0.2
# So does a fall in the loss to this share, which hundreds of columns can make in short steps each.
# For many classes, those further measurements were found to cost passes.
_FALLEN = 0.7
# Past this effect on a predictor, a coefficient's tolerance grows with it, as its rounding does.
_LARGE_EFFECT = 20.0
# The error after a quasi-Newton step is taken to be at least this share of the step.
_FASTEST_RATE = 0.01


def lbfgs(
    objective: Objective,
    start: Floats,
    limits: Limits,
    precondition: Preconditioner | None,
    refresh: Refresh | None = None,
    history: int = _HISTORY,
) -> Solver[Solution]:
    """Limited-memory BFGS, whose first inverse Hessian is `length` times the preconditioner.

    If none is given, `refresh` makes one at the start.
    """
    here = yield Request(start, with_hessian=precondition is None)
    if precondition is None:
        assert refresh
        precondition = refresh(here)
    pairs: deque[_Pair] = deque(maxlen=history)
    length, measured_at = 1.0, here.loss
    for iteration in range(1, limits.max_iter + 1):
        step = -_two_loop(here.gradient, pairs, length, precondition)
        # The tolerance shrinks with `length`, or a small one would be mistaken for convergence.
        size = objective.typical_effect(step)
        scale = np.maximum(np.abs(here.position) * objective.typical_effects / _LARGE_EFFECT, 1.0)
        if objective.typical_effect(step / scale) <= limits.tol * min(length, 1.0):
            return Solution(replace(here, position=here.position + step), True, iteration)
        has_fallen = objective.family.n_predictors == 1 and here.loss < _FALLEN * measured_at
        is_stale = refresh is not None and (size > _LONG_STEP or has_fallen)
        found = yield from line_search(objective, here, step, with_hessian=is_stale)
        if found is None:
            return Solution(here, False, iteration)
        earlier, here = here, found[0]
        if refresh and is_stale:
            precondition, measured_at = refresh(here), here.loss
        move, change = here.position - earlier.position, here.gradient - earlier.gradient
        if move @ change > 0:
            pairs.append((move, change))
            length = float((move @ change) / (change @ precondition(change)))
    return Solution(here, False, limits.max_iter)


# Steepest descent in the preconditioner's metric, with Barzilai-Borwein step lengths.
gradient_descent = partial(lbfgs, history=0)


def _two_loop(
    gradient: Floats, pairs: deque[_Pair], length: float, precondition: Preconditioner
) -> Floats:
    amounts = []
    for move, change in reversed(pairs):
        amounts.append((move @ gradient) / (move @ change))
        gradient = gradient - amounts[-1] * change
    direction = length * precondition(gradient)
    for (move, change), amount in zip(pairs, reversed(amounts), strict=True):
        direction += (amount - (change @ direction) / (move @ change)) * move
    return direction


def bfgs(objective: Objective, start: Floats, limits: Limits, hessian: Floats) -> Solver[Solution]:
    """Proximal quasi-Newton from a good guess at the Hessian.

    Steps shrink at a steady rate, so the error that a step leaves is about that rate times its
    size. The last step is taken without a pass.
    """
    here, size = (yield Request(start)), 0.0
    for iteration in range(1, limits.max_iter + 1):
        step = objective.penalty.proximal_step(hessian, here.gradient, here.position)
        size, last_size = objective.typical_effect(step), size
        rate = max(size / last_size, _FASTEST_RATE) if size < last_size else 1.0
        if rate * size <= limits.tol:
            return Solution(replace(here, position=here.position + step), True, iteration)
        found = yield from line_search(objective, here, step, with_hessian=False)
        if found is None:
            return Solution(here, False, iteration)
        earlier, here = here, found[0]
        move, change = here.position - earlier.position, here.gradient - earlier.gradient
        expected = hessian @ move
        # The BFGS update, unless the measured curvature is so low as to make it nearly singular.
        if move @ change > 1e-3 * (move @ expected) > 0:
            hessian = hessian + np.outer(change, change) / (move @ change)
            hessian -= np.outer(expected, expected) / (move @ expected)
    return Solution(here, False, limits.max_iter)
