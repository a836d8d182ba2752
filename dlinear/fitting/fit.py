"""A whole fit: survey the rows, solve the problem, and assemble the model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from dlinear.fitting.design import Design
from dlinear.fitting.estimates import Estimates, assemble, check_term_names
from dlinear.fitting.faults.refusal import naming_all_faults
from dlinear.fitting.first_pass import LastFit
from dlinear.fitting.many_terms.all_pairs import with_all_pairs
from dlinear.fitting.many_terms.refusals import check_many_terms
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import Options
from dlinear.fitting.penalty import check_feature_penalties
from dlinear.fitting.references import with_needed_references
from dlinear.fitting.registry import problem_of
from dlinear.fitting.search.search import search
from dlinear.fitting.surveying import survey
from dlinear.model.model import Model
from dlinear.runtime.scratch_space import using_scratch
from dlinear.runtime.tuning import one_blas_thread
from dlinear.sources.inputs import Inputs
from dlinear.terms.formula import Formula

# Up to here, the solver's own products are too small to gain from threads. Those would go on
# spinning after each one, on cores that local workers need.
_FEW_TERMS = 256


class Fitted(NamedTuple):
    problem: Problem
    estimates: Estimates
    model: Model


def fit(
    inputs: Inputs, options: Options, last: LastFit | None = None, chosen: Formula | None = None
) -> Fitted:
    """last: an earlier fit of the same model, from which this one may start.
    chosen: what `options.terms` gives for these columns, if many fits share it.
    """
    with passes_of(options), naming_all_faults(inputs, options):
        design = survey(inputs, options, last, chosen)
        check_term_names(design)
        check_feature_penalties(design.penalty, options, len(design.classes))
        with one_blas_thread() if _matrix_size(design) <= _FEW_TERMS else nullcontext():
            if options.cv:
                return _fit_by_search(design)
            problem = problem_of(with_needed_references(_checked(design)))
            estimates = problem.fit()
            return Fitted(problem, estimates, assemble(problem.design, estimates))


def passes_of(options: Options) -> AbstractContextManager[None]:
    """Around a fit. Unless it should take one pass, its passes may keep things on disk."""
    return nullcontext() if options.takes_one_pass else using_scratch()


def _fit_by_search(design: Design) -> Fitted:
    # Every alpha above zero has the same terms and coordinates.
    found = search(problem_of(_checked(design.at(1.0))).validator())
    problem = problem_of(_checked(design.at(found.alpha)))
    estimates = problem.fit(found.start)
    estimates = replace(estimates, failure=estimates.failure or found.failure)
    return Fitted(problem, estimates, assemble(problem.design, estimates, found.record))


def _checked(design: Design) -> Design:
    """What many terms allow depends on alpha, which a search has yet to choose."""
    if design.is_dense:
        return design
    check_many_terms(design)
    return with_all_pairs(design)


def _matrix_size(design: Design) -> int:
    """The side of the matrix that a solver decomposes, after any factor is eliminated."""
    n_levels = sorted(map(len, design.levels))
    n_terms = len(design.encoding.numeric) + sum(n_levels[: None if design.survey.is_dense else -1])
    return n_terms * max(len(design.classes) - 1, 1)
