"""What stands in for the Hessian of three or more classes, where that is too large to hold.

Its block for one class is X' W diag(d) X, with d = p (1 - p) for that class's probability p.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow, Derivatives
from dlinear.stats.summaries.merging import Additive
from dlinear.stats.summaries.rough import rough_gram

# A row is in doubt about a class if d is above this. Near the optimum, that is true of few classes.
_IN_DOUBT = 0.02


@dataclass(frozen=True)
class ClassCurvature(Additive):
    """For q dense columns, of which the first is the intercept's.

    moments: (q, classes), the first row of each class's block.
    scatter: (q, q), the sum of the blocks.
    squares: (levels, classes), the blocks' diagonals on the other columns.
    triangles: (classes, q (q + 1) / 2), the blocks of only the rows in doubt, if they were asked
        for. They are upper triangles in float32, of columns that are divided by their `spread`.
    """

    moments: Floats
    scatter: Floats
    squares: Floats
    triangles: Floats | None

    @classmethod
    def of(cls, block: Block, curvature: Floats, thinning: float, spread: Floats | None) -> Self:
        """curvature: (n, classes), d. thinning: of the rows of the `scatter`."""
        weighted, numbers = curvature * block.weight[:, None], block.numbers
        squares = [
            *(factor.transpose_times(factor.scaled(weighted)) for factor in block.factors),
            *(part.squares(weighted) for part in block.sparse),
        ]
        return cls(
            numbers.transpose_times(weighted),
            rough_gram(numbers, weighted.sum(axis=1), thinning),
            np.concatenate([weighted[:0], *squares]),
            None if spread is None else _triangles(block.dense, curvature, weighted, spread),
        )


def _triangles(dense: Floats, curvature: Floats, weighted: Floats, spread: Floats) -> Floats:
    dense /= spread
    rows, is_upper = np.array(dense, np.float32, order="C"), np.tri(len(spread), dtype=bool).T
    triangles = np.empty((curvature.shape[1], np.count_nonzero(is_upper)), np.float32)
    for k, is_in_doubt in enumerate(curvature.T > _IN_DOUBT):
        own = rows[is_in_doubt] * np.sqrt(weighted[is_in_doubt, k, None], dtype=np.float32)
        triangles[k] = (own.T @ own)[is_upper]
    return triangles


@dataclass(frozen=True)
class ClassDerivatives(Additive):
    derivatives: Derivatives
    curvature: ClassCurvature

    @classmethod
    def of(
        cls,
        block: Block,
        family: Family,
        coefficients: Floats,
        balance: Balance | None,
        thinning: float = 1.0,
        spread: Floats | None = None,
    ) -> Self:
        """spread: (q,), if the `triangles` are wanted."""
        block, copies = rebalanced(block, balance)
        block = replace(block, weight=block.weight * copies)
        rows = ByRow.of(block, family, coefficients, with_curvature=False)
        curvature = np.abs(rows.residual)  # p, or 1 - p for the row's own class
        curvature *= np.maximum(1 - curvature, 0.0)
        sums = Derivatives.of_rows(block, block.weight, rows)
        return cls(sums, ClassCurvature.of(block, curvature, thinning, spread))
