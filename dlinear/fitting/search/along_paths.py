"""Held-out losses without a dense Hessian, from ordinary solvers that share their passes.

The alphas are cut into a few runs. On each fold, and on all the rows, a run's alphas are fitted in
turn, each from the optimum of the one before. As many runs advance in a pass as memory allows.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice, product, starmap

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.iterating import FIRST_ORDER_ITERATIONS, NEWTON_ITERATIONS, summariser_of
from dlinear.fitting.likelihood import Response
from dlinear.fitting.many_terms.likelihood import ManyTermsLikelihood
from dlinear.fitting.many_terms.preconditioners import (
    class_preconditioner,
    elimination_of,
    level_slopes,
)
from dlinear.fitting.search.from_passes import PassValidator
from dlinear.fitting.search.many_terms import ManyTermsValidator
from dlinear.fitting.search.search import TOLERANCE_FACTOR, Validation, all_but_one, failure_among
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.first_order import lbfgs
from dlinear.solvers.matrix_free import BlockPreconditioner, LevelSlopes
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Objective, Request, Solution, Solver
from dlinear.solvers.penalties import Quadratic, TotalPenalty
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.class_curvature import ClassDerivatives
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.folds import (
    NO_FOLD,
    FoldGrams,
    FoldParts,
    FoldRequest,
    Folds,
)
from dlinear.stats.summaries.gram import Gram

# More runs take fewer passes, but more arithmetic, since the first alpha of each starts cold.
_MOST_RUNS = 4


@dataclass
class _Fit:
    """A fit of one alpha to all folds but one.

    run: the places in the grid of that alpha, and of those that are to follow it.
    """

    held_out: int
    run: range
    objective: Objective
    solver: Solver[Solution]
    request: Request
    solution: Solution | None = None
    held_loss: float = np.nan

    def receive(self, sums: Derivatives | ClassDerivatives) -> None:
        point = self.objective.point(self.request.position, sums)
        try:
            self.request = self.solver.send(point)
        except StopIteration as finished:
            self.solution = finished.value


class PathValidator(ManyTermsValidator):
    grid_size = PassValidator.grid_size

    def __init__(self, design: Design, response: Response) -> None:
        self._response, options = response, design.options
        self._whole = whole = ManyTermsLikelihood(design, response).objective
        super().__init__(design, whole.coordinates, whole.baseline.curvature)
        assert options.cv
        # Least squares has the survey's folds, whatever the form of its Hessian.
        ranks = None if options.is_quadratic else design.survey.tally.first_ranks()
        self._folds = Folds(options.cv, options.random_state, ranks)

    def _validate(self, alphas: Sequence[float]) -> Validation:
        summarise = partial(FoldGrams.of, folds=self._folds, with_levels=False)
        grams = self.design.rows.summarise("scaling", self.coordinates.shift, summarise).grams
        training = {fold: gram for fold, (_, gram) in all_but_one(grams).items()}
        losses = {fold: np.empty(len(alphas)) for fold in training}
        path, converged = np.empty((len(alphas), *self.coordinates.free.shape)), []
        for fit in self._finished(alphas, {NO_FOLD: self.design.gram, **training}):
            assert fit.solution
            converged.append(fit.solution.converged)
            if fit.held_out == NO_FOLD:
                path[fit.run[0]] = self.coordinates.unpack(fit.solution.point.position)
            else:
                losses[fit.held_out][fit.run[0]] = fit.held_loss
        starts = list(map(self.coordinates.pack, path))
        return Validation(np.array(list(losses.values())), path, starts, failure_among(converged))

    def _finished(self, alphas: Sequence[float], training: Mapping[int, Gram]) -> Iterator[_Fit]:
        """Every fit. One that has been solved is scored in the pass that begins the next alpha."""

        def begin(fold: int, run: range, start: Floats = self._whole.null_model) -> _Fit:
            objective = self._objective(alphas[run[0]], self.scaled_to(training[fold]))
            solver = self._solver(objective, start)
            return _Fit(fold, run, objective, solver, next(solver))

        most = self.design.survey.cost.fits_at_once
        n_runs = min(max(most // len(training), 1), _MOST_RUNS, len(alphas))
        edges = [len(alphas) * index // n_runs for index in range(n_runs + 1)]
        waiting = starmap(begin, product(training, map(range, edges, edges[1:])))
        active, solved = list(islice(waiting, most)), list[_Fit]()
        while active or solved:
            self._advance(active, [fit for fit in solved if fit.held_out != NO_FOLD])
            yield from solved
            advanced, active, solved = active, [], []
            for fit in advanced:
                (solved if fit.solution else active).append(fit)
                if fit.solution and (rest := fit.run[1:]):
                    active.append(begin(fit.held_out, rest, fit.solution.point.position))
            active += islice(waiting, most - len(active))

    def _objective(self, alpha: float, coordinates: Coordinates) -> Objective:
        ridge = Quadratic(coordinates.pack(self._ridge(alpha, coordinates)))
        penalty = TotalPenalty.of(ridge, coordinates.n_free)
        return replace(self._whole, coordinates=coordinates, penalty=penalty)

    def _solver(self, objective: Objective, start: Floats) -> Solver[Solution]:
        options = self.design.options
        tol = options.tol * TOLERANCE_FACTOR
        if elimination_of(self.design, objective):
            return newton(objective, start, Limits(tol, options.max_iter or NEWTON_ITERATIONS))
        if objective.family.n_predictors > 1:
            refresh = class_preconditioner(self.design, objective)
        else:
            refresh = partial(BlockPreconditioner.at, objective, self._slopes)
        # Only the fold's own curvature shows which levels its training rows lack.
        limits = Limits(tol, options.max_iter or FIRST_ORDER_ITERATIONS)
        return lbfgs(objective, start, limits, precondition=None, refresh=refresh)

    @cached_property
    def _slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self._whole)

    def _advance(self, active: Sequence[_Fit], unscored: Sequence[_Fit]) -> None:
        """One pass, which takes the active fits a step further and scores the others."""
        if not (wanted := [*map(self._training, active), *map(self._scoring, unscored)]):
            return
        summarise = partial(FoldParts.of, folds=self._folds, wanted=wanted)
        purpose = f"cross-validating {len(wanted)} models"
        parts = self.design.rows.summarise(purpose, self.coordinates.shift, summarise).parts
        for fit, sums in zip(active, parts[: len(active)], strict=True):
            fit.receive(sums)
        for fit, sums in zip(unscored, parts[len(active) :], strict=True):
            fit.held_loss = sums.loss / sums.weight

    def _training(self, fit: _Fit) -> FoldRequest:
        summarise = summariser_of(self.design, fit.objective, fit.request, self._response.balance)
        return FoldRequest(fit.held_out, summarise)

    def _scoring(self, fit: _Fit) -> FoldRequest:
        """Held-out rows are never rebalanced, so they are scored without that offset."""
        assert fit.solution
        coefficients = fit.objective.coefficients(fit.solution.point.position)
        coefficients[0] -= self._response.balance_offset
        summarise = partial(
            Derivatives.of, family=self._whole.family, coefficients=coefficients, with_hessian=False
        )
        return FoldRequest(fit.held_out, summarise, is_held_out=True)
