"""The passes of one fit or evaluation over one source."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

import dask

from dlinear.errors import DataError
from dlinear.runtime import cluster
from dlinear.runtime.execution import Reader, S, merged, reduce_pieces
from dlinear.runtime.journal import current_journal
from dlinear.runtime.pieces import Read
from dlinear.sources.source import Source
from dlinear.stats.blocks.block import Block
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding

_SHARE_OF_MEMORY_TO_KEEP = 0.25
_MANY_COLUMNS = 500


@dataclass(frozen=True)
class Counted(Generic[S]):
    summary: S
    n_rows: int
    n_skipped: int

    def merge(self, other: "Counted[S]") -> "Counted[S]":
        summary = self.summary.merge(other.summary)
        return Counted(summary, self.n_rows + other.n_rows, self.n_skipped + other.n_skipped)


@dataclass(frozen=True)
class BlockReader(Generic[S]):
    encoding: Encoding
    summarise: Callable[[Block], S]

    def __call__(self, read: Read, piece: int) -> Counted[S] | None:
        encoded = Encoder(self.encoding, piece).encode_all(read)
        return merged(Counted(self.summarise(e.block), len(e.block), e.n_skipped) for e in encoded)


class Passes:
    def __init__(self, source: Source, encoding: Encoding) -> None:
        self.source = source
        self.pieces = source.pieces(encoding.columns, encoding.coded_columns)
        self.count = source.n_reads
        self._kept = False
        # A wide tree has fewer tasks, but keeps more summaries waiting in memory.
        self._fan_in = 2 if len(encoding.columns) > _MANY_COLUMNS else 4

    def run(self, purpose: str, reader: Reader[S | None]) -> S:
        self.count += 1
        label = f"Pass {self.count}: {purpose}"
        summary = current_journal().run(
            label,
            reader,
            lambda: reduce_pieces(self.pieces, reader, label, self.source.in_memory, self._fan_in),
        )
        if summary is None:
            raise DataError(f"There are no rows in {self.source.name}. Check the path and filters.")
        return summary

    def revisit(
        self, purpose: str, encoding: Encoding, summarise: Callable[[Block], S], n_rows: int
    ) -> S:
        """A further pass over the `n_rows` rows that an earlier one found."""
        self._keep_partitions(n_rows * len(encoding.columns) * 8)
        counted = self.run(purpose, BlockReader(encoding, summarise))
        if counted.n_rows != n_rows:
            raise DataError(
                f"The rows of {self.source.name} changed between passes, from {n_rows:,} to "
                f"{counted.n_rows:,}. Seed any random step that makes it, or persist it first."
            )
        return counted.summary

    def _keep_partitions(self, n_bytes: int) -> None:
        """Spare a lazy frame's upstream graph from running on every pass, if its result fits."""
        inputs = [value for piece in self.pieces for value in piece.inputs]
        if self._kept or self.source.in_memory or not inputs:
            return
        self._kept = True
        if n_bytes <= _SHARE_OF_MEMORY_TO_KEEP * cluster.memory_in_all():
            kept = iter(dask.persist(*inputs))
            self.pieces = [
                replace(piece, inputs=tuple(next(kept) for _ in piece.inputs))
                for piece in self.pieces
            ]
