"""Penalised least squares for a whole list of alphas, at about the cost of one fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from dlinear.solvers.coordinates import Penalty
from dlinear.solvers.lasso import minimise_lasso
from dlinear.solvers.least_squares import NormalEquations
from dlinear.solvers.ties import break_ties
from dlinear.stats.arrays import Bools, Floats

# X'X is held as a sparse matrix if it has this many columns, and nearly all its entries lie in
# this share of them, as when one column has most of the levels. Its factors then stay sparse.
_MANY_COLUMNS, _BORDER_SHARE = 300, 0.05
# Up to this condition number, an eigendecomposition leaves the path seven digits.
_WELL_CONDITIONED = 1e9


def penalised_path(equations: NormalEquations, penalty: Penalty, alphas: Sequence[float]) -> Floats:
    """(alphas, columns): shifted coefficients, for falling alphas."""
    coordinates = equations.coordinates
    xx, xy = coordinates.pack_matrix(equations.xx), coordinates.pack(equations.xy)
    l1, l2 = map(coordinates.pack, coordinates.penalty_weights(replace(penalty, alpha=1.0)))
    is_bordered = _is_bordered(xx != 0)
    path = [] if is_bordered or l1.any() else _ridge_path(xx, xy, l2, alphas)
    matrix = sparse.csr_array(xx) if is_bordered else xx
    for alpha in alphas[len(path) :]:
        hessian = matrix + sparse.diags_array(alpha * l2)
        start = path[-1] if path else np.zeros(len(xy))
        path.append(minimise_lasso(hessian, hessian @ start - xy, alpha * l1, start))
    return coordinates.unpack(np.array(path).T)[:, 0].T


def reported_path(equations: NormalEquations, penalty: Penalty, alphas: Sequence[float]) -> Floats:
    """`penalised_path`, with the lasso's ties broken."""
    path, coordinates = penalised_path(equations, penalty, alphas), equations.coordinates
    if penalty.l1_ratio == 1:
        free, xx = coordinates.used, equations.xx
        l1 = np.outer(alphas, coordinates.penalty_scale(penalty.standardize)[free])
        gradients = (path @ xx - equations.xy)[:, free]
        path[:, free] = break_ties(coordinates.pack_matrix(xx), l1, path[:, free], gradients)
    return path


def _is_bordered(is_filled: Bools) -> bool:
    """Whether a matrix is diagonal, but for a few full rows and columns."""
    if len(is_filled) < _MANY_COLUMNS:
        return False
    n_inner = int((1 - _BORDER_SHARE) * len(is_filled))
    inner, border = np.split(np.argsort(counts := is_filled.sum(axis=1)), [n_inner])
    return bool(counts[inner].sum() - is_filled[border][:, inner].sum() <= 2 * n_inner)


def _ridge_path(xx: Floats, xy: Floats, l2: Floats, alphas: Sequence[float]) -> list[Floats]:
    """The path for as many of the first alphas as one eigendecomposition serves.

    The unpenalised coefficients are eliminated. With the rest scaled to an equal penalty and their
    matrix V diag(d) V', the solution is V diag(1 / (d + alpha)) V' X'y.
    """
    loose, held = l2 == 0, l2 > 0
    if not held.any():
        return []
    scale, cross = l2[held] ** -0.5, xx[np.ix_(loose, held)]
    solved = np.linalg.lstsq(xx[np.ix_(loose, loose)], np.column_stack([cross, xy[loose]]))[0]
    reduced = (xx[np.ix_(held, held)] - cross.T @ solved[:, :-1]) * np.outer(scale, scale)
    values, vectors = eigh(reduced, overwrite_a=True, driver="evd")
    served = [a for a in alphas if a and values[-1] + a < _WELL_CONDITIONED * (values[0] + a)]
    pull = (scale * (xy[held] - solved[:, -1] @ cross)) @ vectors
    path = np.zeros((len(served), len(xy)))
    path[:, held] = scale * (pull / np.add.outer(served, values) @ vectors.T)
    path[:, loose] = solved[:, -1] - path[:, held] @ solved[:, :-1].T
    return list(path)
