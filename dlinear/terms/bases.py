"""Bases that turn one number into several columns. Both give the very columns that R does."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import factorial
from typing import Literal, TypeAlias

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.terms.limits import MAX_DEGREE, MAX_KNOTS

_CACHED_CELLS = 2**14


@dataclass(frozen=True)
class Polynomial:
    """Polynomials that are orthonormal on the training rows, by their three-term recurrence:

    q[0] = 1 / sqrt(n_rows), and q[k+1] = ((x - a[k]) q[k] - b[k-1] q[k-1]) / b[k].
    """

    n_rows: int
    a: tuple[float, ...]
    b: tuple[float, ...]
    kind: Literal["polynomial"] = "polynomial"

    def __post_init__(self) -> None:
        if not 0 < len(self.a) == len(self.b) <= MAX_DEGREE or min(self.n_rows, *self.b) <= 0:
            raise ValueError("these are not the coefficients of orthogonal polynomials")

    @property
    def width(self) -> int:
        return len(self.a)

    def columns(self, x: Floats) -> list[Floats]:
        q = [np.zeros_like(x), np.full_like(x, self.n_rows**-0.5)]
        for a, b, b_before in zip(self.a, self.b, (0.0, *self.b), strict=False):
            q.append(((x - a) * q[-1] - b_before * q[-2]) / b)
        return q[2:]

    def slopes(self, x: Floats) -> list[Floats]:
        """The derivatives of `columns`."""
        values, d = [self.n_rows**-0.5, *self.columns(x)], [np.zeros_like(x)] * 2
        for q, a, b, b_before in zip(values, self.a, self.b, (0.0, *self.b), strict=False):
            d.append((q + (x - a) * d[-1] - b_before * d[-2]) / b)
        return d[2:]


@dataclass(frozen=True)
class Spline:
    """B-splines without the first, which go on as straight lines past the ends.

    knots: rising; the first and last are the ends of the training range.
    is_natural: whether they are mixed so that the second derivative is zero at the ends.
    """

    degree: int
    knots: tuple[float, ...]
    is_natural: bool
    kind: Literal["spline"] = "spline"

    def __post_init__(self) -> None:
        knots = self.knots
        if not (
            (self.degree == 3 if self.is_natural else 1 <= self.degree <= MAX_DEGREE)
            and 2 <= len(knots) <= MAX_KNOTS + 2
            and all(a <= b for a, b in pairwise(knots))
            and knots[0] < knots[1]
            and knots[-2] < knots[-1]
        ):
            raise ValueError("these are not the degree and knots of a spline")

    @property
    def width(self) -> int:
        return len(self.knots) - 2 + (1 if self.is_natural else self.degree)

    @cached_property
    def pieces(self) -> tuple[Floats, Floats]:
        """The distinct knots, and a polynomial for each interval that they leave, the ends too.

        Those are (columns, powers from zero, intervals), in x less the knot at the interval's
        left. The first interval has none, and takes the knot at its right.
        """
        from scipy.interpolate import BSpline  # slow to import, and workers are sent the result

        knots = np.pad(self.knots, self.degree, mode="edge")
        mixing = np.eye(len(knots) - self.degree - 1)[:, 1:]
        if self.is_natural:
            bends = BSpline(knots, mixing, self.degree)(knots[[0, -1]], nu=2)
            # A negative zero would flip the sign of a Householder reflection.
            mixing = mixing @ np.linalg.qr(bends.T + 0.0, mode="complete")[0][:, 2:]
        spline, breaks = BSpline(knots, mixing, self.degree), np.unique(knots)
        origins = np.append(breaks[0], breaks)
        taylor = np.array([spline(origins, nu=k) / factorial(k) for k in range(self.degree + 1)])
        taylor[2:, [0, -1]] = 0.0
        return breaks, np.ascontiguousarray(taylor.transpose(2, 0, 1))

    def columns(self, x: Floats) -> list[Floats]:
        return self._evaluated(self.pieces[1], x)

    def slopes(self, x: Floats) -> list[Floats]:
        """The derivatives of `columns`."""
        return self._evaluated(np.polynomial.polynomial.polyder(self.pieces[1], axis=1), x)

    def _evaluated(self, polynomials: Floats, x: Floats) -> list[Floats]:
        breaks = self.pieces[0]
        interval = breaks.searchsorted(x, side="right")
        distance = x - breaks.take(interval - 1, mode="clip")
        columns: list[Floats] = []
        # As many columns at a time as stay in the cache.
        step = max(_CACHED_CELLS // max(len(x), 1), 1)
        for start in range(0, len(polynomials), step):
            *lower, highest = polynomials[start : start + step].swapaxes(0, 1)
            values = highest.take(interval, axis=1, mode="clip")
            for coefficients in reversed(lower):
                values *= distance
                values += coefficients.take(interval, axis=1, mode="clip")
            columns += list(values)
        return columns


Basis: TypeAlias = Polynomial | Spline
