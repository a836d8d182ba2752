"""Maximising a logistic likelihood, by each of the solvers."""

from dataclasses import replace

import numpy as np

from dlinear.fitting.class_mix import ClassMix
from dlinear.fitting.design import Design
from dlinear.fitting.high_cardinality import check_many_terms
from dlinear.fitting.iterating import (
    NEWTON_ITERATIONS,
    block_preconditioner,
    descent,
    elimination_of,
    on_all_rows,
    on_sample,
)
from dlinear.fitting.options import FIRST_ORDER, LogisticOptions
from dlinear.solvers.curvature import Curvature
from dlinear.solvers.elimination import newton_by_elimination
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Objective, Point, Solution, drive
from dlinear.solvers.rank import Factoring
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import MAX_DENSE_LEVELS

# A sample's optimum is only good to about two digits, however closely it is found.
SAMPLE_LIMITS = Limits(tol=1e-4, max_iter=50)
_CERTAIN_LOG_ODDS = 20
_ROWS_FOR_A_MEDIAN = 1000
_FAR = 100  # median deviations


class Likelihood:
    """The objective, on the columns that are independent.

    null: (columns, directions) that leave every prediction unchanged. Empty under a penalty.
    """

    def __init__(self, design: Design, mix: ClassMix, options: LogisticOptions) -> None:
        self._design, self._options = design, options
        coordinates = design.coordinates(penalised=options.alpha > 0)
        if options.fit_intercept and design.survey.sample:
            shift = _among_the_rows(coordinates.shift, design.survey.sample.rows)
            coordinates = replace(coordinates, shift=shift)
        elif options.fit_intercept:
            # With no sample to take medians from, those of the first rows must do.
            coordinates = replace(coordinates, shift=design.gram.shift[:-1])
        n_columns, k = len(coordinates.spread), mix.family.n_predictors
        self.null: Floats = np.empty((n_columns, 0))
        gram = None
        if design.survey.is_dense and (k == 1 or k * n_columns <= MAX_DENSE_LEVELS):
            gram = design.gram.about(np.append(coordinates.shift, 0.0)).split()[0]
            if not options.alpha:
                factor = Factoring(gram, coordinates).from_gram()
                coordinates, self.null = coordinates.without(factor.left_out), factor.null
        else:
            check_many_terms(design, options)
        if k > 1:
            coordinates = coordinates.for_classes(k, penalised=options.alpha > 0)
        assert design.survey.extremes is not None
        reach = np.ones(n_columns)
        reach[coordinates.numeric] = np.abs(design.survey.extremes - coordinates.shift).max(axis=0)
        self.objective = Objective(
            coordinates,
            mix.family,
            options.penalty,
            mix.offset,
            reach,
            mix.curvature,
            gram,
            mix.null_intercept,
            mix.null_loss,
        )
        self._exact = on_all_rows(design, self.objective, mix.balance)
        self._sample = on_sample(design, self.objective, mix.balance)
        self.solver: str = options.solver
        if options.solver == "auto" and gram is not None:
            self.solver = "newton"
        elif options.solver == "auto":
            self.solver = "elimination" if elimination_of(design, self.objective) else "lbfgs"

    def curvature(self, point: Point) -> Curvature:
        assert point.hessian is not None
        return Curvature.of(self.objective, point.hessian, point.gradient)

    def maximise(self, start: Floats | None = None) -> Solution:
        """`start` is for a caller who knows a better one than the sample gives."""
        options = self._options
        limits = Limits(options.tol, options.max_iter or NEWTON_ITERATIONS)
        if self.objective.gram is None:
            return self._with_many_terms(limits)
        if options.solver in FIRST_ORDER:
            solution = self._descend()
            return solution if options.alpha else self._with_exact_hessian(solution)
        if self._design.is_in_hand:
            begin = self.objective.null_model if start is None else start
            return self._with_exact_hessian(
                drive(newton(self.objective, begin, limits), self._exact)
            )
        if start is None:
            start = self._start()
        return drive(newton(self.objective, start, limits, self._sample), self._exact)

    def _with_many_terms(self, limits: Limits) -> Solution:
        objective = self.objective
        if self.solver == "elimination":
            return drive(newton_by_elimination(objective, limits), self._exact)
        precondition = block_preconditioner(self._design, objective)
        solver = descent(objective, objective.null_model, precondition, self._options)
        return drive(solver, self._exact)

    def _start(self) -> Floats:
        guess = self._fit_sample()
        if guess and self.objective.is_perfect(guess.point):
            # The sample's boundary, but with its nearest rows still in doubt, as others will be.
            return guess.point.position / _CERTAIN_LOG_ODDS
        return guess.point.position if guess and guess.converged else self.objective.null_model

    def _fit_sample(self) -> Solution | None:
        if self._sample is None:
            return None
        return drive(newton(self.objective, self.objective.null_model, SAMPLE_LIMITS), self._sample)

    def _descend(self) -> Solution:
        """Gradients alone, in a metric that makes the columns' scales and correlations vanish."""
        start, metric = self.objective.null_model, self.objective.metric
        curvature = Curvature.of(self.objective, metric, np.zeros(len(start)))
        if (guess := self._fit_sample()) and guess.converged:
            curvature = self.curvature(guess.point)
            if curvature.flat.size:
                # Gradients would take for ever to follow a separated term to its limit.
                start = guess.point.position
        solver = descent(self.objective, start, lambda g: -curvature.newton_step(g), self._options)
        return drive(solver, self._exact)

    def _with_exact_hessian(self, solution: Solution) -> Solution:
        """Standard errors need the Hessian at the optimum, which also confirms that it is one."""
        if not solution.converged:
            return solution
        limits = Limits(self._options.tol, NEWTON_ITERATIONS)
        closing = drive(newton(self.objective, solution.point.position, limits), self._exact)
        return replace(closing, n_iterations=solution.n_iterations)


def _among_the_rows(mean: Floats, sample: Block) -> Floats:
    """The means, or the median where outliers such as 99999999 have dragged a mean far away.

    A Hessian weighs only the rows that are in doubt, and loses their digits about a distant point.
    """
    values = sample.dense[:: len(sample) // _ROWS_FOR_A_MEDIAN + 1, 1:]
    if not values.size:
        return mean
    median = np.median(values, axis=0)
    deviation = np.median(np.abs(values - median), axis=0)
    median += sample.shift
    return np.where(np.abs(mean - median) > _FAR * deviation, median, mean)
