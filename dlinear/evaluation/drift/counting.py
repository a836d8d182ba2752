"""The two passes of drift: one finds the reference's values, and one counts rows in its bins."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.evaluation.drift.bins import LevelBins, NumberBins
from dlinear.runtime.pieces import Read
from dlinear.sources.coder import Coder
from dlinear.sources.levels import Levels
from dlinear.stats.arrays import Ints
from dlinear.stats.summaries.merging import merged
from dlinear.stats.summaries.value_ranges import ValueRanges


class Limit(NamedTuple):
    """The most levels, and the message for more."""

    most: int
    message: str

    def check(self, levels: Levels) -> Levels:
        if len(levels) > self.most:
            raise DataError(self.message)
        return levels


@dataclass(frozen=True)
class RowsByLevel:
    """rows: (levels, cells)."""

    levels: Levels
    rows: Ints
    limit: Limit

    def merge(self, other: Self) -> Self:
        levels, places = self.levels.union(other.levels)
        rows = np.pad(self.rows, [(0, len(levels) - len(self.rows)), (0, 0)])
        rows[places] += other.rows
        return type(self)(self.limit.check(levels), rows, self.limit)


@dataclass(frozen=True)
class Reference:
    """values: for each quantity, its `RowsByLevel` or `ValueRanges`; None if it has no numbers."""

    n_rows: int
    values: tuple[Any, ...]

    def merge(self, other: Self) -> Self:
        values = tuple(map(merged, zip(self.values, other.values, strict=True)))
        return type(self)(self.n_rows + other.n_rows, values)

    def bins(self) -> tuple[LevelBins | NumberBins, ...]:
        return tuple(
            LevelBins.of(each.levels, each.rows[:, 0], self.n_rows)
            if isinstance(each, RowsByLevel)
            else NumberBins.of(each, self.n_rows)
            for each in self.values
        )


@dataclass(frozen=True)
class ReferenceReader:
    """limits: for each column that has levels.
    most_exact: as in `ValueRanges`, for each of the others.
    """

    columns: tuple[str, ...]
    limits: dict[str, Limit]
    most_exact: int
    batch_rows: int

    def __call__(self, read: Read, piece: int) -> Reference | None:
        coders = {name: Coder(name, None) for name in self.limits}

        def values(name: str, column: pa.Array) -> RowsByLevel | ValueRanges | None:
            if (coder := coders.get(name)) is None:
                return ValueRanges.of(column.to_numpy(zero_copy_only=False), self.most_exact)
            codes = coder.codes(column)
            rows = np.bincount(codes[codes >= 0], minlength=len(coder))
            limit = self.limits[name]
            return RowsByLevel(limit.check(coder.levels), rows[:, None], limit)

        return merged(
            Reference(len(rows), tuple(values(name, rows[name]) for name in self.columns))
            for rows, _ in read(self.batch_rows)
        )


@dataclass(frozen=True)
class BinCounter:
    """Reads a piece into the rows of each segment, in the cells of all the bins side by side.

    by: the column of segments. Without one, every row is in the segment None.
    """

    bins: dict[str, LevelBins | NumberBins]
    by: str | None
    limit: Limit
    batch_rows: int

    def __call__(self, read: Read, piece: int) -> RowsByLevel | None:
        cells_of = {name: bins.start(name) for name, bins in self.bins.items()}
        coder = Coder(self.by or "", None, missing_is_level=True)

        def counted(rows: pa.RecordBatch) -> RowsByLevel:
            segments = coder.codes(rows[self.by]) if self.by else None
            levels = self.limit.check(coder.levels) if self.by else Levels.of([None])
            counts = []
            for name, bins in self.bins.items():
                cells, n_cells = cells_of[name](rows[name]), len(bins.expected)
                places = cells if segments is None else segments * n_cells + cells
                counts.append(
                    np.bincount(places, minlength=len(levels) * n_cells).reshape(-1, n_cells)
                )
            return RowsByLevel(levels, np.hstack(counts), self.limit)

        return merged(counted(rows) for rows, _ in read(self.batch_rows))
