"""Row filters in pyarrow's form, and the files and row groups that they rule out.

Arrow's own pruning skips row groups that do match, such as one of zeros under `in`, and its
comparisons fail between integers of different signs. So conditions are evaluated here.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, reduce
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.expressions.kinds import to_float64
from dlinear.sources.parquet.footers import Footer, columns_in, opened
from dlinear.sources.parquet.stream import key_value
from dlinear.sources.schema import Schema

_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_COMPARISONS = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


@dataclass(frozen=True)
class Condition:
    """A test of one column. Only `in` and `not in` can hold for a null.

    operator: `in`, `not in`, or the name of one of Arrow's comparisons.
    value: an array for `in` and `not in`, and else a scalar.
    """

    field: pa.Field
    operator: str
    value: pa.Array | pa.Scalar

    @classmethod
    def of(cls, field: pa.Field, operator: str, value: Any) -> Self:
        dtype = field.type
        if operator in ("in", "not in"):
            if isinstance(value, str | bytes):
                raise TypeError(f"{operator} takes a list of values")
            return cls(field, operator, _members(list(map(_plain, value)), dtype))
        if operator not in _COMPARISONS:
            raise ValueError(f"{operator} is not an operator")
        name, value = _COMPARISONS[operator], _plain(value)
        if _is_number(value) and pa.types.is_integer(dtype):
            name, value = _among_integers(name, value, dtype)
            return cls(field, name, pa.scalar(value, dtype))
        if _is_number(value) and pa.types.is_floating(dtype):
            value = _rounded(value, dtype)
        elif isinstance(value, int) and pa.types.is_decimal(dtype):
            value = Decimal(value)
        return cls(field, name, pa.scalar(value))

    def holds(self, values: pa.Array) -> pa.Array:
        if pa.types.is_null(values.type) and self.value.type != pa.null():
            values = values.cast(self.value.type)
        values = self._comparable(values)
        if isinstance(self.value, pa.Scalar):
            return pc.call_function(self.operator, [values, self.value])
        found = pc.is_in(values, self.value)
        if pa.types.is_floating(values.type) and pc.any(pc.is_nan(self.value)).as_py():
            found = pc.or_kleene(found, pc.is_nan(values))  # NaN has many bit patterns
        return found if self.operator == "in" else pc.invert(found)

    def may_hold(self, bounds: pa.Array) -> bool:
        """For values between two bounds, beside which there may be nulls and NaN."""
        if self.operator in ("not_equal", "not in"):
            return True
        if self.operator not in ("equal", "in"):
            return _any(self.holds(bounds))
        members = pa.repeat(self.value, 1) if self.operator == "equal" else self.value
        if _any(pc.is_null(members, nan_is_null=True)):
            return True
        low, high = self._comparable(bounds)
        return _any(pc.and_(pc.greater_equal(members, low), pc.less_equal(members, high)))

    def _comparable(self, values: pa.Array) -> pa.Array:
        is_inexact = pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)
        return to_float64(values) if is_inexact and self.value.type == pa.float64() else values


@dataclass(frozen=True)
class Filter:
    """Keeps the rows that meet every condition of any alternative, or else an Arrow expression.

    schema: the columns that it tests. as_text: those that it tests as they were written.
    """

    schema: pa.Schema
    alternatives: Sequence[Sequence[Condition]] = ()
    expression: pc.Expression | None = None
    as_text: frozenset[str] = frozenset()

    @classmethod
    def of(cls, filters: Any, schema: Schema, written: Collection[str] = ()) -> Self:
        """written: columns that were parsed from text, with which text can still be compared."""
        try:
            if isinstance(filters, pc.Expression):
                whole = schema.to_arrow(n for n in schema.types if n not in schema.conflicts)
                made = cls(_needed_by(filters, whole), expression=filters)
            else:
                made = cls._of_conditions(filters, schema, written)
            made.mask(_row_of(pa.scalar(None, field.type) for field in made.schema))
        except DataError:
            raise
        except _ERRORS as error:
            raise DataError(
                f"The filters cannot be applied: {filters!s:.200} gives "
                f"{str(error).splitlines()[0]!r}. "
                "Write them as [(column, operator, value), ...], with values of the column's type."
            ) from None
        return made

    @classmethod
    def _of_conditions(cls, filters: Any, schema: Schema, written: Collection[str]) -> Self:
        if not filters or not all(filters):
            raise ValueError("there is no condition")
        nested = [filters] if isinstance(filters[0][0], str) else filters
        names = dict.fromkeys(name for entries in nested for name, _, _ in entries)
        schema.require(names)
        as_text = frozenset(
            name for name, _, value in chain(*nested) if name in written and _is_text(value)
        )
        tested = pa.schema((n, pa.string() if n in as_text else schema.types[n]) for n in names)
        alternatives = [
            [Condition.of(tested.field(name), operator, value) for name, operator, value in entries]
            for entries in nested
        ]
        return cls(tested, alternatives, as_text=as_text)

    def mask(self, arrays: Sequence[pa.Array]) -> pa.Array:
        """Which rows are kept, given the columns of `schema`. A null drops the row."""
        columns = dict(zip(self.schema.names, arrays, strict=True))
        if self.expression is not None:
            import pyarrow.dataset as ds  # slow to import

            table = ds.dataset(pa.table(columns))
            kept = table.to_table({"kept": self.expression}, use_threads=False)
            return kept.column(0).combine_chunks()
        masks = (
            reduce(pc.and_kleene, (each.holds(columns[each.field.name]) for each in conditions))
            for conditions in self.alternatives
        )
        return reduce(pc.or_kleene, masks)

    def row_groups(self, filesystem: AbstractFileSystem, footer: Footer) -> Sequence[int]:
        """The row groups whose hive keys and statistics do not rule out a match."""
        groups, stored = range(len(footer.group_rows)), footer.layout.types
        if stored.keys().isdisjoint(self.schema.names):
            keys = _row_of(key_value(footer.file, field) for field in self.schema)
            return groups if _any(self.mask(keys)) else ()
        if self.expression is not None:
            return groups
        possible = [
            [each for each in conditions if each.field.name in stored]
            for conditions in self.alternatives
            if all(
                _any(each.holds(pa.repeat(key_value(footer.file, each.field), 1)))
                for each in conditions
                if each.field.name not in stored
            )
        ]
        if not possible or not all(possible):
            return groups if possible else ()
        statistics = Statistics(filesystem, footer)

        def may_hold(condition: Condition, group: int) -> bool:
            if condition.field.name in self.as_text:
                return True
            bounds = statistics.bounds(condition.field, group)
            return bounds is None or condition.may_hold(bounds)

        return [
            group
            for group in groups
            if any(all(may_hold(each, group) for each in conditions) for conditions in possible)
        ]


@dataclass(frozen=True)
class Statistics:
    """What a file records of its row groups. It is read only if it is asked for."""

    filesystem: AbstractFileSystem
    footer: Footer

    def bounds(self, field: pa.Field, group: int) -> pa.Array | None:
        """A column chunk's least and greatest value, if they are recorded and can be relied on."""
        layout, wanted = self.footer.layout, field.type
        stored = layout.types[field.name]
        position = self._positions.get(layout.renames.get(field.name, field.name))
        if position is None or pa.types.is_time(stored):
            return None
        statistics = self._metadata.row_group(group).column(position).statistics
        if statistics is None or not statistics.has_min_max:
            return None
        try:
            bounds = pa.array([statistics.min, statistics.max], stored)
            bounds = to_float64(bounds) if wanted == pa.float64() else bounds.cast(wanted)
            return None if _any(pc.is_null(bounds, nan_is_null=True)) else bounds
        except _ERRORS:
            return None

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        with opened(self.filesystem, self.footer.file) as handle:
            return pq.read_metadata(handle)

    @cached_property
    def _positions(self) -> dict[str | None, int]:
        schema = columns_in(self._metadata)
        return {schema.column(index).path: index for index in range(len(schema))}


