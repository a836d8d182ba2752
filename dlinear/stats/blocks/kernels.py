"""The compiled loops behind a block's products. Each adds to `out`, or fills it.

Numeric columns are read where they lie, through a `layout`: a row of (address, type, as in
`columns.TYPES`) for each. D is [1, columns - shift], and Z is one factor's indicators.

Loops count from zero over whole arrays. With any other index numba allows for a negative one,
and the loop is not vectorised.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import boolean, float32, float64, int32, int64, intp, uint32, uint64
from numba.extending import intrinsic

from dlinear.stats.arrays import Bools, Codes, Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read

# Rows at a time: eight columns of a strip fit in the L1 cache, and 160 in the L2 cache.
STRIP = 256
# The same for a product with one vector, where long runs let the processor fetch memory ahead.
RUN = 8192
# Columns at a time: the TILE x TILE sums of a cross-product stay in registers.
TILE = 4

_LAYOUT, _VECTOR, _CODES = read(int64, 2), read(float64), read(int32)
_OUT, _OUT_2D = float64[::1], float64[:, ::1]
_LINE_ROWS = 8  # of float64, in a cache line
_LINES = STRIP // _LINE_ROWS
ALL_BUT_SIGN = 2**63 - 1
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing


@intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


@intrinsic
def _prefetch(_context: Any, address: Any) -> Any:
    """Start to bring a line into the cache. It is a hint, so any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, flag = context.get_value_type(numba.types.voidptr), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        to_read, to_keep, as_data = flag(0), flag(3), flag(1)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), to_read, to_keep, as_data])

    return numba.void(address), generate


@numba.njit(inline="always")
def _prefetch_part(layout: Ints, start: int, part: int, n_lines: int) -> None:
    """Of the strip from row `start` on, taken column by column, the `part`th run of `n_lines`."""
    for line in range(part * n_lines, min((part + 1) * n_lines, len(layout) * _LINES)):
        column, row = uint32(line) // _LINES, start + uint32(line) % _LINES * _LINE_ROWS
        _prefetch(layout[column, 0] + row * (4 if layout[column, 1] & 1 else 8))


@numba.njit(inline="always")
def _subtract(address: int, dtype: Any, shift: float, out: Floats) -> None:
    values = numba.carray(_pointer(address), len(out), dtype)
    for row in range(len(out)):
        out[row] = values[row] - shift


@kernel(_LAYOUT, _VECTOR, intp, intp, _OUT)
def _load(layout: Ints, shift: Floats, column: int, start: int, out: Floats) -> None:
    """A column of D from row `start` on. Columns past the last are zero."""
    if not 0 < column <= len(layout):
        for row in range(len(out)):
            out[row] = column == 0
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
    return numba.carray(_pointer(address), len(buffer), float64)


@kernel(_LAYOUT, _VECTOR, intp, _VECTOR, _OUT_2D)
def fill_dense(layout: Ints, shift: Floats, start: int, scale: Floats, out: Floats) -> None:
    """out = D' from row `start` on, with each row times its `scale` unless that is empty."""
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


@kernel(_VECTOR, intp, int64[:, ::1])
def _widen(values: Floats, column: int, keys: Ints) -> None:
    """Take the values into a column's least and greatest sort key: its bits, with all but the
    sign flipped if it is negative.

    Floats then sort as integers do. Those comparisons vectorise, and put NaN beyond infinity, so a
    column is finite if its extremes are.
    """
    bits, low, high = values.view(np.int64), keys[0, column], keys[1, column]
    for row in range(len(bits)):
        key = bits[row] ^ ((bits[row] >> 63) & ALL_BUT_SIGN)
        low, high = min(low, key), max(high, key)
    keys[0, column], keys[1, column] = low, high


@kernel(_LAYOUT, intp, _OUT, int64[:, ::1])
def widen_extremes(layout: Ints, n_rows: int, buffer: Floats, keys: Ints) -> None:
    """keys: (2, columns), as in `_widen`."""
    zeros = np.zeros(len(layout))
    for column in range(len(layout)):
        for start in range(0, n_rows, RUN):
            run = buffer[: min(RUN, n_rows - start)]
            _widen(_unshifted(layout, zeros, column + 1, start, run), column, keys)


