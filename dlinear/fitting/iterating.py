"""What iterative fits of every family share: their passes, their limits and their failures."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from dlinear.fitting.design import Design
from dlinear.fitting.options import Options
from dlinear.solvers.first_order import Preconditioner, Refresh, gradient_descent, lbfgs
from dlinear.solvers.objective import Evaluate, Limits, Objective, Point, Request, Solution, Solver
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.class_curvature import ClassDerivatives
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.merging import Summarisers
from dlinear.stats.summaries.rough import rough_derivatives

# The names of summaries in a solver's pass.
HESSIAN, STATISTICS = "gradient and Hessian", "statistics"
NEWTON_ITERATIONS = 100
FIRST_ORDER_ITERATIONS = 1000
# With fewer rows for each coefficient, a fit to the sample misleads more than it helps.
_SAMPLE_ROWS_PER_COEFFICIENT = 20


class ExtraSummaries(Protocol):
    """Summaries that are made in a solver's passes, so that they need no pass of their own."""

    def summarisers(self, shift: Floats, coefficients: Floats) -> Summarisers: ...

    def receive(self, sums: Mapping[str, Any]) -> None: ...


def summariser_of(
    design: Design,
    objective: Objective,
    request: Request,
    balance: Balance | None,
    spread: Floats | None = None,
) -> Callable[[Block], Derivatives | ClassDerivatives]:
    """What a pass sums to answer the request. spread: as for `ClassDerivatives`."""
    family, coefficients = objective.family, objective.coefficients(request.position)
    given: dict[str, Any] = {"family": family, "coefficients": coefficients, "balance": balance}
    if request.with_hessian and family.n_predictors > 1 and not design.is_dense:
        return partial(ClassDerivatives.of, thinning=design.thinning, spread=spread, **given)
    if request.with_hessian and not design.gram.is_whole:
        return partial(rough_derivatives, thinning=design.thinning, **given)
    return partial(Derivatives.of, with_hessian=request.with_hessian, **given)


def on_all_rows(
    design: Design,
    objective: Objective,
    balance: Balance | None = None,
    extra: ExtraSummaries | None = None,
    spread: Floats | None = None,
) -> Evaluate:
    """The exact objective. Each call is a pass, unless the rows are in memory."""

    def evaluate(request: Request) -> Point:
        shift = objective.coordinates.shift
        summarise = summariser_of(design, objective, request, balance, spread)
        purpose = HESSIAN if request.with_hessian else "gradient"
        others = extra.summarisers(shift, objective.coefficients(request.position)) if extra else {}
        wanted: Summarisers = {purpose: summarise, **others}
        sums = design.rows.summarise_together(shift, wanted, is_linear=not (balance or others))
        if extra:
            extra.receive(sums)
        return objective.point(request.position, sums[purpose])

    return evaluate


def on_sample(design: Design, objective: Objective, balance: Balance | None) -> Evaluate | None:
    """An estimate of the objective that costs no pass, if the sample is large enough for one."""
    if design.rows.in_memory:
        return on_all_rows(design, objective, balance)
    rows = design.rows.sample(objective.coordinates.shift, balance) if design.is_dense else None
    if rows is None or len(rows) < _SAMPLE_ROWS_PER_COEFFICIENT * objective.coordinates.n_free:
        return None

    def evaluate(request: Request) -> Point:
        coefficients = objective.coefficients(request.position)
        sums = Derivatives.of(rows, objective.family, coefficients, request.with_hessian)
        return objective.point(request.position, sums)

    return evaluate


def descent(
    objective: Objective,
    start: Floats,
    precondition: Preconditioner | None,
    options: Options,
    refresh: Refresh | None = None,
) -> Solver[Solution]:
    solver = gradient_descent if options.solver == "gradient_descent" else lbfgs
    limits = Limits(options.tol, options.max_iter or FIRST_ORDER_ITERATIONS)
    return solver(objective, start, limits, precondition, refresh)


def failure_of(solution: Solution, solver: str) -> str | None:
    return None if solution.converged else stopped_short(solver, solution.n_iterations)


def stopped_short(solver: str, n_iterations: int) -> str:
    return (
        f"The fit has not converged: {solver} stopped short of the optimum at iteration "
        f"{n_iterations}. Raise `max_iter` or `tol`, or add a penalty with `alpha`."
    )
