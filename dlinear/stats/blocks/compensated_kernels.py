"""The compensated sums of `summaries.qr`, which must not be reordered."""

from typing import Any

from numba import float64, int32
from numba.extending import intrinsic

from dlinear.stats.arrays import Codes, Floats
from dlinear.stats.blocks.compiling import kernel, read

_VECTOR, _OUT = read(float64), float64[::1]


@intrinsic
def _fused_multiply_add(_context: Any, a: Any, b: Any, c: Any) -> Any:
    return float64(a, b, c), lambda _, builder, __, arguments: builder.fma(*arguments)


@kernel(float64, float64)
def two_sum(a: float, b: float) -> tuple[float, float]:
    """a + b, and its rounding error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@kernel(float64, float64)
def _two_product(a: float, b: float) -> tuple[float, float]:
    """a * b, and its rounding error."""
    product = a * b
    return product, _fused_multiply_add(a, b, -product)


@kernel(_VECTOR, read(int32), _VECTOR, _OUT, _OUT)
def subtract_products(x: Floats, codes: Codes, b: Floats, high: Floats, low: Floats) -> None:
    """high + low -= x * b[codes]."""
    for row in range(len(x)):
        product, product_error = _two_product(x[row], b[codes[row]])
        high[row], sum_error = two_sum(high[row], -product)
        low[row] += sum_error - product_error


@kernel(_VECTOR, read(int32), _VECTOR, _VECTOR, _VECTOR, _OUT, _OUT)
def add_products(
    x: Floats, codes: Codes, w: Floats, r_high: Floats, r_low: Floats, high: Floats, low: Floats
) -> None:
    """(high + low)[codes] += x * w * (r_high + r_low)."""
    for row in range(len(x)):
        weighted, weighted_error = _two_product(w[row], r_high[row])
        product, product_error = _two_product(x[row], weighted)
        code = codes[row]
        high[code], sum_error = two_sum(high[code], product)
        low[code] += sum_error + product_error + x[row] * (weighted_error + w[row] * r_low[row])
