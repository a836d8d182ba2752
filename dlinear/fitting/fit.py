"""A whole fit: from inputs and options to a model."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from dlinear.fitting.design import Design, survey
from dlinear.fitting.estimates import assemble, check_term_names
from dlinear.fitting.likelihood import fit_pilot
from dlinear.fitting.models.classification import Classification
from dlinear.fitting.models.glm import Glm
from dlinear.fitting.models.least_squares import LeastSquares
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import GlmOptions, LinearOptions, LogisticOptions, Options
from dlinear.fitting.search.search import search
from dlinear.passes.pilot import Pilot
from dlinear.results.model import Model
from dlinear.runtime.blas import one_blas_thread
from dlinear.sources.inputs import Inputs

_PROBLEMS: dict[type[Options], type[Problem]] = {
    LinearOptions: LeastSquares,
    LogisticOptions: Classification,
    GlmOptions: Glm,
}
# Up to here, the solver's own products are too small to gain from threads. Those would go on
# spinning after each one, on cores that local workers need.
_FEW_TERMS = 256


def fit(inputs: Inputs, options: Options) -> Model:
    design = survey(inputs, options, partial(_pilot, options) if options.takes_a_pilot else None)
    check_term_names(design, options)
    with one_blas_thread() if _matrix_size(design) <= _FEW_TERMS else nullcontext():
        problem = _PROBLEMS[type(options)](design, options)
        if not options.cv:
            return assemble(design, options, problem.fit(options))
        found = search(design, options, problem.validator())
        options = options.model_copy(update={"alpha": found.alpha})
        estimates = problem.fit(options, found.start)
        estimates = replace(estimates, failure=estimates.failure or found.failure)
        return assemble(design, options, estimates, found.record)


def _pilot(options: Options, design: Design) -> Pilot | None:
    response = _PROBLEMS[type(options)](design, options).likelihood_response()
    with one_blas_thread():
        return fit_pilot(design, response, options) if response else None


def _matrix_size(design: Design) -> int:
    n_levels = sorted(map(len, design.levels))
    n_terms = len(design.encoding.numeric) + sum(n_levels[: None if design.survey.is_dense else -1])
    return n_terms * max(len(design.classes) - 1, 1)
