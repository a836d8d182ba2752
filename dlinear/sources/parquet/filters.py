"""Choosing the rows of a table, and ruling out the files and row groups that hold none of them.

`where`, and `filters` in pyarrow's form, both become expression trees, so they compare values in
the same way. Only a `pyarrow.compute` expression cannot be taken apart, and is left to Arrow.

A file is judged by its hive keys or by its table's log, before its footer is read. A row group is
judged by its file's keys and by the statistics in the footer.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import cache, partial
from typing import Any, Self, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.expressions.bounds import Bounds, PartStatistics, may_be
from dlinear.expressions.evaluation import condition
from dlinear.expressions.kinds import Kind, exact_number
from dlinear.expressions.texts import from_bytes
from dlinear.expressions.times import MICROSECOND, duration_text
from dlinear.expressions.tree import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Expression,
    Value,
    chained,
    column_uses,
    columns_of,
)
from dlinear.sources.files.listing import File, Listing, key_values
from dlinear.sources.parquet.footers import Footer, columns_in, metadata_of, read_footers
from dlinear.sources.parquet.unification import Calendar, unify, widened
from dlinear.sources.schema import Schema
from dlinear.sources.source import batch_of
from dlinear.stats.arrays import Bools

# As pyarrow takes them: (column, operator, value) in a list, or in a list of lists.
Filters: TypeAlias = Sequence[Sequence[Any]] | pc.Expression | None

_FORM = "Write them as [(column, operator, value), ...], with values of the column's type."


@dataclass(frozen=True)
class ExpressionFilter:
    """Keeps the rows for which `test` is true.

    schema: the columns that it tests.
    as_text: those that were parsed as numbers but are compared with text, as in state == '01'.
    """

    test: Expression
    schema: pa.Schema
    as_text: tuple[str, ...]  # not a set, whose pickle would differ between processes

    @classmethod
    def of(cls, test: Expression, schema: Schema) -> Self:
        schema.require(names := columns_of([test]))
        schema.check_comparisons(test)
        as_text = tuple(
            name
            for _, name, texts in column_uses(test)
            if texts and name in schema.losses and schema.kind(name) is Kind.NUMBER
        )
        tested = pa.schema((n, pa.string() if n in as_text else schema.types[n]) for n in names)
        row_filter = cls(test, tested, as_text)
        row_filter.mask([pa.nulls(0, field.type) for field in tested])  # refuses wrong types now
        return row_filter

    def mask(self, arrays: Sequence[pa.Array]) -> pa.Array:
        """Which rows are kept, given the columns of `schema`. A null drops the row."""
        return condition(self.test, pa.record_batch(list(arrays), self.schema.names), "`where`")

    def may_match(self, parts: PartStatistics) -> Bools:
        """For each file or row group, whether it may hold a row that is kept."""
        return may_be(True, self.test, parts)


@dataclass(frozen=True)
class ArrowFilter:
    """As `ExpressionFilter`, for a `pyarrow.compute` expression, which follows Arrow's rules."""

    expression: pc.Expression
    schema: pa.Schema
    as_text: tuple[str, ...] = ()

    def mask(self, arrays: Sequence[pa.Array]) -> pa.Array:
        import pyarrow.dataset as ds  # slow to import

        table = ds.dataset(pa.table(list(arrays), self.schema.names))
        try:
            kept = table.to_table({"kept": self.expression}, use_threads=False)
        except pa.ArrowException as error:
            raise DataError(f"The filters cannot be applied: {error}. Use `where`.") from None
        return kept.column(0).combine_chunks()

    def may_match(self, parts: PartStatistics) -> Bools:
        """Only hive keys rule a part out. Arrow's own use of statistics skips row groups that do
        match, such as one of zeros under `isin`."""
        if parts.constants.num_columns < len(self.schema):
            return np.ones(parts.n_parts, bool)
        return self.mask(parts.constants.columns).fill_null(False).to_numpy(zero_copy_only=False)


RowFilter: TypeAlias = ExpressionFilter | ArrowFilter


def row_filters(filters: Filters, where: str | None, schema: Schema) -> Iterator[RowFilter]:
    """One for each of the two that is given. A row is kept if it passes them all."""
    if filters is not None:
        yield _from_filters(filters, schema)
    if where is not None:
        yield ExpressionFilter.of(parse_where(where, schema), schema)


