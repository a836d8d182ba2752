"""Counting the rows of each stratum, and choosing an exact number of them piece by piece."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Read
from dlinear.sources.levels import Coder, Level, in_order
from dlinear.sources.schema import listing
from dlinear.sources.source import BATCH_ROWS
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.draws import Plan, apportion, ranks_within, scramble, uniform

# The class, then the value of each further column.
Stratum: TypeAlias = tuple[Level, ...]

MAX_STRATA = 100_000


class Stratifier:
    """Numbers the strata of one piece in order of appearance. Without columns, there is one."""

    def __init__(self, columns: Sequence[str], with_checksum: bool) -> None:
        self._coders = {name: Coder(name, None, missing_is_level=True) for name in columns}
        self._with_checksum = with_checksum
        self._numbers: dict[Stratum, int] = {}
        self._rows: Ints = np.zeros(0, dtype=np.int64)
        self._checksum = 0

    def number(self, rows: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Each row's stratum, and its rank among the rows of that stratum so far."""
        coders = self._coders.values()
        codes = [coder.codes(rows.column(name)) for name, coder in self._coders.items()]
        # A small number for each combination of codes.
        combined = codes[0].astype(np.int64) if codes else np.zeros(len(rows), np.int64)
        for column, coder in zip(codes[1:], list(coders)[1:], strict=True):
            combined = pd.factorize(combined * len(coder) + column)[0]
        numbers, counts = np.zeros((2, combined.max() + 1), np.int64)
        ranks = ranks_within(combined, counts)
        for row in np.flatnonzero(ranks == 0).tolist():
            stratum = tuple(c.levels[column[row]] for c, column in zip(coders, codes, strict=True))
            numbers[combined[row]] = self._numbers.setdefault(stratum, len(self._numbers))
        _check_count(list(self._coders), len(self._numbers))

        strata, before = numbers.take(combined), np.zeros(len(self._numbers), np.int64)
        before[: len(self._rows)] = self._rows
        if self._with_checksum:
            places = scramble(np.arange(len(rows)) + before.sum())
            self._checksum = (self._checksum + int(places @ strata.astype(np.uint64))) % 2**64
        self._rows = before + np.bincount(numbers, counts, len(before)).astype(np.int64)
        return strata, ranks + before.take(strata)

    @property
    def census(self) -> "Census":
        return Census(tuple(self._numbers), tuple(self._rows.tolist()), self._checksum)


@dataclass(frozen=True)
class Census:
    """The strata of one piece.

    strata: in order of appearance.
    rows: how many rows each has.
    checksum: of the sequence of the rows' strata, to notice rows that come in another order.
    """

    strata: tuple[Stratum, ...]
    rows: tuple[int, ...]
    checksum: int


def take_census(columns: Sequence[str], with_checksum: bool, read: Read, piece: int) -> Census:
    stratifier = Stratifier(columns, with_checksum)
    for batch in read(BATCH_ROWS):
        if len(batch.rows):
            stratifier.number(batch.rows)
    return stratifier.census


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

    @classmethod
    def joined(cls, shares: Sequence["Share"]) -> "Share":
        """One share for the rows of consecutive shares. Joining drops the checksums."""
        if len(shares) == 1:
            return shares[0]
        rows: Counter[Stratum] = Counter()
        firsts: dict[Stratum, tuple[int, int]] = {}
        for share in shares:
            census = share.census
            rows.update(dict(zip(census.strata, census.rows, strict=True)))
            for place, stratum in enumerate(census.strata):
                firsts.setdefault(stratum, (share.numbers[place], share.first_ranks[place]))
        numbers, ranks = np.array(list(firsts.values()), np.int64).reshape(-1, 2).T
        return cls(shares[0].plan, Census(tuple(rows), tuple(rows.values()), 0), numbers, ranks)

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
            overall_ranks = self.first_ranks.take(strata) + ranks
            copies = self.plan.copies(self.numbers.take(strata), overall_ranks)
            yield copies == 0 if is_complement else copies


class Population:
    """The strata of a whole table, from the census of each partition of each piece.

    Rows without a class label are never drawn.
    """

    def __init__(self, columns: Sequence[str], censuses: Sequence[Sequence[Census]]) -> None:
        self.target, self._censuses = next(iter(columns), ""), censuses
        sizes: Counter[Stratum] = Counter()
        for census in chain(*censuses):
            sizes.update(dict(zip(census.strata, census.rows, strict=True)))
            _check_count(columns, len(sizes))
        self._numbers = {stratum: number for number, stratum in enumerate(sizes)}
        self._sizes = np.array(list(sizes.values()), dtype=np.int64)
        labels = [stratum[0] if stratum else "" for stratum in sizes]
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
        members = [np.flatnonzero(self._class_of == code) for code in range(len(self.classes))]
        class_totals = np.rint(resize(np.array([self._sizes[own].sum() for own in members])))
        totals = np.zeros_like(self._sizes)
        for own, total in zip(members, class_totals, strict=True):
            totals[own] = apportion(self._sizes[own], int(total))
        return Plan(self._sizes, totals, seed)

    def shares(self, plan: Plan) -> list[list[Share]]:
        seen = np.zeros_like(self._sizes)

        def next_share(census: Census) -> Share:
            numbers = np.array([self._numbers[stratum] for stratum in census.strata], np.int64)
            share = Share(plan, census, numbers, seen[numbers])
            seen[numbers] += np.array(census.rows, np.int64)
            return share

        return [list(map(next_share, piece)) for piece in self._censuses]


def held_out_by_key(rows: pa.RecordBatch, key: Sequence[str], test_size: float, seed: int) -> Bools:
    """Which rows are test rows. That depends only on the key's value, not on its type or place."""
    mixed = np.zeros(len(rows), dtype=np.uint64)
    for name in key:
        coder = Coder(name, None, missing_is_level=True)
        codes = coder.codes(rows.column(name))
        hashes = pd.util.hash_array(np.array(list(map(str, coder.levels)), dtype=object))
        mixed = scramble(mixed ^ hashes[codes])
    return uniform(mixed, seed) < test_size


def _check_count(columns: Sequence[str], n_strata: int) -> None:
    if n_strata > MAX_STRATA:
        raise DataError(
            f"The columns {listing(columns)} make more than {MAX_STRATA:,} strata, the limit. "
            "Stratify by columns with few values. To keep groups together, use `key`."
        )
