"""Parquet as lazy Dask collections, with one schema and partitions that stay put."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.utils import clear_known_categories

from dlinear.errors import DataError
from dlinear.runtime.pieces import Piece, row_edges
from dlinear.sources.inputs import open_files
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.schema import Kind, choose_features, to_float64

_BATCH_ROWS = 2**15


def read_parquet(path: Any, columns: Sequence[str] | None = None) -> dd.DataFrame:
    """A Dask DataFrame of Parquet data, with columns matched by name and types widened.

    The index is the one that pandas stored, if every file has it, and else the row number. The
    partitions are the same whichever columns are selected later.
    """
    return frame_of(open_files(path), columns)


def frame_of(table: ParquetTable, columns: Sequence[str] | None = None) -> dd.DataFrame:
    columns = table.schema.default_columns if columns is None else list(columns)
    table.schema.require(columns)
    indexes = {footer.layout.index for footer in table.footers if footer.n_rows}
    index = indexes.pop() if len(indexes) == 1 else ()
    index = index if len(index) == 1 and index[0] not in table.schema.conflicts else ()
    dtypes = {name: _pandas_type(table, name) for name in dict.fromkeys([*columns, *index])}
    pieces = table.pieces(list(dtypes), held_whole=True)
    reader = _PartitionReader(tuple(columns), dtypes, next(iter(index), None), uuid.uuid4().hex)
    meta = reader.to_frame(table.schema.to_arrow(dtypes).empty_table(), columns, 0)
    if not pieces:
        return dd.from_pandas(meta, npartitions=1)
    starts = row_edges(pieces)
    numbered = not index and starts[-1] > 0
    return dd.from_map(
        reader,
        [_Partition(*each, meta) for each in zip(pieces, starts, strict=False)],
        meta=clear_known_categories(meta),
        divisions=(*starts[:-1], starts[-1] - 1) if numbered else None,
        label="dlinear-read-parquet",
    )


def read_arrays(
    path: Any, target: str, features: Sequence[str] | None = None
) -> tuple[da.Array, da.Array]:
    """Lazy float64 arrays `(X, y)` with the same row chunks. Nulls become NaN."""
    table = open_files(path)
    table.schema.require([target])
    columns = [*choose_features(table.schema, features, target, None), target]
    for name in columns:
        if table.schema.kind(name) not in (Kind.NUMBER, Kind.EMPTY):
            raise DataError(
                f"Column {name!r} holds {table.schema.kind(name)}, but arrays hold only numbers. "
                "Leave it out with `features`, or use read_parquet."
            )
    chunks = [
        da.from_delayed(
            dask.delayed(_read_matrix)(dask.delayed(piece, traverse=False), columns),
            (np.nan if piece.n_rows is None else piece.n_rows, len(columns)),
            float,
        )
        for piece in table.pieces(columns, held_whole=True)
    ]
    whole = da.concatenate(chunks) if chunks else da.empty((0, len(columns)))
    return whole[:, :-1], whole[:, -1]


@dataclass(frozen=True)
class _Partition:
    piece: Piece
    first_row: int
    empty: pd.DataFrame

    def __dask_tokenize__(self) -> int:
        return self.first_row


@dataclass(frozen=True)
class _PartitionReader:
    columns: tuple[str, ...]
    dtypes: Mapping[str, Any]
    index: str | None
    # Unique, so that Dask never serves the rows of an earlier version of the files.
    token: str

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, partition: _Partition, columns: Sequence[str] | None = None) -> pd.DataFrame:
        columns = list(self.columns if columns is None else columns)
        # With no column at all, one is still read for the number of rows.
        names = [*columns, *filter(None, [self.index])] or self.columns[:1]
        batches = partition.piece.read(_BATCH_ROWS, columns=list(dict.fromkeys(names)))
        tables = [pa.table(batch.rows) for batch in batches]
        if not tables:
            return partition.empty[columns]
        return self.to_frame(pa.concat_tables(tables), columns, partition.first_row)

    def to_frame(self, table: pa.Table, columns: Sequence[str], first_row: int) -> pd.DataFrame:
        index = pd.RangeIndex(first_row, first_row + len(table))
        if self.index:
            name = None if self.index.startswith("__") else self.index
            index = pd.Index(self._to_pandas(table, self.index), name=name)
        # One conversion puts columns of a type in one writable block, which pandas slices fastest.
        plain = table.select([name for name in columns if self.dtypes[name] is None])
        frame = plain.to_pandas(use_threads=False, ignore_metadata=True).set_axis(index)
        for position, name in enumerate(columns):
            if self.dtypes[name] is not None:
                frame.insert(position, name, self._to_pandas(table, name))
        return frame

    def _to_pandas(self, table: pa.Table, name: str) -> Any:
        column, dtype = table.column(name), self.dtypes[name]
        if dtype is None:
            return column.to_pandas().array
        if dtype == "category":
            return column.dictionary_encode().to_pandas().array
        return column.to_pandas(types_mapper=lambda _: dtype).array


def _pandas_type(table: ParquetTable, name: str) -> Any:
    """None where Arrow's own conversion gives the same type in every partition."""
    dtype, kind = table.schema.types[name], table.schema.kind(name)
    if name in table.schema.dictionaries and kind is not Kind.EMPTY:
        return "category"
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        nullable = pd.array(np.empty(0, dtype.to_pandas_dtype())).dtype
        return nullable if table.may_have_nulls(name) else None
    as_is = (pa.types.is_floating, pa.types.is_timestamp, pa.types.is_string)
    if any(test(dtype) for test in as_is) or pa.types.is_large_string(dtype):
        return None
    return pd.ArrowDtype(dtype)


def _read_matrix(piece: Piece, columns: Sequence[str]) -> np.ndarray:
    batches = [batch.rows for batch in piece.read(_BATCH_ROWS)]
    edges = [0, *accumulate(map(len, batches))]
    matrix = np.empty((edges[-1], len(columns)), order="F")
    for rows, start, stop in zip(batches, edges, edges[1:], strict=False):
        for name, column in zip(columns, matrix[start:stop].T, strict=True):
            column[:] = to_float64(rows.column(name)).to_numpy(zero_copy_only=False)
    return matrix
