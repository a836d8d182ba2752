"""Arrow data as sources: tables in memory, datasets of files, and queries and streams.

Polars and DuckDB come this way too. A query or a stream is first copied to temporary Parquet.
"""

import re
import shutil
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from glob import glob
from math import ceil
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.pieces import Batch, Piece
from dlinear.runtime.storage import filling
from dlinear.sources.frames.columns import schema_of, usable
from dlinear.sources.parquet.footers import int96_columns
from dlinear.sources.parquet.table import ParquetSource, ParquetTable, runs_of
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source, batch_of, row_ranges
from dlinear.sources.writing import open_writer, row_groups

if TYPE_CHECKING:  # it is slow to import
    import pyarrow.dataset as ds

# Bounds the scheduler's work for a pass over a dataset.
_MAX_PIECES = 1024
# A piece of a Parquet file has row groups up to about this size: 40 MB of float64.
_PIECE_CELLS = 5_000_000


class ArrowTable(Source):
    name = "the table"
    in_memory = True

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.schema, self.index_column = _described(table)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        table = self._table.select(columns).replace_schema_metadata()
        ranges = [range(len(self._table))[rows] for rows in row_ranges(*self._table.shape)]
        return [Piece(_TableSlice(table, rows), n_rows=len(rows)) for rows in ranges]

    def may_have_nulls(self, name: str) -> bool:
        return self._table.column(name).null_count > 0


def _described(table: pa.Table) -> tuple[Schema, str | None]:
    """The table's schema, and the column that pandas stored its index in, if there is just one."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in stored if name in table.column_names]
    schema = schema_of(zip(table.column_names, table.columns, strict=True))
    return replace(schema, extras=frozenset(index)), index[0] if len(index) == 1 else None


def _usable_batch(rows: pa.RecordBatch) -> pa.RecordBatch:
    names = rows.schema.names
    arrays = [usable(array, name) for array, name in zip(rows.columns, names, strict=True)]
    return batch_of(arrays, names, len(rows)).replace_schema_metadata(rows.schema.metadata)


@dataclass(frozen=True)
class _TableSlice:
    table: pa.Table
    rows: range

    def __call__(self, batch_rows: int) -> Iterator[Batch]:
        for rows in self.table.slice(self.rows.start, len(self.rows)).to_batches(batch_rows):
            if len(rows):
                yield Batch(_usable_batch(rows), ArrowTable.name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice would carry the buffers of the whole table. Concatenating copies.
        copies = [pa.concat_batches([rows]) for rows, _ in self(len(self.rows))]
        return type(self), (pa.Table.from_batches(copies), range(len(self.rows)))


class _FolderUser:
    """A scratch folder is removed once nothing refers to this."""


class Spool(ParquetTable):
    """A temporary Parquet copy of a query or a stream, which `write` makes at the path it is given.

    A query is run once, since another run may be slow and may give its rows in another order.
    """

    def __init__(self, write: Callable[[str], object], name: str, paths: Iterable[str]) -> None:
        """paths: those that the query is known to read."""
        folder = scratch_folder()
        self._user = user = _FolderUser()  # which copies of this table share
        self._removal = weakref.finalize(user, shutil.rmtree, folder, ignore_errors=True)
        with filling(folder):
            write(f"{folder}/rows.parquet")
        super().__init__(ParquetSource(folder), shown_as=name, n_reads=1)
        self.footprint |= Footprint.of_urls(*paths)

    def partitions(
        self, columns: Sequence[str], as_codes: Collection[str] = (), width: int | None = None
    ) -> list[list[Piece]]:
        # Only a Dask collection gives a width. It may outlive this object, so the copy then stays
        # until the process ends.
        if width is not None:
            self._removal.detach()
        return super().partitions(columns, as_codes, width)


def spool_lazy_frame(frame: Any) -> Source:
    """Only a LazyFrame's plan shows which files it reads, and only the first of each scan."""
    scans = re.findall(r"SCAN \[(.*)\]", frame.explain(optimized=False))
    paths = [path for scan in scans for path in scan.split(", ") if not path.startswith("...")]
    return Spool(frame.sink_parquet, "the LazyFrame", paths)


def spool_stream(stream: Any, paths: Sequence[str] = ()) -> Source:
    """`stream` is anything with `__arrow_c_stream__`.

    The files that a DuckDB relation reads are found among the quoted texts of its SQL.
    """
    texts = re.findall(r"'([^']*[/.][^']*[\w*])'", getattr(stream, "sql_query", str)())
    named = [text for text in texts if "://" in text or glob(text, recursive=True)]
    return Spool(partial(_write_stream, stream), "the stream", [*paths, *named])


