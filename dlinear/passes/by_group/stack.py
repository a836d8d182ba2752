"""The least-squares surveys of many groups, in arrays whose first axis is the group.

They merge and travel as a few arrays, where separate surveys would cost Python time for each group
in each load. The sums themselves are made by `Gram.of`, as for any other fit.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from dlinear.passes.by_group.memory import can_hold
from dlinear.passes.survey import Survey, Surveyor
from dlinear.passes.vocabulary import Vocabulary
from dlinear.sources.groups import Key
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import CrossProducts, translate
from dlinear.stats.blocks.relabelling import ABSENT, Relabelling, gather
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.tally import Tally
from dlinear.terms.cost import Cost

# Each group pays for the levels of all, which are many where each group has its own.
MOST_LEVELS = 200


def can_stack(surveyor: Surveyor) -> bool:
    """Whether one Gram matrix, with the counts of its rows, is all that its survey holds."""
    encoding = surveyor.encoding
    has_more = encoding.classify or encoding.family or encoding.slopes or encoding.offset
    return surveyor.n_folds == 1 and not has_more


@dataclass(frozen=True)
class Stack:
    """shift, dense, by_level, pairs: as in `Gram`. cell_rows: for each factor, (groups, levels).
    low, high: (groups, numeric columns). counts: (groups, 2), the rows used and dropped.
    """

    keys: tuple[Key, ...]
    vocabulary: Vocabulary
    orders: tuple[tuple[Level, ...], ...]
    shift: Floats
    dense: Floats
    by_level: tuple[Floats, ...]
    pairs: tuple[Floats, ...]
    cell_rows: tuple[Ints, ...]
    low: Floats
    high: Floats
    counts: Ints

    @classmethod
    def of(
        cls,
        keys: Iterable[Key],
        like: Survey,
        rows: Block,
        edges: Ints,
        shifts: Floats,
        n_dropped: Sequence[int],
    ) -> Self:
        """rows: with the target as a last column, and cut into the groups at `edges`.
        like: a survey with their vocabulary."""
        runs, sizes = map(slice, edges[:-1].tolist(), edges[1:].tolist()), np.diff(edges)
        with np.errstate(over="ignore", invalid="ignore"):
            grams = [
                Gram.of(rows.take(run).shifted_to(s)) for run, s in zip(runs, shifts, strict=True)
            ]
        products, group = [gram.products for gram in grams], np.arange(len(sizes)).repeat(sizes)
        low, high = (np.full((len(sizes), shifts.shape[1] - 1), x) for x in (np.inf, -np.inf))
        for column, values in enumerate(rows.numbers.arrays[:-1]):
            low[sizes > 0, column] = np.minimum.reduceat(values, edges[:-1][sizes > 0])
            high[sizes > 0, column] = np.maximum.reduceat(values, edges[:-1][sizes > 0])
        return cls(
            tuple(keys),
            like.vocabulary,
            like.orders,
            np.array([gram.shift for gram in grams]),
            np.array([each.dense for each in products]),
            tuple(map(np.array, zip(*(each.by_level for each in products), strict=True))),
            tuple(map(np.array, zip(*(each.pairs for each in products), strict=True))),
            tuple(
                np.bincount(group * n + codes, minlength=len(sizes) * n).reshape(-1, n)
                for codes, n in zip(rows.codes, rows.n_levels, strict=True)
            ),
            low,
            high,
            np.column_stack([sizes, n_dropped]),
        )

    def can_merge(self, other: Self) -> bool:
        n_levels = list(map(len, self.vocabulary.union(other.vocabulary)[0].levels.values()))
        cost = Cost(self.low.shape[1], n_levels)
        return sum(n_levels) <= MOST_LEVELS and can_hold(len({*self.keys, *other.keys}), cost)

    def merge(self, other: Self) -> Self:
        keys = tuple(dict.fromkeys([*self.keys, *other.keys]))
        vocabulary, own, others = self.vocabulary.union(other.vocabulary)
        a, b = self._for(keys, own), other._for(keys, others)
        shift = np.where(a.dense[:, 0, :1] >= b.dense[:, 0, :1], a.shift, b.shift)
        a, b = a._about(shift), b._about(shift)
        return type(self)(
            keys,
            vocabulary,
            tuple(max(both, key=len) for both in zip(a.orders, b.orders, strict=True)),
            shift,
            a.dense + b.dense,
            tuple(map(np.add, a.by_level, b.by_level)),
            tuple(map(np.add, a.pairs, b.pairs)),
            tuple(map(np.add, a.cell_rows, b.cell_rows)),
            np.minimum(a.low, b.low),
            np.maximum(a.high, b.high),
            a.counts + b.counts,
        )

    def surveys(self) -> dict[Key, Survey]:
        return {key: self._survey(group) for group, key in enumerate(self.keys)}

    def _survey(self, group: int) -> Survey:
        dense, (n_rows, n_dropped) = self.dense[group], self.counts[group].tolist()
        by_level = tuple(table[group] for table in self.by_level)
        weights, no_gaps = tuple(table[:, 0] for table in by_level), np.zeros(self.low.shape[1])
        tally = Tally(
            dense[0, :1],
            tuple(table[group, :, None] for table in self.cell_rows),
            tuple(each[:, None] for each in weights),
            np.zeros(1, np.int64),
            np.array([[n_rows]]),
        )
        products = CrossProducts(dense, by_level, weights, tuple(t[group] for t in self.pairs))
        grams, extremes = (Gram(self.shift[group], products),), [self.low[group], self.high[group]]
        return Survey(
            self.vocabulary,
            tally,
            grams,
            np.array(extremes),
            n_dropped,
            no_gaps,
            no_gaps,
            self.orders,
        )

    def _for(self, keys: tuple[Key, ...], change: Relabelling) -> Self:
        """With these groups and the new codes of levels. What it lacks has no rows."""
        places = {key: place for place, key in enumerate(self.keys)}
        old = np.array([places.get(key, ABSENT) for key in keys])

        def by_level(tables: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
            both = zip(tables, change.levels, strict=True)
            return tuple(gather(gather(table, old), levels, 1) for table, levels in both)

        pairs = zip(self.pairs, combinations(change.levels, 2), strict=True)
        return replace(
            self,
            shift=gather(self.shift, old),
            dense=gather(self.dense, old),
            by_level=by_level(self.by_level),
            pairs=tuple(gather(gather(gather(t, old), a, 1), b, 2) for t, (a, b) in pairs),
            cell_rows=by_level(self.cell_rows),
            low=np.where(old[:, None] == ABSENT, np.inf, self.low[old]),
            high=np.where(old[:, None] == ABSENT, -np.inf, self.high[old]),
            counts=gather(self.counts, old),
        )

    def _about(self, shift: Floats) -> Self:
        offset = np.pad(self.shift - shift, [(0, 0), (1, 0)])
        with np.errstate(over="ignore", invalid="ignore"):
            dense, by_level = translate(self.dense, self.by_level, offset)
        return replace(self, shift=shift, dense=dense, by_level=by_level)
