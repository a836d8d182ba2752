"""The passes of one fit or evaluation over one source."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Self

from dlinear.errors import DataError
from dlinear.passes import sharing
from dlinear.passes.revisits import BlockReader, KeptBlocks
from dlinear.runtime.execution import Pass, Reader, Reuse, on_dask
from dlinear.runtime.pieces import Batch, Piece
from dlinear.runtime.runner import Runner, run_pass
from dlinear.sizes import SIZES
from dlinear.sources.source import Source
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.merging import S
from dlinear.terms.encoding import Encoding

_MANY_COLUMNS = 500
_FEW_COEFFICIENTS = 256
# A pilot reads from a tenth of the pieces within these bounds, since each costs it a row group.
_PILOT_PIECES = 2, 16


class Passes:
    """count: the passes so far, with any that opening the source took.
    may_hold_rows: false for one of so many fits that their samples would fill the memory.
    """

    def __init__(self, source: Source, encoding: Encoding) -> None:
        self.source, self._encoding = source, encoding
        self.pieces = source.pieces(encoding.columns, encoding.coded_columns)
        self.count, self._is_pilot = source.n_reads, False
        self.may_hold_rows = sharing.may_hold_rows()
        self._kept = KeptBlocks(self.is_recomputed or source.is_thinned, source.schema)

    @property
    def is_recomputed(self) -> bool:
        """Whether each pass runs a graph of the user's, which may be slow, or give other rows."""
        return not self.source.in_memory and any(piece.inputs for piece in self.pieces)

    def pilot(self) -> Self | None:
        """Passes over the first rows of a few pieces, spread through the table. They are not
        counted. None where the table is small, or where any part may cost as much as the whole."""
        pieces, (fewest, most) = self.pieces, _PILOT_PIECES
        if self.is_recomputed:
            return None
        lengths = [piece.n_rows for piece in pieces if piece.n_rows is not None]
        if len(lengths) == len(pieces):
            n_samples = SIZES.pilot_share * sum(lengths) / SIZES.sample_rows
        else:
            n_samples = len(pieces) / most  # a table with so many pieces is large
        if n_samples < 1:
            return None
        count = min(max(len(pieces) // 10, fewest), most, len(pieces))
        n_rows = round(min(n_samples, 7) * SIZES.sample_rows / count)
        chosen = [pieces[i * (len(pieces) - 1) // max(count - 1, 1)] for i in range(count)]
        pilot = copy(self)
        pilot._is_pilot = True
        pilot.pieces = [
            Piece(partial(_first_rows, p.read, n_rows), p.inputs, fetches=p.fetches) for p in chosen
        ]
        return pilot

    def run(self, purpose: str, reader: Reader[S | None], reuse: Reuse = Reuse.NEVER) -> S:
        return self._run(replace(self._next(purpose, reader, self._encoding), reuse=reuse))

    def revisit(
        self, purpose: str, encoding: Encoding, summarise: Callable[[Block], S], n_rows: int
    ) -> S:
        """A further pass over the `n_rows` rows that a survey found. `encoding` has a shift."""
        reader = BlockReader(encoding, summarise)
        runner = partial(self._kept.run, reader, n_rows)
        counted = self._run(self._next(purpose, reader, encoding), runner)
        self.check_rows(n_rows, counted.n_rows)
        return counted.summary

    def check_rows(self, before: int, now: int) -> None:
        """Refuse a source that gave two passes different numbers of rows."""
        if now != before:
            raise DataError(
                f"The rows of {self.source.name} changed between passes, from {before:,} to "
                f"{now:,}. Seed any random step that makes it, or persist it first."
            )

    def _next(self, purpose: str, reader: Reader[S | None], encoding: Encoding) -> Pass[S]:
        self.count += 1
        # A wide tree has fewer tasks, but keeps more summaries waiting in memory.
        is_large = self._encoding.width > _MANY_COLUMNS or any(self._encoding.sparse.values())
        fan_in = 2 if is_large else 4
        label = f"Pass {self.count}: {purpose}"
        this = Pass(label, self.pieces, reader, self.source.in_memory, fan_in)
        if encoding.id_columns:
            # Sums by id are large and end up in this process, so no worker need hold them all.
            this = replace(this, n_fetched=8, longest_run=2)
        elif _is_small(encoding):
            this = replace(this, n_fetched=16)  # merging these here is quicker than a task
        if self._is_pilot:
            # It leaves most of each piece unread, so a task cannot fetch the next one ahead.
            label = "Pilot: reading the first rows"
            this = replace(this, label=label, longest_run=1, is_pilot=True)
        return this

    def _run(self, this: Pass[S], runner: Runner = on_dask) -> S:
        if (summary := run_pass(this, runner)) is None:
            raise DataError(
                f"There are no rows in {self.source.description}. "
                "Check the path, `where` and filters."
            )
        return summary


def _first_rows(
    read: Callable[..., Iterator[Batch]], n_rows: int, batch_rows: int, *inputs: Any
) -> Iterator[Batch]:
    for batch in read(ceil(n_rows / ceil(n_rows / batch_rows)), *inputs):
        yield Batch(batch.rows[:n_rows], batch.origin)
        if (n_rows := n_rows - len(batch.rows)) <= 0:
            return


def _is_small(encoding: Encoding) -> bool:
    if encoding.levels is None and encoding.categorical:
        return False
    n_terms = len(encoding.numeric) + sum(map(len, encoding.levels or ()))
    return n_terms * max(len(encoding.classes or ()) - 1, 1) <= _FEW_COEFFICIENTS
