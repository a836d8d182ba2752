"""The compiled loops behind a block's products. Each adds to `out`, or fills it.

Numeric columns are read where they lie, through a `layout`: a row of (address, type, as in
`dense.TYPES`) for each. P is [1, columns - shift], and Z is one factor's indicators.

Loops count from zero over whole arrays. With any other index numba allows for a negative one,
and the loop is not vectorised.
"""

from typing import Any

import numba
import numpy as np
from numba import float32, float64, int32, int64, intp, uint32, uint64

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read
from dlinear.stats.blocks.intrinsics import (
    LANES,
    add_totals,
    lanes_at,
    plus_product,
    pointer,
    prefetch,
    zero_lanes,
)

# Rows at a time: eight columns of a strip fit in the L1 cache, and 300 in the L2 cache.
STRIP = 256
# The same for a product with one vector, where long runs let the processor fetch memory ahead.
RUN = 8192
# Columns at a time, of a cross-product's TILE x TILE sums.
TILE = 4
# The rows of a tile whose sums stay in registers through one sweep.
_SWEPT = 4 if LANES == 8 else 2

_LAYOUT, _VECTOR, _CODES = read(int64, 2), read(float64), read(int32)
_OUT, _OUT_2D, _KEYS = float64[::1], float64[:, ::1], int64[:, ::1]
# One more cache line keeps a buffer's strips from competing for the same cache sets.
STRIP_CELLS = STRIP + 8
_STRIDE = 8 * STRIP_CELLS
ALL_BUT_SIGN = 2**63 - 1
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing


@numba.njit(inline="always")
def _floats(address: int, size: int) -> Floats:
    """Unlike a slice it has no reference count, whose upkeep costs as much as a strip's loop."""
    return numba.carray(pointer(address), size, float64)


@numba.njit(inline="always")
def _subtract(address: int, dtype: Any, shift: float, out: Floats) -> None:
    values = numba.carray(pointer(address), len(out), dtype)
    for row in range(len(out)):
        out[row] = values[row] - shift


@kernel(_LAYOUT, _VECTOR, intp, intp, _OUT)
def _load(layout: Ints, shift: Floats, column: int, start: int, out: Floats) -> None:
    """A column of P from row `start` on."""
    if column == 0:
        for row in range(len(out)):
            out[row] = 1.0
        return
    address, kind, centre = layout[column - 1, 0], layout[column - 1, 1], shift[column - 1]
    if kind == 0:
        _subtract(address + 8 * start, float64, centre, out)
    elif kind == 1:
        _subtract(address + 4 * start, float32, centre, out)
    elif kind == 2:
        _subtract(address + 8 * start, int64, centre, out)
    else:
        _subtract(address + 4 * start, int32, centre, out)


@numba.njit(inline="always")
def _unshifted(layout: Ints, zeros: Floats, column: int, start: int, buffer: Floats) -> Floats:
    """As `_load` with no shift, except that float64 is not copied."""
    address = intp(buffer.ctypes.data)
    if column > 0 and layout[column - 1, 1] == 0:
        address = layout[column - 1, 0] + 8 * start
    else:
        _load(layout, zeros, column, start, buffer)
    return _floats(address, len(buffer))


@kernel(_LAYOUT, _VECTOR, intp, _VECTOR, _OUT_2D)
def fill_dense(layout: Ints, shift: Floats, start: int, scale: Floats, out: Floats) -> None:
    """out = P' from row `start` on, with each row times its `scale` unless that is empty."""
    for column in range(len(out)):
        values = out[column]
        _load(layout, shift, column, start, values)
        for row in range(len(scale)):
            values[row] *= scale[row]


@kernel(_LAYOUT, read(int64), _OUT, _OUT_2D)
def fill_moved(layout: Ints, places: Ints, buffer: Floats, out: Floats) -> None:
    """out[:, places] = the columns, unshifted."""
    zeros = np.zeros(len(layout))
    for column in range(len(layout)):
        moved = out[column]
        for start in range(0, len(places), RUN):
            own = places[start : start + RUN]
            values = _unshifted(layout, zeros, column + 1, start, buffer[: len(own)])
            for row in range(len(own)):
                moved[uint64(own[row])] = values[row]


@numba.njit(inline="always")
def _widened(low: int, high: int, value: float) -> tuple[int, int]:
    """The least and greatest sort key, with one more value. A key is the value's bits, with all
    but the sign flipped if it is negative.

    Floats then sort as integers do. Those comparisons vectorise, and put NaN beyond infinity, so a
    column is finite if its extremes are.
    """
    bits = np.float64(value).view(np.int64)
    key: Any = bits ^ ((bits >> 63) & ALL_BUT_SIGN)
    return min(low, key), max(high, key)


