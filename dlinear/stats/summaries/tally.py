"""Counts of rows by class, by level and by piece."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.relabelling import Relabelling, gather


@dataclass(frozen=True)
class Tally:
    """A regression counts as having one class.

    class_weight: (classes,).
    cell_rows, cell_weight: for each categorical column, (levels, classes). The sparse parts follow
        in `cell_rows` alone, where a column counts as a level of the rows in which it is not zero.
    piece_rows: (pieces, classes), for the pieces numbered in `pieces`. A piece is there again for
        each fold, if the tallies of folds were merged.
    """

    class_weight: Floats
    cell_rows: tuple[Ints, ...]
    cell_weight: tuple[Floats, ...]
    pieces: Ints
    piece_rows: Ints

    @classmethod
    def of(cls, block: Block, n_classes: int, piece: int) -> Self:
        classes, unit = block.classes, bool((block.weight == 1).all())
        of_classes = CodedColumns(classes.astype(np.int32), n_classes)

        def by_cell(weight: Floats) -> tuple[Floats, ...]:
            plain = (CodedColumns(factor.codes, factor.width) for factor in block.factors)
            return tuple(factor.cross(of_classes, floats(weight)) for factor in plain)

        counts = by_cell(block.weight if unit else np.ones(len(block)))
        sparse = (part.counts(of_classes.codes, n_classes) for part in block.sparse)
        if n_classes in (1, 2):  # a sum is far quicker than counting
            class_rows = np.array([len(block) - (n := classes.sum()), n])[:n_classes]
        else:
            class_rows = np.bincount(classes, minlength=n_classes)
        class_weight = class_rows if unit else np.bincount(classes, block.weight, n_classes)
        return cls(
            class_weight.astype(float),
            (*(table.astype(np.int64) for table in counts), *sparse),
            counts if unit else by_cell(block.weight),
            np.array([piece]),
            class_rows[None],
        )

    @property
    def class_rows(self) -> Ints:
        return self.piece_rows.sum(axis=0)

    @property
    def n_rows(self) -> int:
        return int(self.piece_rows.sum())

    @property
    def is_weighted(self) -> bool:
        return not np.array_equal(self.class_weight, self.class_rows)

    def first_ranks(self) -> Ints:
        """(pieces, classes): how many rows of each class come before each piece."""
        rows = np.zeros((self.pieces.max() + 1, self.piece_rows.shape[1]), dtype=np.int64)
        np.add.at(rows, self.pieces, self.piece_rows)
        return np.cumsum(rows, axis=0) - rows

    def merge(self, other: Self) -> Self:
        # Summaries merge in order, so only the last piece of one can be the first of the other.
        seam = int(self.pieces[-1] == other.pieces[0])
        pieces = np.append(self.pieces, other.pieces[seam:])
        piece_rows = np.concatenate([self.piece_rows, other.piece_rows[seam:]])
        piece_rows[len(self.pieces) - 1] += seam * other.piece_rows[0]
        return type(self)(
            self.class_weight + other.class_weight,
            tuple(a + b for a, b in zip(self.cell_rows, other.cell_rows, strict=True)),
            tuple(a + b for a, b in zip(self.cell_weight, other.cell_weight, strict=True)),
            pieces,
            piece_rows,
        )

    def relabelled(self, change: Relabelling) -> Self:
        def cells(tables: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
            return tuple(
                gather(gather(table, levels), change.classes, 1)
                for table, levels in zip(tables, change.levels, strict=False)
            )

        return type(self)(
            gather(self.class_weight, change.classes),
            cells(self.cell_rows),
            cells(self.cell_weight),
            self.pieces,
            gather(self.piece_rows, change.classes, 1),
        )


class SideTally(Tally):
    """Has three sides in the place of classes: a target is at the lower edge of its family's range,
    inside the range, or at the upper edge."""

    @classmethod
    def of_sides(cls, block: Block, sides: np.ndarray, piece: int) -> Self:
        """sides: -1, 0 or 1 for each row."""
        return cls.of(replace(block, target=1 + sides.astype(np.int64)), 3, piece)

    def relabelled(self, change: Relabelling) -> Self:
        return super().relabelled(replace(change, classes=np.arange(3)))
