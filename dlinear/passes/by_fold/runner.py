"""One pass over a table in the place of a pass for each fit to all of its folds but one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from dlinear.passes.by_fold.assignment import FOLD
from dlinear.passes.by_fold.reader import FoldReader, OnBlocks, OnFold, Sum, Work, selected
from dlinear.passes.revisits import BlockReader
from dlinear.passes.sharing import LATER, Failure, attempt, run_together
from dlinear.passes.survey import Survey
from dlinear.passes.surveyor import SamplePlan, Surveyor
from dlinear.runtime.execution import Pass
from dlinear.runtime.pieces import Batch, Piece
from dlinear.runtime.runner import run_pass
from dlinear.runtime.summary_file import token
from dlinear.sizes import SIZES
from dlinear.sources.groups import Wanted
from dlinear.sources.levels import Levels
from dlinear.sources.source import Source, Wrapper
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.summaries.merging import merged
from dlinear.terms.encoding import Encoding, fills
from dlinear.terms.limits import Cost

T = TypeVar("T")

# A table with up to this many times a sample's rows may have a sample that is all of it.
_FEW_SAMPLES = 2


class Held(NamedTuple):
    """Names one fit: a candidate, and the fold that it holds out."""

    name: str
    fold: int


Waiting: TypeAlias = Mapping[Held, Pass[Any]]


class _Place(NamedTuple):
    """The input of a piece of `TrainingRows`, for which a shared pass puts a `Read`."""

    piece: int
    wanted: Wanted


class TrainingRows(Wrapper):
    """All the folds but one, as a source. It reads nothing itself, and is the same whichever fold
    is held out, so that fits which want the same of their rows make equal requests.

    Its pieces' lengths are only about right, which is enough to plan a pilot and a sample.
    """

    def __init__(self, table: Source, pieces: Sequence[Piece], n_folds: int) -> None:
        super().__init__(table)
        # A piece's input counts as a graph that runs again, unless the rows are in memory.
        self.in_memory = table.in_memory or not any(piece.inputs for piece in pieces)
        self._lengths = [each.n_rows and each.n_rows - each.n_rows // n_folds for each in pieces]

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        wanted = Wanted(tuple(dict.fromkeys(columns)), frozenset(as_codes))
        read = partial(selected, wanted.columns)
        return [Piece(read, (_Place(i, wanted),), n) for i, n in enumerate(self._lengths)]


@dataclass(frozen=True)
class _Service:
    """Work for some of the fits. `deal` turns the work's summaries into one for each of them."""

    fits: Sequence[Held]
    work: Sequence[Work]
    n_summaries: int
    deal: Callable[[Sequence[Any]], Sequence[Any]] = list


