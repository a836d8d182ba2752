"""Summaries of a column of which nothing is known beforehand. Each has a bounded size, and depends
on neither the order of the rows nor how they are cut."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats
from dlinear.stats.blocks.compiled import on_first_use

column_kernels = on_first_use("dlinear.stats.summaries.column_kernels")

# The channels of a bin: its rows, their weight, and then the target's sum or each class's weight.
ROWS, WEIGHT, TARGET = range(3)
N_PARTS = 4
_EMPTY = np.iinfo(np.uint32).max
# A block may fill this many times the bins that are kept before it starts again with wider ones.
_SLACK = 4


class Addends(NamedTuple):
    """What each row adds to its bin: 1, its `weight`, and its amount in its own channel.

    parts: which of `N_PARTS` sets of sums the row goes to.
    """

    parts: Codes
    channels: Codes
    weight: Floats
    amounts: Floats
    n_channels: int


@dataclass(frozen=True)
class ValueBins:
    """Sums over the rows, by value while there are at most `most` values, and otherwise by bin.

    A value's key is its float64 as an integer that sorts like it, without the last `shift` bits.
    The shift is the least that leaves `most` keys in use. So bins have a fixed relative width,
    zero is alone in its bin, and an outlier takes one bin without widening the others.

    keys: rising.
    sums: (1 + keys, parts, channels). The first bin holds the values that are not finite.
    """

    keys: Ints
    sums: Floats
    shift: int
    most: int

    @classmethod
    def of(cls, values: Floats, addends: Addends, most: int, shift: int = 0) -> Self:
        """shift: that of some other rows of the column, which saves finding it again."""
        keys = np.empty(min(_SLACK * most, len(values)), np.int64)
        sums = np.empty((1 + len(keys), N_PARTS, addends.n_channels))
        while (n := column_kernels().fill_bins(values, shift, *addends[:-1], keys, sums)) < 0:
            shift += _least_shift(np.sort(keys), most)
        return cls._combined(keys[:n], sums[0], sums[1 : n + 1], shift, most)

    def merge(self, other: Self) -> Self:
        shift, most = max(self.shift, other.shift), min(self.most, other.most)
        keys = np.concatenate([each.keys >> (shift - each.shift) for each in (self, other)])
        sums = np.concatenate([self.sums[1:], other.sums[1:]])
        return self._combined(keys, self.sums[0] + other.sums[0], sums, shift, most)

    def with_classes(self, places: Ints, n_classes: int) -> Self:
        """The same sums, with its classes at these places among more."""
        sums = np.zeros((*self.sums.shape[:2], TARGET + n_classes))
        sums[..., [ROWS, WEIGHT, *(TARGET + places)]] = self.sums[..., : TARGET + len(places)]
        return replace(self, sums=sums)

    def relabelled(self, values: Floats) -> Self:
        """The sums by another value, which is given for each key and is not negative."""
        return self._combined(values.view(np.int64), self.sums[0], self.sums[1:], 0, len(values))

    @property
    def is_exact(self) -> bool:
        return self.shift == 0

    @property
    def edges(self) -> tuple[Floats, Floats]:
        """The least and the greatest value that each key stands for."""
        first = self.keys << self.shift
        ends = np.array([first, first + (2**self.shift - 1)])
        low, high = (ends ^ ((ends >> 63) & np.iinfo(np.int64).max)).view(np.float64)
        return low, high

    @classmethod
    def _combined(cls, keys: Ints, missing: Floats, sums: Floats, shift: int, most: int) -> Self:
        """From keys in any order, which may repeat."""
        order = keys.argsort(kind="stable")  # it merges two sorted runs in linear time
        further = _least_shift(keys[order], most)
        keys, total = column_kernels().summed_by_key(keys >> further, order, floats(sums))
        total[0] = missing
        return cls(keys, total, shift + further, most)


def _least_shift(keys: Ints, most: int) -> int:
    """For sorted keys. Neighbours join once the highest bit in which they differ is dropped."""
    if len(keys) <= most:
        return 0
    differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
    return int(np.partition(differences, -most)[-most]).bit_length()


@dataclass(frozen=True)
class Cardinality:
    """A sketch of the number of distinct values: the least hash in each bucket.

    Its relative error is about 1 / sqrt(buckets).
    """

    minima: np.ndarray

    @classmethod
    def of(cls, values: Floats, bits: np.ndarray, n_buckets: int, rows: np.ndarray) -> Self:
        """bits: 64 that identify each value. rows: a hash of each row, which takes them in."""
        minima = np.full(n_buckets, _EMPTY, np.uint32)
        column_kernels().add_hashes(values, bits, minima, rows)
        return cls(minima)

    @classmethod
    def of_hashes(cls, hashes: np.ndarray, n_buckets: int) -> Self:
        return cls.of(np.ones(len(hashes)), hashes, n_buckets, np.zeros_like(hashes))

    def merge(self, other: Self) -> Self:
        return type(self)(np.minimum(self.minima, other.minima))

    @property
    def estimate(self) -> float:
        """By maximum likelihood. A minimum is exponential, with the values in a bucket as its rate,
        and is censored in an empty bucket."""
        n_used = np.count_nonzero(self.minima != _EMPTY)
        return float(n_used / (self.minima.mean() / _EMPTY))


@dataclass(frozen=True)
class Extent:
    """low, high, total: the extremes and the weighted sum of the finite values.
    missing, infinite: the weight of the NaNs, and that of the infinities.
    """

    low: float
    high: float
    total: float
    missing: float
    infinite: float
    is_whole: bool

    @classmethod
    def of(cls, values: Floats, weight: Floats) -> Self:
        missing, total, n_infinite, n_fractions = column_kernels().totals(values, weight)
        infinite = 0.0
        if n_infinite:
            is_infinite = np.isinf(values)
            infinite, values = float(weight @ is_infinite), values[~is_infinite]
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        return cls(float(low), float(high), total, missing, infinite, not n_fractions)

    def merge(self, other: Self) -> Self:
        return type(self)(
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            self.missing + other.missing,
            self.infinite + other.infinite,
            self.is_whole and other.is_whole,
        )


@dataclass(frozen=True)
class TargetSpread:
    """The weight, mean and sum of squares about it of a numeric target.

    values: its three least, which tell whether it has just two.
    """

    weight: float
    mean: float
    squares: float
    values: Floats

    @classmethod
    def of(cls, y: Floats, weight: Floats) -> Self:
        total = float(weight.sum())
        mean = float(weight @ y / total) if total else 0.0
        values = np.unique(y[weight > 0])[:3].copy()
        return cls(total, mean, float(weight @ (y - mean) ** 2), values)

    def merge(self, other: Self) -> Self:
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        squares = self.squares + other.squares + self.weight * share * gap * gap
        values = np.union1d(self.values, other.values)[:3]
        return type(self)(weight, self.mean + share * gap, squares, values)