def _members(values: list[Any], dtype: pa.DataType) -> pa.Array:
    """The values of a list that a column of this type can equal."""
    present = [value for value in values if value is not None]
    nulls = [None] * (len(present) < len(values))
    if not present:
        return pa.array(nulls, pa.float64() if pa.types.is_floating(dtype) else dtype)
    if all(map(_is_number, present)):
        if pa.types.is_integer(dtype):
            return pa.array([int(v) for v in present if _fits(v, dtype)] + nulls, dtype)
        has_floats = any(isinstance(value, float) for value in present)
        if pa.types.is_floating(dtype) or (pa.types.is_decimal(dtype) and has_floats):
            floats = [_rounded(value, dtype) for value in present]
            zeros = [0.0, -0.0] if 0 in floats else []  # Arrow looks values up by their bits
            return pa.array([*floats, *zeros, *nulls], pa.float64())
        if pa.types.is_decimal(dtype):
            return pa.array([*map(Decimal, present), *nulls])
    members = pa.array(values)
    # A comparison refuses text beside numbers, which `is_in` would cast.
    pc.equal(pa.nulls(1, dtype), members[0])
    return members


def _rounded(value: Any, dtype: pa.DataType) -> float:
    """As the column would store it, so that a float32 0.1 equals 0.1. It never overflows."""
    if not pa.types.is_floating(dtype):
        return float(value)
    with np.errstate(over="ignore"):
        stored = float(dtype.to_pandas_dtype()(float(value)))
    return stored if math.isfinite(stored) else float(value)


def _among_integers(name: str, value: Any, dtype: pa.DataType) -> tuple[str, int]:
    """The same comparison with a value of the column's own type: x < 2.5 is x < 3."""
    if _fits(value, dtype):
        return name, int(value)
    limits = np.iinfo(dtype.to_pandas_dtype())
    always, never = ("less_equal", limits.max), ("greater", limits.max)
    if name in ("equal", "not_equal") or value != value:
        return always if name == "not_equal" else never
    is_less = name.startswith("less")
    if not limits.min < value < limits.max:
        return always if is_less == (value > 0) else never
    return "less" if is_less else "greater_equal", math.ceil(value)


def _fits(value: Any, dtype: pa.DataType) -> bool:
    limits = np.iinfo(dtype.to_pandas_dtype())
    return value == value and limits.min <= value <= limits.max and value == int(value)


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


def _row_of(values: Iterable[pa.Scalar]) -> list[pa.Array]:
    return [pa.repeat(value, 1) for value in values]


def _plain(value: Any) -> Any:
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _is_text(value: Any) -> bool:
    values = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return any(isinstance(each, str) for each in values)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal)


def _any(mask: pa.Array) -> bool:
    return bool(pc.any(mask).as_py())
