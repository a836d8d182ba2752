"""A source that keeps some rows of another, or repeats them: filters, splits and resamples."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.source import Source, Wrapper, batch_of

# Given the batches of a piece in order, yields for each the number of copies to keep of each row.
Chooser: TypeAlias = Callable[[Iterable[pa.RecordBatch]], Iterator[np.ndarray]]
# One partition of a subset: its chooser, and which of the chosen rows it holds.
Part: TypeAlias = tuple[Chooser, slice]


class Subset(Wrapper):
    """Some of the base's rows, in their order. They are chosen by the columns in `deciding`."""

    def __init__(self, base: Source, deciding: Sequence[str]) -> None:
        super().__init__(base, deciding)
        base.schema.require(deciding)
        self.deciding = deciding
        # The rows with gaps may be the very ones that are left out.
        self.schema = replace(base.schema, gaps={})

    @abstractmethod
    def chooser(self, piece: int) -> Chooser:
        """The chooser of rows for the base's piece of this number."""

    def parts(self, piece: int, partition: int) -> list[Part]:
        """What one of that piece's partitions becomes: several, if it would grow too large."""
        return [(self.chooser(piece), slice(0, None))]

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        pieces = self.base.pieces(_union(columns, self.deciding), as_codes)
        return [
            self._chosen(piece, columns, self.chooser(index), slice(0, None))
            for index, piece in enumerate(pieces)
        ]

    def row_width(self, columns: Collection[str]) -> int:
        return self.base.row_width(columns)

    def partitions(
        self, columns: Sequence[str], as_codes: Collection[str] = (), width: int | None = None
    ) -> list[list[Piece]]:
        pieces = self.base.partitions(_union(columns, self.deciding), as_codes, width)
        return [
            [
                self._chosen(partition, columns, *part)
                for place, partition in enumerate(partitions)
                for part in self.parts(index, place)
            ]
            for index, partitions in enumerate(pieces)
        ]

    @cached_property
    def footprint(self) -> Footprint:
        return self.base.footprint

    def may_have_nulls(self, name: str) -> bool:
        return self.base.may_have_nulls(name)

    def _chosen(self, piece: Piece, columns: Sequence[str], choose: Chooser, kept: slice) -> Piece:
        read = _SubsetReader(piece.read, columns, self.deciding, choose, kept)
        return Piece(read, piece.inputs, fetches=piece.fetches)


class Filtered(Subset):
    """The rows for which `keep`, given a batch, is true."""

    def __init__(
        self, base: Source, deciding: Sequence[str], keep: Callable[[pa.RecordBatch], np.ndarray]
    ) -> None:
        super().__init__(base, deciding)
        self._choose = partial(map, keep)

    def chooser(self, piece: int) -> Chooser:
        return self._choose


def without_nulls(source: Source, columns: Sequence[str]) -> Source:
    """As pandas' `dropna`: NaN counts as null."""
    return Filtered(source, columns, partial(_are_complete, columns)) if columns else source


@dataclass(frozen=True)
class _SubsetReader:
    read: Callable[..., Iterator[Batch]]
    columns: Sequence[str]
    deciding: Sequence[str]
    choose: Chooser
    kept: slice

    def __call__(
        self, batch_rows: int, *inputs: Any, columns: Sequence[str] | None = None
    ) -> Iterator[Batch]:
        for (rows, origin), positions in self._chosen(batch_rows, inputs, columns):
            wanted = rows.select(self.columns if columns is None else columns)
            yield Batch(_take(wanted, positions), origin)

    def _chosen(
        self, batch_rows: int, inputs: Sequence[Any], columns: Sequence[str] | None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        """Batches as they were read, each with the positions of rows to keep."""
        waiting: deque[tuple[Batch, np.ndarray]] = deque()

        def deciding() -> Iterator[pa.RecordBatch]:
            for batch, positions in self._offered(batch_rows, inputs, columns):
                if len(positions):
                    waiting.append((batch, positions))
                    yield _take(batch.rows.select(self.deciding), positions)

        start, stop = self.kept.start, np.inf if self.kept.stop is None else self.kept.stop
        for copies in self.choose(deciding()):
            (batch, offered), total = waiting.popleft(), int(copies.sum())
            wanted = range(max(start, 0), int(min(stop, total)))
            start, stop = start - total, stop - total
            yield from ((batch, offered[each]) for each in _positions(copies, wanted, batch_rows))

    def _offered(
        self, batch_rows: int, inputs: Sequence[Any], columns: Sequence[str] | None
    ) -> Iterator[tuple[Batch, np.ndarray]]:
        columns = None if columns is None else _union(columns, self.deciding)
        if isinstance(self.read, _SubsetReader):  # a chain of subsets copies its rows only once
            return self.read._chosen(batch_rows, inputs, columns)
        narrowed = {} if columns is None else {"columns": columns}
        batches = self.read(batch_rows, *inputs, **narrowed)
        return ((batch, np.arange(len(batch.rows))) for batch in batches)


def _positions(copies: np.ndarray, wanted: range, most: int) -> Iterator[np.ndarray]:
    """`np.repeat(np.arange(n), copies)[wanted]` in short runs, as one row may become millions."""
    if copies.max() <= 1:
        yield np.flatnonzero(copies)[wanted.start : max(wanted.stop, 0)]
        return
    ends = np.cumsum(copies)
    for start in wanted[::most]:
        yield np.searchsorted(ends, np.arange(start, min(start + most, wanted.stop)), side="right")


def _take(rows: pa.RecordBatch, positions: np.ndarray) -> pa.RecordBatch:
    if not rows.num_columns:  # Arrow would forget how many rows there are
        return batch_of([], [], len(positions))
    return pc.take(rows, positions, boundscheck=False)


def _are_complete(columns: Sequence[str], rows: pa.RecordBatch) -> np.ndarray:
    nulls = (pc.is_null(rows.column(name), nan_is_null=True) for name in columns)
    return ~reduce(pc.or_, nulls).to_numpy(zero_copy_only=False)


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
