"""Passes that all the groups of a table share.

Each group's fit, or evaluation, is the ordinary one, run as a coroutine. Where it would make a
pass, it waits. Once all wait, one pass sorts the rows by group and gives each its own summary.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from dlinear.errors import DataError
from dlinear.passes.by_group import blocks
from dlinear.passes.by_group.memory import Turns, bounded
from dlinear.passes.by_group.reader import GroupReader, Request
from dlinear.passes.sharing import Failure, attempt
from dlinear.runtime.blas import one_blas_thread
from dlinear.runtime.execution import reduce_pieces
from dlinear.runtime.journal import current_journal
from dlinear.runtime.pieces import Batch, Piece, Read
from dlinear.sizes import SIZES
from dlinear.sources.groups import GroupRows, Key, Wanted, read_slices
from dlinear.sources.source import Source

T = TypeVar("T")


class _Waiting(NamedTuple):
    purpose: str
    wanted: Wanted
    request: Request


class GroupPasses:
    """n_columns: how many the work reads, which sets the size of a load.
    is_penalised, n_fits: of each group's fit, as `Cost` takes them.
    count: the passes so far. n_rows, group_rows: as the last of them found them.
    """

    def __init__(
        self,
        table: Source,
        by: Sequence[str],
        n_columns: int,
        is_penalised: bool = False,
        n_fits: int = 1,
    ) -> None:
        table.schema.require(by)
        self._table, self._by, self.count = table, tuple(by), table.n_reads
        self._load_rows = max(SIZES.group_load_cells // (n_columns + len(by)), 1)
        self._is_penalised, self._n_fits = is_penalised, n_fits
        self._rows = GroupRows(table, by, _wait)
        self.n_rows, self.group_rows = 0, dict[Key, int]()

    def for_all(self, work: Callable[[Source], T]) -> dict[Key, T | Failure]:
        """The same work for every group in the table.

        Until it has seen rows, it does the same for all. So one trial run shows what they all want
        of the first pass, which finds the groups. What is wrong before then is raised.
        """
        trial = _coroutine(partial(work, self._rows))
        first = trial.switch()
        trial.throw()
        found = self._pass({}, first)
        if not found:
            raise DataError(
                f"There are no rows in {self._table.name}. Check the path, `where` and filters."
            )
        return self.for_each(dict.fromkeys(found, work), found)

    def for_each(
        self, work: Mapping[Key, Callable[[Source], T]], first: dict[Key, Any] | None = None
    ) -> dict[Key, T | Failure]:
        """Each group's own work. `first` has their first summaries, if those are made already."""
        coroutines: dict[Key, Any] = {}
        states: dict[Key, Any] = {}
        queued: dict[Key, Any] = {}  # the summaries of the groups that wait for their turn
        turns, is_new = Turns(self._n_fits), first is not None

        def resume(key: Key, summary: Any) -> None:
            current_journal().keep_going()
            if not turns.admits(key, summary):
                queued[key] = summary
                return
            states[key] = coroutines[key].switch(summary)
            if not coroutines[key]:
                turns.end(key)

        try:
            with one_blas_thread():
                for key, each in work.items():
                    current_journal().keep_going()
                    coroutines[key] = _coroutine(partial(attempt, each, self._rows))
                    states[key] = coroutines[key].switch()
                    if first and coroutines[key]:
                        resume(key, first.pop(key))
                while waiting := {k: states[k] for k in work if coroutines[k] and k not in queued}:
                    found = self._pass(waiting, None, () if is_new else tuple(work))
                    for key in waiting:
                        resume(key, found.pop(key, None))
                    for key in list(queued):
                        resume(key, queued.pop(key))
        finally:
            for unfinished in filter(None, coroutines.values()):
                unfinished.throw()
        return states

    def _pass(
        self, waiting: Mapping[Key, _Waiting], default: _Waiting | None, known: tuple[Key, ...] = ()
    ) -> dict[Key, Any]:
        every = [*waiting.values(), *filter(None, [default])]
        wanted = list(dict.fromkeys(each.wanted for each in every))
        columns = tuple(dict.fromkeys(name for each in wanted for name in each.columns))
        as_codes = {
            name
            for name in (*columns, *self._by)
            if all(name in each.as_codes or name not in each.columns for each in wanted)
        }
        pieces = self._table.pieces(list(dict.fromkeys([*columns, *self._by])), as_codes)
        pieces = _packed(pieces, self._load_rows)
        reader = GroupReader(
            self._by,
            columns,
            {key: each.request for key, each in waiting.items()},
            default.request if default else None,
            blocks.common_encoding([each.request.reader for each in every])
            if default or all(_is_plain(each.request) for each in every)
            else None,
            self._load_rows,
            len(pieces),
            self._table.name,
            known,
        )
        self.count += 1
        label = f"Pass {self.count}: {every[0].purpose}, by group"
        compute = partial(reduce_pieces, pieces, reader, label, self._table.in_memory, 2)
        found = current_journal().run(label, reader, compute)
        if found is None:
            return {}
        self.n_rows, self.group_rows = found.n_rows, dict(found.group_rows)
        return bounded(self._by, found.summaries().items(), self._is_penalised)


def _coroutine(run: Callable[[], Any]) -> Any:
    """It is true from its first `switch` until it ends. Workers that only read need no greenlet."""
    from greenlet import greenlet  # type: ignore[import-untyped]

    return greenlet(run)


def _wait(label: str, pieces: Sequence[Piece], reader: Any, compute: object) -> Any:
    """Inside a group's coroutine: its summary from the next shared pass."""
    from greenlet import getcurrent

    (piece,), scheduler, purpose = pieces, getcurrent().parent, label.partition(": ")[2]
    assert scheduler is not None
    summary = scheduler.switch(_Waiting(purpose, piece.inputs[0], Request(piece.read, reader)))
    if isinstance(summary, Failure):
        raise DataError(summary.reason)
    return summary


def _is_plain(request: Request) -> bool:
    """Whether its rows reach the reader as they are, with no columns computed from them."""
    return getattr(request.read, "func", None) is read_slices


def _packed(pieces: list[Piece], load_rows: int) -> list[Piece]:
    """Each load costs some Python for every group, so short pieces are joined to fill one."""
    lengths = [piece.n_rows for piece in pieces if piece.n_rows is not None and not piece.inputs]
    if len(lengths) < len(pieces):
        return pieces
    most = min(load_rows, -(-sum(lengths) // 2) + max(lengths, default=0) // 2)
    packs: list[list[Piece]] = []
    n_rows = 0
    for piece, length in zip(pieces, lengths, strict=True):
        if not packs or n_rows + length > most:
            packs.append([])
            n_rows = 0
        packs[-1].append(piece)
        n_rows += length
    return [
        Piece(
            partial(_chained, [piece.read for piece in pack]),
            fetches=tuple(fetch for piece in pack for fetch in piece.fetches),
        )
        for pack in packs
    ]


def _chained(reads: Iterable[Read], batch_rows: int) -> Iterator[Batch]:
    return (batch for read in reads for batch in read(batch_rows))
