"""The columns of one file, with what pandas and dlinear note about them in its schema."""

import json
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from dlinear.expressions.times import is_dated, unit_of
from dlinear.sources.spellings import LOSS_KEY, NULLS_KEY, OFFSETS_KEY, TEXT_PREFIX, Loss

FIELD_ID = b"PARQUET:field_id"
# A JSON list of the names under which the files of a table may hold a column.
STORED_NAMES = b"dlinear.stored_names"
# Present if those names may be in any case.
ANY_CASE = b"dlinear.any_case"
_PANDAS_RANGES = ("pandas.period", "pandas.interval")


@dataclass(frozen=True)
class Layout:
    """What files with the same columns have in common.

    index: the columns in which pandas stored an index.
    numbering: the name and values of an index that pandas noted as a range instead of storing it.
    renames: for a column of a lake table, its name in the file if that differs. It is None if the
        file lacks the column but has another one of that name.
    dictionaries, losses, ordered, null_spellings, offsets: as for `Schema`.
    """

    fields: tuple[tuple[str, pa.DataType], ...]
    dictionaries: Set[str]
    index: tuple[str, ...]
    numbering: tuple[str, range] | None
    renames: Mapping[str, str | None]
    losses: Mapping[str, Loss]
    ordered: Set[str]
    null_spellings: Mapping[str, frozenset[str]]
    offsets: Mapping[str, frozenset[str]]

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(self.fields)

    @cached_property
    def dated(self) -> frozenset[str]:
        """The dates and timestamps whose unit is coarser than a nanosecond."""
        return frozenset(n for n, dtype in self.fields if is_dated(dtype) and unit_of(dtype) > 1)


def layout_of(
    schema: pa.Schema, numbering: tuple[str, range] | None, declared: pa.Schema | None
) -> Layout:
    """The layout of a file's schema. `declared` has the table's columns, if a log states them."""
    renames: dict[str, str | None] = {}
    if declared is not None:
        schema, renames = _matched(schema, declared)
    pandas = schema.pandas_metadata or {}
    ranges = {field.name for field in schema if range_note(field)}
    dictionaries = {field.name for field in schema if pa.types.is_dictionary(field.type)}
    ordered = {field.name for field in schema if getattr(field.type, "ordered", False)}
    # Parquet keeps the dictionary type of text only; pandas' own notes tell of the rest.
    for column in pandas.get("columns", ()):
        if column.get("pandas_type") == "categorical":
            dictionaries.add(column.get("field_name"))
        if (column.get("metadata") or {}).get("ordered"):
            ordered.add(column.get("field_name"))
    stored = [*pandas.get("index_columns", ()), "__index_level_0__", "__null_dask_index__"]
    index = tuple(name for name in schema.names if name in stored)
    fields = tuple(
        (field.name, pa.string() if field.name in ranges else field.type)
        for field in schema
        if not field.name.startswith(TEXT_PREFIX)
    )
    if numbering:
        index, fields = (numbering[0],), (*fields, (numbering[0], pa.int64()))
    losses = {field.name: Loss(int(note)) for field in schema if (note := _note(field, LOSS_KEY))}
    nulls, offsets = _lists(schema, NULLS_KEY), _lists(schema, OFFSETS_KEY)
    coded = dictionaries | ranges
    return Layout(fields, coded, index, numbering, renames, losses, ordered, nulls, offsets)


def numbering_of(schema: pa.Schema) -> tuple[str, range] | None:
    """The name and values of a pandas RangeIndex, unless it is just the default 0, 1, 2, ..."""
    for note in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(note, dict) and note.get("kind") == "range":
            name = str(note.get("name") or "__index_level_0__")
            values = range(note["start"], note["stop"], note["step"])
            is_plain = note.get("name") is None and values == range(len(values))
            if not is_plain and name not in schema.names:
                return name, values
    return None


def range_note(field: pa.Field) -> dict[str, Any] | None:
    """The frequency of a pandas Period column, or the closed side of an Interval column.

    Arrow gives an extension type if pandas has registered it in this process, and else a note.
    """
    if getattr(field.type, "extension_name", None) in _PANDAS_RANGES:
        return json.loads(field.type.__arrow_ext_serialize__())
    if _note(field, b"ARROW:extension:name") in _PANDAS_RANGES:
        return json.loads(field.metadata[b"ARROW:extension:metadata"])
    return None


def range_names(array: pa.Array, note: Mapping[str, Any]) -> pa.Array:
    """Periods or intervals as pandas prints them."""
    import pandas as pd

    array = getattr(array, "storage", array)
    if "freq" in note:
        ordinals = array.fill_null(pd.NaT.value).to_numpy()
        values = pd.PeriodIndex.from_ordinals(ordinals, freq=note["freq"])
    else:
        left, right = (side.to_pandas() for side in array.flatten())
        values = pd.IntervalIndex.from_arrays(left, right, closed=note["closed"])
    codes, distinct = values.factorize()
    return pa.array(list(distinct.astype(str)), pa.string()).take(pa.array(codes, mask=codes < 0))


def _matched(schema: pa.Schema, declared: pa.Schema) -> tuple[pa.Schema, dict[str, str | None]]:
    """A file's fields under the table's names, matched by field id where both have one."""
    by_name = {field.name: field for field in schema}
    by_folded_name = {field.name.casefold(): field for field in schema}
    by_id = {number: field for field in schema if (number := _note(field, FIELD_ID))}
    fields, renames = [], {}
    for column in declared:
        if by_id and (number := _note(column, FIELD_ID)):
            field = by_id.get(number)
        else:
            names = json.loads(_note(column, STORED_NAMES))
            field = next((by_name[name] for name in names if name in by_name), None)
            if field is None and names and _note(column, ANY_CASE):
                field = by_folded_name.get(names[0].casefold())
        if field is not None:
            fields.append(pa.field(column.name, field.type))
        if field is not by_name.get(column.name):
            renames[column.name] = None if field is None else field.name
    return pa.schema(fields), renames


def _lists(schema: pa.Schema, key: bytes) -> dict[str, frozenset[str]]:
    return {
        field.name: frozenset(json.loads(note)) for field in schema if (note := _note(field, key))
    }


def _note(field: pa.Field, key: bytes) -> str:
    return (field.metadata or {}).get(key, b"").decode()
