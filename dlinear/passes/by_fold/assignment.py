"""A source with each row's fold as a further column."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dlinear.runtime.pieces import Batch, Piece, Read
from dlinear.sources.sampling.strata import Share
from dlinear.sources.source import BATCH_ROWS, Source, Wrapper
from dlinear.stats.arrays import Ints
from dlinear.stats.draws import assign_folds, scramble
from dlinear.stats.effects.keys import numbered
from dlinear.stats.summaries.merging import merged
from dlinear.terms.ids import keys_of_rows

FOLD = "__dlinear_fold__"
MAX_FOLDS = 100  # their numbers take one byte
# Keeps the ranks of different strata apart.
_STRATUM_BITS = 36
_FEW_KEYS = 1000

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
        types = {**base.schema.types, FOLD: pa.int8()}
        extras = base.schema.extras | {FOLD, *deciding}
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


@dataclass(frozen=True)
class KeyCounts:
    """The distinct keys, rising, and the rows of each. Both are None once there are many."""

    keys: Ints | None
    rows: Ints | None

    @classmethod
    def of(cls, keys: Ints, rows: Ints | None = None) -> Self:
        distinct, codes = numbered(keys)
        if len(distinct) > _FEW_KEYS:
            return cls(None, None)
        return cls(distinct, np.bincount(codes, rows).astype(np.int64))

    def merge(self, other: Self) -> Self:
        if self.keys is None or other.keys is None:
            return type(self)(None, None)
        assert self.rows is not None and other.rows is not None
        return self.of(np.append(self.keys, other.keys), np.append(self.rows, other.rows))

    def dealt(self, n_folds: int, seed: int) -> Ints:
        """The fold of each key. In a random order, each goes to the fold with the fewest rows."""
        assert self.keys is not None and self.rows is not None
        folds, sizes = np.empty(len(self.keys), np.int64), np.zeros(n_folds, np.int64)
        for place in np.argsort(scramble(self.keys, seed)):
            folds[place] = sizes.argmin()
            sizes[folds[place]] += self.rows[place]
        return folds


def count_keys(key: Sequence[str], read: Read, piece: int) -> KeyCounts | None:
    total = None
    for batch in read(BATCH_ROWS):
        total = merged([total, KeyCounts.of(keys_of_rows(key, batch.rows))])
        if total and total.keys is None:
            break
    return total


def by_key(
    key: Sequence[str], n_folds: int, seed: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[Ints]:
    """For many keys: a row's fold depends only on its key's value."""
    return (assign_folds(keys_of_rows(key, rows), n_folds, seed) for rows in batches)


def by_list(
    key: Sequence[str], keys: Ints, folds: Ints, batches: Iterable[pa.RecordBatch]
) -> Iterator[Ints]:
    """For a few keys, which chance would deal unevenly. folds: of each of the rising `keys`."""
    return (folds.take(keys.searchsorted(keys_of_rows(key, rows)), mode="clip") for rows in batches)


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
