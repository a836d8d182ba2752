"""Which columns are independent, and a Cholesky factor on those that are.

Columns are centred and scaled first, so no decision depends on units, offsets or row counts.
The intercept and the levels go first: their cross-products are sums of weights, and so exact.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, lapack, qr, solve_triangular

from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import EPSILON, Bools, Floats, Ints

# A Gram matrix cannot tell a smaller share of unexplained variance from none.
_GRAM_RESOLUTION = 1e-12
# QR calls a column dependent when what is left of it is within this many roundings.
_QR_ROUNDINGS = 100


@dataclass(frozen=True)
class Factor:
    """kept: the independent columns. root: upper triangular, root'root = G[kept, kept].
    null: (columns, dependent columns), directions that leave every prediction unchanged.
    weakest: the least share of a numeric column's variance that the others leave unexplained.
    """

    kept: Ints
    root: Floats
    null: Floats
    weakest: float

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, 0)), np.empty((n_columns, 0)), 1.0)

    def solve(self, right: Floats) -> Floats:
        solution = np.zeros_like(right)
        solution[self.kept] = cho_solve((self.root.T, True), right[self.kept])
        return solution

    def inverse_root(self) -> Floats:
        """(columns, rank): L with LL' the inverse of G on the independent columns."""
        inverse = np.zeros((len(self.null), len(self.kept)))
        inverse[self.kept] = inverse_triangle(self.root)
        return inverse

    @property
    def left_out(self) -> Bools:
        return ~np.isin(np.arange(len(self.null)), self.kept)

    def extended(self, columns: Ints, above: Floats, pivoted: "_Pivoted", weakest: float) -> Self:
        """Add columns, given their rows of the factor `above` and the factor of what is left."""
        rank, order = len(pivoted.rows), pivoted.order
        zeros = np.zeros((rank, len(self.kept)))
        trapezoid = np.block([[self.root, above[:, order]], [zeros, pivoted.rows]])
        kept = np.append(self.kept, columns[order[:rank]])
        root, rest = trapezoid[:, : len(kept)], trapezoid[:, len(kept) :]
        null = np.zeros((len(self.null), rest.shape[1]))
        null[kept] = -solve_triangular(root, rest)
        null[columns[order[rank:]], np.arange(rest.shape[1])] = 1.0
        return type(self)(kept, root, np.hstack([self.null, null]), weakest)


@dataclass(frozen=True)
class _Pivoted:
    """The first `rank` rows of a triangular factor of some columns, taken in `order`."""

    rows: Floats
    order: Ints


class Factoring:
    """Factors the intercept and the levels at once, and the numeric columns in one of two ways."""

    def __init__(self, gram: Floats, coordinates: Coordinates) -> None:
        free = coordinates.used
        self._gram, self._coordinates = gram, coordinates
        self._scale = np.sqrt(gram.diagonal())
        is_numeric = coordinates.numeric | (coordinates.slopes > 0)
        self.numeric = np.flatnonzero(free & is_numeric)
        indicators = np.flatnonzero(free & ~is_numeric)
        nothing = Factor.empty(len(gram))
        pivoted = _cholesky(gram[np.ix_(indicators, indicators)], self._scale[indicators])
        self.indicators = nothing.extended(indicators, np.empty((0, len(indicators))), pivoted, 1.0)
        cross = gram[np.ix_(self.indicators.kept, self.numeric)]
        self._above = solve_triangular(self.indicators.root, cross, trans="T")

    def from_gram(self) -> Factor:
        left = self._gram[np.ix_(self.numeric, self.numeric)]
        left -= self._above.T @ self._above
        return self._completed(_cholesky(left, self._scale[self.numeric]))

    def mixing(self) -> Floats:
        """(columns, numeric): each numeric column, less what the indicators explain of it."""
        mixing = np.zeros((len(self._gram), len(self.numeric)))
        mixing[self.numeric] = np.eye(len(self.numeric))
        mixing[self.indicators.kept] = -solve_triangular(self.indicators.root, self._above)
        return mixing

    def from_triangle(self, triangle: Floats, products: Floats) -> Factor:
        """`triangle` is the R factor of the design times `mixing`, and `products` its X'W."""
        # A stored value is rounded in proportion to its size, offset included.
        shift = np.zeros(len(self._scale))
        shift[self._coordinates.numeric] = self._coordinates.shift
        magnitude = np.hypot(self._scale, shift)[self.numeric]
        scale = self._scale[self.numeric]
        upper, order = qr(triangle / scale, mode="r", pivoting=True)
        # Rounding in `mixing` leaves a little that the levels do explain, and more with many.
        indicators = self.indicators
        leftover = solve_triangular(indicators.root, products[indicators.kept], trans="T")
        rounding = ((EPSILON * magnitude + 2 * np.linalg.norm(leftover, axis=0)) / scale)[order]
        rank = 0
        while rank < len(order):
            combination = solve_triangular(upper[:rank, :rank], upper[:rank, rank])
            inherited = np.abs(combination) @ rounding[:rank]
            noise = (
                inherited + rounding[rank] + _QR_ROUNDINGS * EPSILON * (1 + sum(abs(combination)))
            )
            if abs(upper[rank, rank]) <= noise:
                break
            rank += 1
        return self._completed(_Pivoted(upper[:rank] * scale[order], order))

    def _completed(self, pivoted: _Pivoted) -> Factor:
        rank = len(pivoted.rows)
        shares = (pivoted.rows.diagonal() / self._scale[self.numeric[pivoted.order[:rank]]]) ** 2
        return self.indicators.extended(self.numeric, self._above, pivoted, shares.min(initial=1.0))


