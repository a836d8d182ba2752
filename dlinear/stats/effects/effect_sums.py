"""The normal equations of a design with absorbed effects, as one summary."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, pairwise
from typing import Self

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.arrays import Bools, Codes, Floats, Ints, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import Relabelling, gather_terms
from dlinear.stats.effects.keys import added, combined, kernels, numbered, united
from dlinear.stats.summaries.gram import Gram, with_target

# Of distinct pairs of levels, plus levels times design columns. Each takes about 12 bytes.
MAX_CELLS = 100_000_000
_MOST_PARTS = 64


@dataclass(frozen=True)
class Pairs:
    """The weight of each pair of levels that two effects have in common.

    It is a table in compressed sparse rows. No row is empty, and its entries are in no order.
    Only what `summed` gives is sure to have 32-bit columns and float weights.
    """

    starts: Ints
    columns: Codes
    weights: Floats
    n_columns: int

    @classmethod
    def of(cls, rows: Codes, columns: Codes, weights: Floats, shape: tuple[int, int]) -> Self:
        table = cls._with_room(np.bincount(rows, minlength=shape[0]), shape[1])
        cursors = table.starts.copy()
        kernels().place_entries(rows, columns, weights, cursors, table.columns, table.weights)
        return table._pooled().narrowed()

    @classmethod
    def summed(
        cls,
        tables: Sequence[Self],
        rows: Sequence[Codes],
        columns: Sequence[Codes],
        shape: tuple[int, int],
    ) -> Self:
        """`rows` and `columns` have, for each table, the new number of each of its own."""
        lengths = np.zeros(shape[0], np.int64)
        for table, places in zip(tables, rows, strict=True):
            lengths[places] += np.diff(table.starts)
        total = cls._with_room(lengths, shape[1])
        out = total.starts.copy(), total.columns, total.weights
        for table, *numbers in zip(tables, rows, columns, strict=True):
            entries = table.columns.astype(np.int32, copy=False), floats(table.weights)
            kernels().place_rows(table.starts, *entries, *numbers, *out)
        return total._pooled()

    def narrowed(self) -> Self:
        """In less memory, with no loss. Weights are mostly small counts of rows."""
        weights: np.ndarray = self.weights
        if weights.max(initial=0) < 256 and (weights == (counts := weights.astype(np.uint8))).all():
            weights = counts
        columns = self.columns.astype(np.min_scalar_type(self.n_columns))
        return replace(self, columns=columns, weights=weights)

    @cached_property
    def components(self) -> tuple[Codes, Codes]:
        """For each row and each column, a label that it shares with all it is connected to."""
        roots = np.arange(self.n_columns, dtype=np.int32)
        kernels().join_columns(self.starts, self.columns, roots)
        return roots[self.columns[self.starts[:-1]]], roots

    @property
    def n_components(self) -> int:
        return int(np.count_nonzero(self.components[1] == np.arange(self.n_columns)))

    @classmethod
    def _with_room(cls, lengths: Ints, n_columns: int) -> Self:
        starts = np.append(0, np.cumsum(lengths))
        return cls(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), n_columns)

    def _pooled(self) -> Self:
        kernels().pool_entries(self.starts, self.columns, self.weights, self.n_columns)
        for entries in (self.columns, self.weights):
            entries.resize(self.starts[-1], refcheck=False)
        return self


@dataclass(frozen=True)
class LevelSums:
    """The levels of one effect, by rising key.

    parts: (columns combined, levels), the key that each of its columns has.
    census: (effects, levels). Its row for this effect counts each level's rows. Its row for another
        effect sums those rows' keys in that effect. So when a level has one row left, the sums are
        that row's keys, and singletons can be dropped without another pass.
    totals: (levels, 1), of the weighted target as it stands.
    products: (levels, columns), Z'W[X y] in the order of a `Gram`.
    """

    keys: Ints
    parts: Ints
    census: Ints
    totals: Floats
    products: Floats

    @property
    def weights(self) -> Floats:
        return self.products[:, 0]

    def translated(self, change: Floats) -> Self:
        """After adding `change` to the numeric columns."""
        if not change.any():
            return self
        offset = np.zeros(self.products.shape[1])
        offset[1 : 1 + len(change)] = change
        products = np.outer(self.weights, offset)
        products += self.products
        return replace(self, products=products)

    @classmethod
    def summed(cls, tables: Sequence[Self], keys: Ints, places: Sequence[Codes]) -> Self:
        parts = np.empty((len(tables[0].parts), len(keys)), np.int64)
        census = np.zeros((len(tables[0].census), len(keys)), np.int64)
        for each, own in zip(tables, places, strict=True):
            parts[:, own] = each.parts
            kernels().add_whole_sums(own, each.census, census)
        totals = added([each.totals for each in tables], places, len(keys))
        products = added([each.products for each in tables], places, len(keys))
        return cls(keys, parts, census, totals, products)


@dataclass(frozen=True)
class Equations:
    """The normal equations of [X Z], where Z is the indicators of the effects' levels.

    gram: of the design and the target. Its shift is that of the levels' products too.
    n_levels: of the design's own factors.
    pairs: for each two effects, in `combinations` order.
    """

    gram: Gram
    n_levels: tuple[int, ...]
    effects: tuple[LevelSums, ...]
    pairs: tuple[Pairs, ...]

    @classmethod
    def of(cls, block: Block, like: Gram | None) -> Self:
        rows, weight = with_target(block, like), floats(block.weight)
        keys = np.array([combined(parts) for parts in block.effect_keys])
        distinct, codes = zip(*map(numbered, keys), strict=True)
        sizes = list(map(len, distinct))
        _check_size(sum(sizes), rows.n_columns, n_pairs=0)
        gram, effects = Gram.of(rows), []
        rows = rows.shifted_to(gram.shift)
        for f, (own, size) in enumerate(zip(codes, sizes, strict=True)):
            parts = block.effect_keys[f]
            if len(parts) == 1:  # a single column's key is the level's own
                parts = parts[:0]
            parts_by_level = np.empty((len(parts), size), np.int64)
            parts_by_level[:, own] = parts
            census = np.zeros((len(keys), size), np.int64)
            kernels().add_whole_sums(own, keys, census)
            census[f] = np.bincount(own, minlength=size)
            totals = added([(weight * block.target)[:, None]], [own], size)
            products = rows.by_level(own, size, weight)
            effects.append(LevelSums(distinct[f], parts_by_level, census, totals, products))
        pairs = tuple(
            Pairs.of(codes[f], codes[g], weight, (sizes[f], sizes[g]))
            for f, g in combinations(range(len(keys)), 2)
        )
        return cls(gram, block.n_levels, tuple(effects), pairs)

    @property
    def n_rows(self) -> int:
        return int(self.effects[0].census[0].sum())

    @property
    def pair_tables(self) -> dict[tuple[int, int], Pairs]:
        return dict(zip(combinations(range(len(self.effects)), 2), self.pairs, strict=True))

    @classmethod
    def summed(cls, parts: Sequence[Self], levels: Sequence[Ints]) -> Self:
        """levels: for each effect, the keys of all the parts."""
        gram, sizes = reduce(Gram.merge, (part.gram for part in parts)), list(map(len, levels))
        places = [
            [np.searchsorted(keys, part.effects[f].keys).astype(np.int32) for part in parts]
            for f, keys in enumerate(levels)
        ]
        n_columns = parts[0].effects[0].products.shape[1]
        _check_size(sum(sizes), n_columns, n_pairs=0)

        def of_pair(pair: tuple[int, int]) -> Pairs:
            (f, g), tables = pair, [part.pair_tables[pair] for part in parts]
            return Pairs.summed(tables, places[f], places[g], (sizes[f], sizes[g]))

        def of_effect(f: int) -> LevelSums:
            own = [part.effects[f].translated(part.gram.shift - gram.shift) for part in parts]
            return LevelSums.summed(own, levels[f], places[f])

        # The whole pass waits for this sum, and the largest table takes half its time.
        with ThreadPoolExecutor(2) as pool:
            tables = pool.map(of_pair, parts[0].pair_tables)
            effects = tuple(pool.map(of_effect, range(len(sizes))))
            pairs = tuple(tables)
        _check_size(sum(sizes), n_columns, sum(len(table.weights) for table in pairs))
        return cls(gram, parts[0].n_levels, effects, pairs)

    def relabelled(self, change: Relabelling) -> Self:
        """For new codes of the design's own factors."""
        if not self.n_levels:
            return self
        effects = tuple(
            replace(each, products=gather_terms(each.products.T, self.n_levels, change).T)
            for each in self.effects
        )
        gram = self.gram.relabelled(change)
        return type(self)(gram, tuple(map(len, change.levels)), effects, self.pairs)

    def without_singletons(self) -> tuple[list[Bools], int]:
        """Drop the rows that are alone in a level, until none is. Gives the levels of each effect
        that still have rows, and the number of those rows."""
        starts = np.cumsum([0, *(len(each.keys) for each in self.effects)])
        census = np.hstack([each.census for each in self.effects])
        kernels().peel_singletons(np.hstack([each.keys for each in self.effects]), starts, census)
        counts = [census[f, start:end] for f, (start, end) in enumerate(pairwise(starts))]
        return [each > 0 for each in counts], int(counts[0].sum())


