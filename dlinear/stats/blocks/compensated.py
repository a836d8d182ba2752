"""Residuals and gradients in twice float64's precision, for refining least squares.

A value is held as two floats that add up to it (Ogita, Rump and Oishi, "Accurate sum and dot
product", 2005). X is taken unshifted here, since shifting it would round it.
"""

from collections.abc import Iterator

import numpy as np

from dlinear.stats.arrays import Codes, Floats, floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.compiled import compensated_kernels


def exact_residuals(block: Block, coefficients: Floats) -> tuple[Floats, Floats]:
    """y - offset - Xb, rounded to float64, and what that rounding took off."""
    high, low = block.target.astype(float), np.zeros(len(block))
    if block.offset is not None:
        high, low = exact_sum(np.array([high, low]), np.array([-block.offset, low]))
    for values, codes, span in _runs(block):
        compensated_kernels().subtract_products(
            values, codes, floats(coefficients[span]), high, low
        )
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
    for factor, span in zip(block.factors, block.spans[1:], strict=True):
        yield factor.scaled(ones), factor.codes, span
