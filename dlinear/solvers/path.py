"""Penalised least squares for a whole list of alphas, at about the cost of one fit."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from dlinear.solvers.least_squares import NormalEquations
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Baseline, Limits, Objective, Point, Request, drive
from dlinear.solvers.penalties import TotalPenalty
from dlinear.solvers.ties import break_ties
from dlinear.stats.arrays import Bools, Floats

# X'X is held as a sparse matrix if it has this many columns, and nearly all its entries lie in
# this share of them, as when one column has most of the levels. Its factors then stay sparse.
_MANY_COLUMNS, _BORDER_SHARE = 300, 0.05
# Up to this condition number, an eigendecomposition leaves the path seven digits.
_WELL_CONDITIONED = 1e9
# Steps on a Gram matrix cost no pass, so they go on until only rounding is left.
_LIMITS = Limits(tol=1e-10, max_iter=1000)


def penalised_path(
    equations: NormalEquations,
    fixed: TotalPenalty,
    scaled: TotalPenalty,
    alphas: Sequence[float],
    ties_matter: bool = True,
) -> Floats:
    """(alphas, columns): shifted coefficients under fixed + alpha * scaled, for falling alphas.

    Both penalties are on the design columns.
    ties_matter: whether to choose among the lasso's equally good optima, or to take any.
    """
    coordinates = equations.coordinates
    xx, xy = coordinates.pack_matrix(equations.xx), coordinates.pack(equations.xy)
    fixed, scaled = fixed.packed(coordinates.free), scaled.packed(coordinates.free)
    is_bordered = (fixed + scaled).is_diagonal and not fixed.inequalities and _is_bordered(xx != 0)
    path = []
    if not (is_bordered or fixed) and scaled.is_ridge and scaled.is_diagonal:
        path = _ridge_path(xx, xy, scaled.diagonal, alphas)
    matrix = sparse.csr_array(xx) if is_bordered else xx
    for alpha in alphas[len(path) :]:
        penalty, start = fixed + scaled * alpha, path[-1] if path else np.zeros(len(xy))
        if penalty.is_quadratic:
            added = sparse.diags_array(penalty.diagonal) if is_bordered else penalty.hessian()
            hessian = matrix + added
            path.append(penalty.minimum(hessian, hessian @ start - xy, start))
        else:
            path.append(_by_newton(equations, penalty, start))
    optima = np.array(path)
    if ties_matter and (fixed + scaled * alphas[0]).is_lasso:
        l1 = fixed.kink.above + np.outer(alphas, scaled.kink.above)
        optima = break_ties(xx, l1, optima, optima @ xx - xy)
    return coordinates.unpack(optima.T)[:, 0].T


def _by_newton(equations: NormalEquations, penalty: TotalPenalty, start: Floats) -> Floats:
    """For a penalty that is not quadratic. The Gram matrix gives every derivative of the loss."""
    coordinates, baseline = equations.coordinates, Baseline.of_least_squares(equations.yy)
    xx, xy = coordinates.pack_matrix(equations.xx), coordinates.pack(equations.xy)

    def evaluate(request: Request) -> Point:
        b = request.position
        loss = equations.mean_square(coordinates.unpack(b)[:, 0]) / 2
        gradient, hessian = xx @ b - xy + penalty.gradient(b), xx + penalty.hessian(b)
        return Point(b, 1.0, loss, loss + penalty.value(b), gradient, hessian, hessian.diagonal())

    objective = Objective(coordinates, baseline, penalty, coordinates.spread, equations.xx)
    solution = drive(newton(objective, start, _LIMITS), evaluate)
    if not solution.converged:
        raise ArithmeticError("Newton's method did not reach the penalised least squares solution.")
    return solution.point.position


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
    free, shrunk = l2 == 0, l2 > 0
    if not shrunk.any():
        return []
    scale, cross = l2[shrunk] ** -0.5, xx[np.ix_(free, shrunk)]
    solved = np.linalg.lstsq(xx[np.ix_(free, free)], np.column_stack([cross, xy[free]]))[0]
    reduced = (xx[np.ix_(shrunk, shrunk)] - cross.T @ solved[:, :-1]) * np.outer(scale, scale)
    values, vectors = eigh(reduced, overwrite_a=True, driver="evd")
    served = [a for a in alphas if a and values[-1] + a < _WELL_CONDITIONED * (values[0] + a)]
    rotated = (scale * (xy[shrunk] - solved[:, -1] @ cross)) @ vectors
    path = np.zeros((len(served), len(xy)))
    path[:, shrunk] = scale * (rotated / np.add.outer(served, values) @ vectors.T)
    path[:, free] = solved[:, -1] - path[:, shrunk] @ solved[:, :-1].T
    return list(path)
