"""X'DX, stored by its structure: the zeros between one column's levels take no room."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.relabelling import Relabelling, gather

# Past this many levels in all, their cross-products are not kept, and fits go matrix-free.
MAX_DENSE_LEVELS = 4_000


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
        if sum(map(len, change.levels)) > MAX_DENSE_LEVELS or not self.by_level:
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
        half = np.outer(offset, self.dense[0] + self.dense[0, 0] * offset / 2)
        dense = half + half.T
        dense += self.dense
        return replace(
            self,
            dense=dense,
            by_level=tuple(table + np.outer(table[:, 0], offset) for table in self.by_level),
        )

    def bordered(self, products: Floats, square: float) -> Self:
        """Append a dense column v, given X'Dv and v'Dv."""
        edges = self._edges()
        dense = np.empty((edges[0] + 1,) * 2)
        dense[:-1, :-1] = self.dense
        dense[-1] = dense[:, -1] = np.append(products[: edges[0]], square)
        return replace(
            self,
            dense=dense,
            by_level=tuple(
                np.column_stack([table, products[start : start + len(table)]])
                for table, start in zip(self.by_level, edges, strict=False)
            ),
        )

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
