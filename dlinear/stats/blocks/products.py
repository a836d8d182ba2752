"""X'DX, stored by its structure: the zeros between one column's levels are not stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import accumulate, combinations, pairwise
from typing import Self

import numpy as np

from dlinear.sizes import SIZES
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.part import diagonal_of
from dlinear.stats.blocks.relabelling import Relabelling, gather

# Past this many levels in all, no matrix of all the terms is made.
MAX_DENSE_LEVELS = 4_000


class HessianForm(Enum):
    """How a design's X'DX is held. As levels are added, a design can only move down this list.

    DENSE: as one matrix of all the terms.
    ELIMINATED: by its structure. The largest factor's part is diagonal, and solvers eliminate it.
    PRODUCTS: only its numeric part, and perhaps its diagonal. Solvers go by gradients.
    """

    DENSE = auto()
    ELIMINATED = auto()
    PRODUCTS = auto()

    @classmethod
    def of(cls, n_levels: Sequence[int], n_dense: int, has_sparse: bool = False) -> "HessianForm":
        if sum(n_levels) <= MAX_DENSE_LEVELS:
            return cls.DENSE
        n_others = n_dense + sum(n_levels) - max(n_levels)
        fits = max(*n_levels, n_others) * n_others <= SIZES.max_border_cells
        return cls.ELIMINATED if fits and not has_sparse else cls.PRODUCTS


@dataclass(frozen=True)
class CrossProducts:
    """The cross-products of a block's parts. The first part has `q` dense columns, of which the
    first is all ones. The columns of any other part are called its levels, as a factor's are.

    dense: (q, q).
    by_level: for each other part, (levels, q).
    squares: for each other part, its `BlockPart.gram`. A factor's is diagonal, and so is (levels,).
    pairs: for each two other parts, in `combinations` order, (levels, levels). Those from
        `summarised_in_full` may be sparse.
    """

    dense: Floats
    by_level: tuple[Floats, ...] = ()
    squares: tuple[Floats, ...] = ()
    pairs: tuple[Floats, ...] = ()

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.dense + other.dense,
            *(
                tuple(a + b for a, b in zip(own, others, strict=True))
                for own, others in zip(self._of_levels, other._of_levels, strict=True)
            ),
        )

    def relabelled(self, change: Relabelling) -> Self:
        has_sparse = any(each.ndim == 2 for each in self.squares)
        form = HessianForm.of(list(map(len, change.levels)), len(self.dense), has_sparse)
        if form is HessianForm.PRODUCTS or not self.by_level:
            return type(self)(self.dense)
        pairs = zip(self.pairs, combinations(change.levels, 2), strict=True)
        return type(self)(
            self.dense,
            tuple(map(gather, self.by_level, change.levels)),
            tuple(map(_gather_gram, self.squares, change.levels)),
            tuple(gather(gather(table, rows), columns, 1) for table, (rows, columns) in pairs),
        )

    def scaled(self, factors: Floats) -> Self:
        """The cross-products after multiplying dense column `j` by `factors[j]`."""
        by_level = tuple(table * factors for table in self.by_level)
        return replace(self, dense=self.dense * np.outer(factors, factors), by_level=by_level)

    def translated(self, offset: Floats) -> Self:
        """The cross-products after adding `offset[j]` to every value of dense column `j`."""
        if not offset.any():
            return self
        by_level = tuple(table + table[..., :1] * offset[..., None, :] for table in self.by_level)
        return replace(self, dense=translate(self.dense, offset), by_level=by_level)

    def divided(self, weight: float) -> Self:
        divided = (tuple(table / weight for table in tables) for tables in self._of_levels)
        return type(self)(self.dense / weight, *divided)

    def peeled(self) -> tuple[Self, Floats, float]:
        """Take off the last dense column, v: what is left, X'Dv and v'Dv."""
        by_level = tuple(table[:, :-1] for table in self.by_level)
        products = np.concatenate([table[:, -1] for table in (self.dense[:-1], *self.by_level)])
        rest = replace(self, dense=self.dense[:-1, :-1], by_level=by_level)
        return rest, products, float(self.dense[-1, -1])

    def diagonal(self) -> Floats:
        return np.concatenate([self.dense.diagonal(), *map(diagonal_of, self.squares)])

    def to_matrix(self) -> Floats:
        """The symmetric matrix, with the dense columns first and then each column's levels."""
        edges = list(accumulate(map(len, (self.dense, *self.by_level)), initial=0))
        dense, *spans = (slice(*ends) for ends in pairwise(edges))
        matrix = np.zeros((edges[-1], edges[-1]))
        matrix[dense, dense] = self.dense
        for span, table in zip(spans, self.by_level, strict=True):
            matrix[span, dense], matrix[dense, span] = table, table.T
        for (rows, columns), table in zip(combinations(spans, 2), self.pairs, strict=True):
            matrix[rows, columns], matrix[columns, rows] = table, table.T
        for span, gram in zip(spans, self.squares, strict=False):
            if gram.ndim == 2:
                matrix[span, span] = gram
        np.fill_diagonal(matrix, self.diagonal())
        return matrix

    @property
    def _of_levels(self) -> tuple[tuple[Floats, ...], ...]:
        return self.by_level, self.squares, self.pairs


def _gather_gram(gram: Floats, old_codes: Ints) -> Floats:
    gram = gather(gram, old_codes)
    return gram if gram.ndim == 1 else gather(gram, old_codes, axis=1)


def translate(dense: Floats, offset: Floats) -> Floats:
    """X'WX gains c m' + m c' for an offset c, where m = X'W1 + c 1'W1 / 2.

    Any leading axes stack several such products, each with its own offset.
    """
    sums = dense[..., 0, :]
    factors = np.stack([offset, sums + sums[..., :1] * offset / 2], axis=-2)
    moved = factors.swapaxes(-1, -2) @ factors[..., ::-1, :]
    moved += dense
    return moved
