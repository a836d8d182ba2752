"""One local UTF-8 CSV file: finding its separator and its header, and parsing it as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import islice
from typing import Self

import pyarrow as pa
import pyarrow.csv

from dlinear.errors import DataError
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.writing import row_groups

# Arrow parses a block at a time, and holds some dozens. No row may be longer than one.
_BLOCK_BYTES = 2**21
# Blocks are joined until they have this many bytes per column, to keep Python's overhead small.
_BYTES_PER_COLUMN, _MAX_BATCH_BYTES = 2**17, 2**26
_OPEN_AFTER_SPACE = re.compile(r'[ \t]+"[^"]*')
_HEAD_LINES = 200
SKIP = "`skip`, the number of lines above the header"
NO_HEADER = "If there is no header, pass `column_names`."
_REMEDY = f"Correct or remove such lines. For another layout, pass `separator` or {SKIP}."
_HIVE = "\x01"  # Hive quotes nothing, so a quote in its files is text
# Where several split the lines equally well, the first wins: a comma may be a decimal mark.
_SEPARATORS = f"{_HIVE}\t;|,"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class CsvFile:
    """A file whose layout is known.

    name: for messages.
    keys: the values of the hive folders on its path.
    header: the names of its columns. One may be empty.
    skip: the number of lines above its first row, including the header.
    """

    path: str
    name: str
    keys: Mapping[str, str | None]
    separator: str
    header: Sequence[str]
    skip: int
    has_rows: bool

    @classmethod
    def of(
        cls, path: str, name: str, keys: Mapping[str, str | None], source: CsvSource
    ) -> Self | None:
        """From its first lines. None if it has nothing but blank lines."""
        skip = source.skip or 0
        with _lines(path) as lines:
            head = list(islice(lines, skip, skip + _HEAD_LINES))
        if head and "\0" in head[0]:
            raise UnicodeError  # UTF-16 without a byte-order mark is valid UTF-8
        splits = {each: _rows(head, each) for each in source.separator or _SEPARATORS}
        separator = max(splits, key=lambda each: _even_rows(splits[each]))
        if not _even_rows(splits[separator]):  # one column
            separator = source.separator or ","
        rows, is_longer = splits[separator], len(head) == _HEAD_LINES
        if len(rows) < 2 and sum(map(len, head)) > csv.field_size_limit():
            raise DataError("a field near the top is too long, or a quote is never closed.")
        if not rows and is_longer:
            raise DataError(f"the first {_HEAD_LINES} lines are blank. Pass {SKIP}.")
        if not rows:
            return None
        if source.column_names is not None:
            return cls(path, name, keys, separator, source.column_names, skip, has_rows=True)
        line = _header_line(rows) if source.skip is None else min(rows)
        for each, count in Counter(filter(None, rows[line])).items():
            if count > 1:
                raise DataError(f"the header names {each!r} {count} times. Give each its own name.")
        has_rows = is_longer or line < max(rows)
        return cls(path, name, keys, separator, rows[line], skip + line, has_rows)

    def blocks(self, nulls: Sequence[str], names: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """These columns as text, or all by default. Only unquoted `nulls` become null."""
        keys = list(map(str, range(len(self.header))))
        reading = pyarrow.csv.ReadOptions(
            block_size=_BLOCK_BYTES, skip_rows=self.skip, column_names=keys
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator,
            quote_char=False if self.separator == _HIVE else '"',
            newlines_in_values=True,
            invalid_row_handler=self._skip_if_blank,
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[keys[self.header.index(name)] for name in names],
            null_values=nulls,
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=False,
        )
        size = min(_BYTES_PER_COLUMN * len(keys), _MAX_BATCH_BYTES)
        try:
            with pyarrow.csv.open_csv(open_bytes(self.path), reading, parsing, as_text) as blocks:
                for table in row_groups(blocks, size):
                    yield pa.concat_batches(table.to_batches())
        except pa.ArrowInvalid as error:
            self.check_lines()  # Arrow's message does not say which line is at fault
            raise DataError(f"the file cannot be parsed ({error}). {_REMEDY}") from None

    def _skip_if_blank(self, row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.separator, "").strip() else "skip"

    def check_lines(self) -> None:
        """Parse the file strictly, which is slow, to name the first line that is at fault."""
        width, above = len(self.header), self.skip
        with _lines(self.path) as lines:
            rows = csv.reader(
                islice(lines, above, None),
                delimiter=self.separator,
                quoting=csv.QUOTE_NONE if self.separator == _HIVE else csv.QUOTE_MINIMAL,
                strict=True,
            )
            line = above + 1
            try:
                for row in rows:
                    if len(row) > width and any(map(_OPEN_AFTER_SPACE.fullmatch, row)):
                        raise DataError(
                            f"line {line} has a space before an opening quote, so the separator "
                            "within the quotes splits the field. Save it without such spaces."
                        )
                    if len(row) != width and "".join(row).strip():
                        raise DataError(
                            f"line {line} has {len(row)} field(s) where the header has {width}. "
                            + _REMEDY
                        )
                    line = above + rows.line_num + 1
            except csv.Error:
                raise DataError(
                    f"line {line} has a quote that is neither closed nor doubled, or a field that "
                    "is too long. If a backslash escapes the quote, write the file with doubled "
                    f"quotes, as Spark does when its escape option is '\"'. {_REMEDY}"
                ) from None


@contextmanager
def naming_the_file(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except UnicodeError:
        raise DataError(
            f'{name}: the text is in another encoding. Name it, as in encoding="cp1252" for '
            'Western Windows text, or "latin-1" or "utf-16".'
        ) from None
    except OSError as error:
        # Arrow's decompressor raises a plain OSError, and a disk's has a number.
        if error.errno or not is_gzip(name) or type(error) is not OSError:
            raise
        raise DataError(
            f"{name}: the gzip data is truncated or damaged. Copy or compress the file again."
        ) from None


def open_bytes(path: str) -> pa.NativeFile:
    return pa.input_stream(path, "gzip" if is_gzip(path) else None)


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def _lines(path: str) -> TextIOWrapper:
    return TextIOWrapper(open_bytes(path), "utf-8-sig", newline="")


def _rows(lines: Sequence[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold anything, by the number of their last line."""
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " "), {}
    with suppress(csv.Error):  # under the wrong separator, a field may be too long
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows[reader.line_num] = cells
    return rows