def parse_where(text: object, schema: Schema | None = None) -> Expression:
    from dlinear.expressions.parsing import parse_expression  # workers need no parser

    if not isinstance(text, str):
        raise OptionError("`where` must be text, such as \"month <= 9 and carrier != 'AA'\".")
    test = parse_expression(text, "where", schema.require if schema else None)
    if not columns_of([test]):
        raise OptionError("`where` names no column. Write a name bare or in backticks, not quotes.")
    return test


def _from_filters(filters: Filters, schema: Schema) -> RowFilter:
    try:
        if isinstance(filters, pc.Expression):
            whole = schema.to_arrow(name for name in schema.types if name not in schema.conflicts)
            return ArrowFilter(filters, _needed_by(filters, whole))
        return ExpressionFilter.of(_expression(filters), schema)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        advice = "" if isinstance(error, DataError) else f" {_FORM}"
        raise DataError(
            f"The filters cannot be applied, {filters!s:.200}: {cause}.{advice}"
        ) from None


def _expression(filters: Any) -> Expression:
    if not filters or not all(filters):
        raise ValueError("there is no condition")
    alternatives = [filters] if isinstance(filters[0][0], str) else filters
    return chained("or", [chained("and", [_test(*each) for each in a]) for a in alternatives])


def _test(name: str, operator: str, given: Any) -> Expression:
    column, operator = Column(name), "==" if operator == "=" else operator
    if operator in COMPARISONS:
        return Call(operator, (column, Constant(_constant(given))))
    if operator not in ("in", "not in"):
        raise ValueError(f"{operator} is not an operator")
    if isinstance(given, str | bytes):
        raise TypeError(f"{operator} takes a list of values")
    values = list(map(_constant, given))
    members = [Constant(value) for value in values if value == value]
    is_member = Call("in", (column, *members)) if members else Call("!=", (column, column))
    # As in pyarrow, a missing value is `in` a list that holds one, and `not in` any other list.
    test = is_member if operator == "in" else Call("not", (is_member,))
    keeps_missing = (len(members) < len(values)) == (operator == "in")
    return Call("or", (test, Call("isnull", (column,)))) if keeps_missing else test


def _constant(value: object) -> Value:
    """A Python, NumPy or Arrow value as the constant of an expression. A missing value is NaN."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if pd.isna(value) is True:
        return math.nan
    match value:
        case np.datetime64() | UUID():
            return str(value)
        case np.timedelta64():
            return _constant(pd.Timedelta(value))
        case np.generic():
            return _constant(value.item())
        case bool() | int() | float() | str():
            return value
        case Decimal():
            return exact_number(value)
        case bytes():
            return from_bytes(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            whole = timedelta(value.days, value.seconds, value.microseconds)
            count = whole // timedelta(microseconds=1) * MICROSECOND
            return duration_text(count + getattr(value, "nanoseconds", 0))
    raise TypeError(f"{value!r:.60} is not a number, text or a date")


def _needed_by(expression: pc.Expression, schema: pa.Schema) -> pa.Schema:
    """The fields that an expression uses. Arrow does not list them, so this bisects the schema."""

    def narrowed(candidates: list[pa.Field], others: list[pa.Field]) -> list[pa.Field]:
        try:
            pa.schema(others).empty_table().filter(expression)
            return []
        except pa.ArrowInvalid:
            if len(candidates) <= 1:
                return candidates
        left, right = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        left = narrowed(left, others + right)
        return left + narrowed(right, others + left)

    schema.empty_table().filter(expression)
    return pa.schema(narrowed(list(schema), []) or [schema.field(0)])


def needed_footers(listing: Listing, filters: Filters, where: str | None) -> list[Footer]:
    """The footers, in order, of the files that may hold a row that passes the filters.

    The first and the last file are read in any case, to learn the table's columns, unless a log
    declares those. A footer can change what a condition means, for example by showing that a hive
    key is also stored as a column. So the unread files are tested again after each reading.
    """
    files, has_log = listing.files, listing.declared is not None
    has_evidence = has_log or any(file.keys for file in files)
    if (filters is None and where is None) or not has_evidence or len(files) < 2:
        return read_footers(listing)
    read: dict[int, Footer] = {}
    ends = [0, len(files) - 1]
    wanted = (_unread_matches(listing, read, filters, where) or ends[:1]) if has_log else ends
    while wanted:
        footers = read_footers(replace(listing, files=[files[place] for place in wanted]))
        read = dict(sorted([*read.items(), *zip(wanted, footers, strict=True)]))
        wanted = _unread_matches(listing, read, filters, where)
    return list(read.values())


def matching_row_groups(
    filesystem: AbstractFileSystem, filters: Sequence[RowFilter], footer: Footer
) -> list[int]:
    """The numbers of the file's row groups that have rows, and are not ruled out."""
    is_kept = np.array(footer.group_rows) > 0
    bounds = partial(_row_group_bounds, footer, cache(partial(metadata_of, filesystem, footer)))
    for test in filters:
        keys = [name for name in test.schema.names if name not in footer.layout.types]
        is_kept &= _may_match(test, len(is_kept), [footer.file], keys, bounds)
    return np.flatnonzero(is_kept).tolist()


