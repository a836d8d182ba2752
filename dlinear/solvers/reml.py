"""The strengths of ridge penalties, by restricted maximum likelihood, from cross-products alone.

Let S be the sum of the penalties, each times its strength, and A = X'WX + S. With D the least
penalised sum of squares, REML minimises

    D / dispersion + log|A| - log|S|,

where |S| is the product of the entries that are not zero. An unknown dispersion is profiled out,
which makes the first term (rows - unpenalised columns) log D. The derivative by the logarithm of
one strength is b'Sb / dispersion less the effective degrees of freedom, both on its own columns.

Under constraints, D is their least. The determinants count every coefficient as free, so that the
criterion does not jump where a constraint begins to bind.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlinear.solvers.bordered import Bordered, Schur
from dlinear.solvers.inequalities import Inequalities
from dlinear.solvers.rank import GRAM_RESOLUTION
from dlinear.stats.arrays import Floats

# A penalty that leaves its columns this many degrees of freedom counts as infinite. It is then
# made so much stronger again.
_NO_FREEDOM = 1e-6
# The least strength, relative to a typical column's own squares. Below it, A would be singular.
_WEAKEST = 1e-9
# The error that may remain in each strength's logarithm, in standard errors.
_TOLERANCE = 1e-5
# Residuals under this share of the sum of squares that they start from are rounding.
_PERFECT = 1e-14
_FIXED_POINT_STEPS, _MOST_STEPS, _MOST_TRIALS = 3, 200, 8


class Strength(NamedTuple):
    """is_infinite: whether REML would remove what it penalises. The value is then merely huge."""

    value: float
    is_infinite: bool = False


@dataclass(frozen=True)
class WorkingModel:
    """A weighted sum of squares, as the quadratic squares + 2 g'd + d'Hd in d = b - position.

    For a likelihood, H is the information and `squares` is Pearson's statistic.
    dispersion: None if it is to be estimated.
    """

    matrix: Bordered
    position: Floats
    gradient: Floats
    squares: float
    n_rows: int
    dispersion: float | None

    def about(self, position: Floats) -> "WorkingModel":
        move = position - self.position
        gradient = self.gradient + self.matrix.times(move)
        squares = self.squares + float((self.gradient + gradient) @ move)
        return replace(self, position=position, gradient=gradient, squares=squares)

    def minimum(self, schur: Schur, bounds: Inequalities) -> Floats:
        free = schur.solve(self.matrix.times(self.position) - self.gradient)
        return free + schur.solve(bounds.under(schur.solve)(free)) if bounds else free


def reml(
    model: WorkingModel, ridges: Floats, start: Sequence[Strength], bounds: Inequalities
) -> list[Strength]:
    """ridges: (penalties, columns), the diagonal of each. No two share a column."""
    from scipy.optimize import minimize  # scipy.optimize is large

    criterion = _Criterion(model, ridges, np.array([each.value for each in start]), bounds)
    u, (_, slope, freedom) = criterion.start, criterion.at(criterion.start)
    # Fellner and Schall's update gets near from any start, but then slows down.
    for _ in range(_FIXED_POINT_STEPS):
        if (np.abs(slope * np.expm1(-u)) < np.sqrt(freedom) + _TOLERANCE).all():
            break
        u = criterion.updated(u, slope, freedom)
        _, slope, freedom = criterion.at(u)
    scale = np.sqrt(np.maximum(freedom, 1.0))

    def scaled(x: Floats) -> tuple[float, Floats]:
        value, slope, _ = criterion.at(x / scale)
        return value, slope / scale

    options = {"gtol": _TOLERANCE, "ftol": 0.0, "maxiter": _MOST_STEPS, "maxls": _MOST_TRIALS}
    ends = np.column_stack([_NO_FREEDOM * scale, criterion.highest * scale])
    u = minimize(scaled, u * scale, jac=True, bounds=ends, options=options).x / scale
    is_infinite = (u < 2 * _NO_FREEDOM) | (criterion.at(u)[2] < _NO_FREEDOM)
    values = criterion.strengths(np.where(is_infinite, _NO_FREEDOM**2, u))
    return list(map(Strength, values.tolist(), is_infinite.tolist()))


class _Criterion:
    """As a function of u = log(1 + t / strength), where t is the trace of S^-1 X'WX.

    Near zero, u is about the degrees of freedom. So an infinite strength is a bound that can be
    reached, and where the slope says whether to leave it. In log(strength) it would be a plateau.
    """

    def __init__(
        self, model: WorkingModel, ridges: Floats, strengths: Floats, bounds: Inequalities
    ) -> None:
        self._bounds = bounds
        self._ridges, self._is_own, squares = ridges, ridges > 0, model.matrix.diagonal()
        ratios = [squares[own > 0] / own[own > 0] for own in ridges]
        self._traces = np.array([each.sum() or 1.0 for each in ratios])
        typical = [np.median(each[each > 0]) if each.any() else 1.0 for each in ratios]
        self.highest = np.log1p(self._traces / (_WEAKEST * np.array(typical)))
        self.start = np.log1p(self._traces / strengths).clip(_NO_FREEDOM, self.highest)
        self._jitter = 2 * GRAM_RESOLUTION * squares  # so that no column is ever left out
        self._n_free = model.n_rows - np.count_nonzero(model.matrix.used & ~ridges.any(axis=0))
        self._last = self.start, Schur(model.matrix, self._ridge(self.start) + self._jitter)
        # About a point near the optimum, the criterion's changes are not lost in its rounding.
        near = model.about(model.minimum(self._last[1], bounds))
        self._model = replace(near, squares=max(near.squares, 0.0))
        self._floor = _PERFECT * model.squares + np.finfo(float).tiny
        self._base = self._model.squares + self._floor
        self._known: dict[bytes, tuple[float, Floats, Floats]] = {}

    def strengths(self, u: Floats) -> Floats:
        return self._traces / np.expm1(u)

    def at(self, u: Floats) -> tuple[float, Floats, Floats]:
        """The value, its slope in u, and each penalty's degrees of freedom."""
        key = u.astype(np.float64).round(13).tobytes()
        if key not in self._known:
            self._known[key] = self._evaluated(u)
        return self._known[key]

    def updated(self, u: Floats, slope: Floats, freedom: Floats) -> Floats:
        """Each strength times dispersion * freedom / b'Sb."""
        explained = np.maximum(freedom + slope * np.expm1(-u), 0.0)
        ratio = explained / np.maximum(freedom, _NO_FREEDOM**2)
        return np.log1p(np.expm1(u) * ratio).clip(_NO_FREEDOM, self.highest)

    def _ridge(self, u: Floats) -> Floats:
        return self.strengths(u) @ self._ridges

    def _evaluated(self, u: Floats) -> tuple[float, Floats, Floats]:
        model, ridge = self._model, self._ridge(u)
        if not np.array_equal(u, self._last[0]):
            self._last = u, Schur(model.matrix, ridge + self._jitter)
        schur = self._last[1]
        b = model.minimum(schur, self._bounds)
        penalties = self._is_own @ (ridge * b**2)
        rise = replace(model, squares=0.0).about(b).squares + penalties.sum()
        if (dispersion := model.dispersion) is None:
            rise = max(rise, self._floor - self._base)
            dispersion = (self._base + rise) / self._n_free
            value = self._n_free * np.log1p(rise / self._base)
        else:
            value = rise / dispersion
        value += schur.log_determinant(np.where(ridge > 0, ridge, 1.0))
        freedom = np.maximum(self._is_own @ schur.freedom(), 0.0)
        return float(value), (penalties / dispersion - freedom) / np.expm1(-u), freedom
