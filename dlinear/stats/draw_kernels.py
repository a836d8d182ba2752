"""The compiled loops behind `draws`: hashes, folds, and a permutation that is never stored."""

import numba
import numpy as np
from numba import int8, int64, uint32, uint64

from dlinear.stats.blocks.compiling import kernel, read

# The multiplier of the first hash in each of the network's six rounds.
_ROUNDS = tuple(np.uint64(0x9E3779B97F4A7C15 * (2 * n + 1) % 2**64) for n in range(6))
_MIXER, _HALF, _ONE = np.uint64(0xBF58476D1CE4E5B9), np.uint64(32), np.uint64(1)
_SECOND_MIXER = np.uint64(0x94D049BB133111EB)
_STRIP = 512


@numba.njit(inline="always")
def _scrambled(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> uint64(30))) * _MIXER
    bits = (bits ^ (bits >> uint64(27))) * _SECOND_MIXER
    return bits ^ (bits >> uint64(31))


@kernel(uint64[::1], uint64)
def scramble(values: np.ndarray, increment: np.uint64) -> None:
    """SplitMix64's output function, in place."""
    for row in range(len(values)):
        values[row] = _scrambled(values[row] + increment)


@kernel(read(int64), int64, uint64, int64[::1])
def fill_folds(ids: np.ndarray, n_folds: int, increment: np.uint64, out: np.ndarray) -> None:
    for row in range(len(ids)):
        run, place = divmod(ids[row], n_folds)
        share = int64(_scrambled(uint64(run) + increment) >> uint64(11)) * 2.0**-53
        fold = place + int64(share * n_folds)
        out[row] = fold - n_folds * (fold >= n_folds)


@kernel(read(int64), read(int8), int8, int64[::1], int64[::1])
def fill_training_ranks(
    classes: np.ndarray, folds: np.ndarray, held_out: int, next_ranks: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(classes)):
        own = uint32(classes[row])
        out[row] = next_ranks[own]
        next_ranks[own] += folds[row] != held_out


@numba.njit(inline="always")
def _hash32(value: np.uint64, key: np.uint64, multiplier: np.uint64) -> np.uint64:
    bits = (value + key) * multiplier
    return ((bits ^ (bits >> _HALF)) * _MIXER) >> _HALF


@numba.njit(inline="always")
def _feistel(place: np.uint64, bits: np.uint64, height: np.uint64, key: np.uint64) -> np.uint64:
    """A permutation of a grid with `2**bits` columns and `height` rows."""
    mask = (_ONE << bits) - _ONE
    row, column = place >> bits, place & mask
    for index in range(0, len(_ROUNDS), 2):
        column ^= _hash32(row, key, _ROUNDS[index]) & mask
        row += (_hash32(column, key, _ROUNDS[index + 1]) * height) >> _HALF
        # Where there is nothing to take off, the difference wraps round to a larger number.
        row = min(row, row - height)
    return (row << bits) | column


@kernel(read(int64), read(int64), read(uint64, 2), int64[::1])
def add_drawn(strata: np.ndarray, ranks: np.ndarray, grids: np.ndarray, copies: np.ndarray) -> None:
    """Add a copy to each row whose permuted rank is among the first of its stratum.

    grids: for each stratum, its size, how many to draw, and `_feistel`'s bits, height and key.
    """
    scratch = np.empty((6, _STRIP), np.uint64)
    all_bits, heights, keys = scratch[0], scratch[1], scratch[2]
    rows, own_ranks, places = scratch[3], scratch[4], scratch[5]
    for start in range(0, len(strata), _STRIP):
        n = 0
        for row in range(start, min(start + _STRIP, len(strata))):
            at, rank = uint64(strata[uint64(row)]), uint64(ranks[uint64(row)])
            all_bits[n], heights[n], keys[n] = grids[at, 2], grids[at, 3], grids[at, 4]
            rows[n], own_ranks[n] = row, rank
            n += (grids[at, 1] > 0) & (rank < grids[at, 0])
        # Most rows need only this step, which is vectorised.
        for k in range(n):
            places[k] = _feistel(own_ranks[k], all_bits[k], heights[k], keys[k])
        for k in range(n):
            at, place = uint64(strata[rows[k]]), places[k]
            # Following a cycle of the grid until it re-enters the stratum permutes the stratum.
            while place >= grids[at, 0]:
                place = _feistel(place, all_bits[k], heights[k], keys[k])
            copies[rows[k]] += place < grids[at, 1]
