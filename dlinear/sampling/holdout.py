"""A train and test split of Parquet files that stays on the streaming path.

It chooses the same rows as `stratified_split` does, with the same arguments.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.journal import current_journal
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sampling.strata import (
    Census,
    Population,
    Share,
    Stratifier,
    check_test_size,
    held_out_by_key,
    take_census,
)
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source


@dataclass(frozen=True)
class Split:
    """strata: the class column and any others; none for a plain random split.
    key: columns whose rows stay together, in place of strata.
    """

    test_size: float
    strata: Sequence[str] = ()
    key: Sequence[str] = ()
    seed: int = 0


def split_table(table: ParquetTable, split: Split) -> tuple[Source, Source]:
    """`(train, test)`.

    Rows without a label go to training, where `missing` decides about them.
    """
    check_test_size(split.test_size)
    table.schema.require([*split.strata, *split.key])
    holdout = _Holdout(table, split)
    return _Side(holdout, is_test=False), _Side(holdout, is_test=True)


class _Holdout:
    """Counts only when rows are first asked for, so that cheaper refusals come before that."""

    def __init__(self, table: ParquetTable, split: Split) -> None:
        self.table, self.split = table, split
        self.n_reads = table.n_reads
        self._shares: Sequence[Share | None] | None = None

    def shares(self) -> Sequence[Share | None]:
        if self._shares is None:
            self._shares = self._draw()
        return self._shares

    def _draw(self) -> Sequence[Share | None]:
        split = self.split
        columns = split.strata or self.table.schema.default_columns[:1]
        pieces = self.table.pieces(columns, columns)
        if split.key:
            return [None] * len(pieces)
        if split.strata or any(piece.n_rows is None for piece in pieces):
            self.n_reads += 1
            label = f"Pass {self.n_reads}: counting strata"
            count = partial(take_census, split.strata)
            censuses = current_journal().run(
                label, count, lambda: gather_pieces(pieces, count, label)
            )
        else:
            censuses = [Census(((),), (piece.n_rows or 0,), 0) for piece in pieces]
        return Population(split.strata, censuses).test_shares(split.test_size, split.seed)


class _Side(Source):
    def __init__(self, holdout: _Holdout, is_test: bool) -> None:
        self._holdout, self._is_test = holdout, is_test
        self.schema = holdout.table.schema
        self.name = f"the {'test' if is_test else 'training'} part of {holdout.table.name}"

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        holdout, split = self._holdout, self._holdout.split
        shares, self.n_reads = holdout.shares(), holdout.n_reads
        needed = list(dict.fromkeys([*columns, *(split.key or split.strata)]))
        pieces = holdout.table.pieces(needed, as_codes)
        return [
            replace(
                piece,
                read=partial(_read_side, piece.read, split, share, self._is_test),
                n_rows=None,
            )
            for piece, share in zip(pieces, shares, strict=True)
        ]


def _read_side(
    read: Callable[[int], Iterator[Batch]],
    split: Split,
    share: Share | None,
    is_test: bool,
    batch_rows: int,
) -> Iterator[Batch]:
    stratifier = Stratifier(split.strata)
    for rows, origin in read(batch_rows):
        if not len(rows):
            continue
        if share is None:
            held_out = held_out_by_key(rows, split.key, split.test_size, split.seed)
        else:
            held_out = share.copies(*stratifier.number(rows)) > 0
        yield Batch(rows.filter(held_out == is_test), origin)
