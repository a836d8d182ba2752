"""The objective as solvers see it, and the protocol by which they ask for it.

A solver is a generator: it yields a `Request` and is sent a `Point`. Whoever drives it decides
where points come from, so many solvers can share one pass.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from scipy.linalg import lstsq

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.penalties import TotalPenalty
from dlinear.solvers.rank import GRAM_RESOLUTION
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families import Family, Gaussian
from dlinear.stats.summaries.class_curvature import ClassCurvature, ClassDerivatives
from dlinear.stats.summaries.derivatives import Derivatives

T = TypeVar("T")

# Below this share of the null model's loss, every row is predicted with certainty.
_PERFECT = 1e-10
# A row counts as certain once its residual is under this share of a typical one. Newton's method
# takes separated rows far below that, and the linear program clears any others.
_CERTAIN = 1e-4


class Request(NamedTuple):
    position: Floats
    with_hessian: bool = False


@dataclass(frozen=True)
class Point:
    """loss: the mean loss. value: that plus the penalty. The derivatives leave out its kinks.
    weight: the total over which the mean was taken.
    diagonal: the Hessian's, however that is held; empty without one.
    products: in place of `hessian` where that would be too large, the loss's own, on all columns.
    by_class: in place of both for three or more classes. It is a sum, and not a mean.
    """

    position: Floats
    weight: float
    loss: float
    value: float
    gradient: Floats
    hessian: Floats | None
    diagonal: Floats
    products: CrossProducts | None = None
    by_class: ClassCurvature | None = None


@dataclass(frozen=True)
class Solution:
    point: Point
    converged: bool
    n_iterations: int


class Limits(NamedTuple):
    """tol: the error that may remain in a coefficient's effect on the linear predictor."""

    tol: float
    max_iter: int


Solver: TypeAlias = Generator[Request, Point, T]
Evaluate: TypeAlias = Callable[[Request], Point]


def drive(solver: Solver[T], evaluate: Evaluate) -> T:
    try:
        request = next(solver)
        while True:
            request = solver.send(evaluate(request))
    except StopIteration as finished:
        return finished.value


@dataclass(frozen=True)
class Baseline:
    """The model without features, against which a solver measures its steps.

    intercept: (predictors,), at its optimum. loss: the mean loss there, or about that.
    curvature: the loss's second derivative by a predictor there.
    unit: the size of a predictor: 1 on a log scale, and otherwise in the target's units.
    offset: (predictors,), added to the predictors in training only.
    is_separable: whether every target is at the edge of its range, as classes are.
    """

    family: Family
    intercept: Floats
    loss: float
    curvature: float
    unit: float = 1.0
    offset: Floats | float = 0.0
    is_separable: bool = False

    @classmethod
    def of_least_squares(cls, mean_square: float, offset: float = 0.0) -> Self:
        """`mean_square` is the target's, about `offset`."""
        return cls(Gaussian(), np.zeros(1), mean_square / 2, 1.0, mean_square**0.5 or 1.0, offset)

    @property
    def size(self) -> float:
        """The scale of the loss, which is 1 for a negative log-probability."""
        return 1.0 if self.is_separable else self.curvature * self.unit**2

    @property
    def certain(self) -> float:
        """The residual under which a row at the edge of its range counts as certain."""
        return _CERTAIN * self.curvature * self.unit


