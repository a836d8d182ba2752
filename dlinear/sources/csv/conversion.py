"""Turning CSV or TSV files of any size into a folder of Parquet.

The files are read twice: once to find the type of each column, and once for the values.
"""

import codecs
import glob
import io
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.runtime.dask_internals import machine_cores
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.output.folder import FolderKind, FolderOutput
from dlinear.runtime.pieces import Read
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    filling,
    is_local,
    reaching,
    retried,
)
from dlinear.sizes import SIZES
from dlinear.sources.csv.columns import CsvColumn, check_date_format, check_decimal_mark
from dlinear.sources.csv.fields import Fields, Nulls, may_be_misquoted
from dlinear.sources.csv.file import NO_HEADER, SKIP, CsvFile, is_gzip, naming_the_file, open_bytes
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.csv.totals import TotalsCheck
from dlinear.sources.files.listing import File, Listing, list_files
from dlinear.sources.parquet.filters import Filters
from dlinear.sources.parquet.table import ParquetSource, ParquetTable
from dlinear.sources.spellings import LOSS_KEY, TEXT_PREFIX
from dlinear.sources.stores.download import download
from dlinear.sources.writing import open_writer, row_groups, write_folder

T = TypeVar("T")

READS = 2  # once for the types, once for the values

_GROUPS_PER_FILE = 8
# Of downloads. Either way they hold up to 128 MB in memory.
_PARALLEL_FILES, _PARALLEL_RANGES = 16, 32
_staged: dict[tuple[str, ...], str] = {}


def is_csv(path: str) -> bool:
    """Whether the extension is .csv, .tsv or .txt, with or without .gz."""
    return _public_name(path).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def holds_csv(listing: Listing) -> bool:
    """Whether the files are all named as CSV."""
    return listing.declared is None and all(is_csv(file.path) for file in listing.files)


def refuse_parquet(listing: Listing) -> None:
    for file in listing.files:
        if file.is_logged or file.name.lower().endswith(".parquet"):
            raise OptionError(
                f"{file.name} is Parquet already, and the CSV options do not apply to Parquet. "
                "Every command can read it as it is."
            )


def list_csv(source: CsvSource) -> Listing:
    with reaching(next(iter(source.urls), ""), "read", source.storage_options):
        listing = list_files(source.urls, source.storage_options)
    refuse_parquet(listing)
    return listing


def name_of(source: CsvSource) -> str:
    return _public_name(source.urls[0]) + " and others" * (len(source.urls) > 1)


def open_csv(source: CsvSource, listing: Listing, filters: Filters = None) -> ParquetTable:
    copy = ParquetSource(staged(source, listing), filters, where=source.where)
    table = ParquetTable(copy, shown_as=name_of(source), n_reads=READS)
    table.footprint |= listing.footprint
    return table


def convert_csv(
    source: CsvSource,
    url: Path,
    overwrite: bool,
    options: StorageOptions = None,
    keeps_text: bool = False,
) -> int:
    """Turn the files into a folder of Parquet, on this machine, and return the number of rows."""
    output = FolderOutput(
        FolderKind.CONVERTED, url, overwrite, options, Footprint.of_urls(*source.urls)
    )
    if source.where is not None:
        output.check()
        # A column's type is known only once all of it is read, so rows are chosen from a copy.
        table = open_csv(source, list_csv(source))
        columns = table.schema.default_columns
        pieces = table.as_written(levels=columns).pieces(columns)
        stored = pq.read_schema(table.footers[0].file.path)
        return write_folder(pieces, partial(_with_notes, stored), output, "Converting")["rows"]
    with output.staged() as draft:
        if is_local(output.filesystem):
            n_rows = convert(source, draft.path, keeps_text)
            draft.names += os.listdir(draft.path)
            return n_rows
        with tempfile.TemporaryDirectory(dir=scratch_folder()) as copy, filling(copy):
            n_rows = convert(source, copy, keeps_text)
            draft.names += os.listdir(copy)
            put = output.filesystem.put_file
            with reaching(output.name, "write to", options):
                for name in draft.names:
                    retried(put, f"{copy}/{name}", f"{draft.path}/{name}")
        return n_rows


def _with_notes(stored: pa.Schema, read: Read, counts: Counter[Any]) -> Iterable[pa.RecordBatch]:
    """The rows, with the CSV reader's notes on each column. The note that a column's text can be
    recovered is dropped, since that text is not copied.
    """
    notes = {f.name: {k: v for k, v in (f.metadata or {}).items() if k != LOSS_KEY} for f in stored}
    for batch in read(SIZES.max_block_rows):
        counts["rows"] += len(batch.rows)
        schema = pa.schema([field.with_metadata(notes[field.name]) for field in batch.rows.schema])
        yield pa.record_batch(batch.rows.columns, schema)


