"""An exact gradient beside a rough Hessian, for a wide design whose Hessian only preconditions."""

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance, rebalanced
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.dense import DenseColumns
from dlinear.stats.blocks.products import CrossProducts
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow, Derivatives, Matrices

# With fewer rows of a block, chance alone would often make a column look like a rare flag.
_LEAST_ROWS = 128


def rough_gram(numbers: DenseColumns, diagonal: Floats, thinning: float) -> Floats:
    """About P'DP, from one row in `thinning`. Those are drawn evenly, in proportion to D."""
    if thinning <= 1 or not (total := diagonal.sum()) > 0:
        return numbers.gram(diagonal)
    unit = total / max(np.ceil(len(diagonal) / thinning), _LEAST_ROWS)
    copies = np.diff(np.rint(diagonal.cumsum() / unit), prepend=0.0)
    rows = np.flatnonzero(copies)
    gram, squares = numbers.take(rows).gram(unit * copies[rows]), numbers.squares(diagonal)
    # A rare flag may be set in none of those rows.
    np.fill_diagonal(gram, np.where(gram.diagonal() < squares / 2, squares, gram.diagonal()))
    return gram


def rough_derivatives(
    block: Block, family: Family, coefficients: Floats, balance: Balance | None, thinning: float
) -> Derivatives:
    """For one predictor. Of the other parts, the Hessian has only the diagonal."""
    block, copies = rebalanced(block, balance)
    rows, weight = ByRow.of(block, family, coefficients, with_curvature=True), block.weight * copies
    (curvature,) = rows.curvature or ()
    squares = tuple(part.squares(weight * curvature) for part in block.parts[1:])
    products = CrossProducts(
        rough_gram(block.numbers, weight * curvature, thinning), squares=squares
    )
    sums = Derivatives.of_rows(block, weight, rows._replace(curvature=None))
    return Derivatives(sums.weight, sums.loss, sums.gradient, Matrices((products,)))
