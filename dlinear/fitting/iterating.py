"""What iterative fits of every family share: their passes, their limits and their failures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from dlinear.fitting.clusters import Clusters
from dlinear.fitting.design import Design
from dlinear.fitting.options import Options
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.elimination import Elimination
from dlinear.solvers.first_order import Preconditioner, Refresh, gradient_descent, lbfgs
from dlinear.solvers.level_slopes import LevelSlopes
from dlinear.solvers.matrix_free import BlockPreconditioner
from dlinear.solvers.objective import Evaluate, Limits, Objective, Point, Request, Solution, Solver
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.together import Summarisers, Together

NEWTON_ITERATIONS = 100
FIRST_ORDER_ITERATIONS = 1000
# With fewer rows for each coefficient, a fit to the sample misleads more than it helps.
_SAMPLE_ROWS_PER_COEFFICIENT = 20


class Companion(Protocol):
    """Has summaries of its own made in a solver's passes, so that they need none."""

    def summarisers(self, shift: Floats, coefficients: Floats) -> Summarisers: ...

    def receive(self, sums: Mapping[str, Any]) -> None: ...


def summarise_together(design: Design, shift: Floats, wanted: Summarisers) -> Mapping[str, Any]:
    """One pass for all that is wanted, and none for nothing."""
    if not wanted:
        return {}
    return design.summarise(
        ", ".join(wanted), shift, partial(Together.of, summarisers=wanted)
    ).parts


def clusters_of(design: Design, shift: Floats) -> Clusters | None:
    ways = design.encoding.cluster
    return Clusters(ways, partial(summarise_together, design, shift)) if ways else None


def reach_of(design: Design, coordinates: Coordinates) -> Floats:
    """(columns,): how far from its shift each column goes."""
    reach, extremes = coordinates.spread.copy(), design.survey.extremes
    reach[coordinates.numeric] = np.abs(extremes - coordinates.shift).max(axis=0)
    sizes = np.append(0.0, np.abs(extremes).max(axis=0))
    return np.where(coordinates.slopes, sizes[coordinates.slopes], reach)


def on_all_rows(
    design: Design,
    objective: Objective,
    balance: Balance | None = None,
    companion: Companion | None = None,
) -> Evaluate:
    def evaluate(request: Request) -> Point:
        shift, coefficients = objective.coordinates.shift, objective.coefficients(request.position)
        summarise = partial(
            Derivatives.of,
            family=objective.family,
            coefficients=coefficients,
            with_hessian=request.with_hessian,
            balance=balance,
        )
        purpose = "gradient and Hessian" if request.with_hessian else "gradient"
        if design.survey.distinct and not (balance or companion):
            rows = design.survey.distinct.rows.shifted_to(shift)
            return objective.point(request.position, summarise(rows))
        others = companion.summarisers(shift, coefficients) if companion else {}
        sums = summarise_together(design, shift, {purpose: summarise, **others})
        if companion:
            companion.receive(sums)
        return objective.point(request.position, sums[purpose])

    return evaluate


def on_sample(design: Design, objective: Objective, balance: Balance | None) -> Evaluate | None:
    """An estimate of the objective that costs no pass, if the sample is large enough for one."""
    if design.is_in_hand:
        return on_all_rows(design, objective, balance)
    if (rows := weighted_sample(design, objective, balance)) is None:
        return None

    def evaluate(request: Request) -> Point:
        coefficients = objective.coefficients(request.position)
        sums = Derivatives.of(rows, objective.family, coefficients, request.with_hessian)
        return objective.point(request.position, sums)

    return evaluate


def weighted_sample(design: Design, objective: Objective, balance: Balance | None) -> Block | None:
    """Those of `sample_rows`, if they are enough to fit the objective."""
    rows = sample_rows(design, objective.coordinates.shift, balance)
    if rows is None or (design.survey.distinct and not balance):
        return rows
    needed = _SAMPLE_ROWS_PER_COEFFICIENT * objective.coordinates.n_free
    return rows if objective.gram is not None and len(rows) >= needed else None


def sample_rows(design: Design, shift: Floats, balance: Balance | None = None) -> Block | None:
    """Rows whose weighted sums estimate those of all the rows."""
    if design.survey.distinct and not balance:
        return design.survey.distinct.rows.shifted_to(shift)
    if (sample := design.survey.sample) is None:
        return None
    rows, chance = sample.rows, sample.whole.chance
    weight = rows.weight / chance
    if balance is not None:
        # Drawing from rows that were drawn already would only add noise.
        weight *= np.where(chance == 1, balance.copies(rows), balance.rates[rows.target])
    return replace(rows, shift=shift, weight=weight)


def descent(
    objective: Objective,
    start: Floats,
    precondition: Preconditioner,
    options: Options,
    refresh: Refresh | None = None,
) -> Solver[Solution]:
    solver = gradient_descent if options.solver == "gradient_descent" else lbfgs
    limits = Limits(options.tol, options.max_iter or FIRST_ORDER_ITERATIONS)
    return solver(objective, start, limits, precondition, refresh)


def elimination_of(design: Design, objective: Objective) -> Elimination | None:
    """For rows of the typical curvature. None where the first pass kept too little for it, or
    where terms are all but dependent."""
    if not design.gram.products.by_level or objective.family.n_predictors > 1:
        return None
    about = design.gram.about(np.append(objective.coordinates.shift, 0.0))
    products = about.products.divided(about.weight / objective.baseline.curvature).peeled()[0]
    elimination = Elimination(objective.coordinates, products, objective.l2)
    return elimination if elimination.is_usable else None


def block_preconditioner(
    design: Design, objective: Objective, slopes: Sequence[LevelSlopes]
) -> Preconditioner:
    about = design.gram.about(np.append(objective.coordinates.shift, 0.0))
    dense = about.products.dense[:-1, :-1] / about.weight
    return BlockPreconditioner.typical(objective, dense, design.level_shares, slopes)


def failure_of(solution: Solution, solver: str) -> str | None:
    return None if solution.converged else stopped_short(solver, solution.n_iterations)


def stopped_short(solver: str, n_iterations: int) -> str:
    return (
        f"The fit has not converged: {solver} stopped short of the optimum at iteration "
        f"{n_iterations}. Raise `max_iter` or `tol`, or add a penalty with `alpha`."
    )
