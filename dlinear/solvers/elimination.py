"""Exact steps for a design in which one column has too many levels for a dense matrix.

No row has two levels of one column, so that column's part of X'DX is diagonal. Eliminating it
leaves a small matrix in the other terms: its Schur complement.
"""

import numpy as np

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.curvature import Curvature
from dlinear.solvers.rank import factor_of
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.products import CrossProducts

# Below this, what elimination leaves of some term is mostly rounding.
_USABLE = 1e-10


class Elimination(Curvature):
    """Solves with X'DX + diag(ridge), on the coefficients that are free.

    products: X'DX for a unit of weight. ridge: (free coefficients,).
    others: the free columns that are not eliminated. norms: theirs. reduced: their complement.
    weakest: the least share of its own variance that any mix of the other terms is left with.
    """

    finds_limits = False

    def __init__(self, coordinates: Coordinates, products: CrossProducts, ridge: Floats) -> None:
        self._coordinates, free = coordinates, coordinates.used
        ridge = coordinates.unpack(ridge)[:, 0]
        sizes = [len(table) for table in products.by_level]
        largest = int(np.argmax(sizes))
        self._levels = len(products.dense) + sum(sizes[:largest]) + np.arange(sizes[largest])
        others = np.delete(np.arange(len(free)), self._levels)
        kept = np.flatnonzero(free[others])
        self.others = others[kept]

        rest, border = products.bordered(largest)
        diagonal = products.squares[largest] + ridge[self._levels]
        is_free = free[self._levels]
        self._inverse = (
            np.divide(1, diagonal, np.zeros(len(diagonal)), where=diagonal > 0) * is_free
        )
        self._border = border[:, kept]
        matrix = rest.to_matrix()[np.ix_(kept, kept)] + np.diag(ridge[self.others])
        self.norms = np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
        matrix -= self._border.T @ (self._inverse[:, None] * self._border)
        self.reduced, self._scale = matrix, 1 / self.norms
        self._values, self._vectors = np.linalg.eigh(matrix * np.outer(self._scale, self._scale))
        self.weakest = float(self._values.min(initial=1.0)) if diagonal[is_free].all() else 0.0
        self.is_usable = self.weakest > _USABLE

    def dependence(self) -> tuple[Bools, Floats]:
        """The columns that the rest span, and (columns, directions) that change no prediction."""
        factor = factor_of(self.reduced, self.norms)
        null = np.zeros((len(self._coordinates.used), factor.null.shape[1]))
        null[self.others] = factor.null
        null[self._levels] = -self._inverse[:, None] * (self._border @ factor.null)
        return np.isin(np.arange(len(null)), self.others[factor.left_out]), null

    def step(self, gradient: Floats) -> Floats:
        return -self(gradient)

    def __call__(self, gradient: Floats) -> Floats:
        slope = self._coordinates.unpack(gradient)[:, 0]
        alone = self._inverse * slope[self._levels]
        reduced = self._scale * (slope[self.others] - alone @ self._border)
        step = np.zeros_like(slope)
        step[self.others] = self._scale * (self._vectors @ (reduced @ self._vectors / self._values))
        step[self._levels] = alone - self._inverse * (self._border @ step[self.others])
        return self._coordinates.pack(step)
