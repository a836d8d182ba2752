"""Choosing the strengths of smooths and random effects by REML, between the passes of a fit.

Least squares needs only its Gram matrix. A likelihood chooses them before each Newton step, on
that step's working model, as mgcv's `bam` does. That is Gu's (1992) performance iteration.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.iterating import HESSIAN, NEWTON_ITERATIONS, STATISTICS, on_all_rows
from dlinear.fitting.likelihood import Likelihood
from dlinear.fitting.starting import first_step, position_of
from dlinear.solvers.bordered import Bordered
from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.newton import newton
from dlinear.solvers.objective import Limits, Objective, Point, Request, Solution, drive
from dlinear.solvers.reml import Strength, WorkingModel, reml
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families import ExponentialFamily
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.inference import GlmSums
from dlinear.stats.summaries.merging import Summarisers

# If a step is this long while the strengths move less than this, some terms are separated. Newton's
# method is then left to run on, since it follows those to their limits in few passes.
_LONG_STEP, _SETTLED = 0.5, 0.01
# The iteration can cycle. After so many steps, each strength goes only part of the way.
_UNDAMPED_STEPS, _DAMPING = 25, 0.5


def for_least_squares(design: Design, coordinates: Coordinates) -> Design:
    """With the strengths that REML chooses. coordinates: of independent columns."""
    gram = design.gram
    mean = gram.mean[-1] if design.fit_intercept else 0.0
    products, slopes, squares = gram.about(np.append(coordinates.shift, mean)).products.peeled()
    matrix, used = Bordered.of(products, coordinates.used), coordinates.used
    model = WorkingModel(matrix, 0 * slopes, -slopes * used, squares, design.n_rows, None)
    return _with_strengths(design, model, gram.weight)


def maximise(
    likelihood: Likelihood, start: Floats | None, dispersion: float | None
) -> tuple[Likelihood, Solution]:
    """The likelihood at the strengths that REML chooses, if it has any, and its optimum.

    dispersion: None if it is to be estimated.
    """
    design, options = likelihood.design, likelihood.design.options
    if not design.penalty.strengths:
        return likelihood, likelihood.maximise(start)
    models = _WorkingModels(likelihood, dispersion)
    if start is None:
        likelihood, start = _first_step(likelihood, models)
    position = likelihood.objective.penalty.inequalities.feasible(start)
    n_steps, most, last = 0, options.max_iter or NEWTON_ITERATIONS, np.inf
    while True:
        sums, earlier = models.derivatives(likelihood.objective, position), likelihood.design
        if np.isfinite(sums.loss):
            design = _with_strengths(earlier, models.at(position, sums), sums.weight)
            likelihood = likelihood.under(_damped(design, earlier, n_steps))
        objective, evaluate = likelihood.objective, partial(models.evaluate, likelihood.objective)
        runs_on = _LONG_STEP < last < np.inf and _change(design, earlier) < _SETTLED
        limits = Limits(options.tol, most - n_steps if runs_on else 1)
        sample = None if design.rows.in_memory else likelihood.sample
        solution = drive(newton(objective, position, limits, sample), evaluate)
        last = objective.largest_effect(solution.point.position - position)
        position, n_steps = solution.point.position, n_steps + solution.n_iterations
        is_done = solution.converged and solution.n_iterations == 1
        if is_done and design.rows.in_memory:
            solution = likelihood.maximise(position)  # for the Hessian at the optimum itself
        is_stuck = not solution.converged and (runs_on or not last)
        if is_done or is_stuck or n_steps >= most:
            return likelihood, replace(solution, n_iterations=n_steps)


class _WorkingModels:
    """Makes the solver's passes, with what else a working model needs, and keeps the latest sums.

    The sums do not depend on the strengths, so changing a strength costs no pass.
    """

    def __init__(self, likelihood: Likelihood, dispersion: float | None) -> None:
        self._design, self._objective = likelihood.design, likelihood.objective
        self._balance, self._extra = likelihood.balance, likelihood.extra
        self._dispersion, family = dispersion, likelihood.objective.family
        self._family = None  # unless the derivatives are not enough
        if isinstance(family, ExponentialFamily) and GlmSums.vary_with_coefficients(family):
            self._family = family
        self._position: Floats = np.empty(0)
        self._sums: Mapping[str, Any] = {}

    def evaluate(self, objective: Objective, request: Request) -> Point:
        if np.array_equal(request.position, self._position) and HESSIAN in self._sums:
            return objective.point(request.position, self._sums[HESSIAN])
        self._position = request.position
        return on_all_rows(self._design, objective, self._balance, self)(request)

    def derivatives(self, objective: Objective, position: Floats) -> Derivatives:
        self.evaluate(objective, Request(position, with_hessian=True))
        return self._sums[HESSIAN]

    def summarisers(self, shift: Floats, coefficients: Floats) -> Summarisers:
        others = self._extra.summarisers(shift, coefficients) if self._extra else {}
        if self._family is None or self._design.rows.in_memory:
            return others
        return {**others, STATISTICS: self._summariser(coefficients)}

    def receive(self, sums: Mapping[str, Any]) -> None:
        self._sums = sums
        if self._extra:
            self._extra.receive(sums)

    def at(self, position: Floats, sums: Derivatives) -> WorkingModel:
        """At the last pass's position, with Fisher's weights and Pearson's statistic."""
        if self._family is None:
            return self.roughly(position, sums)
        design, shift = self._design, self._objective.coordinates.shift
        if (own := self._sums.get(STATISTICS)) is None:
            summarise = self._summariser(self._objective.coefficients(position))
            own = design.rows.summarise(STATISTICS, shift, summarise, is_linear=True)
        information = own.products(self._family, design.gram, shift)
        return replace(self.roughly(position, sums, information), squares=own.pearson)

    def roughly(
        self, position: Floats, sums: Derivatives, information: CrossProducts | None = None
    ) -> WorkingModel:
        """From the derivatives alone, with the deviance in place of Pearson's statistic."""
        assert sums.hessian
        coordinates = self._objective.coordinates
        return WorkingModel(
            Bordered.of(information or sums.hessian.parts[0], coordinates.used),
            coordinates.unpack(position)[:, 0],
            sums.gradient[:, 0] * coordinates.used,
            2 * sums.loss,
            self._design.n_rows,
            self._dispersion,
        )

    def _summariser(self, coefficients: Floats) -> partial[GlmSums]:
        assert self._family
        return partial(GlmSums.of, family=self._family, coefficients=coefficients)


