"""What drift compares: raw columns, the parts that a model takes of dates, and predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.evaluation.drift.lists import Measure, measures, without_infinities
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.kinds import Kind, kind_of, level_kind, to_float64
from dlinear.expressions.tree import (
    DATE_FUNCTIONS,
    Call,
    Column,
    Expression,
    column_uses,
    columns_of,
)
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.pieces import Batch
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats
from dlinear.terms.computed import Compute, Computed, extended
from dlinear.terms.encoder import Encoder

_FLOATS = {pa.float32(), pa.float64()}


class Quantity(NamedTuple):
    """column: the raw column that it describes.
    expression: None for a date, of which only the gaps are compared.
    measure: in its place, for vectors and tags.
    """

    column: str
    expression: Expression | None
    has_levels: bool = False
    measure: Measure | None = None


@dataclass(frozen=True)
class Quantities:
    """of_columns: for each raw column, its own quantity and then those of its parts.
    narrowed: columns of float32 in one table, which the other's are rounded to so that ties match.
    """

    scorer: Scorer
    of_columns: tuple[Quantity, ...]
    narrowed: tuple[str, ...]

    @classmethod
    def of(cls, scorer: Scorer, reference: Schema, new: Schema) -> Self:
        # What would stop a prediction is to be counted here, so it makes that prediction null.
        scorer = scorer.without_refusals()
        for schema in (reference, new):
            columns = scorer.columns_to_read(schema, keep=())
        typed = {name: new if reference.kind(name) is Kind.EMPTY else reference for name in columns}
        no_rows = pa.record_batch({name: pa.nulls(0, typed[name].types[name]) for name in columns})
        quantities = (each for name in columns for each in _quantities(name, scorer, no_rows))
        narrowed = (name for name in columns if {reference.types[name], new.types[name]} == _FLOATS)
        return cls(scorer, tuple(quantities), tuple(narrowed))

    @cached_property
    def described(self) -> list[str | None]:
        """The raw column of each quantity, and then None for each of the prediction's."""
        n_predictors = self.scorer.coefficients.shape[1]
        return [*(each.column for each in self.of_columns), *[None] * n_predictors]

    @cached_property
    def names(self) -> list[str]:
        """Of the columns that `added_to` makes."""
        return [f"__dlinear_drift_{index}__" for index in range(len(self.described))]

    @cached_property
    def with_levels(self) -> dict[str, str]:
        """By name, the raw column of each quantity that has levels."""
        named = zip(self.names, self.of_columns, strict=False)
        return {name: each.column for name, each in named if each.has_levels}

    def added_to(self, source: Source) -> Source:
        columns = self.scorer.derivation.terms.columns
        return Computed(source, columns, self.scorer.coded_columns, self._start)

    def _start(self) -> Compute:
        return partial(
            self._compute, self.scorer.derivation.start(), Encoder(self.scorer.encoding, 0)
        )

    def _compute(
        self, derive: Compute, encoder: Encoder, rows: pa.RecordBatch
    ) -> dict[str, pa.Array]:
        derivation = self.scorer.derivation
        rows = derivation.in_training_zones(rows)
        for name in self.narrowed:
            rows = _with(rows, name, rows[name].cast(pa.float32(), safe=False))
        for name in derivation.terms.coded_columns:
            rows = _with(rows, name, _finite(rows[name]))
        for name in derivation.terms.shapes:
            rows = _with(rows, name, without_infinities(rows[name]))
        values = [_values(quantity, rows) for quantity in self.of_columns]
        predictions = self._predictions(derive, encoder, rows)
        values += [_finite(pa.array(each)) for each in predictions.T]
        return dict(zip(self.names, values, strict=True))

    def _predictions(self, derive: Compute, encoder: Encoder, rows: pa.RecordBatch) -> Floats:
        """(n, predictors): means or probabilities, and NaN for a row that cannot be scored."""
        scorer, encoding = self.scorer, self.scorer.encoding
        predictor = np.full((len(rows), scorer.coefficients.shape[1]), np.nan)
        if not len(rows):
            return predictor
        rows = extended(Batch(rows, ""), derive, encoding.columns).rows
        is_refused = np.zeros(len(rows), bool)
        for name in encoding.columns:
            if pa.types.is_floating(rows[name].type):
                is_refused |= np.isinf(rows[name].to_numpy(zero_copy_only=False))
        if encoding.exposure:
            is_refused |= to_float64(rows[encoding.exposure]).to_numpy(zero_copy_only=False) < 0
        places = np.flatnonzero(~is_refused)
        block, kept, *_ = encoder.encode(Batch(rows.take(places) if is_refused.any() else rows, ""))
        offset = 0 if block.offset is None else block.offset[:, None]
        predictor[places if kept is None else places[kept]] = (
            block.times_repeatably(scorer.coefficients) + offset
        )
        with np.errstate(all="ignore"):
            return (
                scorer.probabilities(predictor)
                if predictor.shape[1] > 1
                else scorer.link.mean(predictor)
            )


def _quantities(name: str, scorer: Scorer, no_rows: pa.RecordBatch) -> Iterator[Quantity]:
    terms = scorer.derivation.terms
    for variable in terms.variables:
        if not variable.is_scalar and variable.expression == Column(name):
            for measure, has_levels in measures(variable, scorer):
                yield Quantity(name, None, has_levels, measure)
            return
    expressions = [each.expression for each in terms.inputs]
    categories = [each.expression for each in terms.categorical_variables.values()]

    def quantity(expression: Expression) -> Quantity:
        dtype = evaluate(expression, no_rows).type
        is_number = level_kind(dtype) in (Kind.NUMBER, Kind.EMPTY) and dtype != pa.bool_()
        return Quantity(name, expression, expression in categories or not is_number)

    own = [each for each in expressions if name in columns_of([each])]
    uses = ((function, column) for each in own for function, column, _ in column_uses(each))
    is_date = kind_of(no_rows[name].type) is Kind.TIME or any(
        function in DATE_FUNCTIONS and column == name for function, column in uses
    )
    parts = dict.fromkeys(_parts(own, name, no_rows)) if is_date else {}
    # Later rows always have later dates, which matters only in what the model takes from them.
    is_taken_apart = parts and name not in terms.coded_columns
    yield Quantity(name, None) if is_taken_apart else quantity(Column(name))
    yield from map(quantity, parts)


def _parts(expressions: Sequence[Expression], date: str, no_rows: pa.RecordBatch) -> list[Call]:
    """The innermost calls that turn this date into something else, such as month(t)."""
    parts = []
    for call in expressions:
        if isinstance(call, Call) and date in columns_of([call]):
            inner = _parts(call.arguments, date, no_rows)
            parts += (
                inner if inner or kind_of(evaluate(call, no_rows).type) is Kind.TIME else [call]
            )
    return parts


def _values(quantity: Quantity, rows: pa.RecordBatch) -> pa.Array:
    if quantity.measure:
        return _finite(quantity.measure(rows[quantity.column]))
    if quantity.expression is None:
        return pc.if_else(rows[quantity.column].is_null(), np.nan, 0.0)
    values = evaluate(quantity.expression, rows)
    return _finite(values if quantity.has_levels else to_float64(values))


def _finite(values: pa.Array) -> pa.Array:
    """With the greatest and least floats for the infinities, so that they have a bin or a level."""
    if not pa.types.is_floating(values.type):
        return values
    x = values.to_numpy(zero_copy_only=False)
    return pa.array(np.nan_to_num(x, nan=np.nan)) if np.isinf(x).any() else values


def _with(rows: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    return rows.set_column(rows.schema.get_field_index(name), name, values)
