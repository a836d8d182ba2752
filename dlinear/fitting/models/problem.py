"""What a kind of model gives to a fit."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.iterating import ExtraSummaries
from dlinear.fitting.likelihood import DenseLikelihood, Likelihood, Response
from dlinear.fitting.many_terms.likelihood import ManyTermsLikelihood
from dlinear.fitting.options import Options
from dlinear.fitting.search.search import Validator
from dlinear.fitting.starting import fit_sample
from dlinear.passes.warm_start import WarmStart
from dlinear.stats.arrays import Floats

OptionsT = TypeVar("OptionsT", bound=Options)


class Problem(ABC, Generic[OptionsT]):
    """A surveyed design, ready to be fitted at any alpha. `fitting/registry.py` lists the kinds."""

    def __init__(self, design: Design, options: OptionsT) -> None:
        self.design, self.options = design, options

    @abstractmethod
    def fit(self, options: OptionsT, start: Floats | None = None) -> Estimates:
        """`options` differ from the problem's own only in alpha. `start` is from a search."""

    def validator(self) -> Validator:
        """For a search. The options refuse one for a kind that has no validator."""
        raise NotImplementedError

    def fit_pilot(self) -> WarmStart | None:
        """A rough fit to the design's sample, if this kind can start from one."""
        return None

    def warm_start(self, estimates: Estimates) -> WarmStart | None:
        """The estimates as the start of a later fit, if this kind can start from one."""
        return None


class LikelihoodProblem(Problem[OptionsT]):
    """A kind of model that maximises a `Likelihood`."""

    @abstractmethod
    def response(self) -> Response: ...

    def likelihood(
        self, response: Response, options: Options, extra: ExtraSummaries | None = None
    ) -> Likelihood:
        kind = DenseLikelihood if self.design.is_dense else ManyTermsLikelihood
        return kind(self.design, response, options, extra)

    def fit_pilot(self) -> WarmStart | None:
        """Without a penalty it gets a ridge that is worth one row for each coefficient, so that a
        level with only one class among so few rows stays finite."""
        design, response, options = self.design, self.response(), self.options
        baseline = response.baseline
        if baseline.family.n_predictors > 1:
            return None
        if not design.penalty(options).shrinks_all:
            options = options.with_ridge(baseline.size / baseline.unit**2 / design.n_rows)
        likelihood = self.likelihood(response, options)
        objective, sample = likelihood.objective, likelihood.sample
        if not (sample and (guess := fit_sample(objective, sample)).converged):
            return None
        coefficients = objective.coefficients(guess.point.position)
        shift = objective.coordinates.shift
        return WarmStart(design.survey.vocabulary, baseline.family, shift, coefficients)

    def warm_start(self, estimates: Estimates) -> WarmStart:
        baseline, vocabulary = self.response().baseline, self.design.survey.vocabulary
        coefficients, mean = estimates.coefficients.copy(), self.design.gram.mean[:-1]
        coefficients[0] += baseline.offset
        return WarmStart(vocabulary, baseline.family, 0 * mean, coefficients).shifted_to(mean)
