"""A source with each row's fold as a further column."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.sampling.strata import Share
from dlinear.sources.source import Source, Wrapper
from dlinear.stats.arrays import Ints
from dlinear.stats.draws import assign_folds
from dlinear.stats.effects.keys import combined
from dlinear.terms.ids import keyed

FOLD = "__dlinear_fold__"
MAX_FOLDS = 100  # their numbers take one byte
# Keeps the ranks of different strata apart.
_STRATUM_BITS = 36

# Given the batches of a piece in order, yields the fold of each of their rows.
Assigner: TypeAlias = Callable[[Iterable[pa.RecordBatch]], Iterator[Ints]]


class Folded(Wrapper):
    """deciding: the columns that the folds follow from. They are not features by default.
    assigners: one for each of the base's pieces.
    n_reads: with any pass that counted the strata.
    """

    def __init__(
        self, base: Source, deciding: Sequence[str], assigners: Sequence[Assigner], n_reads: int
    ) -> None:
        super().__init__(base, [*deciding, FOLD])
        self._deciding, self._assigners, self._n_reads = deciding, assigners, n_reads
        types, extras = (
            {**base.schema.types, FOLD: pa.int8()},
            base.schema.extras | {FOLD, *deciding},
        )
        self.schema = replace(base.schema, types=types, extras=extras)

    @property
    def n_reads(self) -> int:
        return self._n_reads

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        if FOLD not in columns:
            return self.base.pieces(columns, as_codes)
        more = [name for name in self._deciding if name not in columns]
        read = [name for name in (*columns, *more) if name != FOLD]
        pieces = self.base.pieces(read, [name for name in read if name in as_codes or name in more])
        return [
            replace(piece, read=partial(_with_folds, piece.read, assign, columns), stamp=None)
            for piece, assign in zip(pieces, self._assigners, strict=True)
        ]


def by_rank(
    share: Share,
    columns: Sequence[str],
    verify: bool,
    n_folds: int,
    seed: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[Ints]:
    """Each stratum's rows are dealt evenly, by their ranks in the whole table."""
    for strata, ranks in share.ranked(columns, verify, batches):
        yield assign_folds(ranks + (strata * n_folds << _STRATUM_BITS), n_folds, seed)


def by_key(
    key: Sequence[str], n_folds: int, seed: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[Ints]:
    """A row's fold depends only on its key's value. A missing value is one more key."""
    for rows in batches:
        keys = [keyed(name, rows.column(name), missing_is_level=True).keys for name in key]
        yield assign_folds(combined(keys), n_folds, seed)


def _with_folds(
    read: Callable[..., Iterator[Batch]], assign: Assigner, columns: Sequence[str], *arguments: Any
) -> Iterator[Batch]:
    waiting: deque[Batch] = deque()

    def offered() -> Iterator[pa.RecordBatch]:
        for batch in read(*arguments):
            if len(batch.rows):
                waiting.append(batch)
                yield batch.rows

    for folds in assign(offered()):
        rows, origin = waiting.popleft()
        yield Batch(
            rows.append_column(FOLD, pa.array(folds.astype(np.int8))).select(columns), origin
        )
