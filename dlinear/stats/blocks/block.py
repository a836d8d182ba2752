"""A block of rows. Nothing else touches X, and this does so only as XB, X'V and X'DX."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.indicators import Indicators, indicators_of
from dlinear.stats.blocks.products import CrossProducts, are_kept

# A row's id is its piece, shifted by this many bits, plus its rank in its class in that piece.
RANK_BITS = 36

# Weighted rows go to BLAS in strips of about this size, which stay in the L2 cache.
_STRIP_BYTES = 400_000
# BLAS is quicker on a few more columns than on a ragged last group of them.
_COLUMN_GROUP, _WORTH_PADDING = 4, 16
# NumPy copies runs that are shorter than its buffer into it, which doubles the cost of a strip.
_NO_BUFFER = 16


@dataclass(frozen=True)
class Block:
    """Rows of the design X = [1, numeric columns - shift, an indicator for every level].

    dense: (n, 1 + numeric columns), column-major.
    codes: for each categorical column, (n,). The indicators themselves are never built.
    target: (n,), values or class codes.
    """

    dense: Floats
    shift: Floats
    codes: tuple[Ints, ...]
    n_levels: tuple[int, ...]
    target: np.ndarray
    weight: Floats
    row_id: Ints

    def __len__(self) -> int:
        return len(self.dense)

    @cached_property
    def _indicators(self) -> Indicators:
        return indicators_of(self.codes, self.n_levels)

    def times(self, coefficients: Floats) -> Floats:
        """XB: (columns, k) to (n, k)."""
        width = self.dense.shape[1]
        product = self.dense @ coefficients[:width]
        if self.codes:
            product += self._indicators.times(coefficients[width:])
        return product

    def times_repeatably(self, coefficients: Floats) -> Floats:
        """XB summed column by column. BLAS rounds a row according to its place in the block."""
        product = np.zeros((coefficients.shape[1], len(self)))
        term = np.empty_like(product)
        for column, row in zip(self.dense.T, coefficients, strict=False):
            product += np.multiply(row[:, None], column, out=term)
        start = self.dense.shape[1]
        for codes, size in zip(self.codes, self.n_levels, strict=True):
            product += coefficients[start : start + size].take(codes, axis=0).T
            start += size
        return product.T

    def transpose_times(self, values: Floats) -> Floats:
        """X'V: (n, k) to (columns, k)."""
        return np.vstack([self.dense.T @ values, *self._indicators.sums(values)])

    def cross_products(self, diagonal: Floats) -> CrossProducts:
        """X'DX. Levels are left out if there are too many of them."""
        unit = bool((diagonal == 1).all())
        dense = self.dense.T @ self.dense if unit else _weighted_gram(self.dense, diagonal)
        if not (self.codes and are_kept(self.n_levels, self.dense.shape[1])):
            return CrossProducts(dense)
        weighted = self.dense if unit else self.dense * diagonal[:, None]
        indicators = self._indicators
        return CrossProducts(dense, indicators.sums(weighted), indicators.pairs(diagonal))

    def take(self, rows: Ints | slice) -> Self:
        # Gathering along the transpose's last axis keeps the result column-major.
        dense = self.dense[rows] if isinstance(rows, slice) else self.dense.T.take(rows, axis=1).T
        return replace(
            self,
            dense=dense,
            codes=tuple(codes[rows] for codes in self.codes),
            target=self.target[rows],
            weight=self.weight[rows],
            row_id=self.row_id[rows],
        )

    def shifted_to(self, shift: Floats) -> Self:
        if np.array_equal(shift, self.shift):
            return self
        return replace(self, dense=self.dense + np.append(0.0, self.shift - shift), shift=shift)

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """All the rows, with the last block's shift and numbers of levels."""
        last = blocks[-1]
        dense = np.empty((sum(map(len, blocks)), last.dense.shape[1]), order="F")
        parts = np.split(dense, np.cumsum(list(map(len, blocks[:-1])), dtype=int))
        for block, part in zip(blocks, parts, strict=True):
            np.add(block.dense, np.append(0.0, block.shift - last.shift), out=part)
        return cls(
            dense,
            last.shift,
            tuple(map(np.concatenate, zip(*(block.codes for block in blocks), strict=True))),
            last.n_levels,
            np.concatenate([block.target for block in blocks]),
            np.concatenate([block.weight for block in blocks]),
            np.concatenate([block.row_id for block in blocks]),
        )

    @property
    def piece(self) -> Ints:
        return self.row_id >> RANK_BITS

    @property
    def rank(self) -> Ints:
        return self.row_id & ((1 << RANK_BITS) - 1)


def _weighted_gram(dense: Floats, diagonal: Floats) -> Floats:
    if (diagonal < 0).any():
        return dense.T @ (dense * diagonal[:, None])
    # With square roots on both sides, BLAS computes one triangle: half the work.
    n_rows, width = dense.shape
    padded = width if width < _WORTH_PADDING else width + -width % _COLUMN_GROUP
    roots = np.sqrt(diagonal)[:, None]
    step = max(_STRIP_BYTES // (8 * width), 2 * width)
    scratch = np.empty((min(step, n_rows), padded), order="F")
    scratch[:, width:] = 0.0
    gram = np.zeros((padded, padded))
    with np.errstate():  # which also restores the buffer's size
        np.setbufsize(_NO_BUFFER)
        for start in range(0, n_rows, step):
            rows, strip = slice(start, start + step), scratch[: n_rows - start]
            np.multiply(dense[rows], roots[rows], out=strip[:, :width])
            gram += strip.T @ strip
    return gram[:width, :width]
