"""NumPy arrays, SciPy's sparse matrices, and Dask arrays of either, as sources."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count
from math import isnan
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, issparse

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.row_order import require_same_shuffles
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source, batch_of, row_ranges
from dlinear.sources.vectors import VectorShape, from_sparse
from dlinear.stats.arrays import floats

# A row-major array is turned column-major in tiles of this size, which stay in the cache.
_TILE_CELLS = 2**15
# The one column of a `SparseMatrixTable`. Its terms are x0, x1, ...
SPARSE_COLUMN = "x"
# What a row of a Dask array of sparse chunks is taken to store.
_USUAL_STORED = 100
# With fewer columns, a sparse chunk that is taken for a dense one costs little more.
_WIDE = 1024


class _Matrix(Source):
    name = "the array"
    is_array = True

    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            raise DataError(
                f"X must be a two-dimensional array of numbers, not {matrix.ndim}-dimensional "
                f"{matrix.dtype}. Use a DataFrame for text."
            )
        self.matrix = matrix
        self.in_memory = not dask.is_dask_collection(matrix)

    def _pieces(self, read: Callable[..., Iterator[Batch]], width: int) -> list[Piece]:
        if self.in_memory:
            parts = [self.matrix[rows] for rows in row_ranges(self.matrix.shape[0], width)]
            return [Piece(partial(read, matrix=part), n_rows=part.shape[0]) for part in parts]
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


class MatrixTable(_Matrix):
    """Its columns are called `names` if there is one for each, and otherwise x0, x1, ..."""

    def __init__(self, matrix: Any, names: Sequence[str] | None) -> None:
        super().__init__(matrix)
        numbered = [f"x{index}" for index in range(matrix.shape[1])]
        if names is None or len(names) != len(numbered):
            names = numbered
        self._positions = {name: index for index, name in enumerate(names)}
        dtype = pa.from_numpy_dtype(_native(matrix.dtype))
        self.schema = Schema(dict.fromkeys(names, dtype))

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        read = partial(_read_matrix, {name: self._positions[name] for name in columns})
        return self._pieces(read, self.matrix.shape[1])


class SparseMatrixTable(_Matrix):
    """Its rows are the sparse vectors of one column."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix)
        n_rows, size = matrix.shape
        n_stored = matrix.nnz / max(n_rows, 1) if issparse(matrix) else min(size, _USUAL_STORED)
        types = {SPARSE_COLUMN: from_sparse(csr_array((0, 1))).type}
        self.schema = Schema(types, vectors={SPARSE_COLUMN: VectorShape(size, n_stored, True)})

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        width = round(self.schema.n_stored([SPARSE_COLUMN]))
        return self._pieces(partial(_read_sparse, columns), width)


def by_column(source: Source, names: Sequence[str] | None) -> Source:
    """A sparse matrix as a table of its columns, for a model that names them."""
    return MatrixTable(source.matrix, names) if isinstance(source, SparseMatrixTable) else source


def by_its_chunks(source: Source) -> Source:
    """A wide Dask array as sparse vectors, if its first chunk is sparse. One that `map_partitions`
    made says that it is dense whatever it holds."""
    if not isinstance(source, MatrixTable) or source.in_memory or source.matrix.shape[1] < _WIDE:
        return source
    chunk = source.matrix.to_delayed().flat[0]
    return as_one_column(source) if dask.delayed(is_sparse)(chunk).compute() else source


def as_one_column(source: Source) -> Source:
    """An array as sparse vectors, for a model that was fitted on such."""
    return SparseMatrixTable(source.matrix) if isinstance(source, MatrixTable) else source


def width_of(source: Source) -> int | None:
    """None unless it is an array."""
    return source.matrix.shape[1] if isinstance(source, _Matrix) else None


def is_sparse(chunk: Any) -> bool:
    """Whether it is a matrix of SciPy's, or of the package `sparse`."""
    return hasattr(chunk, "tocsr")


def unmasked(values: Any) -> Any:
    """A masked array with NaN or None for its masked values. Anything else is returned as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    return np.where(
        values.mask, np.array(np.nan if values.dtype.kind in "fiub" else None), values.data
    )


def _read_matrix(positions: dict[str, int], batch_rows: int, matrix: Any) -> Iterator[Batch]:
    names = list(positions)
    if is_sparse(matrix):  # only the columns that are named are filled in, a batch at a time
        matrix = matrix.tocsr()[:, list(positions.values())]
        positions = dict(zip(names, count()))
    for start in range(0, matrix.shape[0], batch_rows):
        rows = matrix[start : start + batch_rows]
        columns = _by_column(rows.toarray() if is_sparse(rows) else np.asarray(unmasked(rows)))
        arrays = [pa.array(columns[index]) for index in positions.values()]
        yield Batch(batch_of(arrays, names, columns.shape[1]), _Matrix.name)


def _read_sparse(columns: Sequence[str], batch_rows: int, matrix: Any) -> Iterator[Batch]:
    rows = from_sparse(matrix if is_sparse(matrix) else csr_array(floats(unmasked(matrix))))
    table = batch_of([rows] * len(columns), columns, len(rows))
    for start in range(0, len(table), batch_rows):
        yield Batch(table[start : start + batch_rows], _Matrix.name)


def _by_column(rows: np.ndarray) -> np.ndarray:
    dtype = _native(rows.dtype)
    if rows.strides[0] == rows.itemsize and rows.dtype == dtype:
        return rows.T
    columns = np.empty(rows.shape[::-1], dtype)
    step = max(_TILE_CELLS // max(rows.shape[1], 1), 64)
    for start in range(0, len(rows), step):
        columns[:, start : start + step] = rows[start : start + step].T
    return columns


def _native(dtype: np.dtype) -> np.dtype:
    return np.dtype(float) if dtype.itemsize > 8 else dtype.newbyteorder("=")
