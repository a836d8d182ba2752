"""A whole fit: from inputs and options to a model."""

from dataclasses import replace

from dlinear.data.inputs import Inputs
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import assemble, check_term_names
from dlinear.fitting.linear import fit_linear
from dlinear.fitting.linear_search import search_linear
from dlinear.fitting.logistic import fit_logistic
from dlinear.fitting.logistic_search import search_logistic
from dlinear.fitting.options import LogisticOptions, Options
from dlinear.results.model import Model


def fit(inputs: Inputs, options: Options) -> Model:
    design = Design(inputs, options, classify=isinstance(options, LogisticOptions))
    check_term_names(design, options)
    if isinstance(options, LogisticOptions):
        return _logistic(design, options)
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
