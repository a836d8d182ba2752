"""Compiled loops over keys, and over tables of pairs. None checks an index."""

import numpy as np
from numba import float64, int32, int64, uint8, uint32, uint64

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read

_INTS, _CODES, _FLOATS = read(int64), read(int32), read(float64)
_OUT_INTS, _OUT_CODES, _OUT_FLOATS = int64[::1], int32[::1], float64[::1]
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


@kernel(_INTS, read(uint8), _OUT_INTS)
def hash_texts(offsets: Ints, text: np.ndarray, out: Ints) -> None:
    for index in range(len(out)):
        bits = _GOLDEN
        for byte in text[offsets[index] : offsets[index + 1]]:
            bits = (bits ^ uint64(byte)) * _MIXER
            bits = (bits ^ (bits >> uint64(29))) * _GOLDEN
            bits ^= bits >> uint64(32)
        out[index] = int64(bits)


@kernel(_INTS, _OUT_CODES, _OUT_INTS)
def number_keys(keys: Ints, codes: Codes, distinct: Ints) -> int:
    """Number the keys as they come, by open addressing. Returns how many are distinct."""
    n_bits = 1
    while 1 << n_bits < 2 * len(keys):
        n_bits += 1
    slots, count = np.zeros(1 << n_bits, np.int32), 0
    for row, key in enumerate(keys):
        slot = int64((uint64(key) * _GOLDEN) >> uint64(64 - n_bits))
        while slots[slot] and distinct[slots[slot] - 1] != key:
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            distinct[count] = key
            count += 1
            slots[slot] = count
        codes[row] = slots[slot] - 1
    return count


@kernel(_INTS, int64, _OUT_CODES, _OUT_CODES, _OUT_INTS)
def rank_keys(keys: Ints, least: int, ranks: Codes, codes: Codes, distinct: Ints) -> int:
    """Number close keys in rising order. `ranks` has a zero for every key from the least on."""
    for key in keys:
        ranks[uint64(key - least)] = 1
    count = 0
    for place in range(len(ranks)):
        if ranks[place]:
            ranks[place], distinct[count] = count, least + place
            count += 1
    for row, key in enumerate(keys):
        codes[row] = ranks[uint64(key - least)]
    return count


@kernel(_INTS, _INTS, _OUT_INTS, _OUT_CODES, _OUT_CODES)
def unite_keys(a: Ints, b: Ints, out: Ints, from_a: Codes, from_b: Codes) -> int:
    """Merge two rising runs, and note where each key goes. Returns the length."""
    i = j = count = 0
    while i < len(a) or j < len(b):
        key = a[i] if j == len(b) or (i < len(a) and a[i] <= b[j]) else b[j]
        if i < len(a) and a[i] == key:
            from_a[i] = count
            i += 1
        if j < len(b) and b[j] == key:
            from_b[j] = count
            j += 1
        out[count] = key
        count += 1
    return count


@kernel(_CODES, read(int64, 2), int64[:, ::1])
def add_whole_sums(codes: Codes, values: Ints, out: Ints) -> None:
    """(k, n) to (k, levels). The sums wrap around."""
    for k in range(len(out)):
        for row, code in enumerate(codes):
            out[k, uint32(code)] += values[k, row]


@kernel(_CODES, _CODES, _FLOATS, _OUT_INTS, _OUT_CODES, _OUT_FLOATS)
def place_entries(
    rows: Codes, columns: Codes, values: Floats, cursors: Ints, to_columns: Codes, to_values: Floats
) -> None:
    """A counting sort by row. `cursors` are where each row's next entry goes."""
    for entry, row in enumerate(rows):
        cursor = uint64(cursors[uint32(row)])
        to_columns[cursor], to_values[cursor] = columns[entry], values[entry]
        cursors[uint32(row)] += 1


@kernel(_INTS, _CODES, _FLOATS, _CODES, _CODES, _OUT_INTS, _OUT_CODES, _OUT_FLOATS)
def place_rows(
    starts: Ints,
    columns: Codes,
    values: Floats,
    new_rows: Codes,
    new_columns: Codes,
    cursors: Ints,
    to_columns: Codes,
    to_values: Floats,
) -> None:
    """The same for a whole table, whose rows and columns get new numbers."""
    for old, row in enumerate(new_rows):
        first, end, cursor = uint64(starts[old]), uint64(starts[old + 1]), uint64(cursors[row])
        for step in range(end - first):
            to_columns[cursor + step] = new_columns[uint32(columns[first + step])]
            to_values[cursor + step] = values[first + step]
        cursors[row] += int64(end - first)


@kernel(_OUT_INTS, _OUT_CODES, _OUT_FLOATS, int64)
def pool_entries(starts: Ints, columns: Codes, values: Floats, n_columns: int) -> None:
    """In place, add up the entries of a row that are in the same column."""
    places, count = np.full(n_columns, -1), 0
    for row in range(len(starts) - 1):
        entries, first = range(uint64(starts[row]), uint64(starts[row + 1])), count
        starts[row] = first
        for entry in entries:
            column = uint32(columns[entry])
            if places[column] >= first:
                values[uint64(places[column])] += values[entry]
            else:
                columns[uint64(count)], values[uint64(count)] = column, values[entry]
                places[column] = count
                count += 1
    starts[-1] = count


@kernel(_OUT_CODES, int32)
def _root_of(roots: Codes, column: int) -> int:
    while roots[column] != column:
        roots[column] = roots[roots[column]]
        column = roots[column]
    return column


@kernel(_INTS, _CODES, _OUT_CODES)
def join_columns(starts: Ints, columns: Codes, roots: Codes) -> None:
    """Union-find: each column gets the first column that a chain of shared rows links it to."""
    for row in range(len(starts) - 1):
        root = _root_of(roots, columns[starts[row]])
        for entry in range(starts[row] + 1, starts[row + 1]):
            other = _root_of(roots, columns[entry])
            if other < root:
                root, other = other, root
            roots[other] = root
    for column in range(len(roots)):
        roots[column] = roots[roots[column]]


@kernel(_INTS, _INTS, int64[:, ::1])
def peel_singletons(keys: Ints, starts: Ints, census: Ints) -> None:
    """Take out rows that are alone in a level, until none is. See `LevelSums` for the census.

    Effect f has the levels from starts[f] to starts[f + 1].
    """
    n_effects = len(census)
    waiting = []
    for f in range(n_effects):
        for level in range(starts[f], starts[f + 1]):
            if census[f, level] == 1:
                waiting.append((f, level))
    while waiting:
        effect, level = waiting.pop()
        if census[effect, level] != 1:
            continue
        row = census[:, level].copy()
        row[effect] = keys[level]
        for f in range(n_effects):
            own = starts[f] + np.searchsorted(keys[starts[f] : starts[f + 1]], row[f])
            for g in range(n_effects):
                census[g, own] -= 1 if g == f else row[g]
            if census[f, own] == 1:
                waiting.append((f, own))
