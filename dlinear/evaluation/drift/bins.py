"""The bins that a reference gives a quantity, and the figures of some rows that are put in them.

Both kinds of bins count rows in cells, of which the last is for missing values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from dlinear.sources.coder import MISSING, UNSEEN, Coder, KnownLevels
from dlinear.sources.levels import Levels
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.summaries.value_ranges import ValueRanges

FIGURES = ("psi", "missing", "unseen", "out_of_range")
# A smaller share counts as this, or a bin that is empty on one side would make psi infinite.
LEAST_SHARE = 1e-4
# Chance alone adds about (bins - 1) / rows to psi, so more levels than this share bins.
MOST_LEVELS = 100
_DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class NumberBins:
    """edges: each ends a cell. The first cell is below the reference's range, and the cell after
        the last edge is above it.
    expected: the reference's rows in each cell.
    """

    edges: Floats
    expected: Ints

    @classmethod
    def of(cls, ranges: ValueRanges | None, n_rows: int) -> Self:
        if ranges is None:
            return cls(np.full(2, np.inf), np.array([0, 0, 0, n_rows]))
        deciles, repeats = np.unique(ranges.quantiles(_DECILES), return_counts=True)
        # A value that is several deciles gets a bin of its own. Otherwise a column that is
        # nearly always 1 would have a single bin, for all values up to 1.
        tied = ranges.lowest[np.searchsorted(ranges.highest, deciles[repeats > 1])]
        with np.errstate(over="ignore"):
            below = np.nextafter([ranges.lowest[0], *tied], -np.inf)
        edges = np.sort([*below, *deciles, ranges.highest[-1]])
        rows = np.bincount(np.searchsorted(edges, ranges.highest), ranges.rows, len(edges) + 1)
        return cls(edges, _with_missing(rows, n_rows))

    def start(self, name: str) -> Callable[[pa.Array], np.ndarray]:
        """Gives the cell of each value, for the batches of one piece."""
        return self._cells

    def _cells(self, values: pa.Array) -> np.ndarray:
        x = values.to_numpy(zero_copy_only=False)
        cells = np.isnan(x).view(np.uint8) * np.uint8(len(self.expected) - 1)
        for edge in self.edges:  # with so few, several times as fast as a binary search
            cells += (x > edge).view(np.uint8)
        return cells

    def figures(self, rows: Ints) -> Floats:
        """(segments, cells) of rows to (`FIGURES`, segments)."""
        shares = _shares(rows)
        # A value outside the range belongs to the nearest bin.
        starts = np.delete(np.arange(len(self.expected)), [1, -2])
        psi = _psi(*(np.add.reduceat(each, starts, axis=-1) for each in (rows, self.expected)))
        return np.array([psi, shares[:, -1], np.zeros_like(psi), shares[:, 0] + shares[:, -2]])


@dataclass(frozen=True)
class LevelBins:
    """cells: that of each level. The last cell but one is for other levels.
    expected: the reference's rows in each cell.
    """

    levels: Levels
    cells: Ints
    expected: Ints

    @classmethod
    def of(cls, levels: Levels, rows: Ints, n_rows: int) -> Self:
        order = levels.sorted_codes()
        levels, rows = levels.take(order), rows[order]
        is_first = np.ones(len(rows), bool)
        if len(rows) > MOST_LEVELS:
            # Neighbours by name share a bin. Going by frequency would put the reference's own
            # noise into psi.
            runs = (np.cumsum(rows) - rows) * MOST_LEVELS // rows.sum()
            is_first = (np.diff(runs, prepend=-1) > 0) | (rows * MOST_LEVELS >= rows.sum())
        cells = np.cumsum(is_first) - 1
        return cls(levels, cells, _with_missing(np.append(np.bincount(cells, rows), 0), n_rows))

    @cached_property
    def _known(self) -> KnownLevels:
        return KnownLevels(self.levels)

    def start(self, name: str) -> Callable[[pa.Array], np.ndarray]:
        coder, cells = Coder(name, self._known), np.append(self.cells, [0, 0])
        cells[[UNSEEN, MISSING]] = len(self.expected) - 2, len(self.expected) - 1
        return lambda values: cells[coder.codes(values)]

    def figures(self, rows: Ints) -> Floats:
        shares, psi = _shares(rows), _psi(rows, self.expected)
        return np.array([psi, shares[:, -1], shares[:, -2], np.zeros_like(psi)])


def _with_missing(rows: np.ndarray, n_rows: int) -> Ints:
    return np.append(rows, n_rows - rows.sum()).astype(np.int64)


def _shares(rows: Ints) -> Floats:
    return rows / rows.sum(axis=-1, keepdims=True)


def _psi(rows: Ints, expected: Ints) -> Floats:
    """The population stability index: the sum over bins of (p - q) log(p / q)."""
    p, q = (np.maximum(_shares(each), LEAST_SHARE) for each in (rows, expected))
    return ((p - q) * np.log(p / q)).sum(axis=-1)
