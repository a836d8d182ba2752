"""Blocks of a design with absorbed effects, once the effects' levels are known.

`levels` are always the rising keys of each effect's levels. Rows in other levels are left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, TypeVar

import numpy as np

from dlinear.sizes import SIZES
from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.effects.keys import ABSENT, combined, numbered, positions_in, united
from dlinear.stats.summaries.merging import Summarisers, Together

S = TypeVar("S")


def summarise_in(block: Block, levels: Sequence[Ints], summarise: Callable[[Block], S]) -> S:
    return summarise(located(block, levels)[0])


def summarise_within(
    block: Block, levels: Sequence[Ints], mixing: Floats, summarisers: Summarisers
) -> Together:
    """Summaries of rows whose numeric columns are [X Z] @ mixing, where Z is the effects'
    indicators. The last column of that product is added to the offset instead."""
    rows = with_factors(*located(block, levels), levels)
    step = max(SIZES.max_batch_cells // mixing.shape[1], 1)

    def summarise(start: int) -> Together:
        strip = rows.take(slice(start, start + step))
        *numbers, predictor = strip.times(mixing).T
        within = replace(
            strip,
            parts=(DenseColumns.of(numbers, len(strip)),),
            offset=predictor if strip.offset is None else predictor + strip.offset,
        )
        return Together.of(within, summarisers)

    return reduce(Together.merge, map(summarise, range(0, max(len(rows), 1), step)))


@dataclass(frozen=True)
class Nesting:
    """Whether each level of an effect lies in one cluster.

    keys, clusters: the levels so far, and the cluster of each. None once a level has two.
    """

    keys: Ints | None = None
    clusters: Ints | None = None

    @classmethod
    def of(cls, block: Block, effect: int, way: int) -> Self:
        keys, codes = numbered(combined(block.effect_keys[effect]))
        return cls._checked(keys, codes, block.clusters[way])

    def merge(self, other: Self) -> Self:
        if self.keys is None or other.keys is None:
            return type(self)()
        assert self.clusters is not None and other.clusters is not None
        keys, places = united(self.keys, other.keys)
        return self._checked(keys, np.hstack(places), np.hstack([self.clusters, other.clusters]))

    @property
    def is_nested(self) -> bool:
        return self.keys is not None

    @classmethod
    def _checked(cls, keys: Ints, codes: Codes, clusters: Ints) -> Self:
        by_level = np.empty(len(keys), np.int64)
        by_level[codes] = clusters
        return cls(keys, by_level) if np.array_equal(by_level[codes], clusters) else cls()


def located(block: Block, levels: Sequence[Ints]) -> tuple[Block, list[Codes]]:
    """The rows that are in these levels, and their codes."""
    codes = list(map(positions_in, levels, map(combined, block.effect_keys)))
    if all(each.min(initial=0) != ABSENT for each in codes):
        return block, codes
    rows = np.flatnonzero(np.min(codes, axis=0) != ABSENT)
    return block.take(rows), [each[rows] for each in codes]


def with_factors(block: Block, codes: Sequence[Codes], levels: Sequence[Ints]) -> Block:
    """The block of [X Z]."""
    return block.with_parts(*block.parts, *map(CodedColumns, codes, map(len, levels)))