def _may_match(
    test: RowFilter,
    n_parts: int,
    files: Sequence[File],
    keys: Sequence[str],
    bounds_of: Callable[[pa.Field], Bounds | None],
) -> Bools:
    """For each part, which is one of the `files`, or a row group of the only one.

    keys: the tested columns whose values are the files' keys.
    """

    @cache
    def bounds(name: str) -> Bounds | None:
        return None if name in test.as_text else bounds_of(test.schema.field(name))

    constants = batch_of([key_values(files, test.schema.field(k)) for k in keys], keys, len(files))
    return test.may_match(PartStatistics(n_parts, constants, bounds))


def _unread_matches(
    listing: Listing, read: dict[int, Footer], filters: Filters, where: str | None
) -> list[int]:
    """The places in the listing of the unread files that cannot be ruled out."""
    unread = [place for place in range(len(listing.files)) if place not in read]
    if not unread:
        return []
    footers = list(read.values())
    stored = {name for footer in footers for name in footer.layout.types}
    is_kept = np.ones(len(listing.files), bool)
    try:
        for test in row_filters(filters, where, unify(footers, listing)):
            # The keys of a table with a log are only defaults, which any file may override.
            names = [n for n in test.schema.names if n not in stored and listing.declared is None]
            # A file without one of these keys may store that column, so it is tested apart.
            by_keys: dict[tuple[str, ...], list[int]] = defaultdict(list)
            for place in unread:
                by_keys[tuple(n for n in names if n in listing.files[place].keys)].append(place)
            for keys, places in by_keys.items():
                files = [listing.files[place] for place in places]
                bounds = partial(_logged_bounds, listing, places)
                is_kept[places] &= _may_match(test, len(files), files, keys, bounds)
    except (DataError, OptionError):
        return unread  # they may hold the column that is missing; if not, the table will say so
    return [place for place in unread if is_kept[place]]


def _logged_bounds(listing: Listing, places: Sequence[int], field: pa.Field) -> Bounds | None:
    if listing.bounds and (pair := listing.bounds(field.name)):
        with suppress(pa.ArrowException, DataError):
            low, high = (widened(each.take(places), field, True, "the log") for each in pair)
            return low.cast(field.type), high.cast(field.type)
    return None


def _row_group_bounds(
    footer: Footer, parse: Callable[[], pq.FileMetaData], field: pa.Field
) -> Bounds | None:
    """Both are null for a row group unless they are recorded and can be relied on.

    parse: gives the whole footer, which is parsed again only if some statistics are asked for.
    """
    if (name := footer.layout.renames.get(field.name, field.name)) is None:
        return None
    metadata, stored, origin = parse(), footer.layout.types[field.name], footer.file.name
    # A column named a.b has the same path as the field b of a struct a.
    leaves = [leaf for leaf, column in enumerate(columns_in(metadata)) if column.path == name]
    if len(leaves) != 1 or pa.types.is_time(stored):
        return None
    calendar = Calendar(metadata, origin)

    def pair_in(row_group: int) -> pa.Array:
        statistics = metadata.row_group(row_group).column(leaves[0]).statistics
        if statistics is not None and statistics.has_min_max:
            with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
                pair = calendar.rebased(name, pa.array([statistics.min, statistics.max], stored))
                pair = widened(pair, field, True, origin).cast(field.type)
                if not pc.is_null(pair, nan_is_null=True).true_count:
                    return pair
        return pa.nulls(2, field.type)

    both = pa.concat_arrays(map(pair_in, range(metadata.num_row_groups)))
    return both[::2], both[1::2]
