"""Generalised linear models: R's statistics around a likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import BAYESIAN, NO_FREEDOM
from dlinear.fitting.iterating import STATISTICS
from dlinear.fitting.likelihood import Likelihood, Response
from dlinear.fitting.models.null_model import NullModel
from dlinear.fitting.models.problem import LikelihoodProblem, likelihood_of
from dlinear.fitting.optimum import Optimum
from dlinear.fitting.options import GlmOptions
from dlinear.fitting.recombining import maximise
from dlinear.fitting.search.search import Validator
from dlinear.fitting.search.validators import likelihood_validator
from dlinear.model.model import Distribution
from dlinear.solvers.objective import Baseline, Point
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats, ratio
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families.distributions import NegativeBinomial
from dlinear.stats.families.exponential import ExponentialFamily, Totals
from dlinear.stats.summaries.derivatives import predictor_of
from dlinear.stats.summaries.inference import GlmSums, ThetaScore
from dlinear.stats.summaries.merging import Summarisers

# Statistics are carried over a last step up to this long. Their error is about its square.
_SHORT_STEP = 1e-3
# A variance within this share of m (1 - m) means that every proportion is 0 or 1.
_ROUNDING = 1e-12
# At the largest theta, times the mean count, the variance is Poisson's to five digits.
_SMALLEST_THETA, _LARGEST_THETA = 1e-8, 1e5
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
_UNSETTLED = "The fit has not converged: theta has not settled. Set `theta`."
_NOT_COUNTS = (
    "The penalty of {} is chosen for a dispersion of 1, which needs whole counts, and {!r} has "
    "others. Use family='quasipoisson', or for proportions give the trials as the weights."
)
_AT_THE_EDGE = (
    "The fit has not converged: under link={link!r} no row's mean may reach {edges}. Where targets "
    "are {edges}, the best fit can lie on that edge. Use the {default} link."
)


class _AtTheta(NamedTuple):
    """The family at theta's maximum likelihood, and the coefficients there in this design."""

    design: Design
    family: ExponentialFamily
    start: Floats | None
    failure: str | None
    notes: tuple[str, ...]


