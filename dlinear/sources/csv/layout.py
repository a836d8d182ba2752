"""The separator and the header of a CSV file, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from dlinear.errors import DataError

HEAD_LINES = 200
SKIP = "`skip`, the number of lines above the header"
NO_HEADER = "If there is no header, pass `column_names`."
# Where several split the lines equally well, the first wins: a comma may be a decimal mark.
_HIVE = "\x01"
_SEPARATORS = f"{_HIVE}\t;|,"
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """names: the header's fields. n_lines: the lines above the first row, with the header."""

    separator: str
    names: Sequence[str]
    n_lines: int
    has_rows: bool

    @property
    def has_quotes(self) -> bool:
        """Hive quotes nothing, so a quote in its files is text."""
        return self.separator != _HIVE


def layout_of(
    lines: Sequence[str], separator: str | None, skip: int | None, names: Sequence[str] | None
) -> Layout | None:
    """`lines` are the first ones after `skip`. None if they are all that there is, and blank."""
    if any("\0" in line for line in lines[:1]):
        raise UnicodeError  # UTF-16 without a byte-order mark is valid UTF-8
    splits = {each: _rows(lines, each) for each in separator or _SEPARATORS}
    scores = {each: _even_rows(rows) for each, rows in splits.items()}
    separator = max(scores, key=scores.__getitem__) if any(scores.values()) else separator or ","
    rows = splits[separator]
    if len(rows) < 2 and sum(map(len, lines)) > csv.field_size_limit():
        raise DataError("a field near the top is too long, or a quote is never closed.")
    is_longer = len(lines) == HEAD_LINES
    if not rows and is_longer:
        raise DataError(f"the first {HEAD_LINES} lines are blank. Pass {SKIP}.")
    if not rows:
        return None
    if names is not None:
        return Layout(separator, names, skip or 0, has_rows=True)
    line = _header_line(rows) if skip is None else min(rows)
    for name, count in Counter(filter(None, rows[line])).items():
        if count > 1:
            raise DataError(f"the header names {name!r} {count} times. Give each its own name.")
    return Layout(separator, rows[line], line + (skip or 0), is_longer or line < max(rows))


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
    width = _width(rows)
    return sum(len(row) == width > 1 for row in rows.values())


def _header_line(rows: dict[int, list[str]]) -> int:
    """The first row that is as wide as the table. A spreadsheet pads its title with separators."""
    width = _width(rows)
    full = (line for line, row in rows.items() if len(row) == width and any(row[1:]))
    line = next(full, min(rows))
    titles = [row for above, row in rows.items() if above < line]
    number = _first_number([rows[line]])
    # Without numbers below it, nothing tells a title of several fields from a row.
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