@kernel(_LAYOUT, _VECTOR, _VECTOR, _OUT, _OUT)
def add_times(layout: Ints, shift: Floats, vector: Floats, buffer: Floats, out: Floats) -> None:
    """out += D vector, in the columns' order, so that a row is rounded alike wherever it lies."""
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
    """out += D' vector."""
    zeros = np.zeros(len(layout))
    for start in range(0, len(vector), RUN):
        values = vector[start : start + RUN]
        for column in range(len(out)):
            x = _unshifted(layout, zeros, column, start, buffer[: len(values)])
            total, centre = 0.0, shift[column - 1] if column else 0.0
            for row in range(len(values)):
                total += values[row] * _difference(x[row], centre)
            out[column] += total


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


@kernel(_LAYOUT, _VECTOR, _VECTOR, _VECTOR, _OUT_2D, _OUT_2D, _OUT, int64[:, ::1], reorder=True)
def add_gram(
    layout: Ints,
    shift: Floats,
    weight: Floats,
    vector: Floats,
    buffer: Floats,
    out: Floats,
    product: Floats,
    keys: Ints,
) -> None:
    """out += D' diag(weight) D, in the tiles on and below the diagonal.

    While a strip is in the cache, it also adds D' vector to `product`, and does `widen_extremes`.
    An empty `vector`, or `keys`, leaves that out.

    out, product: padded to whole tiles. buffer: (len(out) + TILE, STRIP or more).
    """
    width, zeros = len(out), np.zeros(len(layout))
    n_tiles = (width // TILE) * (width // TILE + 1) // 2
    lines_per_tile = len(layout) * _LINES // n_tiles + 1
    a0, a1, a2, a3 = buffer[width], buffer[width + 1], buffer[width + 2], buffer[width + 3]
    for start in range(0, len(weight), STRIP):
        weights, values = weight[start : start + STRIP], vector[start : start + STRIP]
        size, tile = len(weights), 0
        for i in range(0, width, TILE):
            for k in range(TILE):
                plain, weighted = buffer[i + k], buffer[width + k]
                if 0 < i + k <= keys.shape[1]:
                    _widen(_unshifted(layout, zeros, i + k, start, plain[:size]), i + k - 1, keys)
                _load(layout, shift, i + k, start, plain[:size])
                for row in range(size):
                    weighted[row] = plain[row] * weights[row]
                total = 0.0
                for row in range(len(values)):
                    total += plain[row] * values[row]
                product[i + k] += total
            for j in range(0, i + 1, TILE):
                # Each tile's arithmetic hides the wait for a part of the next strip.
                _prefetch_part(layout, start + STRIP, tile, lines_per_tile)
                tile += 1
                b0, b1, b2, b3 = buffer[j], buffer[j + 1], buffer[j + 2], buffer[j + 3]
                s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
                s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
                for row in range(size):
                    x0, x1, x2, x3 = a0[row], a1[row], a2[row], a3[row]
                    y0, y1, y2, y3 = b0[row], b1[row], b2[row], b3[row]
                    s00, s01, s02, s03 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2, s03 + x0 * y3
                    s10, s11, s12, s13 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2, s13 + x1 * y3
                    s20, s21, s22, s23 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2, s23 + x2 * y3
                    s30, s31, s32, s33 = s30 + x3 * y0, s31 + x3 * y1, s32 + x3 * y2, s33 + x3 * y3
                _add_four(out[i], j, s00, s01, s02, s03)
                _add_four(out[i + 1], j, s10, s11, s12, s13)
                _add_four(out[i + 2], j, s20, s21, s22, s23)
                _add_four(out[i + 3], j, s30, s31, s32, s33)


@kernel(_LAYOUT, _VECTOR, _CODES, _VECTOR, _OUT_2D, _OUT_2D)
def add_level_products(
    layout: Ints, shift: Floats, codes: Codes, weight: Floats, buffer: Floats, out: Floats
) -> None:
    """out += Z' diag(weight) D. out: padded to whole tiles. buffer: (TILE, STRIP or more)."""
    x0, x1, x2, x3 = buffer[0], buffer[1], buffer[2], buffer[3]
    cells, width = out.reshape(-1), uint64(out.shape[1])
    for start in range(0, len(codes), STRIP):
        levels, weights = codes[start : start + STRIP], weight[start : start + STRIP]
        for j in range(0, out.shape[1], TILE):
            for k in range(TILE):
                values = buffer[k][: len(levels)]
                _load(layout, shift, j + k, start, values)
                for row in range(len(levels)):
                    values[row] *= weights[row]
            for row in range(len(levels)):
                at = uint64(uint32(levels[row])) * width + uint64(j)
                _add_four(cells, at, x0[row], x1[row], x2[row], x3[row])


@kernel(_CODES, read(float64, 2), _OUT_2D)
def add_effects(codes: Codes, effects: Floats, out: Floats) -> None:
    """out += Z effects: (levels, k) to (n, k)."""
    if out.shape[1] == 1:
        for row in range(len(codes)):
            out[row, 0] += effects[uint32(codes[row]), 0]
        return
    for row in range(len(codes)):
        for k in range(out.shape[1]):
            out[row, k] += effects[uint32(codes[row]), k]


@kernel(_CODES, read(float64, 2), _OUT_2D)
def add_level_sums(codes: Codes, values: Floats, out: Floats) -> None:
    """out += Z' values: (n, k) to (levels, k)."""
    if out.shape[1] == 1:
        for row in range(len(codes)):
            out[uint32(codes[row]), 0] += values[row, 0]
        return
    for row in range(len(codes)):
        for k in range(out.shape[1]):
            out[uint32(codes[row]), k] += values[row, k]


@kernel(_CODES, _CODES, _VECTOR, _OUT_2D)
def add_pair_sums(first: Codes, second: Codes, weight: Floats, out: Floats) -> None:
    """out += Z1' diag(weight) Z2."""
    for row in range(len(first)):
        out[uint32(first[row]), uint32(second[row])] += weight[row]


@kernel(_CODES, read(int64), read(float64, 2), _OUT)
def raise_to_cells(codes: Codes, classes: Ints, table: Floats, out: Floats) -> None:
    """out = max(out, table[codes, classes])."""
    for row in range(len(codes)):
        out[row] = max(out[row], table[uint32(codes[row]), uint32(classes[row])])


@kernel(_CODES, _CODES, int32[::1], boolean[::1])
def fill_codes(entries: Codes, table: Codes, out: Codes, is_used: Bools) -> None:
    """out = table[entries], marking those entries. One past the end counts as the last."""
    last = uint32(len(table) - 1)
    for row in range(len(entries)):
        entry = min(uint32(entries[row]), last)
        out[row], is_used[entry] = table[entry], True


@kernel(read(int64), int64[::1], int64[::1])
def fill_ranks(strata: Ints, next_ranks: Ints, out: Ints) -> None:
    """Number the rows of each stratum in order, advancing its entry of `next_ranks`."""
    for row in range(len(strata)):
        out[row] = next_ranks[uint32(strata[row])]
        next_ranks[uint32(strata[row])] += 1


@kernel(_LAYOUT, _VECTOR, int32[::1], uint64[:, ::1], int64[::1], _OUT)
def group_rows(
    layout: Ints, weight: Floats, slots: Codes, keys: np.ndarray, firsts: Ints, out: Floats
) -> int:
    """Find the distinct rows of the columns, by hashing their bits with linear probing.

    slots: the empty hash table, of zeros. Its length is a power of two above that of `firsts`.
    keys: (groups, columns), to hold each group's bits side by side.
    Gives the number of groups, with each one's first row in `firsts` and its weight added to
    `out`; or -1 if there are more than those hold.
    """
    n_groups, width, mask = 0, len(layout), uint64(len(slots) - 1)
    zeros, strip, digests = np.zeros(width), np.empty((width, STRIP + 8)), np.empty(STRIP, uint64)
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
                group, difference = uint32(slots[slot] - 1), uint64(0)
                for column in range(width):
                    difference |= bits[column, row] ^ keys[group, column]
                if not difference:
                    break
                slot = (slot + uint64(1)) & mask
            if not slots[slot]:
                if n_groups == len(firsts):
                    return -1
                firsts[n_groups] = start + row
                for column in range(width):
                    keys[n_groups, column] = bits[column, row]
                slots[slot] = n_groups = n_groups + 1
            out[uint32(slots[slot] - 1)] += weights[row]
    return n_groups
