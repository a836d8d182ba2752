"""A column's distribution in bounded memory, as ranges of values whose rows are counted exactly."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints

_RANGES = 2**12


@dataclass(frozen=True)
class ValueRanges:
    """Rising ranges that do not overlap. They do not depend on the order of the rows.

    Each value has its own until there are over `most_exact`. From then on a range holds the floats
    that differ only in their last `n_bits`, the fewest that leave no more ranges than that,
    or than 4,096.
    """

    lowest: Floats
    highest: Floats
    rows: Ints
    most_exact: int
    n_bits: int = 0

    @classmethod
    def of(cls, x: Floats, most_exact: int) -> Self | None:
        """None if all are NaN."""
        x = x + 0.0  # a copy, without -0.0
        x.sort()
        if not len(x := x[: np.searchsorted(x, np.nan)]):
            return None
        starts, n_bits = _starts(x, most_exact, 0)
        ends = np.append(starts[1:], len(x))
        return cls(x[starts], x[ends - 1], ends - starts, most_exact, n_bits)

    def merge(self, other: Self) -> Self:
        lowest = np.append(self.lowest, other.lowest)
        order = np.argsort(lowest, kind="stable")  # it merges two sorted runs in linear time
        lowest = lowest[order]
        starts, n_bits = _starts(lowest, self.most_exact, max(self.n_bits, other.n_bits))
        highest = np.maximum.reduceat(np.append(self.highest, other.highest)[order], starts)
        rows = np.add.reduceat(np.append(self.rows, other.rows)[order], starts)
        return type(self)(lowest[starts], highest, rows, self.most_exact, n_bits)

    def quantiles(self, shares: Floats) -> Floats:
        """As `np.quantile`, but one that lies inside a range is moved to the top of it."""
        ends = np.cumsum(self.rows)
        below, fraction = np.divmod(shares * (ends[-1] - 1), 1)
        own, following = np.searchsorted(ends, [below, below + 1], side="right")
        low = self.highest[own]
        high = np.maximum(low, self.lowest.take(following, mode="clip"))
        return np.clip((1 - fraction) * low + fraction * high, low, high)


def _starts(rising: Floats, most_exact: int, n_bits: int) -> tuple[Ints, int]:
    """Where each range starts, and the bits that it ignores: at least so many."""
    bits = rising.view(np.uint64)
    changes = bits[1:] ^ bits[:-1]
    most = min(most_exact, _RANGES)
    if len(changes) >= most and (n_bits or np.count_nonzero(changes) >= most_exact):
        n_bits = max(n_bits, int(np.partition(changes, -most)[-most]).bit_length())
    return np.append(0, 1 + np.flatnonzero(changes >= np.uint64(2**n_bits))), n_bits
