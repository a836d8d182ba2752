"""Parquet files as a source: their row groups, packed into pieces."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from math import ceil
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind
from dlinear.runtime import cluster
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import Path, StorageOptions, for_each, is_local, redact
from dlinear.sources.parquet.decoding import Span
from dlinear.sources.parquet.files import File, Listing, list_files
from dlinear.sources.parquet.filters import row_filters
from dlinear.sources.parquet.footers import Footer
from dlinear.sources.parquet.layouts import Layout
from dlinear.sources.parquet.pruning import needed_footers
from dlinear.sources.parquet.stamps import stamp_of_rows
from dlinear.sources.parquet.stream import ParquetStream, RowFilter
from dlinear.sources.parquet.unification import unify
from dlinear.sources.parquet.where import Where, parse_where
from dlinear.sources.row_order import misaligned
from dlinear.sources.source import Source
from dlinear.sources.spellings import Loss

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

    Parameters
    ----------
    path
        A file, folder, glob or fsspec URL, or a list of them; or a table object of `deltalake`
        or `pyiceberg`.
    filters
        The rows to keep, in pyarrow's form: a list of ``(column, operator, value)`` that must all
        hold, or a list of such lists of which one must.
    storage_options
        Passed to fsspec, and never stored or shown.
    where
        The rows to keep, as an expression. Files and row groups that cannot match are skipped.

    Examples
    --------
    >>> recent = dl.ParquetSource("s3://bucket/trips/", where="year >= 2020 and fare > 0")
    >>> dl.LinearRegression().fit(recent, "fare")  # doctest: +SKIP
    """

    path: Path | Sequence[Path]
    filters: Any = None
    storage_options: StorageOptions = None
    where: str | None = None

    @property
    def urls(self) -> list[str]:
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return [os.fspath(path) for path in paths]

    def __repr__(self) -> str:
        where = "" if self.where is None else f", where={self.where!r}"
        has_urls = isinstance(self.path, Iterable | os.PathLike)
        path = list(map(redact, self.urls)) if has_urls else type(self.path).__name__
        return f"ParquetSource({path}, filters={self.filters}{where})"


