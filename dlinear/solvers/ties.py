"""Choosing among the lasso's equally good optima, so that rounding does not decide.

The predictions are unique, but the coefficients of dependent columns need not be. An amount can
move from `b` to all of `g:b`, from the intercept to a column's levels, or between a term's classes.
Where as many coefficients then grow as shrink, the penalty ties too, and rounding decides where a
solver ends. Only columns whose gradient equals their penalty can take part (Tibshirani, 2013).
"""

from collections.abc import Sequence

import numpy as np

from dlinear.solvers.objective import Objective, Point
from dlinear.solvers.rank import null_space
from dlinear.stats.arrays import Floats

# A column may tie if its gradient is this share of its penalty, since a solver's last gradient is
# not exact. Including too many columns only costs time.
_NEARLY_ACTIVE = 0.9
# Each column's penalty is raised by a fixed random share of up to this, so that no two optima tie.
_PERTURBATION = 1e-5
_ROUNDING = 1e-10


def break_ties(gram: Floats, l1: Floats, path: Floats, gradients: Floats) -> Floats:
    """The optima in `path`, each moved to the one that the perturbed penalty prefers.

    That is a vertex of the set of optima, so its nonzero columns are independent.
    gram: has the null space of the loss's Hessian. The others are (optima, coefficients).
    """
    is_active = (path != 0) | (np.abs(gradients) >= _NEARLY_ACTIVE * l1)
    is_active[~l1.any(axis=1)] = False
    ever = np.flatnonzero(is_active.any(axis=0))
    square = gram[np.ix_(ever, ever)]
    if not (null := null_space(square)).size:
        return path
    scale = np.sqrt(square.diagonal())[:, None]
    null = _without_rounding(null * scale)
    weights = 1 + _PERTURBATION * np.random.default_rng(0).random(len(gram))[ever]
    path = path.copy()
    for position, penalty, active in zip(path, l1[:, ever], is_active[:, ever], strict=True):
        moves = _without_rounding(null @ null_space(null[~active].T @ null[~active])) / scale
        if moves.size and (penalty * position[ever]).any():
            position[ever] = _least_norm(position[ever], moves, penalty, weights)
    return path


def reported_positions(optima: Sequence[tuple[Objective, Point]]) -> Floats:
    """(optima, free coefficients), for a likelihood under penalties that differ only in alpha."""
    objective, path = optima[0][0], np.array([point.position for _, point in optima])
    if not objective.penalty.is_lasso or objective.gram is None:
        return path
    # Adding one amount to every class's predictor changes no probability.
    k = objective.family.n_predictors
    classes = np.eye(k) - (1 / k if k > 1 else 0)
    gram = objective.coordinates.pack_matrix(np.kron(classes, objective.gram))
    l1 = np.array([each.penalty.kink.above for each, _ in optima])
    return break_ties(gram, l1, path, np.array([point.gradient for _, point in optima]))


def _least_norm(x: Floats, moves: Floats, l1: Floats, weights: Floats) -> Floats:
    """x + moves @ u, for the u that minimises sum(weights * l1 * |x + moves @ u|).

    The dual program has only a row for each move: it maximises (l1 * x) @ s, subject to
    |s| <= weights and (l1 * moves)' s = 0. Its multipliers are u. It needs a variable only for
    each penalised coefficient that some move changes.
    """
    from scipy.optimize import linprog  # it is large, and most fits have no tie

    size = np.abs(l1 * x).max()
    moves = moves / np.abs(l1[:, None] * moves).max(axis=0)
    can_change = (l1 > 0) & moves.any(axis=1)
    solved = linprog(
        (-l1 * x / size)[can_change],
        A_eq=(l1 * moves.T)[:, can_change],
        b_eq=np.zeros(moves.shape[1]),
        bounds=np.column_stack([-weights, weights])[can_change],
        method="highs-ds",
        options={f"{side}_feasibility_tolerance": _ROUNDING for side in ("primal", "dual")},
    )
    if not solved.success:  # x is still an optimum
        return x
    moved = x + size * moves @ solved.eqlin.marginals
    return np.where((l1 > 0) & (l1 * np.abs(moved) < _ROUNDING * size), 0.0, moved)


def _without_rounding(directions: Floats) -> Floats:
    """Each column scaled to a largest entry of 1."""
    directions = directions / np.abs(directions).max(axis=0, initial=0.0)
    return np.where(np.abs(directions) > _ROUNDING, directions, 0.0)
