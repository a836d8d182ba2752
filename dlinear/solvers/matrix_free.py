"""A preconditioner for designs with too many levels for a dense matrix."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.linalg import pinvh

from dlinear.solvers.level_slopes import LevelSlopes, LevelSolver
from dlinear.solvers.objective import Objective, Point
from dlinear.stats.arrays import Floats

# The most that a step may move a level's predictor, were the level on its own.
_LEVEL_STEP = 3.0
# Keeps a level whose curvature has underflowed from dividing by zero.
_LEAST_SHARE = 1e-30


class BlockPreconditioner:
    """Inverts the Hessian that the design would have if its categorical columns were unrelated to
    each other and to the numeric ones.

    dense: the loss's Hessian on the intercept and the numeric columns.
    diagonals: for each categorical column, that Hessian's diagonal on its levels.
    slopes: the categories whose levels have slopes, which are solved with their intercepts.
    damping: (columns,), added to the diagonal.
    """

    def __init__(
        self,
        objective: Objective,
        dense: Floats,
        diagonals: Sequence[Floats],
        slopes: Sequence[LevelSlopes],
        damping: Floats | float = 0.0,
    ) -> None:
        self._coordinates = coordinates = objective.coordinates
        ridge = coordinates.unpack(objective.penalty.diagonal)[:, -1] + damping
        free = coordinates.used
        edges = np.cumsum([len(dense), *map(len, diagonals)])
        self._solvers = [LevelSolver(each, coordinates, ridge) for each in slopes]
        solved = {start for each in slopes for start in each.columns[0]}
        self._factors = []
        for span, diagonal in zip(map(slice, edges, edges[1:]), diagonals, strict=True):
            if span.start in solved:
                continue
            inverse = free[span] / (diagonal + ridge[span] + _LEAST_SHARE * dense[0, 0])
            # Centred indicators have a diagonal Hessian less one outer product: Sherman-Morrison.
            share = diagonal / dense[0, 0]
            slack = share @ np.where(free[span], ridge[span] * inverse, 1.0)
            if coordinates.slopes[span.start] or not (free[0] and slack):
                share, slack = np.zeros_like(share), 1.0
            self._factors.append((span, inverse, share, inverse * diagonal / slack))

        matrix = dense + np.diag(ridge[: len(dense)])
        is_used = free[: len(dense)] & (matrix.diagonal() > 0)
        scale = np.divide(1, np.sqrt(matrix.diagonal()), np.zeros(len(dense)), where=is_used)
        unit = np.outer(scale, scale)
        self._dense_inverse = pinvh(matrix * unit, rtol=1e-12) * unit

    @classmethod
    def typical(
        cls,
        objective: Objective,
        dense: Floats,
        shares: Sequence[Floats],
        slopes: Sequence[LevelSlopes],
    ) -> Self:
        """For rows of the typical curvature. dense, shares: as X'WX has them, per unit weight."""
        coordinates, curvature = objective.coordinates, objective.baseline.curvature
        # Each numeric column's mean square about zero, as a slope multiplies its levels unshifted.
        shift = np.append(0.0, coordinates.shift)
        squares = dense.diagonal() + shift * (2 * dense[0] + shift)
        squares = np.where(squares > 0, squares, 1.0)
        starts = np.cumsum([len(dense), *map(len, shares)])[:-1]
        sizes = curvature * squares[coordinates.slopes[starts]]
        diagonals = [size * share for size, share in zip(sizes, shares, strict=True)]
        return cls(objective, curvature * dense, diagonals, [s.scaled(curvature) for s in slopes])

    @classmethod
    def at(cls, objective: Objective, slopes: Sequence[LevelSlopes], point: Point) -> Self:
        """For the rows' own curvature there. Levels that would move too far are damped."""
        assert point.products
        coordinates = objective.coordinates
        needed = np.abs(point.gradient) * objective.largest_effects / _LEVEL_STEP
        damping = coordinates.unpack(np.maximum(needed - point.diagonal, 0.0))[:, 0]
        damping[: len(point.products.dense)] = 0.0
        slopes = [each.matching(point.products.diagonal()) for each in slopes]
        return cls(objective, point.products.dense, point.products.squares, slopes, damping)

    def __call__(self, gradient: Floats) -> Floats:
        slope = self._coordinates.unpack(gradient)
        step = np.zeros_like(slope)
        n_dense = len(self._dense_inverse)
        step[:n_dense] = self._dense_inverse @ slope[:n_dense]
        for span, inverse, share, correction in self._factors:
            own = inverse[:, None] * (slope[span] - share[:, None] * slope[0])
            step[span] = own + correction[:, None] * (share @ own)
            step[0] -= share @ step[span]
        for solver in self._solvers:
            solver.add_step(slope[:, 0], step[:, 0])
        return self._coordinates.pack(step)
