"""A block of rows, which gives the products XB, X'V and X'DX of its design matrix."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Self, cast

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats, narrowed
from dlinear.stats.blocks.coded import CodedColumns, Crossed, crossed, is_one_hot
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.part import BlockPart
from dlinear.stats.blocks.products import CrossProducts, HessianForm
from dlinear.stats.blocks.relabelling import Relabelling, recode
from dlinear.stats.blocks.sparse import SparseColumns

# A row's id is its piece, shifted by this many bits, plus its rank in its class in that piece.
RANK_BITS = 36
_MANY_SUMS = 4_000


@dataclass(frozen=True)
class Block:
    """Rows of the design matrix X, which is its `parts` side by side and is never built.

    parts: first the `DenseColumns`, which hold the intercept and the numeric columns, then
        the `CodedColumns` of each factor, and last any `SparseColumns`.
    target: (n,), floats, or the integer codes of classes.
    offset: (n,), which callers add to the linear predictor.
    clusters: for each way of clustering, (n,), the key of each row's cluster.
    effect_keys: for each absorbed effect, (columns that it combines, n), their keys.
    """

    parts: tuple[BlockPart, ...]
    target: np.ndarray
    weight: Floats
    row_id: Ints
    offset: Floats | None = None
    clusters: tuple[Ints, ...] = ()
    effect_keys: tuple[Ints, ...] = ()

    def __len__(self) -> int:
        return len(self.row_id)

    @property
    def numbers(self) -> DenseColumns:
        return cast("DenseColumns", self.parts[0])

    @property
    def shift(self) -> Floats:
        return self.numbers.shift

    @property
    def factors(self) -> tuple[CodedColumns, ...]:
        return tuple([part for part in self.parts if isinstance(part, CodedColumns)])

    @property
    def sparse(self) -> tuple[SparseColumns, ...]:
        return tuple([part for part in self.parts if isinstance(part, SparseColumns)])

    @property
    def codes(self) -> tuple[Codes, ...]:
        return tuple([factor.codes for factor in self.factors])

    @property
    def n_levels(self) -> tuple[int, ...]:
        """The width of each part after the first."""
        return tuple([part.width for part in self.parts[1:]])

    @property
    def n_columns(self) -> int:
        return sum([part.width for part in self.parts])

    @property
    def spans(self) -> list[slice]:
        """Each part's columns in X."""
        end = 0
        return [slice(end, end := end + part.width) for part in self.parts]

    @property
    def dense(self) -> Floats:
        """A copy of the first part, as a matrix."""
        return self.numbers.to_matrix()

    @property
    def has_classes(self) -> bool:
        return self.target.dtype.kind == "i"

    @property
    def classes(self) -> Ints:
        """Each row's class. A regression counts as having one."""
        if not self.has_classes:
            return np.zeros(len(self), np.int64)
        return np.ascontiguousarray(self.target, np.int64)

    def table_ranks(self, first_ranks: Ints) -> Ints:
        """Each row's rank in its class in the whole table. first_ranks: (pieces, classes)."""
        ids, table = np.ascontiguousarray(self.row_id), np.ascontiguousarray(first_ranks)
        if ids.max(initial=0) >> RANK_BITS >= len(table):  # the kernels check no index
            raise ValueError(f"There are ranks for only {len(table)} pieces.")
        ranks = np.empty(len(self), np.int64)
        code_kernels().fill_table_ranks(ids, self.classes, table, RANK_BITS, ranks)
        return ranks

    def times(self, coefficients: Floats) -> Floats:
        """XB: (columns, k) to (n, k)."""
        first, *others = self._by_part(coefficients)
        return self._plus_others(self.parts[0].times(first), others)

    def times_repeatably(self, coefficients: Floats) -> Floats:
        """XB summed column by column. BLAS rounds a row according to its place in the block.

        For many classes and columns BLAS is used all the same, being several times as fast.
        """
        if coefficients.shape[1] > 2 and coefficients.shape[1] * self.numbers.width > _MANY_SUMS:
            return self.times(coefficients)
        first, *others = self._by_part(coefficients)
        product = np.column_stack([self.numbers.times_vector(vector) for vector in first.T])
        return self._plus_others(product, others)

    def transpose_times(self, values: Floats) -> Floats:
        """X'V: (n, k) to (columns, k)."""
        values = self._by_row(values)
        return np.concatenate([part.transpose_times(values) for part in self.parts])

    def cross_products(self, diagonal: Floats, always_diagonal: bool = False) -> CrossProducts:
        """X'DX. It is only that of the first part if the others' would be too large to hold.

        always_diagonal: keep the others' entries on the diagonal even then.
        """
        diagonal = self._by_row(diagonal)
        dense = self.parts[0].gram(diagonal)
        return self._completed(dense, self._crossed(), diagonal, always_diagonal)

    def both_products(self, diagonal: Floats, values: Floats) -> tuple[CrossProducts, Floats]:
        """X'DX with all its diagonal, and X'V for V of (n, 1), from one reading of the numbers."""
        diagonal, values = self._by_row(diagonal), self._by_row(values)
        dense, product = self.numbers.gram_and_product(diagonal, values[:, 0])
        others = list(self._crossed())
        products = self._completed(dense, others, diagonal, always_diagonal=True)
        sums = (x for each in others for x in each.by_part(each.cells.transpose_times(values)))
        return products, np.concatenate([product[:, None], *sums])

    def by_level(self, codes: Codes, n_levels: int, diagonal: Floats) -> Floats:
        """Z'DX, where Z is the indicators of `codes`: (levels, columns)."""
        diagonal, factor = self._by_row(diagonal), CodedColumns(codes, n_levels)
        tables = [factor.cross(part, diagonal) for part in self.parts]
        return np.hstack(tables) if len(tables) > 1 else tables[0]

    def pair_grams(self, diagonal: Floats, scales: Floats) -> Floats:
        """`DenseColumns.pair_grams`, which leaves the other parts out."""
        return self.numbers.pair_grams(self._by_row(diagonal), scales)

    def take(self, rows: Ints | slice) -> Self:
        return self._at(rows, [part.take(rows) for part in self.parts])

    def reordered(self, order: Ints) -> Self:
        """As `take`, for an order that has each row once."""
        return self._at(order, [part.reordered(order) for part in self.parts])

    def split(self, subsets: Ints, n_subsets: int) -> list[Self]:
        """The rows of each subset, in order. subsets: (n,), the number of each row's."""
        if n_subsets == 1:
            return [self]
        order = np.argsort(subsets.astype(np.min_scalar_type(n_subsets)), kind="stable")
        ordered = self.reordered(order)
        edges = np.bincount(subsets, minlength=n_subsets).cumsum().tolist()
        return [ordered.take(slice(*rows)) for rows in pairwise([0, *edges])]

    def with_parts(self, *parts: BlockPart) -> Self:
        return type(self)(
            parts,
            self.target,
            self.weight,
            self.row_id,
            self.offset,
            self.clusters,
            self.effect_keys,
        )

    def with_numbers(self, numbers: DenseColumns) -> Self:
        return self.with_parts(numbers, *self.parts[1:])

    def without_features(self) -> Self:
        return self.with_parts(DenseColumns.of([], len(self)))

    def shifted_to(self, shift: Floats) -> Self:
        return self.with_numbers(self.numbers.shifted_to(shift))

    def relabelled(self, change: Relabelling) -> Self:
        first, *others = self.parts
        others = [part.relabelled(old) for part, old in zip(others, change.levels, strict=True)]
        target = recode(self.target, change.classes) if self.has_classes else self.target
        return replace(self, parts=(first, *others), target=target)

    def distinct(self, most: int) -> Self | None:
        """One of each set of equal rows, with the weight of them all; or None if over `most`."""
        if self.sparse:
            return None
        slopes = (factor.slope for factor in self.factors)
        columns = *self.numbers.arrays, *self.codes, self.target, self.offset, *slopes
        keys = DenseColumns.of([each for each in columns if each is not None], len(self))
        found = keys.distinct_rows(floats(self.weight), most)
        return found and replace(self.take(found[0]), weight=found[1])

    @classmethod
    def stacked(cls, blocks: Sequence[Self]) -> Self:
        """All the rows, with the last block's shift and numbers of levels."""

        def joined(arrays: Iterable[Sequence[np.ndarray]]) -> tuple[np.ndarray, ...]:
            return tuple(np.concatenate(each, axis=-1) for each in zip(*arrays, strict=True))

        by_position = zip(*(block.parts for block in blocks), strict=True)
        target, weight, row_id = joined((b.target, b.weight, b.row_id) for b in blocks)
        offsets = [block.offset for block in blocks if block.offset is not None]
        return cls(
            tuple(parts[0].stacked(parts) for parts in by_position),
            target,
            weight,
            row_id,
            np.concatenate(offsets) if offsets else None,
            joined(block.clusters for block in blocks),
            joined(block.effect_keys for block in blocks),
        )

    def _at(self, rows: Ints | slice, parts: Sequence[BlockPart]) -> Self:
        return type(self)(
            tuple(parts),
            self.target[rows],
            self.weight[rows],
            self.row_id[rows],
            None if self.offset is None else self.offset[rows],
            tuple([keys[rows] for keys in self.clusters]),
            tuple([keys[:, rows] for keys in self.effect_keys]),
        )

    def _by_row(self, values: Floats) -> Floats:
        # The kernels check no index.
        if len(values) != len(self):
            raise ValueError(f"There are {len(values)} values for {len(self)} rows.")
        return floats(values)

    def _by_part(self, coefficients: Floats) -> list[Floats]:
        spans = self.spans
        if len(coefficients) != spans[-1].stop:
            raise ValueError(f"There are {len(coefficients)} values for {self.n_columns} columns.")
        return list(map(floats(coefficients).__getitem__, spans))

    def _plus_others(self, product: Floats, coefficients: Sequence[Floats]) -> Floats:
        for part, own in zip(self.parts[1:], coefficients, strict=True):
            part.add_times(own, product)
        return product

    def _crossed(self) -> Iterator[Crossed]:
        return crossed(self.parts[1:], len(self), self.parts[0].width)

    def _completed(
        self, dense: Floats, others: Iterable[Crossed], diagonal: Floats, always_diagonal: bool
    ) -> CrossProducts:
        """X'DX, given that of the first part."""
        first, *parts = self.parts
        form = HessianForm.of(self.n_levels, len(dense), has_sparse=bool(self.sparse))
        if not parts or form is HessianForm.PRODUCTS:
            wanted = parts if always_diagonal else ()
            return CrossProducts(dense, squares=tuple(part.squares(diagonal) for part in wanted))
        by_level, pairs = [], {}
        for each in others:
            by_cell = each.cells.cross(first, diagonal)
            by_level += each.by_part(by_cell)
            for (a, one), (b, another) in combinations(each.margins.items(), 2):
                pairs[a, b] = one.cross(another, floats(by_cell[:, 0]))
        return CrossProducts(
            dense,
            tuple(by_level),
            # An indicator's product with itself is its product with the intercept.
            tuple(
                table[:, 0].copy() if is_one_hot(part) else part.gram(diagonal)
                for part, table in zip(parts, by_level, strict=True)
            ),
            tuple(
                pairs[a, b] if (a, b) in pairs else parts[a].cross(parts[b], diagonal)
                for a, b in combinations(range(len(parts)), 2)
            ),
        )


@dataclass(frozen=True)
class PackedBlock:
    """A block that waits for later passes, in as little memory as loses nothing.

    rows: with packed parts, classes in the narrowest integers, and no weights if all are 1.
    """

    rows: Block

    @classmethod
    def of(cls, block: Block) -> Self:
        return cls(
            replace(
                block,
                parts=tuple(part.packed() for part in block.parts),
                target=narrowed(block.target) if block.has_classes else block.target,
                weight=np.empty(0) if (block.weight == 1).all() else block.weight,
            )
        )

    @property
    def n_bytes(self) -> int:
        rows = self.rows
        arrays = rows.target, rows.weight, rows.row_id, rows.offset, *rows.clusters
        n_bytes = sum(each.nbytes for each in (*arrays, *rows.effect_keys) if each is not None)
        return n_bytes + sum(part.n_bytes for part in rows.parts)

    def unpacked(self) -> Block:
        rows = self.rows
        return replace(
            rows,
            parts=tuple(part.unpacked() for part in rows.parts),
            target=rows.classes if rows.has_classes else rows.target,
            weight=rows.weight if len(rows.weight) else np.ones(len(rows)),
        )
