"""Held-out losses without a dense Hessian, from ordinary solvers that share their passes.

The alphas are cut into a few runs. On each fold, and on all the rows, a run's alphas are fitted in
turn, each from the optimum of the one before. As many runs advance in a pass as memory allows.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.iterating import FIRST_ORDER_ITERATIONS, NEWTON_ITERATIONS
from dlinear.fitting.likelihood import Response
from dlinear.fitting.many_terms.likelihood import ManyTermsLikelihood
from dlinear.fitting.many_terms.preconditioners import (
    block_preconditioner,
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
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.folds import (
    NO_FOLD,
    FoldGrams,
    FoldParts,
    Folds,
    OnFold,
)

# More runs take fewer passes, but more arithmetic, since the first alpha of each starts cold.
_MOST_RUNS = 4


@dataclass
class _Fit:
    """Of the first alpha in `run`, which has their places in the grid, on all folds but one."""

    held_out: int
    run: range
    objective: Objective
    solver: Solver[Solution]
    request: Request
    solution: Solution | None = None

    def receive(self, sums: Derivatives) -> None:
        try:
            self.request = self.solver.send(self.objective.point(self.request.position, sums))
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
        by_fold, most = self._coordinates_by_fold(), self.design.survey.cost.fits_at_once
        n_runs = min(max(most // len(by_fold), 1), _MOST_RUNS, len(alphas))
        edges = [len(alphas) * i // n_runs for i in range(n_runs + 1)]
        waiting = deque(product(by_fold, map(range, edges, edges[1:])))
        losses = {fold: np.empty(len(alphas)) for fold in by_fold if fold != NO_FOLD}
        path, converged = np.empty((len(alphas), *self.coordinates.free.shape)), []

        def begin(fold: int, run: range, start: Floats = self._whole.null_model) -> _Fit:
            objective = self._objective(alphas[run[0]], by_fold[fold])
            solver = self._solver(objective, start)
            return _Fit(fold, run, objective, solver, next(solver))

        active: list[_Fit] = []
        unscored: list[_Fit] = []
        while waiting or active or unscored:
            while waiting and len(active) < most:
                active.append(begin(*waiting.popleft()))
            for fit, loss in zip(unscored, self._advance(active, unscored), strict=True):
                losses[fit.held_out][fit.run[0]] = loss
            advanced, active, unscored = active, [], []
            for fit in advanced:
                if fit.solution is None:
                    active.append(fit)
                    continue
                converged.append(fit.solution.converged)
                position = fit.solution.point.position
                if fit.held_out == NO_FOLD:
                    path[fit.run[0]] = self.coordinates.unpack(position)
                else:
                    unscored.append(fit)
                if rest := fit.run[1:]:
                    active.append(begin(fit.held_out, rest, position))
        starts = list(map(self.coordinates.pack, path))
        return Validation(np.array(list(losses.values())), path, starts, failure_among(converged))

    def _coordinates_by_fold(self) -> dict[int, Coordinates]:
        summarise = partial(FoldGrams.of, folds=self._folds, with_levels=False)
        grams = self.design.rows.summarise("scaling", self.coordinates.shift, summarise).grams
        own = {fold: self.scaled_to(training) for fold, (_, training) in all_but_one(grams).items()}
        return {NO_FOLD: self.coordinates, **own}

    def _objective(self, alpha: float, coordinates: Coordinates) -> Objective:
        ridge = Quadratic(coordinates.pack(self._ridge(alpha, coordinates)))
        penalty = TotalPenalty.of(ridge, coordinates.n_free)
        return replace(self._whole, coordinates=coordinates, penalty=penalty)

    def _solver(self, objective: Objective, start: Floats) -> Solver[Solution]:
        options = self.design.options
        tol = options.tol * TOLERANCE_FACTOR
        if elimination_of(self.design, objective):
            return newton(objective, start, Limits(tol, options.max_iter or NEWTON_ITERATIONS))
        limits = Limits(tol, options.max_iter or FIRST_ORDER_ITERATIONS)
        if objective.family.n_predictors > 1:
            return lbfgs(objective, start, limits, block_preconditioner(self.design, objective, []))
        refresh = partial(BlockPreconditioner.at, objective, self._slopes)
        return lbfgs(objective, start, limits, None, refresh)

    @cached_property
    def _slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self._whole)

    def _advance(self, active: Sequence[_Fit], unscored: Sequence[_Fit]) -> list[float]:
        """One pass. It answers the active fits, and gives the held-out losses of the others."""
        wanted = [*map(self._training, active), *map(self._scoring, unscored)]
        summarise = partial(FoldParts.of, folds=self._folds, wanted=wanted)
        purpose = f"cross-validating {len(wanted)} models"
        parts = self.design.rows.summarise(purpose, self.coordinates.shift, summarise).parts
        for fit, sums in zip(active, parts, strict=False):
            fit.receive(sums)
        return [sums.loss / sums.weight for sums in parts[len(active) :]]

    def _training(self, fit: _Fit) -> OnFold:
        summarise = partial(
            Derivatives.of,
            family=self._whole.family,
            coefficients=fit.objective.coefficients(fit.request.position),
            with_hessian=fit.request.with_hessian,
            balance=self._response.balance,
        )
        return OnFold(fit.held_out, summarise)

    def _scoring(self, fit: _Fit) -> OnFold:
        """Held-out rows are never rebalanced, so they are scored without that offset."""
        assert fit.solution
        coefficients = fit.objective.coefficients(fit.solution.point.position)
        coefficients[0] -= self._response.balance_offset
        summarise = partial(
            Derivatives.of, family=self._whole.family, coefficients=coefficients, with_hessian=False
        )
        return OnFold(fit.held_out, summarise, is_held_out=True)
