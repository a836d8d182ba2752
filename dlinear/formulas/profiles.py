"""The pass in which terms learn. It reads only the columns that they learn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.evaluation import evaluate, numbers
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.tree import Column, Expression
from dlinear.runtime.execution import merged
from dlinear.runtime.pieces import Read
from dlinear.sizes import SIZES
from dlinear.sources.levels import Coder, Level, Levels
from dlinear.stats.arrays import Ints
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.terms.checks import check_level_count


class Question(NamedTuple):
    """What is asked of an expression's values. name: of the term that asks, for messages."""

    name: str
    expression: Expression
    about: Literal["moments", "quantiles", "levels"]
    degree: int = 1


@dataclass(frozen=True)
class LevelCounts:
    """order: that of an ordered category."""

    name: str
    levels: Levels
    rows: Ints
    order: tuple[Level, ...]

    def merge(self, other: Self) -> Self:
        levels, places = self.levels.union(other.levels)
        check_level_count(self.name, len(levels))
        rows = np.pad(self.rows, (0, len(levels) - len(self.rows)))
        rows[places] += other.rows
        return type(self)(self.name, levels, rows, max(self.order, other.order, key=len))


@dataclass(frozen=True)
class Answers:
    """One for each question; None where there were no values."""

    each: tuple[Any, ...]

    def merge(self, other: Self) -> Self:
        return type(self)(tuple(map(merged, zip(self.each, other.each, strict=True))))


@dataclass(frozen=True)
class Profiler:
    """Reads a piece into `Answers`. Weights count only in that rows of no weight are left out."""

    questions: tuple[Question, ...]
    weight: str | None
    missing: str

    def __call__(self, read: Read, piece: int) -> Answers:
        return self.answers(batch.rows for batch in read(SIZES.max_batch_rows))

    def answers(self, batches: Iterable[pa.RecordBatch]) -> Answers:
        gatherers = [
            _Levels(question, self.missing) if question.about == "levels" else _Numbers(question)
            for question in self.questions
        ]
        for rows in batches:
            if self.weight:
                rows = rows.filter(numbers(Column(self.weight), rows, "A weight") > 0)
            for gatherer in gatherers:
                gatherer.add(rows)
        return Answers(tuple(gatherer.answer() for gatherer in gatherers))


class _Numbers:
    def __init__(self, question: Question) -> None:
        self._question = question
        # Equal numbers of batches merge, as in a binary counter, so that errors grow as a log.
        self._stack: list[tuple[int, Any]] = []

    def add(self, rows: pa.RecordBatch) -> None:
        name, expression, about, degree = self._question
        x = numbers(expression, rows, name)
        if len(x := x[np.isfinite(x)]):
            size, summary = 1, Quantiles.of(x) if about == "quantiles" else Moments.of(x, degree)
            while self._stack and self._stack[-1][0] == size:
                size, summary = 2 * size, self._stack.pop()[1].merge(summary)
            self._stack.append((size, summary))

    def answer(self) -> Any:
        return merged(summary for _, summary in reversed(self._stack))


class _Levels:
    def __init__(self, question: Question, missing: str) -> None:
        self._question = question
        self._coder = Coder(question.name, None, missing_is_level=missing == "fill")
        self._rows = np.zeros(0, np.int64)

    def add(self, rows: pa.RecordBatch) -> None:
        name, values = self._question.name, evaluate(self._question.expression, rows)
        if level_kind(values.type) is Kind.NESTED:
            raise DataError(f"{name!r} is given {Kind.NESTED}, which cannot be levels.")
        codes = self._coder.codes(values)
        check_level_count(name, len(self._coder))
        counts = np.bincount(codes[codes >= 0], minlength=len(self._coder))
        counts[: len(self._rows)] += self._rows
        self._rows = counts

    def answer(self) -> LevelCounts | None:
        if not self._rows.any():
            return None
        return LevelCounts(self._question.name, self._coder.levels, self._rows, self._coder.order)
