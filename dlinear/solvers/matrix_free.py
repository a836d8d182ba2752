"""Preconditioners for designs with too many levels for a dense matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.solvers.coordinates import Coordinates
from dlinear.solvers.line_search import LEVEL_STEP
from dlinear.solvers.objective import Objective, Point
from dlinear.stats.arrays import EPSILON, Bools, Floats, Ints
from dlinear.stats.summaries.gram import SlopeMoments

# Keeps a level whose curvature has underflowed from dividing by zero.
_LEAST_SHARE = 1e-30
# In a matrix with a unit diagonal, a smaller eigenvalue has too few digits to divide by.
_WEAK = 1e-11
# Values that differ by no more than so many times the machine precision do not vary.
_ROUNDINGS = 4


@dataclass(frozen=True)
class LevelSlopes:
    """A category that has slopes of its own, as in x * C(a).

    A level's intercept and slopes are related to each other, closely so if it has few rows, and to
    no other level's. So their part of X'DX is block diagonal, with a small block for each level.

    moments: (levels, r, r), each level's Z'DZ for a unit of weight, where Z = [1, slopes].
    numbers: (r,), the design column of the intercept, and of each slope's own number.
    columns: (levels, r), the design columns of the levels. Zero where they have no intercepts.
    """

    moments: Floats
    numbers: Ints
    columns: Ints

    def scaled(self, curvature: Floats | float) -> Self:
        """By one curvature, or by one for each level."""
        return replace(self, moments=self.moments * np.reshape(curvature, (-1, 1, 1)))

    def matching(self, diagonal: Floats) -> Self:
        """With each level scaled to about the `diagonal` of a Hessian on all the columns."""
        squares = self.moments.diagonal(axis1=1, axis2=2)
        is_known = (self.columns > 0) & (squares > 0)
        ratios = np.divide(diagonal[self.columns], squares, np.zeros(squares.shape), where=is_known)
        return self.scaled(ratios.sum(axis=1) / np.maximum(is_known.sum(axis=1), 1))

    def nearly_dependent(
        self, exact: SlopeMoments, coordinates: Coordinates, n_rows: Ints
    ) -> Bools:
        """The levels whose columns are independent, but too close together to solve for.

        exact: the same moments, with all their digits.
        n_rows: (levels,), each of which adds to the rounding of a sum.
        """
        is_own, is_shared = self.among(coordinates.used), coordinates.used[self.numbers]
        # A reference level is fitted by the numbers' own columns, which are shifted, and is
        # solved for beside all the other levels' rows.
        is_reference = ~is_own & is_shared & (self.columns > 0)
        is_fitted = is_own | is_reference
        shift = np.append(0.0, coordinates.shift)[self.numbers]
        seen = exact.about(shift * (is_reference & is_fitted[:, :1]))
        sizes = seen.diagonal(axis1=1, axis2=2)
        totals = exact.about(shift).diagonal(axis1=1, axis2=2).sum(axis=0)
        n_solved = _rank(seen, np.where(is_reference, totals, sizes) * is_fitted, _WEAK)
        # Only a level with an intercept spans the same about any origin.
        whole = exact.about(exact.origins * is_fitted[:, :1])
        rounding = EPSILON * (n_rows[:, None] + 2 * len(self.numbers))
        squares = whole.diagonal(axis1=1, axis2=2)
        # Variation that is no more than the rounding of the values is none.
        varies = squares > whole[:, 0, :1] * (_ROUNDINGS * EPSILON * exact.origins) ** 2
        return n_solved < _rank(whole, squares * (is_fitted & varies), rounding)

    def among(self, chosen: Bools) -> Bools:
        """(columns,) to (levels, r)."""
        return chosen[self.columns] & (self.columns > 0)


class _LevelSolver:
    """Inverts the Hessian on the levels' columns, once those are made orthogonal to the `numbers`.

    With B the blocks, N the numbers' Hessian and H the border between them, that Hessian is
    B - H inv(N) H'. By Woodbury, its inverse is inv(B) + inv(B) H inv(S) H' inv(B), where
    S = N - H' inv(B) H.

    ridge: (columns,), added to the diagonal.
    """

    def __init__(self, slopes: LevelSlopes, coordinates: Coordinates, ridge: Floats) -> None:
        moments, numbers, columns = slopes.moments, slopes.numbers, slopes.columns
        self._numbers, self._is_free = numbers, slopes.among(coordinates.used)
        self._columns, identity = columns, np.eye(len(numbers))

        blocks = moments + ridge[columns][:, :, None] * identity
        blocks *= self._is_free[:, :, None] & self._is_free[:, None, :]
        self._root = inverse_root(blocks, blocks.diagonal(axis1=1, axis2=2))

        # The numbers' own columns are shifted, but those that multiply a level are not.
        shifting = identity.copy()
        shifting[0, 1:] = -coordinates.shift[numbers[1:] - 1]
        shifting *= coordinates.used[numbers]
        self._border = moments @ shifting
        own = shifting.T @ self._border.sum(axis=0) + np.diag(ridge[numbers] * shifting.diagonal())
        self._own_root = inverse_root(own, own.diagonal())
        explained = (self._root.swapaxes(1, 2) @ self._border).reshape(-1, len(numbers))
        self._schur_root = inverse_root(own - explained.T @ explained, own.diagonal())

    def add_step(self, gradient: Floats, step: Floats) -> None:
        """Both are (columns,). The step gains the levels' part, and the numbers make up for it."""
        common = _solve(self._own_root, gradient[self._numbers])
        alone = _solve(self._root, gradient[self._columns] - self._border @ common)
        shared = _solve(self._schur_root, np.tensordot(alone, self._border))
        levels = alone + _solve(self._root, self._border @ shared)
        step[self._columns[self._is_free]] += levels[self._is_free]
        step[self._numbers] -= _solve(self._own_root, np.tensordot(levels, self._border))


