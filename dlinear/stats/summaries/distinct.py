"""The distinct rows of a table whose rows repeat."""

from dataclasses import dataclass, replace
from typing import Self

from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import Relabelling


@dataclass(frozen=True)
class Distinct:
    """Each row has the weight of all its copies, so a sum that is linear in the weights is the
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
