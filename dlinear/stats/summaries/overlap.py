"""What the test for separation needs: the rows in which the classes may overlap."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow, Matrices

# These bound the linear program that the rows go into, and the room that they take.
_MOST_ROWS, _MOST_CELLS = 5000, 2**22


@dataclass(frozen=True)
class Overlap:
    """doubt: the unweighted cross-products of the rows that are not predicted with certainty.
    rows, contrasts, slack: the least certain of the other rows, as `Family.recession` gives them.
    """

    doubt: Matrices
    rows: Block
    contrasts: Floats
    slack: Floats

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        certain: float,
    ) -> Self:
        residual = ByRow.of(block, family, coefficients, with_curvature=False).residual
        doubt, rows, contrasts, slack = family.recession(block.target, residual, certain)
        kept = _least_certain(block, slack)
        doubtful = Matrices.of(block, np.ones(len(block)), doubt)
        return cls(doubtful, block.take(rows[kept]), contrasts[kept], slack[kept])

    def merge(self, other: Self) -> Self:
        rows, slack = Block.stacked([self.rows, other.rows]), np.append(self.slack, other.slack)
        kept = _least_certain(rows, slack)
        contrasts = np.vstack([self.contrasts, other.contrasts])[kept]
        return type(self)(self.doubt.merge(other.doubt), rows.take(kept), contrasts, slack[kept])


def _least_certain(block: Block, slack: Floats) -> Ints:
    most = min(_MOST_ROWS, _MOST_CELLS // (1 + len(block.shift)))
    return np.argsort(-slack, kind="stable")[:most]
