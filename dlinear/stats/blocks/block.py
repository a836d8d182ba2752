"""A block of rows. Nothing else touches X, and this does so only as XB, X'V and X'DX."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.columns import Columns, floats
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.factors import Crossed, Factor, crossed, with_levels
from dlinear.stats.blocks.products import CrossProducts, HessianForm
from dlinear.stats.blocks.relabelling import Relabelling, recode

# A row's id is its piece, shifted by this many bits, plus its rank in its class in that piece.
RANK_BITS = 36


@dataclass(frozen=True)
class Block:
    """Rows of the design X = [1, numeric columns - shift, a column for every level].

    X itself is never built. A level's column is its indicator, times its factor's slope if the
    factor has one.

    numbers: the numeric columns, unshifted.
    codes: for each factor, (n,), from zero to below its `n_levels`.
    target: (n,), floats, or the integer codes of classes.
    offset: (n,), which callers add to the linear predictor.
    slopes: for each factor, (n,) or None. Empty if no factor has one.
    clusters: for each cluster column, (n,), the key of each row's cluster.
    groups: for each absorbed effect, (columns that it combines, n), their keys.
    """

    numbers: Columns
    shift: Floats
    codes: tuple[Codes, ...]
    n_levels: tuple[int, ...]
    target: np.ndarray
    weight: Floats
    row_id: Ints
    offset: Floats | None = None
    slopes: tuple[Floats | None, ...] = ()
    clusters: tuple[Ints, ...] = ()
    groups: tuple[Ints, ...] = ()

    def __len__(self) -> int:
        return self.numbers.n_rows

    @property
    def n_columns(self) -> int:
        return self.numbers.width + sum(self.n_levels)

    @property
    def factors(self) -> Iterator[Factor]:
        start, slopes = self.numbers.width, self.slopes or (None,) * len(self.codes)
        for codes, size, slope in zip(self.codes, self.n_levels, slopes, strict=True):
            span = slice(start, start := start + size)
            yield Factor(np.ascontiguousarray(codes, np.int32), size, slope, span)

    @property
    def dense(self) -> Floats:
        """A copy of [1, numeric columns - shift]."""
        return self.numbers.dense(self._shift)

    @property
    def has_classes(self) -> bool:
        return self.target.dtype.kind == "i"

    @property
    def classes(self) -> Ints:
        """Each row's class. A regression counts as having one."""
        if not self.has_classes:
            return np.zeros(len(self), np.int64)
        return np.ascontiguousarray(self.target, np.int64)

    @property
    def piece(self) -> Ints:
        return self.row_id >> RANK_BITS

    @property
    def rank(self) -> Ints:
        return self.row_id & ((1 << RANK_BITS) - 1)

    def times(self, coefficients: Floats) -> Floats:
        """XB: (columns, k) to (n, k)."""
        product = self.numbers.times(self._shift, coefficients[: self.numbers.width])
        return self._with_effects(product, coefficients)

    def times_repeatably(self, coefficients: Floats) -> Floats:
        """XB summed column by column. BLAS rounds a row according to its place in the block."""
        vectors = coefficients[: self.numbers.width].T
        product = np.column_stack([self.numbers.times_vector(self._shift, b) for b in vectors])
        return self._with_effects(product, coefficients)

    def transpose_times(self, values: Floats) -> Floats:
        """X'V: (n, k) to (columns, k)."""
        values = self._by_row(values)
        product = self.numbers.transpose_times(self._shift, values)
        return np.concatenate([product, *(factor.sums(values) for factor in self.factors)])

    def cross_products(self, diagonal: Floats, always_diagonal: bool = False) -> CrossProducts:
        """X'DX. Levels are left out if their products would be too large to hold.

        always_diagonal: keep their part of the diagonal even then.
        """
        diagonal = self._by_row(diagonal)
        dense = self.numbers.gram(self._shift, diagonal)
        return self._with_level_products(dense, diagonal, always_diagonal)

    def both_products(self, diagonal: Floats, values: Floats) -> tuple[CrossProducts, Floats]:
        """X'DX with all its diagonal, and X'V for V of (n, 1), from one reading of the numbers."""
        diagonal, values = self._by_row(diagonal), self._by_row(values)
        dense, product = self.numbers.gram_and_product(self._shift, diagonal, values[:, 0])
        groups = self._crossed()
        products = self._with_level_products(dense, diagonal, always_diagonal=True, groups=groups)
        sums = (x for each in groups for x in each.by_level(each.cell.sums(values)))
        return products, np.concatenate([product[:, None], *sums])

    def by_group(self, codes: Codes, n_groups: int, diagonal: Floats) -> Floats:
        """Z'DX, where Z is the indicators of `codes`: (groups, columns)."""
        diagonal, groups = self._by_row(diagonal), Factor(codes, n_groups)
        table = self.numbers.by_level(self._shift, codes, n_groups, diagonal)
        pairs = [groups.pair_sums(factor, diagonal) for factor in self.factors]
        return np.hstack([table, *pairs]) if pairs else table

    def pair_grams(self, diagonal: Floats, scales: Floats) -> Floats:
        """`Columns.pair_grams`, which leaves the levels out."""
        return self.numbers.pair_grams(self._shift, self._by_row(diagonal), scales)

    def take(self, rows: Ints | slice) -> Self:
        return replace(
            self,
            numbers=self.numbers.take(rows),
            codes=tuple(codes[rows] for codes in self.codes),
            target=self.target[rows],
            weight=self.weight[rows],
            row_id=self.row_id[rows],
            offset=None if self.offset is None else self.offset[rows],
            slopes=tuple(None if slope is None else slope[rows] for slope in self.slopes),
            clusters=tuple(keys[rows] for keys in self.clusters),
            groups=tuple(keys[:, rows] for keys in self.groups),
        )

    def split(self, parts: Ints, n_parts: int) -> list[Self]:
        """The rows of each part, in order."""
        if n_parts == 1:
            return [self]
        order = np.argsort(parts.astype(np.min_scalar_type(n_parts)), kind="stable")
        others = replace(self, numbers=Columns((), len(self))).take(order)
        ordered = replace(others, numbers=self.numbers.reordered(order))
        edges = np.bincount(parts, minlength=n_parts).cumsum().tolist()
        return [ordered.take(slice(*rows)) for rows in pairwise([0, *edges])]

    def without_features(self) -> Self:
        numbers = Columns.of([], len(self))
        return replace(self, numbers=numbers, shift=np.empty(0), codes=(), n_levels=(), slopes=())

    def shifted_to(self, shift: Floats) -> Self:
        return replace(self, shift=shift)

    def relabelled(self, change: Relabelling) -> Self:
        return replace(
            self,
            codes=tuple(map(recode, self.codes, change.levels)),
            n_levels=tuple(map(len, change.levels)),
            target=recode(self.target, change.classes) if self.has_classes else self.target,
        )

    def distinct(self, most: int) -> Self | None:
        """One of each set of equal rows, with the weight of them all; or None if over `most`."""
        columns = *self.numbers.arrays, *self.codes, self.target, self.offset, *self.slopes
        keys = Columns.of([each for each in columns if each is not None], len(self))
        groups = keys.groups(floats(self.weight), most)
        return groups and replace(self.take(groups[0]), weight=groups[1])

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """All the rows, with the last block's shift and numbers of levels."""

        def each_column(tuples: Iterator[tuple]) -> tuple:
            return tuple(map(_concatenated, zip(*tuples, strict=True)))

        numbers = each_column(block.numbers.arrays for block in blocks)
        return cls(
            Columns(numbers, sum(map(len, blocks))),
            blocks[-1].shift,
            each_column(block.codes for block in blocks),
            blocks[-1].n_levels,
            *each_column((b.target, b.weight, b.row_id, b.offset) for b in blocks),
            each_column(block.slopes for block in blocks),  # type: ignore[call-arg]
            each_column(block.clusters for block in blocks),
            each_column(block.groups for block in blocks),
        )

    @property
    def _shift(self) -> Floats:
        return floats(self.shift).reshape(self.numbers.width - 1)

    def _by_row(self, values: Floats) -> Floats:
        # The kernels check no index.
        if len(values) != len(self):
            raise ValueError(f"There are {len(values)} values for {len(self)} rows.")
        return floats(values)

    def _crossed(self) -> list[Crossed]:
        return crossed(list(self.factors), self.numbers.width)

    def _with_level_products(
        self, dense: Floats, diagonal: Floats, always_diagonal: bool, groups: Sequence[Crossed] = ()
    ) -> CrossProducts:
        """groups: from `_crossed`, if the caller has them already."""
        if HessianForm.of(self.n_levels, len(dense)) is not HessianForm.PRODUCTS:
            factors, groups = list(self.factors), groups or self._crossed()
            return with_levels(dense, self.numbers, self._shift, factors, groups, diagonal)
        wanted = self.factors if always_diagonal else ()
        return CrossProducts(dense, squares=tuple(each.squares(diagonal) for each in wanted))

    def _with_effects(self, product: Floats, coefficients: Floats) -> Floats:
        if len(coefficients) != self.n_columns:
            raise ValueError(f"There are {len(coefficients)} values for {self.n_columns} columns.")
        for factor in self.factors:
            effects = floats(coefficients[factor.span])
            if factor.slope is None:
                code_kernels().add_effects(factor.codes, effects, product)
            else:
                product += factor.scaled(effects.take(factor.codes, axis=0))
        return product


def _concatenated(parts: Sequence[np.ndarray]) -> np.ndarray | None:
    return None if parts[0] is None else np.concatenate(parts, axis=-1)