def convert(
    source: CsvSource, directory: str, keeps_text: bool = False, listing: Listing | None = None
) -> int:
    """Write the rows, in order, as Parquet into an empty local folder. Return their number.

    keeps_text: store the text of every column that could be a set of labels, beside its values.
    Otherwise it is stored only where the values cannot stand for it, as with 3.1 beside 3.10.
    """
    listing = listing or list_csv(source)
    # Everything is made in a scratch folder, so that a failure leaves no partial table.
    with tempfile.TemporaryDirectory(prefix="_", dir=directory) as scratch:
        files = _local_files(source, listing, scratch)
        # Arrow's functions release the GIL, so the columns of a block are worked on side by side.
        with ThreadPoolExecutor(machine_cores()) as pool:
            batches = _CsvTable(source, files, pool).batches(keeps_text) if files else ()
            rows = _write(batches, scratch)
        if not rows:
            raise DataError(f"{name_of(source)}: there are no rows of data below a header.")
        for part in glob.glob("*.parquet", root_dir=scratch):
            os.rename(os.path.join(scratch, part), os.path.join(directory, part))
    return rows


def staged(source: CsvSource, listing: Listing | None = None) -> str:
    """Return a temporary Parquet copy, which is reused until a file or an option changes."""
    listing = listing or list_csv(source)
    key = (repr(replace(source, where=None)), repr(source.storage_options), repr(listing.files))
    if key not in _staged or not os.path.isdir(_staged[key]):
        folder = scratch_folder()
        with filling(folder):
            convert(source, folder, keeps_text=True, listing=listing)
        _staged[key] = folder
    return _staged[key]


def _public_name(url: str) -> str:
    """The path without the parts of a URL that can hold credentials."""
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", url) if "://" in url else url


def _local_files(source: CsvSource, listing: Listing, scratch: str) -> list[CsvFile]:
    as_given = dict(zip(listing.asked, source.urls, strict=True))

    def opened(number: int, file: File) -> CsvFile | None:
        file = replace(file, name=_public_name(as_given.get(file.path, file.name)))
        keys = {name: text for name, text in file.keys.items() if name not in listing.outer_keys}
        copy = os.path.join(scratch, str(number))
        with naming_the_file(file.name):
            path = _local(listing.filesystem, file, copy + ".gz" * is_gzip(file.name), ranges)
            path = _in_utf8(path, source.encoding, f"{copy}.utf-8")
            return CsvFile.of(path, file.name, keys, source)

    with (
        ThreadPoolExecutor(_PARALLEL_RANGES) as ranges,
        ThreadPoolExecutor(_PARALLEL_FILES) as pool,
    ):
        return list(filter(None, pool.map(opened, count(), listing.files)))


def _local(filesystem: AbstractFileSystem, file: File, copy: str, ranges: Executor) -> str:
    """The path of a local file, or of a downloaded copy of any other, since it is read twice."""
    if is_local(filesystem):
        with reaching(file.name, "read"):
            open(file.path, "rb").close()  # a plainer error than Arrow's
        return file.path
    with filling(os.path.dirname(copy)):
        download(filesystem, file, copy, ranges)
    return copy


def _in_utf8(path: str, encoding: str, copy: str) -> str:
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return path
    with (
        io.TextIOWrapper(open_bytes(path), encoding, newline="") as text,
        open(copy, "w", encoding="utf-8", newline="") as out,
    ):
        shutil.copyfileobj(text, out)
    return copy


