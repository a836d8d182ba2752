"""Maximising the likelihood of any family, by each of the solvers."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dlinear.fitting.dependence import independent
from dlinear.fitting.design import Design
from dlinear.fitting.high_cardinality import check_many_terms
from dlinear.fitting.iterating import (
    NEWTON_ITERATIONS,
    Companion,
    block_preconditioner,
    descent,
    elimination_of,
    on_all_rows,
    on_sample,
    reach_of,
    weighted_sample,
)
from dlinear.fitting.level_slopes import level_slopes
from dlinear.fitting.options import FIRST_ORDER, Options
from dlinear.fitting.pilot import corrected, from_survey_at, pilot_coefficients
from dlinear.fitting.weights import check_rank_is_not_from_weights
from dlinear.passes.pilot import Pilot
from dlinear.solvers.curvature import DenseCurvature
from dlinear.solvers.level_slopes import LevelSlopes
from dlinear.solvers.matrix_free import BlockPreconditioner
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Baseline, Limits, Objective, Point, Solution, drive
from dlinear.solvers.rank import Factoring
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS
from dlinear.stats.summaries.derivatives import Derivatives

# A sample's optimum is only good to about two digits, however closely it is found.
SAMPLE_LIMITS = Limits(tol=1e-4, max_iter=50)
# Corrected by a pilot's pass it is good to about four, and is found in a few steps or not at all.
_CORRECTED_LIMITS = Limits(tol=1e-6, max_iter=10)
# About the least log odds of any row, in a fit that separates them all.
_CERTAIN_LOG_ODDS = 20
_ROWS_FOR_A_MEDIAN = 1000
# A mean this many median deviations from the median is taken to be set by outliers.
_FAR = 100
# A pilot is dropped if its predictors are further than this from the optimum, in root mean square.
_NEAR_PILOT = 0.5


@dataclass(frozen=True)
class Response:
    """The target, as the fitting path sees it.

    balance: how many copies of each row count in training.
    balance_offset: the part of the baseline's offset that is due to `balance`.
    weights_are_counts: whether a row stands for as many rows as its weight, or for one.
    """

    baseline: Baseline
    balance: Balance | None = None
    balance_offset: Floats | float = 0.0
    weights_are_counts: bool = False


class Likelihood:
    """The objective, on the columns that are independent.

    null: (columns, directions) that leave every prediction unchanged. Empty under a penalty.
    companion: has summaries of its own made in each pass over all the rows.
    """

    def __init__(
        self,
        design: Design,
        response: Response,
        options: Options,
        companion: Companion | None = None,
    ) -> None:
        self.design, self.response, self.options = design, response, options
        coordinates = design.coordinates(penalised=options.alpha > 0)
        if options.fit_intercept and (some := design.survey.sample or design.survey.distinct):
            coordinates = replace(coordinates, shift=_among_the_rows(coordinates.shift, some.rows))
        elif options.fit_intercept:
            # With no sample to take medians from, those of the first rows must do.
            coordinates = replace(coordinates, shift=design.gram.shift[:-1])
        n_columns, k = len(coordinates.spread), response.baseline.family.n_predictors
        self.null: Floats = np.empty((n_columns, 0))
        gram = None
        if design.survey.is_dense and (k == 1 or k * n_columns <= MAX_DENSE_LEVELS):
            gram = design.gram.about(np.append(coordinates.shift, 0.0)).split()[0]
            if not options.alpha:
                factor = Factoring(gram, coordinates).from_gram()
                check_rank_is_not_from_weights(design, coordinates, factor)
                coordinates, self.null = coordinates.without(factor.left_out), factor.null
        else:
            check_many_terms(design, options)
            if not options.alpha:
                coordinates, self.null = independent(design, coordinates)
        if k > 1:
            coordinates = coordinates.for_classes(k, penalised=options.alpha > 0)
        reach = reach_of(design, coordinates)
        self.objective = Objective(coordinates, response.baseline, options.penalty, reach, gram)
        self._exact = on_all_rows(design, self.objective, response.balance, companion)
        # Distinct rows are a sample with no error. Only a companion still needs a pass.
        self._is_in_hand = design.is_in_hand or bool(design.survey.distinct and not companion)
        self._sample = on_sample(design, self.objective, response.balance)
        self.solver: str = options.solver
        if options.solver == "auto" and gram is not None:
            self.solver = "newton"
        elif options.solver == "auto":
            self.solver = "elimination" if elimination_of(design, self.objective) else "lbfgs"

    @cached_property
    def slopes(self) -> list[LevelSlopes]:
        return level_slopes(self.design, self.objective)

    def curvature(self, point: Point) -> DenseCurvature:
        assert point.hessian is not None
        return DenseCurvature.of(self.objective, point.hessian, point.gradient)

    def maximise(self, start: Floats | None = None) -> Solution:
        """`start` is for a caller who knows a better one than the sample gives."""
        objective, options = self.objective, self.options
        if self.solver in FIRST_ORDER:
            solution = self._descend()
            is_final = options.alpha or objective.gram is None
            return solution if is_final else self._with_exact_hessian(solution)
        limits = Limits(options.tol, options.max_iter or NEWTON_ITERATIONS)
        if self._is_in_hand:
            begin = objective.null_model if start is None else start
            return self._with_exact_hessian(drive(newton(objective, begin, limits), self._exact))
        begin = self._start() if start is None else start
        evaluate = self._exact
        if start is None and self._sample is None and self._has_sums_at_last_answer:
            evaluate = from_survey_at(begin, self.design, objective, self._exact)
        return drive(newton(objective, begin, limits, self._sample), evaluate)

    @property
    def _has_sums_at_last_answer(self) -> bool:
        design, last = self.design, self.design.start
        is_alike = last is design.pilot and last and last.vocabulary.classes == design.classes
        return bool(is_alike) and pilot_coefficients(design, self.objective) is not None

    def _start(self) -> Floats:
        anchor = pilot_coefficients(self.design, self.objective)
        if (anchor is None or self._sample is None) and (last := self._last_answer()) is not None:
            return last
        guess = self.fit_sample() if anchor is None else self._fit_corrected_sample(anchor)
        if guess and self.objective.is_perfect(guess.point):
            # The sample's boundary, but with its nearest rows still in doubt, as others will be.
            return guess.point.position / _CERTAIN_LOG_ODDS
        return guess.point.position if guess and guess.converged else self.objective.null_model

    def _last_answer(self) -> Floats | None:
        """An earlier fit's coefficients as a position, if it had the same classes."""
        last, found, objective = self.design.start, self.design.survey.vocabulary, self.objective
        if last is None or last.vocabulary.classes != found.classes:
            return None
        coordinates = objective.coordinates
        coefficients = last.on_columns(found, coordinates.shift)
        coefficients[0] -= objective.baseline.offset
        if coefficients.shape[1] > 1:
            coefficients -= coefficients[:, :1] * ~coordinates.free[:, :1]
        if objective.gram is not None:
            coefficients = np.column_stack(list(map(objective.nearest, coefficients.T)))
        return coordinates.pack(coefficients)

    def fit_sample(self) -> Solution | None:
        if self._sample is None:
            return None
        return drive(newton(self.objective, self.objective.null_model, SAMPLE_LIMITS), self._sample)

    def _fit_corrected_sample(self, anchor: Floats) -> Solution | None:
        """With the survey's exact derivatives at a pilot's coefficients, if those are near."""
        objective, baseline = self.objective, self.objective.baseline
        rows = weighted_sample(self.design, objective, None)
        if rows is None or self._sample is None:
            return None
        start = objective.nearest(anchor[:, 0])
        start[:1] -= baseline.offset
        start = objective.coordinates.pack(start)
        sums = Derivatives.of(rows, objective.family, anchor, with_hessian=True)
        estimate = corrected(self.design, objective, self._sample, sums, anchor)
        guess = drive(newton(objective, start, _CORRECTED_LIMITS), estimate)
        distance = guess.point.position - start
        is_near = distance @ objective.metric @ distance <= _NEAR_PILOT**2 * baseline.size
        return guess if guess.converged and is_near else self.fit_sample()

    def _descend(self) -> Solution:
        """Gradients alone, in a metric that makes the columns' scales and correlations vanish."""
        objective, last = self.objective, self._last_answer()
        start = objective.null_model if last is None else last
        if objective.gram is None:
            slopes = self.slopes
            precondition = block_preconditioner(self.design, objective, slopes)
            is_single = objective.family.n_predictors == 1
            refresh = partial(BlockPreconditioner.at, objective, slopes) if is_single else None
            solver = descent(objective, start, precondition, self.options, refresh)
            return drive(solver, self._exact)
        curvature = DenseCurvature.of(objective, objective.metric, np.zeros(len(start)))
        if (guess := self.fit_sample()) and guess.converged:
            curvature = self.curvature(guess.point)
            if curvature.flat.size:
                # Gradients would take for ever to follow a separated term to its limit.
                start = guess.point.position
        solver = descent(objective, start, lambda g: -curvature.step(g), self.options)
        return drive(solver, self._exact)

    def _with_exact_hessian(self, solution: Solution) -> Solution:
        """Standard errors need the Hessian at the optimum, which also confirms that it is one."""
        if not solution.converged:
            return solution
        limits = Limits(self.options.tol, NEWTON_ITERATIONS)
        closing = drive(newton(self.objective, solution.point.position, limits), self._exact)
        return replace(closing, n_iterations=solution.n_iterations)


