"""Cross-validating a logistic model. Every fold and alpha advances one step in each pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.fitting.class_mix import ClassMix
from dlinear.fitting.design import Design
from dlinear.fitting.iterating import NEWTON_ITERATIONS, on_all_rows, on_sample
from dlinear.fitting.likelihood import SAMPLE_LIMITS, Likelihood
from dlinear.fitting.options import LogisticOptions
from dlinear.fitting.search import alpha_grid, training_grams, verdict
from dlinear.results.model import Search
from dlinear.solvers.first_order import bfgs
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Objective, Point, Request, Solution, Solver, drive
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.folds import Folds, FoldSums
from dlinear.stats.summaries.gram import Gram

_GRID_SIZE = 20
_NO_FOLD = -1
# Where the sample's Hessian has not served by then, a candidate is worth a Hessian of its own.
_QUASI_NEWTON_ROUNDS = 6
# A loss is flat near its optimum, so it needs fewer digits of the coefficients than `tol` gives.
_TOLERANCE_FACTOR = 100
# Each candidate keeps a Hessian of its own.
_MAX_HESSIAN_CELLS = 2**28


@dataclass
class _Candidate:
    """One alpha, trained on all folds but `held_out`."""

    objective: Objective
    held_out: int
    solver: Solver[Solution]
    request: Request
    best: Point | None = None
    solution: Solution | None = None
    held_loss: float = np.nan

    def turn_to_newton(self, limits: Limits) -> None:
        assert self.best
        # Newton's error is the square of its last step, and the held-out loss is from before that.
        exact = limits._replace(tol=limits.tol**2)
        self.solver = newton(self.objective, self.best.position, exact)
        self.request = next(self.solver)


@dataclass(frozen=True)
class LogisticSearch:
    """start: the chosen alpha's solution, for the final fit to polish."""

    alpha: float
    search: Search
    start: Floats | None
    failure: str | None


def search_logistic(design: Design, options: LogisticOptions) -> LogisticSearch:
    mix = ClassMix(design, options)
    if design.survey.tally.class_rows.min() < 2:
        raise DataError(
            f"A class of {design.target!r} has only 1 sample, so one fold would have to train "
            "without it. Leave that class out."
        )
    likelihood = Likelihood(design, mix, options.model_copy(update={"alpha": 1.0}))
    whole, null_model = likelihood.objective, likelihood.objective.null_model
    assert whole.gram is not None  # a likelihood without one refuses to be searched

    def null_gradient() -> Floats:
        point = on_all_rows(design, whole, mix.balance)(Request(null_model))
        return whole.coordinates.unpack(point.gradient)

    curvatures = mix.curvature * whole.gram.diagonal()
    alphas = alpha_grid(options, _GRID_SIZE, whole.coordinates, curvatures, null_gradient)
    by_fold = {_NO_FOLD: whole} | {
        fold: _scaled_by(whole, design, gram) for fold, gram in training_grams(design).items()
    }
    if len(alphas) * len(by_fold) * whole.coordinates.n_free**2 > _MAX_HESSIAN_CELLS:
        raise OptionError(
            f"{whole.coordinates.n_free:,} coefficients are too many to search {len(alphas)} "
            f"alphas on {options.cv} folds at once. Give fewer alphas, folds or features."
        )

    limits = Limits(options.tol * _TOLERANCE_FACTOR, options.max_iter or NEWTON_ITERATIONS)
    grid, start = [], null_model
    for alpha in alphas:
        start, hessian = _guess(design, mix, _with_alpha(whole, alpha), start)
        grid.append(
            [
                _candidate(_with_alpha(objective, alpha), fold, whole, start, hessian, limits)
                for fold, objective in by_fold.items()
            ]
        )
    candidates = [candidate for row in grid for candidate in row]
    folds = Folds(len(design.survey.grams), options.random_state)
    for n_rounds in count():
        if not (waiting := [candidate for candidate in candidates if candidate.solution is None]):
            break
        for candidate in waiting if n_rounds == _QUASI_NEWTON_ROUNDS else ():
            candidate.turn_to_newton(limits)
        _advance(design, mix, folds, waiting)

    solutions = [candidate.solution for candidate in candidates if candidate.solution]
    positions = [solution.point.position for solution in solutions[:: len(by_fold)]]
    path = np.array([whole.coordinates.unpack(position) for position in positions])
    losses = np.array([[candidate.held_loss for candidate in row[1:]] for row in grid]).T
    alpha, search = verdict(design, options, whole.coordinates, alphas, losses, path)
    failure = None
    if unfinished := sum(not solution.converged for solution in solutions):
        failure = (
            f"The search has not converged in {unfinished} of its {len(solutions)} fits. Raise "
            "max_iter, or leave out the smallest alphas."
        )
    return LogisticSearch(alpha, search, positions[alphas.index(alpha)] if alpha else None, failure)


def _with_alpha(objective: Objective, alpha: float) -> Objective:
    return replace(objective, penalty=replace(objective.penalty, alpha=alpha))


def _scaled_by(whole: Objective, design: Design, gram: Gram) -> Objective:
    """Scaling comes from the training rows alone. The shift stays, so that passes are shared."""
    own = design.coordinates(True, gram)
    coordinates = replace(whole.coordinates, spread=own.spread).without(own.constant)
    return replace(whole, coordinates=coordinates)


def _guess(
    design: Design, mix: ClassMix, objective: Objective, start: Floats
) -> tuple[Floats, Floats]:
    """A position near the optimum, and about the Hessian of the loss there."""
    if sample := on_sample(design, objective, mix.balance):
        point = drive(newton(objective, start, SAMPLE_LIMITS), sample).point
        assert point.hessian is not None
        return point.position, point.hessian - np.diag(objective.l2)
    return start, objective.metric - np.diag(objective.l2)


def _candidate(
    objective: Objective,
    fold: int,
    whole: Objective,
    start: Floats,
    hessian: Floats,
    limits: Limits,
) -> _Candidate:
    own = whole.coordinates.pack(objective.coordinates.free)
    hessian = hessian[np.ix_(own, own)] + np.diag(objective.l2)
    solver = bfgs(objective, start[own], limits, hessian)
    return _Candidate(objective, fold, solver, next(solver))


def _advance(design: Design, mix: ClassMix, folds: Folds, waiting: Sequence[_Candidate]) -> None:
    coefficients = [each.objective.coefficients(each.request.position) for each in waiting]
    summarise = partial(
        FoldSums.of,
        family=mix.family,
        coefficients=np.stack(coefficients, axis=1),
        held_out=np.array([each.held_out for each in waiting]),
        with_hessian=[index for index, each in enumerate(waiting) if each.request.with_hessian],
        folds=folds,
        balance=mix.balance,
        balance_offset=mix.balance_offset,
    )
    shift = waiting[0].objective.coordinates.shift
    sums = design.summarise(f"cross-validating {len(waiting)} models", shift, summarise)
    for index, candidate in enumerate(waiting):
        if candidate.held_out != _NO_FOLD:
            candidate.held_loss = sums.held_loss[index] / sums.held_weight[index]
        point = candidate.objective.point(candidate.request.position, sums.training(index))
        if candidate.best is None or point.value < candidate.best.value:
            candidate.best = point
        try:
            candidate.request = candidate.solver.send(point)
        except StopIteration as finished:
            candidate.solution = finished.value
