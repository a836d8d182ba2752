"""Turn a CSV or TSV file of any size into a folder of Parquet.

DuckDB detects the layout and the types, and parses the rows. Its sniffer always finds some
answer, so the guards here look at the first rows as written and refuse a suspicious one.
"""

from __future__ import annotations

import atexit
import codecs
import csv
import functools
import glob
import gzip
import os
import re
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TextIO

import fsspec
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.implementations.local import LocalFileSystem

from dlinear.data.row_groups import open_writer, row_groups
from dlinear.errors import DataError, OptionError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Batches = Iterator[pa.RecordBatch]

READS = 2  # once for the types, once for the values

_HEAD_ROWS = 200
_GROUPS_PER_FILE = 8
_DUCKDB: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "preserve_insertion_order": True,
    "memory_limit": "384MB",  # DuckDB keeps what it has read until it reaches this
    "threads": 2,  # each holds its own buffers, and one Parquet writer cannot keep up with more
}
# Left to guess, DuckDB takes rows for comments, and joins rows that hold apostrophes.
_RFC_4180 = {"quote": '"', "escape": '"', "comment": "", "hive_partitioning": False}

_GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SEPARATOR = 'separator=";" (--separator ";")'
_DECIMAL = 'decimal="," (--decimal ,)'
_SKIP = "skip=N (--skip N), the number of lines above the header"
_UNEVEN = "the lines differ in their number of fields, their quoting or their line ending"
_REMEDY = f"Correct or remove such lines. For another layout, pass {_SEPARATOR} or {_SKIP}."

_staged: dict[tuple[str, ...], str] = {}


@dataclass(frozen=True)
class CsvSource:
    """One CSV or TSV file with a header line, gzipped if its name ends in ``.gz``.

    Parameters
    ----------
    path
        A local file or an fsspec URL. It is never a pattern.
    separator
        The character between fields. Detected by default.
    decimal
        The decimal mark, ``"."`` or ``","``.
    encoding
        Any encoding that Python knows.
    skip
        The number of lines above the header. Detected by default.
    nulls
        The spellings of a missing value. An empty field is always one.
    storage_options
        Passed to the fsspec file system.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    nulls: Sequence[str] = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise OptionError(f"separator must be one character, not {self.separator!r}.")
        if self.decimal not in (".", ","):
            raise OptionError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.skip is not None and self.skip < 0:
            raise OptionError(f"skip must be 0 or more, not {self.skip}.")
        if isinstance(self.nulls, str):
            raise OptionError(f"nulls must be a list, such as [{self.nulls!r}].")
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise OptionError(f"encoding {self.encoding!r} is not known.") from None


def is_csv(path: str) -> bool:
    """Whether the extension is .csv, .tsv or .txt, with or without .gz."""
    return _public_name(path).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def convert(source: CsvSource, directory: str) -> int:
    """Write the rows, in order, as Parquet into an empty local folder. Return their number."""
    import duckdb

    # Everything is made in a scratch folder, so that a failure leaves no partial table.
    with tempfile.TemporaryDirectory(prefix="_", dir=directory) as scratch:
        try:
            with duckdb.connect(config={**_DUCKDB, "temp_directory": scratch}) as db:
                db.execute("SET enable_progress_bar = false")
                rows = _write(_read(db, source, _local_utf8(source, scratch)), scratch)
        except (DataError, UnicodeError, csv.Error, duckdb.Error, *_GZIP_ERRORS) as error:
            raise DataError(f"{_public_name(source.path)}: {_explain(error)}") from None
        for part in glob.glob("*.parquet", root_dir=scratch):
            os.rename(os.path.join(scratch, part), os.path.join(directory, part))
    return rows


def staged(source: CsvSource) -> str:
    """Return a temporary Parquet copy, which is reused until the file or an option changes."""
    with _reaching(source) as (fs, path):
        fs.invalidate_cache()
        key = (repr(source), repr(source.storage_options), repr(fs.info(path)))
    if key not in _staged or not os.path.isdir(_staged[key]):
        folder = tempfile.mkdtemp(prefix="dlinear-csv-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        convert(source, folder)
        _staged[key] = folder
    return _staged[key]


def _public_name(path: str | os.PathLike[str]) -> str:
    """The path without the parts of a URL that can hold credentials."""
    name = os.fspath(path)
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", name) if "://" in name else name


@contextmanager
def _reaching(source: CsvSource) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Find the file. A file system's errors can quote credentials, so only their type is shown."""
    try:
        yield fsspec.url_to_fs(os.fspath(source.path), **(source.storage_options or {}))
    except ImportError:
        raise  # names the package to install
    except FileNotFoundError:
        raise FileNotFoundError(f"{_public_name(source.path)}: no such file.") from None
    except Exception as error:
        name = _public_name(source.path)
        raise OSError(f"{name}: cannot be read ({type(error).__name__}).") from None


