"""Reading the rows of a local UTF-8 CSV file: once for the types, and once for the values."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from functools import partial, reduce
from io import TextIOWrapper
from itertools import islice
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from dask.system import CPU_COUNT

from dlinear.errors import DataError
from dlinear.sources.csv.columns import Column, bytes_of, check_decimal_mark, trimmed
from dlinear.sources.csv.layout import HEAD_LINES, SKIP, layout_of
from dlinear.sources.csv.totals import Totals
from dlinear.sources.row_groups import ahead, row_groups
from dlinear.sources.spellings import LOSS_KEY, TEXT_PREFIX

if TYPE_CHECKING:
    from dlinear.sources.csv.conversion import CsvSource

# Arrow parses a block at a time, and holds some dozens. No row may be longer than one.
_BLOCK_BYTES = 2**21
# Blocks are joined until each column has this much, which outweighs Python's time for it.
_BYTES_PER_COLUMN, _MAX_BATCH_BYTES = 2**17, 2**26
_OPEN_AFTER_SPACE = re.compile(r'[ \t]+"[^"]*')
_REMEDY = f"Correct or remove such lines. For another layout, pass `separator` or {SKIP}."


class Reader:
    """keeps_text: whether a column of few values always keeps its text beside them."""

    def __init__(self, source: CsvSource, path: str, keeps_text: bool) -> None:
        self._source, self._path, self._keeps_text = source, path, keeps_text
        skip = source.skip or 0
        with self._lines() as lines:
            head = list(islice(lines, skip, skip + HEAD_LINES))
        self._layout = layout_of(head, source.separator, source.skip)

    def batches(self) -> Iterator[pa.RecordBatch]:
        # Arrow's functions release the GIL, so the columns of a batch are worked on side by side.
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            columns = self._columns(pool)
            fields, with_text = [], []
            for index, column in enumerate(columns):
                loss, is_stored = column.text_to_keep(self._keeps_text)
                note = None if loss is None else {LOSS_KEY: str(loss.value)}
                fields.append(pa.field(column.name, column.dtype, metadata=note))
                with_text += [index] * is_stored
            totals = Totals(pa.schema(fields))
            fields += [pa.field(TEXT_PREFIX + columns[i].name, pa.string()) for i in with_text]
            for texts in self._texts(pool):
                arrays = [*pool.map(Column.values, columns, texts), *(texts[i] for i in with_text)]
                rows = pa.record_batch(arrays, pa.schema(fields))
                totals.add(rows)
                yield rows
        totals.check()

    def _columns(self, pool: Executor) -> list[Column]:
        columns = [Column(name, self._source.decimal) for name in self._layout.names if name]
        spans_lines = False
        for number, texts in enumerate(self._texts(pool)):
            list(pool.map(Column.add, columns, texts))
            prose = (t for c, t in zip(columns, texts, strict=True) if c.dtype == pa.string())
            spans_lines = spans_lines or any(map(_has_line_break, prose))
            if number == 0:
                check_decimal_mark(columns, texts, self._layout.separator)
        if spans_lines:
            # Arrow takes the lines after a stray quote for one field.
            self._check_lines()
        return columns

    def _texts(self, pool: Executor) -> Iterator[list[pa.Array]]:
        """The named columns, with nulls. A first one without a name is a saved index."""
        names, nulls = self._layout.names, pa.array(["", *self._source.nulls], pa.string())
        for block in ahead(self._blocks()):
            fields, lengths = zip(*pool.map(partial(_field, nulls), block.columns), strict=True)
            texts = [text for name, text in zip(names, fields, strict=True) if name]
            for index, (name, text) in enumerate(zip(names, fields, strict=True)):
                if index and not name and text.null_count < len(text):
                    raise DataError(
                        f"column {index + 1} has values but no name. Name it, or pass {SKIP}."
                    )
            # A spreadsheet saves an empty row as separators. In a lone column, "" is a null.
            if len(names) > 1 and pc.min(lengths[0]).as_py() == 0:
                is_filled = pc.greater(reduce(pc.add, lengths), 0)
                texts = [text.filter(is_filled) for text in texts]
            elif len(names) == 1:
                is_empty = pc.equal(pc.binary_length(block[0]), 0)
                texts = [texts[0].filter(pc.or_(is_empty, pc.greater(lengths[0], 0)))]
            if len(texts[0]):
                yield texts

    def _blocks(self) -> Iterator[pa.RecordBatch]:
        """Every field as written."""
        layout = self._layout
        keys = list(map(str, range(len(layout.names))))
        reading = pyarrow.csv.ReadOptions(
            block_size=_BLOCK_BYTES, skip_rows=layout.n_lines, column_names=keys
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            invalid_row_handler=self._skip_if_blank,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()))
        size = min(_BYTES_PER_COLUMN * len(keys), _MAX_BATCH_BYTES)
        try:
            with closing(
                pyarrow.csv.open_csv(open_bytes(self._path), reading, parsing, as_text)
            ) as blocks:
                for table in row_groups(blocks, size):
                    yield pa.concat_batches(table.to_batches())
        except pa.ArrowInvalid as error:
            self._check_lines()  # Arrow's message does not say which line is at fault
            raise DataError(f"the file cannot be parsed ({error}). {_REMEDY}") from None

    def _skip_if_blank(self, row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(self._layout.separator, "").strip() else "skip"

    def _check_lines(self) -> None:
        width, above = len(self._layout.names), self._layout.n_lines
        with self._lines() as lines:
            rows = csv.reader(
                islice(lines, above, None), delimiter=self._layout.separator, strict=True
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
                    f"is too long. {_REMEDY}"
                ) from None

    def _lines(self) -> TextIOWrapper:
        return TextIOWrapper(open_bytes(self._path), "utf-8-sig", newline="")


def _field(nulls: pa.Array, text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """A column with its nulls, and the length of each value once it is trimmed."""
    # Arrow takes no notice of a quote that follows a space or a tab, as in `1, "a"`.
    if (bare := trimmed(text)) is not text and pc.starts_with(bare, '"').true_count:
        text = pc.replace_substring_regex(text, r'^[ \t]+"([^"]*)"[ \t]*$', r"\1")
        bare = trimmed(text)
    lengths = pc.binary_length(bare)
    could_be_null = len(text) and pc.min(lengths).as_py() <= pc.max(pc.binary_length(nulls)).as_py()
    if could_be_null and (is_null := pc.is_in(bare, nulls)).true_count:
        text = pc.if_else(is_null, None, text)
    return text, lengths


def _has_line_break(text: pa.Array) -> bool:
    has_controls = bytes_of(text).min(initial=255) < ord(" ")
    return bool(has_controls and pc.match_substring_regex(text, "[\r\n]").true_count)


def open_bytes(path: str) -> pa.NativeFile:
    return pa.input_stream(path, "gzip" if is_gzip(path) else None)


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")