@kernel(_LAYOUT, intp, _OUT, _KEYS)
def widen_extremes(layout: Ints, n_rows: int, buffer: Floats, keys: Ints) -> None:
    """keys: (columns of P, 2), as in `_widened`."""
    zeros = np.zeros(len(layout))
    for column in range(1, len(layout) + 1):
        low, high = keys[column]
        for start in range(0, n_rows, RUN):
            values = _unshifted(layout, zeros, column, start, buffer[: min(RUN, n_rows - start)])
            for row in range(len(values)):
                low, high = _widened(low, high, values[row])
        keys[column] = low, high


@kernel(_LAYOUT, _VECTOR, _VECTOR, _OUT, _OUT)
def add_times(layout: Ints, shift: Floats, vector: Floats, buffer: Floats, out: Floats) -> None:
    """out += P vector, in the columns' order, so that a row is rounded alike wherever it lies."""
    zeros, n_tiled = np.zeros(len(layout)), len(shift) // TILE * TILE
    for start in range(0, len(out), RUN):
        sums = out[start : start + RUN]
        size = len(sums)
        for row in range(size):
            sums[row] += vector[0]
        for j in range(0, n_tiled, TILE):
            x0 = _unshifted(layout, zeros, j + 1, start, buffer[:size])
            x1 = _unshifted(layout, zeros, j + 2, start, buffer[RUN : RUN + size])
            x2 = _unshifted(layout, zeros, j + 3, start, buffer[2 * RUN : 2 * RUN + size])
            x3 = _unshifted(layout, zeros, j + 4, start, buffer[3 * RUN : 3 * RUN + size])
            b0, b1, b2, b3 = vector[j + 1], vector[j + 2], vector[j + 3], vector[j + 4]
            c0, c1, c2, c3 = shift[j], shift[j + 1], shift[j + 2], shift[j + 3]
            for row in range(size):
                total = sums[row] + b0 * (x0[row] - c0) + b1 * (x1[row] - c1)
                sums[row] = total + b2 * (x2[row] - c2) + b3 * (x3[row] - c3)
        for j in range(n_tiled, len(shift)):
            x0, b0, c0 = (
                _unshifted(layout, zeros, j + 1, start, buffer[:size]),
                vector[j + 1],
                shift[j],
            )
            for row in range(size):
                sums[row] += b0 * (x0[row] - c0)


@kernel(float64, float64)
def _difference(a: float, b: float) -> float:
    """Compiled apart, so that a sum that is reordered still takes the shift off first."""
    return a - b


@kernel(_LAYOUT, _VECTOR, _VECTOR, _OUT, _OUT, reorder=True)
def add_transpose_times(
    layout: Ints, shift: Floats, vector: Floats, buffer: Floats, out: Floats
) -> None:
    """out += P' vector."""
    zeros = np.zeros(len(layout))
    for start in range(0, len(vector), RUN):
        values = vector[start : start + RUN]
        for column in range(len(out)):
            x = _unshifted(layout, zeros, column, start, buffer[: len(values)])
            total, centre = 0.0, shift[column - 1] if column else 0.0
            for row in range(len(values)):
                total += values[row] * _difference(x[row], centre)
            out[column] += total


@kernel(_LAYOUT, _VECTOR, _VECTOR, _OUT, _OUT, reorder=True)
def add_squares(layout: Ints, shift: Floats, weight: Floats, buffer: Floats, out: Floats) -> None:
    """out += the diagonal of P' diag(weight) P."""
    for start in range(0, len(weight), RUN):
        weights = weight[start : start + RUN]
        x = buffer[: len(weights)]
        for column in range(len(out)):
            _load(layout, shift, column, start, x)
            total = 0.0
            for row in range(len(weights)):
                total += weights[row] * x[row] * x[row]
            out[column] += total


@numba.njit(inline="always")
def _transpose(rows: np.ndarray, out: np.ndarray) -> None:
    """Sixteen rows at a time, which fill whole cache lines of `out`."""
    for start in range(0, len(rows), 16):
        size = min(16, len(rows) - start)
        for column in range(len(out)):
            for row in range(size):
                out[column, uint64(start + row)] = rows[uint64(start + row), column]


@kernel(read(int32, 2), int32[:, ::1])
def transpose_32(rows: Codes, out: Codes) -> None:
    _transpose(rows, out)


