"""The numeric columns of a block, left where they lie, and products with D = [1, columns - shift].

Products with one vector, and narrow cross-products, are compiled kernels. The others copy strips
of D for BLAS.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.blas import sum_of_squares
from dlinear.stats.blocks.compiled import kernels

# What the kernels read in place.
TYPES = {np.dtype(name): kind for kind, name in enumerate(["f8", "f4", "i8", "i4"])}
_ITEM_BYTES = np.array([dtype.itemsize for dtype in TYPES])

# From this many columns on, BLAS gains more on a cross-product than its copy costs.
_WIDE = 320
# A strip for BLAS stays in the L2 cache.
_STRIP_CELLS = 2**16
# For a cross-product it has this many rows, since each one is added to a whole matrix.
_GRAM_STRIP_ROWS = 768
_CACHE_LINE_CELLS = 8
_NOTHING = np.empty(0)

_thread = threading.local()


@dataclass(frozen=True)
class Columns:
    """arrays: each (n_rows,), contiguous, and of one of `TYPES`."""

    arrays: tuple[np.ndarray, ...]
    n_rows: int

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], n_rows: int) -> Self:
        """Only arrays that the kernels cannot read as they are get copied."""
        return cls(tuple(map(_readable, arrays)), n_rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.arrays, self.n_rows)  # addresses must not travel

    @cached_property
    def _layout(self) -> Ints:
        if any(each.shape != (self.n_rows,) or not each.flags.forc for each in self.arrays):
            raise ValueError(f"Each column must be {self.n_rows} contiguous values.")
        layout = [(each.ctypes.data, TYPES[each.dtype]) for each in self.arrays]
        return np.array(layout, np.int64).reshape(-1, 2)

    @property
    def width(self) -> int:
        """Of D."""
        return 1 + len(self.arrays)

    @cached_property
    def extremes(self) -> Floats:
        """(2, columns): the least and greatest values. Both are finite only if all values are."""
        keys = _no_extremes(self.width)
        kernels().widen_extremes(self._layout, self.n_rows, _buffer().ravel(), keys)
        return _from_keys(keys)

    def take(self, rows: Ints | slice) -> Self:
        if not isinstance(rows, slice):
            return type(self)(tuple(each.take(rows) for each in self.arrays), len(rows))
        chosen = range(self.n_rows)[rows]
        if chosen.step != 1:
            return self.take(np.array(chosen, np.int64))
        layout = self._layout.copy()
        layout[:, 0] += chosen.start * _ITEM_BYTES[layout[:, 1]]
        return self._laid_out(tuple([each[rows] for each in self.arrays]), len(chosen), layout)

    def reordered(self, order: Ints) -> Self:
        """As `take` for a permutation, but it reads memory in order, which is far quicker."""
        places, moved = np.empty_like(order), np.empty((len(self.arrays), self.n_rows))
        places[order] = np.arange(self.n_rows)
        kernels().fill_moved(self._layout, places, _buffer().ravel(), moved)
        return type(self)(tuple(moved), self.n_rows)

    def with_column(self, values: np.ndarray) -> Self:
        extra = self.of([values], self.n_rows)
        layout = np.concatenate([self._layout, extra._layout])
        return self._laid_out(self.arrays + extra.arrays, self.n_rows, layout)

    @classmethod
    def _laid_out(cls, arrays: tuple[np.ndarray, ...], n_rows: int, layout: Ints) -> Self:
        """Asking NumPy for an address takes longer than a kernel takes on 1,000 rows."""
        columns = cls(arrays, n_rows)
        vars(columns)["_layout"] = layout
        return columns

    def dense(self, shift: Floats, scale: Floats = _NOTHING) -> Floats:
        """A column-major copy of D, with each row times its `scale`."""
        transposed = np.empty((self.width, self.n_rows))
        kernels().fill_dense(self._layout, shift, 0, scale, transposed)
        return transposed.T

    def times_vector(self, shift: Floats, vector: Floats) -> Floats:
        product = np.zeros(self.n_rows)
        kernels().add_times(self._layout, shift, floats(vector), _buffer().ravel(), product)
        return product

    def times(self, shift: Floats, matrix: Floats) -> Floats:
        if matrix.shape[1] == 1:
            return self.times_vector(shift, matrix[:, 0])[:, None]
        product = np.empty((self.n_rows, matrix.shape[1]))
        for rows, strip in self._strips(shift):
            np.matmul(strip.T, matrix, out=product[rows])
        return product

    def transpose_times(self, shift: Floats, values: Floats) -> Floats:
        product = np.zeros((self.width, values.shape[1]))
        if values.shape[1] == 1:
            buffer = _buffer().ravel()
            kernels().add_transpose_times(self._layout, shift, values[:, 0], buffer, product[:, 0])
            return product
        for rows, strip in self._strips(shift):
            product += strip @ values[rows]
        return product

    def gram(self, shift: Floats, weight: Floats) -> Floats:
        """D' diag(weight) D."""
        if (weight == 1).all():
            weight = _NOTHING
        if self.width < _WIDE:
            return self._narrow_gram(shift, weight, weight)[0]
        if (weight < 0).any():
            positive, negative = np.maximum(weight, 0), np.maximum(-weight, 0)
            return self.gram(shift, positive) - self.gram(shift, negative)
        # With square roots on both sides, BLAS computes one triangle: half the work.
        strips = self._strips(shift, _GRAM_STRIP_ROWS * self.width, np.sqrt(weight))
        return sum_of_squares((strip for _, strip in strips), self.width)

    def gram_and_product(
        self, shift: Floats, weight: Floats, vector: Floats
    ) -> tuple[Floats, Floats]:
        """`gram`, and D' vector."""
        if self.width < _WIDE:
            return self._narrow_gram(shift, weight, vector)
        return self.gram(shift, weight), self.transpose_times(shift, vector[:, None])[:, 0]

    def _narrow_gram(self, shift: Floats, weight: Floats, vector: Floats) -> tuple[Floats, Floats]:
        """It also finds the extremes, which here cost next to nothing."""
        width, padded = self.width, self.width + -self.width % kernels().TILE
        sums, product, keys = np.zeros((padded, padded)), np.zeros(padded), _no_extremes(width)
        kernels().add_gram(
            self._layout, shift, self.n_rows, weight, vector, _buffer(), sums, product, keys
        )
        kernels().mirror(sums)
        vars(self)["extremes"] = _from_keys(keys)
        return np.ascontiguousarray(sums[:width, :width]), product[:width]

    def by_level(self, shift: Floats, codes: Codes, n_levels: int, weight: Floats) -> Floats:
        """Z' diag(weight) D, where Z is the indicators of `codes`."""
        sums = np.zeros((n_levels, self.width + -self.width % kernels().TILE))
        kernels().add_level_products(self._layout, shift, codes, weight, _buffer(), sums)
        return np.ascontiguousarray(sums[:, : self.width])

    def pair_grams(self, shift: Floats, weight: Floats, scales: Floats) -> Floats:
        """D' diag(weight scales[a] scales[b]) D for every a and b: (k, n) to (k, width, k, width).

        They are the blocks of one large cross-product, which suits BLAS.
        """
        size = len(scales) * self.width
        dense, step = self.dense(shift, np.sqrt(weight)).T, _GRAM_STRIP_ROWS
        runs = (slice(start, start + step) for start in range(0, self.n_rows, step))
        sums = sum_of_squares((scales[:, None, rows] * dense[:, rows] for rows in runs), size)
        return sums.reshape(len(scales), self.width, len(scales), self.width)

    def groups(self, weight: Floats, most: int) -> tuple[Ints, Floats] | None:
        """The first of each set of equal rows, and the set's weight; or None if over `most`."""
        most = min(most, self.n_rows)
        slots = np.zeros(2 ** (most.bit_length() + 1), np.int32)
        keys = np.empty((most, len(self.arrays)), np.uint64)
        firsts, total = np.empty(most, np.int64), np.zeros(most)
        count = kernels().group_rows(self._layout, weight, slots, keys, firsts, total)
        return None if count < 0 else (firsts[:count], total[:count].copy())

    def _strips(
        self, shift: Floats, n_cells: int = _STRIP_CELLS, scale: Floats = _NOTHING
    ) -> Iterator[tuple[slice, Floats]]:
        """Some rows, and D' on them with each times its `scale`. A strip overwrites the last."""
        n_strips = ceil(self.n_rows / max(n_cells // self.width, 128))
        step = ceil(self.n_rows / n_strips) if n_strips else 1
        cells = np.empty(self.width * step)
        for start in range(0, self.n_rows, step):
            rows = slice(start, min(start + step, self.n_rows))
            strip = cells[: self.width * (rows.stop - start)].reshape(self.width, -1)
            kernels().fill_dense(self._layout, shift, start, scale[rows], strip)
            yield rows, strip


def floats(values: np.ndarray) -> Floats:
    """As the kernels take them."""
    return np.ascontiguousarray(values, float)


def _readable(values: np.ndarray) -> np.ndarray:
    if values.dtype in TYPES:
        return np.ascontiguousarray(values)
    return values.astype(np.int32 if np.can_cast(values.dtype, np.int32) else float)


def _no_extremes(width: int) -> Ints:
    return np.array([[1, -1]]).repeat(width, axis=0) * kernels().ALL_BUT_SIGN


def _from_keys(keys: Ints) -> Floats:
    return (keys ^ ((keys >> 63) & kernels().ALL_BUT_SIGN)).view(float)[1:].T


def _buffer() -> Floats:
    """This thread's scratch. Strips begin on cache lines."""
    if not hasattr(_thread, "buffer"):
        shape = _WIDE + 2 * kernels().TILE, kernels().STRIP_CELLS
        cells = np.empty(shape[0] * shape[1] + _CACHE_LINE_CELLS)
        first = -cells.ctypes.data // cells.itemsize % _CACHE_LINE_CELLS
        _thread.buffer = cells[first : first + shape[0] * shape[1]].reshape(shape)
    return _thread.buffer
