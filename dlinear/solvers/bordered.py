"""X'DX where one category has too many levels for a dense matrix, and its Schur complement.

No row has two levels of one category. So the part of X'DX among its columns is a small block for
each level, with a row for the level's indicator and one for each of its slopes:

    [ D   B ]      D: those blocks
    [ B'  R ]      R: dense, on the other columns

Eliminating the levels leaves R - B' D^-1 B, which gives exact solves, determinants and variances.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations
from typing import Any, Self

import numpy as np
from scipy import sparse

from dlinear.solvers.rank import factor_of
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.pairs import MOST_DENSE_PAIRS, SparseTable
from dlinear.stats.blocks.products import CrossProducts

_TINY = float(np.finfo(float).tiny)
# Sparse products are quicker than dense ones on a table with under this share of its cells filled.
_SPARSE_SHARE = 0.1


@dataclass(frozen=True)
class Border:
    """B, which is (r, levels, other columns).

    dense: the columns that `is_dense` marks. sparse: the rest, as a matrix for each of the r.
    """

    dense: Floats
    sparse: list[Any]
    is_dense: Bools

    def times(self, values: Floats) -> Floats:
        """(other columns, ...) to (r, levels, ...)."""
        product = self.dense @ values[self.is_dense]
        for own, table in zip(product, self.sparse, strict=False):
            own += table @ values[~self.is_dense]
        return product

    def transpose_times(self, values: Floats) -> Floats:
        """(r, levels, ...) to (other columns, ...)."""
        product = np.zeros((len(self.is_dense), *values.shape[2:]))
        product[self.is_dense] = sum(a.T @ b for a, b in zip(self.dense, values, strict=True))
        product[~self.is_dense] = sum(a.T @ b for a, b in zip(self.sparse, values, strict=False))
        return product

    def gram(self, blocks: Floats) -> Floats:
        """B'MB, for a symmetric M of (r, r, levels)."""
        gram, is_sparse = np.zeros((len(self.is_dense),) * 2), ~self.is_dense
        gram[:, self.is_dense] = self.transpose_times(_times(blocks, self.dense))
        gram[self.is_dense] = gram[:, self.is_dense].T
        for left, row in zip(self.sparse, blocks, strict=False):
            gram[np.ix_(is_sparse, is_sparse)] += (left.T @ self._combined(row)[1]).toarray()
        return gram

    def norms(self, weights: Floats, root: Floats) -> Floats:
        """(levels,): the squared length of w'B root for each level's w, among (r, levels)."""
        dense, rest = self._combined(weights)
        norms, step = np.empty(len(dense)), max(MOST_DENSE_PAIRS // max(root.shape[1], 1), 1)
        of_dense, of_rest = root[self.is_dense], root[~self.is_dense]
        for rows in (slice(start, start + step) for start in range(0, len(dense), step)):
            product = dense[rows] @ of_dense + (rest[rows] @ of_rest if self.sparse else 0.0)
            norms[rows] = np.einsum("ij,ij->i", product, product)
        return norms

    def _combined(self, weights: Floats) -> tuple[Floats, Any]:
        """w'B for each level's w, in its two parts."""
        parts = (sparse.diags_array(w) @ b for w, b in zip(weights, self.sparse, strict=False))
        return np.einsum("al,alq->lq", weights, self.dense), sum(parts)


@dataclass(frozen=True)
class Bordered:
    """X'DX on the columns that are used. Its vectors have all the columns, with zeros in the rest.

    levels: (r, levels), the columns of D. A column that is not used has a row of the identity.
    blocks: (r, r, levels), D. others: the columns of R, rising.
    """

    used: Bools
    levels: Ints
    others: Ints
    blocks: Floats
    border: Border
    rest: Floats

    @classmethod
    def of(cls, products: CrossProducts, used: Bools) -> Self:
        parts = _Tables(products, used)
        chosen = parts.widest_category()
        kept = [k for k in range(len(parts.columns)) if k not in chosen]
        n_levels = len(parts.columns[chosen[0]]) if chosen else 0
        shape = len(chosen), n_levels
        levels = np.array([parts.columns[k] for k in chosen], np.int64).reshape(shape)
        is_used = used[levels]
        blocks = np.array([[parts.diagonal(a, b) for b in chosen] for a in chosen])
        blocks = blocks.reshape(len(chosen), *shape) * is_used * is_used[:, None]
        blocks += np.eye(len(chosen))[:, :, None] * ~is_used
        others = np.concatenate([parts.columns[k][parts.used[k]] for k in kept])
        rest = np.block([[parts.dense(a, b) for b in kept] for a in kept])
        return cls(used, levels, others, blocks, parts.border(chosen, kept), rest)

    def diagonal(self) -> Floats:
        return self.joined(self.blocks.diagonal().T, self.rest.diagonal())

    def times(self, x: Floats) -> Floats:
        levels, others = x[self.levels], x[self.others]
        return self.joined(
            _times(self.blocks, levels) + self.border.times(others),
            self.border.transpose_times(levels) + self.rest @ others,
        )

    def joined(self, of_levels: Floats, of_others: Floats) -> Floats:
        whole = np.zeros((len(self.used), *of_others.shape[1:]))
        whole[self.levels], whole[self.others] = of_levels, of_others
        whole[~self.used] = 0.0
        return whole


class Schur:
    """A = X'DX + diag(ridge), with the levels eliminated. ridge: (columns,).

    reduced: the Schur complement. norms: of its columns in A. factor: its Cholesky factor.
    """

    def __init__(self, matrix: Bordered, ridge: Floats) -> None:
        self.matrix, self._ridge = matrix, ridge
        blocks = matrix.blocks + np.eye(len(matrix.levels))[:, :, None] * ridge[matrix.levels]
        self._inverse, self._pivots = _inverted(blocks)
        self._squares = blocks.diagonal().T
        rest = matrix.rest + np.diag(ridge[matrix.others])
        self.norms = np.sqrt(np.maximum(rest.diagonal(), _TINY))
        self.reduced = rest - matrix.border.gram(self._inverse)
        self.factor = factor_of(self.reduced, self.norms)

    @property
    def weakest(self) -> float:
        """The least share of a column's squares that those before it leave unexplained."""
        if len(self.factor.kept) < len(self.norms):
            return 0.0
        of_others = (self.factor.root.diagonal() / self.norms[self.factor.kept]) ** 2
        of_levels = self._pivots / np.maximum(self._squares, _TINY)
        return float(min(of_others.min(initial=1.0), of_levels.min(initial=1.0)))

    def solve(self, right: Floats) -> Floats:
        matrix = self.matrix
        alone = _times(self._inverse, right[matrix.levels])
        others = self.factor.solve(right[matrix.others] - matrix.border.transpose_times(alone))
        return matrix.joined(alone - _times(self._inverse, matrix.border.times(others)), others)

    def null(self) -> Floats:
        """(columns, directions) that A takes to zero, and that move some other column."""
        others = self.factor.null
        return self.matrix.joined(-_times(self._inverse, self.matrix.border.times(others)), others)

    def log_determinant(self, scale: Floats) -> float:
        """Of A with each column divided by its scale, (columns,), which keeps the sum's digits."""
        matrix, factor = self.matrix, self.factor
        pivots = np.where(self._pivots > 0, self._pivots / scale[matrix.levels], 1.0)
        squares = factor.root.diagonal() ** 2 / scale[matrix.others][factor.kept]
        return float(np.log(pivots[matrix.used[matrix.levels]]).sum() + np.log(squares).sum())

    @cached_property
    def root(self) -> Floats:
        """L, with LL' the other columns' part of A's inverse."""
        return self.factor.inverse_root()

    def variances(self) -> Floats:
        """(columns,): the diagonal of A's inverse. Among the levels, that inverse is D^-1 + GG',
        where G = D^-1 B L."""
        shared, of_others = self._through_others
        return self.matrix.joined(self._inverse.diagonal().T + shared, of_others)

    def freedom(self) -> Floats:
        """(columns,): the diagonal of A^-1 X'DX, which is each one's effective degrees of freedom.

        It equals 1 - ridge * variances, but keeps its digits for a level that is all but zero.
        """
        matrix, ridge = self.matrix, self._ridge
        shared, of_others = self._through_others
        of_levels = np.einsum("abl,bal->al", self._inverse, matrix.blocks)
        of_levels -= ridge[matrix.levels] * shared
        return matrix.joined(of_levels, 1 - ridge[matrix.others] * of_others)

    @cached_property
    def _through_others(self) -> tuple[Floats, Floats]:
        """The diagonals of GG' and of LL'."""
        shared = [self.matrix.border.norms(row, self.root) for row in self._inverse]
        return np.reshape(shared, self._pivots.shape), np.einsum("ij,ij->i", self.root, self.root)


class _Tables:
    """The tables of `CrossProducts` by the numbers of their parts, of which the dense one is 0."""

    def __init__(self, products: CrossProducts, used: Bools) -> None:
        sizes = list(map(len, (products.dense, *products.by_level)))
        self.columns = np.split(np.arange(len(used)), list(accumulate(sizes[:-1])))
        self.used = [used[own] for own in self.columns]
        self._squares = dict(enumerate(products.squares, 1))
        pairs = zip(combinations(self._squares, 2), map(_lean, products.pairs), strict=True)
        self._tables = {(0, 0): products.dense, **dict(pairs)}
        self._tables |= {(k, 0): table for k, table in enumerate(products.by_level, 1)}

    def widest_category(self) -> list[int]:
        """The factor with the most columns in use, and any others whose levels meet only their
        own number in it, as do those of a slope by the same category."""
        factors = [k for k, own in self._squares.items() if own.ndim == 1 and self.used[k].any()]
        chosen: list[int] = []
        for k in sorted(factors, key=lambda k: -self.used[k].sum()):
            if all(_is_diagonal(self._table(k, other)) for other in chosen):
                chosen.append(k)
        return chosen

    def diagonal(self, a: int, b: int) -> Floats:
        return self._squares[a] if a == b else self._table(a, b).diagonal()

    def dense(self, a: int, b: int) -> Floats:
        """On the columns in use."""
        if a == b != 0 and self._squares[a].ndim == 1:
            return np.diag(self._squares[a][self.used[a]])
        table = self._table(a, b)[self.used[a]][:, self.used[b]]
        return table.toarray() if sparse.issparse(table) else table

    def border(self, chosen: list[int], kept: list[int]) -> Border:
        def joined(a: int, parts: list[int], stack: Any) -> Any:
            return stack([self._table(a, b)[:, self.used[b]] for b in parts])

        def is_sparse(b: int) -> bool:
            return any(sparse.issparse(self._table(a, b)) for a in chosen if self.used[b].any())

        far = list(filter(is_sparse, kept))
        near = [b for b in kept if b not in far and (b == 0 or self.used[b].any())]
        is_dense = np.concatenate([np.full(self.used[b].sum(), b in near) for b in kept])
        dense = np.array([joined(a, near, np.hstack) * self.used[a][:, None] for a in chosen])
        rest = [
            sparse.diags_array(1.0 * self.used[a]) @ joined(a, far, _sparse_hstack)
            for a in (chosen if far else ())
        ]
        return Border(dense if chosen else np.empty((0, 0, len(is_dense))), rest, is_dense)

    def _table(self, a: int, b: int) -> Any:
        if a == b != 0:
            return self._squares[a]
        return self._tables[a, b] if (a, b) in self._tables else self._tables[b, a].T


def _lean(table: Any) -> Any:
    if isinstance(table, SparseTable):
        return table.matrix
    is_empty = table.size > MOST_DENSE_PAIRS and (table != 0).mean() < _SPARSE_SHARE
    return sparse.csr_array(table) if is_empty else table


def _sparse_hstack(tables: list[Any]) -> Any:
    return sparse.hstack(list(map(sparse.csr_array, tables)), "csr")


def _is_diagonal(table: Any) -> bool:
    n_rows, n_columns = table.shape
    return n_rows == n_columns and (table != 0).sum() == np.count_nonzero(table.diagonal())


def _times(blocks: Floats, values: Floats) -> Floats:
    """Each level's block of (r, r, levels), times its part of (r, levels, ...)."""
    return np.einsum("abl,bl...->al...", blocks, values)


def _inverted(blocks: Floats) -> tuple[Floats, Floats]:
    """The inverse of each of (r, r, levels), and its pivots, by the sweep operator.

    A column whose pivot is not positive is left out.
    """
    swept, pivots = blocks.copy(), np.empty(blocks.shape[1:])
    for k, pivot in enumerate(pivots):
        column = swept[k].copy()
        pivot[:] = np.where(column[k] > _TINY, column[k], 0.0)
        inverse = np.divide(1.0, pivot, np.zeros(len(pivot)), where=pivot > 0)
        swept -= column[:, None] * (column * inverse)
        swept[k] = swept[:, k] = column * inverse
        swept[k, k] = -inverse
    return -swept, pivots
