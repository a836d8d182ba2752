"""From inputs to a `Design`: the passes that come before any solver."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.fitting.design import Design
from dlinear.fitting.faults.surveyed import check_not_empty, check_survey, classes_of
from dlinear.fitting.filling import Gaps, columns_to_read_first, n_filled, with_means
from dlinear.fitting.first_pass import (
    FirstPass,
    LastFit,
    Pilot,
    if_alike,
    is_better_by_gradients,
    needs_pilot,
    plan_first_pass,
    row_budget,
)
from dlinear.fitting.learning import learn
from dlinear.fitting.options import Options
from dlinear.fitting.registry import problem_of
from dlinear.fitting.single_levels import dropping_rows, left_out_of, without_columns
from dlinear.passes.passes import Passes
from dlinear.passes.sharing import is_shared
from dlinear.passes.survey import Survey, Vocabulary
from dlinear.passes.surveyor import SamplePlan, Surveyor
from dlinear.passes.warm_start import WarmStart
from dlinear.runtime.tuning import one_blas_thread
from dlinear.sources.inputs import Inputs
from dlinear.sources.levels import Level
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoding import Encoding, check_columns, fills
from dlinear.terms.formula import Formula
from dlinear.terms.found import Met, as_found, with_ranges
from dlinear.terms.limits import check_fold_count
from dlinear.terms.terms import Terms

# Rows count as repeating if the pilot's distinct ones are under this share of the row budget.
_FEW_DISTINCT = 1 / 8
# The share of the row budget that the pilot is fitted to.
_PILOT_SAMPLE = 1 / 2


def survey(
    inputs: Inputs, options: Options, last: LastFit | None = None, chosen: Formula | None = None
) -> Design:
    """The first pass over the data, after one for the terms if they have something to learn.

    A column that turns out to have one level is left out. If its nulls dropped rows, the survey is
    made again without it.
    """
    source, target, weight = inputs.source, inputs.target, inputs.weight
    chosen = chosen or options.terms(source.schema, target, weight)
    for name in chosen.terms.sparse if chosen.absorbed else ():
        raise OptionError(
            f"Tags and sparse vectors, such as {name!r}, cannot go with absorbed effects. Make the "
            "effects categorical features instead, with a ridge penalty."
        )
    terms, n_passes = learn(chosen.terms, source, weight, options.missing)
    unread: tuple[str, ...] = ()
    has_learnt = n_passes > 0
    while True:
        design = _survey(inputs, options, replace(chosen, terms=terms), n_passes, last)
        single = {name for name, v in design.terms.coded_columns.items() if len(v.levels) == 1}
        left_out = left_out_of(design.terms, single, options, source.schema, target, weight)
        if not (left_out and design.survey.n_dropped):
            break
        design.passes.count += 1
        has_learnt = True
        if not (dropping := dropping_rows(left_out, source, weight)):
            break
        terms, unread = without_columns(terms, dropping), (*unread, *dropping)
        n_passes = design.passes.count - source.n_reads
    return replace(design, left_out=(*unread, *left_out), has_learnt_terms=has_learnt)


def _survey(
    inputs: Inputs, options: Options, chosen: Formula, n_passes: int, last: LastFit | None
) -> Design:
    source, terms = inputs.source, chosen.terms
    encoding = terms.encoding(
        target=inputs.target,
        weight=inputs.weight,
        classify=options.classifies,
        cluster=chosen.clusters,
        absorbed=chosen.absorbed,
        missing=options.missing,
        family=options.distribution,
    )
    passes = _passes(source, terms, encoding, n_passes)
    early, gap_rows = None, dict[str, int]()
    # Surveys that fill in no means are kept in a reuse folder, and shared between folds.
    if not (options.reuse or is_shared()) and (names := columns_to_read_first(passes, encoding)):
        early = _run_on_few("finding the means to fill in", passes, encoding.only(names), options)
        gaps = Gaps.of(early, encoding.only(names))
        terms = gaps.indicated(terms) if options.missing == "indicate" else terms
        encoding, gap_rows = with_means(_encoding(terms, encoding), names, early), dict(gaps.rows)
        passes = _passes(source, terms, encoding, passes.count - source.n_reads)
    plan = _plan(passes, terms, encoding, options, last, early)
    found = _run("surveying", passes, encoding, plan, options)
    design = _design(found, passes, encoding, terms, options)
    gap_rows = {**Gaps.of(found, encoding).rows, **gap_rows}
    design = replace(design, n_filled=n_filled(design.terms, design.survey, gap_rows))
    if purpose := _reason_to_repeat(design, plan):
        design, plan = _surveyed_again(purpose, source, design, plan, last)
    elif not (found.n_dropped or fills(options.missing) or passes.is_recomputed):
        design = replace(design, encoding=replace(design.encoding, is_finite=True))
    return replace(design, start=_warm_start(design.survey, plan, if_alike(last, design.encoding)))


def _surveyed_again(
    purpose: str, source: Source, design: Design, plan: FirstPass, last: LastFit | None
) -> tuple[Design, FirstPass]:
    """With the levels and the means that the first survey found."""
    options, first, terms = design.options, design.survey, design.terms
    if options.missing == "indicate":
        terms = Gaps.of(first, design.encoding).indicated(terms)
    encoding = _encoding(terms, design.encoding)
    passes = _passes(source, terms, encoding, design.passes.count - source.n_reads)
    if encoding.numeric != design.encoding.numeric:  # the first start lacks the indicators
        plan = _plan(passes, terms, encoding, options, last)
    elif needs_pilot(options, last) and not (design.rows.in_memory or is_shared()):
        # The first survey's sample spans the table, so it gives a better start than any pilot.
        plan = replace(plan, derivatives_at=_rough_fit(design) or plan.derivatives_at)
    if plan.distinct_rows:
        plan = plan_first_pass(options, row_budget(passes, encoding))
    again = _run(purpose, passes, encoding, plan, options).in_terms_of(first.vocabulary)
    assert encoding.fill is not None
    # The first survey's extremes include its placeholders, which need not lie among the values.
    terms = with_ranges(terms, encoding.fill, again.extremes)
    encoding = replace(encoding, classes=design.classes)
    again = replace(again, n_dropped=first.n_dropped)
    return replace(design, terms=terms, encoding=encoding, survey=again, passes=passes), plan


def _plan(
    passes: Passes,
    terms: Terms,
    encoding: Encoding,
    options: Options,
    last: LastFit | None,
    early: Survey | None = None,
) -> FirstPass:
    """After a pilot, if one is needed. early: a survey of some of the columns, if one was made."""
    check_fold_count(options.cv or 1, len(encoding.numeric))
    last, budget = if_alike(last, encoding), row_budget(passes, encoding)
    if is_better_by_gradients(passes, terms, options, budget):
        return FirstPass(is_whole=False)
    pilot = (
        _pilot(passes, terms, encoding, options, budget, early)
        if needs_pilot(options, last)
        else None
    )
    return plan_first_pass(options, budget, last, pilot)


def _pilot(
    passes: Passes,
    terms: Terms,
    encoding: Encoding,
    options: Options,
    budget: int,
    early: Survey | None,
) -> Pilot | None:
    """Survey the first rows of a few pieces, and fit them unless they repeat."""
    if (few := passes.pilot()) is None:
        return None
    plan = FirstPass(
        sample_rows=_PILOT_SAMPLE * budget, distinct_rows=round(_FEW_DISTINCT * budget)
    )
    # What is wrong with a few rows need not be wrong with all. If it is, the survey says so.
    with suppress(DataError, OptionError):
        found = _run("surveying", few, encoding, plan, options)
        if found.distinct:
            return Pilot(rows_repeat=True)
        design = _design(found, few, encoding, terms, options)
        start = _rough_fit(design)
        # Folds share one survey only if they start from the same coefficients.
        if start and found.sample and found.sample.is_sorted and not is_shared():
            whole = early or _run_on_few("counting the classes", passes, encoding.only(()), options)
            start = start.for_classes_of(whole, design.survey)
        return Pilot(start=start)
    return None


def _rough_fit(design: Design) -> WarmStart | None:
    """A fit to the survey's sample. Any refusal is left to the fit itself."""
    if not design.survey.sample:
        return None
    with suppress(DataError, OptionError), one_blas_thread():
        return problem_of(design).fit_pilot()
    return None


