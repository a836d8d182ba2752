"""Counting the rows of each stratum, and choosing an exact number of them piece by piece."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Piece, Read
from dlinear.sources.coder import Coder
from dlinear.sources.groups import Grouper, Key
from dlinear.sources.levels import in_order
from dlinear.sources.schema import listing
from dlinear.sources.source import BATCH_ROWS
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.draws import Plan, apportion, ranks_within, scramble, uniform

MAX_STRATA = 100_000


@dataclass(frozen=True)
class Census:
    """The strata of one piece.

    strata: in order of appearance. Each is a class, then the value of each further column.
    rows: how many rows each has.
    checksum: of the sequence of the rows' strata, to notice rows that come in another order.
    """

    strata: tuple[Key, ...]
    rows: tuple[int, ...]
    checksum: int = 0

    @classmethod
    def joined(cls, columns: Sequence[str], censuses: Sequence["Census"]) -> "Census":
        """That of consecutive rows, from those of their parts. Joining drops the checksums."""
        if len(censuses) == 1:
            return censuses[0]
        rows: Counter[Key] = Counter()
        for census in censuses:
            rows.update(dict(zip(census.strata, census.rows, strict=True)))
            _check_count(columns, len(rows))
        return cls(tuple(rows), tuple(rows.values()))


class Stratifier:
    """Numbers the strata of one piece in order of appearance. Without columns, there is one."""

    def __init__(self, columns: Sequence[str], with_checksum: bool) -> None:
        self._columns, self._with_checksum = columns, with_checksum
        # The grouper's numbers depend on how the rows are stored, and on the batches' lengths.
        self._grouper = Grouper(columns)
        self._appeared: Ints = np.zeros(0, np.int64)  # those numbers, in order of appearance
        self._rows: Ints = np.zeros(0, np.int64)  # for each of those numbers
        self._checksum = 0

    def number(self, rows: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Each row's stratum, and its rank among the rows of that stratum so far."""
        numbers, n_before = self._grouper.numbers(rows), self._rows.sum()
        _check_count(self._columns, len(self._grouper))
        self._rows = np.pad(self._rows, (0, len(self._grouper) - len(self._rows)))
        ranks = ranks_within(numbers, self._rows)
        self._appeared = np.append(self._appeared, numbers[ranks == 0])
        strata = np.argsort(self._appeared).take(numbers)
        if self._with_checksum:
            places = scramble(np.arange(len(rows)) + n_before)
            self._checksum = (self._checksum + int(places @ strata.astype(np.uint64))) % 2**64
        return strata, ranks

    @property
    def census(self) -> Census:
        strata = tuple(map(self._grouper.keys.__getitem__, self._appeared))
        return Census(strata, tuple(self._rows[self._appeared].tolist()), self._checksum)


def take_census(columns: Sequence[str], with_checksum: bool, read: Read, piece: int) -> Census:
    stratifier = Stratifier(columns, with_checksum)
    for batch in read(BATCH_ROWS):
        if len(batch.rows):
            stratifier.number(batch.rows)
    return stratifier.census


def count_each(columns: Sequence[str], partitions: Sequence[Piece]) -> list[Census]:
    return [take_census(columns, False, partition.read, 0) for partition in partitions]


@dataclass(frozen=True)
class Share:
    """What some consecutive rows need in order to carry out their part of a plan.

    numbers: the plan's number for each stratum of the census.
    first_ranks: for each of those, how many of its rows come before these in the table.
    """

    plan: Plan
    census: Census
    numbers: Ints
    first_ranks: Ints

    @property
    def expected_rows(self) -> float:
        return float((self.plan.totals / self.plan.sizes)[self.numbers] @ self.census.rows)

    def choose(
        self,
        columns: Sequence[str],
        is_complement: bool,
        verify: bool,
        batches: Iterable[pa.RecordBatch],
    ) -> Iterator[np.ndarray]:
        """For each batch, how many copies of each row are drawn.

        is_complement: yield instead whether each row is not drawn.
        """
        for strata, ranks in self.ranked(columns, verify, batches):
            copies = self.plan.copies(strata, ranks)
            yield copies == 0 if is_complement else copies

    def ranked(
        self, columns: Sequence[str], verify: bool, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[Ints, Ints]]:
        """For each batch, each row's stratum in the plan, and its rank there in the whole table.

        verify: first check that these are the rows that were counted. That holds all the batches in
            memory.
        """
        stratifier = Stratifier(columns, with_checksum=verify)
        numbered: Iterable[tuple[Ints, Ints]] = map(stratifier.number, batches)
        if verify:
            numbered = list(numbered)
            if stratifier.census != self.census:
                raise DataError(
                    "The DataFrame's rows differ from one compute to the next, as they do after a "
                    "shuffle, a merge or an unseeded sample, so a draw would not be repeatable. "
                    "Persist it or write it to Parquet first, or split with `key`."
                )
        for strata, ranks in numbered:
            yield self.numbers.take(strata), self.first_ranks.take(strata) + ranks


