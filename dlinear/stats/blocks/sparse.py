"""The part of a block that holds tags or sparse vectors, as the entries that are not zero."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from dlinear.stats.arrays import Bools, Codes, Floats, Ints, floats
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.compiled import sparse_kernels
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.part import BlockPart
from dlinear.stats.blocks.relabelling import recode


@dataclass(frozen=True)
class SparseColumns(BlockPart):
    """S, in SciPy's CSR format. It is never centred. A row has no column twice, and no zero."""

    values: Floats
    columns: Codes
    starts: Codes
    width: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a CSR matrix that meets those conditions."""
        columns, starts = (np.asarray(each, np.int32) for each in (matrix.indices, matrix.indptr))
        return cls(floats(matrix.data), columns, starts, matrix.shape[1])

    @classmethod
    def of_part(cls, part: BlockPart) -> "SparseColumns":
        """A factor's columns in this format."""
        if isinstance(part, SparseColumns):
            return part
        assert isinstance(part, CodedColumns)
        starts = np.arange(len(part.codes) + 1, dtype=np.int32)
        return cls(part.scaled(np.ones(len(part.codes))), part.codes, starts, part.width)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return cls.of(vstack([replace(part, width=parts[-1].width).matrix for part in parts]))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.values, self.columns, self.starts, self.width)

    @cached_property
    def matrix(self) -> csr_array:
        shape = len(self.starts) - 1, self.width
        return csr_array((self.values, self.columns, self.starts), shape)

    @property
    def n_bytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes + self.starts.nbytes

    def by_entry(self, by_row: np.ndarray) -> np.ndarray:
        return by_row.repeat(np.diff(self.starts), axis=0)

    def times(self, coefficients: Floats) -> Floats:
        return self.matrix @ coefficients

    def transpose_times(self, values: Floats) -> Floats:
        return self.matrix.T @ values

    def gram(self, diagonal: Floats) -> Floats:
        return self.cross(self, diagonal)

    def squares(self, diagonal: Floats) -> Floats:
        """(n,) to (width,), or (n, k) to (width, k)."""
        return replace(self, values=np.square(self.values)).transpose_times(diagonal)

    def cross(self, other: BlockPart, diagonal: Floats) -> Floats:
        if isinstance(other, DenseColumns):
            return self.transpose_times(other.to_matrix(diagonal))
        sums = np.zeros((self.width, other.width))
        sparse_kernels().add_cross(*self._arrays, *self.of_part(other)._arrays, diagonal, sums)
        return sums

    def forms(self, matrix: Floats, other: BlockPart) -> Floats:
        """s'Mt for each row s, and the same row t of a factor or of sparse columns."""
        forms, arrays = np.zeros(len(self.starts) - 1), self.of_part(other)._arrays
        sparse_kernels().add_forms(*self._arrays, *arrays, floats(matrix), forms)
        return forms

    def moments(self, weight: Floats) -> Floats:
        """(width, 4): each column's weighted sum and sum of squares, and the least and the greatest
        of its values and zero."""
        moments = np.zeros((self.width, 4))
        sparse_kernels().add_moments(*self._arrays, floats(weight), moments)
        return moments

    def counts(self, classes: Codes, n_classes: int) -> Ints:
        """(width, classes): the rows of each class in which each column is not zero."""
        cells = self.columns * np.int64(n_classes) + self.by_entry(classes)
        return np.bincount(cells, minlength=self.width * n_classes).reshape(self.width, n_classes)

    def as_factors(self) -> Iterator[CodedColumns]:
        """Factors that add up to it. The first has each row's first entry, and so on."""
        lengths = np.diff(self.starts)
        for rank in range(lengths.max(initial=0)):
            entries = np.where(rank < lengths, self.starts[:-1] + rank, 0)
            slope = np.where(rank < lengths, self.values[entries], 0.0)
            yield CodedColumns(self.columns[entries], self.width, slope)

    def take(self, rows: Ints | slice) -> Self:
        return self.of(self.matrix[rows])

    def relabelled(self, old_codes: Ints) -> Self:
        return replace(self, columns=recode(self.columns, old_codes), width=len(old_codes))

    @property
    def _arrays(self) -> tuple[Floats, Codes, Codes]:
        return self.values, self.columns, self.starts


def rows_with(entries: Bools, starts: Codes) -> Bools:
    """Whether each row has any of these entries."""
    return np.diff(np.append(0, entries.cumsum())[starts]) > 0