class ParquetTable(Source):
    """The files of a `ParquetSource` as they were when it was opened.

    n_reads: what it took to make the files, if they are a copy of other data.
    listing: the table's files, if they are known already, as from a commit log.
    """

    def __init__(
        self,
        source: ParquetSource,
        shown_as: str | None = None,
        n_reads: int = 0,
        listing: Listing | None = None,
    ) -> None:
        self._n_reads = n_reads
        listing = listing or list_files(source.urls, source.storage_options, shown_as)
        others = " and others" if len(source.urls) > 1 else ""
        self.name = shown_as or redact(source.urls[0]) + others
        conditions = [str(each) for each in (source.where, source.filters) if each is not None]
        self.selection = " and ".join(conditions) or None
        self.filesystem, self.asked = listing.filesystem, listing.asked
        self.footprint = Footprint.of_listing(listing.asked, (f.path for f in listing.files))
        cluster.require_readable(self.filesystem, listing.files)
        self.footers = needed_footers(listing, source.filters, source.where)
        self.schema, self._losses = unify(self.footers, listing)
        self._as_text: frozenset[str] = frozenset()
        self._is_stamped = self._is_cut_by_file = False
        self._has_log = listing.declared is not None
        self._filters: tuple[RowFilter, ...] = row_filters(
            source.filters, source.where, self.schema, self._losses
        )
        self._drops_rows = bool(self._filters) or any(file.deleted for file in listing.files)
        if self._drops_rows:
            # The rows with gaps may be the very ones that are dropped.
            self.schema = replace(self.schema, gaps={})
        self._groups = list(self._row_groups())
        indexes = {footer.layout.index for footer in self.footers if footer.n_rows}
        if len(indexes) == 1 and len(index := indexes.pop()) == 1:
            self.index_column = None if index[0] in self.schema.conflicts else index[0]

    def as_written(
        self, levels: Collection[str] = (), kept: Collection[str] = (), text: Collection[str] = ()
    ) -> Self:
        names = {
            name
            for name, loss in self._losses.items()
            if name in text
            or (name in levels and Loss.AS_LEVEL in loss)
            or (name in kept and Loss.IN_OUTPUT in loss)
        }
        if all(self.schema.types[name] == pa.string() for name in names):
            return self
        table = copy(self)
        table._as_text = self._as_text | names
        types = {**self.schema.types, **dict.fromkeys(names, pa.string())}
        table.schema = replace(self.schema, types=types)
        return table

    def where(self, condition: str) -> Self:
        """Those of its rows that meet a further condition, from the same state of the files."""
        table = self._narrowed([self._condition(condition)], self.footers)
        table.selection = f"({self.selection}) and ({condition})" if self.selection else condition
        return table

    def shared_with(self, other: "ParquetTable") -> Self | None:
        """The rows that both take from the same files, or None if no row group is in both."""
        local = is_local(self.filesystem)
        if type(self.filesystem) is not type(other.filesystem):
            return None

        def place(file: File) -> tuple[str, int]:
            return os.path.realpath(file.path) if local else file.path, file.n_bytes

        others = {place(file) for file in {g.file.path: g.file for g in other._groups}.values()}
        shared = self._narrowed(
            other._filters, [f for f in self.footers if place(f.file) in others]
        )
        return shared if shared._groups else None

    def stamped(self, by_file: bool) -> Self:
        """The same rows, in pieces that have stamps.

        by_file: each file is cut on its own, so its pieces stay the same as others come and go.
        """
        table = copy(self)
        table._is_stamped, table._is_cut_by_file = True, by_file
        return table

    def _condition(self, text: str) -> Where:
        return Where.of(parse_where(text, self.schema), self.schema, self._losses)

    def _narrowed(self, tests: Sequence[RowFilter], footers: list[Footer]) -> Self:
        table = copy(self)
        table._filters, table.footers = (*self._filters, *tests), footers
        if tests:
            table._drops_rows, table.schema = True, replace(self.schema, gaps={})
        table._groups = list(table._row_groups())
        return table

    @property
    def n_reads(self) -> int:
        return self._n_reads

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return [piece for (piece,) in self._cut(columns, as_codes, None)]

    def _cut(
        self, columns: Sequence[str], as_codes: Collection[str], width: int | None
    ) -> list[list[Piece]]:
        pack = _packed_by_file if self._is_cut_by_file else _packed
        packs = pack(self._groups, len(self.schema.types))
        tested = [name for test in self._filters for name in test.schema.names]
        stream = ParquetStream(
            self.filesystem,
            self.schema.to_arrow(dict.fromkeys(columns)),
            frozenset(
                name
                for name in set(columns).intersection(as_codes)
                if self.schema.types[name] == pa.float64()
                or (self.schema.kind(name) is Kind.TEXT and name not in tested)
            ),
            self._as_text,
            self._filters,
            use_threads=len(packs) <= 2,
            origin=Footprint(searched=self.footprint.searched.intersection(self.asked)),
        )
        cuts = (_held(pack, width) if width else [pack] for pack in packs)
        return [[self._piece(stream, _joined_by_file(run)) for run in cut] for cut in cuts]

    def _piece(self, stream: ParquetStream, spans: list[Span]) -> Piece:
        return Piece(
            partial(stream, spans),
            n_rows=None if self._drops_rows else _rows_in(spans),
            stamp=stamp_of_rows(stream, spans, self._layouts) if self._is_stamped else None,
            fetches=() if is_local(self.filesystem) else (stream.fetch(spans),),
        )

    @cached_property
    def _layouts(self) -> dict[str, Layout]:
        return {footer.file.path: footer.layout for footer in self.footers}

    def require_same_order(self, values: Any, role: str) -> None:
        super().require_same_order(values, role)
        paths = [footer.file.path for footer in self.footers]
        if self._has_log and len(paths) > 1:
            raise DataError(
                f"{role} cannot be paired with the rows of {self.name}, whose files have no set "
                "order. Keep it in the table, and pass its column name."
            )
        is_column = isinstance(values, pd.Series) and values.name in self.schema.types
        if is_column and paths != sorted(paths):
            cause = "may be in different orders, as pandas sorts these files otherwise"
            raise misaligned(role, cause)

    def may_have_nulls(self, name: str) -> bool:
        return any(
            name in footer.nulls
            or (name not in footer.layout.types and footer.file.keys.get(name) is None)
            for footer in self.footers
            if footer.n_rows
        )

    def _row_groups(self) -> Iterator[Span]:
        footers = [footer for footer in self.footers if footer.n_rows]
        # A footer that was not kept has to be fetched again for its statistics.
        is_fetched = self._filters and not is_local(self.filesystem)
        matching = (for_each if is_fetched else map)(self._groups_that_may_match, footers)
        for footer, groups in zip(footers, matching, strict=True):
            layout = footer.layout.numbering, footer.layout.renames
            for group in sorted(groups):
                if n_rows := footer.group_rows[group]:
                    yield Span(footer.file, (group,), n_rows, n_rows, None, *layout, footer.tail)

    def _groups_that_may_match(self, footer: Footer) -> set[int]:
        matching = (test.row_groups(self.filesystem, footer) for test in self._filters)
        return set(range(len(footer.group_rows))).intersection(*matching)