def fit_pilot(design: Design, response: Response, options: Options) -> Pilot | None:
    """A fit to the design's sample. Without a penalty it gets the ridge that one more row for each
    coefficient would be, so that a level with one class in so few rows stays finite."""
    baseline = response.baseline
    if baseline.family.n_predictors > 1:
        return None
    if not options.alpha:
        alpha = baseline.size / baseline.unit**2 / design.n_rows
        options = options.model_copy(update={"alpha": alpha, "l1_ratio": 0.0, "standardize": True})
    likelihood = Likelihood(design, response, options)
    if not (guess := likelihood.fit_sample()) or not guess.converged:
        return None
    objective = likelihood.objective
    coefficients = objective.coefficients(guess.point.position)
    return Pilot(
        design.survey.vocabulary, baseline.family, objective.coordinates.shift, coefficients
    )


def _among_the_rows(mean: Floats, sample: Block) -> Floats:
    """The means, or the median where outliers such as 99999999 have dragged a mean far away.

    A Hessian weighs only the rows that are in doubt, and loses their digits about a distant point.
    """
    rows = sample.take(np.arange(0, len(sample), len(sample) // _ROWS_FOR_A_MEDIAN + 1))
    if not (values := rows.dense[:, 1:]).size:
        return mean

    def median_of(table: Floats) -> Floats:
        return np.quantile(table, 0.5, axis=0, weights=rows.weight, method="inverted_cdf")

    median = median_of(values)
    deviation = median_of(np.abs(values - median))
    median += sample.shift
    return np.where(np.abs(mean - median) > _FAR * deviation, median, mean)
