"""One set of column types for a whole source."""

import json
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import pyarrow as pa
from pyarrow import types

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of, value_type
from dlinear.expressions.times import has_offset
from dlinear.expressions.tree import DATE_PARTS, Expression, column_uses
from dlinear.sources.spellings import Loss
from dlinear.sources.vectors import VectorShape

# A column that `Source.partitions` can add: each row's position in the table before any sampling.
ROW_NUMBER = "__dlinear_row__"


def without_views(dtype: pa.DataType) -> pa.DataType:
    # Arrow cannot yet filter or take from its view types.
    if types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, without_views(dtype.value_type), dtype.ordered)
    if types.is_struct(dtype):
        return pa.struct(field.with_type(without_views(field.type)) for field in dtype)
    if types.is_large_list(dtype):
        return pa.large_list(dtype.value_field.with_type(without_views(dtype.value_type)))
    if types.is_string_view(dtype):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(dtype) else dtype


def widest(dtypes: Iterable[pa.DataType]) -> pa.DataType | None:
    """A type that holds the values of all of these, or None if they do not mix."""
    distinct = {without_views(value_type(dtype)) for dtype in dtypes} - {pa.null()}
    if len(distinct) <= 1:
        return next(iter(distinct), pa.null())
    kinds = set(map(kind_of, distinct))
    if kinds == {Kind.TEXT}:
        return pa.large_string()
    if kinds == {Kind.NUMBER}:
        distinct.discard(pa.bool_())
        if not all(map(types.is_integer, distinct)):
            return pa.float64()
        if pa.uint64() in distinct:
            signed = any(map(types.is_signed_integer, distinct))
            return pa.decimal128(20, 0) if signed else pa.uint64()
        return pa.int64()
    if any(map(types.is_timestamp, distinct)):  # a date is its midnight
        distinct = {pa.timestamp("s") if types.is_date(dtype) else dtype for dtype in distinct}
    try:
        schemas = [pa.schema([("column", dtype)]) for dtype in distinct]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None


@dataclass(frozen=True)
class Schema:
    """The columns of a source: their types, and what else is known of them.

    dictionaries: columns that their writer stored as categories.
    extras: columns that can be named but are never taken by default, such as a stored index.
    conflicts: why a column cannot be read. It is an error only if the column is used.
    gaps: for each column that the metadata shows to have missing values, where they are.
    ordered: categories that have an order of their own.
    null_spellings: for a text column of a CSV file, the spellings that were read as missing.
    offsets: for a timestamp column that was written with several offsets from UTC, those offsets.
    losses: for each column that was parsed from text which can still be read, what parsing lost.
    vectors: the shapes of columns of vectors or tags, as far as they are known.
    """

    types: Mapping[str, pa.DataType]
    dictionaries: frozenset[str] = frozenset()
    extras: frozenset[str] = frozenset()
    conflicts: Mapping[str, str] = field(default_factory=dict)
    gaps: Mapping[str, str] = field(default_factory=dict)
    ordered: frozenset[str] = frozenset()
    null_spellings: Mapping[str, frozenset[str]] = field(default_factory=dict)
    offsets: Mapping[str, frozenset[str]] = field(default_factory=dict)
    losses: Mapping[str, Loss] = field(default_factory=dict)
    vectors: Mapping[str, VectorShape] = field(default_factory=dict)

    @property
    def default_columns(self) -> list[str]:
        return [name for name in self.types if name not in self.extras]

    def kind(self, name: str) -> Kind:
        if name not in self._kinds:
            self._kinds[name] = kind_of(self.types[name])
        return self._kinds[name]

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        """A cache, since the fit of every group asks for the same kinds."""
        return {}

    def n_stored(self, names: Iterable[str]) -> float:
        """About how many values a row has in these columns."""
        return sum(self.vectors[name].n_stored if name in self.vectors else 1 for name in names)

    def coded_beside(self, as_codes: Iterable[str], kept: Container[str]) -> list[str]:
        """Those of `as_codes` that may be read as codes beside the columns `kept` for an output.

        Text that is kept must keep its type, so it is left out.
        """
        return [name for name in as_codes if name not in kept or self.kind(name) is Kind.NUMBER]

    def to_arrow(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema([(name, self.types[name]) for name in names])

    def no_rows(self, names: Sequence[str]) -> pa.RecordBatch:
        self.require(names)
        return pa.record_batch({name: pa.nulls(0, self.types[name]) for name in names})

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.conflicts:
                raise DataError(self.conflicts[name])
            if name not in self.types:
                raise DataError(f"There is no column {name!r}. {self._suggest(name)}")

    def check_comparisons(self, expression: Expression) -> None:
        """Refuse comparisons that would run, but give a misleading answer for these columns."""
        for function, name, texts in column_uses(expression):
            is_ordered_text = name in self.ordered and self.kind(name) is Kind.TEXT
            # Text compares by its spelling, which would put an ordered "high" below "low".
            if is_ordered_text and function in ("<", "<=", ">", ">=", "min", "max"):
                raise DataError(
                    f"Column {name!r} has ordered categories, which {function!r} would compare by "
                    "their spelling. List the levels, with in [...]."
                )
            nulls = self.null_spellings.get(name, frozenset())
            for text in nulls.intersection(texts):
                raise DataError(
                    f"Column {name!r} holds {text} without quotes, which was read as missing, but "
                    f"{text!r} is also asked for as text. If it is text, read or convert the CSV "
                    f"file with nulls={json.dumps(['', *sorted(nulls - {text})])}. "
                    "If not, use isnull()."
                )
        self.check_clocks(expression)

    def check_clocks(self, expression: Expression, zoned: Container[str] = ()) -> None:
        """Refuse to use the local time of a column that was written with several offsets.

        zoned: columns whose zone is known by other means.
        """
        for function, name, texts in column_uses(expression):
            needs_clock = function in DATE_PARTS or not all(map(has_offset, texts))
            if needs_clock and name in self.offsets and name not in zoned:
                offsets = listing(sorted(self.offsets[name]), 4)
                raise DataError(
                    f"Column {name!r} was written with several offsets, {offsets}, so its clock is "
                    "not known. Read or convert the CSV file again, with a zone such as "
                    'time_zone="Europe/Paris".'
                )

    def _suggest(self, name: str) -> str:
        folded = {column.casefold().strip(): column for column in self.types}
        if near := get_close_matches(str(name).casefold().strip(), folded, n=1):
            return f"Did you mean {folded[near[0]]!r}?"
        return f"The columns are {listing(self.types)}."


def choose_features(
    schema: Schema, features: Sequence[str] | None, target: str, weight: str | None
) -> tuple[str, ...]:
    if features is None:
        features = [name for name in schema.default_columns if name not in (target, weight)]
    if not features:
        raise DataError(f"There are no features beside {target!r}. Give at least one.")
    schema.require(features)
    if target in features:
        raise DataError(f"The target {target!r} is also among the features. Leave it out of them.")
    name, count = Counter(features).most_common(1)[0]
    if count > 1:
        raise DataError(f"The feature {name!r} is listed twice. List it once.")
    return tuple(features)


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values for a message. Their repr keeps control characters out of the terminal."""
    shown = [repr(value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest
