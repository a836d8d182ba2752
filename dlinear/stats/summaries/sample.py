"""The rows that a survey holds: a table's distinct rows, or else a bounded sample.

The sample spans every piece. It favours the rows that count for most in a fit: those of rare
classes and rare levels, heavy ones, and those that the `by_` functions find important. A sampled
row is weighted by the inverse of its chance, so a poor guess adds variance but no bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import uniform
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.tally import Tally

# The rows of each class that a level keeps, however rare it is, if the budget allows.
_ROWS_PER_CELL = 200
# Thinning copies a sample, so it waits until that is this many times its allowance.
_WORTH_THINNING = 1.1
# Where rows are sorted by class, a few pieces hold all of a rare class. No piece can tell if it is
# one of those, so each draws this many times its allowance, until merges reach the budget.
_WHEN_SORTED = 4
# Each part costs time for every column, whenever it is sent.
_MOST_PARTS = 32
_FAR_OUT = 8  # standard deviations
_MOST_COLUMNS_TO_GUESS_FROM = 200
_RIDGE = 1e-3
_EVEN_SHARE = 0.3


@dataclass(frozen=True)
class Distinct:
    """The distinct rows of a table whose rows repeat.

    Each row has the weight of all its copies, so a sum that is linear in the weights is the
    same as over the whole table. Past `most` rows it is given up, and None takes its place.
    """

    rows: Block
    most: int

    @classmethod
    def of(cls, block: Block, most: int) -> Self | None:
        rows = block.distinct(most)
        return None if rows is None else cls(rows, most)

    def merge(self, other: Self) -> Self | None:
        return self.of(Block.stacked([self.rows, other.rows]), self.most)

    def relabelled(self, change: Relabelling) -> Self:
        return replace(self, rows=self.rows.relabelled(change))


@dataclass(frozen=True)
class Drawn:
    """chance: of being drawn. importance: as a multiple of an ordinary row's chance."""

    rows: Block
    chance: Floats
    importance: Floats

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            Block.stacked([part.rows for part in parts]),
            np.concatenate([part.chance for part in parts]),
            np.concatenate([part.importance for part in parts]),
        )


@dataclass(frozen=True)
class Sample:
    """Rows whose uniform random number fell below their `chance`.

    A row's number is fixed, and its chance only falls as more rows are counted. So
    samples merge by thinning, and weights of `1 / chance` keep every sum unbiased.

    parts: kept apart, so that a merge need not copy them.
    tally: of all the rows that it was drawn from.
    allowance: the rows that this part of the data may contribute to the whole `budget`.
    is_sorted: whether some block had only one of a classifier's classes.
    """

    parts: tuple[Drawn, ...]
    tally: Tally
    allowance: float
    budget: int
    seed: int
    is_sorted: bool = False

    @classmethod
    def of(
        cls,
        block: Block,
        importance: Floats,
        tally: Tally,
        allowance: float,
        budget: int,
        seed: int,
    ) -> Self:
        everything = Drawn(block, np.ones(len(block)), importance)
        is_sorted = block.has_classes and bool((block.classes == block.classes[:1]).all())
        return cls((everything,), tally, allowance, budget, seed, is_sorted).thinned()

    @classmethod
    def joined(cls, samples: Sequence[Self]) -> Self:
        """In one part, with the last one's tally and allowance."""
        parts = [part for sample in samples for part in sample.parts]
        is_sorted = any(sample.is_sorted for sample in samples)
        return replace(samples[-1], parts=(Drawn.joined(parts),), is_sorted=is_sorted)

    @property
    def n_rows(self) -> int:
        return sum(len(part.rows) for part in self.parts)

    @cached_property
    def whole(self) -> Drawn:
        return Drawn.joined(self.parts)

    @property
    def rows(self) -> Block:
        return self.whole.rows

    def merge(self, other: Self) -> Self:
        tally, allowance = self.tally.merge(other.tally), self.allowance + other.allowance
        both = replace(other, parts=self.parts + other.parts, tally=tally, allowance=allowance)
        both = replace(both, is_sorted=self.is_sorted or other.is_sorted)
        if len(both.parts) > _MOST_PARTS:
            both = self.joined([both])
        return both.thinned() if both.n_rows > _WORTH_THINNING * both._room else both

    def thinned(self) -> Self:
        return replace(self, parts=tuple(map(self._thinned, self.parts)))

    def relabelled(self, change: Relabelling) -> Self:
        parts = (replace(part, rows=part.rows.relabelled(change)) for part in self.parts)
        return replace(self, parts=tuple(parts), tally=self.tally.relabelled(change))

    @property
    def _room(self) -> float:
        raised = min(_WHEN_SORTED * self.allowance, self.budget) if self.is_sorted else 0
        return max(self.allowance, raised)

    def _thinned(self, part: Drawn) -> Drawn:
        chance = np.minimum(part.chance, self._target_chance(part))
        kept = np.flatnonzero(uniform(part.rows.row_id, self.seed) < chance)
        return Drawn(part.rows.take(kept), chance[kept], part.importance[kept])

    def _target_chance(self, part: Drawn) -> Floats:
        block, tally, class_rows = part.rows, self.tally, self.tally.class_rows
        if tally.n_rows <= self.allowance:
            return np.ones(len(block))
        # A piece may hold only one of a classifier's classes.
        per_class = self._room / max(int(np.count_nonzero(class_rows)), 1 + block.has_classes)
        classes = block.classes
        chance = (per_class / np.maximum(class_rows, 1)).take(classes) * part.importance
        if tally.is_weighted:
            mean_weight = tally.class_weight / np.maximum(class_rows, 1)
            chance *= (1 + block.weight / mean_weight[classes]) / 2
        n_cells = sum(rows.size for rows in tally.cell_rows)
        for factor, rows in zip(block.factors, tally.cell_rows, strict=False):
            per_cell = min(_ROWS_PER_CELL, self.budget / (2 * n_cells))
            table = floats(per_cell / np.maximum(rows, 1))
            code_kernels().raise_to_cells(factor.codes, classes, table, chance)
        return chance