def _first_step(likelihood: Likelihood, models: _WorkingModels) -> tuple[Likelihood, Floats]:
    """The survey's derivatives at a warm start give the first strengths, for no pass."""
    design, objective = likelihood.design, likelihood.objective
    if design.rows.in_memory:
        return likelihood, objective.null_model
    warm = design.start and design.start.shifted_to(objective.coordinates.shift)
    if warm and (sums := warm.derivatives):
        model = models.roughly(position_of(warm, objective), sums)
        likelihood = likelihood.under(_with_strengths(design, model, sums.weight))
    start = first_step(design, likelihood.objective, likelihood.exact, likelihood.sample)[0]
    return likelihood, start


def _with_strengths(design: Design, model: WorkingModel, weight: float) -> Design:
    """weight: the total over which the objective is a mean."""
    penalty, used = design.penalty, model.matrix.used
    own = (penalty.by_feature[name].on_design(len(used)) for name in penalty.strengths)
    ridges = np.array([each.diagonal for each in own]) * used * weight
    if model.dispersion is None:
        _check_residuals(design, int(np.count_nonzero(used & ~ridges.any(axis=0))))
    bounds = penalty.of_features(len(used)).inequalities
    found = reml(model, ridges, list(penalty.strengths.values()), bounds)
    return replace(design, strengths=dict(zip(penalty.strengths, found, strict=True)))


def _check_residuals(design: Design, n_unpenalised: int) -> None:
    """A dispersion can be estimated only from rows that the terms do not fit exactly."""
    if design.n_rows <= n_unpenalised:
        raise DataError(
            f"There are only {design.n_rows:,} rows for {n_unpenalised:,} unpenalised terms, which "
            "leaves nothing to choose a penalty by. Use fewer terms."
        )
    if design.survey.tally.is_weighted:
        return
    for feature in design.terms.features:
        is_intercept = feature.role == "random" and not design.terms.numbers(feature)
        if is_intercept and len(feature.rows) == design.n_rows:
            raise DataError(
                f"Every level of {feature.name} has one row, so its variance cannot be told from "
                "that of the residuals. Leave it out."
            )


def _change(design: Design, earlier: Design) -> float:
    """The largest change in the logarithm of a strength that is not infinite in both."""
    pairs = zip(design.penalty.strengths.values(), earlier.penalty.strengths.values(), strict=True)
    ratios = [a.value / b.value for a, b in pairs if not (a.is_infinite and b.is_infinite)]
    return float(np.abs(np.log(ratios)).max(initial=0.0))


def _damped(design: Design, earlier: Design, n_steps: int) -> Design:
    if n_steps < _UNDAMPED_STEPS:
        return design
    strengths = dict(design.strengths)
    for name, new in design.strengths.items():
        old = earlier.strengths[name]
        if not (new.is_infinite and old.is_infinite):
            strengths[name] = Strength(1 / (_DAMPING / old.value + (1 - _DAMPING) / new.value))
    return replace(design, strengths=strengths)