@kernel(read(int64, 2), int64[:, ::1])
def transpose_64(rows: Ints, out: Ints) -> None:
    _transpose(rows, out)


@numba.njit(inline="always")
def _four_at(address: int) -> Any:
    first, second = lanes_at(address), lanes_at(address + _STRIDE)
    return first, second, lanes_at(address + 2 * _STRIDE), lanes_at(address + 3 * _STRIDE)


@numba.njit(inline="always")
def _plus_products(sums: Any, address: int, ys: Any) -> Any:
    x = lanes_at(address)
    first, second = plus_product(sums[0], x, ys[0]), plus_product(sums[1], x, ys[1])
    return first, second, plus_product(sums[2], x, ys[2]), plus_product(sums[3], x, ys[3])


@numba.njit(inline="always")
def _add_tile(left: int, right: int, n_rows: int, out: int, out_stride: int, ahead: int) -> None:
    """out += A'B, for the four strips from the address `left` on, and the four from `right` on.

    Meanwhile it prefetches as many rows from the address `ahead` on.
    """
    for first in range(0, TILE, _SWEPT):
        s0 = s1 = s2 = s3 = (zero_lanes(), zero_lanes(), zero_lanes(), zero_lanes())
        for at in range(0, 8 * n_rows, 8 * LANES):
            prefetch(ahead + at)
            x, ys = left + first * _STRIDE + at, _four_at(right + at)
            s0, s1 = _plus_products(s0, x, ys), _plus_products(s1, x + _STRIDE, ys)
            if _SWEPT == 4:
                s2 = _plus_products(s2, x + 2 * _STRIDE, ys)
                s3 = _plus_products(s3, x + 3 * _STRIDE, ys)
        add_totals(out + first * out_stride, s0)
        add_totals(out + (first + 1) * out_stride, s1)
        if _SWEPT == 4:
            add_totals(out + 2 * out_stride, s2)
            add_totals(out + 3 * out_stride, s3)


@kernel(_LAYOUT, _VECTOR, intp, _VECTOR, _VECTOR, _OUT_2D, _OUT_2D, _OUT, _KEYS, reorder=True)
def add_gram(
    layout: Ints,
    shift: Floats,
    n_rows: int,
    weight: Floats,
    vector: Floats,
    buffer: Floats,
    out: Floats,
    product: Floats,
    keys: Ints,
) -> None:
    """out += P' diag(weight) P, in the tiles on and below the diagonal.

    As it loads a strip, it also adds P' vector to `product`, and does `widen_extremes`.
    An empty `weight` stands for ones, and leaves the product out.

    out, product: padded to whole tiles. buffer: (len(out) + TILE + 1, STRIP_CELLS).
    """
    width, zeros, is_weighted = len(out), np.zeros(len(layout)), len(weight) > 0
    n_tiles, sums = width // TILE * (width // TILE + 1) // 2, intp(out.ctypes.data)
    plain = intp(buffer.ctypes.data)
    weighted, spare = plain + width * _STRIDE, plain + (width + TILE) * _STRIDE
    for start in range(0, n_rows, STRIP):
        size, tile, ahead = min(STRIP, n_rows - start), 0, spare
        if start == 0 or size < STRIP:  # tiles read whole registers, and columns past the last
            buffer[: width + TILE] = 0.0
        weights = _floats(intp(weight.ctypes.data) + 8 * start, size)
        values = _floats(intp(vector.ctypes.data) + 8 * start, size)
        for i in range(0, width, TILE):
            for column in range(i, min(i + TILE, len(layout) + 1)):
                x = _unshifted(layout, zeros, column, start, _floats(spare, size))
                shifted = _floats(plain + column * _STRIDE, size)
                scaled = _floats(weighted + (column - i) * _STRIDE, size)
                centre = shift[column - 1] if column else 0.0
                total, low, high = 0.0, keys[column, 0], keys[column, 1]
                for row in range(size):
                    low, high = _widened(low, high, x[row])
                    shifted[row] = value = _difference(x[row], centre)
                    if is_weighted:
                        scaled[row] = value * weights[row]
                        total += value * values[row]
                product[column] += total
                keys[column, 0], keys[column, 1] = low, high
            left = weighted if is_weighted else plain + i * _STRIDE
            for j in range(i, -1, -TILE):  # the strips that were just loaded come first
                if len(layout):  # the tiles share out the next strip's columns
                    due = uint32(tile * len(layout)) // uint32(n_tiles)
                    ahead = layout[due, 0] + (start + STRIP) * (4 if layout[due, 1] & 1 else 8)
                cell, tile = sums + 8 * (i * width + j), tile + 1
                _add_tile(left, plain + j * _STRIDE, size, cell, 8 * width, ahead)


