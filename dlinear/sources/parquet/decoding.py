"""Decoding a file's row groups into batches, in bounded memory and with few cache misses.

Streaming keeps a reader open for each column, with its dictionary and its pages: up to 3 MB each,
which every batch must fetch from memory again. Decoding one whole column after another is a third
quicker, so that is done for all the row groups that are small enough.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from math import ceil

import pyarrow as pa
import pyarrow.parquet as pq

from dlinear.expressions.kinds import Kind, kind_of
from dlinear.sizes import SIZES
from dlinear.sources.files.listing import File
from dlinear.sources.parquet.footers import list_cells

# Decoding a row group of up to this many rows takes less memory than the readers that would stream
# it.
_SHORT_GROUP_ROWS = 2**15
# A slab is the columns that one call decodes. It has up to this many values, so that their pages
# stay in the cache, and up to this many columns.
_SLAB_CELLS, _SLAB_COLUMNS = 2**18, 128
_RUN_BYTES = 2**22


@dataclass(frozen=True)
class Span:
    """Some row groups of one file.

    rows: narrows a single row group to a range of its rows.
    numbering, renames: as in the file's `Layout`.
    raw_footer: the bytes of the file's footer, if the table has kept them.
    """

    file: File
    row_groups: tuple[int, ...]
    n_rows: int
    longest_group: int
    rows: range | None = None
    numbering: tuple[str, range] | None = None
    renames: Mapping[str, str | None] | None = None
    raw_footer: bytes = b""

    def is_streamed(self, types: Sequence[pa.DataType], n_rows: int) -> bool:
        """Whether `n_rows` rows of these types are streamed, and not decoded a column at a time.

        A long row group is streamed if it is too large to hold, if it has text of unknown size, or
        if only a part of it is wanted. Lists always are, since few rows of them can be large.
        """
        if any(kind_of(dtype) is Kind.NESTED for dtype in types):
            return True
        if self.longest_group <= _SHORT_GROUP_ROWS:
            return False
        try:
            n_bits = n_rows * sum(dtype.bit_width for dtype in types)
        except ValueError:
            return True
        return bool(self.rows) or n_bits > 8 * SIZES.decoded_bytes


@dataclass
class Cursor:
    """Where the reading of a part of a row group ended, so that the next part can go on from there.

    rest: the batches from there on, each with the number in the row group of its first row.
    """

    rest: Iterator[tuple[int, pa.RecordBatch]] | None = None


@dataclass(frozen=True)
class Decoder:
    """Decodes the columns `names` of an open file.

    parquet: the file, opened to read each column chunk whole.
    buffered: gives it opened for streaming, to read a little of each chunk at a time.
    types: what the columns are decoded to.
    """

    parquet: pq.ParquetFile
    buffered: Callable[[], pq.ParquetFile]
    names: list[str]
    types: list[pa.DataType]
    use_threads: bool
    cursor: Cursor

    def batches(self, span: Span, most: int, is_last: bool) -> Iterator[tuple[int, pa.RecordBatch]]:
        """The span's rows, each batch with the number in the file of its first row.

        Arrow cannot enter a row group midway, so earlier rows are decoded and dropped.
        is_last: whether nothing is decoded after this span.
        """
        metadata = self.parquet.metadata
        named = zip(self.names, self.types, strict=True)
        nested = [name for name, dtype in named if kind_of(dtype) is Kind.NESTED]
        if n_cells := sum(list_cells(metadata, span.row_groups, nested).values()):
            n_rows = sum(metadata.row_group(group).num_rows for group in span.row_groups)
            most = min(most, ceil(SIZES.max_batch_cells * n_rows / n_cells))
        is_numbered = span.numbering or span.file.deleted  # counting is slow with many row groups
        counted = range(span.row_groups[-1] + 1) if is_numbered else span.row_groups
        lengths = {group: metadata.row_group(group).num_rows for group in counted}
        firsts = dict(zip(lengths, accumulate(lengths.values(), initial=0), strict=False))
        runs = list(self._runs(span.row_groups, lengths, most))
        for groups in runs:
            n_rows = sum(map(lengths.__getitem__, groups))
            # Equal batches, since a short last one would cost as much to merge as a full one.
            size = ceil(n_rows / ceil(n_rows / most))
            if self.cursor.rest:
                rest, self.cursor.rest = self.cursor.rest, None
            elif self.names and not span.is_streamed(self.types, n_rows):
                is_last_run = is_last and groups is runs[-1]
                rest = _numbered(self._by_column(groups, n_rows, size, is_last_run))
            else:
                streamed = self.buffered().iter_batches(size, groups, self.names, self.use_threads)
                rest = _numbered(streamed)
            for start, batch in self._within(span.rows, rest) if span.rows else rest:
                yield firsts[groups[0]] + start, batch

    def _within(
        self, wanted: range, batches: Iterator[tuple[int, pa.RecordBatch]]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        for start, batch in batches:
            first, last = max(wanted.start - start, 0), min(wanted.stop - start, len(batch))
            if first < last:
                yield start + first, batch.slice(first, last - first)
            if start + len(batch) >= wanted.stop:
                self.cursor.rest = chain([(start, batch)], batches)
                return

    def _runs(
        self, groups: Sequence[int], lengths: Mapping[int, int], most: int
    ) -> Iterator[list[int]]:
        """Join adjacent row groups that fit in one batch, since each call has a cost per column."""
        has_dictionaries = len(groups) > 1 and any(map(pa.types.is_dictionary, self.types))
        run: list[int] = []
        n_rows = n_bytes = 0
        for group in groups:
            # Each row group has dictionaries of its own, which may be far longer than it is.
            size = self.parquet.metadata.row_group(group).total_byte_size if has_dictionaries else 0
            is_full = n_rows + lengths[group] > most or n_bytes + size > _RUN_BYTES
            if run and (is_full or group != run[-1] + 1):
                yield run
                run, n_rows, n_bytes = [], 0, 0
            run.append(group)
            n_rows, n_bytes = n_rows + lengths[group], n_bytes + size
        yield run

    def _by_column(
        self, groups: list[int], n_rows: int, size: int, is_last: bool
    ) -> Iterator[pa.RecordBatch]:
        width = _SLAB_COLUMNS
        if not self.use_threads:
            width = min(max(_SLAB_CELLS // n_rows, 1), width)
        slabs: Iterator[pa.Table] = (
            self.parquet.read_row_groups(groups, self.names[at : at + width], self.use_threads)
            for at in range(0, len(self.names), width)
        )
        if n_rows <= _SHORT_GROUP_ROWS and len(self.names) > width:
            slabs = map(_compacted, slabs)
        batches = _in_batches(_side_by_side(list(slabs)), size, is_last)
        # Each batch is let go once it is taken. The cursor may keep this iterator, so a generator
        # that held `self` would make a reference cycle.
        return (batches.pop(0) for _ in range(len(batches)))


def _compacted(slab: pa.Table) -> pa.Table:
    """Arrow gives a short column up to twice the room that it needs. After a copy, the next slab
    is decoded into that same room, which is still in the cache."""
    return pa.Table.from_batches([pa.concat_batches([batch]) for batch in slab.to_batches()])


def _in_batches(table: pa.Table, size: int, is_last: bool) -> list[pa.RecordBatch]:
    """Cut a table into batches, such that a large one is freed before the next is decoded.

    A consumer holds each batch until it has the next, and a slice keeps its whole table alive. So
    the last batch is a copy of just one row.
    """
    batches = table.to_batches(size)
    if is_last or table.get_total_buffer_size() <= 8 * SIZES.max_batch_cells:
        return batches
    *others, last = batches
    return [*others, last[:-1], pa.concat_batches([last[-1:]])]


def _side_by_side(slabs: list[pa.Table]) -> pa.Table:
    if len(slabs) == 1:
        return slabs[0]
    columns = [column for slab in slabs for column in slab.columns]
    return pa.table(columns, [name for slab in slabs for name in slab.schema.names])


def _numbered(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    start = 0
    for batch in batches:
        yield start, batch
        start += len(batch)
