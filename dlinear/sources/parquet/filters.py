"""Row filters in pyarrow's form. A list of conditions becomes an expression, as `where` does."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.expressions.bounds import Known
from dlinear.expressions.kinds import exact_number
from dlinear.expressions.texts import from_bytes
from dlinear.expressions.times import MICROSECOND, duration_text
from dlinear.expressions.tree import COMPARISONS, Call, Column, Constant, Expression, Value
from dlinear.sources.parquet.footers import Footer
from dlinear.sources.parquet.stream import key_columns
from dlinear.sources.parquet.where import Where, parse_where
from dlinear.sources.schema import Schema
from dlinear.stats.arrays import Bools

_FORM = "Write them as [(column, operator, value), ...], with values of the column's type."


def row_filters(
    filters: Any, where: str | None, schema: Schema, written: Collection[str]
) -> "tuple[Where | ArrowFilter, ...]":
    """written: columns that were parsed from text, with which text can still be compared."""
    tests = () if filters is None else (filter_of(filters, schema, written),)
    if where is None:
        return tests
    return (*tests, Where.of(parse_where(where, schema), schema, written))


def filter_of(filters: Any, schema: Schema, written: Collection[str]) -> "Where | ArrowFilter":
    try:
        if isinstance(filters, pc.Expression):
            whole = schema.to_arrow(name for name in schema.types if name not in schema.conflicts)
            return ArrowFilter(filters, _needed_by(filters, whole))
        return Where.of(_expression(filters), schema, written)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        advice = "" if isinstance(error, DataError) else f" {_FORM}"
        raise DataError(
            f"The filters cannot be applied, {filters!s:.200}: {cause}.{advice}"
        ) from None


@dataclass(frozen=True)
class ArrowFilter:
    """A `pyarrow.compute` expression. Arrow does not show its parts, so Arrow's rules hold."""

    expression: pc.Expression
    schema: pa.Schema
    as_text: frozenset[str] = frozenset()

    def mask(self, arrays: Sequence[pa.Array]) -> pa.Array:
        import pyarrow.dataset as ds  # slow to import

        table = ds.dataset(pa.table(list(arrays), self.schema.names))
        try:
            kept = table.to_table({"kept": self.expression}, use_threads=False)
        except pa.ArrowException as error:
            raise DataError(f"The filters cannot be applied: {error}. Use `where`.") from None
        return kept.column(0).combine_chunks()

    def may_match(self, known: Known) -> Bools:
        """Only hive keys rule files out. Arrow's own pruning skips row groups that do match, such
        as one of zeros under `isin`."""
        if known.constants.num_columns < len(self.schema):
            return np.ones(known.n_groups, bool)
        return self.mask(known.constants.columns).fill_null(False).to_numpy(zero_copy_only=False)

    def row_groups(self, filesystem: AbstractFileSystem, footer: Footer) -> Sequence[int]:
        known = Known(1, key_columns(footer, self.schema), lambda _: (pa.nulls(1), pa.nulls(1)))
        return range(len(footer.group_rows)) if self.may_match(known)[0] else ()


def _expression(filters: Any) -> Expression:
    if not filters or not all(filters):
        raise ValueError("there is no condition")
    alternatives = [filters] if isinstance(filters[0][0], str) else filters
    return _joined("or", [_joined("and", [_test(*each) for each in a]) for a in alternatives])


def _joined(function: str, tests: Sequence[Expression]) -> Expression:
    return Call(function, tuple(tests)) if len(tests) > 1 else tests[0]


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
    # In pyarrow's form, a list says of a missing value too whether it is a member.
    test = is_member if operator == "in" else Call("not", (is_member,))
    keeps_missing = (len(members) < len(values)) == (operator == "in")
    return Call("or", (test, Call("isnull", (column,)))) if keeps_missing else test


def _constant(value: Any) -> Value:
    """As an expression would have it. A missing value is NaN."""
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if pd.isna(value) is True:
        return math.nan
    match value:
        case np.datetime64():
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
        case UUID():
            return str(value)
    raise TypeError(f"{value!r:.60} is not a number, text or a date")


def _needed_by(expression: pc.Expression, schema: pa.Schema) -> pa.Schema:
    """An expression does not list its fields, so they are found by halving the schema."""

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