@kernel(float64[:, :])
def mirror(out: Floats) -> None:
    """Copy the lower triangle to the upper, in bands whose rows stay in the cache."""
    for first in range(0, len(out), 16):
        for row in range(first, len(out)):
            for column in range(first, min(first + 16, row)):
                out[column, row] = out[row, column]


@numba.njit(inline="always")
def _add_four(sums: Floats, at: int, a: float, b: float, c: float, d: float) -> None:
    at0, at1, at2, at3 = (
        uint64(at),
        uint64(at) + uint64(1),
        uint64(at) + uint64(2),
        uint64(at) + uint64(3),
    )
    sums[at0], sums[at1], sums[at2], sums[at3] = (
        sums[at0] + a,
        sums[at1] + b,
        sums[at2] + c,
        sums[at3] + d,
    )


@kernel(_LAYOUT, _VECTOR, _CODES, _VECTOR, _OUT_2D, _OUT_2D)
def add_level_products(
    layout: Ints, shift: Floats, codes: Codes, weight: Floats, buffer: Floats, out: Floats
) -> None:
    """out += Z' diag(weight) P.

    out: padded to whole tiles, whose extra columns get meaningless sums.
    buffer: (TILE + 1, STRIP_CELLS).
    """
    buffer[:TILE] = 0.0
    x0, x1, x2, x3 = buffer[0], buffer[1], buffer[2], buffer[3]
    cells, width, zeros = out.reshape(-1), uint64(out.shape[1]), np.zeros(len(layout))
    spare = intp(buffer.ctypes.data) + TILE * _STRIDE
    for start in range(0, len(codes), STRIP):
        levels, weights = codes[start : start + STRIP], weight[start : start + STRIP]
        for j in range(0, out.shape[1], TILE):
            for column in range(j, min(j + TILE, len(layout) + 1)):
                scaled = _floats(intp(buffer.ctypes.data) + (column - j) * _STRIDE, len(levels))
                x = _unshifted(layout, zeros, column, start, _floats(spare, len(levels)))
                centre = shift[column - 1] if column else 0.0
                for row in range(len(levels)):
                    scaled[row] = (x[row] - centre) * weights[row]
            for row in range(len(levels)):
                at = uint64(uint32(levels[row])) * width + uint64(j)
                _add_four(cells, at, x0[row], x1[row], x2[row], x3[row])


@kernel(_LAYOUT, _VECTOR, int32[::1], uint64[:, ::1], int64[::1], _OUT)
def find_distinct_rows(
    layout: Ints, weight: Floats, slots: Codes, keys: np.ndarray, firsts: Ints, out: Floats
) -> int:
    """Find the distinct rows of the columns, by hashing their bits with linear probing.

    slots: the empty hash table, of zeros. Its length is a power of two above that of `firsts`.
    keys: (distinct rows, columns), to hold each one's bits side by side.
    Gives the number of distinct rows, with where each first occurs in `firsts` and its weight added
    to `out`; or -1 if there are more than those hold.
    """
    n_found, width, mask = 0, len(layout), uint64(len(slots) - 1)
    zeros, strip, digests = np.zeros(width), np.empty((width, STRIP_CELLS)), np.empty(STRIP, uint64)
    bits = strip.view(np.uint64)
    for start in range(0, len(weight), STRIP):
        weights = weight[start : start + STRIP]
        digests[:] = 0
        for column in range(width):
            _load(layout, zeros, column + 1, start, strip[column][: len(weights)])
            own = bits[column]
            for row in range(len(weights)):
                digest = digests[row] ^ own[row]
                digests[row] = (digest ^ (digest >> uint64(32))) * _GOLDEN_RATIO
        for row in range(len(weights)):
            slot = (digests[row] >> uint64(32)) & mask
            while slots[slot]:
                found, difference = uint32(slots[slot] - 1), uint64(0)
                for column in range(width):
                    difference |= bits[column, row] ^ keys[found, column]
                if not difference:
                    break
                slot = (slot + uint64(1)) & mask
            if not slots[slot]:
                if n_found == len(firsts):
                    return -1
                firsts[n_found] = start + row
                for column in range(width):
                    keys[n_found, column] = bits[column, row]
                slots[slot] = n_found = n_found + 1
            out[uint32(slots[slot] - 1)] += weights[row]
    return n_found
