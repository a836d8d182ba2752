"""Streaming row groups on a worker, in memory that does not depend on their size."""

import pickle
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.expressions.kinds import Kind, kind_of
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Batch
from dlinear.runtime.storage import is_local
from dlinear.runtime.summary_file import token
from dlinear.sources.files.listing import File, key_values
from dlinear.sources.parquet.calendars import Calendar
from dlinear.sources.parquet.decoding import Cursor, Decoder, Span
from dlinear.sources.parquet.fetching import Opened, Spans
from dlinear.sources.parquet.filters import RowFilter
from dlinear.sources.parquet.footers import Layout, columns_in, explaining, open_parquet, range_note
from dlinear.sources.parquet.unification import range_names, widened
from dlinear.sources.source import batch_of
from dlinear.sources.spellings import TEXT_PREFIX
from dlinear.sources.stores.client import require_unchanged
from dlinear.sources.vectors import check_sizes

# Without a buffer size, Arrow reads a whole column chunk at once. This is for each column.
_BUFFER_BYTES = 2**16
# A file on a disk of up to this size may be read whole, in one call.
_SMALL_FILE_BYTES = 2**22
# A column chunk that has more text than this is not read into a dictionary.
_LONG_TEXT_BYTES = 2**25


class _Stored:
    """How one file stores some wanted columns. It is reused for files with the same schema.

    as_text: columns to read from their stored text, where the file has that.
    conforms: whether the file has them all, under the wanted names and in the wanted types.
    """

    def __init__(
        self, schema: pa.Schema, span: Span, wanted: pa.Schema, as_text: Container[str]
    ) -> None:
        self.wanted = wanted
        types = dict(zip(schema.names, schema.types, strict=True))
        self.names = _stored_names(wanted, as_text, span, types)
        self.ranges = {name: range_note(schema.field(each)) for name, each in self.names.items()}
        self.conforms = all(
            self.names.get(field.name) == field.name and types[field.name] == field.type
            for field in wanted
        )

    def arrays(self, rows: pa.RecordBatch, span: Span, compared: Container[str]) -> list[pa.Array]:
        """The wanted columns, in the wanted types."""
        stored = dict(zip(rows.schema.names, rows.columns, strict=True))
        arrays = []
        for field in self.wanted:
            is_numbering = span.numbering and span.numbering[0] == field.name
            array = stored.get(field.name if is_numbering else self.names.get(field.name))
            if array is None:
                array = pa.repeat(key_values([span.file], field)[0], len(rows))
            elif array.null_count == len(array):
                array = pa.nulls(len(array), field.type)
            elif note := self.ranges.get(field.name):
                array = range_names(array, note).cast(field.type)
            else:
                array = widened(array, field, field.name in compared, span.file.name)
            arrays.append(array)
        return arrays


