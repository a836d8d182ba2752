"""One pass over a table in the place of a pass over each of its groups."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any, TypeVar

from dlinear.errors import DataError
from dlinear.passes.by_group.blocks import common_encoding
from dlinear.passes.by_group.loads import KeptLoads, Loader
from dlinear.passes.by_group.memory import bounded
from dlinear.passes.by_group.reader import GroupReader, GroupRequest
from dlinear.passes.sharing import Failure, first_pass_of, run_together
from dlinear.runtime.execution import Pass
from dlinear.runtime.pieces import Batch, Piece, Read
from dlinear.runtime.runner import run_pass
from dlinear.sizes import SIZES
from dlinear.sources.groups import GroupRows, Key, Wanted, read_slices
from dlinear.sources.source import Source

T = TypeVar("T")


class GroupPasses:
    """Runs a fit or an evaluation for each group, with its rows as the source.

    n_columns: how many the work reads, which sets the size of a load.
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
        self._rows, self._kept, self._keys = GroupRows(table, by), KeptLoads(), frozenset[Key]()
        self.n_rows, self.group_rows = 0, dict[Key, int]()

    def for_all(self, work: Callable[[Source], T]) -> dict[Key, T | Failure]:
        """The same work for every group in the table.

        Until it has seen rows, the work does the same for every group. So one trial shows what they
        all want of the first pass, which then also finds the groups.
        """
        own = partial(work, self._rows)
        found = self._pass({}, default=first_pass_of(own))
        if not found:
            raise DataError(
                f"There are no rows in {self._table.name}. Check the path, `where` and filters."
            )
        self._keys = frozenset(found)
        return run_together(dict.fromkeys(found, own), self._pass, self._n_fits, first=found)

    def for_each(self, work: Mapping[Key, Callable[[Source], T]]) -> dict[Key, T | Failure]:
        """Each group's own work. The rows of other groups are skipped."""
        own = {key: partial(each, self._rows) for key, each in work.items()}
        self._keys = frozenset(work)
        return run_together(own, partial(self._pass, known=tuple(work)), self._n_fits)

    def _pass(
        self,
        waiting: Mapping[Key, Pass[Any]],
        default: Pass[Any] | None = None,
        known: tuple[Key, ...] = (),
    ) -> dict[Key, Any]:
        """default: as in `GroupReader`. known: as in `Loader`."""
        every = [*waiting.values(), *filter(None, [default])]
        columns, as_codes = Wanted.by_all((each.pieces[0].inputs[0] for each in every), self._by)
        pieces = self._table.pieces(list(dict.fromkeys([*columns, *self._by])), as_codes)
        pieces = _packed(pieces, self._load_rows)
        can_share_blocks = default or all(map(_computes_no_columns, every))
        loader = Loader(self._by, columns, self._load_rows, known)
        reader = GroupReader(
            loader,
            {key: _request(each) for key, each in waiting.items()},
            _request(default) if default else None,
            common_encoding([each.reader for each in every]) if can_share_blocks else None,
            len(pieces),
            self._table.name,
        )
        self.count += 1
        label = f"Pass {self.count}: {every[0].purpose}, by group"
        this = Pass(label, pieces, reader, self._table.in_memory, fan_in=2)
        n_bytes = 8 * self.n_rows * self._table.schema.n_stored(columns)
        runner = partial(self._kept.run, loader, as_codes, self._keys, n_bytes, reader.of_loads)
        found = run_pass(this, runner)
        if found is None:
            return {}
        self.n_rows, self.group_rows = found.n_rows, dict(found.group_rows)
        return bounded(self._by, found.summaries().items(), self._is_penalised)


def _request(this: Pass[Any]) -> GroupRequest:
    return GroupRequest(this.pieces[0].read, this.reader)


def _computes_no_columns(this: Pass[Any]) -> bool:
    return getattr(this.pieces[0].read, "func", None) is read_slices


def _packed(pieces: list[Piece], load_rows: int) -> list[Piece]:
    """Each load costs Python time for every group, so short pieces are joined to fill one."""
    lengths = [piece.n_rows for piece in pieces if piece.n_rows is not None and not piece.inputs]
    if len(lengths) < len(pieces):
        return pieces
    # About an even number of them, so that two threads have equal work.
    n_packs = 2 * max(ceil(sum(lengths) / (2 * load_rows)), 1)
    most = min(load_rows, ceil(sum(lengths) / n_packs) + max(lengths, default=0) // 2)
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