def _run(
    purpose: str, passes: Passes, encoding: Encoding, plan: FirstPass, options: Options
) -> Survey:
    lengths = [piece.n_rows for piece in passes.pieces]
    sample = SamplePlan.of(lengths, plan.sample_rows) if plan.sample_rows else None
    surveyor = Surveyor(
        encoding,
        plan.n_folds,
        options.random_state,
        sample,
        plan.distinct_rows,
        plan.derivatives_at,
        plan.is_whole,
    )
    found = passes.run(purpose, surveyor, surveyor.reuse)
    check_survey(found, encoding, passes.source, options.fit_intercept)
    return found


def _run_on_few(purpose: str, passes: Passes, encoding: Encoding, options: Options) -> Survey:
    """A survey of fewer columns than `passes` read. It counts as one of those."""
    own = Passes(passes.source, encoding)
    own.count, passes.count = passes.count, passes.count + 1
    return _run(purpose, own, encoding, FirstPass(), options)


def _reason_to_repeat(design: Design, plan: FirstPass) -> str | None:
    found = design.survey
    if found.has_gaps:
        return "surveying with means filled in"
    if not found.is_dense:
        return None
    lacks_levels = len(found.gram.products.by_level) < len(found.vocabulary.levels)
    if lacks_levels or (design.encoding.absorbed and not found.effects):
        # The levels seemed too many to keep their sums, but most were in rows that were dropped.
        return "surveying the levels that count"
    if plan.distinct_rows and not found.distinct:
        return "surveying for a sample, since the rows do not repeat"
    return None


