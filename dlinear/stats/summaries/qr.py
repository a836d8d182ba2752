"""Blockwise QR, for least squares that the Gram matrix cannot resolve.

Residuals and gradients are summed in twice float64's precision: a value is held as two floats that
add up to it (Ogita, Rump and Oishi, "Accurate sum and dot product", 2005). For those, X is taken
unshifted, since shifting it would round it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import compensated_kernels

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


def exact_residuals(block: Block, coefficients: Floats) -> tuple[Floats, Floats]:
    """y - offset - Xb, rounded to float64, and what that rounding took off."""
    coefficients = floats(coefficients)
    high, low = block.target.astype(float), np.zeros(len(block))
    if block.offset is not None:
        high, low = exact_sum(np.array([high, low]), np.array([-block.offset, low]))
    for values, codes, span in _runs(block):
        compensated_kernels().subtract_products(values, codes, coefficients[span], high, low)
    rounded = high + low
    return rounded, low - (rounded - high)


def exact_gradient(block: Block, high: Floats, low: Floats) -> Floats:
    """X'W(high + low), as (2, columns)."""
    sums, weight = np.zeros((2, block.n_columns)), floats(block.weight)
    for values, codes, span in _runs(block):
        compensated_kernels().add_products(
            values, codes, weight, high, low, sums[0, span], sums[1, span]
        )
    return sums


def exact_sum(a: Floats, b: Floats) -> Floats:
    """Of two values that are each (2, ...)."""
    high, error = compensated_kernels().two_sum.py_func(a[0], b[0])
    return np.array([high, error + a[1] + b[1]])


def _runs(block: Block) -> Iterator[tuple[Floats, Codes, slice]]:
    """X by runs of columns, in each of which row i has values[i] in column codes[i]."""
    ones, first = np.ones(len(block)), np.zeros(len(block), np.int32)
    for column, values in enumerate([ones, *block.numbers.arrays]):
        yield floats(values), first, slice(column, column + 1)
    by_part = [*([factor] for factor in block.factors), *(s.as_factors() for s in block.sparse)]
    for factors, span in zip(by_part, block.spans[1:], strict=True):
        yield from ((factor.scaled(ones), factor.codes, span) for factor in factors)
