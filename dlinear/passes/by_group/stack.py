"""The least-squares surveys of many groups, held as one set of summaries with a group axis.

They merge and travel as a few arrays, where separate surveys would cost Python time for each group
in each load. The sums themselves are made by `Gram.of`, as for any other fit.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from operator import itemgetter
from typing import Any, Self

import numpy as np

from dlinear.passes.by_group.memory import can_hold
from dlinear.passes.survey import ColumnStats, Survey, Vocabulary
from dlinear.passes.surveyor import Surveyor
from dlinear.sources.groups import Key
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.blocks.relabelling import ABSENT, Relabelling, gather
from dlinear.stats.summaries.folds import FoldGrams
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.tally import Tally
from dlinear.terms.limits import Cost

# Every group has sums for the levels of all groups, which is wasteful beyond so many.
MAX_LEVELS = 200
_FAR_LIGHTER = 4


def can_stack(surveyor: Surveyor) -> bool:
    """Whether its survey has one Gram matrix, and none of the optional summaries."""
    encoding = surveyor.encoding
    has_more = encoding.classify or encoding.family or encoding.slopes or encoding.offset
    return surveyor.n_folds == 1 and not (has_more or surveyor.extras)


@dataclass(frozen=True)
class Stack:
    """tally: has the groups in the place of classes.
    gram, columns, n_dropped: their arrays have the group as a first axis.

    After the last of the `keys` comes one more group, with no rows. It is what the index `ABSENT`
    finds, for a group that only another stack has.
    """

    keys: tuple[Key, ...]
    vocabulary: Vocabulary
    tally: Tally
    gram: Gram
    columns: ColumnStats
    n_dropped: Ints

    @classmethod
    def of(
        cls,
        keys: Iterable[Key],
        vocabulary: Vocabulary,
        rows: Block,
        edges: Ints,
        shifts: Floats,
        n_dropped: Sequence[int],
    ) -> Self:
        """rows: from `with_target`, with no gaps, and cut into the groups at `edges`."""
        edges, shifts = np.append(edges, edges[-1]), np.vstack([shifts, shifts[-1]])
        runs, sizes = map(slice, edges[:-1].tolist(), edges[1:].tolist()), np.diff(edges)
        blocks = [rows.take(run).shifted_to(shift) for run, shift in zip(runs, shifts, strict=True)]
        with np.errstate(over="ignore", invalid="ignore"):
            grams = list(map(Gram.of, blocks))
        # The Gram matrix's kernel has found these already.
        extremes = np.array([block.numbers.extremes[:, :-1] for block in blocks])
        no_gaps = np.zeros_like(extremes[:, 0])
        return cls(
            tuple(keys),
            vocabulary,
            Tally.of(replace(rows, target=np.arange(len(sizes)).repeat(sizes)), len(sizes), 0),
            _map_arrays(lambda *arrays: np.array(arrays), *grams),
            ColumnStats(extremes, no_gaps, no_gaps, no_gaps.astype(np.int64)),
            np.append(n_dropped, 0),
        )

    def can_merge(self, other: Self) -> bool:
        n_levels = self.vocabulary.union(other.vocabulary)[0].n_levels
        cost = Cost(self.columns.extremes.shape[-1], n_levels)
        return sum(n_levels) <= MAX_LEVELS and can_hold(len({*self.keys, *other.keys}), cost)

    def merge(self, other: Self) -> Self:
        keys = tuple(dict.fromkeys([*self.keys, *other.keys]))
        vocabulary, own, others = self.vocabulary.union(other.vocabulary)
        a, b = self._aligned(keys, own), other._aligned(keys, others)
        # `Gram.merge` keeps the shift of the heavier side. That of a side which is not far lighter
        # is as accurate, and then as a rule only the other side's sums must be moved.
        is_kept = _FAR_LIGHTER * a.tally.class_weight >= b.tally.class_weight
        shift = np.where(is_kept[:, None], a.gram.shift, b.gram.shift)
        with np.errstate(over="ignore", invalid="ignore"):
            gram = Gram(shift, a.gram.about(shift).products.merge(b.gram.about(shift).products))
        tally, columns = a.tally.merge(b.tally), a.columns.merge(b.columns)
        return type(self)(keys, vocabulary, tally, gram, columns, a.n_dropped + b.n_dropped)

    def surveys(self) -> dict[Key, Survey]:
        return {key: self._survey(group) for group, key in enumerate(self.keys)}

    def _survey(self, group: int) -> Survey:
        gram, columns = _map_arrays(itemgetter(group), (self.gram, self.columns))
        tally = _map_arrays(lambda by_class: by_class[..., group : group + 1].copy(), self.tally)
        tally = replace(tally, pieces=self.tally.pieces)
        parts = {"tally": tally, "grams": FoldGrams((gram,)), "columns": columns}
        return Survey(self.vocabulary, int(self.n_dropped[group]), parts)

    def _aligned(self, keys: tuple[Key, ...], change: Relabelling) -> Self:
        """With these groups, and with the new codes of levels."""
        places = {key: place for place, key in enumerate(self.keys)}
        old = np.array([*(places.get(key, ABSENT) for key in keys), ABSENT])
        gram = replace(self.gram, products=_relabelled(self.gram.products, change.levels))
        by_group = _map_arrays(itemgetter(old), (gram, self.columns, self.n_dropped))
        tally = self.tally.relabelled(replace(change, classes=old))
        return type(self)(keys, self.vocabulary, tally, *by_group)


def _relabelled(products: CrossProducts, levels: Sequence[Ints]) -> CrossProducts:
    """As `CrossProducts.relabelled`, where the group is the first axis."""
    by_row = partial(gather, axis=1)
    pairs = zip(products.pairs, combinations(levels, 2), strict=True)
    return CrossProducts(
        products.dense,
        tuple(map(by_row, products.by_level, levels)),
        tuple(map(by_row, products.squares, levels)),
        tuple(gather(by_row(table, rows), columns, 2) for table, (rows, columns) in pairs),
    )


def _map_arrays(function: Callable[..., np.ndarray], *alike: Any) -> Any:
    """Apply a function to the corresponding arrays within nested tuples and dataclasses."""
    first = alike[0]
    if isinstance(first, np.ndarray):
        return function(*alike)
    if isinstance(first, bool):
        return first
    items = alike if isinstance(first, tuple) else (vars(each).values() for each in alike)
    mapped = [_map_arrays(function, *each) for each in zip(*items, strict=True)]
    return type(first)(mapped) if isinstance(first, tuple) else type(first)(*mapped)