class _FactorSolver:
    """Inverts the Hessian on one factor's columns, once those are made orthogonal to the intercept.

    diagonal, ridge: (levels, predictors), the loss's Hessian, and what is added to it.
    total: (predictors,), the intercept's curvature. One predictor may stand for all.
    """

    def __init__(
        self, coordinates: Coordinates, span: slice, diagonal: Floats, ridge: Floats, total: Floats
    ) -> None:
        free = coordinates.used[span, None]
        inverse = free / (diagonal + ridge + _LEAST_SHARE * total)
        # Centred indicators have a diagonal Hessian less one outer product: Sherman-Morrison.
        share = diagonal / total
        slack = np.sum(share * np.where(free, ridge * inverse, 1.0), axis=0)
        if coordinates.slopes[span.start] or not (coordinates.used[0] and slack.all()):
            share, slack = np.zeros_like(share), 1.0
        self._span, self._inverse, self._share = span, inverse, share
        self._correction = inverse * diagonal / slack

    def add_step(self, gradient: Floats, step: Floats) -> None:
        """Both are (columns, predictors). The intercept makes up for the levels' mean step."""
        own = self._inverse * (gradient[self._span] - self._share * gradient[0])
        step[self._span] = own + self._correction * np.sum(self._share * own, axis=0)
        step[0] -= np.sum(self._share * step[self._span], axis=0)


class _SparseSolver:
    """As `_FactorSolver`, for sparse columns. Once centred, they are taken to be unrelated."""

    def __init__(
        self, coordinates: Coordinates, span: slice, diagonal: Floats, ridge: Floats, total: Floats
    ) -> None:
        own = slice(span.start - coordinates.first_sparse, span.stop - coordinates.first_sparse)
        mean, square = coordinates.sparse.mean[own, None], coordinates.sparse.square[own, None]
        self._span, self._mean = span, mean * coordinates.used[0]
        explained = np.divide(self._mean**2, square, np.zeros(mean.shape), where=square > 0)
        centred = diagonal * np.maximum(1 - explained, EPSILON)
        self._inverse = coordinates.used[span, None] / (centred + ridge + _LEAST_SHARE * total)

    def add_step(self, gradient: Floats, step: Floats) -> None:
        step[self._span] = self._inverse * (gradient[self._span] - self._mean * gradient[0])
        step[0] -= self._mean[:, 0] @ step[self._span]


