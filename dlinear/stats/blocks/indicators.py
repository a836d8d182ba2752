"""Products with a block's level indicators, which are never built."""

from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Protocol

import numpy as np

from dlinear.stats.arrays import Floats, Ints

# With fewer rows for each combination of levels, a table of them all costs more than it saves.
_ROWS_PER_CELL = 4


class Indicators(Protocol):
    def times(self, coefficients: Floats) -> Floats:
        """ZB: (levels of all columns, k) to (n, k)."""

    def sums(self, values: Floats) -> tuple[Floats, ...]:
        """Z'V: (n, k) to (levels, k) for each column."""

    def pairs(self, diagonal: Floats) -> tuple[Floats, ...]:
        """Z'DZ between each two columns, in `combinations` order."""


def indicators_of(codes: tuple[Ints, ...], n_levels: tuple[int, ...]) -> Indicators:
    is_small = len(codes) > 1 and _ROWS_PER_CELL * prod(n_levels) <= len(codes[0])
    if not (is_small and min(n_levels) > 1):
        return _Separate(codes, n_levels)
    cells = codes[0].copy()
    for column, size in zip(codes[1:], n_levels[1:], strict=True):
        cells *= size
        cells += column
    return _Joint(cells, n_levels)


@dataclass(frozen=True)
class _Separate:
    codes: tuple[Ints, ...]
    n_levels: tuple[int, ...]

    def times(self, coefficients: Floats) -> Floats:
        tables = zip(_by_column(coefficients, self.n_levels), self.codes, strict=True)
        product, *others = (table.take(codes, axis=0) for table, codes in tables)
        for other in others:
            product += other
        return product

    def sums(self, values: Floats) -> tuple[Floats, ...]:
        columns = zip(self.codes, self.n_levels, strict=True)
        return tuple(_sum_by_code(codes, size, values) for codes, size in columns)

    def pairs(self, diagonal: Floats) -> tuple[Floats, ...]:
        return tuple(
            np.bincount(a * n_b + b, diagonal, n_a * n_b).reshape(n_a, n_b).astype(float)
            for (a, n_a), (b, n_b) in combinations(zip(self.codes, self.n_levels, strict=True), 2)
        )


@dataclass(frozen=True)
class _Joint:
    """One code for each row's combination of levels, so that rows are visited once for all."""

    cells: Ints
    n_levels: tuple[int, ...]

    def times(self, coefficients: Floats) -> Floats:
        by_cell, *others = _by_column(coefficients, self.n_levels)
        for table in others:
            by_cell = (by_cell[:, None] + table).reshape(-1, table.shape[1])
        return by_cell.take(self.cells, axis=0)

    def sums(self, values: Floats) -> tuple[Floats, ...]:
        grids = self._grids(values)
        return tuple(self._margins(grids, column).T for column in range(len(self.n_levels)))

    def pairs(self, diagonal: Floats) -> tuple[Floats, ...]:
        grids = self._grids(diagonal[:, None])
        pairs = combinations(range(len(self.n_levels)), 2)
        return tuple(self._margins(grids, *pair)[0] for pair in pairs)

    def _grids(self, values: Floats) -> Floats:
        """(n, k) to (k, levels of the first column, levels of the second, ...)."""
        return _sum_by_code(self.cells, prod(self.n_levels), values).T.reshape(-1, *self.n_levels)

    def _margins(self, grids: Floats, *kept: int) -> Floats:
        others = (column for column in range(len(self.n_levels)) if column not in kept)
        return grids.sum(axis=tuple(1 + column for column in others))


def _by_column(coefficients: Floats, n_levels: tuple[int, ...]) -> list[Floats]:
    return np.split(coefficients, np.cumsum(n_levels))[:-1]


def _sum_by_code(codes: Ints, size: int, values: Floats) -> Floats:
    sums = np.empty((size, values.shape[1]), order="F")
    for index, column in enumerate(values.T):
        sums[:, index] = np.bincount(codes, column, size)
    return sums
