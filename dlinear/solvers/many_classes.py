"""The preconditioner for three or more classes whose Hessian is too large to hold.

Each class is solved for alone, by its own block of the Hessian. Steps are then made to sum to zero
over the classes, as a ridge's optimum does, or to leave the reference class at zero.

A class's curvature lies in the rows near its boundary. So its block is taken to be c (mm' + S),
with its own total c and centre m, and a scatter S about the centre that all classes share.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from dlinear.solvers.first_order import Preconditioner
from dlinear.solvers.line_search import LEVEL_STEP
from dlinear.solvers.matrix_free import inverse_root, solver_of_part
from dlinear.solvers.objective import Objective, Point
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.summaries.class_curvature import ClassCurvature

# No class is taken to have less than this share of the mean curvature.
_LEAST_SHARE = 1e-9
# Added to a unit diagonal, it outweighs the rounding of sums in float32.
_JITTER = 1e-4


class ClassPreconditioner:
    """n_levels: of each part after the dense one."""

    def __init__(self, objective: Objective, n_levels: Sequence[int], point: Point) -> None:
        sums = point.by_class
        assert sums
        self._coordinates = coordinates = objective.coordinates
        self._n_dense = n_dense = len(sums.moments)
        # The penalty is put on the scale of the sums, and so is each gradient.
        self._weight = weight = point.weight
        ridge = weight * coordinates.unpack(objective.penalty.diagonal)[:, -1:]
        shared = _SharedScatter(sums, ridge[:n_dense, 0], coordinates.used[:n_dense])
        self._dense: Preconditioner = shared
        if sums.triangles is not None:
            with suppress(LinAlgError):  # separated classes have no curvature left
                self._dense = _OwnBlocks(sums, shared, dense_spread(objective))
        # Levels that would move too far are damped.
        needed = weight * coordinates.unpack(np.abs(point.gradient) * objective.largest_effects)
        diagonal = np.concatenate([0 * sums.moments, sums.squares])
        damped = np.maximum(ridge, needed / LEVEL_STEP - diagonal)
        edges = np.cumsum([n_dense, *n_levels])
        self._parts = [
            solver_of_part(coordinates, span, diagonal[span], damped[span], shared.totals)
            for span in map(slice, edges, edges[1:])
        ]

    def __call__(self, gradient: Floats) -> Floats:
        # By column, the combination of the classes that is held at zero: their mean, or the first.
        free = self._coordinates.free
        held = np.where(free[:, :1], 1 / free.shape[1], np.arange(free.shape[1]) == 0)
        slope = self._coordinates.unpack(self._weight * gradient)
        slope -= held * slope.sum(axis=1, keepdims=True)
        step = np.zeros_like(slope)
        step[: self._n_dense] = self._dense(slope[: self._n_dense])
        for part in self._parts:
            part.add_step(slope, step)
        return self._coordinates.pack(step - np.sum(held * step, axis=1, keepdims=True))


def dense_spread(objective: Objective) -> Floats:
    """Of the intercept and the numeric columns, with 1 for a constant one."""
    spread = objective.coordinates.spread[: 1 + len(objective.coordinates.shift)]
    return np.where(spread > 0, spread, 1.0)


class _SharedScatter:
    """Inverts c (mm' + S) + R for every class at once, where R is the ridge.

    One basis V makes both S and R diagonal, so that memory follows classes times columns.
    """

    def __init__(self, sums: ClassCurvature, ridge: Floats, used: Bools) -> None:
        self.ridge, self.used, mean = ridge, used, sums.moments[0].mean() or 1.0
        self.totals = totals = np.maximum(sums.moments[0], _LEAST_SHARE * mean)
        # Without an intercept, nothing can make up for a centre.
        self._centres = centres = sums.moments / totals * used[0]
        self.scatter = scatter = (sums.scatter - centres * totals @ centres.T) / totals.sum()
        typical, is_slope = mean * scatter + np.diag(ridge), used & (np.arange(len(used)) > 0)
        root = inverse_root(typical, np.maximum(typical.diagonal(), 0.0) * is_slope)
        shares, vectors = np.linalg.eigh(root.T @ (mean * scatter) @ root)
        shares = shares.clip(0.0, 1.0)[:, None]  # V'RV has the rest of each
        self._basis, self._inverse = root @ vectors, 1 / (shares * totals / mean + (1 - shares))

    def __call__(self, gradient: Floats) -> Floats:
        centred = gradient - self._centres * gradient[0]
        step = self._basis @ (self._inverse * (self._basis.T @ centred))
        step[0] = self.used[0] * gradient[0] / self.totals - (self._centres * step).sum(axis=0)
        return step


class _OwnBlocks:
    """Each class has the exact block of its rows in doubt. Its other rows have the shared scatter.

    On real embeddings, a class's few rows in doubt span some directions far less than others.
    """

    def __init__(self, sums: ClassCurvature, shared: _SharedScatter, spread: Floats) -> None:
        assert sums.triangles is not None
        self._used, self._factors = shared.used, []
        is_upper, kept = np.tri(len(spread), dtype=bool).T, np.ix_(self._used, self._used)
        for triangle, moments, total in zip(
            sums.triangles, sums.moments.T, shared.totals, strict=True
        ):
            block = np.zeros(is_upper.shape)
            block[is_upper] = triangle
            block *= np.outer(spread, spread)
            others, rest = moments - block[0], max(total - block[0, 0], _JITTER * total)
            block += rest * shared.scatter + np.outer(others, others) / rest * shared.used[0]
            block[np.diag_indices_from(block)] += _JITTER * np.abs(block.diagonal()) + shared.ridge
            self._factors.append(cho_factor(block[kept], check_finite=False))

    def __call__(self, gradient: Floats) -> Floats:
        step = np.zeros_like(gradient)
        for k, factor in enumerate(self._factors):
            step[self._used, k] = cho_solve(factor, gradient[self._used, k], check_finite=False)
        return step
