"""What a variable can ask about the training rows, and how the answers are summed over batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.evaluation import evaluate, numbers
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.tree import Expression
from dlinear.sources.levels import Coder, Level, Levels
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.stats.summaries.merging import Mergeable, merged
from dlinear.terms.encoding import fills
from dlinear.terms.limits import check_level_count


class Accumulator(Protocol):
    """Answers one question for the batches of one piece."""

    def add(self, rows: pa.RecordBatch) -> None: ...

    def answer(self) -> Mergeable | None:
        """None if there were no values."""


@dataclass(frozen=True)
class Question(ABC):
    """A request for a summary of an expression's values.

    name: of the term that asks, for messages.
    takes_codes: whether a bare column may be read as a dictionary.
    """

    name: str
    expression: Expression

    takes_codes: ClassVar[bool] = True

    @abstractmethod
    def start(self, missing: str) -> Accumulator: ...


@dataclass(frozen=True)
class AskMoments(Question):
    """The answer is a `Moments`, which has the mean and the polynomials up to this degree."""

    degree: int = 1

    takes_codes = False

    def start(self, missing: str) -> Accumulator:
        return _OfNumbers(self, lambda x: Moments.of(x, self.degree))


class AskQuantiles(Question):
    """The answer is a `Quantiles`, whose method `at` gives any quantile."""

    def start(self, missing: str) -> Accumulator:
        return _OfNumbers(self, Quantiles.of)


class AskLevels(Question):
    """The answer is a `LevelCounts`."""

    def start(self, missing: str) -> Accumulator:
        return _OfLevels(self, missing)


@dataclass(frozen=True)
class LevelCounts:
    """order: the levels of an ordered category, as its type lists them."""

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


class _OfNumbers:
    def __init__(self, question: Question, summarise: Callable[[Floats], Mergeable]) -> None:
        self._question, self._summarise = question, summarise
        # Summaries of equally many batches are merged, as in pairwise summation, so that the
        # error grows only as the logarithm of the number of batches.
        self._stack: list[tuple[int, Mergeable]] = []

    def add(self, rows: pa.RecordBatch) -> None:
        x = numbers(self._question.expression, rows, self._question.name)
        if len(x := x[np.isfinite(x)]):
            size, summary = 1, self._summarise(x)
            while self._stack and self._stack[-1][0] == size:
                size, summary = 2 * size, self._stack.pop()[1].merge(summary)
            self._stack.append((size, summary))

    def answer(self) -> Mergeable | None:
        return merged(summary for _, summary in reversed(self._stack))


class _OfLevels:
    def __init__(self, question: Question, missing: str) -> None:
        self._question = question
        self._coder = Coder(question.name, None, missing_is_level=fills(missing))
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
