"""The kinds of model, each of which is a `Problem`."""

from dlinear.fitting.absorbed.problems import AbsorbedLeastSquares, AbsorbedPoisson
from dlinear.fitting.design import Design
from dlinear.fitting.models.classification import Classification
from dlinear.fitting.models.glm import Glm
from dlinear.fitting.models.least_squares import LeastSquares
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import GlmOptions, LinearOptions, LogisticOptions, Options

# By the estimator's options, and by whether they absorb effects.
_PROBLEMS: dict[tuple[type[Options], bool], type[Problem]] = {
    (LinearOptions, False): LeastSquares,
    (LinearOptions, True): AbsorbedLeastSquares,
    (LogisticOptions, False): Classification,
    (GlmOptions, False): Glm,
    (GlmOptions, True): AbsorbedPoisson,
}


def problem_of(design: Design) -> Problem:
    return _PROBLEMS[type(design.options), design.options.absorbs](design)