@dataclass(frozen=True)
class ParquetStream:
    """Reads spans as batches of the `wanted` schema, whatever each file holds.

    as_codes: columns that are used as levels or compared. Text among them may come as dictionaries.
    as_text: columns that were read from text, and are wanted as that text.
    sizes: the length that each column's vectors must have. Only here is a row's number known.
    use_threads: decode columns in parallel, for when there are too few pieces to fill the cores.
    origin: lets a Dask collection that is made of these reads tell which folders it searches.
    """

    filesystem: AbstractFileSystem
    wanted: pa.Schema
    as_codes: frozenset[str]
    as_text: frozenset[str]
    sizes: Mapping[str, int]
    filters: tuple[RowFilter, ...]
    use_threads: bool
    origin: Footprint

    def __call__(
        self, spans: Sequence[Span], batch_rows: int, columns: Sequence[str] | None = None
    ) -> Iterator[Batch]:
        """`columns` narrows the stream further."""
        if columns is not None:
            wanted = pa.schema(map(self.wanted.field, dict.fromkeys(columns)))
            yield from replace(self, wanted=wanted)(spans, batch_rows)
            return
        if is_local(self.filesystem):
            yield from self._batches(spans, batch_rows, self._opened_on_disk)
            return
        with self.fetch(spans).fetcher() as fetcher:
            yield from self._batches(spans, batch_rows, fetcher.opened)

    def fetch(self, spans: Sequence[Span]) -> Spans:
        """What must be fetched from a store to read these spans."""
        return Spans(self.filesystem, spans, self._names_in, self._decoded_types)

    def stamp(self, spans: Sequence[Span], layouts: Mapping[str, Layout]) -> str:
        """A digest that changes whenever the rows read from these spans may have changed.

        layouts: each file's, by its path.
        """
        columns = [(field.name, str(field.type)) for field in self.wanted]
        parts = []
        for span in spans:
            file = span.file
            tests = [t for t in self.filters if not _passes_by_keys(t, file, layouts[file.path])]
            # Unlike a repr, a pickle leaves out no member of a long list. Only its digest is kept.
            pickled = [pickle.dumps(test).hex() for test in tests]
            parts.append((file.path, file.identity, repr(span.rows), span.row_groups, pickled))
        return token([columns, sorted(self.as_text), parts])

    @cached_property
    def _decoded_types(self) -> list[pa.DataType]:
        """The types that the columns are expected to be decoded to, for estimates of their size."""
        fields = chain(self.wanted, *(test.schema for test in self.filters))
        types = {field.name: field.type for field in fields}
        coded = {name for name in self.as_codes & types.keys() if _is_plain_text(types[name])}
        return [pa.int32() if name in coded else dtype for name, dtype in types.items()]

    def _names_in(self, span: Span, stored: Container[str]) -> list[str]:
        parts = [(self.wanted, self.as_text), *((f.schema, f.as_text) for f in self.filters)]
        names = (_stored_names(*part, span, stored).values() for part in parts)
        return list(dict.fromkeys(chain(*names)))

    def _batches(
        self,
        spans: Sequence[Span],
        batch_rows: int,
        opened: Callable[[Span], AbstractContextManager[Opened]],
    ) -> Iterator[Batch]:
        last = None
        for span in spans:
            with opened(span) as (handle, cursor, metadata):
                open_file = partial(open_parquet, handle, pre_buffer=False)
                parquet = open_file(metadata=metadata)
                schema = parquet.schema_arrow
                if last != (schema, span.renames):
                    stored = _Stored(schema, span, self.wanted, self.as_text)
                    tested = [_Stored(schema, span, f.schema, f.as_text) for f in self.filters]
                    names = self._names_in(span, set(schema.names))
                    # Schemas are compared without their notes, such as a period's frequency.
                    last = None if any(stored.ranges.values()) else (schema, span.renames)
                coded = {stored.names[name] for name in self.as_codes & stored.names.keys()}
                # A column that is stored as a dictionary would lose its order in `read_dictionary`.
                coded = {n for n in coded if _is_plain_text(schema.field(n).type)}
                coded = _readable_as_codes(parquet.metadata, span, coded)
                reopen = partial(
                    open_file, metadata=parquet.metadata, read_dictionary=coded or None
                )
                if coded:
                    parquet = reopen()
                    schema = parquet.schema_arrow
                buffered = cache(partial(reopen, buffer_size=_BUFFER_BYTES))
                types = [schema.field(name).type for name in names]
                decoder = Decoder(parquet, buffered, names, types, self.use_threads, cursor)
                calendar = Calendar(parquet.metadata, span.file.name)
                for first, rows in decoder.batches(span, batch_rows, span is spans[-1]):
                    rows = calendar.rebased_batch(rows)
                    yield Batch(self._as_wanted(rows, first, span, stored, tested), span.file.name)

    @contextmanager
    def _opened_on_disk(self, span: Span) -> Iterator[Opened]:
        # If the file is small and little of it is unwanted, one read is best.
        decoded_bytes = 8 * span.n_rows * len(self.wanted)
        is_read_whole = span.file.n_bytes <= min(_SMALL_FILE_BYTES, 2 * decoded_bytes)
        # A native handle reads without the GIL, and Arrow does its own buffering.
        with explaining(span.file), pa.OSFile(span.file.path) as file:
            require_unchanged(self.filesystem, span.file)
            handle = pa.BufferReader(file.read()) if is_read_whole else file
            yield handle, Cursor(), None
            require_unchanged(self.filesystem, span.file)

    def _as_wanted(
        self,
        rows: pa.RecordBatch,
        first: int,
        span: Span,
        stored: _Stored,
        tested: Sequence[_Stored],
    ) -> pa.RecordBatch:
        """`first` is the number in the file of the first row."""
        if span.numbering:
            name, values = span.numbering[0], span.numbering[1][first : first + len(rows)]
            numbers = np.arange(values.start, values.stop, values.step)
            rows = rows.append_column(name, pa.array(numbers))
        keep = _live(span.file.deleted, first, len(rows)) if span.file.deleted else None
        for test, columns in zip(self.filters, tested, strict=True):
            matches = test.mask(columns.arrays(rows, span, test.schema.names))
            keep = matches if keep is None else pc.and_(keep, matches)
        if not stored.conforms:
            rows = batch_of(stored.arrays(rows, span, self.as_codes), self.wanted.names, len(rows))
        elif rows.num_columns > len(self.wanted):
            rows = rows.select(self.wanted.names)
        rows = rows if keep is None else rows.filter(keep)
        for name in self.sizes.keys() & self.wanted.names if self.sizes else ():
            places = np.arange(len(rows)) if keep is None else pc.indices_nonzero(keep).to_numpy()
            check_sizes(name, rows[name], self.sizes[name], span.file.name, first + places)
        return rows


