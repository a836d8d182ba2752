"""One shared pass as a task sees it: each load of rows is decoded once, and serves every fit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import pyarrow.compute as pc

from dlinear.passes.by_fold.assignment import FOLD
from dlinear.passes.revisits import Counted
from dlinear.passes.surveyor import PieceSurvey, Surveyor
from dlinear.runtime.execution import Reader
from dlinear.runtime.pieces import Batch, Read
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import RANK_BITS, Block
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import training_ranks
from dlinear.stats.summaries.merging import InOrder, merged
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from dlinear.terms.joining import joined, short_runs

# Given the length of a batch and a `Read` of raw columns, yields the columns that a fit reads.
Derive: TypeAlias = Callable[[int, Read], Iterator[Batch]]


class ByFold(NamedTuple):
    """Rows sorted by fold. One sort reads each column once, where picking each fold would read it
    for every fold."""

    batch: Batch
    folds: np.ndarray

    @classmethod
    def of(cls, batch: Batch, folds: np.ndarray) -> Self:
        order = np.argsort(folds, kind="stable")
        return cls(_taken(batch, order), folds[order])

    def fold(self, fold: int) -> Batch:
        return Batch(self.batch.rows[slice(*_run_of(fold, self.folds))], self.batch.origin)


class Load:
    """Some consecutive rows of a piece."""

    def __init__(self, run: Sequence[Batch]) -> None:
        rows, origin = joined(run)
        self.folds = rows.column(FOLD).to_numpy()
        self.whole = Batch(rows, origin + " or a later file" * (origin != run[-1].origin))
        self._training: dict[int, Batch] = {}

    def fold(self, fold: int) -> Batch:
        return self._by_fold.fold(fold)

    def without(self, fold: int) -> Batch:
        """Only the last such copy is kept."""
        if fold not in self._training:
            self._training.clear()
            self._training[fold] = _taken(self.whole, np.flatnonzero(self.folds != fold))
        return self._training[fold]

    @cached_property
    def _by_fold(self) -> ByFold:
        return ByFold.of(self.whole, self.folds)


class Running(Protocol):
    """The summaries of one piece, as they grow. None stands for no rows."""

    @property
    def totals(self) -> list[Any]: ...

    def add(self, load: Load) -> None: ...


class Work(Protocol):
    """What a shared pass does for one fit or more."""

    def start(self, piece: int) -> Running: ...


@dataclass(frozen=True)
class OnFold:
    """A reader of the rows of one fold, or with `is_held_out` of all the others, in their order."""

    derive: Derive
    reader: Reader[Any]
    fold: int
    is_held_out: bool

    def start(self, piece: int) -> Running:
        return _RunningReader(self, piece)


class _RunningReader:
    def __init__(self, work: OnFold, piece: int) -> None:
        self._work, self._piece = work, piece
        self._total: Any = None
        # A survey numbers the rows, so it must go on from one load to the next.
        reader = work.reader
        self._survey = PieceSurvey(reader, piece) if isinstance(reader, Surveyor) else None

    def add(self, load: Load) -> None:
        work = self._work
        batch = load.without(work.fold) if work.is_held_out else load.fold(work.fold)
        if not len(batch.rows):
            return

        def read(batch_rows: int) -> Iterator[Batch]:
            return work.derive(batch_rows, partial(_slices, batch))

        if self._survey:
            self._survey.add(read)
        else:
            self._total = merged([self._total, work.reader(read, self._piece)])

    @property
    def totals(self) -> list[Any]:
        return [self._survey.total() if self._survey else self._total]


class Sum(NamedTuple):
    """What one fit wants of the blocks of its training rows.

    change: from the codes of the shared encoding to the fit's own, if they differ.
    """

    held_out: int
    summarise: Callable[[Block], Any]
    shift: Floats
    change: Relabelling | None


@dataclass(frozen=True)
class OnBlocks:
    """Sums for fits that can share an encoding. A load is encoded once and sorted by fold, so that
    a fit's training rows are the two runs on either side of its held-out fold."""

    derive: Derive
    encoding: Encoding
    sums: tuple[Sum, ...]

    def start(self, piece: int) -> Running:
        return _RunningSums(self, piece)


class _RunningSums:
    def __init__(self, work: OnBlocks, piece: int) -> None:
        self._work, self._encoder = work, Encoder(work.encoding, piece)
        self.totals: list[Any] = [None] * len(work.sums)
        # By held-out fold, the next id in each class.
        n_classes = len(work.encoding.classes or [None])
        self._next_ids = {
            each.held_out: np.full(n_classes, piece << RANK_BITS) for each in work.sums
        }

    def add(self, load: Load) -> None:
        (batch,) = self._work.derive(len(load.folds), partial(_slices, load.whole))
        block, kept, *_ = self._encoder.encode(batch)
        folds = load.folds if kept is None else load.folds[kept]
        order = np.argsort(folds, kind="stable")
        rows, ordered, most = block.reordered(order), folds[order], self._encoder.most_rows(block)
        for fold, next_ids in self._next_ids.items():
            # Draws go by a row's id, which must be the one that it has among the training rows.
            ids = training_ranks(block.classes, folds, fold, next_ids)
            start, stop = _run_of(fold, ordered)
            numbered = replace(rows, row_id=ids.take(order))
            for run in (*_even_slices(0, start, most), *_even_slices(stop, len(rows), most)):
                self._add(fold, numbered.take(run))

    def _add(self, fold: int, rows: Block) -> None:
        for place, (held_out, summarise, shift, change) in enumerate(self._work.sums):
            if held_out == fold:
                own = (rows.relabelled(change) if change else rows).shifted_to(shift)
                self.totals[place] = merged([self.totals[place], Counted(summarise(own), len(own))])


@dataclass(frozen=True)
class FoldReader:
    work: tuple[Work, ...]
    load_rows: int

    def __call__(self, read: Read, piece: int) -> InOrder:
        running = [each.start(piece) for each in self.work]
        for run in short_runs(read(self.load_rows), self.load_rows):
            load = Load(run)
            for each in running:
                each.add(load)
        return InOrder(tuple(total for each in running for total in each.totals))


def selected(columns: Sequence[str], batch_rows: int, read: Read) -> Iterator[Batch]:
    """The `Derive` of a fit that computes no columns."""
    return (Batch(rows.select(columns), origin) for rows, origin in read(batch_rows))


def _taken(batch: Batch, rows: Ints) -> Batch:
    return Batch(pc.take(batch.rows, rows, boundscheck=False), batch.origin)


def _run_of(fold: int, ordered: np.ndarray) -> list[int]:
    """Where a fold starts and stops among folds that are in order."""
    return ordered.searchsorted(np.array([fold, fold + 1], ordered.dtype)).tolist()


def _slices(batch: Batch, batch_rows: int) -> Iterator[Batch]:
    runs = _even_slices(0, len(batch.rows), batch_rows)
    return (Batch(batch.rows[run], batch.origin) for run in runs)


def _even_slices(start: int, stop: int, most: int) -> list[slice]:
    n_runs = ceil((stop - start) / most)
    edges = np.linspace(start, stop, n_runs + 1).astype(int).tolist()
    return list(map(slice, edges[:-1], edges[1:]))
