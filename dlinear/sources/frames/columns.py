"""Columns from pandas to Arrow and back, with their values unchanged."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import value_type
from dlinear.sources.schema import Schema, without_views

_SPANS = (pd.IntervalDtype, pd.PeriodDtype)


def to_arrow(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """A Series or a one-dimensional array, without a copy where Arrow can share it."""
    if isinstance(values, pa.ChunkedArray):
        return usable(values, name)
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if isinstance(values.dtype, _SPANS):
        values = values.astype("category")
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, categories = values.cat.codes.to_numpy(), values.cat.categories
        if isinstance(categories.dtype, _SPANS):
            # The bins of `pd.cut`, and periods such as months, are levels by their printed names.
            is_ordered = values.cat.ordered
            names = pa.array(list(categories.astype(str)), pa.string())
            return pa.DictionaryArray.from_arrays(codes, names, mask=codes < 0, ordered=is_ordered)
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub"
    try:
        # NaN is not turned into null here, since every block is checked for NaN anyway.
        array = pa.array(np.asarray(values)) if plain else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"Column {name!r} is not plain numbers or plain text ({error.args[0]}). "
            "Convert it to one of them with astype(), or leave it out."
        ) from None
    return usable(array, name)


def usable(array: pa.Array | pa.ChunkedArray, name: str) -> pa.Array | pa.ChunkedArray:
    """The array in a type that Arrow's compute functions accept."""
    if getattr(array.type, "extension_name", "") in ("pandas.period", "pandas.interval"):
        return to_arrow(array.to_pandas(), name)
    dtype = without_views(array.type)
    return array if dtype == array.type else array.cast(dtype)


def schema_of(columns: Iterable[tuple[object, Any]]) -> Schema:
    """From each column's label and values. An object column without values has the null type."""
    types, conflicts, dictionaries = {}, {}, {}
    for label, values in columns:
        name = str(label)
        # Only the values tell what an object column holds.
        is_object = getattr(values, "dtype", None) == np.dtype(object)
        try:
            dtype = to_arrow(values if is_object else rows_of(values, slice(0)), name).type
        except DataError as error:
            dtype, conflicts[name] = pa.null(), str(error)
        if name in types:
            conflicts[name] = f"The table has two columns {name!r}. Rename one."
        if pa.types.is_dictionary(dtype):
            dictionaries[name] = dtype
        types[name] = value_type(dtype)
    ordered = frozenset(name for name, dtype in dictionaries.items() if dtype.ordered)
    return Schema(types, frozenset(dictionaries), conflicts=conflicts, ordered=ordered)


def rows_of(values: Any, rows: slice) -> Any:
    return values.iloc[rows] if isinstance(values, pd.Series) else values[rows]


def select(frame: Any, columns: Sequence[str]) -> Any:
    labels = {str(label): label for label in frame.columns}
    return frame[[labels[name] for name in columns]]


def pandas_type(dtype: pa.DataType, nullable: bool = True) -> Any:
    """The pandas type for a column of this type.

    It is None where Arrow's own conversion keeps every value, and gives a type that does not depend
    on the values.
    """
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return pd.array(np.empty(0, dtype.to_pandas_dtype())).dtype if nullable else None
    as_is = (pa.types.is_floating, pa.types.is_timestamp, pa.types.is_string)
    if any(test(dtype) for test in as_is) or pa.types.is_large_string(dtype):
        return None
    return pd.ArrowDtype(dtype)


def to_pandas(table: pa.Table, dtypes: Mapping[str, Any], index: pd.Index) -> pd.DataFrame:
    """`dtypes` has each column's `pandas_type`, or "category", or an ordered categorical type."""
    # One conversion puts columns of a type in one writable block, which pandas slices fastest.
    plain = table.select([name for name in table.column_names if dtypes[name] is None])
    frame = pd.DataFrame(index=index, columns=pd.Index([], dtype=str))
    if plain.num_columns:
        frame = plain.to_pandas(use_threads=False, ignore_metadata=True).set_axis(index)
    for position, name in enumerate(table.column_names):
        if dtypes[name] is not None:
            frame.insert(position, name, column_to_pandas(table.column(name), dtypes[name]))
    return frame


def column_to_pandas(column: pa.ChunkedArray, dtype: Any) -> Any:
    if isinstance(dtype, pd.CategoricalDtype):
        found = column_to_pandas(column, "category")
        return found.set_categories(dtype.categories, ordered=True)
    if dtype == "category":
        return column.dictionary_encode().to_pandas().array
    return column.to_pandas(types_mapper=lambda _: dtype).array
