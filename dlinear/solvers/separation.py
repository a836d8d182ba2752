"""Which coefficients have no finite estimate.

The loss falls for ever along the directions d of a cone: those that move no row away from its
target. A term is separated if some d in that cone moves it. The cone is found in two steps that
depend on no small eigenvalue of the Hessian. Rows that are not predicted with certainty cannot
move, so d lies in the null space of their unweighted cross-products. Within that space, a linear
program finds which of the other rows can move (Konis 2007; Geyer 2009).
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from dlinear.solvers.objective import Objective
from dlinear.solvers.rank import null_space
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.inference import Overlap

# A row moves along a direction if it does so by more than this share of the direction's size.
_MOVES = 1e-8


def separated_directions(objective: Objective, overlap: Overlap, n_rows: int) -> Floats:
    """(free coefficients, directions): a basis of the space that the cone spans."""
    coordinates = objective.coordinates
    doubt = coordinates.pack_matrix(overlap.doubt.assemble(objective.family))
    # Nor can a penalty grow along d.
    null = null_space(doubt + (objective.penalty * n_rows).hessian())
    if not null.size:
        return null
    sizes = np.abs(null) * objective.typical_effects[:, None]
    null = np.where(sizes > _MOVES * sizes.max(axis=0), null, 0.0) / sizes.max(axis=0)
    directions = coordinates.unpack(null)
    moves = np.zeros((len(overlap.rows), null.shape[1]))
    for predictor, contrast in enumerate(overlap.contrasts.T):
        moves += contrast[:, None] * overlap.rows.times(directions[:, predictor])
    moves[np.abs(moves) < _MOVES * objective.baseline.unit] = 0.0
    moves = moves[moves.any(axis=1)]
    moves /= np.abs(moves).max(axis=1, keepdims=True, initial=0.0)
    pinned = moves[~_can_gain(moves)]
    return null @ null_space(pinned.T @ pinned)


def _can_gain(moves: Floats) -> Bools:
    """The rows i for which some u has moves @ u >= 0 and moves[i] @ u > 0.

    It maximises sum(t) subject to moves @ u >= t and 0 <= t <= 1. Since u can be scaled up, each
    t is then 0 or 1.
    """
    n_rows, n_directions = moves.shape
    if not n_rows:
        return np.zeros(0, dtype=bool)
    solved = linprog(
        np.append(np.zeros(n_directions), -np.ones(n_rows)),
        A_ub=sparse.hstack([sparse.csr_array(-moves), sparse.eye_array(n_rows)]),
        b_ub=np.zeros(n_rows),
        bounds=[(None, None)] * n_directions + [(0, 1)] * n_rows,
    )
    # If the program fails, every row that the fit predicts with certainty counts as separated.
    return solved.x[n_directions:] > 0.5 if solved.success else np.ones(n_rows, dtype=bool)