@dataclass(frozen=True)
class EffectSums:
    """The equations of all the rows so far, in parts. Adding parts up copies them, so that waits
    until it would halve their size: for a table sorted by its largest effect, until the end.

    levels: for each effect, the keys of all the parts.
    """

    parts: tuple[Equations, ...]
    levels: tuple[Ints, ...]

    @classmethod
    def of(cls, block: Block, like: Gram | None = None) -> Self:
        """`like` is as in `with_target`."""
        part = Equations.of(block, like)
        return cls((part,), tuple(each.keys for each in part.effects))

    def total(self) -> Equations:
        return Equations.summed(self.parts, self.levels)

    def merge(self, other: Self) -> Self:
        levels = tuple(united(a, b)[0] for a, b in zip(self.levels, other.levels, strict=True))
        both = type(self)(self.parts + other.parts, levels)
        if not both._is_worth_adding:
            return both
        total = both.total()
        return type(self)((replace(total, pairs=tuple(map(Pairs.narrowed, total.pairs))),), levels)

    def relabelled(self, change: Relabelling) -> Self:
        return replace(self, parts=tuple(part.relabelled(change) for part in self.parts))

    @property
    def _is_worth_adding(self) -> bool:
        """A table of pairs is taken to shrink only as much as both its effects do."""
        first, n_columns = self.parts[0], self.parts[0].effects[0].products.shape[1]
        levels = np.sum([[len(each.keys) for each in part.effects] for part in self.parts], axis=0)
        pairs = np.sum([[len(each.weights) for each in part.pairs] for part in self.parts], axis=0)
        shares = np.array(list(map(len, self.levels))) / np.maximum(levels, 1)
        pair_shares = [max(shares[f], shares[g]) for f, g in first.pair_tables]
        held = n_columns * levels.sum() + pairs.sum()
        left = n_columns * levels @ shares + pairs @ pair_shares
        return len(self.parts) > _MOST_PARTS or held > min(2 * left, MAX_CELLS)


def _check_size(n_levels: int, n_columns: int, n_pairs: int) -> None:
    if n_levels * n_columns + n_pairs > MAX_CELLS:
        raise DataError(
            f"The absorbed effects are too large: so far they have {n_levels:,} levels, each with "
            f"a sum for {n_columns:,} columns, and {n_pairs:,} distinct pairs of levels. The limit "
            f"is {MAX_CELLS:,} sums and pairs in all. Absorb a categorical feature that has many "
            "levels, or else absorb fewer or coarser effects."
        )