class _CsvTable:
    """Reads the files as one table: the columns of the headers, and then the hive keys."""

    def __init__(self, source: CsvSource, files: Sequence[CsvFile], pool: Executor) -> None:
        names = [name for name in files[0].header if name]
        for file in files:
            if odd := set(names).symmetric_difference(filter(None, file.header)):
                raise DataError(
                    f"only one of {files[0].name} and {file.name} has a column {min(odd)!r}. Give "
                    f"all files the same columns, or choose some by a glob. {NO_HEADER}"
                )
        names += (key for file in files for key in file.keys)
        self._source, self._pool = source, pool
        self._columns = [CsvColumn(name, source) for name in dict.fromkeys(names)]
        self._files = [file for file in files if file.has_rows]
        self._nulls = Nulls(source.nulls)

    def batches(self, keeps_text: bool) -> Iterator[pa.RecordBatch]:
        self._find_types()
        self._find_quoted_nulls()
        columns = self._columns
        with_text = [i for i, column in enumerate(columns) if column.stores_text(keeps_text)]
        copies = (pa.field(TEXT_PREFIX + columns[i].name, pa.string()) for i in with_text)
        schema = pa.schema([*(column.to_field(keeps_text) for column in columns), *copies])
        text_columns = {column.name for column in columns if column.is_text}
        for file in self._files:
            totals = TotalsCheck(schema, file.header)
            with naming_the_file(file.name):
                for block in self._blocks(file, text_columns):
                    texts = [fields.text for fields in block]
                    values = self._pool.map(CsvColumn.values, columns, texts)
                    rows = pa.record_batch([*values, *(texts[i] for i in with_text)], schema)
                    if not self._source.keep_totals:
                        totals.add(rows)
                    yield rows
                totals.check()

    def _find_types(self) -> None:
        for file in self._files:
            with naming_the_file(file.name):
                has_odd_quotes = False
                for number, block in enumerate(self._blocks(file, set())):
                    list(self._pool.map(CsvColumn.add, self._columns, block))
                    pairs = zip(self._columns, block, strict=True)
                    texts = (fields.text for column, fields in pairs if column.is_text)
                    has_odd_quotes = has_odd_quotes or any(map(may_be_misquoted, texts))
                    if number == 0 and file is self._files[0]:
                        check_decimal_mark(self._columns, block, file.separator)
                if has_odd_quotes:
                    file.check_lines()
        if self._source.date_format is not None:
            check_date_format(self._columns, self._source.date_format)

    def _find_quoted_nulls(self) -> None:
        """Leave in each text column's `nulls` only the spellings, such as NA, that it never quotes.

        Those are read as missing but may have been meant as text. Arrow's parser shows either what
        a field spells or whether it is quoted, so the columns that hold one are parsed once more.
        """
        unquoted = self._nulls.unquoted
        columns = [c for c in self._columns if c.is_text and c.nulls.intersection(unquoted)]
        for file in self._files if columns else ():
            for block in _prefetched(file.blocks(unquoted, [column.name for column in columns])):
                for column, written in zip(columns, block.columns, strict=True):
                    text = self._nulls.fields(written, keeps_quoted=True).text
                    quoted = text.filter(pc.is_in(text, pa.array(unquoted)))
                    column.nulls -= set(quoted.unique().to_pylist())

    def _blocks(self, file: CsvFile, text_columns: set[str]) -> Iterator[list[Fields]]:
        """The fields of each of the table's columns, block by block, without blank rows.

        text_columns: those that are known to be text, in which a quoted "NA" is not missing.
        """
        keeps_quoted = [name in text_columns for name in file.header]
        for block in _prefetched(file.blocks(self._nulls.unquoted if text_columns else [])):
            own = list(self._pool.map(self._nulls.fields, block.columns, keeps_quoted))
            # A first column without a name is a saved index.
            for index, (name, each) in enumerate(zip(file.header, own, strict=True)):
                if index and not name and each.text.null_count < len(block):
                    raise DataError(
                        f"column {index + 1} has values but no name. Name it, or pass {SKIP}."
                    )
            named = dict(zip(file.header, own, strict=True))
            fields = [
                named.get(column.name) or _repeated(file.keys.get(column.name), len(block))
                for column in self._columns
            ]
            if (is_filled := _filled_rows(block, own)) is not None:
                fields = [each.filter(is_filled) for each in fields]
            if len(fields[0].text):
                yield fields


def _filled_rows(block: pa.RecordBatch, fields: Sequence[Fields]) -> pa.Array | None:
    """Which rows are not blank; None if all. A spreadsheet saves a blank row as separators."""
    if len(fields) == 1:  # here "" is a null, and a line of spaces is no row
        is_empty = pc.equal(pc.binary_length(block[0]), 0)
        return pc.or_kleene(is_empty, pc.greater(fields[0].lengths, 0))
    if pc.min(fields[0].lengths).as_py() > 0:
        return None
    return pc.greater(reduce(pc.add, (each.lengths for each in fields)), 0)


def _repeated(key: str | None, n_rows: int) -> Fields:
    text = pa.repeat(pa.scalar(key, pa.string()), n_rows)
    return Fields(text, text)


def _write(batches: Iterable[pa.RecordBatch], directory: str) -> int:
    rows = 0
    with ExitStack() as open_part:
        for i, group in enumerate(_prefetched(row_groups(batches))):
            if i % _GROUPS_PER_FILE == 0:
                open_part.close()
                path = os.path.join(directory, f"part-{i // _GROUPS_PER_FILE:06}.parquet")
                writer = open_part.enter_context(open_writer(path, group.schema))
            writer.write_table(group, row_group_size=len(group))
            rows += len(group)
    return rows


def _prefetched(items: Iterator[T]) -> Iterator[T]:
    """The items, none of which is None. A thread makes each while the last is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
