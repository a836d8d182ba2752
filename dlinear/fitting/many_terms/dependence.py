"""Dependent and separated terms in a design with too many levels for a matrix of all the terms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.iterating import FIRST_ORDER_ITERATIONS
from dlinear.fitting.many_terms.preconditioners import block_preconditioner, eliminated
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.first_order import lbfgs
from dlinear.solvers.matrix_free import LevelSlopes
from dlinear.solvers.objective import Baseline, Limits, Objective, Point, Request, drive
from dlinear.solvers.penalties import TotalPenalty
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.inference import against_zero

_LIMITS = Limits(tol=1e-9, max_iter=FIRST_ORDER_ITERATIONS)
# Of an effect that starts at about 1, more than this is no error of the solver's.
_LEFT_OVER = 1e-5


def independent(design: Design, coordinates: Coordinates) -> tuple[Coordinates, Floats]:
    """The coordinates less the columns that elimination shows the others to span; and
    (columns, directions) that change neither a prediction nor the penalty."""
    shrunk = design.penalty.shrunk(len(coordinates.free))
    elimination = eliminated(design, coordinates.without(shrunk))
    if elimination is None or elimination.is_usable:
        return coordinates, np.empty((len(coordinates.used), 0))
    left_out, null = elimination.dependence()
    design.check_constraints_bite(coordinates, null)
    return coordinates.without(left_out), null


def undetermined(
    design: Design,
    coordinates: Coordinates,
    slopes: Sequence[LevelSlopes],
    weigh: Callable[[Block], Floats] | None = None,
) -> Bools:
    """(columns, 1): the terms whose coefficients gradients leave to depend on the start.

    Least squares of a target of zeros takes a random start to zero, except along X's null space.
    `weigh` gives the rows other weights than their own.
    """
    coordinates = coordinates.without(design.penalty.shrunk(len(coordinates.free)))
    baseline, none = Baseline.of_least_squares(1.0), TotalPenalty(coordinates.n_free)
    objective = Objective(coordinates, baseline, none, coordinates.spread, gram=None)

    def evaluate(request: Request) -> Point:
        summarise = partial(
            against_zero, coefficients=coordinates.unpack(request.position), weigh=weigh
        )
        sums = design.rows.summarise("dependent terms", coordinates.shift, summarise)
        return objective.point(request.position, replace(sums, weight=sums.weight or 1.0))

    effects, random = objective.typical_effects, np.random.default_rng(0)
    start = random.standard_normal(len(effects)) / effects
    precondition = block_preconditioner(design, objective, slopes)
    solution = drive(lbfgs(objective, start, _LIMITS, precondition), evaluate)
    if not solution.converged:
        raise DataError(
            "The terms are too nearly dependent to be told apart among so many levels. Set alpha "
            f"above 0.{design.absorbing_advice}"
        )
    null = coordinates.unshifted(coordinates.unpack(solution.point.position))
    # Cells that are fitted in place of their margins hide any dependence among those terms.
    for nest in design.nests:
        amounts = random.standard_normal(null.shape) / coordinates.spread[nest.cells[0]]
        null += nest.cancelling(amounts)
    null = coordinates.shifted(design.recoded(null))
    null[np.abs(null) * coordinates.spread[:, None] < _LEFT_OVER] = 0.0
    return coordinates.involved(null[:, :, None])