def _packed(groups: list[Span], n_columns: int) -> list[list[Span]]:
    """Cut the row groups, in order, into runs that take about the same time to read."""
    width = min(max(n_columns, 1), _MAX_COUNTED_COLUMNS)
    if len(groups) == 1 and groups[0].n_rows * width > 2 * _MIN_PIECE_CELLS:
        return [[half] for half in _parts_of(groups[0], 2)]
    costs = [
        group.n_rows * width + _CELLS_PER_FILE * (group.row_groups == (0,)) for group in groups
    ]
    most = max(_MAX_PIECE_CELLS, sum(costs) / _MAX_PIECES)
    budget = min(max(sum(costs) / _ENOUGH_PIECES, _MIN_PIECE_CELLS), most)
    packs: list[list[Span]] = []
    spent = budget
    for group, cost in zip(groups, costs, strict=True):
        if spent + cost / 2 > budget:
            packs.append([])
            spent = 0
        packs[-1].append(group)
        spent += cost
    return packs


def _packed_by_file(groups: list[Span], n_columns: int) -> list[list[Span]]:
    packs: list[list[Span]] = []
    width = min(max(n_columns, 1), _MAX_COUNTED_COLUMNS)
    for _, run in groupby(groups, key=lambda group: group.file.path):
        packs.append([])
        for group in run:
            if _rows_in(packs[-1]) * width >= _MAX_PIECE_CELLS // 4:
                packs.append([])
            packs[-1].append(group)
    return packs


def _held(pack: list[Span], width: int) -> list[list[Span]]:
    """Cut a piece into runs of which `width` columns fit in memory."""
    most = max(_MAX_HELD_CELLS // width, 1)
    runs: list[list[Span]] = []
    n_rows = 0
    # Each part of a row group decodes all the rows before it, so parts are kept few.
    for part in (part for group in pack for part in _parts_of(group, ceil(group.n_rows / most))):
        if part.rows or not runs or runs[-1][-1].rows or n_rows + part.n_rows > most:
            runs.append([])
            n_rows = 0
        runs[-1].append(part)
        n_rows += part.n_rows
    return runs


def _parts_of(group: Span, n_parts: int) -> list[Span]:
    if n_parts == 1:
        return [group]
    rows = group.rows or range(group.n_rows)
    edges = sorted({len(rows) * part // n_parts for part in range(n_parts + 1)})
    return [replace(group, n_rows=b - a, rows=rows[a:b]) for a, b in pairwise(edges)]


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
