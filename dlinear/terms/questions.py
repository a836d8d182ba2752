"""What a variable can ask about the training rows, and how the answers are summed over batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.evaluation import evaluate, numbers
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.tree import Expression
from dlinear.sources.coder import Coder
from dlinear.sources.levels import Level, Levels
from dlinear.sources.vectors import TagLists, is_list
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.draws import scramble
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.stats.summaries.merging import Mergeable, merged
from dlinear.terms.encoding import fills
from dlinear.terms.ids import keys_of_levels
from dlinear.terms.limits import MAX_LEVELS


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


@dataclass(frozen=True)
class AskLevels(Question):
    """The answer is a `LevelCounts`. A list counts once for each of its tags.

    share, n_shares: it counts only the levels whose hash has this remainder.
    among: it counts only these.
    """

    share: int = 0
    n_shares: int = 1
    among: Levels | None = None

    def start(self, missing: str) -> Accumulator:
        return _OfLevels(self, missing)

    def is_asked(self, levels: Levels) -> Bools:
        if self.among is not None:
            return self.among.union(levels)[1] < len(self.among)
        if self.n_shares == 1:
            return np.ones(len(levels), bool)
        return scramble(keys_of_levels(levels)) % np.uint64(self.n_shares) == self.share


@dataclass(frozen=True)
class LevelCounts:
    """Exact up to `MAX_LEVELS` levels. Past that it is Misra and Gries's summary, which takes the
    same number off every count and drops the levels that have none left.

    order: the levels of an ordered category, as its type lists them.
    error: the most that a count may be too low by, also for a level that is not listed.
    """

    name: str
    levels: Levels
    rows: Ints
    order: tuple[Level, ...]
    error: int = 0

    def merge(self, other: Self) -> Self:
        levels, places = self.levels.union(other.levels)
        rows = np.pad(self.rows, (0, len(levels) - len(self.rows)))
        rows[places] += other.rows
        order, error = max(self.order, other.order, key=len), self.error + other.error
        return type(self)(self.name, levels, rows, order, error).bounded()

    def bounded(self) -> Self:
        if len(self.rows) <= MAX_LEVELS:
            return self
        cut = int(np.partition(self.rows, -MAX_LEVELS - 1)[-MAX_LEVELS - 1])
        return replace(self, rows=self.rows - cut, error=self.error + cut).where(self.rows > cut)

    def where(self, is_kept: Bools) -> Self:
        if is_kept.all():
            return self
        return replace(
            self, levels=self.levels.take(np.flatnonzero(is_kept)), rows=self.rows[is_kept]
        )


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
    _rows: Ints

    def __init__(self, question: AskLevels, missing: str) -> None:
        self._question, self._fills = question, fills(missing)
        self._earlier: LevelCounts | None = None
        self._restart()

    def add(self, rows: pa.RecordBatch) -> None:
        name, values = self._question.name, evaluate(self._question.expression, rows)
        lists = TagLists.of(values, self._fills) if is_list(values.type) else None
        if level_kind((values := lists.tags if lists else values).type) is Kind.NESTED:
            raise DataError(f"{name!r} is given {Kind.NESTED}, which cannot be levels.")
        codes = self._coder.codes(values)
        codes = lists.indicators(codes, len(self._coder)).columns if lists else codes[codes >= 0]
        counts = np.bincount(codes, minlength=len(self._coder))
        counts[: len(self._rows)] += self._rows
        self._rows = counts
        if len(counts) > MAX_LEVELS:
            self._earlier = self.answer()
            self._restart()

    def answer(self) -> LevelCounts | None:
        if not self._rows.any():
            return self._earlier
        question, coder = self._question, self._coder
        counts = LevelCounts(question.name, coder.levels, self._rows, coder.order)
        return merged([self._earlier, counts.where(question.is_asked(coder.levels)).bounded()])

    def _restart(self) -> None:
        self._coder = Coder(self._question.name, None, missing_is_level=self._fills)
        self._rows = np.zeros(0, np.int64)