def _warm_start(found: Survey, plan: FirstPass, last: LastFit | None) -> WarmStart | None:
    """The start at which the survey summed the derivatives, or else the last fit's optimum."""
    start, sums = plan.derivatives_at, found.derivatives
    if not (start and sums and np.isfinite(sums.loss)):
        start, sums = last.start if last else None, None
    if start is None or start.vocabulary.classes != found.vocabulary.classes:
        return None
    return start.for_levels(found.vocabulary, sums)


def _design(
    found: Survey, passes: Passes, asked: Encoding, terms: Terms, options: Options
) -> Design:
    """With the levels and classes that the survey found, in their final order."""
    terms = _as_found(terms, found, passes.source.schema)
    classes = classes_of(found, terms, asked.classify)
    encoding = _encoding(terms, asked, classes)
    levels = dict(zip(encoding.categorical, encoding.levels or (), strict=True))
    found = found.in_terms_of(Vocabulary(levels, found.vocabulary.target, classes))
    return Design(options, terms, encoding, found, passes)


def _encoding(terms: Terms, like: Encoding, classes: tuple[Level, ...] | None = None) -> Encoding:
    roles = ("target", "weight", "classify", "missing", "cluster", "absorbed", "family")
    return terms.encoding(**{name: getattr(like, name) for name in roles}, classes=classes)


def _passes(source: Source, terms: Terms, encoding: Encoding, n_so_far: int) -> Passes:
    derived = Derivation(terms, encoding.missing, with_response=True).of(source)
    check_columns(derived.schema, encoding)
    check_not_empty(derived.schema, encoding)
    passes = Passes(derived, encoding)
    passes.count += n_so_far
    return passes


def _as_found(terms: Terms, found: Survey, schema: Schema) -> Terms:
    levels = found.vocabulary.levels
    rows = (cells.sum(axis=1) for cells in found.tally.cell_rows)
    met = map(Met, levels.values(), rows, found.mixed_levels, found.vocabulary.orders)
    by_name = dict(zip(levels, met, strict=True))
    return as_found(terms, by_name, found.observed_means, found.extremes, schema)
