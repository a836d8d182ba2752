"""Random choices that are pure functions of a seed and a row's position.

No generator is carried from row to row, so a choice is the same on every pass, on every
scheduler, and however the rows are cut into blocks.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlinear.stats.arrays import Floats, Ints

_FEISTEL_ROUNDS = 6
# A Feistel network on fewer bits reaches too few permutations to be uniform.
_MIN_HALF_BITS = 3


def scramble(values: ArrayLike, seed: int = 0) -> NDArray[np.uint64]:
    """SplitMix64's output function: 64 well-mixed bits for each integer."""
    increment = np.uint64((2 * int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits = np.atleast_1d(values).astype(np.uint64) + increment
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def uniform(values: ArrayLike, seed: int) -> Floats:
    """A number in [0, 1) for each integer."""
    return (scramble(values, seed) >> np.uint64(11)).view(np.int64) * 2.0**-53


def assign_folds(row_id: Ints, n_folds: int, seed: int) -> Ints:
    """Deal each run of `n_folds` consecutive ids to all the folds, from a random start.

    Folds are therefore equal in size, stratified when ids count within a class, and unrelated
    to the order of the rows.
    """
    run, place = np.divmod(row_id, n_folds)
    return (place + (uniform(run, seed) * n_folds).astype(np.int64)) % n_folds


def ranks_within(strata: Ints, seen: Ints) -> Ints:
    """Number the rows of each stratum in order, starting from `seen[stratum]`."""
    counts = np.bincount(strata, minlength=len(seen))
    # NumPy sorts small integer types by radix, in linear time.
    order = np.argsort(strata.astype(np.min_scalar_type(len(seen))), kind="stable")
    ranks = np.empty(len(strata), dtype=np.int64)
    ranks[order] = np.arange(len(strata)) + np.repeat(seen - (np.cumsum(counts) - counts), counts)
    return ranks


@dataclass(frozen=True)
class Plan:
    """How many copies of each row to keep, so that `sizes[s]` rows become exactly `totals[s]`.

    Every row of a stratum gets the same whole number of copies. The remainder goes to the rows
    that come first in a random permutation of the stratum, which is never held in memory.
    """

    sizes: Ints
    totals: Ints
    seed: int

    def copies(self, strata: Ints, ranks: Ints) -> Ints:
        whole, remainder = np.divmod(self.totals, np.maximum(self.sizes, 1))
        copies = whole[strata]
        drawn = np.flatnonzero(remainder[strata])
        strata = strata[drawn]
        copies[drawn] += self._permuted(strata, ranks[drawn]) < remainder[strata]
        return copies

    def _permuted(self, strata: Ints, ranks: Ints) -> Ints:
        # The network permutes a power of four. Following a cycle until it re-enters the stratum
        # turns that into a permutation of the stratum.
        bits = np.frexp(np.maximum(self.sizes - 1, 1))[1]
        half_bits = np.maximum((bits + 1) // 2, _MIN_HALF_BITS).astype(np.uint64)
        keys = scramble(scramble(np.arange(len(self.sizes)), self.seed))
        places = ranks.copy()
        outside = np.arange(len(ranks))
        while len(outside):
            stratum = strata[outside]
            places[outside] = _feistel(places[outside], half_bits[stratum], keys[stratum])
            outside = outside[places[outside] >= self.sizes[stratum]]
        return places


def _feistel(values: Ints, half_bits: NDArray[np.uint64], keys: NDArray[np.uint64]) -> Ints:
    mask = (np.uint64(1) << half_bits) - np.uint64(1)
    left, right = values.view(np.uint64) >> half_bits, values.view(np.uint64) & mask
    for round_ in range(_FEISTEL_ROUNDS):
        left, right = right, left ^ (scramble(right ^ keys, round_) & mask)
    return ((left << half_bits) | right).view(np.int64)


def resampled_sizes(sizes: Floats, method: str, ratio: float) -> Floats:
    """Each class's size once the smallest is at least `ratio` times the largest."""
    if method == "undersample":
        return np.minimum(sizes, sizes.min() / ratio)
    return np.maximum(sizes, sizes.max() * ratio)


def apportion(sizes: Ints, total: int) -> Ints:
    """Whole shares of `total` in proportion to `sizes`, by largest remainder."""
    quotas = sizes * (total / sizes.sum())
    shares = np.floor(quotas).astype(np.int64)
    shares[np.argsort(shares - quotas, kind="stable")[: total - shares.sum()]] += 1
    return shares
