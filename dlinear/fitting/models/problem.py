"""What a kind of model gives to a fit."""

from abc import ABC, abstractmethod
from typing import Generic

from dlinear.fitting.design import Design, OptionsT
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.iterating import ExtraSummaries
from dlinear.fitting.likelihood import DenseLikelihood, Likelihood, Response
from dlinear.fitting.many_terms.likelihood import ManyTermsLikelihood
from dlinear.fitting.search.search import Validator
from dlinear.fitting.starting import fit_sample
from dlinear.passes.warm_start import WarmStart
from dlinear.stats.arrays import Floats


class Problem(ABC, Generic[OptionsT]):
    """A surveyed design as one kind of model sees it. `fitting/registry.py` lists the kinds."""

    def __init__(self, design: Design[OptionsT]) -> None:
        self.design, self.options = design, design.options

    @abstractmethod
    def fit(self, start: Floats | None = None) -> Estimates:
        """`start` is from a search."""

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

    def fit_pilot(self) -> WarmStart | None:
        """Without a penalty it gets a ridge that is worth one row for each coefficient, so that a
        level with only one class among so few rows stays finite."""
        design, response = self.design, self.response()
        baseline = response.baseline
        if baseline.family.n_predictors > 1:
            return None
        if not design.penalty.shrinks_all:
            design = design.at(baseline.size / baseline.unit**2 / design.n_rows, is_ridge=True)
        likelihood = likelihood_of(design, response)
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


def likelihood_of(
    design: Design, response: Response, extra: ExtraSummaries | None = None
) -> Likelihood:
    return (DenseLikelihood if design.is_dense else ManyTermsLikelihood)(design, response, extra)