class FoldPasses:
    """Runs fits, each with its training rows as the source.

    table: with the column `FOLD`. n_rows: its length, if that is known.
    count: the passes so far.
    """

    def __init__(self, table: Source, n_folds: int, n_rows: int | None) -> None:
        self._table, self._n_folds, self.count = table, n_folds, table.n_reads
        self._rows = TrainingRows(table, table.pieces([FOLD]), n_folds)
        self._n_rows, self._piloted = n_rows, set[Held]()

    def run(self, work: Mapping[Held, Callable[[Source], T]], n_fits: int) -> dict[Held, Any]:
        """Each result, or a `Failure`. n_fits: the most models that one of them fits at once."""
        own = {fit: partial(each, self._rows) for fit, each in work.items()}
        return run_together(own, self._serve, n_fits, with_samples=True)

    def _serve(self, waiting: Waiting) -> dict[Held, Any]:
        found: dict[Held, Any] = dict.fromkeys(waiting, LATER)
        pilots = [fit for fit, this in waiting.items() if this.is_pilot]
        # A fit that starts over does so to be free of its pilot, which has seen held-out rows.
        if again := self._piloted.intersection(pilots):
            return found | dict.fromkeys(again, Failure("There is no second pilot."))
        if pilots:
            for fits in _alike(pilots, lambda fit: waiting[fit].reader):
                found |= dict.fromkeys(fits, attempt(run_pass, self._pilot(waiting[fits[0]])))
            self._piloted.update(pilots)
            return found
        asking = {fits[0]: fits for fits in _alike(waiting, partial(_question, waiting))}
        distinct = _within_memory({fit: waiting[fit] for fit in asking})
        for fit, summary in self._pass(distinct).items():
            found |= dict.fromkeys(asking[fit], summary)
        return found

    def _pilot(self, this: Pass[Any]) -> Pass[Any]:
        """On the whole table, so that all the folds start from the same coefficients."""
        pieces = self._table.pieces(*this.pieces[0].inputs[0].wanted)
        pairs = ((own, pieces[own.inputs[0].piece]) for own in this.pieces)
        chosen = [
            Piece(partial(_through, own.read, real.read), real.inputs, fetches=real.fetches)
            for own, real in pairs
        ]
        return replace(this, pieces=chosen, in_memory=self._table.in_memory)

    def _pass(self, waiting: Waiting) -> dict[Held, Any]:
        every = list(waiting.values())
        columns, as_codes = Wanted.by_all(each.pieces[0].inputs[0].wanted for each in every)
        services = list(self._services(waiting))
        width = round(self._table.schema.n_stored(columns))
        load_rows = min(max(SIZES.fold_load_cells // (width + 1), 1), SIZES.max_batch_rows)
        reader = FoldReader(tuple(work for each in services for work in each.work), load_rows)
        self.count += 1
        label = f"Pass {self.count}: {every[0].purpose}, by fold"
        pieces = self._table.pieces([*columns, FOLD], as_codes)
        # The summaries of many fits are too large for many of them to wait in memory.
        this = Pass(label, pieces, reader, self._table.in_memory, fan_in=2, longest_run=2)
        found = run_pass(this)
        if found is None:
            return dict.fromkeys(waiting)
        summaries, answers = iter(found.each), dict[Held, Any]()
        for each in services:
            own = [next(summaries) for _ in range(each.n_summaries)]
            answers |= dict(zip(each.fits, each.deal(own), strict=True))
        if again := {fit: waiting[fit] for fit in _misnumbered(services, answers)}:
            self._n_rows = 0  # so that each is surveyed apart
            answers |= self._pass(again)
        return answers

    def _services(self, waiting: Waiting) -> Iterator[_Service]:
        later = [fit for fit, this in waiting.items() if isinstance(this.reader, BlockReader)]
        for fits in _alike(later, lambda fit: _shared_part(waiting[fit])):
            yield _Service(fits, [_on_blocks({fit: waiting[fit] for fit in fits})], len(fits))
        apart = []
        others = [fit for fit in waiting if fit not in later]
        for fits in _alike(others, lambda fit: _request(waiting[fit])):
            derive, reader = _request(waiting[fits[0]])
            if len(fits) > 1 and (surveyor := self._surveyor_of_a_fold(reader)):
                work = [OnFold(derive, surveyor, fold, False) for fold in range(self._n_folds)]
                yield _Service(fits, work, len(work), partial(_training_surveys, fits))
            else:
                apart += fits
        # By fold, since a load keeps one copy of training rows at a time.
        for fit in sorted(apart, key=lambda fit: fit.fold):
            yield _Service([fit], [OnFold(*_request(waiting[fit]), fit.fold, True)], 1)

    def _surveyor_of_a_fold(self, reader: object) -> Surveyor | None:
        """One whose surveys of the training folds merge into this reader's survey. There is none if
        that depends on the rows' ranks: for a search's own folds, or if it may hold every row."""
        if not isinstance(reader, Surveyor) or reader.n_folds > 1:
            return None
        if (plan := reader.sample) is None:
            return reader
        if self._n_rows is not None and self._n_rows <= _FEW_SAMPLES * plan.budget:
            return None
        n_parts = self._n_folds - 1
        allowances = tuple(each / n_parts for each in plan.allowances)
        return replace(reader, sample=SamplePlan(plan.budget // n_parts, allowances, plan.rate))


def _request(this: Pass[Any]) -> tuple[Any, Any]:
    return this.pieces[0].read, this.reader


def _question(waiting: Waiting, fit: Held) -> object:
    """Candidates that differ only in a threshold, say, ask the same of the same rows."""
    return fit.fold, _request(waiting[fit])


def _alike(fits: Collection[Held], content: Callable[[Held], object]) -> list[list[Held]]:
    """The fits, gathered by equal content."""
    found: dict[Hashable, list[Held]] = defaultdict(list)
    for fit in fits:
        try:
            found[token(content(fit))].append(fit)
        except TypeError:  # it holds a user's closure, which cannot be compared
            found[fit].append(fit)
    return list(found.values())


def _within_memory(waiting: Waiting) -> Waiting:
    """The first of the fits, as far as a task can hold their summaries. The others wait."""
    chosen, n_cells = dict[Held, Pass[Any]](), 0
    for fit, this in waiting.items():
        if encoding := getattr(this.reader, "encoding", None):
            n_levels = list(map(len, encoding.levels or ()))
            n_pairs = max((n := len(encoding.classes or ())) * (n - 1) // 2, 1)
            n_cells += Cost(len(encoding.numeric), n_levels, 1).survey(n_pairs)
        if chosen and n_cells > SIZES.fold_summary_cells:
            break
        chosen[fit] = this
    return chosen


def _shared_part(this: Pass[Any]) -> tuple[Any, Encoding]:
    """What must be the same for fits to share their blocks."""
    derive, reader = _request(this)
    fill = reader.encoding.fill if fills(reader.encoding.missing) else None
    return derive, replace(reader.encoding, levels=None, shift=None, fill=fill, is_finite=False)


def _on_blocks(waiting: Waiting) -> OnBlocks:
    derive, common = _shared_part(next(iter(waiting.values())))
    readers = {fit: _request(this)[1] for fit, this in waiting.items()}
    encodings = [reader.encoding for reader in readers.values()]
    by_column = zip(*(each.levels or () for each in encodings), strict=True)
    levels = tuple(reduce(lambda a, b: a.union(b)[0], map(Levels.of, own)) for own in by_column)
    # With two folds held out, every row is among some fit's training rows.
    is_finite = len({fit.fold for fit in waiting}) > 1 and all(e.is_finite for e in encodings)
    common = replace(common, levels=levels, shift=encodings[0].shift, is_finite=is_finite)
    sums = (
        Sum(fit.fold, reader.summarise, reader.encoding.shift, _change(levels, reader.encoding))
        for fit, reader in readers.items()
    )
    return OnBlocks(derive, common, tuple(sums))


def _change(levels: Sequence[Levels], own: Encoding) -> Relabelling | None:
    pairs = list(zip(levels, map(Levels.of, own.levels or ()), strict=True))
    if all(len(every) == len(some) and every.starts_with(some) for every, some in pairs):
        return None
    old_codes = tuple(every.union(some)[1] for every, some in pairs)
    return Relabelling(old_codes, np.arange(len(own.classes or ())))


def _training_surveys(fits: Sequence[Held], surveys: Sequence[Survey | None]) -> list[Any]:
    """From the survey of each fold. Their samples are of the right size, and are not thinned."""
    surveys = [
        each.with_parts(sample=replace(each.sample, allowance=np.inf))
        if each and each.sample
        else each
        for each in surveys
    ]
    return [merged(each for k, each in enumerate(surveys) if k != fit.fold) for fit in fits]


def _misnumbered(services: Sequence[_Service], answers: Mapping[Held, Any]) -> Iterator[Held]:
    """The fits whose sample is every row after all, but numbered fold by fold."""
    for fit in (fit for each in services if len(each.work) > 1 for fit in each.fits):
        if (found := answers[fit]) and found.sample and found.sample.n_rows == found.tally.n_rows:
            yield fit


def _through(
    derive: Callable[..., Iterator[Batch]],
    read: Callable[..., Iterator[Batch]],
    batch_rows: int,
    *inputs: Any,
) -> Iterator[Batch]:
    return derive(batch_rows, lambda n_rows: read(n_rows, *inputs))
