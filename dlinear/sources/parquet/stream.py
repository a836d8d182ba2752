"""Streaming row groups on a worker, in memory that does not depend on their size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.pieces import Batch
from dlinear.runtime.storage import is_local, reading, retried
from dlinear.sources.parquet.files import File, stamp_of
from dlinear.sources.parquet.footers import opened
from dlinear.sources.schema import to_float64, value_type

# Without a buffer size, Arrow reads a whole column chunk at once. These are per column.
_LOCAL_BUFFER = 2**16
_REMOTE_BUFFERS_IN_ALL = 2**26
_SLAB_COLUMNS = 128
_SHORT_GROUP_ROWS = 2**15
_SMALL_FILE_BYTES = 2**22


@dataclass(frozen=True)
class Span:
    """Some row groups of one file. `rows` narrows a single row group to a range of its rows."""

    file: File
    row_groups: tuple[int, ...]
    n_rows: int
    longest_group: int
    rows: range | None = None
    numbering: tuple[str, range] | None = None

    @property
    def is_short(self) -> bool:
        """Whether each row group is better read whole, in a few requests, than streamed."""
        return self.longest_group <= _SHORT_GROUP_ROWS


class _Stored:
    """How one file's schema stands to the wanted one. The next file usually has the same."""

    def __init__(self, schema: pa.Schema, wanted: pa.Schema) -> None:
        types = dict(zip(schema.names, schema.types, strict=True))
        self.schema = schema
        self.names = [name for name in wanted.names if name in types]
        self.conforms = all(types.get(field.name) == field.type for field in wanted)