@dataclass(frozen=True)
class Objective:
    """penalty: on the free coefficients.
    reach: (columns,), how far from its shift each column goes.
    gram: X'WX for a unit of weight; None where there are too many terms for it.
    """

    coordinates: Coordinates
    baseline: Baseline
    penalty: TotalPenalty
    reach: Floats
    gram: Floats | None

    @property
    def family(self) -> Family:
        return self.baseline.family

    @cached_property
    def null_model(self) -> Floats:
        """The baseline's predictor. Without an intercept, the nearest that the columns give,
        as far as the penalty allows."""
        coordinates = self.coordinates
        constant: Floats = np.zeros(len(coordinates.used))
        constant[0] = 1.0
        if not coordinates.used[0] and self.gram is not None and self.baseline.intercept.any():
            constant = self.nearest(constant)
        position = coordinates.pack(np.outer(constant, self.baseline.intercept))
        is_forbidden = np.isinf(self.penalty.kink.slopes(position))
        return np.where(is_forbidden | self.penalty.inequalities.involved, 0.0, position)

    def nearest(self, coefficients: Floats) -> Floats:
        """The coefficients (columns,) on the columns in use that best give the same predictor."""
        assert self.gram is not None
        used, nearest = self.coordinates.used, coefficients * self.coordinates.used
        if (rest := coefficients - nearest).any():
            scale = np.sqrt(self.gram.diagonal()[used])
            gram = self.gram[np.ix_(used, used)] / np.outer(scale, scale)
            right = self.gram[used] @ rest / scale
            nearest[used] += lstsq(gram, right, GRAM_RESOLUTION, lapack_driver="gelsy")[0] / scale
        return nearest

    @cached_property
    def can_separate(self) -> bool:
        """Whether the penalty leaves any term free to go to infinity."""
        is_term = self.coordinates.pack(np.arange(len(self.reach)) > 0)
        return not (self.penalty and self.penalty.shrunk[is_term].all())

    def is_perfect(self, point: Point) -> bool:
        """Whether every row is predicted with certainty: complete separation."""
        is_certain = self.baseline.is_separable and point.loss < _PERFECT * self.baseline.loss
        return is_certain and self.can_separate

    @cached_property
    def metric(self) -> Floats:
        """The Hessian if every row had the baseline's curvature. The real one is judged by it."""
        assert self.gram is not None
        blocks = np.kron(np.eye(self.family.n_predictors), self.baseline.curvature * self.gram)
        return self.coordinates.pack_matrix(blocks) + self.penalty.hessian()

    def coefficients(self, position: Floats) -> Floats:
        """(columns, predictors), as a pass needs them."""
        coefficients = self.coordinates.unpack(position)
        coefficients[0] += self.baseline.offset
        return coefficients

    def point(self, position: Floats, sums: Derivatives | ClassDerivatives) -> Point:
        if isinstance(sums, ClassDerivatives):
            return replace(self.point(position, sums.derivatives), by_class=sums.curvature)
        coordinates, penalty = self.coordinates, self.penalty
        gradient = coordinates.pack(sums.gradient) / sums.weight + penalty.gradient(position)
        hessian = products = None
        diagonal: Floats = np.empty(0)
        if sums.hessian is not None and self.gram is None:
            products = sums.hessian.parts[0].divided(sums.weight)
            diagonal = coordinates.pack(products.diagonal()) + penalty.diagonal
        elif sums.hessian is not None:
            hessian = coordinates.pack_matrix(sums.hessian.assemble(self.family)) / sums.weight
            if penalty:
                hessian += penalty.hessian(position)
            diagonal = hessian.diagonal()
        loss = sums.loss / sums.weight
        value = loss + penalty.value(position)
        return Point(position, sums.weight, loss, value, gradient, hessian, diagonal, products)

    def slope(self, point: Point, step: Floats) -> float:
        """The first-order change in the value over a whole step. The kinks' change is exact."""
        slope, kink = point.gradient @ step, self.penalty.kink
        if not self.penalty.is_smooth:
            slope += np.sum(kink.values(point.position + step) - kink.values(point.position))
        return float(slope)

    @cached_property
    def largest_effects(self) -> Floats:
        """For each coefficient, the most that a change of 1 moves any row's predictor."""
        return self.coordinates.pack(self.reach) / self.baseline.unit

    @cached_property
    def typical_effects(self) -> Floats:
        """The same, for a row one standard deviation from the mean."""
        spread = np.where(self.coordinates.spread > 0, self.coordinates.spread, self.reach)
        return self.coordinates.pack(spread) / self.baseline.unit

    def largest_effect(self, step: Floats) -> float:
        return float(np.abs(step * self.largest_effects).max(initial=0.0))

    def typical_effect(self, step: Floats) -> float:
        return float(np.abs(step * self.typical_effects).max(initial=0.0))
