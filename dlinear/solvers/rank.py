"""Which columns are independent, and a Cholesky factor on those that are.

Columns are centred and scaled first, so no decision depends on units, offsets or row counts.
The intercept and the levels go first: their cross-products are sums of weights, and so exact.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, lapack, qr, solve_triangular

from dlinear.solvers.coordinates import Coordinates
from dlinear.stats.arrays import EPSILON, Bools, Floats, Ints

# A Gram matrix cannot tell a smaller share of unexplained variance from none.
GRAM_RESOLUTION = 1e-12
# In QR, a column is dependent if its residual is within this many times the machine precision.
_QR_ROUNDINGS = 100


@dataclass(frozen=True)
class CholeskyFactor:
    """Of a Gram matrix G, on its independent columns.

    kept: those columns. root: upper triangular, with root'root = G[kept, kept].
    null: (columns, dependent columns), directions that leave every prediction unchanged.
    weakest: the least share of a numeric column's variance that the others leave unexplained.
    """

    kept: Ints
    root: Floats
    null: Floats
    weakest: float = 1.0

    @classmethod
    def of(cls, rows: Floats, columns: Ints, size: int) -> Self:
        """rows: the first `rank` of a triangular factor of these `columns`, among `size` in all."""
        rank = len(rows)
        null = np.zeros((size, len(columns) - rank))
        if null.size:
            null[columns[:rank]] = -solve_triangular(rows[:, :rank], rows[:, rank:])
            null[columns[rank:], np.arange(null.shape[1])] = 1.0
        return cls(columns[:rank], rows[:, :rank], null)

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
        is_left_out = np.ones(len(self.null), bool)
        is_left_out[self.kept] = False
        return is_left_out


class Factoring:
    """Factors the intercept and the levels first. The numeric columns then follow either from
    the Gram matrix, or more accurately from a QR decomposition."""

    def __init__(self, gram: Floats, coordinates: Coordinates) -> None:
        free = coordinates.used
        self._gram, self._coordinates = gram, coordinates
        self._scale = np.sqrt(gram.diagonal())
        self.numeric = np.flatnonzero(free & coordinates.numbers)
        indicators = np.flatnonzero(free & ~coordinates.numbers)
        self.indicators = factor_of(gram, self._scale, indicators)
        cross = gram[np.ix_(self.indicators.kept, self.numeric)]
        self._above = solve_triangular(self.indicators.root, cross, trans="T")

    def from_gram(self) -> CholeskyFactor:
        left = self._gram[np.ix_(self.numeric, self.numeric)]
        left -= self._above.T @ self._above
        return self._completed(*_cholesky(left, self._scale[self.numeric]))

    def mixing(self) -> Floats:
        """(columns, numeric): each numeric column, less what the indicators explain of it."""
        mixing = np.zeros((len(self._gram), len(self.numeric)))
        mixing[self.numeric] = np.eye(len(self.numeric))
        mixing[self.indicators.kept] = -solve_triangular(self.indicators.root, self._above)
        return mixing

    def from_triangle(self, triangle: Floats, products: Floats) -> CholeskyFactor:
        """`triangle` is the R factor of the design times `mixing`, and `products` its X'W."""
        # A stored value is rounded in proportion to its size, offset included.
        shift = np.zeros(len(self._scale))
        shift[self._coordinates.numeric] = self._coordinates.shift
        magnitude = np.hypot(self._scale, shift)[self.numeric]
        scale = self._scale[self.numeric]
        upper, order = qr(triangle / scale, mode="r", pivoting=True)
        # Through rounding, `mixing` leaves a small part that the levels explain. That is noise.
        indicators = self.indicators
        leftover = solve_triangular(indicators.root, products[indicators.kept], trans="T")
        rounding = ((EPSILON * magnitude + 2 * np.linalg.norm(leftover, axis=0)) / scale)[order]
        rank = 0
        while rank < len(order):
            combination = solve_triangular(upper[:rank, :rank], upper[:rank, rank])
            inherited = np.abs(combination) @ rounding[:rank]
            from_qr = _QR_ROUNDINGS * EPSILON * (1 + sum(abs(combination)))
            if abs(upper[rank, rank]) <= inherited + rounding[rank] + from_qr:
                break
            rank += 1
        return self._completed(upper[:rank] * scale[order], order)

    def _completed(self, rows: Floats, order: Ints) -> CholeskyFactor:
        """From the pivoted factor of what the indicators leave of the numeric columns."""
        first, numeric = self.indicators, self.numeric[order]
        zeros = np.zeros((len(rows), len(first.kept)))
        trapezoid = np.block([[first.root, self._above[:, order]], [zeros, rows]])
        whole = CholeskyFactor.of(trapezoid, np.append(first.kept, numeric), len(self._gram))
        shares = (rows.diagonal() / self._scale[numeric[: len(rows)]]) ** 2
        null = np.hstack([first.null, whole.null])
        return replace(whole, null=null, weakest=shares.min(initial=1.0))


def _cholesky(matrix: Floats, scale: Floats) -> tuple[Floats, Ints]:
    """The first `rank` rows of a pivoted triangular factor, and the order of its columns."""
    scaled = np.outer(scale, scale)
    np.divide(matrix, scaled, out=scaled)
    if scaled.diagonal().max(initial=0.0) <= GRAM_RESOLUTION:
        return np.empty((0, len(scale))), np.arange(len(scale))
    # Transposed, each matrix is in Fortran's order, and is not copied.
    lower, pivots, rank, _ = lapack.dpstrf(scaled.T, GRAM_RESOLUTION, lower=True, overwrite_a=True)
    rows, order = lower.T[:rank], pivots.astype(np.int64) - 1
    rows *= scale[order]
    rows[np.tri(rank, len(scale), -1, bool)] = 0.0
    return rows, order


def inverse_triangle(upper: Floats) -> Floats:
    """The inverse, for a third of the work of solving against the identity."""
    return lapack.dtrtri(upper.T, lower=True)[0].T if len(upper) else upper


def factor_of(gram: Floats, scale: Floats, columns: Ints | None = None) -> CholeskyFactor:
    """Of some columns, or of all. What is left of each is judged against its norm in `scale`."""
    columns = np.arange(len(gram)) if columns is None else columns
    rows, order = _cholesky(gram[np.ix_(columns, columns)], scale[columns])
    return CholeskyFactor.of(rows, columns[order], len(gram))


def null_space(gram: Floats) -> Floats:
    """(columns, directions) d with gram @ d = 0, in echelon form."""
    return factor_of(gram, _norms(gram)).null


def square_root(gram: Floats) -> Floats:
    """(rank, columns): R with R'R = gram."""
    rows, order = _cholesky(gram, _norms(gram))
    return rows[:, np.argsort(order)]


def _norms(gram: Floats) -> Floats:
    return np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))


def unexplained(gram: Floats, scale: Floats, given: Ints, columns: Ints) -> Floats:
    """The cross-products of the residuals of `columns` on those `given`, in units of `scale`."""
    factor = factor_of(gram, scale, given)
    above = solve_triangular(factor.root, gram[np.ix_(factor.kept, columns)], trans="T")
    left = gram[np.ix_(columns, columns)] - above.T @ above
    return left / np.outer(scale[columns], scale[columns])


def spanned_by_earlier(gram: Floats, resolution: float) -> Bools:
    """The columns whose residual sum of squares, on those before them, is within `resolution`."""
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