def _local_utf8(source: CsvSource, scratch: str) -> str:
    """A path that DuckDB can read without plug-ins: the file itself, or else a copy."""
    with _reaching(source) as (fs, path):
        if isinstance(fs, LocalFileSystem):
            open(path, "rb").close()  # a plainer error than DuckDB's
        else:
            copy = os.path.join(
                scratch, "copy.gz" if _is_gzip(_public_name(source.path)) else "copy"
            )
            with fs.open(path, "rb") as remote, open(copy, "wb") as local:
                shutil.copyfileobj(remote, local, 8 << 20)
            path = copy
    if codecs.lookup(source.encoding).name in ("utf-8", "utf-8-sig"):
        return path
    copy = os.path.join(scratch, "utf-8")
    with _text(path, source.encoding) as text, open(copy, "w", encoding="utf-8", newline="") as out:
        shutil.copyfileobj(text, out)
    return copy


def _is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def _text(path: str, encoding: str) -> TextIO:
    if _is_gzip(path):
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return open(path, encoding=encoding, newline="")


def _call(db: DuckDBPyConnection, function: str, path: str, **options: Any) -> Batches:
    """Stream one of DuckDB's CSV functions. Only this module's keywords enter the SQL."""
    import duckdb

    options |= _RFC_4180 | {"compression": "gzip" if _is_gzip(path) else "none"}
    query = f"FROM {function}($path, {', '.join(f'{key} = ${key}' for key in options)})"
    try:
        yield from db.sql(query, params={"path": glob.escape(path), **options}).to_arrow_reader(
            8192
        )
    except OSError as error:  # how Arrow passes on an error met in mid-stream
        raise duckdb.InvalidInputException(str(error)) from None


def _sniff(db: DuckDBPyConnection, path: str, **options: Any) -> dict[str, Any]:
    (batch,) = _call(db, "sniff_csv", path, **options)
    return batch.to_pylist()[0]


def _head(path: str, separator: str, skip: int = 0) -> list[list[str]]:
    """The first rows as written. DuckDB shows neither skipped lines nor the header's own names."""
    with _text(path, "utf-8-sig") as text:
        rows = islice(csv.reader(text, delimiter=separator), skip, skip + _HEAD_ROWS)
        return [[cell.strip() for cell in row] for row in rows]


