"""The compiled loops behind the summaries in `columns`."""

import numpy as np
from numba import float64, int32, int64, intp, uint32, uint64

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.compiling import kernel, read

_VECTOR = read(float64)
_GOLDEN_RATIO, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)
_MAGNITUDE = np.int64(2**63 - 1)


@kernel(_VECTOR, read(uint64), uint32[::1], uint64[::1])
def add_hashes(values: Floats, bits: np.ndarray, minima: np.ndarray, rows: np.ndarray) -> None:
    """Hash the `bits` of each finite value into its bucket's minimum, and into its row's hash."""
    n_buckets = uint64(len(minima))
    for row in range(len(values)):
        digest = uint64(1)
        if abs(values[row]) < np.inf:
            digest = (uint64(0) if values[row] == 0 else bits[row]) + _MIXER  # -0.0 is 0.0
            digest = (digest ^ (digest >> _HALF)) * _GOLDEN_RATIO
            digest = (digest ^ (digest >> _HALF)) * _MIXER
            digest ^= digest >> _HALF
            bucket = (digest >> _HALF) * n_buckets >> _HALF
            minima[bucket] = min(minima[bucket], uint32(digest))
        rows[row] = rows[row] * _GOLDEN_RATIO + digest


@kernel(_VECTOR, _VECTOR, reorder=True)
def totals(values: Floats, weight: Floats) -> tuple[float, float, int, int]:
    """The weight of the NaNs, the weighted sum of the finite values, and the counts of infinities
    and of fractions."""
    missing = total = 0.0
    n_infinite = n_fractions = 0
    for row in range(len(values)):
        x = values[row]
        missing += weight[row] if x != x else 0.0
        total += weight[row] * x if abs(x) < np.inf else 0.0
        n_infinite += abs(x) == np.inf
        n_fractions += x > np.floor(x)
    return missing, total, n_infinite, n_fractions


@kernel(_VECTOR, intp, read(int32), read(int32), _VECTOR, _VECTOR, int64[::1], float64[:, :, ::1])
def fill_bins(
    values: Floats,
    shift: int,
    parts: Codes,
    channels: Codes,
    weight: Floats,
    amounts: Floats,
    keys: Ints,
    sums: Floats,
) -> int:
    """Fill the `keys` and `sums` of `ValueBins`, in order of appearance. Gives how many keys there
    are, or -1 as soon as they do not fit."""
    n_bits = 3
    while 2**n_bits < 4 * len(keys):
        n_bits += 1
    # A hash table with linear probing. A slot holds a key's place plus one.
    slots, unused = np.zeros(2**n_bits, np.uint32), uint64(64 - n_bits)
    mask, bits, n_keys = uint64(len(slots) - 1), values.view(np.int64), 0
    places = np.zeros(len(values), np.uint32)
    for row in range(len(values)):
        if abs(values[row]) < np.inf:
            key = 0 if values[row] == 0 else bits[row]
            key = (key ^ ((key >> 63) & _MAGNITUDE)) >> shift
            slot = (uint64(key) ^ (uint64(key) >> _HALF)) * _GOLDEN_RATIO >> unused
            while slots[slot] and keys[uint64(slots[slot] - 1)] != key:
                slot = (slot + uint64(1)) & mask
            if not slots[slot]:
                if n_keys == len(keys):
                    return -1
                keys[n_keys] = key
                n_keys += 1
                slots[slot] = n_keys
            places[row] = slots[slot]
    # In a loop of their own, no look-up waits to learn where the last row's sums were stored.
    sums[: n_keys + 1] = 0
    for row in range(len(values)):
        place, part = places[row], uint32(parts[row])
        sums[place, part, 0] += 1
        sums[place, part, 1] += weight[row]
        sums[place, part, uint32(channels[row])] += amounts[row]
    return n_keys


@kernel(read(int64), read(int64), read(float64, 3))
def summed_by_key(keys: Ints, order: Ints, sums: Floats) -> tuple[Ints, Floats]:
    """The distinct keys, and the sums of each after one empty bin. `order` sorts the keys."""
    rising = keys[order]
    n_keys = min(len(keys), 1) + np.count_nonzero(rising[1:] != rising[:-1])
    distinct, total = np.empty(n_keys, np.int64), np.zeros((1 + n_keys, *sums.shape[1:]))
    n_sums, place = sums.shape[1] * sums.shape[2], 0
    given, added = sums.reshape(len(sums), n_sums), total.reshape(len(total), n_sums)
    for row in range(len(rising)):
        place += row == 0 or rising[row] != rising[row - 1]
        distinct[place - 1] = rising[row]
        for k in range(n_sums):
            added[place, k] += given[order[row], k]
    return distinct, total
