"""Going on with a likelihood in other columns, where its Hessian has run out of digits.

A Hessian weighs only the rows that are in doubt. Columns can be far from dependent, and yet agree
to seven digits on those rows: a polynomial or a spline of a long tail does so, if the tail has only
one outcome. A sum of squares then loses what tells them apart, and they seem to be separated.

A QR pass over the rows in doubt keeps twice as many digits. Each such column is replaced by its
residual on the others, which spans the same model, and the fit is finished in those columns.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dlinear.fitting import strengths
from dlinear.fitting.likelihood import Likelihood
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import is_positive_definite
from dlinear.solvers.objective import Objective, Solution
from dlinear.solvers.rank import CholeskyFactor, Factoring, unexplained
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.inference import (
    Overlap,
    reweighted,
    weighted_products,
    weights_in_doubt,
)
from dlinear.stats.summaries.qr import QRFactor

# If the others leave under this share of a column's curvature, its error keeps under six digits.
_FEW_DIGITS = 1e-10
# The columns are then replaced that have under this share left, among the rows in doubt.
_WEAK = 1e-7


def maximise(
    likelihood: Likelihood, start: Floats | None, dispersion: float | None
) -> tuple[Likelihood, Solution]:
    """As `strengths.maximise`. The likelihood that it returns may be in other columns."""
    likelihood, first = strengths.maximise(likelihood, start, dispersion)
    if not _lacks_digits(likelihood, first):
        return likelihood, first
    if likelihood.balance and likelihood.balance.leaves_rows_out:
        # The caller then keeps every row. Draws go by levels' codes, which other columns lack.
        return likelihood, replace(first, converged=False)
    if (basis := _basis(likelihood, first)) is None:
        return likelihood, first
    coordinates = likelihood.objective.coordinates
    start = coordinates.pack(np.linalg.solve(basis, coordinates.unpack(first.point.position)))
    likelihood, second = strengths.maximise(likelihood.in_basis(basis), start, dispersion)
    return likelihood, replace(second, n_iterations=first.n_iterations + second.n_iterations)


def separated_in_full(likelihood: Likelihood, solution: Solution, overlap: Overlap) -> Floats:
    """As `separated_directions`. That also goes by the squares of the rows in doubt, so what it
    finds among several numbers is looked for again in better columns."""
    from dlinear.solvers.separation import separated_directions  # scipy.optimize is large

    design, objective = likelihood.design, likelihood.objective
    coordinates, point = objective.coordinates, solution.point
    found = separated_directions(objective, overlap, design.n_rows)
    is_moved = coordinates.involved(coordinates.unpack(found)).any(axis=1)
    if (is_moved & coordinates.numbers).sum() < 2 or objective.is_perfect(point):
        return found
    was_tried = design.basis is not None or _lacks_digits(likelihood, solution)
    if was_tried or (basis := _basis(likelihood, solution)) is None:
        return found
    other = likelihood.in_basis(basis)
    summarise = partial(
        Overlap.of,
        family=objective.family,
        coefficients=np.linalg.solve(basis, objective.coefficients(point.position)),
        certain=objective.baseline.certain,
    )
    overlap = other.design.rows.summarise("separation", coordinates.shift, summarise)
    found = coordinates.unpack(separated_directions(other.objective, overlap, design.n_rows))
    return np.tensordot(basis, found, 1).swapaxes(0, 1)[coordinates.free.T]


def _lacks_digits(likelihood: Likelihood, solution: Solution) -> bool:
    design, objective, hessian = likelihood.design, likelihood.objective, solution.point.hessian
    family = design.encoding.family
    if hessian is None or design.basis is not None or (family and not family.has_sides):
        return False
    was_stopped = design.options.max_iter and not solution.converged
    if was_stopped or not objective.can_separate or objective.is_perfect(solution.point):
        return False
    diagonal = hessian.diagonal()
    lowered = hessian - np.diag(_FEW_DIGITS * diagonal)
    if not np.isfinite(hessian).all() or is_positive_definite(lowered):
        return False
    # Levels that are separated look the same, but their cross-products are exact.
    coordinates = objective.coordinates
    is_judged = coordinates.pack(_unpenalised(objective).used) & (diagonal > 0)
    is_number = coordinates.pack(coordinates.numbers)
    levels, numbers = np.flatnonzero(is_judged & ~is_number), np.flatnonzero(is_judged & is_number)
    left = unexplained(hessian, np.sqrt(diagonal), levels, numbers)
    return not is_positive_definite(left - _FEW_DIGITS * np.eye(len(left)))


def _basis(likelihood: Likelihood, solution: Solution) -> Floats | None:
    """As `Design.basis`. None if QR finds the columns dependent too, so that they are separated."""
    objective = likelihood.objective
    gram, factor = _factor_in_doubt(likelihood, solution)
    shares = factor.root.diagonal() ** 2 / gram.diagonal()[factor.kept]
    is_weak = (shares < _WEAK) & ~objective.coordinates.levels[factor.kept]
    if not is_weak.any():
        return None
    assert objective.gram is not None
    weak, residuals = factor.kept[is_weak], factor.inverse_root()[:, is_weak]
    squares = np.einsum("ij,ik,kj->j", residuals, objective.gram, residuals)
    basis = np.eye(len(gram))
    basis[:, weak] = residuals * np.sqrt(objective.gram.diagonal()[weak] / squares)
    return basis


def _factor_in_doubt(likelihood: Likelihood, solution: Solution) -> tuple[Floats, CholeskyFactor]:
    """X'WX of the rows in doubt, for a unit of their weight, and its factor by QR."""
    objective, rows = likelihood.objective, likelihood.design.rows
    shift = objective.coordinates.shift
    in_doubt = partial(
        weights_in_doubt,
        family=objective.family,
        coefficients=objective.coefficients(solution.point.position),
        certain=objective.baseline.certain,
    )
    summarise = partial(reweighted, weighted_products, in_doubt)
    gram = rows.summarise("the rows in doubt", shift, summarise).to_matrix()
    weight = gram[0, 0] or 1.0
    gram /= weight
    factoring = Factoring(gram, _unpenalised(objective).without(gram.diagonal() == 0))
    of = partial(QRFactor.of, shift=shift, mixing=factoring.mixing(), solution=np.zeros(len(gram)))
    qr = rows.summarise("QR", shift, partial(reweighted, of, in_doubt))
    triangle, products = qr.factor[:-1, :-1] / np.sqrt(weight), qr.products[:, :-1] / weight
    return gram, factoring.from_triangle(triangle, products)


def _unpenalised(objective: Objective) -> Coordinates:
    """Without the columns on which a penalty or a constraint acts, since those must stay."""
    penalty, coordinates = objective.penalty, objective.coordinates
    acts = (penalty.diagonal > 0) | penalty.kink.is_present | penalty.inequalities.involved
    return coordinates.without(coordinates.unpack(acts.astype(float)).sum(axis=1) > 0)
