"""Gram matrices about a point near the data: of the design, and of each level's slopes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dlinear.stats.arrays import Bools, Floats, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import sparse_kernels
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.products import CrossProducts, translate
from dlinear.stats.blocks.relabelling import ABSENT, Relabelling, gather

# A shift whose squared distance from the mean is this many variances costs four digits.
_FAR = 1e4
_ROUNDING = 1e-13


@dataclass(frozen=True)
class SparseMoments:
    """What stands in for the Gram matrix of sparse columns, however many they are.

    table: as `SparseColumns.moments` gives it.
    """

    table: Floats

    def merge(self, other: Self) -> Self:
        table = np.empty_like(self.table)
        sparse_kernels().fill_merged_moments(self.table, other.table, table)
        return type(self)(table)


class SparseFigures(NamedTuple):
    """For every sparse column: its mean and mean square, and the ends of its range with zero."""

    mean: Floats
    square: Floats
    low: Floats
    high: Floats

    @property
    def largest(self) -> Floats:
        return np.maximum(self.high, -self.low)

    @property
    def is_flat(self) -> Bools:
        """Whether every row has the same value, as far as the rounding of the mean can tell."""
        return np.abs(self.mean) >= (1 - _ROUNDING) * self.largest


@dataclass(frozen=True)
class Gram:
    """[X y]'W[X y], with `shift` taken off the numeric columns and, last, off the target.

    Raw moments lose two digits for each digit of offset in a column. The shift is kept as an
    exact number beside the sums, so even the rounding of a mean costs nothing.

    sparse: one for each sparse part.
    is_whole: if not, only the means and variances are right, and no levels are summed.
    """

    shift: Floats
    products: CrossProducts
    sparse: tuple[SparseMoments, ...] = ()
    is_whole: bool = True

    @classmethod
    def of(cls, rows: Block, is_whole: bool = True) -> Self:
        """`rows` are from `with_target`."""
        sparse = tuple(SparseMoments(part.moments(rows.weight)) for part in rows.sparse)
        products = Block.cross_products if is_whole else _as_if_uncorrelated
        gram = cls(rows.shift, products(rows, rows.weight), sparse, is_whole)
        # A few heavy rows can pull the mean away from a shift that suits the others.
        if gram.weight in (0, len(rows)) or not np.isfinite(mean := gram.mean).all():
            return gram
        if not (far := (mean - rows.shift) ** 2 > _FAR * gram.variance).any():
            return gram
        rows = rows.shifted_to(np.where(far, mean, rows.shift))
        return cls(rows.shift, products(rows, rows.weight), sparse, is_whole)

    @classmethod
    def of_block(cls, block: Block, less_offset: bool) -> Self:
        """less_offset: whether any offset is on the target's scale, and so is taken off it."""
        return cls.of(with_target(block if less_offset else replace(block, offset=None)))

    @property
    def weight(self) -> float:
        return float(self.products.dense[0, 0])

    @property
    def mean(self) -> Floats:
        return self.shift + self.products.dense[0, 1:] / self.weight

    @property
    def variance(self) -> Floats:
        sums, squares = self.products.dense[0, 1:], self.products.dense.diagonal()[1:]
        return np.maximum(squares / self.weight - (sums / self.weight) ** 2, 0.0)

    @property
    def of_sparse(self) -> SparseFigures:
        table = np.vstack([np.empty((0, 4)), *(each.table for each in self.sparse)])
        return SparseFigures(*(table[:, :2] / self.weight).T, *table[:, 2:].T)

    def about(self, shift: Floats) -> Self:
        change = self.shift - shift
        offset = np.concatenate([np.zeros((*change.shape[:-1], 1)), change], axis=-1)
        return type(self)(shift, self.products.translated(offset), self.sparse, self.is_whole)

    def merge(self, other: Self) -> Self:
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        products = heavy.products.merge(light.about(heavy.shift).products)
        sparse = tuple(map(SparseMoments.merge, heavy.sparse, light.sparse))
        return type(self)(heavy.shift, products, sparse, self.is_whole)

    def relabelled(self, change: Relabelling) -> Self:
        """Renumbering two classes is linear, y -> a + b y. With more, the target's sums mean
        nothing. Classes without rows must be absent from `change`."""
        products, shift = self.products.relabelled(change), self.shift
        new = np.flatnonzero(change.classes != ABSENT)
        classes = change.classes[new]
        if len(classes) <= 2 and not np.array_equal(new, classes):
            slope = (new[1] - new[0]) / (classes[1] - classes[0]) if len(classes) == 2 else 1.0
            products = products.scaled(np.append(np.ones(len(shift)), slope))
            shift = np.append(shift[:-1], new[0] + slope * (shift[-1] - classes[0]))
        pairs = zip(
            self.sparse, change.levels[len(change.levels) - len(self.sparse) :], strict=True
        )
        sparse = tuple(SparseMoments(gather(each.table, old)) for each, old in pairs)
        return type(self)(shift, products, sparse, self.is_whole)

    def split(self) -> tuple[Floats, Floats, float]:
        """X'WX, X'Wy and y'Wy, each divided by the total weight."""
        design, products, square = self.products.divided(self.weight).peeled()
        return design.to_matrix(), products, square


def _as_if_uncorrelated(rows: Block, weight: Floats) -> CrossProducts:
    sums = rows.numbers.transpose_times(floats(weight)[:, None])
    dense = sums / (sums[0, 0] or 1.0) * sums.T
    np.fill_diagonal(dense, rows.numbers.squares(floats(weight)))
    return CrossProducts(dense)


def with_target(block: Block, like: Gram | None = None) -> Block:
    """The block with one more numeric column: its class codes, or its target less any offset.

    like: an earlier Gram. With its shift, the next one merges by a plain sum.
    """
    target = block.target
    if block.offset is not None and not block.has_classes:
        target = target - block.offset
    shift = like.shift[-1] if like and like.weight else _middle(target)
    return block.with_numbers(block.numbers.with_column(target, shift))


def _middle(values: np.ndarray) -> float:
    return float(np.median(values[:255])) if len(values) else 0.0


@dataclass(frozen=True)
class SlopeMoments:
    """For each level of a category, the cross-products of the numbers that have slopes by it.

    They are taken about one of each level's own rows, so that its offset costs no digits.

    origins: (levels, r), that row's Z = [1, slopes], with 0 for the 1.
    table: (levels, r, r), each level's (Z - origin)'W(Z - origin).
    """

    origins: Floats
    table: Floats

    @classmethod
    def of(cls, block: Block, positions: Sequence[int]) -> Self:
        """positions: among the block's factors, of some with the same codes and each a slope."""
        factors, weight = [block.factors[i] for i in positions], block.weight
        codes, n_levels = factors[0].codes, factors[0].width
        origins, slopes = np.zeros((n_levels, 1 + len(factors))), []
        for origin, factor in zip(origins.T[1:], factors, strict=True):
            origin[codes] = factor.slope
            slopes.append(factor.slope - origin[codes])
        columns = DenseColumns.of(slopes, len(weight))
        table = np.empty((n_levels, columns.width, columns.width))
        for row, values in enumerate([np.ones(len(weight)), *slopes]):
            table[:, row] = columns.by_level(codes, n_levels, weight * values)
        return cls(origins, table)

    def about(self, origins: Floats | float) -> Floats:
        return translate(self.table, self.origins - origins)

    def merge(self, other: Self) -> Self:
        is_heavier = self.table[:, 0, :1] >= other.table[:, 0, :1]
        origins = np.where(is_heavier, self.origins, other.origins)
        return type(self)(origins, self.about(origins) + other.about(origins))
