"""Counting strata, and turning exact totals for them into a choice of rows in each piece."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError, OptionError
from dlinear.runtime.pieces import Read
from dlinear.sources.levels import Coder, Level, in_order
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.draws import Plan, apportion, ranks_within, scramble, uniform

# The class, then the value of each further column.
Stratum: TypeAlias = tuple[Level, ...]

MAX_STRATA = 100_000
BATCH_ROWS = 2**15


class Stratifier:
    """Numbers one piece's strata in the order met. With no columns, there is a single one."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._coders = {name: Coder(name, None, missing_is_level=True) for name in columns}
        self._numbers: dict[Stratum, int] = {}
        self._rows: Ints = np.zeros(0, dtype=np.int64)
        self._checksum = 0

    def number(self, rows: pa.RecordBatch) -> tuple[Ints, Ints]:
        """Each row's stratum, and its rank among the rows of that stratum so far."""
        codes = [coder.codes(rows.column(name)) for name, coder in self._coders.items()]
        combined: Ints = np.zeros(len(rows), dtype=np.int64)
        for column, coder in zip(codes, self._coders.values(), strict=True):
            combined = pd.factorize(combined * len(coder) + column)[0]
        examples = np.zeros(combined.max() + 1, dtype=np.int64)
        examples[combined] = np.arange(len(rows))
        columns = list(zip((coder.levels for coder in self._coders.values()), codes, strict=True))
        met = [tuple(levels[column[row]] for levels, column in columns) for row in examples]
        numbers = [self._numbers.setdefault(stratum, len(self._numbers)) for stratum in met]
        _check_count(list(self._coders), len(self._numbers))

        strata = np.array(numbers)[combined]
        before = np.pad(self._rows, (0, len(self._numbers) - len(self._rows)))
        places = scramble(np.arange(len(rows)) + before.sum())
        self._checksum = (self._checksum + int(places @ strata.astype(np.uint64))) % 2**64
        self._rows = before + np.bincount(strata, minlength=len(before))
        return strata, ranks_within(strata, before)

    @property
    def census(self) -> "Census":
        return Census(tuple(self._numbers), tuple(self._rows.tolist()), self._checksum)


@dataclass(frozen=True)
class Census:
    """One piece's strata in the order met, the rows of each, and a checksum of their sequence."""

    strata: tuple[Stratum, ...]
    rows: tuple[int, ...]
    checksum: int


def take_census(columns: Sequence[str], read: Read, piece: int) -> Census:
    stratifier = Stratifier(columns)
    for batch in read(BATCH_ROWS):
        stratifier.number(batch.rows)
    return stratifier.census


@dataclass(frozen=True)
class Share:
    """One piece's part in a plan: the plan's numbers for its strata, and where they start."""

    plan: Plan
    numbers: Ints
    first_ranks: Ints

    def copies(self, strata: Ints, ranks: Ints) -> Ints:
        return self.plan.copies(self.numbers[strata], self.first_ranks[strata] + ranks)


class Population:
    """The strata of all the pieces. Rows without a label are in the plan, and get no copies."""

    def __init__(self, columns: Sequence[str], censuses: Sequence[Census]) -> None:
        self._target, self._censuses = next(iter(columns), ""), censuses
        sizes: Counter[Stratum] = Counter()
        for census in censuses:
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
                f"The target {self._target!r} is continuous, with values such as "
                f"{listing(self.classes[:3])}, so it has no strata. Give a column of classes."
            )

    def require_labels(self, remedy: str) -> None:
        if n_missing := int(self._sizes[self._class_of < 0].sum()):
            rows = "1 row has" if n_missing == 1 else f"{n_missing:,} rows have"
            raise DataError(f"{rows} a missing label in column {self._target!r}. {remedy}")

    def shares(self, resize: Callable[[Ints], np.ndarray], seed: int) -> list[Share]:
        """`resize` gives each class's new size, which its strata share in proportion."""
        members = [np.flatnonzero(self._class_of == code) for code in range(len(self.classes))]
        class_totals = np.rint(resize(np.array([self._sizes[own].sum() for own in members])))
        totals = np.zeros_like(self._sizes)
        for own, total in zip(members, class_totals, strict=True):
            totals[own] = apportion(self._sizes[own], int(total))
        plan, seen, shares = Plan(self._sizes, totals, seed), np.zeros_like(totals), []
        for census in self._censuses:
            numbers = np.array([self._numbers[stratum] for stratum in census.strata], np.int64)
            shares.append(Share(plan, numbers, seen[numbers]))
            seen[numbers] += np.array(census.rows, np.int64)
        return shares

    def test_shares(self, test_size: float, seed: int) -> list[Share]:
        """Shares in which a row with one copy is a test row."""
        shares = self.shares(lambda sizes: sizes * test_size, seed)
        if shares[0].plan.totals.sum() in (0, self._sizes.sum()):
            raise DataError(
                f"With test_size={test_size}, one side of the split would be empty: there are "
                f"{self._sizes.sum():,} rows in {len(self.classes):,} classes. Give more rows."
            )
        return shares


def held_out_by_key(rows: pa.RecordBatch, key: Sequence[str], test_size: float, seed: int) -> Bools:
    """A choice that depends on the key's value alone, and not on how that is stored."""
    mixed = np.zeros(len(rows), dtype=np.uint64)
    for name in key:
        coder = Coder(name, None, missing_is_level=True)
        codes = coder.codes(rows.column(name))
        hashes = pd.util.hash_array(np.array(list(map(str, coder.levels)), dtype=object))
        mixed = scramble(mixed ^ hashes[codes])
    return uniform(mixed, seed) < test_size


def check_test_size(test_size: float) -> None:
    if not 0 < test_size < 1:
        raise OptionError(f"test_size must be a share between 0 and 1, not {test_size}.")


def _check_count(columns: Sequence[str], n_strata: int) -> None:
    if n_strata > MAX_STRATA:
        raise DataError(
            f"The columns {listing(columns)} make more than {MAX_STRATA:,} strata, the limit. "
            "Stratify by columns with few values. To keep groups together, use `key`."
        )
