"""The package's own numeric variable, and its bases, which give the same columns as R's.

A formula gives a *plan* for a basis. The plan learns from the training rows, and is then replaced
by a `Number` that has the basis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import factorial
from typing import Literal

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.terms.limits import MAX_DEGREE, MAX_KNOTS
from dlinear.terms.questions import AskMoments, AskQuantiles, Question
from dlinear.terms.variables import Numeric, S, SqlBuilder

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

    def sql_columns(self, x: S, sql: SqlBuilder[S]) -> list[S]:
        q = [sql.double(0), sql.double(self.n_rows**-0.5)]
        for a, b, b_before in zip(self.a, self.b, (0.0, *self.b), strict=False):
            raised = sql.apply("*", sql.apply("-", x, a), q[-1])
            unscaled = sql.apply("-", raised, sql.apply("*", b_before, q[-2]))
            q.append(sql.named(sql.apply("/", unscaled, b)))
        return q[2:]


class Piecewise(ABC):
    """Columns that are polynomials between knots, and go on as straight lines past the ends."""

    @property
    @abstractmethod
    def pieces(self) -> tuple[Floats, Floats]:
        """The distinct knots, and a polynomial for each interval that they leave, the ends too.

        Those are (columns, powers from zero, intervals), in x less the knot at the interval's
        left. The first interval has none, and takes the knot at its right.
        """

    def columns(self, x: Floats) -> list[Floats]:
        return self._evaluated(self.pieces[1], x)

    def slopes(self, x: Floats) -> list[Floats]:
        """The derivatives of `columns`."""
        return self._evaluated(np.polynomial.polynomial.polyder(self.pieces[1], axis=1), x)

    def sql_columns(self, x: S, sql: SqlBuilder[S]) -> list[S]:
        breaks, polynomials = self.pieces
        interval, origins = sql.named(sql.interval(x, breaks)), [breaks[0], *breaks]

        def piece(k: int, coefficients: Floats) -> S:
            distance = sql.apply("-", x, origins[k])
            return sql.polynomial(distance, np.trim_zeros(coefficients, "b").tolist())

        pieces = ({k: piece(k, c) for k, c in enumerate(each.T) if c.any()} for each in polynomials)
        return [sql.named(sql.chosen(interval, each)) for each in pieces]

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

    @staticmethod
    def _pieces_of(
        spline: Callable[..., Floats], breaks: Floats, degree: int
    ) -> tuple[Floats, Floats]:
        """spline: one of SciPy's, which gives the derivative `nu` of every column."""
        origins = np.append(breaks[0], breaks)
        taylor = np.array([spline(origins, nu=k) / factorial(k) for k in range(degree + 1)])
        taylor[2:, [0, -1]] = 0.0
        return breaks, np.ascontiguousarray(taylor.transpose(2, 0, 1))


@dataclass(frozen=True)
class Spline(Piecewise):
    """B-splines without the first.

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
        from scipy.interpolate import BSpline  # slow to import, and workers are sent the result

        knots = np.pad(self.knots, self.degree, mode="edge")
        mixing = np.eye(len(knots) - self.degree - 1)[:, 1:]
        if self.is_natural:
            bends = BSpline(knots, mixing, self.degree)(knots[[0, -1]], nu=2)
            # A negative zero would flip the sign of a Householder reflection.
            mixing = mixing @ np.linalg.qr(bends.T + 0.0, mode="complete")[0][:, 2:]
        return self._pieces_of(BSpline(knots, mixing, self.degree), np.unique(knots), self.degree)


@dataclass(frozen=True)
class Number(Numeric):
    """A number, as it stands or through a basis."""

    kind = "numeric"

    basis: Polynomial | Spline | None = None

    @property
    def width(self) -> int:
        return self.basis.width if self.basis else 1

    @property
    def is_plain(self) -> bool:
        return self.basis is None

    @property
    def is_ordered(self) -> bool:
        return self.is_plain

    def rises(self) -> Floats:
        return np.array([[(self.high or 0.0) - (self.low or 0.0) or 1.0]])

    def columns(self, x: Floats) -> list[Floats]:
        return self.basis.columns(x) if self.basis else [x]

    def slopes(self, x: Floats) -> list[Floats]:
        return self.basis.slopes(x) if self.basis else [np.ones(len(x))]

    def sql_columns(self, x: S, sql: SqlBuilder[S]) -> list[S]:
        return self.basis.sql_columns(x, sql) if self.basis else [x]


@dataclass(frozen=True)
class PolynomialPlan(Numeric):
    degree: int

    @property
    def width(self) -> int:
        return self.degree

    @property
    def question(self) -> Question:
        return AskMoments(self.name, self.expression, self.degree)

    def learnt(self, moments: Moments) -> Number:
        a, b = moments.recurrence()
        if len(b) < self.degree or not b.all():
            raise DataError(
                f"{self.name!r} needs more than {self.degree} distinct values, but has "
                f"{moments.n_distinct}. Lower the degree, or leave it out."
            )
        basis = Polynomial(moments.n_rows, tuple(a.tolist()), tuple(b.tolist()))
        return Number(self.name, self.expression, basis)


@dataclass(frozen=True)
class SplinePlan(Numeric):
    """knots: the inner ones; or how many, to be put at evenly spaced quantiles."""

    degree: int
    knots: tuple[float, ...] | int
    is_natural: bool

    @property
    def width(self) -> int:
        n_knots = self.knots if isinstance(self.knots, int) else len(self.knots)
        return n_knots + (1 if self.is_natural else self.degree)

    @property
    def question(self) -> Question:
        return AskQuantiles(self.name, self.expression)

    def learnt(self, quantiles: Quantiles) -> Number:
        basis = Spline(self.degree, self.knots_at(quantiles), self.is_natural)
        return Number(self.name, self.expression, basis)

    def knots_at(self, quantiles: Quantiles) -> tuple[float, ...]:
        """With the ends."""
        low, high = quantiles.low, quantiles.high
        if low == high:
            raise only_one_value(self.name)
        if isinstance(self.knots, int):
            # Tied values give tied knots. At an end, or past the degree, those would add nothing.
            inner = quantiles.at(np.arange(1, self.knots + 1) / (self.knots + 1))
            inner, ties = np.unique(inner[(low < inner) & (inner < high)], return_counts=True)
            knots = tuple(inner.repeat(np.minimum(ties, self.degree)).tolist())
        elif not low < (knots := self.knots)[0] <= knots[-1] < high:
            raise DataError(
                f"The knots of {self.name!r} must lie strictly inside its range in training, which "
                f"is {low:g} to {high:g}. Leave out the others."
            )
        return low, *knots, high


def only_one_value(name: str) -> DataError:
    return DataError(f"{name!r} has only one value to learn from. Leave it out.")