def _write_stream(stream: Any, path: str) -> None:
    try:
        reader = pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid as error:
        raise DataError(f"X is not a stream of rows ({error}). Give a table.") from None
    schema = _usable_batch(pa.RecordBatch.from_pylist([], reader.schema)).schema
    try:
        writer = open_writer(path, schema)
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"The stream has a column that Parquet cannot hold ({error}). Leave that column out."
        ) from None
    with reader, writer:
        for group in row_groups(map(_usable_batch, reader)):
            writer.write_table(group, row_group_size=len(group))


def open_dataset(dataset: "ds.Dataset") -> Source:
    """A dataset of files is read in place. Arrow lists no fragments for one that is filtered or in
    memory, so that is read as a stream.
    """
    try:
        if hasattr(dataset, "files"):
            dataset = _with_int96_in_microseconds(dataset)
            return DatasetTable(dataset, list(dataset.get_fragments()))
    except ValueError:
        pass
    reader = dataset.scanner(**_scan_options(dataset)).to_reader()
    return spool_stream(reader, getattr(dataset, "files", ()))


def _with_int96_in_microseconds(dataset: "ds.Dataset") -> "ds.Dataset":
    """Read INT96 timestamps as `open_parquet` does. The first file says which columns those are."""
    import pyarrow.dataset as ds

    fragments = list(dataset.get_fragments())
    is_parquet = fragments and isinstance(dataset.format, ds.ParquetFileFormat)
    if not (is_parquet and (names := int96_columns(fragments[0].metadata))):
        return dataset
    parquet = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    fragments = [
        parquet.make_fragment(
            each.path, each.filesystem, each.partition_expression, [g.id for g in each.row_groups]
        )
        for each in fragments
    ]
    fields = (f.with_type(pa.timestamp("us")) if f.name in names else f for f in dataset.schema)
    schema = pa.schema(fields, dataset.schema.metadata)
    return ds.FileSystemDataset(fragments, schema, parquet, dataset.filesystem)


class DatasetTable(Source):
    name = "the dataset"

    def __init__(self, dataset: "ds.Dataset", fragments: Sequence["ds.Fragment"]) -> None:
        self._arrow_schema, self._options = dataset.schema, _scan_options(dataset)
        self.schema, self.index_column = _described(dataset.schema.empty_table())
        self.footprint = Footprint.of_urls(*dataset.files)
        parts = [part for each in fragments for part in _parts_of(each, len(dataset.schema))]
        step = max(ceil(len(parts) / _MAX_PIECES), 1)
        self._runs = [parts[start : start + step] for start in range(0, len(parts), step)]

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return [piece for (piece,) in self._cut(columns, as_codes, None)]

    def _cut(
        self, columns: Sequence[str], as_codes: Collection[str], width: int | None
    ) -> list[list[Piece]]:
        read = partial(_scan, self._arrow_schema, self._options, columns=columns)
        cuts = ([[part] for part in run] if width else [run] for run in self._runs)
        return [[Piece(partial(read, fragments)) for fragments in cut] for cut in cuts]


def _parts_of(fragment: "ds.Fragment", width: int) -> list["ds.Fragment"]:
    """A Parquet file is cut between its row groups. Other formats cannot be cut."""
    groups = getattr(fragment, "row_groups", ())
    cells = (group.num_rows * width for group in groups)
    runs = runs_of([g.id for g in groups], cells, lambda spent, cost: spent + cost > _PIECE_CELLS)
    return [fragment.subset(row_group_ids=run) for run in runs] or [fragment]


def _scan_options(dataset: "ds.Dataset") -> dict[str, Any]:
    """By default, Arrow reads far ahead, and holds all of a Parquet file that it has read."""
    import pyarrow.dataset as ds

    options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    if isinstance(getattr(dataset, "format", None), ds.ParquetFileFormat):
        streamed = ds.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        return options | {"fragment_scan_options": streamed}
    return options


def _scan(
    schema: pa.Schema,
    options: dict[str, Any],
    fragments: Sequence["ds.Fragment"],
    batch_rows: int,
    columns: Sequence[str],
) -> Iterator[Batch]:
    for fragment in fragments:
        for rows in fragment.to_batches(schema, list(columns), batch_size=batch_rows, **options):
            yield Batch(_usable_batch(rows), fragment.path)
