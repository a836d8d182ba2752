"""What clustered errors need, for rows in any order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.effects.keys import added, combined, numbered, united
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow
from dlinear.stats.summaries.merging import Additive

FIRST_KEY = int(np.iinfo(np.int64).min)


@dataclass(frozen=True)
class Scores:
    """The `most` clusters with the lowest keys, from some key on.

    sums: (clusters, predictors * columns).
    rest: the key at which a further pass must start; None if no cluster was left out.
    """

    keys: Ints
    sums: Floats
    most: int
    rest: int | None

    @classmethod
    def of(cls, block: Block, residual: Floats, keys: Ints, start: int, most: int) -> Self:
        distinct, codes = numbered(keys)
        first = int(np.searchsorted(distinct, start))
        chosen = distinct[first : first + most]
        if len(chosen) < len(distinct):
            rows = np.flatnonzero((codes >= first) & (codes < first + most))
            block, residual, codes = block.take(rows), residual[rows], codes[rows] - first
        sums = np.hstack([block.by_level(codes, len(chosen), each) for each in residual.T])
        rest = int(distinct[first + most]) if first + most < len(distinct) else None
        return cls(chosen, sums, most, rest)

    def merge(self, other: Self) -> Self:
        keys, places = united(self.keys, other.keys)
        bounds = self.rest, other.rest, *keys[self.most : self.most + 1].tolist()
        rest = min((bound for bound in bounds if bound is not None), default=None)
        count = len(keys) if rest is None else int(np.searchsorted(keys, rest))
        kept = [own[: np.searchsorted(own, count)] for own in places]
        tables = [each.sums[: len(own)] for each, own in zip((self, other), kept, strict=True)]
        return type(self)(keys[:count], added(tables, kept, count), self.most, rest)


@dataclass(frozen=True)
class ClusterScores(Additive):
    """The gradient summed within each cluster, in bounded memory.

    ways: for each cluster column and then, with two, for their combinations.
    """

    ways: dict[int, Scores]

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        balance: Balance | None,
        starts: Sequence[int | None],
        most: int,
    ) -> Self:
        """starts: for each way, the lowest key that is wanted; None for no clusters."""
        block, copies = rebalanced(block, balance)
        residual = ByRow.of(block, family, coefficients, with_curvature=False).residual
        residual = residual * (block.weight * copies)[:, None]
        keys = (*block.clusters, combined(block.clusters))
        return cls(
            {
                way: Scores.of(block, residual, keys[way], start, most)
                for way, start in enumerate(starts)
                if start is not None
            }
        )


@dataclass(frozen=True)
class Nesting:
    """The cluster in which each level of an effect lies. Once a level has two, the effect is not
    nested, and None takes this summary's place."""

    keys: Ints
    clusters: Ints

    @classmethod
    def of(cls, block: Block, effect: int, way: int) -> Self | None:
        keys, codes = numbered(combined(block.effect_keys[effect]))
        return cls._checked(keys, codes, block.clusters[way])

    def merge(self, other: Self) -> Self | None:
        keys, places = united(self.keys, other.keys)
        return self._checked(keys, np.hstack(places), np.hstack([self.clusters, other.clusters]))

    @classmethod
    def _checked(cls, keys: Ints, codes: Codes, clusters: Ints) -> Self | None:
        by_level = np.empty(len(keys), np.int64)
        by_level[codes] = clusters
        return cls(keys, by_level) if np.array_equal(by_level[codes], clusters) else None
