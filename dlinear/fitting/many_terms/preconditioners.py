"""Stand-ins for the Hessian, from the survey's X'WX and the loss's typical curvature."""

from collections.abc import Sequence

import numpy as np

from dlinear.fitting.design import Design
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import Elimination
from dlinear.solvers.first_order import Preconditioner
from dlinear.solvers.level_slopes import LevelSlopes
from dlinear.solvers.matrix_free import BlockPreconditioner
from dlinear.solvers.objective import Objective
from dlinear.stats.arrays import Floats


def eliminated(
    design: Design, coordinates: Coordinates, ridge: Floats | None = None, curvature: float = 1.0
) -> Elimination | None:
    """X'WX with its largest factor eliminated. None where the survey kept no sums by level."""
    if not design.gram.products.by_level:
        return None
    about = design.gram.about(np.append(coordinates.shift, 0.0))
    products = about.products.divided(about.weight / curvature).peeled()[0]
    return Elimination(
        coordinates, products, np.zeros(coordinates.n_free) if ridge is None else ridge
    )


def elimination_of(design: Design, objective: Objective) -> Elimination | None:
    """For the objective. None also for several predictors, or terms that are nearly dependent."""
    if objective.family.n_predictors > 1:
        return None
    ridge, curvature = objective.penalty.diagonal, objective.baseline.curvature
    found = eliminated(design, objective.coordinates, ridge, curvature)
    return found if found and found.is_usable else None


def block_preconditioner(
    design: Design, objective: Objective, slopes: Sequence[LevelSlopes]
) -> Preconditioner:
    about = design.gram.about(np.append(objective.coordinates.shift, 0.0))
    dense = about.products.dense[:-1, :-1] / about.weight
    return BlockPreconditioner.typical(objective, dense, design.level_shares, slopes)