def _cholesky(matrix: Floats, scale: Floats) -> _Pivoted:
    scaled = np.outer(scale, scale)
    np.divide(matrix, scaled, out=scaled)
    if scaled.diagonal().max(initial=0.0) <= _GRAM_RESOLUTION:
        return _Pivoted(np.empty((0, len(scale))), np.arange(len(scale)))
    # Transposed, each matrix is in Fortran's order, and is not copied.
    lower, pivots, rank, _ = lapack.dpstrf(scaled.T, _GRAM_RESOLUTION, lower=True, overwrite_a=True)
    rows, order = lower.T[:rank], pivots.astype(np.int64) - 1
    rows *= scale[order]
    rows[np.tri(rank, len(scale), -1, bool)] = 0.0
    return _Pivoted(rows, order)


def inverse_triangle(upper: Floats) -> Floats:
    """A third of the work of solving for the identity."""
    return lapack.dtrtri(upper.T, lower=True)[0].T if len(upper) else upper


def factor_of(gram: Floats, scale: Floats) -> Factor:
    """`scale` is the norm of each column, against which what is left of it is judged."""
    columns = np.arange(len(gram))
    return Factor.empty(len(gram)).extended(columns, gram[:0], _cholesky(gram, scale), 1.0)


def null_space(gram: Floats) -> Floats:
    """(columns, directions) d with gram @ d = 0, in echelon form."""
    return factor_of(gram, _norms(gram)).null


def square_root(gram: Floats) -> Floats:
    """(rank, columns): R with R'R = gram."""
    pivoted = _cholesky(gram, _norms(gram))
    return pivoted.rows[:, np.argsort(pivoted.order)]


def _norms(gram: Floats) -> Floats:
    return np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))


def unexplained(gram: Floats, scale: Floats, given: Ints, columns: Ints) -> Floats:
    """The cross-products of what the `given` columns leave of `columns`, in units of `scale`."""
    pivoted = _cholesky(gram[np.ix_(given, given)], scale[given])
    kept = given[pivoted.order[: len(pivoted.rows)]]
    above = solve_triangular(pivoted.rows[:, : len(kept)], gram[np.ix_(kept, columns)], trans="T")
    left = gram[np.ix_(columns, columns)] - above.T @ above
    return left / np.outer(scale[columns], scale[columns])


def spanned_by_earlier(gram: Floats, resolution: float) -> Bools:
    """The columns of which those before them leave a square of no more than `resolution`."""
    root = np.zeros_like(gram)
    for j in range(len(gram)):
        left = gram[j, j:] - root[:j, j] @ root[:j, j:]
        if left[0] > resolution:
            root[j, j:] = left / np.sqrt(left[0])
    return root.diagonal() == 0


def least_penalised(coefficients: Floats, null: Floats, scale: Floats) -> Floats:
    """Of all coefficients (columns, ...) with these predictions, those of least scaled norm.

    That is the limit of ridge as its penalty goes to zero.
    """
    if not null.size:
        return coefficients
    null = null / np.linalg.norm(scale[:, None] * null, axis=0).clip(np.finfo(float).tiny ** 0.5)
    flat = coefficients.reshape(len(coefficients), -1)
    amounts = np.linalg.lstsq(scale[:, None] * null, scale[:, None] * flat)[0]
    return (flat - null @ amounts).reshape(coefficients.shape)
