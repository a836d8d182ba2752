"""Exact steps for a design in which one column has too many levels for a dense matrix.

No row has two levels of one column, so that column's part of X'DX is diagonal. Eliminating it
leaves a small matrix in the other terms: its Schur complement.
"""

from dataclasses import replace

import numpy as np

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.line_search import line_search
from dlinear.solvers.newton import longest_level_steps
from dlinear.solvers.objective import Limits, Objective, Request, Solution, Solver
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.products import CrossProducts

# Below this, what elimination leaves of some term is too near rounding to steer by.
_USABLE = 1e-10
# Near an optimum, each step gains far less than the last. On the way to infinity, a third as much.
_SLOW, _NO_GAIN = 0.1, 1e-24


class Elimination:
    """Solves with X'DX + diag(ridge), on the coefficients that are free.

    products: X'DX for a unit of weight. ridge: (columns,).
    weakest: the least share of its own variance that any mix of the other terms is left with.
    """

    def __init__(self, coordinates: Coordinates, products: CrossProducts, ridge: Floats) -> None:
        self._coordinates, free = coordinates, coordinates.used
        sizes = [len(table) for table in products.by_level]
        largest = int(np.argmax(sizes))
        self._levels = len(products.dense) + sum(sizes[:largest]) + np.arange(sizes[largest])
        others = np.delete(np.arange(len(free)), self._levels)
        kept = np.flatnonzero(free[others])
        self._others = others[kept]

        rest, border = products.bordered(largest)
        diagonal = products.squares[largest] + ridge[self._levels]
        is_free = free[self._levels]
        self._inverse = (
            np.divide(1, diagonal, np.zeros(len(diagonal)), where=diagonal > 0) * is_free
        )
        self._border = border[:, kept]
        matrix = rest.to_matrix()[np.ix_(kept, kept)] + np.diag(ridge[self._others])
        self._scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
        matrix -= self._border.T @ (self._inverse[:, None] * self._border)
        self._values, self._vectors = np.linalg.eigh(matrix * np.outer(self._scale, self._scale))
        self.weakest = float(self._values.min(initial=1.0)) if diagonal[is_free].all() else 0.0

    @property
    def is_usable(self) -> bool:
        return self.weakest > _USABLE

    def __call__(self, gradient: Floats) -> Floats:
        slope = self._coordinates.unpack(gradient)[:, 0]
        alone = self._inverse * slope[self._levels]
        reduced = self._scale * (slope[self._others] - alone @ self._border)
        step = np.zeros_like(slope)
        step[self._others] = self._scale * (
            self._vectors @ (reduced @ self._vectors / self._values)
        )
        step[self._levels] = alone - self._inverse * (self._border @ step[self._others])
        return self._coordinates.pack(step)


def newton_by_elimination(objective: Objective, limits: Limits) -> Solver[Solution]:
    """Under separation it stops short. It does not follow terms to their limits."""
    coordinates = objective.coordinates
    ridge = coordinates.penalty_weights(objective.penalty)[1]
    here = yield Request(objective.null_model, with_hessian=True)
    gain = np.inf
    for iteration in range(1, limits.max_iter + 1):
        if objective.is_perfect(here):
            return Solution(here, False, iteration)
        assert here.products is not None
        needed = np.abs(here.gradient) / longest_level_steps(here.position) - objective.l2
        lacking = coordinates.unpack(needed)[:, 0] - here.products.diagonal()
        damping = np.maximum(lacking, 0.0) * coordinates.levels
        solve = Elimination(coordinates, here.products, ridge + damping)
        if not solve.is_usable:
            return Solution(here, False, iteration)
        step = -solve(here.gradient)
        gain, earlier_gain = -objective.slope(here, step) / 2, gain
        # Newton's error is about half the square of its step.
        if objective.largest_effect(step) ** 2 / 2 <= limits.tol and not damping.any():
            position, value = here.position + step, here.value - gain
            loss = value - objective.penalty_at(position)
            return Solution(
                replace(here, position=position, loss=loss, value=value), True, iteration
            )
        if _SLOW * earlier_gain < gain < _NO_GAIN:
            return Solution(here, False, iteration)
        found = yield from line_search(objective, here, step, with_hessian=True)
        if found is None:
            return Solution(here, False, iteration)
        here = found[0]
    return Solution(here, False, limits.max_iter)
