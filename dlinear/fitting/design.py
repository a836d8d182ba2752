"""The data of one fit, as the first pass found it, and the way to further passes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.options import Options
from dlinear.passes.passes import Passes
from dlinear.passes.survey import Survey, Surveyor, Vocabulary
from dlinear.runtime.execution import S
from dlinear.solvers.coordinates import Coordinates, Penalty
from dlinear.sources.inputs import Inputs
from dlinear.sources.levels import in_order
from dlinear.sources.schema import Kind, choose_features
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.gram import Gram
from dlinear.terms.checks import check_case, check_not_an_id, check_not_numbers
from dlinear.terms.encoding import Encoding
from dlinear.terms.roles import check_columns, split_by_kind

_SAMPLE_ROWS = 70_000
_SAMPLE_CELLS = 2**23
# Outside this range a column's square leaves the range of float64.
_SMALLEST_VARIANCE = 1e-290
# Two values are equally near to their own mean, and rounding must not choose between them.
_TIE = 1e-6


class Design:
    def __init__(self, inputs: Inputs, options: Options, classify: bool) -> None:
        self._options, self._schema = options, inputs.source.schema
        self.features = choose_features(
            self._schema, options.features, inputs.target, inputs.weight
        )
        numeric, categorical = split_by_kind(self._schema, self.features, options.categorical)
        self.target = inputs.target
        self.encoding = Encoding(
            numeric, categorical, inputs.target, inputs.weight, classify, options.missing
        )
        check_columns(self._schema, self.encoding)
        self._check_not_empty()
        self.passes = Passes(inputs.source, self.encoding)

        survey = self._survey("surveying")
        self.means = survey.observed_means
        self.levels = tuple(survey.vocabulary.levels.values())
        self.encoding = replace(self.encoding, levels=self.levels, fill=self.means)
        if purpose := _reason_to_repeat(survey):
            survey = replace(self._survey(purpose), n_dropped=survey.n_dropped)
        self.survey = survey
        self.gram = survey.gram
        self.n_rows = survey.tally.n_rows
        self.classes = survey.vocabulary.classes
        self.encoding = replace(self.encoding, classes=self.classes)
        self._shifted_sample: Block | None = None

    @property
    def is_in_hand(self) -> bool:
        """Whether the sample holds every row, so that nothing need be read again."""
        return self.survey.sample is not None and len(self.survey.sample.rows) == self.n_rows

    def sample(self, shift: Floats) -> Block:
        assert self.survey.sample
        if self._shifted_sample is None or not np.array_equal(self._shifted_sample.shift, shift):
            self._shifted_sample = self.survey.sample.rows.shifted_to(shift)
        return self._shifted_sample

    def summarise(self, purpose: str, shift: Floats, summarise: Callable[[Block], S]) -> S:
        """A summary of all the rows, with `shift` taken off the numeric columns."""
        if self.is_in_hand:
            return summarise(self.sample(shift))
        encoding = replace(self.encoding, shift=shift)
        return self.passes.revisit(purpose, encoding, summarise, self.n_rows)

    def references(self, penalised: bool) -> list[int | None]:
        """For each categorical column, the level that gets no coefficient.

        That is the first, unless it lacks a class: every other level would then be infinitely far
        from it. Without an intercept, the first column's levels take the intercept's place.
        """
        references: list[int | None] = [
            None if penalised else int(rows.all(axis=1).argmax())
            for rows in self.survey.tally.cell_rows
        ]
        if references and not self._options.fit_intercept:
            references[0] = None
        return references

    def coordinates(self, penalised: bool, gram: Gram | None = None) -> Coordinates:
        """`gram` is of some of the rows, if they are to have a scaling of their own."""
        return Coordinates.of(
            gram or self.gram,
            list(map(len, self.levels)),
            self.references(penalised),
            self._options.fit_intercept,
        )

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
        for start, stop in pairwise(edges if self._options.fit_intercept else ()):
            amount = _middle(coefficients[start:stop])
            coefficients[start:stop] -= amount
            coefficients[0] += amount
        return coefficients

    @cached_property
    def level_shares(self) -> list[Floats]:
        return [cells.sum(axis=1) / self.gram.weight for cells in self.survey.tally.cell_weight]

    def _survey(self, purpose: str) -> Survey:
        options = self._options
        surveyor = Surveyor(
            self.encoding, options.cv or 1, options.random_state, self._allowances()
        )
        survey = self.passes.run(purpose, surveyor)
        if not survey.tally.n_rows:
            raise DataError(
                f"No rows of {self.passes.source.name} are left: {survey.n_dropped:,} have a "
                "missing value, and any others a weight of zero. Leave out the columns that are "
                'mostly missing, or set missing="fill".'
            )
        self._check_range(survey.gram)
        return survey.in_terms_of(self._vocabulary(survey))

    def _allowances(self) -> tuple[float, ...]:
        """Each piece's share of the sample, which only a logistic fit needs."""
        if not self.encoding.classify:
            return ()
        budget = min(_SAMPLE_ROWS, _SAMPLE_CELLS // (len(self.features) + 2))
        lengths = [piece.n_rows for piece in self.passes.pieces]
        sizes = [1] * len(lengths) if None in lengths else [length or 0 for length in lengths]
        total = sum(sizes) or 1
        return tuple(budget * size / total for size in sizes)

    def _vocabulary(self, survey: Survey) -> Vocabulary:
        """What the rows that count hold, sorted, once it has passed the guards on meaning."""
        found, tally, levels = survey.vocabulary, survey.tally, {}
        for (name, met), cells in zip(found.levels.items(), tally.cell_rows, strict=True):
            rows = cells.sum(axis=1)
            present = [level for level, count in zip(met, rows, strict=True) if count]
            if name not in self._options.categorical:
                if name not in self._schema.dictionaries:
                    check_not_numbers(name, present, rows[rows > 0])
                check_case(name, present)
                check_not_an_id(name, rows[rows > 0])
            levels[name] = in_order(present)
        classes = [label for label, n in zip(found.classes, tally.class_rows, strict=True) if n]
        check_case(self.target, classes, advice="")
        if self.encoding.classify and len(classes) < 2:
            raise DataError(
                f"The target {self.target!r} has only one class, {classes[0]!r}, in the rows that "
                "count. Give data with at least two."
            )
        return Vocabulary(levels, self.target, in_order(classes))

    def _check_not_empty(self) -> None:
        fills = self._options.missing == "fill"
        for name in self.encoding.columns:
            if self._schema.kind(name) is Kind.EMPTY and not (fills and name in self.features):
                raise DataError(f"Column {name!r} holds only nulls. Leave it out, or fill it.")

    def _check_range(self, gram: Gram) -> None:
        names = [self.encoding.weight, *self.encoding.numeric, self.target]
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
