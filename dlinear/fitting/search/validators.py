"""Which validator serves a design, by the form of its Hessian."""

from dataclasses import replace

from dlinear.fitting.design import Design
from dlinear.fitting.likelihood import Response
from dlinear.fitting.search.along_paths import PathValidator
from dlinear.fitting.search.by_elimination import EliminationValidator
from dlinear.fitting.search.from_grams import GramValidator
from dlinear.fitting.search.from_passes import MAX_HESSIAN_CELLS, PassValidator, n_fits_of
from dlinear.fitting.search.search import VANISHING_RIDGE, Validator
from dlinear.solvers.objective import Baseline

# Elimination is quicker than a dense solve from so many levels, if they are most of the terms.
_MANY_LEVELS, _MOST_TERMS = 200, 0.75


def likelihood_validator(design: Design, response: Response) -> Validator:
    design = replace(design, eliminates=_gains_by_elimination(design, response.baseline))
    return (PassValidator if design.is_dense else PathValidator)(design, response)


def least_squares_validator(design: Design, baseline: Baseline) -> Validator:
    if design.is_dense:
        return GramValidator(design)
    if design.gram.products.by_level:
        return EliminationValidator(design)
    return PathValidator(design, Response(baseline))


def _gains_by_elimination(design: Design, baseline: Baseline) -> bool:
    """Elimination takes only a ridge, and more passes. But a dense step costs about as much for
    each cell of its Hessian as a pass does for each row, and each fold and alpha holds a Hessian.
    """
    options, penalty, alphas = design.options, design.penalty, design.options.alphas
    is_ridge = penalty.shrinks_all and not (options.l1_ratio or penalty.by_feature)
    if not is_ridge or len(design.classes) > 2 or design.encoding.sparse:
        return False
    # Under next to no ridge, dependent terms need the dense solver, which can leave them out.
    if isinstance(alphas, tuple) and min(alphas) < VANISHING_RIDGE * baseline.curvature:
        return False
    n_levels, n_columns = max(map(len, design.levels), default=0), design.n_columns
    is_costly = n_columns**2 > min(design.n_rows, MAX_HESSIAN_CELLS / n_fits_of(options))
    return is_costly and n_levels >= max(_MANY_LEVELS, _MOST_TERMS * n_columns)