def solver_of_part(
    coordinates: Coordinates, span: slice, diagonal: Floats, ridge: Floats, total: Floats
) -> _FactorSolver | _SparseSolver:
    kind = _FactorSolver if span.start < coordinates.first_sparse else _SparseSolver
    return kind(coordinates, span, diagonal, ridge, total)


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
        edges = np.cumsum([len(dense), *map(len, diagonals)])
        self._solvers = [_LevelSolver(each, coordinates, ridge) for each in slopes]
        solved = {start for each in slopes for start in each.columns[0]}
        self._factors = [
            solver_of_part(coordinates, span, diagonal[:, None], ridge[span, None], dense[0, :1])
            for span, diagonal in zip(map(slice, edges, edges[1:]), diagonals, strict=True)
            if span.start not in solved
        ]
        self._dense_inverse = _inverse(dense + np.diag(ridge[: len(dense)]), coordinates)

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
        needed = np.abs(point.gradient) * objective.largest_effects / LEVEL_STEP
        damping = coordinates.unpack(np.maximum(needed - point.diagonal, 0.0))[:, 0]
        damping[: len(point.products.dense)] = 0.0
        slopes = [each.matching(point.products.diagonal()) for each in slopes]
        return cls(objective, point.products.dense, point.products.squares, slopes, damping)

    def __call__(self, gradient: Floats) -> Floats:
        slope = self._coordinates.unpack(gradient)
        step = np.zeros_like(slope)
        n_dense = len(self._dense_inverse)
        step[:n_dense] = self._dense_inverse @ slope[:n_dense]
        for factor in self._factors:
            factor.add_step(slope, step)
        for solver in self._solvers:
            solver.add_step(slope[:, 0], step[:, 0])
        return self._coordinates.pack(step)


def _inverse(matrix: Floats, coordinates: Coordinates) -> Floats:
    """Of a matrix on the intercept and the numeric columns, as far as those are free."""
    is_used = coordinates.used[: len(matrix)] & (matrix.diagonal() > 0)
    scale = np.divide(1, np.sqrt(matrix.diagonal()), np.zeros(len(matrix)), where=is_used)
    unit = np.outer(scale, scale)
    # SciPy's `pinvh` goes by QR iteration, and takes six times as long on hundreds of columns.
    return np.linalg.pinv(matrix * unit, rcond=1e-12, hermitian=True) * unit


def inverse_root(matrices: Floats, sizes: Floats) -> Floats:
    """(..., r, r): L, with LL' the inverse. sizes: (..., r), of their diagonals; 0 for no column.

    A direction without curvature is given that of `sizes`, so that its steps do not magnify noise.
    """
    scaled, scale = _equilibrated(matrices, sizes)
    values, vectors = np.linalg.eigh(scaled)
    vectors *= scale[..., :, None]
    vectors /= np.sqrt(np.where(values > _WEAK, values, 1.0))[..., None, :]
    return vectors


def _rank(matrices: Floats, sizes: Floats, least: Floats | float) -> Ints:
    return np.sum(np.linalg.eigvalsh(_equilibrated(matrices, sizes)[0]) > least, axis=-1)


def _equilibrated(matrices: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    scale = np.divide(1, np.sqrt(sizes), np.zeros(sizes.shape), where=sizes > 0)
    return matrices * scale[..., :, None] * scale[..., None, :], scale


def _solve(root: Floats, right: Floats) -> Floats:
    return np.einsum("...ij,...j->...i", root, np.einsum("...ij,...i->...j", root, right))
