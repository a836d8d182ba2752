"""X'DX, stored by its structure: the zeros between one column's levels take no room."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.relabelling import Relabelling, gather

# Past this many levels in all, no matrix of all the terms is made.
MAX_DENSE_LEVELS = 4_000
# Nor are the levels' cross-products kept, unless the largest column's come to no more than this.
_MAX_BORDER_CELLS = 2**21


def are_few(n_levels: Iterable[int]) -> bool:
    return sum(n_levels) <= MAX_DENSE_LEVELS


def are_kept(n_levels: Sequence[int], n_dense: int) -> bool:
    """Whether the cross-products of so many levels are kept. More levels never make it true."""
    largest = max(n_levels, default=0)
    n_others = n_dense + sum(n_levels) - largest
    return are_few(n_levels) or max(largest, n_others) * n_others <= _MAX_BORDER_CELLS


@dataclass(frozen=True)
class CrossProducts:
    """Cross-products of `q` dense columns, the first all ones, and of level indicators.

    dense: (q, q).
    by_level: for each categorical column, (levels, q).
    pairs: for each two categorical columns, in `combinations` order, (levels, levels).
    """

    dense: Floats
    by_level: tuple[Floats, ...] = ()
    pairs: tuple[Floats, ...] = ()

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.dense + other.dense,
            tuple(a + b for a, b in zip(self.by_level, other.by_level, strict=True)),
            tuple(a + b for a, b in zip(self.pairs, other.pairs, strict=True)),
        )

    def relabelled(self, change: Relabelling) -> Self:
        if not (self.by_level and are_kept(list(map(len, change.levels)), len(self.dense))):
            return type(self)(self.dense)
        by_level = zip(self.by_level, change.levels, strict=True)
        pairs = zip(self.pairs, combinations(change.levels, 2), strict=True)
        return type(self)(
            self.dense,
            tuple(gather(table, codes) for table, codes in by_level),
            tuple(gather(gather(table, rows), columns, 1) for table, (rows, columns) in pairs),
        )

    def translated(self, offset: Floats) -> Self:
        """The cross-products after adding `offset[j]` to every value of dense column `j`."""
        if not offset.any():
            return self
        factors = np.array([offset, self.dense[0] + self.dense[0, 0] * offset / 2])
        dense = factors.T @ factors[::-1]
        dense += self.dense
        return replace(
            self,
            dense=dense,
            by_level=tuple(table + np.outer(table[:, 0], offset) for table in self.by_level),
        )

    def divided(self, weight: float) -> Self:
        return type(self)(
            self.dense / weight,
            tuple(table / weight for table in self.by_level),
            tuple(table / weight for table in self.pairs),
        )

    def peeled(self) -> tuple[Self, Floats, float]:
        """Take off the last dense column, v: what is left, X'Dv and v'Dv."""
        by_level = tuple(table[:, :-1] for table in self.by_level)
        products = np.concatenate([table[:, -1] for table in (self.dense[:-1], *self.by_level)])
        rest = replace(self, dense=self.dense[:-1, :-1], by_level=by_level)
        return rest, products, float(self.dense[-1, -1])

    def diagonal(self) -> Floats:
        return np.concatenate([self.dense.diagonal(), *(table[:, 0] for table in self.by_level)])

    def to_matrix(self) -> Floats:
        """The symmetric matrix, with the dense columns first and then each column's levels."""
        edges = self._edges()
        spans = [slice(*edges[i : i + 2]) for i in range(len(self.by_level))]
        dense = slice(edges[0])
        matrix = np.zeros((edges[-1], edges[-1]))
        matrix[dense, dense] = self.dense
        for span, table in zip(spans, self.by_level, strict=True):
            matrix[span, dense], matrix[dense, span] = table, table.T
            np.fill_diagonal(matrix[span, span], table[:, 0])
        for (rows, columns), table in zip(combinations(spans, 2), self.pairs, strict=True):
            matrix[rows, columns], matrix[columns, rows] = table, table.T
        return matrix

    def _edges(self) -> list[int]:
        return np.cumsum([len(self.dense), *map(len, self.by_level)]).tolist()
