"""The data of one fit, as the first pass found it, and the way to further passes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind
from dlinear.fitting.options import Options
from dlinear.passes.passes import Passes
from dlinear.passes.survey import Survey, Surveyor
from dlinear.passes.vocabulary import Vocabulary
from dlinear.runtime.execution import S
from dlinear.sizes import SIZES
from dlinear.solvers.coordinates import Coordinates, Penalty
from dlinear.sources.inputs import Inputs
from dlinear.sources.levels import Level, in_order
from dlinear.sources.schema import Schema, choose_features
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.checks import check_case, check_not_an_id, check_not_numbers
from dlinear.terms.contrasts import with_references
from dlinear.terms.encoding import Encoding
from dlinear.terms.roles import check_columns, split_by_kind
from dlinear.terms.terms import Terms
from dlinear.terms.variables import Categorical, Variable

# Outside this range a column's square leaves the range of float64.
_SMALLEST_VARIANCE = 1e-290
# Two values are equally near to their own mean, and rounding must not choose between them.
_TIE = 1e-6


@dataclass(frozen=True)
class Design:
    """What `survey` found, and the way to further passes over the same rows.

    terms: with their levels. Which levels are references depends on the penalty: `terms_under`.
    """

    terms: Terms
    encoding: Encoding
    survey: Survey
    passes: Passes
    fit_intercept: bool
    _samples: dict[bytes, Block] = field(default_factory=dict, init=False, repr=False)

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
        return self.survey.sample is not None and len(self.survey.sample.rows) == self.n_rows

    def sample(self, shift: Floats) -> Block:
        assert self.survey.sample
        if (key := shift.tobytes()) not in self._samples:
            self._samples.clear()
            self._samples[key] = self.survey.sample.rows.shifted_to(shift)
        return self._samples[key]

    def summarise(self, purpose: str, shift: Floats, summarise: Callable[[Block], S]) -> S:
        """A summary of all the rows, with `shift` taken off the numeric columns."""
        if self.is_in_hand:
            return summarise(self.sample(shift))
        encoding = replace(self.encoding, shift=shift)
        return self.passes.revisit(purpose, encoding, summarise, self.n_rows)

    def terms_under(self, penalised: bool) -> Terms:
        """The terms that have coefficients. Under a penalty, every level has one."""
        return with_references(self.terms, self.fit_intercept, penalised)

    def coordinates(self, penalised: bool, gram: Gram | None = None) -> Coordinates:
        """`gram` is of some of the rows, if they are to have a scaling of their own."""
        placement = self.terms_under(penalised).placement()
        is_no_term = np.ones(placement.n_columns, dtype=bool)
        is_no_term[placement.columns] = False
        n_levels = list(map(len, self.levels))
        coordinates = Coordinates.of(gram or self.gram, n_levels, self.fit_intercept)
        coordinates = coordinates.without(is_no_term)
        return coordinates if penalised else coordinates.rebased(self._whole_factors())

    def _whole_factors(self) -> Iterator[tuple[slice, Floats]]:
        """For each factor without a slope, its columns, and the weight of each level that has
        every class."""
        start = 1 + len(self.encoding.numeric)
        cell_weight = self.survey.tally.cell_weight
        for name, cells in zip(self.encoding.categorical, cell_weight, strict=True):
            span = slice(start, start := start + len(cells))
            if name not in self.encoding.slopes:
                yield span, cells.sum(axis=1) * cells.all(axis=1)

    def sparsest(self, coefficients: Floats, penalty: Penalty) -> Floats:
        """Of the lasso's equally good optima (columns, predictors), one that is always the same.

        An amount can move between a term's classes, or between the intercept and a column's levels,
        without changing a probability. With an even number of those, the penalty ties too.
        """
        if not (penalty.alpha and penalty.l1_ratio == 1):
            return coefficients
        coefficients = coefficients.copy()
        if coefficients.shape[1] > 1:
            coefficients[1:] -= _middle(coefficients[1:].T)[:, None]
        edges = 1 + np.cumsum([len(self.encoding.numeric), *map(len, self.levels)])
        for start, stop in pairwise(edges if self.fit_intercept else ()):
            amount = _middle(coefficients[start:stop])
            coefficients[start:stop] -= amount
            coefficients[0] += amount
        return coefficients

    @cached_property
    def level_shares(self) -> list[Floats]:
        return [cells.sum(axis=1) / self.gram.weight for cells in self.survey.tally.cell_weight]


def survey(inputs: Inputs, options: Options) -> Design:
    """The first pass over the data. It is repeated only if `_reason_to_repeat` has one."""
    schema = inputs.source.schema
    features = choose_features(schema, options.features, inputs.target, inputs.weight)
    categorical = split_by_kind(schema, features, options.categorical)[1]
    terms = Terms.of_columns(features, categorical, options.categorical)
    encoding = terms.encoding(
        target=inputs.target,
        weight=inputs.weight,
        classify=options.classifies,
        missing=options.missing,
    )
    check_columns(schema, encoding)
    _check_not_empty(schema, encoding)
    passes = Passes(inputs.source, encoding)

    found = _run("surveying", passes, encoding, terms, options)
    terms = _as_found(terms, encoding, found)
    levels = tuple(map(tuple, found.vocabulary.levels.values()))
    encoding = replace(encoding, levels=levels, fill=found.observed_means)
    if purpose := _reason_to_repeat(found):
        found = replace(_run(purpose, passes, encoding, terms, options), n_dropped=found.n_dropped)
    encoding = replace(encoding, classes=found.vocabulary.classes)
    return Design(terms, encoding, found, passes, options.fit_intercept)


def _run(
    purpose: str, passes: Passes, encoding: Encoding, terms: Terms, options: Options
) -> Survey:
    allowances = () if options.is_quadratic else _allowances(passes, len(encoding.columns))
    n_folds = options.cv if options.cv and options.is_quadratic else 1
    options.check_size(len(encoding.numeric))
    found = passes.run(purpose, Surveyor(encoding, n_folds, options.random_state, allowances))
    if not found.tally.n_rows:
        raise DataError(
            f"No rows of {passes.source.name} are left: {found.n_dropped:,} have a missing value, "
            "and any others a weight of zero. Leave out the columns that are mostly missing, or "
            'set missing="fill".'
        )
    _check_range(encoding, found.gram)
    return found.in_terms_of(_vocabulary(found, terms, passes.source.schema, encoding.classify))


def _allowances(passes: Passes, n_columns: int) -> tuple[float, ...]:
    """Each piece's share of the sample."""
    budget = min(SIZES.sample_rows, SIZES.sample_cells // (n_columns + 1))
    lengths = [piece.n_rows for piece in passes.pieces]
    sizes = [1] * len(lengths) if None in lengths else [length or 0 for length in lengths]
    total = sum(sizes) or 1
    return tuple(budget * size / total for size in sizes)


def _vocabulary(found: Survey, terms: Terms, schema: Schema, classify: bool) -> Vocabulary:
    """What the rows that count hold, sorted, once it has passed the guards on meaning."""
    met, tally, levels = found.vocabulary, found.tally, {}
    for (name, own), cells in zip(met.levels.items(), tally.cell_rows, strict=True):
        rows = cells.sum(axis=1)
        present = [level for level, count in zip(own, rows, strict=True) if count]
        if isinstance(variable := terms.named[name], Categorical) and not variable.is_declared:
            if name not in schema.dictionaries:
                check_not_numbers(name, present, rows[rows > 0])
            check_case(name, present)
            check_not_an_id(name, rows[rows > 0])
        levels[name] = in_order(present)
    classes = [label for label, n in zip(met.classes, tally.class_rows, strict=True) if n]
    check_case(met.target, classes, advice="")
    if classify and len(classes) < 2:
        raise DataError(
            f"The target {met.target!r} has only one class, {classes[0]!r}, in the rows that "
            "count. Give data with at least two."
        )
    return Vocabulary(levels, met.target, in_order(classes))


def _as_found(terms: Terms, encoding: Encoding, found: Survey) -> Terms:
    """The terms with the means, ranges, levels and row counts of the training data."""
    cell_rows = dict(zip(encoding.categorical, found.tally.cell_rows, strict=True))
    position = {name: index for index, name in enumerate(encoding.numeric)}
    means = found.observed_means.tolist()
    lows, highs = [[None] * len(means)] * 2 if found.extremes is None else found.extremes.tolist()

    def as_found(variable: Variable) -> Variable:
        if isinstance(variable, Categorical):
            # Every other level would be infinitely far from a baseline that lacks a class.
            baseline = int(cell_rows[variable.name].all(axis=1).argmax())
            return replace(
                variable, levels=tuple(found.vocabulary.levels[variable.name]), baseline=baseline
            )
        index = position[variable.name]
        return replace(variable, mean=means[index], low=lows[index], high=highs[index])

    features = tuple(
        replace(feature, rows=tuple(cell_rows[feature.name].sum(axis=1).tolist()))
        if feature.name in cell_rows
        else feature
        for feature in terms.features
    )
    return replace(terms, variables=tuple(map(as_found, terms.variables)), features=features)


def _check_not_empty(schema: Schema, encoding: Encoding) -> None:
    for name in encoding.columns:
        is_filled = encoding.missing == "fill" and name not in (encoding.target, encoding.weight)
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


def _reason_to_repeat(survey: Survey) -> str | None:
    if survey.gap_weight.any():
        return "surveying with means filled in"
    if survey.is_dense and len(survey.gram.products.by_level) < len(survey.vocabulary.levels):
        # There seemed to be too many to keep, but most were in rows that do not count.
        return "surveying the levels that count"
    return None


def _middle(values: Floats) -> Floats:
    """For each column, whichever of its two middle values lies nearer to its mean."""
    low, high = np.sort(values, axis=0)[[(len(values) - 1) // 2, len(values) // 2]]
    return np.where(2 * values.mean(axis=0) <= low + high + _TIE * (high - low), low, high)
