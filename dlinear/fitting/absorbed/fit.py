"""A fit with absorbed effects, for each model that can have them."""

from dlinear.fitting.absorbed.least_squares import fit_least_squares
from dlinear.fitting.absorbed.poisson import fit_poisson
from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates
from dlinear.fitting.high_cardinality import check_many_terms
from dlinear.fitting.options import GlmOptions, Options


def fit_absorbed(design: Design, options: Options) -> Estimates:
    if not design.survey.is_dense:
        check_many_terms(design, options)
    if isinstance(options, GlmOptions):
        return fit_poisson(design, options)
    return fit_least_squares(design, options)
