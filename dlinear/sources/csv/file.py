"""Parsing one local UTF-8 CSV file into columns of text."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from itertools import islice
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dlinear.errors import DataError
from dlinear.sources.csv.fields import bytes_of
from dlinear.sources.csv.layout import HEAD_LINES, SKIP, Layout, layout_of
from dlinear.sources.row_groups import ahead, row_groups

if TYPE_CHECKING:
    from dlinear.sources.csv.conversion import CsvSource

# Arrow parses a block at a time, and holds some dozens. No row may be longer than one.
_BLOCK_BYTES = 2**21
# Blocks are joined until each column has this much, which outweighs Python's time for it.
_BYTES_PER_COLUMN, _MAX_BATCH_BYTES = 2**17, 2**26
_OPEN_AFTER_SPACE = re.compile(r'[ \t]+"[^"]*')
_REMEDY = f"Correct or remove such lines. For another layout, pass `separator` or {SKIP}."


@dataclass(frozen=True)
class CsvFile:
    """name: for messages. keys: the columns that its hive folders give it."""

    path: str
    name: str
    layout: Layout
    keys: Mapping[str, str | None]

    @classmethod
    def of(
        cls, path: str, name: str, keys: Mapping[str, str | None], source: "CsvSource"
    ) -> Self | None:
        """None for a file without a line of text."""
        skip = source.skip or 0
        with _lines(path) as lines:
            head = list(islice(lines, skip, skip + HEAD_LINES))
        if (layout := layout_of(head, source.separator, source.skip, source.column_names)) is None:
            return None
        return cls(path, name, layout, {k: v for k, v in keys.items() if k not in layout.names})

    def blocks(
        self, nulls: Sequence[str], names: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Every field as written, but for the unquoted `nulls`. By default, of all columns."""
        return ahead(self._blocks(nulls, names or ()))

    def _blocks(self, nulls: Sequence[str], names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        layout = self.layout
        keys = list(map(str, range(len(layout.names))))
        reading = pyarrow.csv.ReadOptions(
            block_size=_BLOCK_BYTES, skip_rows=layout.n_lines, column_names=keys
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char='"' if layout.has_quotes else False,
            newlines_in_values=True,
            invalid_row_handler=self._skip_if_blank,
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            include_columns=[keys[layout.names.index(name)] for name in names],
            null_values=nulls,
            strings_can_be_null=bool(nulls),
            quoted_strings_can_be_null=False,
        )
        size = min(_BYTES_PER_COLUMN * len(keys), _MAX_BATCH_BYTES)
        try:
            with closing(
                pyarrow.csv.open_csv(open_bytes(self.path), reading, parsing, as_text)
            ) as blocks:
                for table in row_groups(blocks, size):
                    yield pa.concat_batches(table.to_batches())
        except pa.ArrowInvalid as error:
            self.check_lines()  # Arrow's message does not say which line is at fault
            raise DataError(f"the file cannot be parsed ({error}). {_REMEDY}") from None

    def _skip_if_blank(self, row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.layout.separator, "").strip() else "skip"

    def check_lines(self) -> None:
        """Parse the file strictly, which is slow, to name the first line that is at fault."""
        width, above = len(self.layout.names), self.layout.n_lines
        with _lines(self.path) as lines:
            rows = csv.reader(
                islice(lines, above, None),
                delimiter=self.layout.separator,
                quoting=csv.QUOTE_MINIMAL if self.layout.has_quotes else csv.QUOTE_NONE,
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


def may_be_misquoted(text: pa.Array) -> bool:
    r"""Arrow takes the lines after a stray quote for one field, and reads "5\" x" as 5\ x"."""
    codes = bytes_of(text)
    if codes.min(initial=255) >= ord(" ") and ord("\\") not in codes:
        return False
    return bool(pc.match_substring_regex(text, r'[\r\n]|\\.*"$').true_count)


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
