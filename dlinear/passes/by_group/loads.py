"""A piece's rows in loads: so many at a time, sorted by group.

Decoding and sorting are over half of a pass. So where the loads fit in memory, they are left on
the workers for later passes, which give the same bits either way.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.passes.revisits import can_keep
from dlinear.runtime.execution import Pass, keep_pieces, on_dask, reduce_kept
from dlinear.runtime.pieces import Batch, Read
from dlinear.sizes import SIZES
from dlinear.sources.groups import Grouper, Key, check_group_count, joined_column
from dlinear.terms.limits import MAX_GROUPS


class SortedLoad(NamedTuple):
    """runs: each group's rows, which together are all of `rows`.
    n_rows: how many were read, with those of the groups that are left out.
    """

    rows: pa.RecordBatch
    runs: dict[Key, slice]
    n_rows: int

    def only(self, keys: Container[Key]) -> "SortedLoad":
        wanted = {key: run for key, run in self.runs.items() if key in keys}
        if len(wanted) == len(self.runs):
            return self
        rows = np.r_[np.empty(0, np.int64), *wanted.values()]
        edges = accumulate((run.stop - run.start for run in wanted.values()), initial=0)
        runs = {key: slice(*ends) for key, ends in zip(wanted, pairwise(edges), strict=True)}
        return SortedLoad(self.rows.take(rows), runs, self.n_rows)


@dataclass(frozen=True)
class Loader:
    """n_rows: about how many a load has.
    known: the keys of fitted groups. A time in the rows is spelt as it is among these.
    """

    by: tuple[str, ...]
    columns: tuple[str, ...]
    n_rows: int
    known: tuple[Key, ...] = ()

    def loads(self, read: Read, only: Container[Key] | None = None) -> Iterator[SortedLoad]:
        """only: the groups that are wanted, if not all of them."""
        grouper = Grouper(self.by, like=self.known)
        batches = read(min(self.n_rows, SIZES.max_batch_rows))
        return iter(partial(self._next_load, batches, grouper, only), None)

    def _next_load(
        self, batches: Iterator[Batch], grouper: Grouper, only: Container[Key] | None
    ) -> SortedLoad | None:
        held: dict[str, list[pa.Array]] = {name: [] for name in self.columns}
        numbers, n_rows = [], 0
        for rows, _ in batches:
            numbers.append(grouper.numbers(rows))
            if only is None:
                check_group_count(self.by, len(grouper), MAX_GROUPS)
            for name, chunks in held.items():
                chunks.append(rows.column(name))
            if (n_rows := n_rows + len(rows)) >= self.n_rows:
                break
        if not n_rows:
            return None
        order, runs = grouper.runs(np.concatenate(numbers), only)
        # A column at a time, so that the rows are never held twice.
        columns = [
            pc.take(joined_column(held.pop(n)), order, boundscheck=False) for n in self.columns
        ]
        return SortedLoad(pa.record_batch(columns, self.columns), runs, n_rows)


class KeptLoads:
    """Keeps the loads once a second pass reads the same ones."""

    def __init__(self) -> None:
        self._subject: object = None
        self._kept: list[Any] = []

    def run(
        self,
        loader: Loader,
        as_codes: frozenset[str],
        wanted: frozenset[Key],
        n_bytes: float,
        summarise: Callable[[Iterable[SortedLoad], int], Any],
        this: Pass[Any],
    ) -> Any:
        """The runner of a pass. wanted: the groups of this pass and of any later one."""
        if (loader, as_codes) != self._subject:
            self._subject, self._kept = (loader, as_codes), []
        elif not self._kept and can_keep(n_bytes, this):
            self._kept = keep_pieces(this, partial(_KeptPiece.of, loader, wanted))
        if not self._kept:
            return on_dask(this)
        return reduce_kept(this, self._kept, partial(_KeptPiece.summed, summarise=summarise))


@dataclass(frozen=True)
class _KeptPiece:
    loads: tuple[SortedLoad, ...]
    number: int

    @classmethod
    def of(cls, loader: Loader, wanted: frozenset[Key], read: Read, number: int) -> Self:
        kept = cls(tuple(loader.loads(read, wanted)), number)
        # Dask would count what Arrow has freed but still holds, and spill loads that fit.
        pa.default_memory_pool().release_unused()
        return kept

    def __sizeof__(self) -> int:
        """Dask goes by this, to spill it and to run tasks where it is."""
        return sum(load.rows.nbytes for load in self.loads)

    def summed(self, summarise: Callable[[Iterable[SortedLoad], int], Any]) -> Any:
        return summarise(self.loads, self.number)
