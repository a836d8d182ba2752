"""Parquet files as a source: their row groups, packed into pieces."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from math import ceil, inf
from typing import Any

from dlinear.runtime import cluster
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.parquet.files import list_files
from dlinear.sources.parquet.footers import read_footers, unify
from dlinear.sources.parquet.stream import ParquetStream, Span
from dlinear.sources.schema import Kind
from dlinear.sources.source import Source

# Pieces depend on the table alone, never on the cluster or on the columns that are read, so that
# results, folds and draws do not either. A table is cut into this many pieces, size permitting.
_ENOUGH_PIECES = 16
# The smallest piece outweighs a task's overhead. The largest bounds the work that a retry loses.
_MIN_PIECE_CELLS = 2**19
_MAX_PIECE_CELLS = 2**25
# Past about this many pieces they grow instead, which bounds the scheduler's work for a pass.
_MAX_PIECES = 2048
# A wider table is cut as if it had this many columns, since few of them may be read.
_MAX_COUNTED_COLUMNS = 32
# Bounds a piece that is held in memory whole: 40 MB of float64.
_MAX_HELD_CELLS = 5_000_000
# Opening a file costs about as much as decoding this many values.
_CELLS_PER_FILE = 2**16


@dataclass(frozen=True, repr=False)
class ParquetSource:
    """Parquet data, with row filters or storage options.

    path: a file, folder, glob or fsspec URL, or a list of them.
    filters: rows to keep, in pyarrow's form: `[("year", ">=", 2020)]`.
    storage_options: passed to fsspec, and never stored or shown.
    """

    path: Path | Sequence[Path]
    filters: Any = None
    storage_options: StorageOptions = None

    @property
    def urls(self) -> list[str]:
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return [os.fspath(path) for path in paths]

    def __repr__(self) -> str:
        return f"ParquetSource({list(map(redact, self.urls))}, filters={self.filters})"


class ParquetTable(Source):
    """The files of a `ParquetSource` as they were when it was opened."""

    def __init__(self, source: ParquetSource, shown_as: str | None = None) -> None:
        listing = list_files(source.urls, source.storage_options, shown_as)
        others = " and others" if len(source.urls) > 1 else ""
        self.name = shown_as or redact(source.urls[0]) + others
        self.filesystem, self.asked = listing.filesystem, listing.asked
        self.footprint = Footprint.of_listing(listing.asked, (f.path for f in listing.files))
        cluster.require_readable(self.filesystem, listing.files)
        self.footers = read_footers(listing)
        self.schema = unify(self.footers, listing.outer_keys)
        self._filter = None
        if source.filters is not None:
            from dlinear.sources.parquet.filters import Filter  # pyarrow.dataset is slow to import

            self._filter = Filter(source.filters, self.schema)
            # The rows with gaps may be the very ones that are filtered out.
            self.schema = replace(self.schema, gaps={})
        self._groups = list(self._row_groups())

    def pieces(
        self, columns: Sequence[str], as_codes: Collection[str] = (), held_whole: bool = False
    ) -> list[Piece]:
        """Each piece has the same rows whatever the columns, unless `held_whole` is set.

        held_whole: the pieces will not be streamed, so these columns of each must fit in memory.
        """
        width = len(columns) if held_whole else min(len(self.schema.types), _MAX_COUNTED_COLUMNS)
        packs = self._pack(max(width, 1), held_whole)
        filter_columns = self._filter.columns if self._filter else []
        names = dict.fromkeys([*columns, *filter_columns])
        stream = ParquetStream(
            self.filesystem,
            self.schema.to_arrow(names),
            columns,
            frozenset(
                name
                for name in as_codes
                if self.schema.kind(name) is Kind.TEXT and name not in filter_columns
            ),
            self._filter.predicate if self._filter else None,
            filter_columns,
            use_threads=len(packs) <= 2,
            origin=Footprint(searched=self.footprint.searched.intersection(self.asked)),
        )
        return [
            Piece(partial(stream, spans), n_rows=None if self._filter else _rows_in(spans))
            for spans in packs
        ]

    def may_have_nulls(self, name: str) -> bool:
        return any(
            name in footer.nulls
            or (name not in footer.layout.types and footer.file.keys.get(name) is None)
            for footer in self.footers
            if footer.n_rows
        )

    def _row_groups(self) -> Iterator[Span]:
        for footer in self.footers:
            groups: Sequence[int] = range(len(footer.group_rows))
            if self._filter and footer.n_rows:
                groups = self._filter.row_groups(self.filesystem, footer)
            for group in groups:
                if footer.group_rows[group]:
                    n_rows, numbering = footer.group_rows[group], footer.layout.numbering
                    yield Span(
                        footer.file, (group,), n_rows, longest_group=n_rows, numbering=numbering
                    )

    def _pack(self, width: int, held_whole: bool) -> list[list[Span]]:
        """Cut the row groups, in order, into runs that take about the same time to read."""
        costs = [
            group.n_rows * width + _CELLS_PER_FILE * (group.row_groups == (0,))
            for group in self._groups
        ]
        streamed = max(_MAX_PIECE_CELLS, sum(costs) / _MAX_PIECES)
        most = _MAX_HELD_CELLS * 2 // 3 if held_whole else streamed
        budget = min(max(sum(costs) / _ENOUGH_PIECES, _MIN_PIECE_CELLS), most)
        packs: list[list[Span]] = []
        spent = budget
        for group, cost in zip(self._groups, costs, strict=True):
            # Each part of a row group decodes all the rows before it, so parts are kept few.
            cells = group.n_rows * width
            n_parts = 2 if len(costs) == 1 and cells > 2 * _MIN_PIECE_CELLS else 1
            n_parts = max(n_parts, ceil(cells / _MAX_HELD_CELLS) * held_whole)
            if n_parts > 1:
                packs += [[part] for part in _parts_of(group, n_parts)]
                spent = inf
                continue
            if spent + cost / 2 > budget:
                packs.append([])
                spent = 0
            packs[-1].append(group)
            spent += cost
        return [_joined_by_file(pack) for pack in packs]


def _parts_of(group: Span, n_parts: int) -> list[Span]:
    edges = sorted({group.n_rows * part // n_parts for part in range(n_parts + 1)})
    return [replace(group, n_rows=b - a, rows=range(a, b)) for a, b in pairwise(edges)]


def _joined_by_file(groups: list[Span]) -> list[Span]:
    runs = [list(run) for _, run in groupby(groups, key=lambda group: group.file.path)]
    return [
        replace(
            run[0],
            row_groups=tuple(group.row_groups[0] for group in run),
            n_rows=_rows_in(run),
            longest_group=max(group.longest_group for group in run),
        )
        for run in runs
    ]


def _rows_in(spans: Sequence[Span]) -> int:
    return sum(span.n_rows for span in spans)
