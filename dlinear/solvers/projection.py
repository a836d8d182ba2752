"""Least squares on the indicators Z of several effects, from Z'WZ alone.

The largest effect's block of Z'WZ is diagonal, so it is eliminated exactly. Conjugate gradients
solve the Schur complement S that is left. The block of S for one effect is the Laplacian of the
graph in which two levels are linked by the largest effect's levels that they share: firms, by the
workers who move. Where that graph is poorly connected, a diagonal preconditioner needs thousands
of steps, and an approximate Cholesky factor (Kyng and Sachdeva, 2016) takes over.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from dlinear.stats.arrays import Bools, Floats, narrowed
from dlinear.stats.effects.effect_sums import Pairs

# A table of weights by pairs of levels.
_Table: TypeAlias = Floats | sparse.csr_array

# The tolerance on the scaled residual, relative to the column's own norm. The error in the
# explained cross-products is its square.
_TOLERANCE = 1e-12
# After so many steps, the approximate Cholesky factor replaces the diagonal preconditioner.
_DIAGONAL_STEPS = 40
_MOST_STEPS = 10_000
# With fewer levels, an effect cannot slow conjugate gradients by more than that many steps.
_FEW_LEVELS = 100
# A table with this share of its cells filled is quicker to use as a dense one.
_DENSE = 0.5
# A diagonal entry of S under this share of the level's weight is rounding.
_ROUNDING = 1e-14


class Projected(NamedTuple):
    """effects: (levels of all the effects, columns), G with Z'WZ G = Z'WV.
    explained: (columns, columns), V'WZ G, the part of V'WV that the effects account for.
    """

    effects: Floats
    explained: Floats
    converged: bool


class Projection:
    """weights: for each effect, the weight of each level.
    pairs: for each two effects f < g, the weight of each pair of their levels.
    """

    def __init__(self, weights: Sequence[Floats], pairs: Mapping[tuple[int, int], Pairs]) -> None:
        self._weights, self._pairs = weights, pairs
        self._edges = np.cumsum([0, *map(len, weights)])
        self._largest = largest = int(np.argmax(list(map(len, weights))))
        self._others = [f for f in range(len(weights)) if f != largest]
        # With D the largest effect's block and C its pairs with another, these are C / sqrt(D).
        self._root = np.sqrt(weights[largest])[:, None]
        self._cross = {f: _divided(self._table(largest, f), self._root) for f in self._others}

    def __call__(self, sums: Floats, squares: Floats, start: Floats | None = None) -> Projected:
        """sums: Z'WV. squares: the diagonal of V'WV. start: near the effects, if that is known."""
        own, rest = self._split(sums)
        own = own / self._root
        if not self._others:
            return Projected(own / self._root, own.T @ own, True)
        right = rest - np.vstack([cross.T @ own for cross in self._cross.values()])
        solution = np.zeros_like(rest) if start is None else self._split(start)[1]
        left = right if start is None else right - self._times(solution)
        step, converged = self._solve(left, _TOLERANCE**2 * squares)
        solution += step
        # In this form the error is quadratic in that of the solution.
        explained = own.T @ own + right.T @ solution
        explained += solution.T @ (right - self._times(solution))
        effects = self._by_effect(solution)
        for f, cross in self._cross.items():
            own -= cross @ effects[f]
        effects[self._largest] = np.divide(own, self._root, out=own)
        stacked = np.vstack([effects[f] for f in sorted(effects)])
        return Projected(stacked, (explained + explained.T) / 2, converged)

    def _solve(self, right: Floats, limits: Floats) -> tuple[Floats, bool]:
        """Conjugate gradients for all the columns at once, so that they share each sweep of S.

        limits: for each column, of its squared residual when S is scaled to a unit diagonal.
        """
        inverse_diagonal, residual = self._scale[:, None] ** 2, right.copy()
        solution, direction = np.zeros_like(right), np.zeros_like(right)
        last = np.ones(len(limits))
        for n_steps in range(_MOST_STEPS):
            smoothed = inverse_diagonal * residual
            if not (is_open := _dots(residual, smoothed) > limits).any():
                return solution, True
            if n_steps == _DIAGONAL_STEPS:
                direction[:] = 0  # a new preconditioner needs a fresh start
            if n_steps >= _DIAGONAL_STEPS:
                self._precondition(residual, smoothed)
            size = _dots(residual, smoothed)
            direction *= size / last
            direction += smoothed
            image = self._times(direction)
            curvature = _dots(direction, image)
            is_open &= curvature > 0
            length = is_open * size / np.where(is_open, curvature, 1)
            last = np.where(is_open, size, np.inf)
            solution += length * direction
            residual -= length * image
        return solution, False

    def _times(self, values: Floats) -> Floats:
        """S @ values."""
        parts = self._by_effect(values)
        products = {f: self._weights[f][:, None] * parts[f] for f in self._others}
        for (f, g), block in self._blocks.items():
            products[f] -= block @ parts[g]
            if f != g:
                products[g] -= block.T @ parts[f]
        return np.concatenate(list(products.values()))

    @cached_property
    def _blocks(self) -> dict[tuple[int, int], _Table | LinearOperator]:
        """The blocks of diag(weights) - S, on and above the diagonal."""
        blocks = {}
        for f, g in combinations_with_replacement(self._others, 2):
            block = _product(self._cross[f], self._cross[g])
            if f < g:
                table, is_formed = self._table(f, g), not isinstance(block, LinearOperator)
                block = block - (table if is_formed else aslinearoperator(table))
            blocks[f, g] = block
        return blocks

    @cached_property
    def _scale(self) -> Floats:
        """1 / sqrt(diag S), or zero for a level that is held where it is. That is the heaviest
        level of each component, since the largest effect can take over a constant there."""
        scales = []
        for f, cross in self._cross.items():
            weights = self._weights[f]
            diagonal = weights - _column_squares(cross)
            is_free = diagonal > _ROUNDING * weights
            labels = self._pairs[min(f, self._largest), max(f, self._largest)].components
            order = np.argsort(-diagonal, kind="stable")
            in_order = labels[f > self._largest][order]
            is_free[order[np.unique(in_order, return_index=True)[1]]] = False
            scales.append(is_free / np.sqrt(np.where(is_free, diagonal, 1.0)))
        return np.concatenate(scales)

    def _precondition(self, residual: Floats, out: Floats) -> None:
        """Overwrites the parts of `out` that have an approximate inverse."""
        parts, outs, scales = map(self._by_effect, (residual, out, self._scale))
        for f, solve in self._approximate_inverses.items():
            free = scales[f] > 0
            outs[f][free] = np.column_stack(list(map(solve, parts[f][free].T)))

    @cached_property
    def _approximate_inverses(self) -> dict[int, Callable[[Floats], Floats]]:
        return {
            f: _approximate_inverse(self._table(self._largest, f), scale > 0)
            for f, scale in self._by_effect(self._scale).items()
            if np.count_nonzero(scale) > _FEW_LEVELS
        }

    def _table(self, f: int, g: int) -> sparse.csr_array:
        if f > g:
            return self._table(g, f).T.tocsr()
        pairs = self._pairs[f, g]
        arrays = pairs.weights, pairs.columns, pairs.starts.astype(np.int32)
        return sparse.csr_array(arrays, shape=(len(pairs.starts) - 1, pairs.n_columns))

    def _split(self, table: Floats) -> tuple[Floats, Floats]:
        """The rows of the largest effect, and a copy of the others."""
        own = slice(*self._edges[self._largest : self._largest + 2])
        return table[own], np.delete(table, own, axis=0)

    def _by_effect(self, rest: Floats) -> dict[int, Floats]:
        edges = np.cumsum([len(self._weights[f]) for f in self._others])
        return dict(zip(self._others, np.split(rest, edges[:-1]), strict=True))


def _divided(table: sparse.csr_array, by_row: Floats) -> _Table:
    if table.nnz >= _DENSE * table.shape[0] * table.shape[1]:
        dense = table.toarray()
        return np.divide(dense, by_row, out=dense)
    values = table.data / by_row.repeat(np.diff(table.indptr))
    return sparse.csr_array((values, table.indices, table.indptr), table.shape)


def _column_squares(table: _Table) -> Floats:
    if not isinstance(table, np.ndarray):
        return np.bincount(table.indices, table.data**2, table.shape[1]).astype(float)
    return _dots(table, table)


def _product(left: _Table, right: _Table) -> _Table | LinearOperator:
    """left' @ right; as an operator where it would have more entries than the two have."""
    if not (isinstance(left, np.ndarray) or isinstance(right, np.ndarray)):
        most_entries = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
        if most_entries > left.nnz + right.nnz:
            # In order of length, the rows are multiplied twice as fast, by branch prediction.
            order = np.argsort(narrowed(np.diff(left.indptr)), kind="stable")
            lefts = left[order[::2]], left[order[1::2]]
            rights = lefts if right is left else (right[order[::2]], right[order[1::2]])
            times, transposed = partial(_through, lefts, rights), partial(_through, rights, lefts)
            shape = left.shape[1], right.shape[1]
            return LinearOperator(shape, times, transposed, times, float, transposed)
    return left.T @ right


def _through(lefts: Sequence[_Table], rights: Sequence[_Table], values: Floats) -> Floats:
    """left' right values, with a thread for each run of rows."""
    with ThreadPoolExecutor(len(lefts)) as pool:
        return np.sum(list(pool.map(lambda a, b: a.T @ (b @ values), lefts, rights)), axis=0)


def _approximate_inverse(cross: sparse.csr_array, is_free: Bools) -> Callable[[Floats], Floats]:
    """Of one effect's block of S, on its free levels. The factor is of the graph of both effects,
    which is sparse even where S is not. Rows with one entry link nothing, and are left out."""
    from approx_chol import factorize

    links = cross[np.diff(cross.indptr) > 1]
    graph = sparse.block_array([[None, links.T], [links, None]], format="csr")
    kept = np.append(is_free, np.ones(links.shape[0], bool))
    laplacian = (sparse.diags_array(graph.sum(axis=1)) - graph).tocsr()[kept][:, kept]
    factor, padding = factorize(laplacian), np.zeros(links.shape[0])
    return lambda right: factor.solve(np.append(right, padding))[: len(right)]


def _dots(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)