def _stored_names(
    wanted: pa.Schema, as_text: Container[str], span: Span, stored: Container[str]
) -> dict[str, str]:
    """For each wanted column that a file holds, its name there."""
    names, renames = {}, span.renames or {}
    for name in wanted.names:
        has_text = name in as_text and TEXT_PREFIX + name in stored
        own = TEXT_PREFIX + name if has_text else renames.get(name, name)
        if own is not None and own in stored:
            names[name] = own
    return names


def _passes_by_keys(test: RowFilter, file: File, layout: Layout) -> bool:
    """Whether the file's hive keys alone show that the filter keeps all its rows.

    Such a filter is no part of a stamp, so a window of dates can move on while the files inside it
    keep theirs.
    """
    is_of_keys = layout.types.keys().isdisjoint(test.schema.names)
    return is_of_keys and test.mask([key_values([file], key) for key in test.schema])[0].as_py()


def _is_plain_text(dtype: pa.DataType) -> bool:
    return kind_of(dtype) is Kind.TEXT and not pa.types.is_dictionary(dtype)


def _readable_as_codes(metadata: pq.FileMetaData, span: Span, names: set[str]) -> set[str]:
    return {
        column.path
        for index, column in enumerate(columns_in(metadata) if names else ())
        if column.path in names
        and column.physical_type == "BYTE_ARRAY"
        and all(_suits_codes(metadata.row_group(group).column(index)) for group in span.row_groups)
    }


def _suits_codes(chunk: pq.ColumnChunkMetaData) -> bool:
    """Arrow cannot decode the delta encodings into a dictionary. And its dictionary keeps every
    text of a row group, so that of a long chunk of ids would exhaust memory."""
    # A stored code takes at most four bytes, so a larger chunk spells its texts out.
    is_long_text = chunk.total_uncompressed_size > max(_LONG_TEXT_BYTES, 5 * chunk.num_values)
    return not (is_long_text or any(each.startswith("DELTA") for each in chunk.encodings))


def _live(deleted: bytes, first: int, n_rows: int) -> pa.Array:
    """Which of these rows are not deleted. Rows past the last bit are live."""
    skipped = first % 8
    bits = np.frombuffer(deleted[first // 8 : (first + n_rows + 7) // 8].ljust(1, b"\0"), np.uint8)
    return pa.array(np.unpackbits(bits, count=skipped + n_rows)[skipped:] == 0)