def _read(db: DuckDBPyConnection, source: CsvSource, path: str) -> Batches:
    separator = source.separator or _separator(db, path, source.skip or 0)
    skip = _title_lines(db, path, separator) if source.skip is None else source.skip
    head = _head(path, separator, skip)
    if sum(map(any, head)) < 2:
        raise DataError("there are no rows of data below a header.")
    skip += [any(row) for row in head].index(True)
    header, *rows = filter(any, head)
    _check_header(header, skip, stated=source.skip is not None)

    # Columns go by position, since DuckDB would rename "X" beside "x".
    keys = [f"c{i}" for i in range(len(header))]
    options: dict[str, Any] = {
        "delim": separator,
        "skip": skip,
        "header": True,
        "nullstr": sorted({"", *source.nulls}),
        "decimal_separator": source.decimal,
        "dateformat": "%Y-%m-%d",  # 01/02/2024 is ambiguous, and stays text
    }
    sniffed = _sniff_types(db, path, keys, options)
    values = [
        {row[i] for row in rows if i < len(row)}.difference(options["nullstr"])
        for i in range(len(header))
    ]
    types = [
        _kept_type(c["type"], seen) for c, seen in zip(sniffed["Columns"], values, strict=True)
    ]
    # Between commas, and beside decimal points, a quoted "1,2" is more likely a list.
    if source.decimal == "." and (separator != "," or "DOUBLE" not in types):
        _check_decimal_mark(header, values)
    if sniffed["TimestampFormat"]:
        options["timestampformat"] = sniffed["TimestampFormat"]
    columns = dict(zip(keys, types, strict=True))
    batches = _call(db, "read_csv", path, auto_detect=False, columns=columns, **options)
    return (_tidy(batch, header) for batch in batches)


def _sniff_types(
    db: DuckDBPyConnection, path: str, keys: list[str], options: dict[str, Any]
) -> dict[str, Any]:
    """Sniff every row: after a sample of integers, DuckDB would round a late 2.5."""
    import duckdb

    with suppress(duckdb.InvalidInputException):
        sniffed = _sniff(db, path, sample_size=-1, **options)
        if len(sniffed["Columns"]) == len(keys):
            return sniffed
    text = dict.fromkeys(keys, "VARCHAR")
    for _ in _call(db, "read_csv", path, auto_detect=False, columns=text, **options):
        pass  # unlike the sniffer, the reader names the line at fault
    raise DataError(f"{_UNEVEN}. {_REMEDY}")


