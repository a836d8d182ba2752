"""The normal equations of a design with absorbed effects, as one summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.arrays import Bools, Codes, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.columns import floats
from dlinear.stats.blocks.relabelling import Relabelling, gather_terms
from dlinear.stats.groups.keys import added, combined, kernels, numbered, united
from dlinear.stats.groups.pairs import Pairs
from dlinear.stats.summaries.gram import Gram, with_target

# Of distinct pairs of levels, plus levels times design columns. Each takes about 12 bytes.
MAX_CELLS = 100_000_000


@dataclass(frozen=True)
class LevelSums:
    """The levels of one effect, by rising key.

    parts: (columns combined, levels), the key that each of its columns has.
    census: (effects, levels). The effect's own row counts the level's rows. The others sum those
        rows' keys in the other effects, which names the levels of a row that is left alone.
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
    def summed(cls, both: Sequence[Self], keys: Ints, places: Sequence[Codes]) -> Self:
        parts = np.empty((len(both[0].parts), len(keys)), np.int64)
        census = np.zeros((len(both[0].census), len(keys)), np.int64)
        for each, own in zip(both, places, strict=True):
            parts[:, own] = each.parts
            kernels().add_whole_sums(own, each.census, census)
        totals = added([each.totals for each in both], places, len(keys))
        products = added([each.products for each in both], places, len(keys))
        return cls(keys, parts, census, totals, products)


@dataclass(frozen=True)
class EffectSums:
    """gram: of the design and the target. Its shift is that of the levels' products too.
    n_levels: of the design's own factors.
    pairs: for each two effects, in `combinations` order.
    """

    gram: Gram
    n_levels: tuple[int, ...]
    effects: tuple[LevelSums, ...]
    pairs: tuple[Pairs, ...]

    @classmethod
    def of(cls, block: Block, like: Gram | None = None) -> Self:
        """`like` is as in `with_target`."""
        rows, weight = with_target(block, like), floats(block.weight)
        keys = np.array([combined(parts) for parts in block.groups])
        distinct, codes = zip(*map(numbered, keys), strict=True)
        sizes = list(map(len, distinct))
        _check_size(sum(sizes), rows.n_columns, n_pairs=0)
        gram, effects = Gram.of(rows), []
        rows = rows.shifted_to(gram.shift)
        for f, (own, size) in enumerate(zip(codes, sizes, strict=True)):
            # A single column's key is the level's own.
            parts = block.groups[f] if len(block.groups[f]) > 1 else block.groups[f][:0]
            parts_by_level = np.empty((len(parts), size), np.int64)
            parts_by_level[:, own] = parts
            census = np.zeros((len(keys), size), np.int64)
            kernels().add_whole_sums(own, keys, census)
            census[f] = np.bincount(own, minlength=size)
            totals = added([(weight * block.target)[:, None]], [own], size)
            products = rows.by_group(own, size, weight)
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

    def about(self, shift: Floats) -> Self:
        effects = tuple(each.translated(self.gram.shift - shift) for each in self.effects)
        return replace(self, gram=self.gram.about(shift), effects=effects)

    def merge(self, other: Self) -> Self:
        gram = self.gram.merge(other.gram)
        by_effect = list(
            zip(self.about(gram.shift).effects, other.about(gram.shift).effects, strict=True)
        )
        keys, places = zip(*(united(a.keys, b.keys) for a, b in by_effect), strict=True)
        pairs = tuple(
            Pairs.summed((own, others), places[f], places[g], (len(keys[f]), len(keys[g])))
            for ((f, g), own), others in zip(self.pair_tables.items(), other.pairs, strict=True)
        )
        n_pairs = sum(len(table.weights) for table in pairs)
        _check_size(sum(map(len, keys)), self.effects[0].products.shape[1], n_pairs)
        effects = tuple(map(LevelSums.summed, by_effect, keys, places))
        return type(self)(gram, self.n_levels, effects, pairs)

    def relabelled(self, change: Relabelling, classes: Ints) -> Self:
        """For new codes of the design's own factors."""
        if not self.n_levels:
            return self
        effects = tuple(
            replace(each, products=gather_terms(each.products.T, self.n_levels, change).T)
            for each in self.effects
        )
        gram = self.gram.relabelled(change, classes)
        return type(self)(gram, tuple(map(len, change.levels)), effects, self.pairs)

    def without_singletons(self) -> tuple[list[Bools], int]:
        """For each effect, the levels that have rows once none has just one; and those rows."""
        starts = np.cumsum([0, *(len(each.keys) for each in self.effects)])
        census = np.hstack([each.census for each in self.effects])
        kernels().peel_singletons(np.hstack([each.keys for each in self.effects]), starts, census)
        counts = [
            row[start:end] for row, start, end in zip(census, starts, starts[1:], strict=False)
        ]
        return [each > 0 for each in counts], int(counts[0].sum())


def _check_size(n_levels: int, n_columns: int, n_pairs: int) -> None:
    if n_levels * n_columns + n_pairs > MAX_CELLS:
        raise DataError(
            f"The absorbed effects are too large: so far they have {n_levels:,} levels, each with "
            f"a sum for {n_columns:,} columns, and {n_pairs:,} distinct pairs of levels. The limit "
            f"is {MAX_CELLS:,} sums and pairs in all. Absorb a categorical feature that has many "
            "levels, or else absorb fewer or coarser effects."
        )
