"""Targets and weights that come as arrays or series, joined to X by position."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise
from math import isnan
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, kind_of, to_float64
from dlinear.runtime.dask_internals import DaskFrame, is_dask_frame
from dlinear.runtime.execution import Pass, gather_pieces, on_dask
from dlinear.runtime.pieces import Batch, Piece, Read, row_edges
from dlinear.sources.frames.columns import rows_of, schema_of, select, to_arrow
from dlinear.sources.frames.tables import DaskTable, PandasTable, pinned_partitions
from dlinear.sources.matrices import unmasked
from dlinear.sources.row_order import IndexCheck, misaligned, require_shuffled_together
from dlinear.sources.source import BATCH_ROWS, Source, Wrapper
from dlinear.stats.summaries.merging import Additive


@dataclass(frozen=True, eq=False)
class GivenColumn:
    """A target or weights that were given apart from X.

    name: the column that they become.
    role: "y" or "sample_weight".
    values: one-dimensional; NumPy, pandas, Arrow or Dask.
    """

    name: str
    role: str
    values: Any

    @property
    def is_dask_series(self) -> bool:
        return is_dask_frame(self.values)

    @property
    def dtype(self) -> pa.DataType:
        values, name = self.values, self.name
        if self.is_dask_series:
            table = DaskTable(values.to_frame(name))
            table.inspect([name])
            return table.schema.types[name]
        if dask.is_dask_collection(values):
            is_object = values.dtype == object
            values = values.blocks[0].compute() if is_object else np.empty(0, values.dtype)
        schema = schema_of([(name, values)])
        schema.require([name])
        return schema.types[name]

    def chunks(self) -> list[Delayed]:
        """The partitions of a Dask series, or the chunks of a Dask array."""
        if self.is_dask_series:
            return pinned_partitions(self.values)
        return list(self.values.to_delayed(optimize_graph=False))


class AlignedTable(Wrapper):
    """A source with vectors joined to it as further columns.

    Beside a Dask DataFrame, the index of a series must match the frame's.
    """

    def __init__(self, base: Source, vectors: Sequence[GivenColumn]) -> None:
        super().__init__(base, [vector.name for vector in vectors])
        self._vectors = vectors
        # Lengths that took a pass to count: of the pieces of "X", or of a vector's chunks.
        self._counts: dict[str, Sequence[int]] = {}
        added = {vector.name: vector.dtype for vector in vectors}
        gaps = {name: gap for name, gap in base.schema.gaps.items() if name not in added}
        self.schema = replace(base.schema, types={**base.schema.types, **added}, gaps=gaps)

    @property
    def n_reads(self) -> int:
        return self.base.n_reads + len(self._counts)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        own = [name for name in columns if all(name != vector.name for vector in self._vectors)]
        base, apart = self.base, self._vectors
        if isinstance(base, DaskTable):
            joined = self._copartitioned(base)
            apart = [vector for vector in apart if vector not in joined]
            base = DaskTable(_in_one_graph(base.frame, own, joined))
            own += [vector.name for vector in joined]
        for vector in apart:
            base.require_same_order(vector.values, vector.role)
        return reduce(self._attach, apart, base.pieces(own, as_codes))

    def as_frame(self) -> Source:
        """As one DataFrame where that can be, so that what is derived from it has X's index."""
        base, vectors = self.base, self._vectors
        self.pieces([])  # refuses vectors of another length or order
        if isinstance(base, PandasTable):
            arrays = {v.name: to_arrow(unmasked(v.values), v.name) for v in vectors}
            added = {name: pd.arrays.ArrowExtensionArray(each) for name, each in arrays.items()}
            return PandasTable(base.frame.assign(**added))
        if isinstance(base, DaskTable) and len(self._copartitioned(base)) == len(vectors):
            table = DaskTable(_in_one_graph(base.frame, base.schema.default_columns, vectors))
            table.schema = self.schema
            return table
        return self

    def _copartitioned(self, base: DaskTable) -> list[GivenColumn]:
        """The Dask series that are partitioned as the frame is."""
        n_partitions = base.frame.npartitions
        return [
            v for v in self._vectors if v.is_dask_series and v.values.npartitions == n_partitions
        ]

    def _attach(self, pieces: list[Piece], vector: GivenColumn) -> list[Piece]:
        values = vector.values
        if dask.is_dask_collection(values):
            chunks = vector.chunks()
            # If only reading could tell the pieces' lengths, one chunk for each is taken to match.
            if len(chunks) != len(pieces) or all(piece.n_rows is not None for piece in pieces):
                starts = [0, *accumulate(self._lengths(vector, chunks))]
                pieces = self._with_lengths(pieces, starts[-1], vector.role)
                chunks = [_rows_between(chunks, starts, *e) for e in pairwise(row_edges(pieces))]
        else:
            pieces = self._with_lengths(pieces, len(values), vector.role)
            parts = (rows_of(values, slice(*edges)) for edges in pairwise(row_edges(pieces)))
            chunks = [dask.delayed(part, traverse=False) for part in parts]
        check = _index_check(self.base.frame, vector) if isinstance(self.base, DaskTable) else None
        read = partial(_read_with, vector.name, vector.role)
        return [
            replace(
                piece,
                read=partial(read, piece.read, check and partial(check, index)),
                inputs=(chunk, *piece.inputs),
            )
            for index, (piece, chunk) in enumerate(zip(pieces, chunks, strict=True))
        ]

    def _lengths(self, vector: GivenColumn, chunks: list[Delayed]) -> Sequence[int]:
        if not vector.is_dask_series and not isnan(vector.values.shape[0]):
            return vector.values.chunks[0]
        if vector.role not in self._counts:
            self._counts[vector.role] = dask.compute(*map(dask.delayed(len), chunks))
        return self._counts[vector.role]

    def _with_lengths(self, pieces: list[Piece], n_values: int, role: str) -> list[Piece]:
        """The pieces with their numbers of rows, which must add up to the vector's length."""
        if any(piece.n_rows is None for piece in pieces):
            if "X" not in self._counts:
                self._counts["X"] = gather_pieces(pieces, _count_rows, "Counting rows")
            pieces = [replace(p, n_rows=n) for p, n in zip(pieces, self._counts["X"], strict=True)]
        n_rows = row_edges(pieces)[-1]
        if n_rows != n_values:
            raise DataError(
                f"X has {n_rows:,} rows but {role} has {n_values:,}: inconsistent numbers of "
                "samples. Give one value for each row."
            )
        return pieces


