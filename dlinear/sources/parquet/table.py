"""Parquet files as a source: their row groups, packed into pieces."""

import os
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from math import ceil, inf
from typing import Any, Self, TypeVar

import pandas as pd
import pyarrow as pa

from dlinear.docstrings import documented
from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind
from dlinear.runtime import cluster
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import Path, StorageOptions, for_each, is_local, redact
from dlinear.sources.files.listing import File, Listing, list_files, urls_of
from dlinear.sources.parquet.decoding import Span
from dlinear.sources.parquet.filters import Filters, RowFilter, row_filters
from dlinear.sources.parquet.pruning import matching_row_groups, needed_footers
from dlinear.sources.parquet.stream import ParquetStream
from dlinear.sources.parquet.unification import unify
from dlinear.sources.row_order import misaligned
from dlinear.sources.source import Source
from dlinear.sources.spellings import Loss

T = TypeVar("T")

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
# The most values in a partition of a DataFrame, which is held in memory whole: 40 MB of float64.
_MAX_HELD_CELLS = 5_000_000
# Opening a file costs about as much as decoding this many values.
_CELLS_PER_FILE = 2**16


@documented()
@dataclass(frozen=True, repr=False)
class ParquetSource:
    """Parquet data with row filters or storage options, to pass as `X`.

    Nothing is read until it is used. Without filters or options, the path alone is enough.

    Parameters
    ----------
    path : str, path-like, list of them, or table
        A file, folder, glob or fsspec URL; or a table object of ``deltalake`` or ``pyiceberg``.
        The keys of hive folders, such as ``year=2024/``, are columns.
    filters : list of tuple, list of such lists, or pyarrow.compute.Expression, default=None
        The rows to keep, in pyarrow's form: a list of ``(column, operator, value)`` that must all
        hold, or a list of such lists of which one must.

    See Also
    --------
    CsvSource, DeltaSource : The same for other formats.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({"year": [2019, 2020, 2021], "miles": [1, 2, 4], "fare": [9, 8, 14]})
    >>> trips.to_parquet("trips.parquet")
    >>> recent = dl.ParquetSource("trips.parquet", where="year >= 2020")
    >>> dl.LinearRegression(features=["miles"]).fit(recent, "fare").coef_
    array([3.])
    """

    path: Path | Sequence[Path]
    filters: Filters = None
    storage_options: StorageOptions = None
    where: str | None = None

    @property
    def urls(self) -> list[str]:
        """list of str: The paths or URLs in `path`.

        Examples
        --------
        >>> recent.urls
        ['trips.parquet']
        """
        return urls_of(self.path)

    def __repr__(self) -> str:
        where = "" if self.where is None else f", where={self.where!r}"
        has_urls = isinstance(self.path, Iterable | os.PathLike)
        path = list(map(redact, self.urls)) if has_urls else type(self.path).__name__
        return f"ParquetSource({path}, filters={self.filters}{where})"


