"""Choosing the rows of a table.

`where`, and `filters` in pyarrow's form, both become expression trees, so they compare values in
the same way. Only a `pyarrow.compute` expression cannot be taken apart, and is left to Arrow.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, Self, TypeAlias
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError, OptionError
from dlinear.expressions.bounds import PartStatistics, may_be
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
from dlinear.sources.schema import Schema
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
