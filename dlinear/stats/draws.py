"""Random choices that are pure functions of a seed and a row's position.

No generator is carried from row to row, so a choice is the same on every pass, on every
scheduler, and however the rows are cut into blocks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.compiled import code_kernels, on_first_use

_kernels = on_first_use("dlinear.stats.draw_kernels")

_Bits: TypeAlias = NDArray[np.uint64]

# A Feistel network on fewer bits reaches too few permutations to be uniform.
_MIN_HALF_BITS = 3


def scramble(values: ArrayLike, seed: int = 0) -> _Bits:
    """SplitMix64's output function: 64 well-mixed bits for each integer."""
    bits = np.atleast_1d(values).astype(np.uint64, order="C")
    _kernels().scramble(bits.reshape(-1), _increment(seed))
    return bits


def _increment(seed: int) -> np.uint64:
    return np.uint64((2 * int(seed) + 1) * 0x9E3779B97F4A7C15 % 2**64)


def uniform(values: ArrayLike, seed: int) -> Floats:
    """A number in [0, 1) for each integer."""
    return (scramble(values, seed) >> np.uint64(11)).view(np.int64) * 2.0**-53


def assign_folds(row_id: Ints, n_folds: int, seed: int) -> Ints:
    """Deal each run of `n_folds` consecutive ids to all the folds, from a random start.

    Folds are therefore equal in size, stratified when ids count within a class, and unrelated
    to the order of the rows.
    """
    folds = np.empty(len(row_id), np.int64)
    _kernels().fill_folds(np.ascontiguousarray(row_id, np.int64), n_folds, _increment(seed), folds)
    return folds


def ranks_within(strata: Ints, seen: Ints) -> Ints:
    """Number the rows of each stratum in order, starting from `seen[stratum]`, which advances."""
    ranks = np.empty(len(strata), np.int64)
    code_kernels().fill_ranks(np.ascontiguousarray(strata, np.int64), seen, ranks)
    return ranks


def training_ranks(classes: Ints, folds: NDArray[np.int8], held_out: int, seen: Ints) -> Ints:
    """As `ranks_within`, among the rows that are not held out. The other ranks are arbitrary."""
    ranks = np.empty(len(classes), np.int64)
    _kernels().fill_training_ranks(classes, folds, held_out, seen, ranks)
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
        copies = (self.totals // np.maximum(self.sizes, 1)).take(strata)
        rows = (np.ascontiguousarray(each, np.int64) for each in (strata, ranks))
        _kernels().add_drawn(*rows, self._grids, copies)
        return copies

    @cached_property
    def _grids(self) -> _Bits:
        """A Feistel network permutes a grid that just holds each stratum."""
        sizes = self.sizes.astype(np.uint64)
        n_drawn = (self.totals % np.maximum(self.sizes, 1)).astype(np.uint64)
        bits = np.maximum(np.frexp(self.sizes)[1] // 2, _MIN_HALF_BITS).astype(np.uint64)
        heights = np.maximum((sizes >> bits) + 1, 2**_MIN_HALF_BITS)
        keys = scramble(scramble(np.arange(len(sizes)), self.seed))
        return np.column_stack([sizes, n_drawn, bits, heights, keys])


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
