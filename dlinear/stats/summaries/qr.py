"""Blockwise QR, for least squares that the Gram matrix cannot resolve."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compensated import exact_gradient, exact_residuals, exact_sum

# Householder QR is bound by memory, so it runs on strips that stay in the cache.
_STRIP_CELLS = 65_536


@dataclass(frozen=True)
class QRFactor:
    """The R factor of sqrt(W) [XM, r], with r = y - Xb, and X'W times the same columns beside it.

    M takes out of each numeric column what the intercept and the levels explain, so levels stay
    codes. Factoring the residual of a first solution b, and not y, refines that solution.

    gradient: (2, columns), whose rows add up to X'Wr, for unshifted X, in twice the precision.
    """

    factor: Floats
    products: Floats
    gradient: Floats

    @classmethod
    def of(cls, block: Block, shift: Floats, mixing: Floats, solution: Floats) -> Self:
        """`solution` is in the data's own units; `mixing` applies after `shift`."""
        residual, correction = exact_residuals(block, solution)
        gradient = exact_gradient(block, residual, correction)
        block = block.shifted_to(shift)
        columns = np.column_stack([block.times(mixing), residual])
        products = block.transpose_times(block.weight[:, None] * columns)
        columns *= np.sqrt(block.weight)[:, None]
        width = columns.shape[1]
        step = max(_STRIP_CELLS // width, 4 * width)
        factor = np.zeros((width, width))
        for start in range(0, len(columns), step):
            factor = stack_triangles(factor, columns[start : start + step])
        return cls(factor, products, gradient)

    def merge(self, other: Self) -> Self:
        return type(self)(
            stack_triangles(self.factor, other.factor),
            self.products + other.products,
            exact_sum(self.gradient, other.gradient),
        )


def stack_triangles(top: Floats, bottom: Floats) -> Floats:
    """The R factor of one set of rows on top of another."""
    return triangle_of(np.vstack([bottom, top]))


def triangle_of(rows: Floats) -> Floats:
    return np.asarray(np.linalg.qr(rows, mode="r"))
