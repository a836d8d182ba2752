"""Generalised linear models: R's statistics around a likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting import inference
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import Uncertainty
from dlinear.fitting.likelihood import Response
from dlinear.fitting.models.null_model import NullModel
from dlinear.fitting.models.problem import LikelihoodProblem, likelihood_of
from dlinear.fitting.optimum import Optimum
from dlinear.fitting.options import GlmOptions
from dlinear.fitting.search.from_passes import PassValidator
from dlinear.fitting.search.search import Validator
from dlinear.model.model import Distribution
from dlinear.solvers.objective import Baseline, Objective, Point
from dlinear.stats.arrays import Floats, ratio
from dlinear.stats.families.distributions import NegativeBinomial
from dlinear.stats.families.exponential import ExponentialFamily, Totals
from dlinear.stats.summaries.inference import GlmSums
from dlinear.stats.summaries.merging import Summarisers

_STATISTICS = "statistics"
# Statistics are carried over a last step up to this long. Their error is about its square.
_SHORT_STEP = 1e-3
# A variance within this share of m (1 - m) means that every proportion is 0 or 1.
_ROUNDING = 1e-12
_THETA_ROUNDS = 30
# Theta may keep two digits fewer than `tol` gives the coefficients, which hardly depend on it.
_THETA_TOLERANCE = 100
# The ridge under which theta is estimated for a search, relative to the loss's curvature. It only
# keeps the coefficients finite.
_LIGHT_RIDGE = 1e-6
_NO_OVERDISPERSION = (
    "The counts vary no more than Poisson counts do, so theta has no finite estimate and the fit "
    "is a Poisson model's."
)
_AT_THE_EDGE = (
    "The fit has not converged: under link={link!r} no row's mean may reach {edges}. Where targets "
    "are {edges}, the best fit can lie on that edge. Use the {default} link."
)


class Glm(LikelihoodProblem[GlmOptions]):
    def fit(self, start: Floats | None = None) -> Estimates:
        design, options, family, failure = (
            self.design,
            self.options,
            self.options.distribution,
            None,
        )
        notes: tuple[str, ...] = ()
        if options.estimates_theta:
            family, start, failure, notes = self._with_theta(design, start)
        null = _null_model(design, family)
        has_rank = design.is_dense and not design.penalty
        extra = _Statistics(design, family, null, is_wanted=has_rank)
        likelihood = likelihood_of(design, Response(null.baseline), extra)
        solution = likelihood.maximise(start)
        objective, point = likelihood.objective, solution.point
        default = type(family).link.name
        if not np.isfinite(point.loss):
            cause = "With this offset" if design.fit_intercept else "Without an intercept"
            raise DataError(
                f"{cause}, link={family.link.name!r} gives means outside the range of the "
                f"{family.name} family. Use the {default} link."
            )
        sums, information = extra.at(objective, point) if has_rank else (None, None)
        default_errors = "HC0" if sums and not sums.is_count else "classical"
        cov_type = options.errors.replace("auto", default_errors)
        optimum = Optimum(likelihood, solution, cov_type, {})

        statistics = {
            "deviance": max(2 * point.weight * point.loss, 0.0),
            "null_deviance": null.deviance(),
        }
        if sums and optimum.rank is not None:
            n_shapes = family.has_dispersion + options.estimates_theta
            totals = Totals(
                statistics["deviance"], sums.constant, design.n_rows, design.gram.weight
            )
            statistics |= likelihood_statistics(family, sums, totals, optimum.rank, n_shapes)
        dispersion = statistics.get("dispersion", 1.0)
        uncertainty = optimum.uncertainty(design.n_rows, dispersion, information)
        if np.isnan(dispersion):
            uncertainty = Uncertainty.absent(inference.NO_FREEDOM)
        estimates = optimum.estimates(uncertainty, statistics)
        is_stuck = not (solution.converged or options.max_iter)
        if is_stuck and family.edges and family.support.has_ends:
            edges = " or ".join(f"{edge:g}" for edge in family.edges)
            message = _AT_THE_EDGE.format(link=family.link.name, edges=edges, default=default)
            estimates = replace(estimates, failure=message)
        return replace(
            estimates,
            failure=estimates.failure or failure,
            notes=(*notes, *estimates.notes),
            distribution=Distribution.of(family, float(null.optimum().position[0])),
            scale=(float(design.gram.mean[-1]), float(np.sqrt(design.gram.variance[-1]))),
        )

    def response(self) -> Response:
        return Response(_null_model(self.design, self.options.distribution).baseline)

    def validator(self) -> Validator:
        """Losses under different thetas cannot be compared, so one serves the whole search."""
        family = self.options.distribution
        if self.options.estimates_theta:
            alpha = _LIGHT_RIDGE * _baseline(self.design, family).curvature
            family = self._with_theta(self.design.at(alpha, is_ridge=True), None)[0]
        null = _null_model(self.design, family)
        # An automatic grid starts from the model without features, and must not vary with a sample.
        is_automatic = not isinstance(self.options.alphas, tuple)
        baseline = null.exact_baseline() if is_automatic else null.baseline
        return PassValidator(self.design, Response(baseline))

    def _with_theta(
        self, design: Design, start: Floats | None
    ) -> tuple[ExponentialFamily, Floats | None, str | None, tuple[str, ...]]:
        """The family at theta's estimate, the coefficients there, any failure, and notes."""
        from dlinear.fitting.models.theta import largest_theta, next_theta

        family = self.options.distribution
        assert isinstance(family, NegativeBinomial)
        response = self.response()
        for _ in range(_THETA_ROUNDS):
            baseline = replace(response.baseline, family=family, loss=np.inf)
            likelihood = likelihood_of(design, Response(baseline))
            objective, start = likelihood.objective, likelihood.maximise(start).point.position
            shift, coefficients = objective.coordinates.shift, objective.coefficients(start)
            earlier = family
            family = replace(family, theta=next_theta(design, family, shift, coefficients))
            if abs(np.log(family.theta / earlier.theta)) <= _THETA_TOLERANCE * self.options.tol:
                is_poisson = np.isclose(family.theta, largest_theta(self.design))
                return family, start, None, (_NO_OVERDISPERSION,) * int(is_poisson)
        return family, start, "The fit has not converged: theta has not settled. Set `theta`.", ()


