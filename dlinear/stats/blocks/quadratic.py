"""The diagonal of XVX', which gives the variances of predictions and the leverages of rows."""

from itertools import combinations

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.part import BlockPart

# A variance is not reported if rounding may be over this share of it.
MOST_ROUNDING = 1e-2


def quadratic_forms(block: Block, matrix: Floats) -> Floats:
    """x'Vx for each row x and a symmetric V, at a cost that does not grow with the levels."""
    dense, (numeric, *spans) = block.dense, block.spans
    factors = list(zip(block.factors, spans, strict=False))
    product = (matrix[numeric, numeric] @ dense.T).T  # column-major, as `dense` is
    forms, ones = np.zeros(len(block)), np.ones(len(block))
    for factor, span in factors:
        product += factor.times(2 * matrix[span, numeric])
        forms += factor.scaled(ones) ** 2 * matrix.diagonal()[span].take(factor.codes)
    for (a, rows), (b, columns) in combinations(factors, 2):
        forms += 2 * a.scaled(b.scaled(matrix[rows, columns][a.codes, b.codes]))
    earlier: list[tuple[BlockPart, slice]] = list(factors)
    for part, span in zip(block.sparse, spans[len(factors) :], strict=True):
        product += part.times(2 * matrix[span, numeric])
        forms += part.forms(matrix[span, span], part)
        for other, columns in earlier:
            forms += 2 * part.forms(matrix[span, columns], other)
        earlier.append((part, span))
    return forms + np.einsum("ij,ij->i", product, dense)


def rounding_in_forms(rows: Floats, matrix: Floats) -> Floats:
    """About how far off x'Vx may be for each row x, which may have only the first columns.

    Its terms cancel where columns are nearly dependent.
    """
    errors = np.sqrt(np.abs(matrix.diagonal()[: rows.shape[1]]))
    return np.finfo(float).eps * (np.abs(rows) @ errors) ** 2
