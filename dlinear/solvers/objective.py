"""The objective as solvers see it, and the protocol by which they ask for it.

A solver is a generator: it yields a `Request` and is sent a `Point`. Whoever drives it decides
where points come from, so many solvers can share one pass.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from dlinear.solvers.coordinates import Coordinates, Penalty
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import Derivatives

T = TypeVar("T")

# Below this share of the null model's loss, every row is predicted with certainty.
_PERFECT = 1e-10


class Request(NamedTuple):
    position: Floats
    with_hessian: bool = False


@dataclass(frozen=True)
class Point:
    """loss: the mean loss. value: that plus the penalty. The derivatives leave out its L1 part.
    weight: the total over which the mean was taken.
    products: in place of `hessian` where that would be too large, the loss's own, on all columns.
    """

    position: Floats
    weight: float
    loss: float
    value: float
    gradient: Floats
    hessian: Floats | None
    products: CrossProducts | None = None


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
class Objective:
    """offset: (predictors,), added to the predictors in training only.
    reach: (columns,), how far from its shift each column goes.
    curvature: the loss's second derivative by a predictor, in the model without features.
    gram: X'WX for a unit of weight; None where there are too many terms for it.
    null_intercept, null_loss: the optimum of the model without features.
    """

    coordinates: Coordinates
    family: Family
    penalty: Penalty
    offset: Floats
    reach: Floats
    curvature: float
    gram: Floats | None
    null_intercept: Floats
    null_loss: float

    @property
    def null_model(self) -> Floats:
        coefficients = np.zeros(self.coordinates.free.shape)
        coefficients[0] = self.null_intercept
        return self.coordinates.pack(coefficients)

    def is_perfect(self, point: Point) -> bool:
        return not self.penalty.alpha and point.loss < _PERFECT * self.null_loss

    @cached_property
    def l1(self) -> Floats:
        return self.coordinates.pack(self.coordinates.penalty_weights(self.penalty)[0])

    @cached_property
    def l2(self) -> Floats:
        return self.coordinates.pack(self.coordinates.penalty_weights(self.penalty)[1])

    @cached_property
    def metric(self) -> Floats:
        """The Hessian if every row had the typical curvature: the yardstick for the real one."""
        assert self.gram is not None
        blocks = np.kron(np.eye(self.family.n_predictors), self.curvature * self.gram)
        return self.coordinates.pack_matrix(blocks) + np.diag(self.l2)

    def coefficients(self, position: Floats) -> Floats:
        """(columns, predictors), as a pass needs them."""
        coefficients = self.coordinates.unpack(position)
        coefficients[0] += self.offset
        return coefficients

    def point(self, position: Floats, sums: Derivatives) -> Point:
        gradient = self.coordinates.pack(sums.gradient) / sums.weight + self.l2 * position
        hessian = products = None
        if sums.hessian is not None and self.gram is None:
            (products,) = (part.divided(sums.weight) for part in sums.hessian.parts)
        elif sums.hessian is not None:
            hessian = self.coordinates.pack_matrix(sums.hessian.assemble(self.family)) / sums.weight
            hessian[np.diag_indices_from(hessian)] += self.l2
        loss = sums.loss / sums.weight
        value = loss + self.penalty_at(position)
        return Point(position, sums.weight, loss, value, gradient, hessian, products)

    def penalty_at(self, position: Floats) -> float:
        return float(self.l1 @ np.abs(position) + self.l2 @ position**2 / 2)

    def slope(self, point: Point, step: Floats) -> float:
        """The first-order change in the value over a whole step."""
        moved = np.abs(point.position + step) - np.abs(point.position)
        return float(point.gradient @ step + self.l1 @ moved)

    def largest_effect(self, step: Floats) -> float:
        """The most that one coefficient's change moves any row's predictor."""
        return float(np.abs(step * self.coordinates.pack(self.reach)).max(initial=0.0))

    def typical_effect(self, step: Floats) -> float:
        """The same, for a row one standard deviation from the mean."""
        spread = np.where(self.coordinates.spread > 0, self.coordinates.spread, self.reach)
        return float(np.abs(step * self.coordinates.pack(spread)).max(initial=0.0))
