"""Targets and weights that come as arrays or series, joined to X by position."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import dask
import numpy as np
import pandas as pd

from dlinear.data.execution import gather_pieces
from dlinear.data.frames import DaskTable, pinned_partitions, select, series_type, to_arrow
from dlinear.data.schema import value_type
from dlinear.data.source import Batch, Piece, Read, Source
from dlinear.errors import DataError


@dataclass(frozen=True)
class Vector:
    """values: one-dimensional; NumPy, pandas or Dask. role: "y" or "sample_weight"."""

    name: str
    role: str
    values: Any

    @property
    def is_dask_series(self) -> bool:
        return dask.is_dask_collection(self.values) and hasattr(self.values, "divisions")


class AlignedTable(Source):
    """A source with further columns."""

    def __init__(self, base: Source, vectors: Sequence[Vector]) -> None:
        self._base, self._vectors = base, vectors
        self.name, self.in_memory, self.n_reads = base.name, base.in_memory, base.n_reads
        added = {vector.name: _type_of(vector) for vector in vectors}
        self.schema = replace(base.schema, types={**base.schema.types, **added})

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        base, vectors = self._base, list(self._vectors)
        own = [name for name in columns if all(name != vector.name for vector in vectors)]
        if isinstance(base, DaskTable):
            frame = select(base.frame, own)
            for vector in self._vectors:
                if vector.is_dask_series and vector.values.npartitions == frame.npartitions:
                    # One graph for both, so that their shared upstream runs once.
                    frame = frame.map_partitions(
                        _with_series,
                        vector.values,
                        vector.name,
                        vector.role,
                        align_dataframes=False,
                        enforce_metadata=False,
                        meta={**frame.dtypes, vector.name: vector.values.dtype},
                    )
                    own.append(vector.name)
                    vectors = [other for other in vectors if other is not vector]
            base = DaskTable(frame)
        pieces = base.pieces(own, as_codes)
        for vector in vectors:
            pieces = self._attach(pieces, vector)
        return pieces

    def _attach(self, pieces: list[Piece], vector: Vector) -> list[Piece]:
        values = vector.values
        lengths_known = all(piece.n_rows is not None for piece in pieces)
        if not dask.is_dask_collection(values):
            pieces = self._measured(pieces, len(values), vector.role)
            edges = np.cumsum([0, *(piece.n_rows or 0 for piece in pieces)])
            rows = values.iloc if isinstance(values, pd.Series) else values
            parts = [rows[edges[i] : edges[i + 1]] for i in range(len(pieces))]
            chunks = [dask.delayed(part, traverse=False) for part in parts]
        elif not lengths_known and values.npartitions == len(pieces):
            chunks = _chunks_of(vector)
        else:
            values = self._with_known_chunks(vector)
            pieces = self._measured(pieces, len(values), vector.role)
            lengths = tuple(piece.n_rows for piece in pieces)
            chunks = values.rechunk((lengths,)).to_delayed(optimize_graph=False)
        return [
            replace(
                piece,
                read=partial(_read_with_vector, piece.read, vector.name, vector.role),
                inputs=(chunk, *piece.inputs),
            )
            for piece, chunk in zip(pieces, chunks, strict=True)
        ]

    def _with_known_chunks(self, vector: Vector) -> Any:
        import dask.array as da

        if not vector.is_dask_series and not isnan(vector.values.shape[0]):
            return vector.values
        self.n_reads += 1
        chunks = _chunks_of(vector)
        lengths = dask.compute(*map(dask.delayed(len), chunks))
        dtype = vector.values.dtype if isinstance(vector.values.dtype, np.dtype) else object
        return da.concatenate(
            [
                da.from_delayed(dask.delayed(np.asarray)(chunk, dtype), (length,), dtype)
                for chunk, length in zip(chunks, lengths, strict=True)
            ]
        )

    def _measured(self, pieces: list[Piece], n_values: int, role: str) -> list[Piece]:
        if any(piece.n_rows is None for piece in pieces):
            self.n_reads += 1
            lengths = gather_pieces(pieces, _count_rows, "Counting rows")
            pieces = [replace(p, n_rows=n) for p, n in zip(pieces, lengths, strict=True)]
        n_rows = sum(piece.n_rows or 0 for piece in pieces)
        if n_rows != n_values:
            raise DataError(
                f"X has {n_rows:,} rows but {role} has {n_values:,}: inconsistent numbers of "
                "samples. Give one value for each row."
            )
        return pieces


def _type_of(vector: Vector) -> Any:
    values = vector.values
    if dask.is_dask_collection(values):
        values = pd.Series([], dtype=values.dtype)
    return value_type(series_type(pd.Series(values, dtype=values.dtype, copy=False), vector.name))


def _chunks_of(vector: Vector) -> list[Any]:
    if vector.is_dask_series:
        return pinned_partitions(vector.values)
    return list(vector.values.to_delayed(optimize_graph=False))


def _count_rows(read: Read, index: int) -> int:
    return sum(len(batch.rows) for batch in read(2**14))


def _misaligned(role: str) -> DataError:
    return DataError(
        f"The partitions of X and {role} do not hold the same rows. Keep {role} in the same "
        "DataFrame as X, and pass its column name."
    )


def _with_series(frame: pd.DataFrame, series: pd.Series, name: str, role: str) -> pd.DataFrame:
    if len(frame) != len(series):
        raise _misaligned(role)
    # An unrelated index says nothing, but the same labels in another order mean a shuffle.
    if not frame.index.equals(series.index) and frame.index.isin(series.index).all():
        raise _misaligned(role)
    frame = frame.copy(deep=False)
    frame[name] = series.array
    return frame


def _read_with_vector(
    read: Callable[..., Iterator[Batch]],
    name: str,
    role: str,
    batch_rows: int,
    values: Any,
    *inputs: Any,
) -> Iterator[Batch]:
    array, start = to_arrow(values, name), 0
    array = array.combine_chunks() if hasattr(array, "chunks") else array
    for rows, origin in read(batch_rows, *inputs):
        part = array.slice(start, len(rows))
        if len(part) < len(rows):
            raise _misaligned(role)
        yield Batch(rows.append_column(name, part), origin)
        start += len(rows)
    if start < len(array):
        raise _misaligned(role)
