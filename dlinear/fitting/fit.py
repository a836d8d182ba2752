"""A whole fit: from inputs and options to a model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from dlinear.fitting.absorbed.fit import fit_absorbed
from dlinear.fitting.design import Design, survey
from dlinear.fitting.estimates import Estimates, assemble, check_term_names
from dlinear.fitting.likelihood import fit_pilot
from dlinear.fitting.models.classification import Classification
from dlinear.fitting.models.glm import Glm
from dlinear.fitting.models.least_squares import LeastSquares
from dlinear.fitting.models.problem import Problem
from dlinear.fitting.options import GlmOptions, LinearOptions, LogisticOptions, Options
from dlinear.fitting.references import with_needed_references
from dlinear.fitting.refit import Answer, Refit
from dlinear.fitting.search.search import search
from dlinear.passes.pilot import Pilot
from dlinear.results.model import Model
from dlinear.runtime.blas import one_blas_thread
from dlinear.runtime.keeping import fetching_once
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
    with passes_of(options):
        return _fit_or_refit(inputs, options)


def passes_of(options: Options) -> AbstractContextManager[None]:
    """Around a fit. Unless it should take one pass, what it fetches from a store is kept."""
    return nullcontext() if options.takes_one_pass else fetching_once()


def _fit_or_refit(inputs: Inputs, options: Options) -> Model:
    refit = Refit(inputs, options)
    design, estimates, model = _fit(refit.inputs, options, refit.last)
    if design.start and not _is_finite(estimates):
        # Without an optimum, where a fit ends depends on where it began.
        design, estimates, model = _fit(refit.inputs, options, None)
    if options.reuse is None:
        return model
    n_passes = model.fit.n_passes
    if refit.keeps_answers and _is_finite(estimates):
        n_passes += _keep_answer(refit, design, options, estimates)
    changes = {"notes": (*model.fit.notes, *refit.notes), "n_passes": n_passes}
    return model.model_copy(update={"fit": model.fit.model_copy(update=changes)})


def _keep_answer(refit: Refit, design: Design, options: Options, estimates: Estimates) -> int:
    """Returns the number of passes that it took.

    Each file's derivatives at the answer are the next fits' first Newton step. They stay as they
    are for as long as two more passes reach the optimum from there.
    """
    is_near = design.passes.count - refit.inputs.source.n_reads <= 3
    if design.start and refit.last and refit.last.has_surveys and is_near:
        return 0
    answer = _answer(design, options, estimates)
    has_sums = design.survey.is_dense and answer.pilot.family.n_predictors == 1
    if refit.can_keep_surveys and has_sums and not answer.was_in_hand:
        answer = replace(answer, has_surveys=True)
        survey(refit.inputs, options, partial(_pilot, options), answer)
    refit.keep(answer)
    return int(answer.has_surveys)


def _fit(inputs: Inputs, options: Options, last: Answer | None) -> tuple[Design, Estimates, Model]:
    fit_pilot = partial(_pilot, options) if options.takes_a_pilot else None
    design = survey(inputs, options, fit_pilot, last)
    check_term_names(design, options)
    with one_blas_thread() if _matrix_size(design) <= _FEW_TERMS else nullcontext():
        design = with_needed_references(design, options)
        if options.absorbs:
            estimates = fit_absorbed(design, options)
            return design, estimates, assemble(design, options, estimates)
        problem = _PROBLEMS[type(options)](design, options)
        if not options.cv:
            estimates = problem.fit(options)
            return design, estimates, assemble(design, options, estimates)
        found = search(design, options, problem.validator())
        options = options.model_copy(update={"alpha": found.alpha})
        estimates = problem.fit(options, found.start)
        estimates = replace(estimates, failure=estimates.failure or found.failure)
        return design, estimates, assemble(design, options, estimates, found.record)


def _is_finite(estimates: Estimates) -> bool:
    separated = estimates.flags.get("separated")
    return not (estimates.failure or (separated is not None and separated.any()))


def _answer(design: Design, options: Options, estimates: Estimates) -> Answer:
    response = _PROBLEMS[type(options)](design, options).likelihood_response()
    assert response
    baseline, vocabulary, mean = response.baseline, design.survey.vocabulary, design.gram.mean[:-1]
    own = Pilot(vocabulary, baseline.family, np.zeros_like(mean), estimates.coefficients)
    coefficients = own.on_columns(vocabulary, mean)
    coefficients[0] += baseline.offset
    return Answer(
        replace(own, shift=mean, coefficients=coefficients),
        (design.encoding.numeric, design.encoding.categorical),
        design.is_in_hand or design.survey.distinct is not None,
    )


def _pilot(options: Options, design: Design) -> Pilot | None:
    response = _PROBLEMS[type(options)](design, options).likelihood_response()
    with one_blas_thread():
        return fit_pilot(design, response, options) if response else None


def _matrix_size(design: Design) -> int:
    n_levels = sorted(map(len, design.levels))
    n_terms = len(design.encoding.numeric) + sum(n_levels[: None if design.survey.is_dense else -1])
    return n_terms * max(len(design.classes) - 1, 1)
