"""Files as lazy Dask collections, whose partitions do not depend on the columns selected."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, to_float64
from dlinear.runtime.pieces import Piece
from dlinear.sources.frames.lazy import streamed_frame
from dlinear.sources.inputs import open_files
from dlinear.sources.schema import choose_features
from dlinear.sources.source import BATCH_ROWS


def read_parquet(path: Any, columns: Sequence[str] | None = None) -> dd.DataFrame:
    """A Dask DataFrame of Parquet data, with columns matched by name and types widened.

    The index is the one that pandas stored, if every file has it, and else the row number. The
    partitions are the same whichever columns are selected later.
    """
    return streamed_frame(open_files(path), columns)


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
        for piece in chain(*table.partitions(columns, width=len(columns)))
    ]
    whole = da.concatenate(chunks) if chunks else da.empty((0, len(columns)))
    return whole[:, :-1], whole[:, -1]


def _read_matrix(piece: Piece, columns: Sequence[str]) -> np.ndarray:
    batches = [batch.rows for batch in piece.read(BATCH_ROWS)]
    edges = [0, *accumulate(map(len, batches))]
    matrix = np.empty((edges[-1], len(columns)), order="F")
    for rows, start, stop in zip(batches, edges, edges[1:], strict=False):
        for name, column in zip(columns, matrix[start:stop].T, strict=True):
            column[:] = to_float64(rows.column(name)).to_numpy(zero_copy_only=False)
    return matrix