def by_leverage(block: Block, gram: Gram, extremes: Floats) -> Floats:
    """For columns with a long tail or a rare flag. It adds up to half as many rows."""
    mean, deviation = gram.mean[:-1], np.sqrt(gram.variance[:-1])
    is_tailed = (np.abs(extremes - mean).max(axis=0) > _FAR_OUT * deviation) & (deviation > 0)
    if not len(tailed := np.flatnonzero(is_tailed)):
        return np.ones(len(block))
    squares = np.array([block.numbers.arrays[j] - mean[j] for j in tailed]) ** 2
    leverage = (squares / squares.mean(axis=1, keepdims=True)).mean(axis=0)
    return np.maximum(leverage / 2, 1.0)


def by_curvature(block: Block, curvature: Floats, tally: Tally, others: Floats | float) -> Floats:
    """For a sample that estimates how the Hessian changes, to which a row adds in proportion to
    its curvature, whatever its class. So this undoes the equal shares that `Sample` gives classes.

    others: the importance for a part of the sample that does not rely on the curvature being right.
    """
    if not 0 < (mean := curvature.mean()) < np.inf:
        return others * np.ones(len(block))
    shares = (1 - _EVEN_SHARE) / mean * tally.class_rows * (1 + block.has_classes) / tally.n_rows
    return _EVEN_SHARE * others + shares.take(block.classes) * curvature


def by_size(block: Block, gram: Gram, is_proportion: bool) -> Floats:
    """For counts, costs and proportions: a row's curvature grows with its target and with its
    exposure. Rare events are all kept, for without any the sample has no optimum."""
    mean, sizes = gram.mean[-1], [np.ones(len(block))]
    if mean > 0:
        sizes.append(np.abs(block.target) / mean)
    if is_proportion and mean < 1:
        sizes.append((1 - block.target) / (1 - mean))
    if block.offset is not None:
        exposure = np.exp(block.offset - block.offset.max())
        sizes.append(exposure / exposure.mean())
    return sum(sizes[1:], sizes[0]) / len(sizes)


def by_residual(block: Block, gram: Gram) -> Floats | float:
    """For two classes: by the residual under a linear discriminant, which `gram` gives for free.

    A few common rows that look like the rare class carry most of their class's gradient.
    """
    share, deviation = gram.mean[-1], np.sqrt(gram.variance)
    if not (0 < share < 1 and 1 < len(deviation) <= _MOST_COLUMNS_TO_GUESS_FROM):
        return 1.0
    scale = np.where(deviation > 0, deviation, 1.0)
    moments = gram.about(gram.mean).products.dense[1:, 1:] / gram.weight / np.outer(scale, scale)
    if not np.isfinite(moments).all():
        return 1.0
    fitted = np.linalg.solve(moments[:-1, :-1] + _RIDGE * np.eye(len(scale) - 1), moments[:-1, -1])
    unexplained = max(1 - float(fitted @ moments[:-1, -1]), _RIDGE)
    slopes = fitted / (scale[:-1] * scale[-1] * unexplained)
    score = block.numbers.shifted_to(gram.mean[:-1]).times_vector(np.append(0.0, slopes))
    midway = (0.5 - share) * (1 - unexplained) / (scale[-1] ** 2 * unexplained)
    # Not SciPy's expit, whose import would add to every worker's memory.
    chance = share / (share + (1 - share) * np.exp(midway - score))
    residual = np.abs(block.target - chance)
    rows = np.maximum(np.bincount(block.target, minlength=2), 1)
    typical = np.maximum(np.bincount(block.target, residual, 2) / rows, np.finfo(float).tiny)
    return _EVEN_SHARE + (1 - _EVEN_SHARE) * residual / typical[block.target]