def _width(rows: dict[int, list[str]]) -> int:
    """The most common number of fields, and of equally common ones the greatest."""
    counts = Counter(map(len, rows.values()))
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _even_rows(rows: dict[int, list[str]]) -> int:
    """How many rows have the most common number of fields. The best separator has the most."""
    width = _width(rows)
    return sum(len(row) == width > 1 for row in rows.values())


def _header_line(rows: dict[int, list[str]]) -> int:
    """The first row that is as wide as the table. A spreadsheet pads its title with separators."""
    width = _width(rows)
    full = (line for line, row in rows.items() if len(row) == width and any(row[1:]))
    line = next(full, min(rows))
    titles = [row for above, row in rows.items() if above < line]
    number = _first_number([rows[line]])
    # Unless the rows below hold numbers, a title with several fields cannot be told from a row.
    is_doubtful = any(any(row[1:]) for row in titles) and (
        number or not _first_number(list(rows.values()))
    )
    if is_doubtful and list(map(len, titles)) == [width - 1]:
        raise DataError(
            f"line {line} has one field more than the line above it. If that is R's header, write "
            f"the file again with row.names=FALSE. If it is a title, pass skip={line - 1}."
        )
    if is_doubtful or _first_number(titles):
        raise DataError(
            f"line {line} differs in its fields from the lines above it, which may be data. "
            f"Correct the line, or if they are a title, pass skip={line - 1}."
        )
    if number:
        raise DataError(
            f"line {line} holds the number {number}, so it looks like data and not a header. "
            f"{NO_HEADER} If that line is one, confirm it with {SKIP}."
        )
    return line


def _first_number(rows: Sequence[Sequence[str]]) -> str | None:
    return next((cell for row in rows for cell in row if _NUMBER.fullmatch(cell)), None)