class Glm(LikelihoodProblem[GlmOptions]):
    def fit(self, start: Floats | None = None) -> Estimates:
        design, options = self.design, self.options
        family, unsettled = options.distribution, None
        notes: tuple[str, ...] = ()
        if options.estimates_theta:
            design, family, start, unsettled, notes = self._with_theta(design, start)
        penalty = design.penalty
        null = _null_model(design, family)
        has_rank = penalty.allows_errors and (design.is_dense or penalty.needs_matrix)
        extra = _Statistics(design, family, null, is_wanted=has_rank)
        likelihood = likelihood_of(design, Response(null.baseline), extra)
        likelihood, solution = maximise(likelihood, start, None if family.has_dispersion else 1.0)
        point, default = solution.point, type(family).link.name
        if not np.isfinite(point.loss):
            cause = "With this offset" if design.fit_intercept else "Without an intercept"
            raise DataError(
                f"{cause}, link={family.link.name!r} gives means outside the range of the "
                f"{family.name} family. Use the {default} link."
            )
        sums, information = extra.at(likelihood, point) if has_rank else (None, None)
        default_errors = "HC0" if sums and not sums.is_count else "classical"
        if penalty.strengths:
            if default_errors == "HC0":
                raise DataError(_NOT_COUNTS.format(listing(penalty.strengths), design.target))
            default_errors = BAYESIAN
        optimum = Optimum(likelihood, solution, options.errors(default_errors), {}, information)

        deviance = max(2 * point.weight * point.loss, 0.0)
        statistics = {"deviance": deviance, "null_deviance": null.deviance()}
        if sums and optimum.rank is not None:
            n_shapes = family.has_dispersion + options.estimates_theta
            totals = Totals(deviance, sums.constant, design.n_rows, design.gram.weight)
            statistics |= likelihood_statistics(family, sums, totals, optimum.rank, n_shapes)
        dispersion = statistics.get("dispersion", 1.0)
        uncertainty = optimum.uncertainty(design.n_rows, dispersion)
        if np.isnan(dispersion):
            uncertainty = NO_FREEDOM
        estimates = optimum.estimates(uncertainty, statistics, dispersion)
        failure = estimates.failure or unsettled
        is_stuck = not (solution.converged or options.max_iter)
        if is_stuck and family.edges and family.support.has_ends:
            edges = " or ".join(f"{edge:g}" for edge in family.edges)
            failure = _AT_THE_EDGE.format(link=family.link.name, edges=edges, default=default)
        return replace(
            estimates,
            failure=failure,
            notes=notes,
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
            family = self._with_theta(self.design.at(alpha, is_ridge=True), None).family
        null = _null_model(self.design, family)
        # An automatic grid starts from the model without features, and must not vary with a sample.
        is_automatic = not isinstance(self.options.alphas, tuple)
        baseline = null.exact_baseline() if is_automatic else null.baseline
        return likelihood_validator(self.design, Response(baseline))

    def _with_theta(self, design: Design, start: Floats | None) -> _AtTheta:
        """Theta and the coefficients are orthogonal in expectation, so alternating between them
        converges in a few rounds, as in R's `glm.nb`.
        """
        family = self.options.distribution
        assert isinstance(family, NegativeBinomial)
        response = self.response()
        for _ in range(_THETA_ROUNDS):
            baseline = replace(response.baseline, family=family, loss=np.inf)
            likelihood, solution = maximise(likelihood_of(design, Response(baseline)), start, 1.0)
            design, objective, start = (
                likelihood.design,
                likelihood.objective,
                solution.point.position,
            )
            shift, coefficients = objective.coordinates.shift, objective.coefficients(start)
            earlier = family
            family = replace(family, theta=_next_theta(design, family, shift, coefficients))
            if abs(np.log(family.theta / earlier.theta)) <= _THETA_TOLERANCE * self.options.tol:
                is_poisson = np.isclose(family.theta, _largest_theta(self.design))
                notes = (_NO_OVERDISPERSION,) * int(is_poisson)
                return _AtTheta(design, family, start, None, notes)
        return _AtTheta(design, family, start, _UNSETTLED, ())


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
        own = {STATISTICS: self._summariser(coefficients)} if is_wanted else {}
        return {**self._null.summarisers(), **own}

    def receive(self, sums: Mapping[str, Any]) -> None:
        self._null.receive(sums)
        self._sums = sums.get(STATISTICS, None if self._vary else self._sums)

    def at(
        self, likelihood: Likelihood, point: Point
    ) -> tuple[GlmSums, Floats | CrossProducts | None]:
        """The sums at the point; and the information there for a unit of weight, if any."""
        design, objective = likelihood.design, likelihood.objective
        coordinates, there = objective.coordinates, objective.coefficients(point.position)
        here, sums = self._coefficients if self._vary else there, self._sums
        step = np.inf if here is None else objective.typical_effect(coordinates.pack(there - here))
        if here is None or sums is None or step > _SHORT_STEP:
            here, summarise = there, self._summariser(there)
            sums = design.rows.summarise(STATISTICS, coordinates.shift, summarise)
        sums = replace(sums, pearson=sums.pearson + float(np.vdot(sums.gradient, there - here)))
        if objective.gram is None:
            products = sums.products(self._family, design.gram, coordinates.shift)
            return sums, products and products.divided(point.weight)
        if self._family.has_unit_information:
            return sums, coordinates.pack_matrix(objective.gram)
        if sums.information is None:
            return sums, None
        information = sums.information.assemble(self._family)
        if here is not there and (rows := design.rows.sample(coordinates.shift)):
            for sign, coefficients in ((1, there), (-1, here)):
                sampled = self._summariser(coefficients)(rows).information
                assert sampled
                information += sign * sampled.assemble(self._family)
        return sums, coordinates.pack_matrix(information) / point.weight

    def _summariser(self, coefficients: Floats) -> partial[GlmSums]:
        return partial(GlmSums.of, family=self._family, coefficients=coefficients)


def likelihood_statistics(
    family: ExponentialFamily, sums: GlmSums, totals: Totals, rank: float, n_shapes: int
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


def _largest_theta(design: Design) -> float:
    return _LARGEST_THETA * max(float(design.gram.mean[-1]), 1.0)


def _next_theta(
    design: Design, family: NegativeBinomial, shift: Floats, coefficients: Floats
) -> float:
    """The root of theta's score at these coefficients, or nearly.

    One pass gives the score s at the present theta t. The sample's score r then stands in for the
    rest of the curve: s(t) + r(u) - r(t) = 0.
    """

    def exact(log_theta: float) -> float:
        summarise = partial(
            ThetaScore.of, family=family, coefficients=coefficients, theta=np.exp(log_theta)
        )
        return design.rows.summarise("theta", shift, summarise).score

    start, score = float(np.log(family.theta)), exact
    if (rows := design.rows.sample(shift)) is not None:
        mean = family.link.mean(predictor_of(rows, coefficients))[:, 0]

        def sampled(log_theta: float) -> float:
            return ThetaScore.of_means(rows.target, mean, rows.weight, np.exp(log_theta)).score

        correction = exact(start) - sampled(start)

        def score(log_theta: float) -> float:
            # The score falls as 1 / theta, and so must its correction.
            return sampled(log_theta) + correction * min(np.exp(start - log_theta), 1.0)

    found = _root(score, start, np.log(_SMALLEST_THETA), np.log(_largest_theta(design)))
    return float(np.exp(found))


def _root(score: Callable[[float], float], start: float, low: float, high: float) -> float:
    """The maximum that is reached by going uphill from `start`, or the bound that is."""
    from scipy.optimize import brentq  # scipy.optimize is large

    sign, reach = np.sign(score(start)), 0.1
    while sign:
        end = float(np.clip(start + sign * reach, low, high))
        if np.sign(score(end)) != sign:
            return brentq(score, start, end, xtol=1e-11)
        if end in (low, high):
            return end
        start, reach = end, 3 * reach
    return start
