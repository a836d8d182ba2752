"""The compiled loops over codes. Each adds to `out`, or fills it. Z is one factor's indicators."""

from numba import boolean, float64, int32, int64, uint32

from dlinear.stats.arrays import Bools, Codes, Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read

_VECTOR, _CODES = read(float64), read(int32)
_OUT, _OUT_2D = float64[::1], float64[:, ::1]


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


@kernel(_CODES, read(int64), read(boolean, 2), _VECTOR, _OUT)
def copy_in_cells(codes: Codes, classes: Ints, table: Bools, values: Floats, out: Floats) -> None:
    """out = values, where table[codes, classes]."""
    for row in range(len(codes)):
        if table[uint32(codes[row]), uint32(classes[row])]:
            out[row] = values[row]


@kernel(read(int64), read(int64), read(int64, 2), int64, int64[::1])
def fill_table_ranks(ids: Ints, classes: Ints, first_ranks: Ints, n_bits: int, out: Ints) -> None:
    """From a piece's number above `n_bits` of a rank in it, to the rank in the whole table."""
    for row in range(len(ids)):
        first = first_ranks[uint32(ids[row] >> n_bits), uint32(classes[row])]
        out[row] = first + (ids[row] & ((1 << n_bits) - 1))


@kernel(_CODES, _CODES, int32[::1], boolean[::1])
def look_up(entries: Codes, table: Codes, out: Codes, is_used: Bools) -> None:
    """out = table[entries], marking those entries. One past the end counts as the last."""
    last = uint32(len(table) - 1)
    for row in range(len(entries)):
        entry = min(uint32(entries[row]), last)
        out[row], is_used[entry] = table[entry], True


@kernel(read(int64), int64[::1], int64[::1])
def fill_ranks(strata: Ints, next_ranks: Ints, out: Ints) -> None:
    """Number the rows of each stratum in order, advancing its entry of `next_ranks`."""
    if len(next_ranks) in (1, 2):  # in registers, no row waits for the last one's store
        first, second = next_ranks[0], next_ranks[-1]
        for row in range(len(strata)):
            out[row] = second if strata[row] else first
            first, second = first + 1 - strata[row], second + strata[row]
        next_ranks[-1], next_ranks[0] = second, first  # a lone stratum is the first
        return
    for row in range(len(strata)):
        out[row] = next_ranks[uint32(strata[row])]
        next_ranks[uint32(strata[row])] += 1
