"""Reading the rows of a local UTF-8 CSV file.

DuckDB detects the layout and the types, and parses the rows. Its sniffer always finds some
answer, so the guards here look at the first rows as written and refuse a suspicious one.
"""

from __future__ import annotations

import csv
import functools
import glob
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from dlinear.sources.csv.conversion import CsvSource

Batches = Iterator[pa.RecordBatch]

_HEAD_ROWS = 200
# Left to guess, DuckDB takes rows for comments, and joins rows that hold apostrophes.
_RFC_4180 = {"quote": '"', "escape": '"', "comment": "", "hive_partitioning": False}

GZIP_ERRORS = (EOFError, zlib.error, gzip.BadGzipFile)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,\d+(e[-+]?\d+)?", re.IGNORECASE)
_SEPARATOR = 'separator=";" (--separator ";")'
_DECIMAL = 'decimal="," (--decimal ,)'
_SKIP = "skip=N (--skip N), the number of lines above the header"
_UNEVEN = "the lines differ in their number of fields, their quoting or their line ending"
_REMEDY = f"Correct or remove such lines. For another layout, pass {_SEPARATOR} or {_SKIP}."


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def open_text(path: str, encoding: str) -> TextIO:
    if is_gzip(path):
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return open(path, encoding=encoding, newline="")


def _call(db: DuckDBPyConnection, function: str, path: str, **options: Any) -> Batches:
    """Stream one of DuckDB's CSV functions. Only this module's keywords enter the SQL."""
    import duckdb

    options |= _RFC_4180 | {"compression": "gzip" if is_gzip(path) else "none"}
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
    with open_text(path, "utf-8-sig") as text:
        rows = islice(csv.reader(text, delimiter=separator), skip, skip + _HEAD_ROWS)
        return [[cell.strip() for cell in row] for row in rows]


def read_rows(db: DuckDBPyConnection, source: CsvSource, path: str) -> Batches:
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


def check_last_row(table: pa.Table) -> None:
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


def explain(error: Exception) -> str:
    """Reword an error, since DuckDB's advice names options that dlinear does not have."""
    text = str(error)
    if isinstance(error, DataError):
        return text
    if isinstance(error, UnicodeError) or "Invalid unicode" in text:
        return (
            'the text is in another encoding. Name it, as in encoding="cp1252" '
            '(--encoding cp1252) for Western Windows text, or "latin-1" or "utf-16".'
        )
    if isinstance(error, GZIP_ERRORS) or "GZIP" in text:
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
