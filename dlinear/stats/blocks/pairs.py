"""X'DX in full for factors of many levels, whose tables of pairs are mostly zeros."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from dlinear.errors import DataError
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns, Crossed
from dlinear.stats.blocks.products import CrossProducts

T = TypeVar("T")

# A larger table of two factors' levels is held by the cells that have rows.
MOST_DENSE_PAIRS = 2**18
MAX_PAIRS = 2**24


@dataclass(frozen=True)
class SparseTable:
    """The arrays of a matrix in SciPy's CSR format, which a checkpoint can hold."""

    values: Floats
    columns: np.ndarray
    starts: np.ndarray
    width: int

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        if matrix.nnz > MAX_PAIRS:
            raise DataError(
                f"Two features, of {matrix.shape[0]:,} and {matrix.shape[1]:,} levels, meet in "
                f"over {MAX_PAIRS:,} pairs of levels, which is the limit. Pool the rare levels of "
                "one, as in C(column, max_levels=100)."
            )
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1])

    @property
    def matrix(self) -> sparse.csr_array:
        shape = len(self.starts) - 1, self.width
        return sparse.csr_array((self.values, self.columns, self.starts), shape)

    def __add__(self, other: Self) -> Self:
        return self.of(self.matrix + other.matrix)

    def __truediv__(self, divisor: float) -> Self:
        return replace(self, values=self.values / divisor)


def summarised_in_full(summarise: Callable[[Block], T], block: Block) -> T:
    """The summary, with whole cross-products however many levels the block has."""
    return summarise(_PairedBlock(**vars(block)))


class _PairedBlock(Block):
    def _completed(
        self, dense: Floats, others: Iterable[Crossed], diagonal: Floats, always_diagonal: bool
    ) -> CrossProducts:
        factors = self.factors
        return CrossProducts(
            dense,
            tuple(factor.cross(self.numbers, diagonal) for factor in factors),
            tuple(factor.gram(diagonal) for factor in factors),
            tuple(_pair(a, b, diagonal) for a, b in combinations(factors, 2)),
        )


def _pair(a: CodedColumns, b: CodedColumns, diagonal: Floats) -> Any:
    if a.width * b.width <= MOST_DENSE_PAIRS:
        return a.cross(b, diagonal)
    entries = a.scaled(b.scaled(diagonal)), (a.codes, b.codes)
    return SparseTable.of(sparse.csr_array(entries, (a.width, b.width)))
