"""Groups of rows: those that have the same values in some columns."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.times import spells_a_time
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.coder import Coder, KnownLevels
from dlinear.sources.levels import Level, canonical, check_same_kind, in_order
from dlinear.sources.schema import listing, widest
from dlinear.sources.source import Source
from dlinear.stats.arrays import Ints

# A level for each of the columns. Rows with a null there form a group too.
Key: TypeAlias = tuple[Level, ...]


class KnownKeys:
    """The keys of fitted groups. A time matches its key in any spelling or zone."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self.columns = [KnownLevels(list(dict.fromkeys(each))) for each in zip(*keys, strict=True)]

    def match(self, values: Sequence[Any]) -> Key:
        """The key that these Python values mean, whether or not it is known."""
        levels = tuple(map(_as_level, values))
        if len(levels) != len(self.columns):
            return levels
        pairs = zip(self.columns, levels, values, strict=True)
        return tuple(
            known.match(level, not isinstance(given, str)) for known, level, given in pairs
        )


class Grouper:
    """Numbers the groups of one piece as it meets them. `keys` has the key of each number.

    by: without any columns, all the rows are one group.
    like: the keys from training. A time is spelt as it is among these.
    """

    def __init__(self, by: Sequence[str], like: Iterable[Key] = ()) -> None:
        known = dict(zip(by, KnownKeys(like).columns, strict=False))
        self._coders = {n: Coder(n, None, missing_is_level=True, like=known.get(n)) for n in by}
        self._numbers: dict[tuple[int, ...], int] = {}

    @property
    def keys(self) -> list[Key]:
        levels = [coder.levels.values for coder in self._coders.values()]
        if len(levels) == 1:
            return [(level,) for level in levels[0]]
        return [tuple(map(tuple.__getitem__, levels, codes)) for codes in self._numbers]

    @property
    def orders(self) -> tuple[tuple[Level, ...], ...]:
        """For each column, its categories if they are ordered."""
        return tuple(coder.order for coder in self._coders.values())

    def __len__(self) -> int:
        return len(self._numbers) or max(map(len, self._coders.values()), default=0)

    def numbers(self, rows: pa.RecordBatch) -> np.ndarray:
        codes = [coder.codes(rows.column(name)) for name, coder in self._coders.items()]
        if not codes:
            return np.full(len(rows), self._numbers.setdefault((), 0))
        if len(codes) == 1:
            return codes[0]
        cells = codes[0].astype(np.int64)
        for each in codes[1:]:
            cells = pa.array(cells * (int(each.max()) + 1) + each).dictionary_encode().indices
            cells = cells.to_numpy().astype(np.int64)
        a_row = np.empty(cells.max() + 1, np.int64)
        a_row[cells] = np.arange(len(cells))
        met = zip(*(each[a_row].tolist() for each in codes), strict=True)
        return np.array([self._numbers.setdefault(c, len(self._numbers)) for c in met])[cells]

    def runs(
        self, numbers: np.ndarray, only: Container[Key] | None = None
    ) -> tuple[Ints, dict[Key, slice]]:
        """The order that brings each group's rows together, and where they then lie."""
        keys = self.keys
        # On 16 bits, a stable sort is a radix sort.
        order = np.argsort(numbers.astype(np.min_scalar_type(len(keys))), kind="stable")
        sizes = np.bincount(numbers, minlength=len(keys))
        if only is not None and not all(is_wanted := np.array([key in only for key in keys])):
            order, sizes = order[is_wanted.repeat(sizes)], sizes * is_wanted
        edges = [0, *np.cumsum(sizes).tolist()]
        runs = zip(keys, edges, edges[1:], strict=False)
        return order, {key: slice(start, stop) for key, start, stop in runs if start < stop}


class Wanted(NamedTuple):
    """The input of a group's piece. The shared pass puts the group's rows in its place."""

    columns: tuple[str, ...]
    as_codes: frozenset[str]

    @classmethod
    def by_all(cls, wanted: Iterable[Self], keys: Sequence[str] = ()) -> Self:
        """The columns of them all. These and the `keys` are codes unless one needs the values."""
        distinct = list(dict.fromkeys(wanted))
        columns = tuple(dict.fromkeys(name for each in distinct for name in each.columns))
        as_values = (set(each.columns) - each.as_codes for each in distinct)
        return cls(columns, frozenset([*columns, *keys]).difference(*as_values))


class GroupRows(Source):
    """One group of a table, as a source. It reads nothing itself: its one piece is handed the
    group's rows by a pass over the whole table."""

    def __init__(self, table: Source, by: Sequence[str]) -> None:
        self.name, self.footprint, self._n_reads = "this group", table.footprint, table.n_reads
        # The rows with gaps may all be in other groups.
        self.schema = replace(table.schema, extras=table.schema.extras.union(by), gaps={})

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        wanted = Wanted(tuple(dict.fromkeys(columns)), frozenset(as_codes))
        return [Piece(partial(read_slices, wanted.columns), (wanted,))]


def _as_level(value: Any) -> Level:
    if isinstance(value, np.floating):
        return canonical(float(str(value)))  # a float32 0.1 is the level 0.1
    return canonical(value.item() if isinstance(value, np.integer | np.bool_) else value)


def read_slices(columns: Sequence[str], batch_rows: int, given: Batch) -> Iterator[Batch]:
    rows = given.rows if given.rows.num_columns == len(columns) else given.rows.select(columns)
    for start in range(0, len(rows), batch_rows):
        yield Batch(rows.slice(start, batch_rows), given.origin)


def with_keys_like(source: Source, by: Sequence[str], keys: Collection[Key]) -> Source:
    """The source, with the columns `by` read as the types of these keys, so that they match."""
    source.schema.require(by)
    for name, levels in zip(by, zip(*keys, strict=True), strict=True):
        texts = [level for level in levels if isinstance(level, str)]
        if texts and not (source.schema.kind(name) is Kind.TIME and all(map(spells_a_time, texts))):
            source = source.as_written(text=[name])
        check_same_kind(name, level_kind(source.schema.types[name]), levels)
    return source


def in_key_order(keys: Collection[Key]) -> list[Key]:
    ranks = [
        {level: rank for rank, level in enumerate(in_order(set(levels)))}
        for levels in zip(*keys, strict=True)
    ]
    return sorted(keys, key=lambda key: tuple(map(dict.__getitem__, ranks, key)))


def check_group_count(by: Sequence[str], count: int, most: int) -> None:
    if count > most:
        raise DataError(
            f"There are more than {most:,} groups by {listing(by)}, which is the limit for a model "
            "of this size. Choose a coarser `by`, or fit some of the groups at a time with `where`."
        )


def joined_column(chunks: Sequence[pa.Array]) -> pa.Array:
    if ordered := [each for each in chunks if getattr(each.type, "ordered", False)]:
        # Arrow lists the first dictionary's values first, and a fit goes by the longest order.
        chunks = [max(ordered, key=lambda each: len(each.dictionary))[:0], *chunks]
    try:
        return pa.concat_arrays(chunks)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Only some are dictionaries, or their indices are too narrow for all the values.
        dtype = widest(chunk.type for chunk in chunks)
        return pa.concat_arrays([chunk.cast(dtype) for chunk in chunks])
