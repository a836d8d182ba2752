"""The compiled loops behind `ScoreBins`. A table of bins is (4, bins): their least and greatest
scores, and their weights of negatives and of positives."""

import numba
import numpy as np
from numba import float64, intp, uint32, uint64

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.compiling import kernel, read

_TABLE = read(float64, 2)


@numba.njit(inline="always")
def _bin_of(score: float, width: float) -> float:
    return np.floor(score / width) if width else score


@kernel(read(float64), float64)
def count_bins(scores: Floats, width: float) -> int:
    """How many bins of this width the rising scores fill. A width of zero keeps each apart."""
    count = min(len(scores), 1)
    for row in range(len(scores) - 1):
        count += _bin_of(scores[row], width) != _bin_of(scores[row + 1], width)
    return count


@kernel(_TABLE, float64, intp)
def pooled(table: Floats, width: float, n_bins: int) -> Floats:
    """In the `n_bins` bins that `count_bins` gives."""
    out = np.zeros((4, n_bins))
    out[0], out[1] = np.inf, -np.inf
    place, last = uint64(0), 0.0
    for row in range(table.shape[1]):
        here = _bin_of(table[0, row], width)
        place, last = place + uint64(row > 0 and here != last), here
        out[0, place] = min(out[0, place], table[0, row])
        out[1, place] = max(out[1, place], table[1, row])
        out[2, place] += table[2, row]
        out[3, place] += table[3, row]
    return out


@kernel(_TABLE, _TABLE)
def interleaved(first: Floats, second: Floats) -> Floats:
    """The bins of both, by their least scores."""
    n_first, n_second = first.shape[1], second.shape[1]
    both, places = np.hstack((first, second)), np.empty(n_first + n_second, np.uint32)
    a, b = uint64(0), uint64(n_first)
    for row in range(len(places)):
        # Without a branch on the comparison, which no processor can predict.
        is_second = a == n_first or (b < len(places) and both[0, b] < both[0, a])
        places[row] = b if is_second else a
        a, b = a + uint64(not is_second), b + uint64(is_second)
    out = np.empty_like(both)
    for field in range(4):
        for row in range(len(places)):
            out[field, row] = both[field, places[row]]
    return out


@kernel(read(float64), read(float64))
def places_among(lowest: Floats, scores: Floats) -> np.ndarray:
    """For each score, the last of the rising `lowest` that is not above it, or else the first.

    All the rows take each step of a binary search together, so that none waits for the last.
    """
    places, n_left = np.zeros(len(scores), np.uint32), len(lowest)
    while n_left > 1:
        half = uint32(n_left // 2)
        for row in range(len(scores)):
            places[row] += half * (lowest[places[row] + half] <= scores[row])
        n_left -= half
    return places
