"""From whatever a user passes as X, y and sample_weight to one source."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, column_or_1d

from dlinear.errors import DataError, OptionError, warn
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.runtime.dask_internals import are_same_values, empty_chunk, is_dask_frame
from dlinear.sources.aligned import AlignedTable, GivenColumn, repeats_column
from dlinear.sources.arrow import ArrowTable, open_dataset, spool_lazy_frame, spool_stream
from dlinear.sources.csv import conversion
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.frames.columns import select, to_arrow
from dlinear.sources.frames.lazy import StreamedTable, open_dask
from dlinear.sources.frames.tables import DaskTable, PandasTable
from dlinear.sources.lake.tables import DeltaSource, is_a, is_lake_table, list_data, open_lake_table
from dlinear.sources.matrices import MatrixTable, SparseMatrixTable, is_sparse, unmasked
from dlinear.sources.parquet.table import ParquetSource, ParquetTable
from dlinear.sources.row_order import require_same_index
from dlinear.sources.source import Source


@dataclass(frozen=True)
class Inputs:
    """A source that holds the target and the weights as columns of these names."""

    source: Source
    target: str
    weight: str | None


def open_source(data: Any, array_columns: Sequence[str] | None = None) -> Source:
    """`array_columns` names the columns of an array, which has no names of its own."""
    if isinstance(data, Source):
        return data
    if isinstance(data, ParquetSource | CsvSource) or _is_paths(data) or is_lake_table(data):
        return open_files(data)
    if _is_series(data):
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if is_dask_frame(data):
        return open_dask(data)
    if _is_arrow_table(data):
        return ArrowTable(pa.table(data))
    if is_a(data, "pyarrow.dataset", "Dataset"):
        return open_dataset(data)
    if is_a(data, "polars", "LazyFrame"):
        return spool_lazy_frame(data)
    if is_a(data, "pyarrow.dataset", "Scanner"):
        data = data.to_reader()
    if hasattr(data, "__arrow_c_stream__"):
        return spool_stream(data)
    if dask.is_dask_collection(data):
        return (
            SparseMatrixTable(data)
            if is_sparse(empty_chunk(data))
            else MatrixTable(data, array_columns)
        )
    try:
        matrix = check_array(unmasked(data), "csr", ensure_all_finite=False, input_name="X")
    except ValueError as error:
        if "got scalar array" in str(error):
            raise DataError(
                f"X is of type {type(data).__name__}, which cannot be read as a table. Give a "
                "path, a DataFrame, an array, a query, or a Delta Lake or Iceberg table."
            ) from None
        advice = " Use a DataFrame for text." if "string" in str(error) else ""
        raise DataError(f"{str(error).rstrip('.')}.{advice}") from None
    return SparseMatrixTable(matrix) if issparse(matrix) else MatrixTable(matrix, array_columns)


def _is_series(data: Any) -> bool:
    """Whether it is a series of pandas, Dask or Polars.

    The attributes are looked up on the class, since a DataFrame may have columns of these names.
    """
    return hasattr(type(data), "to_frame") and hasattr(type(data), "name")


def _is_arrow_table(data: Any) -> bool:
    """Whether it is a table whose Arrow columns are all in memory."""
    return isinstance(data, pa.Table | pa.RecordBatch) or is_a(data, "polars", "DataFrame")


def open_files(data: Any) -> ParquetTable:
    if is_lake_table(data):
        return open_lake_table(data)
    if isinstance(data, ParquetSource) and is_lake_table(data.path):
        if data.storage_options or isinstance(data.path, DeltaSource):
            raise OptionError(
                "A table object has its own credentials, and a DeltaSource its own `where`. "
                "To set those in a ParquetSource, give it the table's path."
            )
        return open_lake_table(data.path, data)
    if isinstance(data, CsvSource):
        return conversion.open_csv(data, conversion.list_csv(data))
    if not isinstance(data, ParquetSource):
        data = ParquetSource(data)
    listing = list_data(data.urls, data.storage_options)
    if conversion.holds_csv(listing):
        text = CsvSource(data.urls, storage_options=data.storage_options, where=data.where)
        return conversion.open_csv(text, listing, data.filters)
    return ParquetTable(data, listing=listing)


def _is_paths(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def with_keys(source: Source, keys: Sequence[str], parameter: str) -> Source:
    """The source, with these columns read as levels. `parameter` gave them, and is for messages."""
    require_plain_keys(source, keys, parameter)
    return source.as_written(levels=keys)


def require_plain_keys(source: Source, keys: Sequence[str], parameter: str) -> None:
    if isinstance(source, DaskTable):
        source.inspect(keys)
    source.schema.require(keys)
    for name in keys:
        if level_kind(source.schema.types[name]) is Kind.NESTED:
            raise DataError(f"Column {name!r} holds {Kind.NESTED}. Choose another `{parameter}`.")


def open_inputs(
    source: Source,
    y: Any,
    sample_weight: Any = None,
    features: Sequence[str] | None = None,
    response: str | None = None,
    unused: Collection[str] = (),
) -> Inputs:
    """`response` is the left side of a formula, which is the target and is computed later.

    `features` are the columns in use, or None for all but those that are `unused`.
    """
    if response is not None:
        if y is not None and not (isinstance(y, str) and y == response):
            raise OptionError(
                f"The formula's left side makes {response!r} the target. Do not give another one."
            )
        y = None
    if y is None and response is None:
        raise DataError(
            "This estimator requires y to be passed, but the target y is None. "
            "Give the target's column name, or its values; or put it on the left of a formula."
        )
    given = {"y": y, "sample_weight": sample_weight}
    names = {role: str(v) for role, v in given.items() if isinstance(v, str)}
    names |= {"y": str(y)} if isinstance(y, Integral) else {}
    if isinstance(source, DaskTable):
        used = features or [name for name in source.schema.types if name not in unused]
        source.inspect([*used, *names.values()])
    vectors = []
    for role, values in given.items():
        if role not in names and values is not None:
            column = _one_dimensional(values, role, source.in_memory)
            taken = [*source.schema.types, *names.values()]
            vector = GivenColumn(_unique_name(role, taken), role, column)
            own = _own_name(values)
            if own and own not in (*(features or ()), *names.values()):
                has_features = features is not None or own in unused
                vector = _named(vector, own, source, has_features)
            names[role] = vector.name
            vectors.append(vector)
    source = _with_vectors(source, vectors)
    source.schema.require(names.values())
    return Inputs(source, names["y"] if response is None else response, names.get("sample_weight"))


def _with_vectors(source: Source, vectors: Sequence[GivenColumn]) -> Source:
    series = [vector.values for vector in vectors if isinstance(vector.values, pd.Series)]
    if len(series) == 2:
        require_same_index(series[0].index, series[1].index, "sample_weight", beside="y")
    if not vectors:
        return source
    if isinstance(source, StreamedTable) and all(source.holds(v.values, v.name) for v in vectors):
        return StreamedTable(source.frame, source.lineage, [vector.name for vector in vectors])
    return AlignedTable(source, vectors)


def _one_dimensional(values: Any, role: str, in_memory: bool) -> Any:
    if hasattr(values, "columns") or dask.is_dask_collection(values):
        n_columns = len(values.columns) if hasattr(values, "columns") else values.shape[-1]
        if getattr(values, "ndim", 2) > 1 and (n_columns != 1 or len(values.shape) > 2):
            raise DataError(f"{role} has {n_columns} columns. Pass a single one.")
    if isinstance(values, pd.DataFrame) or (is_dask_frame(values) and values.ndim == 2):
        values = values[values.columns[0]]
    if dask.is_dask_collection(values):
        values = values if values.ndim == 1 else values[:, 0]
        return values.compute() if in_memory else values
    if isinstance(values, pd.Series):
        return values
    if _is_arrow_table(values):
        return pa.table(values).column(0)
    if hasattr(values, "__arrow_c_stream__") or isinstance(values, pa.Array):
        return pa.chunked_array(values)
    if isinstance(values, ExtensionArray | pd.Index):
        return pa.chunked_array(to_arrow(pd.Series(values), role))
    array = np.asarray(unmasked(values))
    if array.dtype.kind == "c":
        raise DataError(f"Complex data not supported: give {role} as real numbers.")
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        array = np.array(values, dtype=object)  # NumPy would write a NaN among text as "nan"
    return column_or_1d(array, warn=True)


def _own_name(values: Any) -> str | None:
    """The name of a series, or of the only column of a table."""
    name = None
    if _is_series(values):
        name = values.name
    elif hasattr(values, "columns"):
        name = getattr(values, "column_names", values.columns)[0]
    return name if isinstance(name, str) else None


def _unique_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _named(vector: GivenColumn, name: str, source: Source, has_features: bool) -> GivenColumn:
    """Give the vector its own name, unless it would be mistaken for a different column of X.

    If all of X's columns are features, a series replaces the column of its name only if the two
    have the same values.
    """
    if has_features or name not in source.schema.default_columns:
        # Evaluations look the weights up by name, and 1 / X["v"] is still named "v".
        is_looked_up = vector.role == "sample_weight" and name in source.schema.types
        if is_looked_up and not _is_copy(vector, name, source):
            return vector
        return replace(vector, name=name)
    if vector.role == "sample_weight":
        raise DataError(
            f"The weights are named like the column {name!r}, which may or may not be meant as "
            f"a feature. Pass sample_weight={name!r} if it is not, or list the `features`."
        )
    if _is_copy(vector, name, source):
        return replace(vector, name=name)
    warn(
        f"y is named like the column {name!r} of X but has other values, so that column is a "
        "feature. If it should not be, drop it from X or list the `features`."
    )
    return vector


def _is_copy(vector: GivenColumn, name: str, source: Source) -> bool:
    if isinstance(source, DaskTable) and vector.is_dask_series:
        column = select(source.frame, [name])[name]
        if are_same_values(column, vector.values):
            return True
    return repeats_column(_with_vectors(source, [vector]), name, vector.name)
