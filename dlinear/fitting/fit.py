"""A whole fit: from inputs and options to a model."""

from contextlib import nullcontext
from dataclasses import replace

from dlinear.fitting.design import Design, survey
from dlinear.fitting.estimates import assemble, check_term_names
from dlinear.fitting.linear import fit_linear
from dlinear.fitting.linear_search import search_linear
from dlinear.fitting.logistic import fit_logistic
from dlinear.fitting.logistic_search import search_logistic
from dlinear.fitting.options import LogisticOptions, Options
from dlinear.results.model import Model
from dlinear.runtime.blas import one_blas_thread
from dlinear.sources.inputs import Inputs

# Up to here, the solver's own products are too small to gain from threads. Those would go on
# spinning after each one, on cores that local workers need.
_FEW_TERMS = 256


def fit(inputs: Inputs, options: Options) -> Model:
    design = survey(inputs, options, classify=isinstance(options, LogisticOptions))
    check_term_names(design, options)
    with one_blas_thread() if _matrix_size(design) <= _FEW_TERMS else nullcontext():
        if isinstance(options, LogisticOptions):
            return _logistic(design, options)
        return _linear(design, options)


def _matrix_size(design: Design) -> int:
    n_levels = sorted(map(len, design.levels))
    n_terms = len(design.encoding.numeric) + sum(n_levels[: None if design.survey.is_dense else -1])
    return n_terms * max(len(design.classes) - 1, 1)


def _linear(design: Design, options: Options) -> Model:
    search = None
    if options.cv:
        alpha, search = search_linear(design, options)
        options = options.model_copy(update={"alpha": alpha})
    return assemble(design, options, fit_linear(design, options), search)


def _logistic(design: Design, options: LogisticOptions) -> Model:
    if not options.cv:
        return assemble(design, options, fit_logistic(design, options))
    found = search_logistic(design, options)
    options = options.model_copy(update={"alpha": found.alpha})
    estimates = fit_logistic(design, options, found.start)
    estimates = replace(estimates, failure=estimates.failure or found.failure)
    return assemble(design, options, estimates, found.search)