class ParquetTable(Source):
    """The files of a `ParquetSource` as they were when it was opened.

    shown_as: its name in messages, if the files are a copy of other data.
    n_reads: how many readings of that data it took to make the copy.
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
        self.footprint = listing.footprint
        cluster.require_readable(self.filesystem, listing.files)
        self.footers = needed_footers(listing, source.filters, source.where)
        self.schema = unify(self.footers, listing)
        self._as_text: frozenset[str] = frozenset()
        self._is_stamped = self._is_cut_by_file = False
        self._filters: tuple[RowFilter, ...] = ()
        self._drops_rows = any(file.deleted for file in listing.files)
        self._add_filters(row_filters(source.filters, source.where, self.schema))
        indexes = {footer.layout.index for footer in self.footers if footer.n_rows}
        if len(indexes) == 1 and len(index := indexes.pop()) == 1:
            self.index_column = None if index[0] in self.schema.conflicts else index[0]

    def as_written(
        self, levels: Collection[str] = (), kept: Collection[str] = (), text: Collection[str] = ()
    ) -> Self:
        names = {
            name
            for name, loss in self.schema.losses.items()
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
        table = copy(self)
        table._add_filters(row_filters(None, condition, self.schema))
        table.selection = f"({self.selection}) and ({condition})" if self.selection else condition
        return table

    def shared_with(self, other: "ParquetTable") -> Self | None:
        """The rows that both take from the same files, or None if no row group is in both."""
        local = is_local(self.filesystem)
        if type(self.filesystem) is not type(other.filesystem):
            return None

        def place(file: File) -> tuple[str, int]:
            return os.path.realpath(file.path) if local else file.path, file.n_bytes

        others = {place(file) for file in {s.file.path: s.file for s in other._spans}.values()}
        shared = copy(self)
        shared.footers = [footer for footer in self.footers if place(footer.file) in others]
        shared._add_filters(other._filters)
        return shared if shared._spans else None

    def stamped(self, by_file: bool) -> Self:
        """The same rows, in pieces that have stamps.

        by_file: each file is cut on its own, so its pieces stay the same as others come and go.
        """
        table = copy(self)
        table._is_stamped, table._is_cut_by_file = True, by_file
        return table

    def _add_filters(self, filters: Iterable[RowFilter]) -> None:
        self._filters += tuple(filters)
        self._drops_rows |= bool(self._filters)
        if self._drops_rows:
            # The rows with gaps may be the very ones that are dropped.
            self.schema = replace(self.schema, gaps={})
        self._spans = list(self._row_groups())

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return [piece for (piece,) in self._cut(columns, as_codes, None)]

    def row_width(self, columns: Collection[str]) -> int:
        return len(columns) + self._list_width(columns)

    def _cut(
        self, columns: Sequence[str], as_codes: Collection[str], width: int | None
    ) -> list[list[Piece]]:
        pack = _packed_by_file if self._is_cut_by_file else _packed
        n_counted = min(max(len(self.schema.types), 1), _MAX_COUNTED_COLUMNS)
        packs = pack(self._spans, n_counted + self._list_width(self.schema.types))
        tested = {name for test in self._filters for name in test.schema.names}
        # An ordered column keeps its order only as a dictionary.
        plain = tested - self.schema.ordered
        stream = ParquetStream(
            self.filesystem,
            self.schema.to_arrow(dict.fromkeys(columns)),
            frozenset(
                name
                for name in set(columns).intersection(as_codes)
                if self.schema.types[name] == pa.float64()
                or (self.schema.kind(name) is Kind.TEXT and name not in plain)
            ),
            self._as_text,
            {name: each.size for name, each in self.schema.vectors.items() if each.size},
            self._filters,
            use_threads=len(packs) <= 2,
            origin=Footprint(searched=self.footprint.searched.intersection(self.asked)),
        )
        layouts = {footer.file.path: footer.layout for footer in self.footers}

        def piece(run: list[Span]) -> Piece:
            spans = _joined_by_file(run)
            return Piece(
                partial(stream, spans),
                n_rows=None if self._drops_rows else sum(span.n_rows for span in spans),
                stamp=stream.stamp(spans, layouts) if self._is_stamped else None,
                fetches=() if is_local(self.filesystem) else (stream.fetch(spans),),
            )

        return [list(map(piece, _partitioned(pack, width) if width else [pack])) for pack in packs]

    def _list_width(self, columns: Container[str]) -> int:
        """How many values a row has in the lists of these columns, on average."""
        cells = (
            n for each in self.footers for name, n in each.list_cells.items() if name in columns
        )
        return sum(cells) // max(sum(footer.n_rows for footer in self.footers), 1)

    def require_same_order(self, values: Any, role: str) -> None:
        super().require_same_order(values, role)
        paths = [footer.file.path for footer in self.footers]
        if len(paths) > 1 and self.footers[0].file.is_logged:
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
        match = partial(matching_row_groups, self.filesystem, self._filters)
        matching = (for_each if is_fetched else map)(match, footers)
        for footer, groups in zip(footers, matching, strict=True):
            layout = footer.layout.numbering, footer.layout.renames
            for group in groups:
                n_rows = footer.group_rows[group]
                yield Span(footer.file, (group,), n_rows, n_rows, None, *layout, footer.raw)


def runs_of(
    items: Sequence[T], costs: Iterable[float], is_full: Callable[[float, float], bool]
) -> list[list[T]]:
    """Cut the items, in order, into runs. An item starts a new run if `is_full` is true of the
    cost of the run so far and its own cost."""
    runs: list[list[T]] = []
    spent = 0.0
    for item, cost in zip(items, costs, strict=True):
        if not runs or is_full(spent, cost):
            runs.append([])
            spent = 0
        runs[-1].append(item)
        spent += cost
    return runs


def _packed(spans: list[Span], width: int) -> list[list[Span]]:
    """Cut the row groups, in order, into pieces that take about the same time to read."""
    if len(spans) == 1 and spans[0].n_rows * width > 2 * _MIN_PIECE_CELLS:
        return [[half] for half in _parts_of(spans[0], 2)]
    costs = [span.n_rows * width + _CELLS_PER_FILE * (span.row_groups == (0,)) for span in spans]
    most = max(_MAX_PIECE_CELLS, sum(costs) / _MAX_PIECES)
    budget = min(max(sum(costs) / _ENOUGH_PIECES, _MIN_PIECE_CELLS), most)
    return runs_of(spans, costs, lambda spent, cost: spent + cost / 2 > budget)


def _packed_by_file(spans: list[Span], width: int) -> list[list[Span]]:
    packs = []
    for own in _by_file(spans):
        costs = (span.n_rows * width for span in own)
        packs += runs_of(own, costs, lambda spent, _: spent >= _MAX_PIECE_CELLS // 4)
    return packs


def _partitioned(pack: list[Span], width: int) -> list[list[Span]]:
    """Cut a piece into runs that fit in memory at `width` values a row."""
    most = max(_MAX_HELD_CELLS // width, 1)
    # Each part of a row group decodes all the rows before it, so parts are kept few.
    parts = [part for span in pack for part in _parts_of(span, ceil(span.n_rows / most))]
    costs = (inf if part.rows else part.n_rows for part in parts)  # such a part is read alone
    return runs_of(parts, costs, lambda spent, cost: spent + cost > most)


def _parts_of(span: Span, n_parts: int) -> list[Span]:
    if n_parts == 1:
        return [span]
    rows = span.rows or range(span.n_rows)
    edges = sorted({len(rows) * part // n_parts for part in range(n_parts + 1)})
    return [replace(span, n_rows=b - a, rows=rows[a:b]) for a, b in pairwise(edges)]


def _by_file(spans: list[Span]) -> list[list[Span]]:
    return [list(run) for _, run in groupby(spans, key=lambda span: span.file.path)]


def _joined_by_file(spans: list[Span]) -> list[Span]:
    return [
        replace(
            run[0],
            row_groups=tuple(span.row_groups[0] for span in run),
            n_rows=sum(span.n_rows for span in run),
            longest_group=max(span.longest_group for span in run),
        )
        for run in _by_file(spans)
    ]