@dataclass(frozen=True)
class ParquetStream:
    """Reads spans as batches of the `wanted` schema, whatever each file holds.

    columns: what is left of `wanted` once `predicate`, which needs `tested`, has been applied.
    use_threads: decode columns in parallel, for when there are too few pieces to fill the cores.
    origin: lets a Dask collection that is made of these reads tell which folders it searches.
    """

    filesystem: AbstractFileSystem
    wanted: pa.Schema
    columns: Sequence[str]
    as_codes: frozenset[str]
    predicate: pc.Expression | None
    tested: Sequence[str]
    use_threads: bool
    origin: Footprint

    def __call__(
        self, spans: Sequence[Span], batch_rows: int, columns: Sequence[str] | None = None
    ) -> Iterator[Batch]:
        """`columns` narrows the stream further."""
        if columns is not None:
            fields = map(self.wanted.field, dict.fromkeys([*columns, *self.tested]))
            yield from replace(self, wanted=pa.schema(fields), columns=columns)(spans, batch_rows)
            return
        stored = None
        for span in spans:
            with opened(self.filesystem, span.file) as file:
                self._require_unchanged(span.file)
                handle = pa.BufferReader(file.read()) if self._wants_all_of(span) else file
                parquet = self._open(handle, span)
                schema = parquet.schema_arrow
                if stored is None or schema != stored.schema:
                    stored = _Stored(schema, self.wanted)
                coded = self.as_codes.intersection(stored.names)
                if coded := _readable_as_codes(parquet.metadata, span, coded):
                    parquet = self._open(
                        handle, span, metadata=parquet.metadata, read_dictionary=coded
                    )
                for rows in self._read(parquet, span, stored, batch_rows):
                    yield Batch(rows, span.file.name)
                self._require_unchanged(span.file)

    def _read(
        self, parquet: pq.ParquetFile, span: Span, stored: _Stored, batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        for group in span.row_groups:
            batches = self._batches(parquet, span, group, stored.names, batch_rows)
            if span.numbering and span.numbering[0] in self.wanted.names:
                name, values = span.numbering
                before = sum(parquet.metadata.row_group(each).num_rows for each in range(group))
                batches = _numbered(batches, name, values[before:])
            for rows in _within(batches, span.rows) if span.rows else batches:
                if not stored.conforms:
                    rows = self._conform(rows, span.file)
                if self.predicate is not None:
                    rows = rows.filter(self.predicate).select(self.columns)
                yield rows

    def _batches(
        self, parquet: pq.ParquetFile, span: Span, group: int, names: list[str], most: int
    ) -> Iterator[pa.RecordBatch]:
        # Equal batches, since a short last one would cost as much to merge as a full one.
        n_rows = parquet.metadata.row_group(group).num_rows
        size = ceil(n_rows / ceil(n_rows / most))
        if len(names) <= _SLAB_COLUMNS or not span.is_short:
            return parquet.iter_batches(size, [group], names, self.use_threads)
        # A column's open reader takes more room than a short column does, so few are open at once.
        columns: dict[str, pa.ChunkedArray] = {}
        for start in range(0, len(names), _SLAB_COLUMNS):
            slab = parquet.read_row_group(
                group, names[start : start + _SLAB_COLUMNS], self.use_threads
            )
            columns.update(zip(slab.column_names, slab.columns, strict=True))
        return iter(pa.table(columns).to_batches(size))

    def _wants_all_of(self, span: Span) -> bool:
        """Whether the file is small, and so little of it is unwanted that one request is best."""
        decoded_bytes = 8 * span.n_rows * len(self.wanted)
        return span.file.n_bytes <= min(_SMALL_FILE_BYTES, 2 * decoded_bytes)

    def _open(self, handle: object, span: Span, **options: object) -> pq.ParquetFile:
        remote_buffer = max(_REMOTE_BUFFERS_IN_ALL // max(len(self.wanted), 8), _LOCAL_BUFFER)
        buffer = _LOCAL_BUFFER if is_local(self.filesystem) else remote_buffer
        is_fetched = isinstance(handle, pa.BufferReader)
        return pq.ParquetFile(
            handle,
            pre_buffer=span.is_short and not is_fetched,
            buffer_size=0 if span.is_short or is_fetched else buffer,
            page_checksum_verification=True,
            **options,
        )

    def _conform(self, rows: pa.RecordBatch, file: File) -> pa.RecordBatch:
        stored = dict(zip(rows.schema.names, rows.columns, strict=True))
        arrays = []
        for field in self.wanted:
            array = stored.get(field.name)
            if array is None:
                array = pa.repeat(key_value(file, field), len(rows))
            elif array.null_count == len(array):
                array = pa.nulls(len(array), field.type)
            elif field.type == pa.float64():
                array = to_float64(array)
            elif field.name not in self.as_codes or value_type(array.type) == array.type:
                array = array.cast(field.type)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, self.wanted.names)

    def _require_unchanged(self, file: File) -> None:
        self.filesystem.invalidate_cache(file.path)
        with reading(file.name, self.filesystem.storage_options):
            stamp = stamp_of(retried(self.filesystem.info, file.path))
        if stamp != file.stamp:
            raise DataError(
                f"{file.name} changed after it was first read. Let its writer finish, then start "
                "again from the path."
            )


def key_value(file: File, field: pa.Field) -> pa.Scalar:
    """The file's hive key of that name, or null."""
    text = file.keys.get(field.name)
    return pa.scalar(None, field.type) if text is None else pa.scalar(text).cast(field.type)


def _readable_as_codes(
    metadata: pq.FileMetaData, span: Span, names: frozenset[str]
) -> frozenset[str]:
    """Arrow cannot decode the delta encodings into a dictionary."""
    schema = metadata.schema
    return frozenset(
        name
        for index in range(metadata.num_columns if names else 0)
        if (name := schema.column(index).path) in names
        and not any(
            encoding.startswith("DELTA")
            for group in span.row_groups
            for encoding in metadata.row_group(group).column(index).encodings
        )
    )


def _numbered(
    batches: Iterator[pa.RecordBatch], name: str, values: range
) -> Iterator[pa.RecordBatch]:
    for rows in batches:
        own, values = values[: len(rows)], values[len(rows) :]
        yield rows.append_column(name, pa.array(np.arange(own.start, own.stop, own.step)))


def _within(batches: Iterator[pa.RecordBatch], rows: range) -> Iterator[pa.RecordBatch]:
    """Arrow cannot enter a row group midway, so earlier rows are decoded and dropped."""
    start = 0
    for batch in batches:
        first, last = max(rows.start - start, 0), min(rows.stop - start, len(batch))
        if first < last:
            yield batch.slice(first, last - first)
        start += len(batch)
        if start >= rows.stop:
            return
