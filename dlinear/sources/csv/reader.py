"""Reading CSV files as one table: once for the types, and once for the values."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
from dask.system import CPU_COUNT

from dlinear.errors import DataError
from dlinear.sources.csv.columns import Column, check_date_format, check_decimal_mark
from dlinear.sources.csv.fields import Fields, Nulls
from dlinear.sources.csv.file import CsvFile, may_be_misquoted, naming_the_file
from dlinear.sources.csv.layout import NO_HEADER, SKIP
from dlinear.sources.csv.totals import Totals
from dlinear.sources.spellings import LOSS_KEY, NULLS_KEY, OFFSETS_KEY, TEXT_PREFIX

if TYPE_CHECKING:
    from dlinear.sources.csv.conversion import CsvSource


class Reader:
    """keeps_text: whether a column of few values always keeps its text beside them."""

    def __init__(self, source: CsvSource, files: Sequence[CsvFile], keeps_text: bool) -> None:
        self._source, self._keeps_text = source, keeps_text
        self._names = _column_names(files)
        self._files = [file for file in files if file.layout.has_rows]
        self._nulls = Nulls(source.nulls)

    def batches(self) -> Iterator[pa.RecordBatch]:
        # Arrow's functions release the GIL, so the columns of a batch are worked on side by side.
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            columns = self._columns(pool)
            fields, with_text = [], []
            for index, column in enumerate(columns):
                loss, is_stored = column.text_to_keep(self._keeps_text)
                notes = {} if loss is None else {LOSS_KEY: str(loss.value)}
                lists = {NULLS_KEY: sorted(column.nulls), OFFSETS_KEY: column.lost_offsets}
                notes |= {key: json.dumps(each) for key, each in lists.items() if each}
                fields.append(pa.field(column.name, column.dtype, metadata=notes or None))
                with_text += [index] * is_stored
            own = pa.schema(fields)
            fields += [pa.field(TEXT_PREFIX + columns[i].name, pa.string()) for i in with_text]
            schema, prose = pa.schema(fields), {c.name for c in columns if c.dtype == pa.string()}
            for file in self._files:
                totals = None if self._source.keep_totals else Totals(own, file.layout.names)
                with naming_the_file(file.name):
                    for texts, _ in self._texts(pool, file, prose):
                        values = pool.map(Column.values, columns, texts)
                        rows = pa.record_batch([*values, *(texts[i] for i in with_text)], schema)
                        if totals:
                            totals.add(rows)
                        yield rows
                    if totals:
                        totals.check()

    def _columns(self, pool: Executor) -> list[Column]:
        columns = [Column.of(name, self._source) for name in self._names]
        nulls: dict[str, set[str]] = defaultdict(set)
        for file in self._files:
            with naming_the_file(file.name):
                is_doubtful = False
                for number, (texts, fields) in enumerate(self._texts(pool, file, None)):
                    list(pool.map(Column.add, columns, texts))
                    spellings = pool.map(Fields.spellings_of_nulls, fields.values())
                    for name, each in zip(fields, spellings, strict=True):
                        nulls[name].update(each)
                    pairs = zip(columns, texts, strict=True)
                    prose = (text for column, text in pairs if column.dtype == pa.string())
                    is_doubtful = is_doubtful or any(map(may_be_misquoted, prose))
                    if number == 0 and file is self._files[0]:
                        check_decimal_mark(columns, texts, file.layout.separator)
                if is_doubtful:
                    file.check_lines()
        if self._source.date_format is not None:
            check_date_format(columns, self._source.date_format)
        self._note_nulls([each for each in columns if each.dtype == pa.string()], nulls)
        return columns

    def _note_nulls(self, columns: list[Column], met: dict[str, set[str]]) -> None:
        """Tell each column of text which spellings may have been text: those that it never quotes.

        The parser shows either what a field spells or whether it is quoted, so the columns that
        hold such a spelling are parsed once more.
        """
        unquoted = self._nulls.unquoted
        names = [each.name for each in columns if met[each.name].intersection(unquoted)]
        for file in self._files if names else ():
            for block in file.blocks(unquoted, names):
                for name, text in zip(names, block.columns, strict=True):
                    met[name] -= self._nulls.fields(text, keeps_quoted=True).among(unquoted)
        for column in columns:
            column.nulls = met[column.name] - {""}

    def _texts(
        self, pool: Executor, file: CsvFile, prose: set[str] | None
    ) -> Iterator[tuple[list[pa.Array], dict[str, Fields]]]:
        """The table's columns, with nulls; and the file's own, with its blank rows.

        prose: the columns of text. Until those are known, quotes make no difference to a null.
        """
        names = file.layout.names
        keeps_quoted = [name in (prose or ()) for name in names]
        for block in file.blocks(self._nulls.unquoted if prose else []):
            fields = list(pool.map(self._nulls.fields, block.columns, keeps_quoted))
            # A first column without a name is a saved index.
            for index, (name, each) in enumerate(zip(names, fields, strict=True)):
                if index and not name and each.text.null_count < len(block):
                    raise DataError(
                        f"column {index + 1} has values but no name. Name it, or pass {SKIP}."
                    )
            named = {name: each for name, each in zip(names, fields, strict=True) if name}
            texts = [
                named[name].text if name in named else _repeated(file.keys.get(name), len(block))
                for name in self._names
            ]
            if (is_filled := _filled_rows(block, fields)) is not None:
                texts = [text.filter(is_filled) for text in texts]
            if len(texts[0]):
                yield texts, named


def _column_names(files: Sequence[CsvFile]) -> list[str]:
    """Those of the headers, which may differ in their order alone, and then the hive keys."""
    names = [name for name in files[0].layout.names if name]
    for file in files:
        if odd := set(names).symmetric_difference(filter(None, file.layout.names)):
            raise DataError(
                f"only one of {files[0].name} and {file.name} has a column {min(odd)!r}. Give all "
                f"files the same columns, or choose some by a glob. {NO_HEADER}"
            )
    return [*names, *dict.fromkeys(key for file in files for key in file.keys)]


def _filled_rows(block: pa.RecordBatch, fields: Sequence[Fields]) -> pa.Array | None:
    """None if all are. A spreadsheet saves an empty row as separators."""
    if len(fields) == 1:  # here "" is a null, and a line of spaces is no row
        is_empty = pc.equal(pc.binary_length(block[0]), 0)
        return pc.or_kleene(is_empty, pc.greater(fields[0].lengths, 0))
    if pc.min(fields[0].lengths).as_py() > 0:
        return None
    return pc.greater(reduce(pc.add, (each.lengths for each in fields)), 0)


def _repeated(text: str | None, n_rows: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.string()), n_rows)
