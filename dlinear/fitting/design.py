"""The data of one fit, as the first pass found it, and the way to further passes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dlinear.errors import DataError, OptionError
from dlinear.expressions.kinds import Kind
from dlinear.fitting.nesting import Nest, nests_of
from dlinear.fitting.options import Options
from dlinear.fitting.refit import Answer
from dlinear.fitting.single_levels import dropping_rows, left_out_of, without_columns
from dlinear.formulas.formula import Formula
from dlinear.formulas.learning import learn
from dlinear.passes.passes import Passes
from dlinear.passes.pilot import Pilot
from dlinear.passes.survey import Survey, Surveyor
from dlinear.passes.vocabulary import Vocabulary
from dlinear.runtime.execution import S
from dlinear.sizes import SIZES
from dlinear.solvers.coordinates import Coordinates
from dlinear.sources.inputs import Inputs
from dlinear.sources.levels import Level, in_order
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.checks import check_case, check_fold_count
from dlinear.terms.contrasts import with_references
from dlinear.terms.derivation import Derivation
from dlinear.terms.encoding import Encoding
from dlinear.terms.found import Met, as_found
from dlinear.terms.roles import check_columns
from dlinear.terms.terms import Terms

# Outside this range a column's square leaves the range of float64.
_SMALLEST_VARIANCE = 1e-290
# Rows count as repeating if a pilot's distinct ones are under this share of a sample's rows.
_FEW_DISTINCT = 1 / 8
# The share of a sample's rows that a pilot is fitted to.
_PILOT_SAMPLE = 1 / 2


@dataclass(frozen=True)
class Design:
    """What `survey` found, and the way to further passes over the same rows.

    terms: with their levels. Which levels are references depends on the penalty: `terms_under`.
    start: an earlier fit's answer.
    left_out: columns that the model lacks. The blocks have those that drop no rows.
    """

    terms: Terms
    encoding: Encoding
    survey: Survey
    passes: Passes
    fit_intercept: bool
    pilot: Pilot | None = None
    start: Pilot | None = None
    left_out: tuple[str, ...] = ()

    @cached_property
    def gram(self) -> Gram:
        return self.survey.gram

    @property
    def n_rows(self) -> int:
        return self.survey.tally.n_rows

    @property
    def target(self) -> str:
        return self.survey.vocabulary.target

    @property
    def classes(self) -> tuple[Level, ...]:
        return self.survey.vocabulary.classes

    @property
    def levels(self) -> tuple[tuple[Level, ...], ...]:
        """Of each column of codes."""
        return tuple(map(tuple, self.survey.vocabulary.levels.values()))

    @property
    def is_in_hand(self) -> bool:
        """Whether the sample holds every row, so that nothing need be read again."""
        return self.survey.sample is not None and self.survey.sample.n_rows == self.n_rows

    def summarise(self, purpose: str, shift: Floats, summarise: Callable[[Block], S]) -> S:
        """A summary of all the rows, with `shift` taken off the numeric columns."""
        if self.survey.sample and self.is_in_hand:
            return summarise(self.survey.sample.rows.shifted_to(shift))
        encoding = replace(self.encoding, shift=shift)
        return self.passes.revisit(purpose, encoding, summarise, self.n_rows)

    def terms_under(self, penalised: bool) -> Terms:
        """The terms that have coefficients. Under a penalty, every level has one."""
        kept = without_columns(self.terms, self.left_out)
        kept = with_references(kept, self.fit_intercept, penalised)
        if not self.left_out:
            return kept
        # A feature that is left out keeps its design columns, all of which are references.
        own = {feature.variables: feature for feature in kept.features}
        features = (
            own.get(each.variables) or replace(each, references=tuple(range(len(each.rows))))
            for each in self.terms.features
        )
        return replace(self.terms, features=tuple(features))

    def coordinates(self, penalised: bool, gram: Gram | None = None) -> Coordinates:
        """`gram` is of some of the rows, if they are to have a scaling of their own."""
        placement = self.terms_under(penalised).placement()
        is_fitted = np.zeros(placement.n_columns, dtype=bool)
        is_fitted[placement.columns] = True
        for nest in () if penalised else self.nests:
            is_fitted = nest.by_cells(is_fitted)
        slopes = np.zeros(placement.n_columns, np.int64)
        for name, (_, slope) in self.terms.factors.items():
            slopes[placement.spans[name]] = placement.spans[slope].start if slope else 0
        coordinates = Coordinates.of(gram or self.gram, slopes, self.fit_intercept)
        coordinates = coordinates.without(~is_fitted)
        if penalised:
            return coordinates
        return coordinates.rebased(self._whole_factors())

    def recoded(self, coefficients: Floats, penalised: bool) -> Floats:
        """(columns, predictors): from the columns that `coordinates` leave free, to the terms."""
        for nest in () if penalised else self.nests:
            coefficients = nest.recoded(coefficients)
        return coefficients

    @cached_property
    def nests(self) -> list[Nest]:
        """The coding of the terms matters only to solvers that go by gradients."""
        if self.survey.form is not HessianForm.PRODUCTS:
            return []
        terms = self.terms_under(penalised=False)
        kept = without_columns(terms, self.left_out)
        return list(nests_of(kept, terms.placement().spans, self.fit_intercept))

    def _whole_factors(self) -> Iterator[tuple[slice, Floats]]:
        """For each factor without a slope, its columns, and the weights of its mixed levels."""
        start = 1 + len(self.encoding.numeric)
        levels = self.survey.tally.cell_weight, self.survey.mixed_levels
        for name, cells, is_mixed in zip(self.encoding.categorical, *levels, strict=True):
            span = slice(start, start := start + len(cells))
            if name not in self.encoding.slopes:
                yield span, cells.sum(axis=1) * is_mixed

    @cached_property
    def level_shares(self) -> list[Floats]:
        return [cells.sum(axis=1) / self.gram.weight for cells in self.survey.tally.cell_weight]


def survey(
    inputs: Inputs,
    options: Options,
    fit_pilot: Callable[[Design], Pilot | None] | None = None,
    last: Answer | None = None,
) -> Design:
    """The first pass over the data, after one for the terms if they have something to learn.

    It is repeated only if `_reason_to_repeat` has one, or a column that is left out dropped rows.
    `fit_pilot` first gets a few rows, unless the `last` fit's answer can take the pilot's place.
    """
    source, target, weight = inputs.source, inputs.target, inputs.weight
    chosen = options.terms(source.schema, target, weight)
    terms, n_passes = learn(chosen.terms, chosen.plans, source, weight, options.missing)
    unread: tuple[str, ...] = ()
    while True:
        design = _survey(inputs, options, replace(chosen, terms=terms), n_passes, fit_pilot, last)
        single = {name for name, v in design.terms.coded_columns.items() if len(v.levels) == 1}
        left_out = left_out_of(design.terms, single, options, source.schema, target, weight)
        if not (left_out and design.survey.n_dropped):
            break
        design.passes.count += 1
        if not (dropping := dropping_rows(left_out, source, weight)):
            break
        terms, unread = without_columns(terms, dropping), (*unread, *dropping)
        n_passes = design.passes.count - source.n_reads
    return replace(design, left_out=(*unread, *left_out))


def _survey(
    inputs: Inputs,
    options: Options,
    chosen: Formula,
    n_passes: int,
    fit_pilot: Callable[[Design], Pilot | None] | None,
    last: Answer | None,
) -> Design:
    source, target, weight, terms = inputs.source, inputs.target, inputs.weight, chosen.terms
    roles = {"target": target, "weight": weight, "classify": options.classifies}
    groups = {"cluster": chosen.clusters, "absorbed": chosen.absorbed}
    encoding = terms.encoding(
        **roles, **groups, missing=options.missing, family=options.distribution
    )
    passes = _passes(source, terms, encoding, n_passes)
    check_fold_count(options.cv or 1, len(encoding.numeric))
    budget = min(SIZES.sample_rows, SIZES.sample_cells // (len(encoding.columns) + 1))
    # A sample for each of many groups could hold the whole table.
    takes_no_sample = options.is_quadratic or options.absorbs or passes.is_shared
    allowances = () if takes_no_sample else _allowances(passes, budget)
    n_folds = options.cv if options.cv and options.is_quadratic else 1
    lengths = [piece.n_rows for piece in passes.pieces]
    rate = budget / sum(filter(None, lengths)) if allowances and all(lengths) else None
    surveyor = plain = Surveyor(encoding, n_folds, options.random_state, allowances, rate=rate)
    start = (
        last.pilot if last and last.columns == (encoding.numeric, encoding.categorical) else None
    )
    if fit_pilot and last and start and not last.was_in_hand and start.family.n_predictors == 1:
        # Surveys that are kept for later fits must hold no rows.
        surveyor = replace(plain, pilot=start)
        if last.has_surveys:
            surveyor = replace(surveyor, allowances=(), rate=None)
    elif fit_pilot and (few := passes.pilot()):
        trial = replace(
            plain,
            allowances=_allowances(few, _PILOT_SAMPLE * budget),
            rate=None,
            most_distinct=round(_FEW_DISTINCT * budget),
        )
        # What is wrong with a few rows need not be wrong with all. If it is, the survey says so.
        with suppress(DataError, OptionError):
            found = _run("surveying", few, trial)
            if found.distinct:
                surveyor = replace(plain, allowances=(), most_distinct=budget)
            elif found.is_dense:
                first_rows = _design(found, few, trial, terms, options)
                surveyor = replace(plain, pilot=fit_pilot(first_rows))

    design = _design(_run("surveying", passes, surveyor), passes, surveyor, terms, options)
    found = design.survey
    if purpose := _reason_to_repeat(found, surveyor):
        encoding = replace(design.encoding, classes=None)
        passes = _passes(source, design.terms, encoding, passes.count - source.n_reads)
        surveyor = plain if surveyor.most_distinct else surveyor
        again = _run(purpose, passes, replace(surveyor, encoding=encoding))
        again = replace(again.in_terms_of(found.vocabulary), n_dropped=found.n_dropped)
        design = replace(design, survey=again, passes=passes)
    elif not (found.n_dropped or options.missing == "fill" or passes.is_recomputed):
        design = replace(design, encoding=replace(design.encoding, is_finite=True))
    return replace(design, start=start)


def _design(
    found: Survey, passes: Passes, surveyor: Surveyor, terms: Terms, options: Options
) -> Design:
    asked = surveyor.encoding
    terms = _as_found(terms, found, passes.source.schema)
    classes = _classes(found, terms, asked.classify)
    roles = ("target", "weight", "classify", "missing", "cluster", "absorbed", "family")
    encoding = terms.encoding(**{name: getattr(asked, name) for name in roles}, classes=classes)
    levels = dict(zip(encoding.categorical, encoding.levels or (), strict=True))
    found = found.in_terms_of(Vocabulary(levels, found.vocabulary.target, classes))
    # Absorbed effects span an intercept.
    has_intercept = options.fit_intercept or options.absorbs
    return Design(terms, encoding, found, passes, has_intercept, surveyor.pilot)


def _passes(source: Source, terms: Terms, encoding: Encoding, n_so_far: int) -> Passes:
    derived = Derivation(terms, encoding.missing, with_response=True).of(source)
    check_columns(derived.schema, encoding)
    _check_not_empty(derived.schema, encoding)
    passes = Passes(derived, encoding)
    passes.count += n_so_far
    return passes


def _run(purpose: str, passes: Passes, surveyor: Surveyor) -> Survey:
    found = passes.run(purpose, surveyor)
    if not found.tally.n_rows:
        raise DataError(
            f"No rows of {passes.source.name} are left: {found.n_dropped:,} have a missing value"
            f"{' or no exposure' * bool(surveyor.encoding.exposure)}, and any others a weight of "
            'zero. Leave out the columns that are mostly missing, or set missing="fill".'
        )
    _check_range(surveyor.encoding, found.gram)
    return found


def _allowances(passes: Passes, budget: float) -> tuple[float, ...]:
    """Each piece's share of the sample."""
    lengths = [piece.n_rows for piece in passes.pieces]
    sizes = [1] * len(lengths) if None in lengths else [length or 0 for length in lengths]
    total = sum(sizes) or 1
    return tuple(budget * size / total for size in sizes)


