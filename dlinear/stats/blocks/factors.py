"""The categorical columns of a block, and their part of X'DX."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dlinear.stats.arrays import Codes, Floats
from dlinear.stats.blocks.columns import Columns, floats, kernels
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
        kernels().add_level_sums(self.codes, self.scaled(values), sums)
        return sums

    def squares(self, diagonal: Floats) -> Floats:
        """Each level's entry on the diagonal of X'DX."""
        return self.sums(self.scaled(diagonal)[:, None])[:, 0]

    def pair_sums(self, other: "Factor", diagonal: Floats) -> Floats:
        """Z'DZ, with the other's levels across."""
        sums = np.zeros((self.n_levels, other.n_levels))
        kernels().add_pair_sums(self.codes, other.codes, self.scaled(other.scaled(diagonal)), sums)
        return sums


def with_levels(
    dense: Floats, numbers: Columns, shift: Floats, factors: Sequence[Factor], diagonal: Floats
) -> CrossProducts:
    """X'DX, given its numeric part.

    Factors of few levels are crossed. The rows are then summed once, by cell, and each factor's
    sums and each pair's are margins of that small table.
    """
    by_level, pairs = [], {}
    most_cells = min(len(diagonal) // _ROWS_PER_CELL, _MOST_SUMS // numbers.width)
    for run in _crossable(factors, most_cells):
        cell = _crossed([factors[index] for index in run])
        table = numbers.by_level(shift, cell.codes, cell.n_levels, cell.scaled(diagonal))
        if len(run) == 1:
            by_level.append(table)
            continue
        margins = dict(zip(run, _margins(*(factors[i].n_levels for i in run)), strict=True))
        by_level.extend(margin.sums(table) for margin in margins.values())
        for a, b in combinations(run, 2):
            pairs[a, b] = margins[a].pair_sums(margins[b], floats(table[:, 0]))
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


def _crossed(factors: Sequence[Factor]) -> Factor:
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
