"""The part of a block that holds one factor, as a code for each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self, TypeGuard

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats, narrowed
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.part import BlockPart
from dlinear.stats.blocks.relabelling import recode

# Factors are crossed while their cells are far fewer than the rows, and their sums fit the cache.
_ROWS_PER_CELL, _MOST_SUMS = 8, 2**16


@dataclass(frozen=True)
class CodedColumns(BlockPart):
    """Z, which has a column for each level: its indicator, times the slope if there is one.

    codes: (n,), contiguous, from zero to below `width`.
    """

    codes: Codes
    width: int
    slope: Floats | None = None

    @property
    def n_bytes(self) -> int:
        return self.codes.nbytes + (0 if self.slope is None else self.slope.nbytes)

    def scaled(self, values: Floats) -> Floats:
        """(n,) or (n, k), with each row times its slope."""
        return values if self.slope is None else floats((values.T * self.slope).T)

    def times(self, coefficients: Floats) -> Floats:
        return self.scaled(coefficients.take(self.codes, axis=0))

    def add_times(self, coefficients: Floats, out: Floats) -> None:
        if self.slope is None:
            code_kernels().add_effects(self.codes, coefficients, out)
        else:
            super().add_times(coefficients, out)

    def transpose_times(self, values: Floats) -> Floats:
        sums = np.zeros((self.width, values.shape[1]))
        code_kernels().add_level_sums(self.codes, self.scaled(values), sums)
        return sums

    def gram(self, diagonal: Floats) -> Floats:
        return self.transpose_times(self.scaled(diagonal)[:, None])[:, 0]

    def cross(self, other: BlockPart, diagonal: Floats) -> Floats:
        if isinstance(other, DenseColumns):
            return other.by_level(self.codes, self.width, self.scaled(diagonal))
        if not isinstance(other, CodedColumns):
            return super().cross(other, diagonal)
        sums, weight = np.zeros((self.width, other.width)), self.scaled(other.scaled(diagonal))
        code_kernels().add_pair_sums(self.codes, other.codes, weight, sums)
        return sums

    def take(self, rows: Ints | slice) -> Self:
        slope = None if self.slope is None else self.slope[rows]
        return type(self)(np.ascontiguousarray(self.codes[rows]), self.width, slope)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        slopes = [part.slope for part in parts if part.slope is not None]
        codes = np.concatenate([part.codes for part in parts])
        return cls(codes, parts[-1].width, np.concatenate(slopes) if slopes else None)

    def relabelled(self, old_codes: Ints) -> Self:
        return type(self)(recode(self.codes, old_codes), len(old_codes), self.slope)

    def packed(self) -> Self:
        return replace(self, codes=narrowed(self.codes))

    def unpacked(self) -> Self:
        return type(self)(self.codes.astype(np.int32, copy=False), self.width, self.slope)


def is_one_hot(part: BlockPart) -> TypeGuard[CodedColumns]:
    return isinstance(part, CodedColumns) and part.slope is None


class Crossed(NamedTuple):
    """Adjacent factors of few levels, as one factor with a level for each cell.

    The rows are then summed once, by cell, and each factor's sums and each pair's are margins of
    that small table. Any other part stands alone as its own `cells`, with no margins.

    margins: by its position among the parts, each factor with a row for each cell.
    """

    cells: BlockPart
    margins: dict[int, CodedColumns]

    def by_part(self, by_cell: Floats) -> list[Floats]:
        return [each.transpose_times(by_cell) for each in self.margins.values()] or [by_cell]


def crossed(parts: Sequence[BlockPart], n_rows: int, n_sums: int) -> Iterator[Crossed]:
    """The parts in order, crossed where that saves time. n_sums: how many each cell gets."""
    most_cells = min(n_rows // _ROWS_PER_CELL, _MOST_SUMS // n_sums)
    run: dict[int, CodedColumns] = {}
    n_cells = 1
    for index, part in enumerate(parts):
        if run and not (is_one_hot(part) and 0 < n_cells * part.width <= most_cells):
            yield _as_one(run)
            run, n_cells = {}, 1
        if is_one_hot(part):
            run[index], n_cells = part, n_cells * part.width
        else:
            yield Crossed(part, {})
    if run:
        yield _as_one(run)


def _as_one(factors: dict[int, CodedColumns]) -> Crossed:
    """The cells are numbered in C order."""
    cells, *others = factors.values()
    if not others:
        return Crossed(cells, {})
    for factor in others:
        codes = cells.codes * np.int32(factor.width) + factor.codes
        cells = CodedColumns(codes, cells.width * factor.width)
    margins = _margins(*(each.width for each in factors.values()))
    return Crossed(cells, dict(zip(factors, margins, strict=True)))


@lru_cache(maxsize=32)
def _margins(*n_levels: int) -> list[CodedColumns]:
    """The crossed factors, with a row for each cell."""
    codes = np.indices(n_levels, np.int32).reshape(len(n_levels), -1)
    return list(map(CodedColumns, codes, n_levels))