class Population:
    """The strata of a whole table, from the census of each partition of each piece.

    Rows without a class label are never drawn.
    """

    def __init__(self, columns: Sequence[str], censuses: Sequence[Sequence[Census]]) -> None:
        self.target, self.censuses = next(iter(columns), ""), censuses
        whole = Census.joined(columns, list(chain(*censuses)))
        self._numbers = {stratum: number for number, stratum in enumerate(whole.strata)}
        self._sizes = np.array(whole.rows, dtype=np.int64)
        labels = [stratum[0] if stratum else "" for stratum in whole.strata]
        self.classes = in_order(set(labels) - {None})
        codes = {label: code for code, label in enumerate(self.classes)}
        self._class_of = np.array([codes.get(label, -1) for label in labels], dtype=np.int64)
        if not self.classes:
            raise DataError("There are no labelled rows to draw from. Check the path and filters.")
        if len(self.classes) > 2 and any(isinstance(label, float) for label in self.classes):
            raise DataError(
                f"The target {self.target!r} is continuous, with values such as "
                f"{listing(self.classes[:3])}, so it has no strata. Give a column of classes."
            )

    @property
    def class_sizes(self) -> Ints:
        return np.array([self._sizes[self._class_of == k].sum() for k in range(len(self.classes))])

    def require_labels(self) -> None:
        if n_missing := int(self._sizes[self._class_of < 0].sum()):
            rows = "1 row has" if n_missing == 1 else f"{n_missing:,} rows have"
            raise DataError(
                f"{rows} a missing label in column {self.target!r}. Drop them first, with "
                f"dropna(subset=[{self.target!r}])."
            )

    def plan(self, resize: Callable[[Ints], np.ndarray], seed: int) -> Plan:
        """`resize` maps the classes' sizes to their new ones, which their strata share in
        proportion.
        """
        totals = np.zeros_like(self._sizes)
        for code, total in enumerate(np.rint(resize(self.class_sizes))):
            own = self._class_of == code
            totals[own] = apportion(self._sizes[own], int(total))
        return Plan(self._sizes, totals, seed)

    def piece_shares(self, plan: Plan, columns: Sequence[str]) -> list[Share]:
        """A share for each piece, with all its partitions."""
        return list(self.shares(plan, (Census.joined(columns, own) for own in self.censuses)))

    def shares(self, plan: Plan, censuses: Iterable[Census]) -> Iterator[Share]:
        """A share for each census. Together they must cover the table, in order."""
        seen = np.zeros_like(self._sizes)
        for census in censuses:
            numbers = np.array([self._numbers[stratum] for stratum in census.strata], np.int64)
            yield Share(plan, census, numbers, seen[numbers])
            seen[numbers] += np.array(census.rows, np.int64)


def is_on_side(
    is_test: bool, key: Sequence[str], test_size: float, seed: int, rows: pa.RecordBatch
) -> Bools:
    """For a split by key. A row's side depends only on its key's value, not its type or place."""
    mixed = np.zeros(len(rows), dtype=np.uint64)
    for name in key:
        coder = Coder(name, None, missing_is_level=True)
        codes = coder.codes(rows.column(name))
        hashes = pd.util.hash_array(np.array(list(map(str, coder.levels)), dtype=object))
        mixed = scramble(mixed ^ hashes[codes])
    return (uniform(mixed, seed) < test_size) == is_test


def _check_count(columns: Sequence[str], n_strata: int) -> None:
    if n_strata > MAX_STRATA:
        raise DataError(
            f"The columns {listing(columns)} make more than {MAX_STRATA:,} strata, the limit. "
            "Stratify by columns with few values. To keep related rows together, use `key`."
        )
