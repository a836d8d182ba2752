"""Targets and weights that come as arrays or series, joined to X by position."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from math import isnan
from typing import Any

import dask
import numpy as np
import pandas as pd

from dlinear.errors import DataError
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Batch, Piece, Read, row_edges
from dlinear.sources.frames import (
    DaskTable,
    PandasTable,
    pinned_partitions,
    select,
    series_type,
    to_arrow,
)
from dlinear.sources.matrices import MatrixTable, unmasked
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.row_order import (
    IndexCheck,
    misaligned,
    require_not_permuted,
    require_same_shuffles,
    require_shuffled_together,
)
from dlinear.sources.schema import value_type
from dlinear.sources.source import Source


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
        base = self._base
        joined: dict[str, Any] = {}
        own = [name for name in columns if all(name != vector.name for vector in self._vectors)]
        if isinstance(base, DaskTable):
            frame = select(base.frame, own)
            for vector in self._vectors:
                if vector.is_dask_series and vector.values.npartitions == frame.npartitions:
                    # One graph for both, so that their shared upstream runs once.
                    frame = frame.map_partitions(
                        partial(_with_series, vector.name, self._index_check(vector)),
                        vector.values,
                        align_dataframes=False,
                        enforce_metadata=False,
                        meta={**frame.dtypes, vector.name: vector.values.dtype},
                    )
                    own.append(vector.name)
                    joined[vector.role] = vector.values
            if joined:
                require_shuffled_together(select(frame, own), base.frame, joined)
            base = DaskTable(frame)
        vectors = [vector for vector in self._vectors if vector.role not in joined]
        for vector in vectors:
            _check_order(base, vector)
        pieces = base.pieces(own, as_codes)
        for vector in vectors:
            pieces = self._attach(pieces, vector)
        return pieces

    def _index_check(self, vector: Vector) -> IndexCheck | None:
        if not isinstance(self._base, DaskTable):
            return None
        labels_known = not vector.is_dask_series or vector.values.known_divisions
        return IndexCheck(vector.role, self._base.frame.known_divisions, labels_known)

    def _attach(self, pieces: list[Piece], vector: Vector) -> list[Piece]:
        values = vector.values
        lengths_known = all(piece.n_rows is not None for piece in pieces)
        if not dask.is_dask_collection(values):
            pieces = self._measured(pieces, len(values), vector.role)
            parts = (_joined([slice(*edges)], values) for edges in pairwise(row_edges(pieces)))
            chunks = [dask.delayed(part, traverse=False) for part in parts]
        elif not lengths_known and values.npartitions == len(pieces):
            chunks = _chunks_of(vector)
        else:
            chunks = _chunks_of(vector)
            starts = [0, *accumulate(self._lengths(vector, chunks))]
            pieces = self._measured(pieces, starts[-1], vector.role)
            chunks = [
                _rows_between(chunks, starts, *edges) for edges in pairwise(row_edges(pieces))
            ]
        check = self._index_check(vector)
        return [
            replace(
                piece,
                read=partial(_read_with_vector, piece.read, vector.name, vector.role, check),
                inputs=(chunk, *piece.inputs),
            )
            for piece, chunk in zip(pieces, chunks, strict=True)
        ]

    def _lengths(self, vector: Vector, chunks: list[Any]) -> Sequence[int]:
        if not vector.is_dask_series and not isnan(vector.values.shape[0]):
            return vector.values.chunks[0]
        self.n_reads += 1
        return dask.compute(*map(dask.delayed(len), chunks))

    def _measured(self, pieces: list[Piece], n_values: int, role: str) -> list[Piece]:
        if any(piece.n_rows is None for piece in pieces):
            self.n_reads += 1
            lengths = gather_pieces(pieces, _count_rows, "Counting rows")
            pieces = [replace(p, n_rows=n) for p, n in zip(pieces, lengths, strict=True)]
        n_rows = row_edges(pieces)[-1]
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


def _check_order(base: Source, vector: Vector) -> None:
    values, role = vector.values, vector.role
    matrix = base.matrix if isinstance(base, MatrixTable) else None
    require_same_shuffles(base.frame if isinstance(base, DaskTable) else matrix, values, role)
    if not isinstance(values, pd.Series):
        return
    if isinstance(base, PandasTable):
        require_not_permuted(base.frame.index, values.index, role)
    if isinstance(base, ParquetTable) and values.name in base.schema.types:
        paths = [footer.file.path for footer in base.footers]
        if paths != sorted(paths):
            raise misaligned(
                role, "may be in different orders, as pandas sorts these files otherwise"
            )


def _rows_between(chunks: Sequence[Any], starts: Sequence[int], start: int, stop: int) -> Any:
    first = min(bisect_right(starts, start), len(chunks)) - 1
    needed = range(first, max(bisect_left(starts, stop), first + 1))
    cuts = [slice(max(start - starts[index], 0), stop - starts[index]) for index in needed]
    return dask.delayed(partial(_joined, cuts))(*chunks[needed.start : needed.stop])


def _joined(cuts: Sequence[slice], *chunks: Any) -> Any:
    is_series = isinstance(chunks[0], pd.Series)
    parts = [(c.iloc if is_series else c)[cut] for c, cut in zip(chunks, cuts, strict=True)]
    if len(parts) == 1:
        return parts[0]
    return pd.concat(parts) if is_series else np.concatenate(list(map(unmasked, parts)))


def _with_series(name: str, check: Any, frame: pd.DataFrame, series: pd.Series) -> pd.DataFrame:
    check(frame.index, series.index)
    frame = frame.copy(deep=False)
    frame[name] = series.array
    return frame


def _read_with_vector(
    read: Callable[..., Iterator[Batch]],
    name: str,
    role: str,
    check: IndexCheck | None,
    batch_rows: int,
    values: Any,
    *inputs: Any,
) -> Iterator[Batch]:
    if check and isinstance(values, pd.Series):
        check(inputs[-1].index, values.index)
    array, start = to_arrow(unmasked(values), name), 0
    array = array.combine_chunks() if hasattr(array, "chunks") else array
    for rows, origin in read(batch_rows, *inputs):
        part = array.slice(start, len(rows))
        if len(part) < len(rows):
            raise misaligned(role)
        yield Batch(rows.append_column(name, part), origin)
        start += len(rows)
    if start < len(array):
        raise misaligned(role)
