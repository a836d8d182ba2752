"""Reading CSV files as one table: once for the types, and once for the values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.runtime.dask_internals import machine_cores
from dlinear.sources.csv.columns import CsvColumn, check_date_format, check_decimal_mark
from dlinear.sources.csv.fields import Fields, Nulls
from dlinear.sources.csv.file import NO_HEADER, SKIP, CsvFile, may_be_misquoted, naming_the_file
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.csv.totals import TotalsCheck
from dlinear.sources.spellings import TEXT_PREFIX


class CsvReader:
    """Reads the files as batches of one schema.

    keeps_text: whether each column that has few distinct values also keeps its text.
    """

    def __init__(self, source: CsvSource, files: Sequence[CsvFile], keeps_text: bool) -> None:
        self._source, self._keeps_text = source, keeps_text
        self._names = _column_names(files)
        self._files = [file for file in files if file.header.has_rows]
        self._nulls = Nulls(source.nulls)

    def batches(self) -> Iterator[pa.RecordBatch]:
        # Arrow's functions release the GIL, so the columns of a batch are worked on side by side.
        with ThreadPoolExecutor(machine_cores()) as pool:
            columns = self._columns(pool)
            kept = [column.text_to_keep(self._keeps_text) for column in columns]
            with_text = [index for index, (_, is_stored) in enumerate(kept) if is_stored]
            own = pa.schema(c.to_field(loss) for c, (loss, _) in zip(columns, kept, strict=True))
            copies = (pa.field(TEXT_PREFIX + columns[i].name, pa.string()) for i in with_text)
            schema = pa.schema([*own, *copies])
            text_columns = {column.name for column in columns if column.dtype == pa.string()}
            for file in self._files:
                totals = None if self._source.keep_totals else TotalsCheck(own, file.header.names)
                with naming_the_file(file.name):
                    for texts, _ in self._texts(pool, file, text_columns):
                        values = pool.map(CsvColumn.values, columns, texts)
                        rows = pa.record_batch([*values, *(texts[i] for i in with_text)], schema)
                        if totals:
                            totals.add(rows)
                        yield rows
                    if totals:
                        totals.check()

    def _columns(self, pool: Executor) -> list[CsvColumn]:
        """The first reading, which finds each column's type."""
        columns = [CsvColumn.of(name, self._source) for name in self._names]
        nulls: dict[str, set[str]] = defaultdict(set)
        for file in self._files:
            with naming_the_file(file.name):
                has_odd_quotes = False
                for number, (texts, fields) in enumerate(self._texts(pool, file, None)):
                    list(pool.map(CsvColumn.add, columns, texts))
                    spellings = pool.map(Fields.spellings_of_nulls, fields.values())
                    for name, each in zip(fields, spellings, strict=True):
                        nulls[name].update(each)
                    pairs = zip(columns, texts, strict=True)
                    text_columns = (text for column, text in pairs if column.dtype == pa.string())
                    has_odd_quotes = has_odd_quotes or any(map(may_be_misquoted, text_columns))
                    if number == 0 and file is self._files[0]:
                        check_decimal_mark(columns, texts, file.header.separator)
                if has_odd_quotes:
                    file.check_lines()
        if self._source.date_format is not None:
            check_date_format(columns, self._source.date_format)
        self._note_nulls([each for each in columns if each.dtype == pa.string()], nulls)
        return columns

    def _note_nulls(self, columns: list[CsvColumn], met: dict[str, set[str]]) -> None:
        """Note, for each column of text, the spellings such as NA that it holds and never quotes.

        Those are read as missing but may have been meant as text. Arrow's parser shows either what
        a field spells or whether it is quoted, so the columns that hold one are parsed once more.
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
        self, pool: Executor, file: CsvFile, text_columns: set[str] | None
    ) -> Iterator[tuple[list[pa.Array], dict[str, Fields]]]:
        """For each block: the table's columns as text, and the file's own fields by name.

        Only the first leaves out blank rows and includes the hive keys.
        text_columns: the columns whose type is text, where a quoted "NA" is not missing. None while
            the types are not yet known.
        """
        names = file.header.names
        keeps_quoted = [name in (text_columns or ()) for name in names]
        for block in file.blocks(self._nulls.unquoted if text_columns else []):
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
    """The names in the headers, which may differ only in their order, and then the hive keys."""
    names = [name for name in files[0].header.names if name]
    for file in files:
        if odd := set(names).symmetric_difference(filter(None, file.header.names)):
            raise DataError(
                f"only one of {files[0].name} and {file.name} has a column {min(odd)!r}. Give all "
                f"files the same columns, or choose some by a glob. {NO_HEADER}"
            )
    return [*names, *dict.fromkeys(key for file in files for key in file.keys)]


def _filled_rows(block: pa.RecordBatch, fields: Sequence[Fields]) -> pa.Array | None:
    """Which rows are not blank; None if all. A spreadsheet saves a blank row as separators."""
    if len(fields) == 1:  # here "" is a null, and a line of spaces is no row
        is_empty = pc.equal(pc.binary_length(block[0]), 0)
        return pc.or_kleene(is_empty, pc.greater(fields[0].lengths, 0))
    if pc.min(fields[0].lengths).as_py() > 0:
        return None
    return pc.greater(reduce(pc.add, (each.lengths for each in fields)), 0)


def _repeated(text: str | None, n_rows: int) -> pa.Array:
    return pa.repeat(pa.scalar(text, pa.string()), n_rows)
