"""BLAS's symmetric update, in place and without the GIL.

NumPy's product makes and mirrors a new matrix each time, and `scipy.linalg.blas` holds the GIL.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.compiled import kernels


def sum_of_squares(strips: Iterable[Floats], size: int) -> Floats:
    """The sum of S S' over strips S of (size, any)."""
    total, keeps = np.empty((size, size)), False
    for strip in strips:
        strip = np.ascontiguousarray(strip, float).reshape(size, -1)
        n, k = (ctypes.byref(ctypes.c_int(length)) for length in strip.shape)
        alpha, beta = (ctypes.byref(ctypes.c_double(factor)) for factor in (1, keeps))
        # Fortran sees each matrix transposed, so its lower triangle is the upper one here.
        _dsyrk()(b"L", b"T", n, k, alpha, strip.ctypes.data, k, beta, total.ctypes.data, n)
        keeps = True
    if not keeps:
        return np.zeros((size, size))
    kernels().mirror(total.T)
    return total


@cache
def _dsyrk() -> Callable[..., None]:
    from numba.extending import get_cython_function_address  # slow to import

    address = get_cython_function_address("scipy.linalg.cython_blas", "dsyrk")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)
