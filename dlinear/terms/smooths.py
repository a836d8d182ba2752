"""Penalised splines, `s(x)`: natural cubic splines, with a penalty on the integral of f''(x)^2."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.distribution import Quantiles
from dlinear.terms.bases import Piecewise, SplinePlan
from dlinear.terms.limits import MAX_KNOTS
from dlinear.terms.questions import AskQuantiles, Question
from dlinear.terms.variables import Numeric, S, SqlBuilder

if TYPE_CHECKING:
    from dlinear.solvers.penalties import Penalty

_N_QUANTILES = 1000
# A monotone smooth's slope is bounded on so many parts of each interval between knots.
_N_PARTS = 32


@dataclass(frozen=True)
class SmoothBasis(Piecewise):
    """Demmler and Reinsch's basis, in which the penalty is diagonal. So no strength, however large,
    costs the straight line any digits. The line comes first, and then ever rougher curves.

    heights: (columns, knots), the values at the knots, which fix each natural spline.
    roughness: (columns,), the integral of each one's squared second derivative.
    """

    knots: tuple[float, ...]
    heights: tuple[tuple[float, ...], ...]
    roughness: tuple[float, ...]

    def __post_init__(self) -> None:
        n_knots = len(self.knots)
        if not (
            2 <= n_knots <= MAX_KNOTS + 2
            and all(a < b for a, b in pairwise(self.knots))
            and list(map(len, self.heights)) == [n_knots] * (n_knots - 1)
            and len(self.roughness) == n_knots - 1
        ):
            raise ValueError("these are not the knots and curves of a smooth")

    @classmethod
    def of(cls, knots: Floats, quantiles: Quantiles) -> Self:
        """Its columns are about orthonormal on rows with these quantiles, and zero at the least."""
        from scipy.interpolate import CubicSpline  # slow to import

        low, span = knots[0], knots[-1] - knots[0]
        places, heights = (knots - low) / span, _of_unit_roughness(np.diff(knots) / span)
        # Each knot counts as one more row, so that no curve is zero on all the rows.
        values = quantiles.at((np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES)
        points = np.append((values - low) / span, places)
        weight = np.repeat(
            [1 / _N_QUANTILES, 1 / quantiles.counts.sum()], [len(values), len(knots)]
        )
        root = np.sqrt(weight / weight.sum())[:, None]
        lines = np.vander(points, 2) * root
        curves = CubicSpline(places, heights, bc_type="natural")(points) * root
        trend = np.linalg.lstsq(lines, curves)[0]
        _, sizes, mixing = np.linalg.svd(curves - lines @ trend, full_matrices=False)
        heights = (heights - np.outer(places, trend[0])) @ mixing.T / sizes
        heights *= np.where(heights[-1] < 0, -1, 1)
        line = places / np.sqrt(np.cov(points, aweights=weight, ddof=0))
        by_column = tuple(map(tuple, np.vstack([line, heights.T]).tolist()))
        return cls(tuple(knots.tolist()), by_column, (0.0, *(sizes**-2 / span**3).tolist()))

    @cached_property
    def pieces(self) -> tuple[Floats, Floats]:
        from scipy.interpolate import CubicSpline

        knots = np.array(self.knots)
        spline = CubicSpline(knots, np.transpose(self.heights), bc_type="natural")
        return self._pieces_of(spline, knots, degree=3)


def _of_unit_roughness(gaps: Floats) -> Floats:
    """(knots, curves): the heights of natural splines whose penalty is the identity matrix.

    The second derivatives d at the inner knots have the roughness d'Bd, and Bd is the second
    divided differences of the heights (Green and Silverman, 1994, section 2.1).
    """
    n_inner = len(gaps) - 1
    beside = np.eye(n_inner, k=1) * gaps[:-1] / 6
    bends = np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T
    differences = np.diff(np.diff(np.eye(n_inner + 2), axis=0) / gaps[:, None], axis=0)
    inner = np.linalg.solve(differences[:, 1:-1], np.linalg.cholesky(bends))
    return np.pad(inner, ((1, 1), (0, 0)))


@dataclass(frozen=True)
class Smooth(Numeric):
    """k: the number of knots, unless there are fewer distinct values."""

    kind = "s"
    estimates_strength = True

    k: int = 10
    _: KW_ONLY
    basis: SmoothBasis | None = None

    def __post_init__(self) -> None:
        if not 3 <= self.k <= MAX_KNOTS + 2:
            raise ValueError(f"k must be a whole number from 3 to {MAX_KNOTS + 2}")

    @property
    def width(self) -> int:
        return len(self.basis.heights) if self.basis else self.k - 1

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def question(self) -> Question | None:
        return None if self.basis else AskQuantiles(self.name, self.expression)

    def learnt(self, quantiles: Quantiles) -> Self:
        plan = SplinePlan(self.name, self.expression, 3, self.k - 2, is_natural=True)
        knots = np.unique(plan.knots_at(quantiles))
        if len(knots) < self.k:  # the rows' quantiles are tied, so those of the values stand in
            values = np.unique([quantiles.low, *quantiles.values, quantiles.high])
            knots = np.quantile(values, np.linspace(0, 1, min(self.k, len(values))))
        return replace(self, basis=SmoothBasis.of(knots, quantiles))

    def penalty(self) -> "Penalty":
        from dlinear.solvers.penalties import Quadratic  # workers do without the solvers

        return Quadratic(np.array(self._basis.roughness))

    def rises(self) -> Floats:
        """The slope is a quadratic on each part, and lies above the least of its Bézier control
        points. Those at the parts' ends lie between their neighbours, so the middle ones do."""
        knots = np.array(self._basis.knots)
        points = np.linspace(knots[:-1], knots[1:], 2 * _N_PARTS + 1)
        slopes = np.reshape(self.slopes(points.ravel()), (-1, *points.shape))
        middles = 2 * slopes[:, 1::2] - (slopes[:, :-1:2] + slopes[:, 2::2]) / 2
        return (middles * np.diff(knots)).reshape(self.width, -1).T

    def columns(self, x: Floats) -> list[Floats]:
        return self._basis.columns(x)

    def slopes(self, x: Floats) -> list[Floats]:
        return self._basis.slopes(x)

    def sql_columns(self, x: S, sql: SqlBuilder[S]) -> list[S]:
        return self._basis.sql_columns(x, sql)

    @property
    def _basis(self) -> SmoothBasis:
        if self.basis is None:
            raise ValueError(f"the smooth {self.name!r} has no basis")
        return self.basis
