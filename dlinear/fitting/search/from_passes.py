"""Held-out losses of a likelihood. Every fold and alpha advances one step in each pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from dlinear.errors import OptionError
from dlinear.fitting.design import Design
from dlinear.fitting.iterating import NEWTON_ITERATIONS, on_all_rows, on_sample
from dlinear.fitting.likelihood import DenseLikelihood, Response
from dlinear.fitting.options import Options
from dlinear.fitting.penalty import ModelPenalty
from dlinear.fitting.search.search import (
    TOLERANCE_FACTOR,
    VANISHING_RIDGE,
    Validation,
    Validator,
    all_but_one,
    exempt_dependence,
    failure_among,
    lacks_a_column,
)
from dlinear.fitting.starting import SAMPLE_LIMITS, class_covariances
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import is_positive_definite
from dlinear.solvers.first_order import bfgs
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Objective, Point, Request, Solution, Solver, drive
from dlinear.solvers.rank import least_penalised
from dlinear.solvers.ties import reported_positions
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.families import Bernoulli
from dlinear.stats.summaries.folds import NO_FOLD, FoldGrams, Folds, FoldSums
from dlinear.stats.summaries.gram import Gram

# A candidate that has not converged after so many passes gets a Hessian of its own.
_QUASI_NEWTON_ROUNDS = 6
# Bounds the candidates' Hessians, at 2 GB in all.
MAX_HESSIAN_CELLS = 2**28
# The first pass takes an exact Hessian at one alpha in so many, to correct the sample's, unless
# its predictors are nearer than _FAR_APART to the last such alpha's, in root mean square.
_ALPHAS_PER_HESSIAN, _FAR_APART = 4, 0.2
# A step that moves no predictor by more than this needs no check that it leads downhill.
_SAFE_STEP = 0.5
# Makes a Hessian of dependent columns count as positive definite.
_JITTER = 1e-10


@dataclass
class _Candidate:
    """One alpha, trained on all folds but `held_out`.

    hessian: an estimate of the loss's Hessian at the start.
    """

    penalty: ModelPenalty
    objective: Objective
    held_out: int
    request: Request
    hessian: Floats
    solver: Solver[Solution] | None = None
    best: Point | None = None
    solution: Solution | None = None
    held_loss: float = np.nan

    def receive(self, point: Point, limits: Limits) -> None:
        if self.solver is None:
            hessian = self.hessian + self.objective.penalty.hessian(point.position)
            self.solver = bfgs(self.objective, point.position, limits, hessian)
            next(self.solver)
        if self.best is None or point.value < self.best.value:
            self.best = point
        try:
            self.request = self.solver.send(point)
        except StopIteration as finished:
            self.solution = finished.value

    def turn_to_newton(self, limits: Limits) -> None:
        assert self.best
        # Newton's error is the square of its last step, and the held-out loss is from before that.
        squared = max(limits.tol**2, float(np.finfo(float).eps))
        tol = squared if self.objective.family.converges_quadratically else limits.tol
        self.solver = newton(self.objective, self.best.position, limits._replace(tol=tol))
        self.request = next(self.solver)


class PassValidator(Validator):
    grid_size = 20

    def __init__(self, design: Design, response: Response) -> None:
        self.design, self._response, options = design, response, design.options
        self._whole = whole = DenseLikelihood(design, response).objective
        assert whole.gram is not None and options.cv  # without one, a search is refused
        self.coordinates = whole.coordinates
        # About the means, so that the grid does not depend on where the columns were shifted to.
        means = whole.gram[0] * self.coordinates.numeric * options.fit_intercept
        self.curvatures = whole.baseline.curvature * (whole.gram.diagonal() - means**2)
        self._folds = Folds(options.cv, options.random_state, design.survey.tally.first_ranks())
        self._can_tie = whole.penalty.is_lasso or bool(design.penalty.exempt)
        self._partial_grams: dict[int, Floats] = {}  # of the folds in which ties matter
        tol = options.tol * TOLERANCE_FACTOR
        self._limits = Limits(tol, options.max_iter or NEWTON_ITERATIONS)

    def null_gradient(self, penalised: Bools) -> Floats:
        design, whole, balance = self.design, self._whole, self._response.balance
        family, is_plain = whole.family, not (balance or design.terms.has_offset)
        position, others = whole.null_model, self.coordinates.without(penalised)
        if others.used[1:].any():
            position = self.coordinates.pack(others.unpack(self._optimum_on(others)))
        elif isinstance(family, Bernoulli) and is_plain and design.options.fit_intercept:
            covariances = class_covariances(design, family, self.coordinates.shift)
            return -covariances[:, None] * self.coordinates.free
        evaluate = on_all_rows(design, whole, balance)
        return self.coordinates.unpack(evaluate(Request(position)).gradient)

    def validate(self, alphas: Sequence[float]) -> Validation:
        n_free, n_folds = self.coordinates.n_free, self._folds.count
        if len(alphas) * (n_folds + 1) * n_free**2 > MAX_HESSIAN_CELLS:
            raise OptionError(
                f"{n_free:,} coefficients are too many to search {len(alphas)} alphas on {n_folds} "
                "folds at once. Give fewer alphas, folds or features."
            )
        wholes, start = [], self._whole.null_model
        for penalty in map(self._penalty_at, alphas):
            objective = self._objective(penalty, self.coordinates)
            start, hessian = self._guess(objective, start)
            wholes.append(_Candidate(penalty, objective, NO_FOLD, Request(start), hessian))
        if self.design.survey.sample and not self.design.rows.in_memory:
            self._approach(wholes)
        grid = [[replace(each, held_out=i) for i in range(NO_FOLD, n_folds)] for each in wholes]
        # A Hessian costs as much as a quarter as many gradients as it has rows.
        if n_free <= _ALPHAS_PER_HESSIAN * 4 * (n_folds + 1) and not self.design.rows.in_memory:
            for whole in self._far_apart([row[0] for row in grid[::-_ALPHAS_PER_HESSIAN]]):
                whole.request = whole.request._replace(with_hessian=True)
        candidates = [candidate for row in grid for candidate in row]
        self._solve(candidates)
        self._rescore_ties(candidates)

        solutions = [candidate.solution for candidate in candidates if candidate.solution]
        positions = list(self._reported([row[0] for row in grid], self._whole.gram))
        losses = np.array([[candidate.held_loss for candidate in row[1:]] for row in grid]).T
        failure = failure_among([solution.converged for solution in solutions])
        path = np.array(list(map(self.coordinates.unpack, positions)))
        return Validation(losses[~np.isnan(losses[:, 0])], path, positions, failure)

    def _solve(self, candidates: Sequence[_Candidate]) -> None:
        for n_rounds in count():
            if not (waiting := [each for each in candidates if each.solution is None]):
                return
            if n_rounds == _QUASI_NEWTON_ROUNDS:
                for candidate in waiting:
                    candidate.turn_to_newton(self._limits)
            self._advance(waiting, is_first=not n_rounds)

    def _optimum_on(self, coordinates: Coordinates) -> Floats:
        design, balance = self.design, self._response.balance
        objective = self._objective(design.penalty, coordinates)
        start, _ = self._guess(objective, objective.null_model)
        solver = newton(objective, start, self._limits._replace(tol=design.options.tol))
        return drive(solver, on_all_rows(design, objective, balance)).point.position

    def _reported(self, candidates: Sequence[_Candidate], gram: Floats | None) -> Floats:
        """Their optima, with the lasso's ties broken, and zeros for what is within its error."""
        optima = [
            (replace(c.objective, gram=gram), c.solution.point) for c in candidates if c.solution
        ]
        positions = reported_positions(optima)
        is_noise = np.abs(positions) * self._whole.typical_effects <= self._limits.tol
        return np.where(is_noise & self._whole.penalty.kink.is_present, 0.0, positions)

    def _rescore_ties(self, candidates: Sequence[_Candidate]) -> None:
        """One more pass, if breaking a tie moves a fold's predictions for rows that it lacks.

        Along a direction that has neither training rows nor a penalty, a fold would keep what its
        start learnt from the held-out rows. It gets the limit of a vanishing ridge instead.
        """
        moved, coordinates = [], self.coordinates
        scale = coordinates.penalty_scale(standardize=True)
        for fold, gram in self._partial_grams.items():
            own = [each for each in candidates if each.held_out == fold]
            left_out, null = exempt_dependence(self.design, coordinates, gram)
            for each, tied in zip(own, self._reported(own, gram + np.diag(left_out)), strict=True):
                assert each.solution
                position = coordinates.pack(least_penalised(coordinates.unpack(tied), null, scale))
                move = position - each.solution.point.position
                if self._whole.typical_effect(move) > self._limits.tol:
                    each.request = Request(position)
                    moved.append(each)
        if not moved:
            return
        sums = self._sums_at_requests(f"scoring {len(moved)} models", moved, self._folds)
        for index, each in enumerate(moved):
            each.held_loss = sums.mean_held_loss(index, np.zeros(self.coordinates.free.shape))

    def _sums_at_requests(
        self, purpose: str, models: Sequence[_Candidate], folds: Folds
    ) -> FoldSums:
        coefficients = [each.objective.coefficients(each.request.position) for each in models]
        summarise = self._summariser(models, np.stack(coefficients, axis=1), np.arange(len(models)))
        wanted = {purpose: partial(summarise, folds=folds)}
        return self.design.rows.summarise_together(self.coordinates.shift, wanted)[purpose]

    def _penalty_at(self, alpha: float) -> ModelPenalty:
        least = VANISHING_RIDGE * self._whole.baseline.curvature
        return self.design.at(alpha or least, is_ridge=not alpha).penalty

    def _objective(self, penalty: ModelPenalty, coordinates: Coordinates) -> Objective:
        return replace(self._whole, coordinates=coordinates, penalty=penalty.on_free(coordinates))

    def _guess(self, objective: Objective, start: Floats) -> tuple[Floats, Floats]:
        """A position near the optimum, and an estimate of the loss's Hessian there."""
        if sample := on_sample(self.design, objective, self._response.balance):
            point = drive(newton(objective, start, SAMPLE_LIMITS), sample).point
            assert point.hessian is not None
            return point.position, point.hessian - objective.penalty.hessian(point.position)
        return start, objective.metric - objective.penalty.hessian()

    def _approach(self, wholes: Sequence[_Candidate]) -> None:
        """Take each alpha one step on all the rows, before its folds set out from there.

        A sample's optimum is further from theirs than they are from each other, and this pass has
        one model for each alpha where a later one has one for each fold too.
        """
        purpose = f"approaching {len(wholes)} models"
        sums = self._sums_at_requests(purpose, wholes, replace(self._folds, count=1))
        for index, each in enumerate(wholes):
            objective, position = each.objective, each.request.position
            gradient = objective.point(position, sums.training(index)).gradient
            hessian = each.hessian + objective.penalty.hessian(position)
            step = objective.penalty.proximal_step(hessian, gradient, position)
            if objective.largest_effect(step) <= _SAFE_STEP:
                each.request = Request(position + step)

    def _far_apart(self, candidates: Sequence[_Candidate]) -> list[_Candidate]:
        chosen, whole = list(candidates[:1]), self._whole
        assert whole.gram is not None
        for each in candidates[1:]:
            move = self.coordinates.unpack(each.request.position - chosen[-1].request.position)
            if np.vdot(move, whole.gram @ move) > (_FAR_APART * whole.baseline.unit) ** 2:
                chosen.append(each)
        return chosen

    def _summariser(
        self, candidates: Sequence[_Candidate], coefficients: Floats, points: Ints
    ) -> partial[FoldSums]:
        return partial(
            FoldSums.of,
            family=self._whole.family,
            coefficients=coefficients,
            points=points,
            held_out=np.array([each.held_out for each in candidates]),
            with_hessian=[i for i, each in enumerate(candidates) if each.request.with_hessian],
            folds=self._folds,
            balance=self._response.balance,
            balance_offset=self._response.balance_offset,
        )

    def _advance(self, waiting: Sequence[_Candidate], is_first: bool) -> None:
        coefficients = [each.objective.coefficients(each.request.position) for each in waiting]
        # In the first pass, all the folds of an alpha are at the same point.
        distinct, points = np.unique(np.stack(coefficients, axis=1), axis=1, return_inverse=True)
        purpose = f"cross-validating {len(waiting)} models"
        wanted: dict[str, partial] = {purpose: self._summariser(waiting, distinct, points.ravel())}
        if is_first:
            wanted["scaling"] = partial(FoldGrams.of, folds=self._folds, with_levels=self._can_tie)
        sums = self.design.rows.summarise_together(self.coordinates.shift, wanted)
        if is_first:
            self._rescale(waiting, sums["scaling"].grams)
            _correct_hessians(waiting, sums[purpose])
        for index, candidate in enumerate(waiting):
            seen, objective = candidate.request.position, candidate.objective
            candidate.receive(objective.point(seen, sums[purpose].training(index)), self._limits)
            if candidate.solution:
                move = objective.coordinates.unpack(candidate.solution.point.position - seen)
                candidate.held_loss = sums[purpose].mean_held_loss(index, move)

    def _rescale(self, candidates: Sequence[_Candidate], grams: Sequence[Gram]) -> None:
        whole, by_fold = self.coordinates, {}
        for fold, (_, gram) in all_but_one(grams).items():
            if self._can_tie:
                training = gram.about(np.append(whole.shift, 0.0)).split()[0]
                left_out, _ = exempt_dependence(self.design, whole, training)
                if left_out.any() or lacks_a_column(training, whole):
                    self._partial_grams[fold] = training
            by_fold[fold] = self.scaled_to(gram)
        for candidate in candidates:
            coordinates = by_fold.get(candidate.held_out, whole)
            candidate.objective = self._objective(candidate.penalty, coordinates)


def _correct_hessians(candidates: Sequence[_Candidate], sums: FoldSums) -> None:
    """Add to each the error that the sample's Hessian has at the nearest alpha with an exact one,
    unless that would take over half of its curvature in some direction."""
    if not sums.hessians:
        return
    errors = {}
    for index in sums.hessians:
        objective, position = candidates[index].objective, candidates[index].request.position
        exact = objective.point(position, sums.training(index)).hessian
        assert exact is not None
        errors[index] = exact - objective.penalty.hessian(position) - candidates[index].hessian
    for index, candidate in enumerate(candidates):
        hessian, error = candidate.hessian, errors[min(errors, key=lambda at: abs(at - index))]
        if is_positive_definite(hessian / 2 + error + np.diag(_JITTER * hessian.diagonal())):
            candidate.hessian = hessian + error


def n_fits_of(options: Options) -> int:
    """A likelihood's search fits every alpha at once, on each fold and on all the rows."""
    if not options.cv or options.is_quadratic:
        return 1
    alphas = options.alphas or PassValidator.grid_size
    return (options.cv + 1) * (alphas if isinstance(alphas, int) else len(alphas))
