"""Maximising the likelihood of any family, by each of the solvers."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.fitting.design import Design
from dlinear.fitting.iterating import (
    NEWTON_ITERATIONS,
    ExtraSummaries,
    descent,
    on_all_rows,
    on_sample,
)
from dlinear.fitting.options import FIRST_ORDER
from dlinear.fitting.starting import first_step, fit_sample, position_of
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import DenseCurvature
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Baseline, Limits, Objective, Point, Solution, drive
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.balance import Balance

_ROWS_FOR_A_MEDIAN = 1000
# A mean this many median deviations from the median is taken to be set by outliers.
_FAR = 100


@dataclass(frozen=True)
class Response:
    """The target, as the fitting path sees it.

    balance: how many copies of each row count in training.
    balance_offset: the part of the baseline's offset that is due to `balance`.
    """

    baseline: Baseline
    balance: Balance | None = None
    balance_offset: Floats | float = 0.0


class Likelihood(ABC):
    """The objective, on the columns that are independent. Each form of Hessian has a subclass.

    null: (columns, directions) that change neither a prediction nor the penalty.
    """

    def __init__(
        self, design: Design, response: Response, extra: ExtraSummaries | None = None
    ) -> None:
        self.design, self.baseline, self.balance = design, response.baseline, response.balance
        options, penalty, coordinates = design.options, design.penalty, design.coordinates()
        if options.fit_intercept:
            coordinates = replace(coordinates, shift=_robust_centre(design))
        gram = None
        if design.is_dense:
            gram = design.gram.about(np.append(coordinates.shift, 0.0)).split()[0]
        self.null: Floats = np.empty((len(coordinates.spread), 0))
        if not penalty.shrinks_all:
            coordinates, self.null = self._independent(coordinates, gram)
        if (k := self.baseline.family.n_predictors) > 1:
            coordinates = coordinates.for_classes(k, penalty.shrunk(len(coordinates.free)))
        total, reach = penalty.on_free(coordinates), design.reach(coordinates)
        if (basis := design.basis) is not None and gram is not None:
            coordinates = replace(coordinates, basis=basis)
            self.null = np.linalg.solve(basis, self.null)
            gram, reach = basis.T @ gram @ basis, reach @ np.abs(basis)
        self.extra = extra
        self._set_objective(Objective(coordinates, self.baseline, total, reach, gram))
        self.solver = self._default_solver() if options.solver == "auto" else options.solver

    def under(self, design: Design) -> Self:
        """For a design that differs only in the strengths of its penalties."""
        other, objective = copy(self), self.objective
        other.design, penalty = design, design.penalty.on_free(objective.coordinates)
        other._set_objective(replace(objective, penalty=penalty))
        return other

    def in_basis(self, basis: Floats) -> Self:
        """The same likelihood, with this `Design.basis`. The survey's start does not serve it."""
        design = replace(self.design, basis=basis, start=None)
        return type(self)(design, Response(self.baseline, self.balance), self.extra)

    def _set_objective(self, objective: Objective) -> None:
        self.objective = objective
        self.exact = on_all_rows(self.design, objective, self.balance, self.extra)
        self.sample = on_sample(self.design, objective, self.balance)

    def maximise(self, start: Floats | None = None) -> Solution:
        """`start` is for a caller who knows a better one than the survey gives."""
        design, objective, options = self.design, self.objective, self.design.options
        if self.solver in FIRST_ORDER:
            if start is None:
                start = (
                    position_of(design.start, objective) if design.start else objective.null_model
                )
            return self._descend(start)
        limits = Limits(options.tol, options.max_iter or NEWTON_ITERATIONS)
        if design.rows.in_memory:
            start = objective.null_model if start is None else start
            return self._with_exact_hessian(drive(newton(objective, start, limits), self.exact))
        evaluate = self.exact
        if start is None:
            start, evaluate = first_step(design, objective, self.exact, self.sample)
        return drive(newton(objective, start, limits, self.sample), evaluate)

    def curvature(self, point: Point) -> DenseCurvature:
        assert point.hessian is not None
        return DenseCurvature.of(self.objective, point.hessian, point.gradient)

    def undetermined(self, coefficients: Floats) -> Bools | None:
        """(columns, 1): dependent terms that `null` lacks. None if `null` has them all."""
        return None

    @abstractmethod
    def _independent(
        self, coordinates: Coordinates, gram: Floats | None
    ) -> tuple[Coordinates, Floats]:
        """The coordinates less the columns that the others span, and `null`."""

    @abstractmethod
    def _default_solver(self) -> str: ...

    @abstractmethod
    def _descend(self, start: Floats) -> Solution:
        """By gradients alone, preconditioned to undo the columns' scales and correlations."""

    def _with_exact_hessian(self, solution: Solution) -> Solution:
        """Standard errors need the Hessian at the optimum, which also confirms that it is one."""
        if not solution.converged:
            return solution
        limits = Limits(self.design.options.tol, NEWTON_ITERATIONS)
        closing = drive(newton(self.objective, solution.point.position, limits), self.exact)
        return replace(closing, n_iterations=solution.n_iterations)


class DenseLikelihood(Likelihood):
    """The Hessian is one matrix of all the coefficients."""

    def _independent(
        self, coordinates: Coordinates, gram: Floats | None
    ) -> tuple[Coordinates, Floats]:
        assert gram is not None
        return self.design.independent(coordinates, gram, self.baseline.curvature)

    def _default_solver(self) -> str:
        return "newton"

    def _descend(self, start: Floats) -> Solution:
        objective = self.objective
        curvature = DenseCurvature.of(objective, objective.metric, np.zeros(len(start)))
        if self.sample and (guess := fit_sample(objective, self.sample)).converged:
            curvature = self.curvature(guess.point)
            if curvature.flat.size:
                # Gradients would take for ever to follow a separated term to its limit.
                start = guess.point.position
        solver = descent(objective, start, lambda g: -curvature.step(g), self.design.options)
        solution = drive(solver, self.exact)
        return solution if self.design.penalty.shrinks_all else self._with_exact_hessian(solution)


def _robust_centre(design: Design) -> Floats:
    """The means, or the median where outliers such as 99999999 have dragged a mean far away.

    A Hessian weighs only the rows that are in doubt, and loses their digits about a distant point.
    """
    mean, sample = design.gram.mean[:-1], design.rows.drawn
    if sample is None:
        return design.gram.shift[:-1]  # medians of the first rows
    rows = sample.take(np.arange(0, len(sample), len(sample) // _ROWS_FOR_A_MEDIAN + 1))
    if not (values := rows.dense[:, 1:]).size:
        return mean

    def median_of(table: Floats) -> Floats:
        return np.quantile(table, 0.5, axis=0, weights=rows.weight, method="inverted_cdf")

    median = median_of(values)
    deviation = median_of(np.abs(values - median))
    median += sample.shift
    return np.where(np.abs(mean - median) > _FAR * deviation, median, mean)
