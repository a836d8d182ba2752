"""Logistic regression, for two classes or more: rebalancing and thresholds around a likelihood."""

from dataclasses import replace
from functools import partial

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.inference import BAYESIAN, Uncertainty
from dlinear.fitting.likelihood import Response
from dlinear.fitting.models.class_mix import TUNED_RULES, ClassMix
from dlinear.fitting.models.null_model import NullModel, offsets_of
from dlinear.fitting.models.problem import LikelihoodProblem, likelihood_of
from dlinear.fitting.optimum import Optimum
from dlinear.fitting.options import LogisticOptions
from dlinear.fitting.recombining import maximise
from dlinear.fitting.search.search import Validator
from dlinear.fitting.search.validators import likelihood_validator
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.scores import ScoreBins

_THRESHOLD = "threshold"
_REBALANCED = (
    "The intercept and the probabilities are corrected back to the real class shares. Deviances "
    "are left out, because rebalanced rows have no likelihood."
)
_THRESHOLD_ONLY = (
    "Resampling would bias a random effect, so every row counts once, and `balance` only moves the "
    "threshold."
)
_WEIGHTED_INSTEAD = (
    "The rows that undersampling drew could not determine every term, so all the rows were kept, "
    "at lower weights."
)


class Classification(LikelihoodProblem[LogisticOptions]):
    def fit(self, start: Floats | None = None) -> Estimates:
        mix, notes = ClassMix(self.design), []
        optimum = self._optimum(mix, start)
        if mix.balance and mix.balance.leaves_rows_out and not optimum.is_determined:
            mix, notes = ClassMix(self.design, draws=False), [_WEIGHTED_INSTEAD]
            optimum = self._optimum(mix, start)

        dispersion = mix.dispersion if self.design.penalty.strengths else 1.0
        overstated = mix.variance_of_fixed_totals / dispersion
        uncertainty = optimum.uncertainty(mix.weight, dispersion, overstated)
        rank = optimum.rank
        if rank is not None and mix.weight < rank:
            reason = f"weights count as rows, and these sum to {mix.weight:.4g}"
            uncertainty = Uncertainty.absent(f"{reason}, which is less than the number of terms")
            rank = None
        statistics = {} if mix.balance else _statistics(optimum, self._null_loss(mix), rank)
        estimates = optimum.estimates(uncertainty, statistics, dispersion)
        if self.options.balance:
            notes.append(_REBALANCED if mix.balance else _THRESHOLD_ONLY)
        classes = mix.classes(optimum.sums.get(_THRESHOLD))
        return replace(estimates, notes=tuple(notes), classes=classes)

    def response(self) -> Response:
        return self._response(ClassMix(self.design))

    def validator(self) -> Validator:
        if self.design.survey.tally.class_rows.min() < 2:
            raise DataError(
                f"A class of {self.design.target!r} has only 1 sample, so one fold would have to "
                "train without it. Leave that class out."
            )
        return likelihood_validator(self.design, self.response())

    def _response(self, mix: ClassMix) -> Response:
        """The baseline allows for the offset, unless that takes a pass which a warm start saves."""
        design, response, baseline = self.design, mix.response, mix.response.baseline
        offset = 0.0 if design.start and design.rows.drawn is None else offsets_of(design).mean
        return replace(response, baseline=replace(baseline, intercept=baseline.intercept - offset))

    def _null_loss(self, mix: ClassMix) -> float:
        if not self.design.terms.has_offset:
            return mix.response.baseline.loss
        return NullModel(self.design, mix.response.baseline).deviance() / (2 * mix.weight)

    def _optimum(self, mix: ClassMix, start: Floats | None) -> Optimum:
        cov_type = BAYESIAN if self.design.penalty.strengths else _cov_type(mix, self.options)
        likelihood = likelihood_of(self.design, self._response(mix))
        likelihood, solution = maximise(likelihood, start, mix.dispersion)
        also = {}
        if self.options.threshold in TUNED_RULES:
            assert mix.positive is not None
            coefficients = likelihood.objective.coordinates.unpack(solution.point.position)
            also[_THRESHOLD] = partial(
                ScoreBins.of_block, coefficients=coefficients, positive=mix.positive
            )
        return Optimum(likelihood, solution, cov_type, also)


def _cov_type(mix: ClassMix, options: LogisticOptions) -> str:
    """Classical errors hold only while each row counts as often as it was observed, or never."""
    classical = mix.balance is None or mix.balance.only_drops_rows
    if options.cov_type == "classical" and not classical:
        raise OptionError(
            "Classical standard errors do not hold here: with sample weights, rare levels or few "
            "rows, undersampling also reweights rows. Use cov_type='auto'."
        )
    return options.errors("classical" if classical else "HC0")


def _statistics(optimum: Optimum, null_loss: float, rank: float | None) -> dict[str, float]:
    """The losses are means over as many rows as the weights sum to."""
    n_rows = optimum.point.weight
    deviances = {
        "deviance": 2 * n_rows * optimum.point.loss,
        "null_deviance": 2 * n_rows * null_loss,
    }
    if rank is None:
        return deviances
    freedom = n_rows - rank
    return deviances | {
        "aic": deviances["deviance"] + 2 * rank,
        "bic": deviances["deviance"] + np.log(n_rows) * rank,
        "df_resid": int(freedom) if freedom.is_integer() else freedom,
    }
