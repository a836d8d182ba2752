"""A seeded permutation of any length that is never held in memory, as a compiled kernel."""

import numba
import numpy as np
from numba import int64, uint64

from dlinear.stats.blocks.compiling import kernel, read

# The multiplier of the first hash in each of the network's six rounds.
_ROUNDS = tuple(np.uint64(0x9E3779B97F4A7C15 * (2 * n + 1) % 2**64) for n in range(6))
_MIXER, _HALF, _ONE = np.uint64(0xBF58476D1CE4E5B9), np.uint64(32), np.uint64(1)
_STRIP = 512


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
    scratch = np.empty((4, _STRIP), np.uint64)
    all_bits, heights, keys, places = scratch[0], scratch[1], scratch[2], scratch[3]
    for start in range(0, len(strata), _STRIP):
        own, own_ranks = strata[start : start + _STRIP], ranks[start : start + _STRIP]
        for row in range(len(own)):
            at = uint64(own[row])
            all_bits[row], heights[row], keys[row] = grids[at, 2], grids[at, 3], grids[at, 4]
        # Most rows need only this step, which is vectorised.
        for row in range(len(own)):
            places[row] = _feistel(uint64(own_ranks[row]), all_bits[row], heights[row], keys[row])
        for row in range(len(own)):
            size, n_drawn, place = grids[own[row], 0], grids[own[row], 1], places[row]
            if n_drawn and own_ranks[row] < size:
                # Following a cycle of the grid until it re-enters the stratum permutes the stratum.
                while place >= size:
                    place = _feistel(place, all_bits[row], heights[row], keys[row])
                copies[start + row] += place < n_drawn
