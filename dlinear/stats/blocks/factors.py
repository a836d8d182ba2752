"""The categorical columns of a block, and their part of X'DX."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dlinear.stats.arrays import Codes, Floats
from dlinear.stats.blocks.columns import Columns, floats
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.products import CrossProducts

# Factors are crossed while their cells are far fewer than the rows, and their sums fit the cache.
_ROWS_PER_CELL, _MOST_SUMS = 8, 2**16


class Factor(NamedTuple):
    """One categorical column of a block. span: its place among the design's columns."""

    codes: Codes
    n_levels: int
    slope: Floats | None = None
    span: slice = slice(0)

    def scaled(self, values: Floats) -> Floats:
        """(n,) or (n, k), with each row times its slope."""
        return values if self.slope is None else floats((values.T * self.slope).T)

    def sums(self, values: Floats) -> Floats:
        """Z'V: (n, k) to (levels, k)."""
        sums = np.zeros((self.n_levels, values.shape[1]))
        code_kernels().add_level_sums(self.codes, self.scaled(values), sums)
        return sums

    def squares(self, diagonal: Floats) -> Floats:
        """Each level's entry on the diagonal of X'DX."""
        return self.sums(self.scaled(diagonal)[:, None])[:, 0]

    def pair_sums(self, other: "Factor", diagonal: Floats) -> Floats:
        """Z'DZ, with the other's levels across."""
        sums = np.zeros((self.n_levels, other.n_levels))
        code_kernels().add_pair_sums(
            self.codes, other.codes, self.scaled(other.scaled(diagonal)), sums
        )
        return sums


class Crossed(NamedTuple):
    """Adjacent factors of few levels, as one factor with a level for each cell.

    The rows are then summed once, by cell, and each factor's sums and each pair's are margins of
    that small table. margins: by its number, each factor with a row for each cell.
    """

    cell: Factor
    margins: dict[int, Factor]

    def by_level(self, by_cell: Floats) -> list[Floats]:
        return [each.sums(by_cell) for each in self.margins.values()] or [by_cell]


def crossed(factors: Sequence[Factor], width: int) -> list[Crossed]:
    """For sums of `width` columns. A factor that stands alone has no margins."""
    n_rows, groups = len(factors[0].codes) if factors else 0, []
    for run in _crossable(factors, min(n_rows // _ROWS_PER_CELL, _MOST_SUMS // width)):
        own = [factors[index] for index in run]
        margins = _margins(*(each.n_levels for each in own)) if len(own) > 1 else []
        groups.append(Crossed(_cells(own), dict(zip(run, margins, strict=False))))
    return groups


def with_levels(
    dense: Floats,
    numbers: Columns,
    shift: Floats,
    factors: Sequence[Factor],
    groups: Sequence[Crossed],
    diagonal: Floats,
) -> CrossProducts:
    """X'DX, given its numeric part. `groups` are the factors, crossed."""
    by_level, pairs = [], {}
    for group in groups:
        cell = group.cell
        table = numbers.by_level(shift, cell.codes, cell.n_levels, cell.scaled(diagonal))
        by_level += group.by_level(table)
        for (a, first), (b, second) in combinations(group.margins.items(), 2):
            pairs[a, b] = first.pair_sums(second, floats(table[:, 0]))
    return CrossProducts(
        dense,
        tuple(by_level),
        tuple(
            table[:, 0].copy() if factor.slope is None else factor.squares(diagonal)
            for factor, table in zip(factors, by_level, strict=True)
        ),
        tuple(
            pairs[a, b] if (a, b) in pairs else factors[a].pair_sums(factors[b], diagonal)
            for a, b in combinations(range(len(factors)), 2)
        ),
    )


def _crossable(factors: Sequence[Factor], most_cells: int) -> Iterator[range]:
    """Runs of adjacent factors. One with a slope stands alone."""
    sizes = [each.n_levels if each.slope is None else most_cells + 1 for each in factors]
    start, n_cells = 0, 1
    for index, size in enumerate(sizes):
        if index > start and not 0 < n_cells * size <= most_cells:
            yield range(start, index)
            start, n_cells = index, 1
        n_cells *= size
    if factors:
        yield range(start, len(factors))


def _cells(factors: Sequence[Factor]) -> Factor:
    """A level for each combination of theirs, in C order."""
    cell = factors[0]
    for factor in factors[1:]:
        codes = cell.codes * np.int32(factor.n_levels) + factor.codes
        cell = Factor(codes, cell.n_levels * factor.n_levels)
    return cell


@lru_cache(maxsize=32)
def _margins(*n_levels: int) -> list[Factor]:
    """The crossed factors, with a row for each cell."""
    codes = np.indices(n_levels, np.int32).reshape(len(n_levels), -1)
    return list(map(Factor, codes, n_levels))
