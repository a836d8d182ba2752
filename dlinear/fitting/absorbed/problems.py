"""The two kinds of model that can absorb effects."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dlinear.fitting.absorbed.panel import Panel
from dlinear.fitting.absorbed.within import Errors, Within
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import UNCONVERGED
from dlinear.fitting.iterating import NEWTON_ITERATIONS, stopped_short
from dlinear.fitting.models.glm import likelihood_statistics
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import GlmOptions, Options
from dlinear.model.model import Distribution
from dlinear.stats.arrays import Bools, Floats, ratio
from dlinear.stats.effects.within import WorkingSums
from dlinear.stats.families import Gaussian
from dlinear.stats.families.exponential import Totals
from dlinear.stats.summaries.inference import GlmSums

_STATISTICS = "statistics"
# The last step leaves an error of its square. The errors use the Hessian from before that step.
_TOLERANCE_FACTOR = 100
_LOSS_ROUNDING = 1e-12
# Under separation some means fall by 1/e in every step, for ever. They have vanished once a step of
# that size lowers the loss by less than this share of the lightest level's total.
_VANISHED = 1e-8
_STILL_MOVING = 1e-3
_SEPARATED_ROWS = (
    "The effects together separate some zero targets from the other rows, so some effects have no "
    "finite estimate. The slopes and the predictions are at their limits."
)


class AbsorbedLeastSquares(Problem[Options]):
    """Linear regression: one pass, and one more for robust errors."""

    def fit(self, start: Floats | None = None) -> Estimates:
        panel = Panel.of(self.design, drops_all_zero=False)
        within = Within.of(panel)
        solution, cov_type = within.solution, self.options.errors()
        errors = Errors(within, solution, Gaussian(), cov_type, {})

        residual, total, freedom = within.residual_sum, within.squares[-1], errors.df_resid
        variance, unexplained = float(ratio(residual, freedom)), float(ratio(residual, total))
        statistics = {
            "r_squared": 1 - unexplained,
            "adj_r_squared": 1 - unexplained * float(ratio(panel.n_rows - 1, freedom)),
            "within_r_squared": float(ratio(within.explained_sum, within.explained_sum + residual)),
            "residual_se": variance**0.5,
            "df_resid": freedom,
        }
        gram = panel.sums.gram
        scale = float(gram.mean[-1]), float(max(total - residual, 0.0) / gram.weight) ** 0.5
        estimates = within.estimates(solution, errors.uncertainty(variance, residual), statistics)
        return replace(estimates, scale=scale)


class _Maximum(NamedTuple):
    """step: the last one that was worked out, with the weights near the solution.
    separated: (columns,); None if the maximum is finite.
    """

    solution: Floats
    step: Within
    loss: float
    n_iterations: int
    converged: bool
    separated: Bools | None = None


class AbsorbedPoisson(Problem[GlmOptions]):
    """Poisson regression, by iteratively reweighted least squares."""

    def fit(self, start: Floats | None = None) -> Estimates:
        design, options = self.design, self.options
        panel, family = Panel.of(design, drops_all_zero=True), options.distribution
        # Weights cannot change which terms are dependent, and the rows' own are the more even.
        plain = Within.of(panel)
        means = [each.totals[:, 0] / each.weights for each in panel.sums.effects]
        first = partial(WorkingSums.at_start, levels=panel.levels, family=family, level_means=means)
        initial = panel.summarise("starting values", first)
        near = plain.warm_start(plain.independent)
        step = Within.of_sums(panel, initial.sums.total(), plain.independent, near)
        found = _maximise(step, options)

        no_slopes = np.zeros((len(plain.slopes), 1))
        also = {_STATISTICS: partial(GlmSums.of, family=family, coefficients=no_slopes)}
        errors = Errors(found.step, found.solution, family, options.errors("HC0"), also)
        sums: GlmSums = errors.sums[_STATISTICS]
        if sums.is_count:
            errors.sandwich = replace(errors.sandwich, cov_type=options.errors("classical"))
        assert initial.null
        deviance = max(2 * found.loss, 0.0)
        statistics = {"deviance": deviance, "null_deviance": initial.null.deviance}
        totals = Totals(deviance, sums.constant, panel.n_rows, panel.sums.gram.weight)
        statistics |= likelihood_statistics(family, sums, totals, panel.n_rows - errors.df_resid, 0)
        uncertainty = errors.uncertainty(statistics["dispersion"], deviance)
        if not found.converged:
            uncertainty = UNCONVERGED
        estimates = plain.estimates(found.solution, uncertainty, statistics)
        if found.separated is not None:
            estimates = replace(
                estimates,
                flags={**estimates.flags, "separated": found.separated[:, None]},
                warnings=() if found.separated.any() else (_SEPARATED_ROWS,),
            )
        return replace(
            estimates,
            solver="newton",
            n_iterations=found.n_iterations,
            failure=None if found.converged else stopped_short("newton", found.n_iterations),
            distribution=Distribution.of(family, initial.null.intercept),
            scale=(float(design.gram.mean[-1]), float(np.sqrt(design.gram.variance[-1]))),
        )


def _maximise(step: Within, options: GlmOptions) -> _Maximum:
    """Newton's method from `step`, which is the first. One that raises the loss is halved."""
    panel, coordinates, per_level = step.panel, step.coordinates, np.ones(len(step.projection))
    # How far a change of 1 in each coefficient moves a typical row's predictor, and any row's.
    spread = np.append(coordinates.spread, per_level)
    reach = np.append(panel.design.reach(panel.design.coordinates()), per_level)
    lightest = min(each.totals.min() for each in panel.sums.effects)
    total, limit = panel.sums.effects[0].totals.sum(), options.max_iter or NEWTON_ITERATIONS
    summarise = partial(WorkingSums.of, levels=panel.levels, family=options.distribution)
    move, loss = step.solution, np.inf
    solution = np.zeros_like(move)
    for iteration in range(1, limit + 1):
        at = (solution + move)[:, None]
        working = panel.summarise("gradient and Hessian", partial(summarise, coefficients=at))
        gain = loss - working.loss
        if not gain >= -_LOSS_ROUNDING * total:
            move = move / 2
            continue
        solution, loss = solution + move, working.loss
        near = step.warm_start(coordinates)
        following = Within.of_sums(panel, working.sums.total(), coordinates, near)
        # Terms can become dependent only as the rows that told them apart lose all their weight.
        is_regular = len(following.factor.kept) == coordinates.n_free
        if is_regular:
            step, move = following, following.solution
        if is_regular and (np.abs(move) * spread).max() <= _TOLERANCE_FACTOR * options.tol:
            return _Maximum(solution + move, step, loss, iteration, step.converged)
        sizes = np.abs(move) * reach
        if not is_regular or (gain <= _VANISHED * lightest and sizes.max() > 1 / np.e):
            separated = sizes[: len(step.slopes)] > _STILL_MOVING
            return _Maximum(solution, step, loss, iteration, step.converged, separated)
    return _Maximum(solution, step, loss, limit, False)
