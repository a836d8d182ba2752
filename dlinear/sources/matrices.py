"""NumPy and Dask arrays as sources."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from math import isnan
from typing import Any

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.row_order import require_same_shuffles
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source, batch_of, row_ranges

# A row-major array is turned column-major in tiles of this size, which stay in the cache.
_TILE_CELLS = 2**15


class MatrixTable(Source):
    """Its columns are called `names` if there is one for each, and otherwise x0, x1, ..."""

    name = "the array"
    is_array = True

    def __init__(self, matrix: Any, names: Sequence[str] | None) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise DataError(
                f"X must be a two-dimensional array of numbers, not {matrix.ndim}-dimensional "
                f"{matrix.dtype}. Use a DataFrame for text."
            )
        self.matrix = matrix
        self.in_memory = isinstance(matrix, np.ndarray)
        numbered = [f"x{index}" for index in range(matrix.shape[1])]
        if names is None or len(names) != len(numbered):
            names = numbered
        self._positions = {name: index for index, name in enumerate(names)}
        dtype = pa.from_numpy_dtype(_native(matrix.dtype))
        self.schema = Schema(dict.fromkeys(names, dtype))

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        read = partial(_read_matrix, {name: self._positions[name] for name in columns})
        if self.in_memory:
            parts = [self.matrix[rows] for rows in row_ranges(*self.matrix.shape)]
            return [Piece(partial(read, matrix=part), n_rows=len(part)) for part in parts]
        whole_rows = self.matrix.rechunk({1: -1})
        # Unoptimised, the chunks share their upstream tasks with a y from the same data.
        chunks = whole_rows.to_delayed(optimize_graph=False)[:, 0]
        return [
            Piece(read, (chunk,), None if isnan(length) else length)
            for chunk, length in zip(chunks, whole_rows.chunks[0], strict=True)
        ]

    def may_have_nulls(self, name: str) -> bool:
        return False

    def require_same_order(self, values: Any, role: str) -> None:
        require_same_shuffles(self.matrix, values, role)


def unmasked(values: Any) -> Any:
    """A masked array with NaN or None for its masked values. Anything else is returned as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(
        values.mask, np.array(np.nan if values.dtype.kind in "fiub" else None), values.data
    )


def _read_matrix(positions: dict[str, int], batch_rows: int, matrix: np.ndarray) -> Iterator[Batch]:
    if hasattr(matrix, "todense"):
        raise DataError("X has sparse chunks, which are not supported. Make them dense.")
    matrix = np.asarray(unmasked(matrix))
    for start in range(0, len(matrix), batch_rows):
        columns = _by_column(matrix[start : start + batch_rows])
        arrays = [pa.array(columns[index]) for index in positions.values()]
        yield Batch(batch_of(arrays, list(positions), columns.shape[1]), MatrixTable.name)


def _by_column(rows: np.ndarray) -> np.ndarray:
    dtype = _native(rows.dtype)
    if rows.strides[0] == rows.itemsize and rows.dtype == dtype:
        return rows.T
    columns = np.empty(rows.shape[::-1], dtype)
    step = max(_TILE_CELLS // rows.shape[1], 64)
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = rows[start : start + step].T
    return columns


def _native(dtype: np.dtype) -> np.dtype:
    return np.dtype(float) if dtype.itemsize > 8 else dtype.newbyteorder("=")