def _in_one_graph(
    X: DaskFrame, columns: Sequence[str], vectors: Sequence[GivenColumn]
) -> DaskFrame:
    """These columns of X, and then the series. The steps that they share then run only once."""
    frame = select(X, columns)
    for vector in vectors:
        frame = frame.map_partitions(
            partial(_with_series, vector.name, _index_check(X, vector)),
            vector.values,
            align_dataframes=False,
            enforce_metadata=False,
            meta={**frame.dtypes, vector.name: vector.values.dtype},
        )
    if vectors:
        read = select(frame, [*columns, *(vector.name for vector in vectors)])
        require_shuffled_together(read, X, {vector.role: vector.values for vector in vectors})
    return frame


def _index_check(X: DaskFrame, vector: GivenColumn) -> IndexCheck:
    labels_known = not vector.is_dask_series or vector.values.known_divisions
    return IndexCheck(vector.role, X.known_divisions, labels_known)


def repeats_column(table: Source, column: str, vector: str) -> bool:
    """Whether two columns hold the same values, whatever their types. It takes a pass."""
    pieces, compare = table.pieces([column, vector]), partial(_differences, column, vector)
    return on_dask(Pass("Comparing y with X", pieces, compare, table.in_memory, fan_in=16)) is None


class _Difference(Additive):
    """The summary of a piece in which the two columns differ."""


def _differences(first: str, second: str, read: Read, piece: int) -> _Difference | None:
    for rows, _ in read(BATCH_ROWS):
        a, b = rows.column(first), rows.column(second)
        kinds = {kind_of(a.type), kind_of(b.type)}
        if kinds == {Kind.NUMBER}:
            x, y = (to_float64(each).to_numpy(zero_copy_only=False) for each in (a, b))
            same = np.allclose(x, y, rtol=np.finfo(np.float32).eps, atol=0, equal_nan=True)
        else:
            same = Kind.NESTED not in kinds and a.cast("string").equals(b.cast("string"))
        if not same:
            return _Difference()
    return None


def _count_rows(read: Read, index: int) -> int:
    return sum(len(batch.rows) for batch in read(BATCH_ROWS))


def _rows_between(
    chunks: Sequence[Delayed], starts: Sequence[int], start: int, stop: int
) -> Delayed:
    first = min(bisect_right(starts, start), len(chunks)) - 1
    needed = range(first, max(bisect_left(starts, stop), first + 1))
    cuts = [slice(max(start - starts[index], 0), stop - starts[index]) for index in needed]
    return dask.delayed(partial(_joined, cuts))(*chunks[needed.start : needed.stop])


def _joined(cuts: Sequence[slice], *chunks: Any) -> Any:
    parts = list(map(rows_of, chunks, cuts))
    if len(parts) == 1:
        return parts[0]
    is_series = isinstance(parts[0], pd.Series)
    return pd.concat(parts) if is_series else np.concatenate(list(map(unmasked, parts)))


def _with_series(
    name: str, check: IndexCheck, frame: pd.DataFrame, series: pd.Series, partition_info: Any = None
) -> pd.DataFrame:
    check(partition_info["number"], frame.index, series.index)
    frame = frame.copy(deep=False)
    frame[name] = series.array
    return frame


def _read_with(
    name: str,
    role: str,
    read: Callable[..., Iterator[Batch]],
    check: Callable[[pd.Index, pd.Index], None] | None,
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
