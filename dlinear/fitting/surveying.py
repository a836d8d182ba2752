"""From inputs to a `Design`: the passes that come before any solver."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.expressions.kinds import Kind
from dlinear.fitting.design import Design
from dlinear.fitting.learning import learn
from dlinear.fitting.many_terms.refusals import needing_a_matrix
from dlinear.fitting.options import Options
from dlinear.fitting.registry import problem_of
from dlinear.fitting.single_levels import dropping_rows, left_out_of, without_columns
from dlinear.passes.passes import Passes
from dlinear.passes.sharing import is_shared
from dlinear.passes.survey import Survey, Vocabulary
from dlinear.passes.surveyor import SamplePlan, Surveyor
from dlinear.passes.warm_start import WarmStart
from dlinear.runtime.tuning import one_blas_thread
from dlinear.sizes import SIZES
from dlinear.sources.inputs import Inputs
from dlinear.sources.levels import Level, in_order
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.dense import WIDE
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoding import Encoding, check_columns, fills
from dlinear.terms.formula import Formula
from dlinear.terms.found import Met, as_found, check_case, with_ranges
from dlinear.terms.gaps import gap_name, with_indicators
from dlinear.terms.limits import LevelSpread, check_fold_count
from dlinear.terms.terms import Terms
from dlinear.terms.vectors import SparseVector

# In standard deviations. A sparse column with such a mean loses eight digits.
_FARTHEST_MEAN = 10_000
# Under this, a column's square leaves the range of float64.
_SMALLEST_VARIANCE = 1e-290
# Rows count as repeating if the pilot's distinct ones are under this share of the row budget.
_FEW_DISTINCT = 1 / 8
# The share of the row budget that the pilot is fitted to.
_PILOT_SAMPLE = 1 / 2


@dataclass(frozen=True)
class FirstPass:
    """What the first pass makes besides its counts and Gram matrices.

    n_folds: it sums a Gram matrix for each.
    sample_rows: about how many rows it draws.
    distinct_rows: it gathers the distinct rows, unless there are more than this.
    derivatives_at: where it sums the gradient and the Hessian.
    is_whole: whether it sums all of each Gram matrix, and not only the means and variances.
    """

    n_folds: int = 1
    sample_rows: float = 0
    distinct_rows: int = 0
    derivatives_at: WarmStart | None = None
    is_whole: bool = True


@dataclass(frozen=True)
class Pilot:
    """What the first rows of a few pieces showed. start: a fit to them, if one converged."""

    rows_repeat: bool = False
    start: WarmStart | None = None


@dataclass(frozen=True)
class LastFit:
    """What `reuse` keeps of the last fit of a model.

    start: its optimum, for these `numeric` and `categorical` columns.
    was_in_memory: whether its survey could hold all the rows, or all the distinct ones.
    has_surveys: whether each file's survey is kept too, with its derivatives at `start`.
    """

    start: WarmStart
    numeric: tuple[str, ...]
    categorical: tuple[str, ...]
    was_in_memory: bool
    has_surveys: bool = False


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
    plan = _plan(passes, terms, encoding, options, last)
    found = _run("surveying", passes, encoding, plan, options)
    design = _design(found, passes, encoding, terms, options)
    design = replace(design, n_filled=_n_filled(design))

    if purpose := _reason_to_repeat(design, plan):
        terms = _with_indicators(design) if options.missing == "indicate" else design.terms
        design = replace(design, encoding=_encoding(terms, encoding, design.classes))
        is_wider = design.encoding.numeric != encoding.numeric
        encoding = replace(design.encoding, classes=None)
        passes = _passes(source, terms, encoding, passes.count - source.n_reads)
        if is_wider:  # the first plan's start has no coefficients for the indicators
            plan = _plan(passes, terms, encoding, options, last)
        elif needs_pilot(options, last) and not (design.rows.in_memory or is_shared()):
            # The first survey's sample spans the table, so it gives a better start than any pilot.
            plan = replace(plan, derivatives_at=_rough_fit(design) or plan.derivatives_at)
        plan = plan_first_pass(options, _budget(passes, encoding)) if plan.distinct_rows else plan
        again = _run(purpose, passes, encoding, plan, options).in_terms_of(design.survey.vocabulary)
        assert encoding.fill is not None
        # The first survey's extremes include its placeholders, which need not lie among the values.
        terms = with_ranges(terms, encoding.fill, again.extremes)
        again = replace(again, n_dropped=found.n_dropped)
        design = replace(design, terms=terms, survey=again, passes=passes)
    elif not (found.n_dropped or fills(options.missing) or passes.is_recomputed):
        design = replace(design, encoding=replace(design.encoding, is_finite=True))
    return replace(design, start=_warm_start(design.survey, plan, _if_alike(last, encoding)))


def _plan(
    passes: Passes, terms: Terms, encoding: Encoding, options: Options, last: LastFit | None
) -> FirstPass:
    """After a pilot, if one is needed."""
    check_fold_count(options.cv or 1, len(encoding.numeric))
    last, budget = _if_alike(last, encoding), _budget(passes, encoding)
    if _is_better_by_gradients(passes, terms, options, budget):
        return FirstPass(is_whole=False)
    pilot = _pilot(passes, terms, encoding, options, budget) if needs_pilot(options, last) else None
    return plan_first_pass(options, budget, last, pilot)


def _is_better_by_gradients(passes: Passes, terms: Terms, options: Options, budget: int) -> bool:
    """Whether it is a ridge classifier of long vectors, on more rows than the survey could hold.

    Their cross-product would cost several gradients, and only errors need it to be exact.
    """
    is_ridge = options.alpha and not (options.cv or options.penalty_factor)
    if not (options.classifies and is_ridge) or any(needing_a_matrix(options)):
        return False
    is_plain = all(each.role == "fixed" and len(each.variables) == 1 for each in terms.features)
    lengths = [np.inf if piece.n_rows is None else piece.n_rows for piece in passes.pieces]
    return (
        is_plain and sum(v.size for v in terms.vectors.values()) >= WIDE and sum(lengths) > budget
    )


def _if_alike(last: LastFit | None, encoding: Encoding) -> LastFit | None:
    """A fit to other columns gives no start."""
    columns = encoding.numeric, encoding.categorical
    return last if last and (last.numeric, last.categorical) == columns else None


def _budget(passes: Passes, encoding: Encoding) -> int:
    """How many rows a survey may hold. A sample for each of many groups could hold the table."""
    in_vectors = sum(encoding.vectors.values())
    others = (name for name in encoding.columns if name not in encoding.vectors)
    width = in_vectors + round(passes.source.schema.n_stored(others))
    most_rows = min(SIZES.sample_rows, SIZES.sample_cells // (width + 1))
    return most_rows if passes.may_hold_rows else 0


def _n_filled(design: Design) -> dict[str, int]:
    """From the first survey, which is the one that meets the gaps."""
    terms, found = design.terms, design.survey
    counts: dict[str, int] = {}
    for name, n_rows in zip(design.encoding.origins, found.gap_rows.tolist(), strict=True):
        counts[name] = max(counts.get(name, 0), n_rows)
    cell_rows = dict(zip(terms.factors, found.tally.cell_rows, strict=True))
    for name, category in {**terms.categorical_variables, **terms.sparse}.items():
        if not isinstance(category, SparseVector) and None in category.levels:
            counts[name] = int(cell_rows[name][category.levels.index(None)].sum())
    return {gap_name(each): n for each in terms.variables if (n := counts.get(each.name))}


def _with_indicators(design: Design) -> Terms:
    """A number that is missing in every row gets none, since that would be constant."""
    found = design.survey
    shares: dict[str, float] = {}
    gaps = zip(design.encoding.origins, found.gap_rows, found.gap_shares.tolist(), strict=True)
    for name, n_rows, share in gaps:  # a null vector is missing in all its columns
        shares[name] = min(shares.get(name, 1.0), share * (n_rows < design.n_rows))
    shares = {name: float(share) for name, share in shares.items() if share}
    return with_indicators(design.terms, shares)


def needs_pilot(options: Options, last: LastFit | None) -> bool:
    return options.can_start_warm and not _replaces_pilot(last)


def plan_first_pass(
    options: Options, budget: int, last: LastFit | None = None, pilot: Pilot | None = None
) -> FirstPass:
    """It reads no data. `budget` is the number of rows that the survey may hold."""
    if options.is_quadratic:
        return FirstPass(n_folds=options.cv or 1)
    if options.absorbs:
        return FirstPass()
    if options.can_start_warm and last and _replaces_pilot(last):
        # Surveys that are kept in the reuse folder must hold no rows.
        return FirstPass(sample_rows=0 if last.has_surveys else budget, derivatives_at=last.start)
    if pilot and pilot.rows_repeat:
        return FirstPass(distinct_rows=budget)
    return FirstPass(sample_rows=budget, derivatives_at=pilot.start if pilot else None)


def _replaces_pilot(last: LastFit | None) -> bool:
    """Rows that fit in memory save more passes than any start, and only a pilot can tell if they
    still do. The survey sums derivatives for one predictor only."""
    return last is not None and not last.was_in_memory and last.start.family.n_predictors == 1


def _pilot(
    passes: Passes, terms: Terms, encoding: Encoding, options: Options, budget: int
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
        return Pilot(start=_rough_fit(_design(found, few, encoding, terms, options)))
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
    if not found.tally.n_rows:
        raise DataError(
            f"No rows of {passes.source.name} are left: {found.n_dropped:,} have a missing value"
            f"{' or no exposure' * bool(encoding.exposure)}, and any others a weight of "
            'zero. Leave out the columns that are mostly missing, or set missing="fill".'
        )
    _check_range(encoding, found.gram)
    if options.fit_intercept:
        _check_near_zero(encoding, found.gram)
    return found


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
    classes = _classes(found, terms, asked.classify)
    encoding = _encoding(terms, asked, classes)
    levels = dict(zip(encoding.categorical, encoding.levels or (), strict=True))
    found = found.in_terms_of(Vocabulary(levels, found.vocabulary.target, classes))
    return Design(options, terms, encoding, found, passes)


def _encoding(terms: Terms, like: Encoding, classes: tuple[Level, ...]) -> Encoding:
    roles = ("target", "weight", "classify", "missing", "cluster", "absorbed", "family")
    return terms.encoding(**{name: getattr(like, name) for name in roles}, classes=classes)


def _passes(source: Source, terms: Terms, encoding: Encoding, n_so_far: int) -> Passes:
    derived = Derivation(terms, encoding.missing, with_response=True).of(source)
    check_columns(derived.schema, encoding)
    _check_not_empty(derived.schema, encoding)
    passes = Passes(derived, encoding)
    passes.count += n_so_far
    return passes


def _as_found(terms: Terms, found: Survey, schema: Schema) -> Terms:
    levels = found.vocabulary.levels
    rows = (cells.sum(axis=1) for cells in found.tally.cell_rows)
    met = map(Met, levels.values(), rows, found.mixed_levels, found.vocabulary.orders)
    by_name = dict(zip(levels, met, strict=True))
    return as_found(terms, by_name, found.observed_means, found.extremes, schema)


def _classes(found: Survey, terms: Terms, classify: bool) -> tuple[Level, ...]:
    """Those of the rows that count, sorted."""
    met = found.vocabulary
    classes = [label for label, n in zip(met.classes, found.tally.class_rows, strict=True) if n]
    check_case(met.target, classes, advice="")
    if classify and len(classes) < 2:
        raise DataError(
            f"The target {met.target!r} has only one class, {classes[0]!r}, in the rows that "
            "count. Give data with at least two."
        )
    if LevelSpread.of(found.tally.class_rows[found.tally.class_rows > 0]).is_id:
        raise DataError(
            f"The target {met.target!r} has {len(classes):,} classes, and most rows are alone in "
            "theirs. If it is continuous, use linear regression."
        )
    if len(classes) > 2 and terms.offset:
        raise DataError(
            f"An offset needs two classes, but {met.target!r} has {len(classes)}. Leave it out."
        )
    return in_order(classes)


def _check_not_empty(schema: Schema, encoding: Encoding) -> None:
    never_filled = encoding.target, encoding.weight, *encoding.cluster_columns
    for name in encoding.columns:
        is_filled = fills(encoding.missing) and name not in never_filled
        if schema.kind(name) is Kind.EMPTY and not is_filled:
            raise DataError(f"Column {name!r} holds only nulls. Leave it out, or fill it.")


def _check_range(encoding: Encoding, gram: Gram) -> None:
    names = [encoding.weight, *encoding.origins, encoding.target]
    dense, sparse = gram.products.dense, zip(encoding.sparse, gram.sparse, strict=True)

    def is_out(squares: Floats, sums: Floats) -> Bools:
        return ~np.isfinite(squares) | ((squares < _SMALLEST_VARIANCE) & sums.any(axis=1))

    at_fault = [name for name, own in sparse if is_out(own.table[:, 1], own.table).any()]
    for name in (*compress(names, is_out(dense.diagonal(), dense)), *at_fault):
        raise DataError(
            f"The values of column {name!r} are too large or too small to be squared "
            "in float64. Rescale it."
        )


def _check_near_zero(encoding: Encoding, gram: Gram) -> None:
    """Sparse columns are not centred, so their variances lose the digits of their squared means."""
    for (name, size), moments in zip(encoding.sparse.items(), gram.sparse, strict=True):
        own = replace(gram, sparse=(moments,)).of_sparse
        is_far = own.square - own.mean**2 < (own.mean / _FARTHEST_MEAN) ** 2
        for index in np.flatnonzero(is_far & ~own.is_flat) if size else ():
            raise DataError(
                f"Sparse column {index} of {name!r} has a mean of {own.mean[index]:.6g}, which is "
                f"over {_FARTHEST_MEAN:,} times its standard deviation. Sparse columns are not "
                "centred, so the fit would lose its digits. Subtract that mean from the column."
            )