def _as_found(terms: Terms, found: Survey, schema: Schema) -> Terms:
    levels = found.vocabulary.levels
    rows = (cells.sum(axis=1) for cells in found.tally.cell_rows)
    met = map(Met, levels.values(), rows, found.mixed_levels, found.orders)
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
    if len(classes) > 2 and terms.offset:
        raise DataError(
            f"An offset needs two classes, but {met.target!r} has {len(classes)}. Leave it out."
        )
    return in_order(classes)


def _check_not_empty(schema: Schema, encoding: Encoding) -> None:
    for name in encoding.columns:
        is_filled = encoding.missing == "fill" and name not in (
            encoding.target,
            encoding.weight,
            *encoding.cluster_columns,
        )
        if schema.kind(name) is Kind.EMPTY and not is_filled:
            raise DataError(f"Column {name!r} holds only nulls. Leave it out, or fill it.")


def _check_range(encoding: Encoding, gram: Gram) -> None:
    names = [encoding.weight, *encoding.numeric, encoding.target]
    squares = gram.products.dense.diagonal()
    too_small = (squares < _SMALLEST_VARIANCE) & (gram.products.dense != 0).any(axis=0)
    for index in np.flatnonzero(~np.isfinite(squares) | too_small):
        raise DataError(
            f"The values of column {names[index]!r} are too large or too small to be squared "
            "in float64. Rescale it."
        )


def _reason_to_repeat(survey: Survey, surveyor: Surveyor) -> str | None:
    if survey.gap_weight.any():
        return "surveying with means filled in"
    lacks_levels = len(survey.gram.products.by_level) < len(survey.vocabulary.levels)
    if survey.is_dense and (lacks_levels or (surveyor.encoding.absorbed and not survey.effects)):
        # There seemed to be too many to keep, but most were in rows that do not count.
        return "surveying the levels that count"
    if surveyor.most_distinct and survey.is_dense and not survey.distinct:
        return "surveying for a sample, since the rows do not repeat"
    return None
