"""From whatever a user passes as X, y and sample_weight to one source."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils.validation import check_array, column_or_1d

from dlinear.errors import DataError
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.storage import redact
from dlinear.sources.aligned import AlignedTable, Vector
from dlinear.sources.csv import conversion
from dlinear.sources.frames import DaskTable, PandasTable
from dlinear.sources.matrices import MatrixTable, unmasked
from dlinear.sources.parquet.table import ParquetSource, ParquetTable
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
    if isinstance(data, ParquetSource | conversion.CsvSource) or _is_paths(data):
        return open_files(data)
    if isinstance(data, pd.DataFrame):
        return PandasTable(data)
    if dask.is_dask_collection(data):
        return DaskTable(data) if hasattr(data, "columns") else MatrixTable(data, array_columns)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        # Arrow and Polars tables have names, which an array of their values would lose.
        return PandasTable(pa.table(data).to_pandas())
    try:
        matrix = check_array(unmasked(data), ensure_all_finite=False, input_name="X")
    except ValueError as error:
        advice = " Use a DataFrame for text." if "string" in str(error) else ""
        raise DataError(f"{str(error).rstrip('.')}.{advice}") from None
    return MatrixTable(matrix, array_columns)


def open_files(data: Any) -> ParquetTable:
    if not isinstance(data, ParquetSource | conversion.CsvSource):
        data = ParquetSource(data)
    if isinstance(data, ParquetSource) and any(map(conversion.is_csv, data.urls)):
        if len(data.urls) > 1:
            raise DataError(
                "CSV is read one file at a time. Turn each into Parquet with `dlinear convert`, "
                "and pass those folders."
            )
        text = conversion.CsvSource(data.urls[0], storage_options=data.storage_options)
        return _open_csv(text, data.filters)
    return ParquetTable(data) if isinstance(data, ParquetSource) else _open_csv(data, None)


def _open_csv(source: conversion.CsvSource, filters: Any) -> ParquetTable:
    table = ParquetTable(
        ParquetSource(conversion.staged(source), filters), shown_as=redact(source.path)
    )
    table.n_reads = conversion.READS
    table.footprint |= Footprint.of_urls(source.path)
    return table


def _is_paths(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def open_inputs(
    X: Any, y: Any, sample_weight: Any = None, features: Sequence[str] | None = None
) -> Inputs:
    if y is None:
        raise DataError(
            "This estimator requires y to be passed, but the target y is None. "
            "Give the target's column name, or its values."
        )
    source = open_source(X, features)
    names: dict[str, str] = {}
    vectors = []
    for role, values in {"y": y, "sample_weight": sample_weight}.items():
        if isinstance(values, str) or (role == "y" and isinstance(values, int)):
            names[role] = str(values)
        elif values is not None:
            values = _one_dimensional(values, role, source.in_memory)
            names[role] = _name(values, role, source.schema.types, features, names.values())
            vectors.append(Vector(names[role], role, values))
    if vectors:
        source = AlignedTable(source, vectors)
    source.schema.require(names.values())
    return Inputs(source, names["y"], names.get("sample_weight"))


def _one_dimensional(values: Any, role: str, in_memory: bool) -> Any:
    if dask.is_dask_collection(values):
        if values.ndim != 1:
            raise DataError(f"{role} must have one dimension. Pass a single column.")
        return values.compute() if in_memory else values
    if isinstance(values, pd.Series):
        return values
    values = np.asarray(unmasked(values))
    if values.dtype.kind == "c":
        raise DataError(f"Complex data not supported: give {role} as real numbers.")
    return column_or_1d(values, warn=True)


def _name(
    values: Any,
    role: str,
    columns: Collection[str],
    features: Sequence[str] | None,
    taken: Collection[str],
) -> str:
    """A series keeps its name. It then hides X's column of that name, which it was made from."""
    own = values.name if hasattr(values, "dtypes") else None
    if isinstance(own, str) and own not in (*(features or ()), *taken):
        if role == "sample_weight" and features is None and own in columns:
            raise DataError(
                f"The weights are named like the column {own!r}, which may or may not be meant as "
                f"a feature. Pass sample_weight={own!r} if it is not, or list the `features`."
            )
        return own
    name = role
    while name in columns or name in taken:
        name += "_"
    return name