def _separator(db: DuckDBPyConnection, path: str, skip: int) -> str:
    # Without padding, one ragged row makes the sniffer prefer a separator that never occurs.
    separator = _sniff(db, path, null_padding=True, **({"skip": skip} if skip else {}))["Delimiter"]
    rows = [row for row in _head(path, separator, skip) if any(row)]
    rows = rows[len(rows) // 2 :]  # well below any title
    if rows and all(len(row) == 1 and re.search("[,;\t]", row[0]) for row in rows):
        raise DataError(f"no separator splits the lines evenly. Name it, as in {_SEPARATOR}.")
    for other in ";\t" if separator == "," and rows else "":
        if all(any(re.search(rf"\d{other}|{other}-?\d", cell) for cell in row) for row in rows):
            raise DataError(
                f"the rows hold both ',' and {other!r}. Name the one between fields, as in "
                f"{_SEPARATOR}, and for decimal commas add {_DECIMAL}."
            )
    return separator


def _title_lines(db: DuckDBPyConnection, path: str, separator: str) -> int:
    import duckdb

    try:
        skip = _sniff(db, path, delim=separator)["SkipRows"]
    except duckdb.InvalidInputException:
        skip = 0  # a ragged row, which the reader will name
    head = _head(path, separator)
    # A spreadsheet pads its title with separators, which hides it from the sniffer.
    skip = next((i for i in range(skip, len(head)) if any(head[i][1:])), skip)
    above = head[:skip]
    # In a table without numbers, nothing tells a title of several fields from a row.
    if (
        skip >= _HEAD_ROWS
        or any(_NUMBER.fullmatch(cell) for row in above for cell in row)
        or (any(any(row[1:]) for row in above) and not any(map(_NUMBER.fullmatch, chain(*head))))
    ):
        raise DataError(
            f"line {skip + 1} has more fields than the lines above it, which may be data. "
            f"Correct the line, or if they are a title, pass skip={skip} (--skip {skip})."
        )
    return skip


def _check_header(header: list[str], skip: int, *, stated: bool) -> None:
    if "\0" in "".join(header):
        raise UnicodeError  # UTF-16 without a byte-order mark is valid UTF-8
    if not stated and (number := next(filter(_NUMBER.fullmatch, header), None)):
        raise DataError(
            f"line {skip + 1} holds the number {number}, so it looks like data and not a header. "
            f"Add a header that names every column, or confirm one with {_SKIP}."
        )
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise DataError(f"the header names {name!r} {count} times. Give each its own name.")


def _check_decimal_mark(header: list[str], values: list[set[str]]) -> None:
    for name, seen in zip(header, values, strict=True):
        commas = sorted(filter(_COMMA_NUMBER.fullmatch, seen))
        if commas and all(map(_NUMBER.fullmatch, seen)):
            raise DataError(
                f"column {name!r} holds numbers such as {commas[0]!r}. If that is a decimal "
                f"comma, pass {_DECIMAL}. If it groups thousands, save the file without it."
            )


def _check_last_row(table: pa.Table) -> None:
    label = table.column(0)[-1].as_py()
    is_total = isinstance(label, str) and re.fullmatch(r"(grand )?totals?:?", label.strip().lower())
    if is_total and table.column(0).to_pylist().count(label) == 1:
        raise DataError(f"the last row, {label!r}, looks like a sum of the others. Remove it.")


def _kept_type(sniffed: str, seen: set[str]) -> str:
    """Keep as text what DuckDB would respell (Yes as true) or Parquet cannot hold exactly."""
    if sniffed == "BOOLEAN" and seen and {value.lower() for value in seen} <= {"true", "false"}:
        return sniffed
    return "VARCHAR" if sniffed in ("BOOLEAN", "HUGEINT", "UHUGEINT", "BIGNUM") else sniffed


def _tidy(batch: pa.RecordBatch, header: list[str]) -> pa.RecordBatch:
    """Name the columns. Drop empty rows, padding, and the unnamed row labels of pandas and R."""
    for i, name in enumerate(header):
        if not name and i > 0 and batch[i].null_count < len(batch):
            raise DataError(f"column {i + 1} has values but no name. Name it, or pass {_SKIP}.")
    batch = batch.rename_columns(header).select([i for i, name in enumerate(header) if name])
    if all(column.null_count for column in batch.columns):
        return batch.filter(functools.reduce(pc.or_, map(pc.is_valid, batch.columns)))
    return batch


def _write(batches: Batches, directory: str) -> int:
    rows = 0
    with ExitStack() as open_part:
        for i, group in enumerate(row_groups(batches)):
            if i % _GROUPS_PER_FILE == 0:
                open_part.close()
                path = os.path.join(directory, f"part-{i // _GROUPS_PER_FILE:06}.parquet")
                writer = open_writer(path, group.schema)
                open_part.enter_context(writer)
            writer.write_table(group, row_group_size=len(group))
            rows += len(group)
    if not rows:
        raise DataError("there are no rows of data below a header.")
    _check_last_row(group)
    return rows


def _explain(error: Exception) -> str:
    """Reword an error, since DuckDB's advice names options that dlinear does not have."""
    text = str(error)
    if isinstance(error, DataError):
        return text
    if isinstance(error, UnicodeError) or "Invalid unicode" in text:
        return (
            'the text is in another encoding. Name it, as in encoding="cp1252" '
            '(--encoding cp1252) for Western Windows text, or "latin-1" or "utf-16".'
        )
    if isinstance(error, _GZIP_ERRORS) or "GZIP" in text:
        return "the gzip data is truncated or damaged. Copy or compress the file again."
    line = re.search(r"CSV Error on Line: (\d+)", text)
    counts = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text)
    if line and counts:
        cause = f"line {line[1]} has {counts[2]} field(s) where the header has {counts[1]}"
    elif "Maximum line size" in text or "field limit" in text:
        cause = "a field is too long, or a quote is never closed"
    elif line and "quote" in text:
        cause = f"line {line[1]} has a quote that is neither closed nor doubled"
    elif re.search("sniffing|state machine", text):
        cause = _UNEVEN
    else:
        return text.partition("\n\n")[0]
    return f"{cause}. {_REMEDY}"