class _Statistics:
    """Sums for the dispersion and the errors, made in the solver's passes.

    The solver's last step takes no pass, so the sums are extrapolated over it.
    """

    def __init__(
        self, design: Design, family: ExponentialFamily, null: NullModel, is_wanted: bool
    ) -> None:
        self._design, self._family, self._null = design, family, null
        self._shares_passes = is_wanted and not design.rows.in_memory
        self._vary = GlmSums.vary_with_coefficients(family)
        self._coefficients: Floats | None = None
        self._sums: GlmSums | None = None

    def summarisers(self, shift: Floats, coefficients: Floats) -> Summarisers:
        # A solver's first pass is hardly ever its last without a warm start, or with levels.
        starts_near = self._design.survey.derivatives and not self._design.levels
        may_be_last = self._coefficients is not None or starts_near
        is_wanted = self._shares_passes and (may_be_last if self._vary else self._sums is None)
        self._coefficients = coefficients
        own = {_STATISTICS: self._summariser(coefficients)} if is_wanted else {}
        return {**self._null.summarisers(), **own}

    def receive(self, sums: Mapping[str, Any]) -> None:
        self._null.receive(sums)
        self._sums = sums.get(_STATISTICS, None if self._vary else self._sums)

    def at(self, objective: Objective, point: Point) -> tuple[GlmSums, Floats | None]:
        """The sums at the point; and the information there for a unit of weight, if any."""
        coordinates, there = objective.coordinates, objective.coefficients(point.position)
        here, sums = self._coefficients if self._vary else there, self._sums
        step = np.inf if here is None else objective.typical_effect(coordinates.pack(there - here))
        if here is None or sums is None or step > _SHORT_STEP:
            here, summarise = there, self._summariser(there)
            sums = self._design.rows.summarise(_STATISTICS, coordinates.shift, summarise)
        sums = replace(sums, pearson=sums.pearson + float(np.vdot(sums.gradient, there - here)))
        if self._family.has_unit_information and objective.gram is not None:
            return sums, coordinates.pack_matrix(objective.gram)
        if sums.information is None:
            return sums, None
        information = sums.information.assemble(self._family)
        if here is not there and (rows := self._design.rows.sample(coordinates.shift)):
            for sign, coefficients in ((1, there), (-1, here)):
                sampled = self._summariser(coefficients)(rows).information
                assert sampled
                information += sign * sampled.assemble(self._family)
        return sums, coordinates.pack_matrix(information) / point.weight

    def _summariser(self, coefficients: Floats) -> partial[GlmSums]:
        return partial(GlmSums.of, family=self._family, coefficients=coefficients)


def likelihood_statistics(
    family: ExponentialFamily, sums: GlmSums, totals: Totals, rank: int, n_shapes: int
) -> dict[str, float]:
    """`n_shapes` counts what was estimated beside the terms: a dispersion, or theta."""
    freedom = max(totals.n_rows - rank, 0)
    dispersion = float(ratio(sums.pearson, freedom)) if family.has_dispersion else 1.0
    statistics = {"dispersion": dispersion, "df_resid": freedom}
    if sums.is_count and (log_likelihood := family.log_likelihood(totals)) is not None:
        statistics["aic"] = 2 * (rank + n_shapes - log_likelihood)
    return statistics


def _null_model(design: Design, family: ExponentialFamily) -> NullModel:
    return NullModel(design, _baseline(design, family))


def _baseline(design: Design, family: ExponentialFamily) -> Baseline:
    """The baseline if there were no offset. Its loss is not known yet."""
    mean, variance = design.gram.mean[-1:], float(design.gram.variance[-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        intercept = family.link.predictor(mean)
    if not (family.support.inside(mean) & np.isfinite(intercept)).all():
        raise DataError(
            f"The target {design.target!r} has a mean of {mean[0]:g}, which the {family.name} "
            f"family with link={family.link.name!r} cannot fit. Check that it is the right column."
        )
    unit = 1.0 if family.link.is_logarithmic else abs(float(intercept[0]))
    if family.link.name == "identity" and family.support.low < 0:
        unit = variance**0.5 or unit or 1.0
    is_binary = family.support.high == 1 and variance >= (1 - _ROUNDING) * mean[0] * (1 - mean[0])
    is_separable = bool(is_binary) and not family.edges
    curvature = float(family.information(intercept[:, None])[0])
    return Baseline(family, intercept, np.inf, curvature, unit, is_separable=is_separable)
