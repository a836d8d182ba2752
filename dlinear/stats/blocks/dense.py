"""The part of a block that holds the intercept and the numeric columns, without copying them.

Products with one vector, and narrow cross-products, are compiled kernels. The others copy strips
of the part for BLAS.
"""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, groupby
from math import ceil
from operator import attrgetter
from typing import Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats
from dlinear.stats.blocks.compiled import kernels
from dlinear.stats.blocks.part import BlockPart

# What the kernels read in place.
TYPES = {np.dtype(name): kind for kind, name in enumerate(["f8", "f4", "i8", "i4"])}
_ITEM_BYTES = np.array([dtype.itemsize for dtype in TYPES])

# From this many columns on, BLAS gains more on a cross-product than its copy costs.
WIDE = 320
# A strip for BLAS stays in the L2 cache.
_STRIP_CELLS = 2**16
# For a cross-product it has this many rows, since each one is added to a whole matrix.
_GRAM_STRIP_ROWS = 768
_CACHE_LINE_CELLS = 8
_NOTHING = np.empty(0)

_thread = threading.local()


@dataclass(frozen=True)
class DenseColumns(BlockPart):
    """P = [1, columns - shift]. The shift is near the columns' means, so that sums keep digits.

    arrays: the columns, unshifted. Each is (n_rows,), contiguous, and of one of `TYPES`.
    """

    arrays: tuple[np.ndarray, ...]
    n_rows: int
    shift: Floats

    def __post_init__(self) -> None:
        if len(self.shift) != len(self.arrays):  # the kernels check no index
            raise ValueError(f"There are {len(self.shift)} shifts for {len(self.arrays)} columns.")
        vars(self)["width"] = 1 + len(self.arrays)

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], n_rows: int, shift: Floats | None = None) -> Self:
        """Only arrays that the kernels cannot read as they are get copied."""
        shift = np.zeros(len(arrays)) if shift is None else floats(shift)
        return cls(tuple(map(_readable, arrays)), n_rows, shift)

    @classmethod
    def of_rows(cls, matrix: np.ndarray) -> Self:
        """From a row-major matrix, with one copy and next to no Python for each column."""
        rows = _readable(matrix)
        columns, bits = np.empty(rows.shape[::-1], rows.dtype), f"i{rows.itemsize}"
        transpose = kernels().transpose_32 if rows.itemsize == 4 else kernels().transpose_64
        transpose(rows.view(bits), columns.view(bits))
        return cls._of_matrices([columns], len(matrix), np.zeros(len(columns)))

    @classmethod
    def _of_matrices(cls, matrices: Sequence[np.ndarray], n_rows: int, shift: Floats) -> Self:
        """Each matrix is contiguous, and has one of the columns in each of its rows."""
        layout = [np.empty((0, 2), np.int64)]
        for each in matrices:
            addresses = each.ctypes.data + each.itemsize * n_rows * np.arange(len(each))
            layout.append(np.column_stack([addresses, np.full(len(each), TYPES[each.dtype])]))
        return cls._laid_out(tuple(chain(*matrices)), n_rows, shift, np.concatenate(layout))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        arrays = map(np.concatenate, zip(*(part.arrays for part in parts), strict=True))
        return cls(tuple(arrays), sum(part.n_rows for part in parts), parts[-1].shift)

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        # The addresses in `_layout` mean nothing in another process. And to unpickle a column
        # takes about as long as a product with it, so neighbours of one type go together.
        matrices = [np.array(list(run)) for _, run in groupby(self.arrays, attrgetter("dtype"))]
        return self._of_matrices, (matrices, self.n_rows, self.shift)

    @cached_property
    def _layout(self) -> Ints:
        if any(each.shape != (self.n_rows,) or not each.flags.forc for each in self.arrays):
            raise ValueError(f"Each column must be {self.n_rows} contiguous values.")
        layout = [(each.ctypes.data, TYPES[each.dtype]) for each in self.arrays]
        return np.array(layout, np.int64).reshape(-1, 2)

    @property
    def n_bytes(self) -> int:
        return sum(each.nbytes for each in self.arrays)

    @cached_property
    def extremes(self) -> Floats:
        """(2, columns): the least and greatest values. Both are finite only if all values are."""
        keys = _no_extremes(self.width)
        kernels().widen_extremes(self._layout, self.n_rows, _buffer().ravel(), keys)
        return _from_keys(keys)

    def take(self, rows: Ints | slice) -> Self:
        if not isinstance(rows, slice):
            return type(self)(tuple([x.take(rows) for x in self.arrays]), len(rows), self.shift)
        chosen = range(self.n_rows)[rows]
        if chosen.step != 1:
            return self.take(np.array(chosen, np.int64))
        layout = self._layout.copy()
        layout[:, 0] += chosen.start * _ITEM_BYTES[layout[:, 1]]
        arrays = tuple([each[rows] for each in self.arrays])
        return self._laid_out(arrays, len(chosen), self.shift, layout)

    def reordered(self, order: Ints) -> Self:
        """It reads memory in order, which is far quicker than `take`."""
        places, moved = np.empty_like(order), np.empty((len(self.arrays), self.n_rows))
        places[order] = np.arange(self.n_rows)
        kernels().fill_moved(self._layout, places, _buffer().ravel(), moved)
        return type(self)(tuple(moved), self.n_rows, self.shift)

    def with_column(self, values: np.ndarray, shift: float) -> Self:
        return self.beside(self.of([values], self.n_rows, np.array([shift])))

    def beside(self, other: Self) -> Self:
        arrays, layout = self.arrays + other.arrays, np.concatenate([self._layout, other._layout])
        return self._laid_out(arrays, self.n_rows, np.append(self.shift, other.shift), layout)

    def shifted_to(self, shift: Floats) -> Self:
        return self._laid_out(self.arrays, self.n_rows, floats(shift), self._layout)

    @classmethod
    def _laid_out(
        cls, arrays: tuple[np.ndarray, ...], n_rows: int, shift: Floats, layout: Ints
    ) -> Self:
        """Asking NumPy for an address takes longer than a kernel takes on 1,000 rows."""
        columns = cls(arrays, n_rows, shift)
        vars(columns)["_layout"] = layout
        return columns

    def to_matrix(self, scale: Floats = _NOTHING) -> Floats:
        """A column-major copy of P, with each row times its `scale`."""
        columns = np.empty((self.width, self.n_rows))
        kernels().fill_dense(self._layout, self.shift, 0, scale, columns)
        return columns.T

    def times_vector(self, vector: Floats) -> Floats:
        product = np.zeros(self.n_rows)
        kernels().add_times(self._layout, self.shift, floats(vector), _buffer().ravel(), product)
        return product

    def times(self, coefficients: Floats) -> Floats:
        if coefficients.shape[1] == 1:
            return self.times_vector(coefficients[:, 0])[:, None]
        product = np.empty((self.n_rows, coefficients.shape[1]))
        for rows, strip in self._strips(self._cells_for(coefficients.shape[1])):
            np.matmul(strip.T, coefficients, out=product[rows])
        return product

    def transpose_times(self, values: Floats) -> Floats:
        product = np.zeros((self.width, values.shape[1]))
        if values.shape[1] == 1:
            buffer = _buffer().ravel()
            kernels().add_transpose_times(
                self._layout, self.shift, values[:, 0], buffer, product[:, 0]
            )
            return product
        for rows, strip in self._strips(self._cells_for(values.shape[1])):
            product += strip @ values[rows]
        return product

    def gram(self, diagonal: Floats) -> Floats:
        if (diagonal == 1).all():
            diagonal = _NOTHING
        if self.width < WIDE:
            return self._narrow_gram(diagonal, diagonal)[0]
        if (diagonal < 0).any():
            positive, negative = np.maximum(diagonal, 0), np.maximum(-diagonal, 0)
            return self.gram(positive) - self.gram(negative)
        # With square roots on both sides, BLAS computes one triangle: half the work.
        strips = self._strips(_GRAM_STRIP_ROWS * self.width, np.sqrt(diagonal))
        return _sum_of_squares((strip for _, strip in strips), self.width)

    def squares(self, diagonal: Floats) -> Floats:
        squares = np.zeros(self.width)
        kernels().add_squares(self._layout, self.shift, diagonal, _buffer().ravel(), squares)
        return squares

    def gram_and_product(self, diagonal: Floats, vector: Floats) -> tuple[Floats, Floats]:
        """`gram`, and P' vector."""
        if self.width < WIDE:
            return self._narrow_gram(diagonal, vector)
        return self.gram(diagonal), self.transpose_times(vector[:, None])[:, 0]

    def _narrow_gram(self, diagonal: Floats, vector: Floats) -> tuple[Floats, Floats]:
        """It also finds the extremes, which here cost next to nothing."""
        width, padded = self.width, self.width + -self.width % kernels().TILE
        sums, product, keys = np.zeros((padded, padded)), np.zeros(padded), _no_extremes(width)
        kernels().add_gram(
            self._layout, self.shift, self.n_rows, diagonal, vector, _buffer(), sums, product, keys
        )
        kernels().mirror(sums)
        vars(self)["extremes"] = _from_keys(keys)
        return np.ascontiguousarray(sums[:width, :width]), product[:width]

    def by_level(self, codes: Codes, n_levels: int, diagonal: Floats) -> Floats:
        """Z'DP, where Z is the indicators of `codes`."""
        sums = np.zeros((n_levels, self.width + -self.width % kernels().TILE))
        kernels().add_level_products(self._layout, self.shift, codes, diagonal, _buffer(), sums)
        return np.ascontiguousarray(sums[:, : self.width])

    def pair_grams(self, weight: Floats, scales: Floats) -> Floats:
        """P' diag(weight scales[a] scales[b]) P for every a and b: (k, n) to (k, width, k, width).

        They are the blocks of one large cross-product, which suits BLAS.
        """
        size = len(scales) * self.width
        dense, step = self.to_matrix(np.sqrt(weight)).T, _GRAM_STRIP_ROWS
        runs = (slice(start, start + step) for start in range(0, self.n_rows, step))
        sums = _sum_of_squares((scales[:, None, rows] * dense[:, rows] for rows in runs), size)
        return sums.reshape(len(scales), self.width, len(scales), self.width)

    def distinct_rows(self, weight: Floats, most: int) -> tuple[Ints, Floats] | None:
        """The first of each set of equal rows, and the set's weight; or None if over `most`."""
        most = min(most, self.n_rows)
        slots = np.zeros(2 ** (most.bit_length() + 1), np.int32)
        keys = np.empty((most, len(self.arrays)), np.uint64)
        firsts, total = np.empty(most, np.int64), np.zeros(most)
        count = kernels().find_distinct_rows(self._layout, weight, slots, keys, firsts, total)
        return None if count < 0 else (firsts[:count], total[:count].copy())

    def _cells_for(self, n_vectors: int) -> int:
        """A strip costs a sweep over a matrix of (width, vectors), so it needs enough rows."""
        return max(_STRIP_CELLS, self.width * min(8 * n_vectors, _GRAM_STRIP_ROWS))

    def _strips(self, n_cells: int, scale: Floats = _NOTHING) -> Iterator[tuple[slice, Floats]]:
        """Some rows, and P' on them with each times its `scale`. A strip overwrites the last."""
        n_strips = ceil(self.n_rows / max(n_cells // self.width, 128))
        step = ceil(self.n_rows / n_strips) if n_strips else 1
        cells = np.empty(self.width * step)
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            strip = cells[: self.width * (rows.stop - start)].reshape(self.width, -1)
            kernels().fill_dense(self._layout, self.shift, start, scale[rows], strip)
            yield rows, strip


def _sum_of_squares(strips: Iterable[Floats], size: int) -> Floats:
    """The sum of S S' over strips S of (size, any), by BLAS's symmetric update in place.

    NumPy's product makes and mirrors a new matrix each time, and `scipy.linalg.blas` holds the GIL.
    """
    total, one = np.zeros((size, size)), ctypes.byref(ctypes.c_double(1))
    for strip in strips:
        strip = np.ascontiguousarray(strip, float).reshape(size, -1)
        n, k = (ctypes.byref(ctypes.c_int(length)) for length in strip.shape)
        # Fortran sees each matrix transposed, so its lower triangle is the upper one here.
        _dsyrk()(b"L", b"T", n, k, one, strip.ctypes.data, k, one, total.ctypes.data, n)
    kernels().mirror(total.T)
    return total


@cache
def _dsyrk() -> Callable[..., None]:
    from numba.extending import get_cython_function_address  # slow to import

    address = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)


def _readable(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, _readable_type(values.dtype))


@cache
def _readable_type(dtype: np.dtype) -> np.dtype:
    """Itself, or the narrowest of `TYPES` that holds its values."""
    wider = (each for each in ("i4", "f4") if np.can_cast(dtype, each))
    return dtype if dtype in TYPES else np.dtype(next(wider, float))


def _no_extremes(width: int) -> Ints:
    return np.array([[1, -1]]).repeat(width, axis=0) * kernels().ALL_BUT_SIGN


def _from_keys(keys: Ints) -> Floats:
    return (keys ^ ((keys >> 63) & kernels().ALL_BUT_SIGN)).view(float)[1:].T


def _buffer() -> Floats:
    """This thread's scratch. Strips begin on cache lines."""
    if not hasattr(_thread, "buffer"):
        shape = WIDE + 2 * kernels().TILE, kernels().STRIP_CELLS
        cells = np.empty(shape[0] * shape[1] + _CACHE_LINE_CELLS)
        first = -cells.ctypes.data // cells.itemsize % _CACHE_LINE_CELLS
        _thread.buffer = cells[first : first + shape[0] * shape[1]].reshape(shape)
    return _thread.buffer
