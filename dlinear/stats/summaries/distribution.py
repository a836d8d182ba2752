"""Summaries of one column's values, from which a formula's terms learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats

# Up to this many distinct values, quantiles are exact. Thinning to half as many moves a rank by at
# most 1e-5 of the rows that are thinned. A row is thinned a few times for each doubling of the
# rows, which keeps the sum well under 1e-3.
MAX_EXACT_VALUES = 100_000
# Of the 52 bits of a mantissa this leaves 8, so rounding moves a value by at most 2**-9 of it.
_DROPPED_BITS = 44


@dataclass(frozen=True)
class Quantiles:
    """Rising values, each with the number of rows that it stands for."""

    values: Floats
    counts: Floats
    low: float
    high: float

    @classmethod
    def of(cls, x: Floats) -> Self:
        values, counts = np.unique(x, return_counts=True)
        low, high = float(values[0]), float(values[-1])
        return cls(values, counts.astype(float), low, high).within(MAX_EXACT_VALUES)

    @classmethod
    def of_rounded(cls, x: Floats) -> Self:
        """Of the values to 0.2%. Some thousands are then distinct, so the tails are not thinned."""
        bits = x.view(np.int64) + (1 << _DROPPED_BITS - 1)
        bits >>= _DROPPED_BITS
        kept, counts = np.unique(bits.astype(np.int32), return_counts=True)  # quicker to sort
        rounded = (kept.astype(np.int64) << _DROPPED_BITS).view(np.float64)
        values, rows = _summed([rounded], [counts])
        return cls(values, rows, float(values[0]), float(values[-1])).within(MAX_EXACT_VALUES)

    def merge(self, other: Self) -> Self:
        values, counts = _summed([self.values, other.values], [self.counts, other.counts])
        low, high = min(self.low, other.low), max(self.high, other.high)
        return type(self)(values, counts, low, high).within(MAX_EXACT_VALUES)

    def at(self, shares: Floats) -> Floats:
        """As `np.quantile`: between the two rows on either side of rank share * (n - 1)."""
        ends = np.cumsum(self.counts)
        below, fraction = np.divmod(shares * (ends[-1] - 1), 1)
        rows = np.searchsorted(ends, [below, below + 1], side="right")
        low, high = self.values.take(rows, mode="clip")
        return low + fraction * (high - low)

    def within(self, most: int) -> Self:
        """If it has more values, it is thinned to the middles of runs of equally many rows."""
        if len(self.values) <= most:
            return self
        ends, n_runs = np.cumsum(self.counts), most // 2
        step = ends[-1] / n_runs
        middles = np.searchsorted(ends, (np.arange(n_runs) + 0.5) * step)
        kept, runs = np.unique(middles, return_counts=True)
        return type(self)(self.values[kept], runs * step, self.low, self.high)


@dataclass(frozen=True)
class Moments:
    """A column's sums of powers up to 2 * degree + 1, held as a Gauss quadrature rule.

    That is at most degree + 1 weighted nodes, which have the same sums as the rows. Raw sums of
    high powers would lose every digit that the orthogonal polynomials need.
    """

    degree: int
    shift: float
    nodes: Floats
    weights: Floats
    n_rows: int

    @classmethod
    def of(cls, x: Floats, degree: int) -> Self:
        values, counts = np.unique(x, return_counts=True)
        shift = float(values[len(values) // 2])
        return cls(degree, shift, values - shift, counts.astype(float), len(x))._reduced()

    def merge(self, other: Self) -> Self:
        moved = other.nodes + (other.shift - self.shift)
        nodes, weights = _summed([self.nodes, moved], [self.weights, other.weights])
        n_rows = self.n_rows + other.n_rows
        return replace(self, nodes=nodes, weights=weights, n_rows=n_rows)._reduced()

    @property
    def n_distinct(self) -> int:
        """Exact up to degree + 1."""
        return len(self.nodes)

    def recurrence(self) -> tuple[Floats, Floats]:
        """a and b of the orthonormal polynomials: x q[k] = b[k-1] q[k-1] + a[k] q[k] + b[k] q[k+1].

        So a[0] is the mean, and b[0] the standard deviation with n as the divisor.
        """
        a, b = self._lanczos()
        return a[:-1] + self.shift, b

    def _lanczos(self) -> tuple[Floats, Floats]:
        size = min(self.degree + 1, len(self.nodes))
        q, a, b = np.empty((size, len(self.nodes))), np.empty(size), np.empty(size - 1)
        q[0] = np.sqrt(self.weights / self.weights.sum())
        unit = np.abs(self.nodes).max() or 1.0  # so that no square overflows
        for k in range(size):
            left = self.nodes / unit * q[k]
            a[k] = left @ q[k]
            if k + 1 < size:
                for _ in range(2):  # twice is enough to be orthogonal to rounding
                    left -= (q[: k + 1] @ left) @ q[: k + 1]
                b[k] = np.linalg.norm(left)
                q[k + 1] = left / (b[k] or 1.0)
        return a * unit, b * unit

    def _reduced(self) -> Self:
        """By Golub and Welsch: the nodes are the eigenvalues of the Jacobi matrix."""
        if len(self.nodes) <= self.degree + 1:
            return self
        a, b = self._lanczos()
        nodes, vectors = np.linalg.eigh(np.diag(a) + np.diag(b, -1))
        return replace(self, nodes=nodes, weights=self.weights.sum() * vectors[0] ** 2)


def _summed(values: Sequence[Floats], weights: Sequence[np.ndarray]) -> tuple[Floats, Floats]:
    """The distinct values of all the arrays, rising, and the total weight of each."""
    distinct, inverse = np.unique(np.concatenate(values), return_inverse=True)
    return distinct, np.bincount(inverse, np.concatenate(weights)).astype(float)
