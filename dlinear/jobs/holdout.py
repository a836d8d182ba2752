"""Validation on other rows than the training ones, such as a later month's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.kinds import Kind, kind_of, to_float64
from dlinear.expressions.parsing import parse_expression
from dlinear.expressions.times import as_texts, parse_date
from dlinear.expressions.tree import Expression, columns_of
from dlinear.model.rendering import printable
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Read
from dlinear.sizes import SIZES
from dlinear.sources.parquet.table import ParquetTable

_DIGITS = re.compile("[0-9]+")


@dataclass(frozen=True)
class Holdout:
    """Training rows, and test rows that were chosen by other means than a random split.

    n_overlapping: how many test rows are also training rows, as the same rows of the same files.
    description: which the test rows are, if the training rows are all the others.
    """

    train: ParquetTable
    test: ParquetTable
    n_overlapping: int = 0
    description: str | None = None

    def __post_init__(self) -> None:
        """Refuse before the fit a table that the files' statistics show to be empty."""
        for role, table in (("test", self.test), ("training", self.train)):
            if not table.pieces([]):
                raise DataError(
                    f"There are no {role} rows in {table.description}. Check the conditions."
                )

    @classmethod
    def of(cls, train: ParquetTable, test: ParquetTable) -> Self:
        """Counting the overlap reads only what the filters test, in row groups that both use."""
        shared = test.shared_with(train)
        pieces = shared.pieces([]) if shared else []
        counts = [piece.n_rows for piece in pieces if piece.n_rows is not None]
        if len(counts) < len(pieces):
            counts = gather_pieces(pieces, _n_rows, "Comparing the test rows")
        return cls(train, test, sum(counts))

    @classmethod
    def where(cls, table: ParquetTable, condition: str) -> Self:
        """Test on the rows that meet the condition, and train on all the others."""
        test = table.where(condition)
        train = table.where(f"not ({condition}) or isnull({condition})")
        return cls(train, test, 0, condition)

    @classmethod
    def of_latest(cls, table: ParquetTable, latest: str) -> Self:
        """Test on the rows where a column, or an expression, has its greatest value."""
        needs_quotes = latest in table.schema.types and not latest.isidentifier()
        text = _quoted(latest, "`") if needs_quotes else latest
        expression = parse_expression(text, "latest", table.schema.require)
        columns = columns_of([expression])
        dtype = evaluate(expression, table.schema.no_rows(columns)).type
        if kind_of(dtype) is Kind.NESTED or pa.types.is_duration(dtype) or pa.types.is_time(dtype):
            raise DataError(f"`latest` needs numbers, dates or text, but {latest!r} is {dtype}.")
        pieces = table.pieces(columns)
        found = gather_pieces(pieces, partial(_greatest, expression), "Finding the latest rows")
        if (value := _latest_of([v for each in found for v in each])) is None:
            raise DataError(f"{latest!r} has no values in {table.name}. Choose another `latest`.")
        literal = (
            str(value) if isinstance(value, int | float | Decimal) else _quoted(str(value), "'")
        )
        side = text if text.isidentifier() else f"({text})"
        holdout = cls.where(table, f"{side} == {literal}")
        shown = literal.removesuffix(".0") if isinstance(value, float) else value
        return replace(holdout, description=printable(f"the latest {latest}: {shown}"))

    @property
    def title(self) -> str:
        if self.n_overlapping:
            return "Test rows"
        return f"Held-out rows ({self.description})" if self.description else "Held-out rows"

    @property
    def warnings(self) -> list[str]:
        if not self.n_overlapping:
            return []
        return [
            f"The training and test rows overlap: {self.n_overlapping:,} of the test rows are also "
            "trained on, so the metrics are too favourable. Narrow either with `where`."
        ]


def _n_rows(read: Read, piece: int) -> int:
    return sum(len(batch.rows) for batch in read(SIZES.max_batch_rows))


def _greatest(expression: Expression, read: Read, piece: int) -> list[Any]:
    """The expression's greatest value in each batch, for the batches that have one."""
    columns = (evaluate(expression, batch.rows) for batch in read(SIZES.max_batch_rows))
    plain = (c.dictionary_decode() if pa.types.is_dictionary(c.type) else c for c in columns)
    values = map(_greatest_in, plain)
    return [value for value in values if value is not None and value == value]


def _greatest_in(column: pa.Array) -> Any:
    if kind_of(column.type) is Kind.TEXT:
        return _latest_of(column.unique().drop_null().to_pylist())
    if kind_of(column.type) is Kind.TIME:
        return as_texts(pa.repeat(pc.max(column), 1))[0].as_py()
    return pc.max(to_float64(column) if pa.types.is_float16(column.type) else column).as_py()


def _latest_of(values: Sequence[Any]) -> Any:
    """The greatest value, taking text for a time.

    Text that is not ISO 8601 is ordered by the numbers in it, since the alphabet puts "9" after
    "10". That is the order of time only if all are spelt alike, with one number or the year first.
    """
    if not values or not isinstance(values[0], str | bytes):
        return max(values, default=None)
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
    if all(moments := list(map(parse_date, texts))):
        return max(zip((m.clock - (m.offset or 0) for m in moments if m), texts, strict=True))[1]
    spelling = _DIGITS.split(texts[0])
    for text in texts:
        numbers = _DIGITS.findall(text)
        is_ordered = len(numbers) == 1 or (numbers and len(numbers[0]) >= 4)
        if not is_ordered or _DIGITS.split(text) != spelling:
            shown = " and ".join(f"{each!r:.40}" for each in dict.fromkeys([texts[0], text]))
            raise DataError(
                f"The latest rows cannot be told from text such as {shown}. Use numbers, dates "
                "or text like '2024-01', or choose the test rows by a condition."
            )
    return max(texts, key=lambda text: [int(number) for number in _DIGITS.findall(text)])


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, 2 * mark) + mark
