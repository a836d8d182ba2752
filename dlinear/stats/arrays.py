"""The kinds of array that the layers exchange."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.int64]
Codes: TypeAlias = NDArray[np.int32]
Bools: TypeAlias = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)


def floats(values: np.ndarray) -> Floats:
    """Contiguous float64, as the kernels take it."""
    return np.ascontiguousarray(values, float)


def narrowed(codes: np.ndarray) -> np.ndarray:
    """In the narrowest signed integers that hold them."""
    return codes.astype(np.min_scalar_type(-1 - int(codes.max(initial=0))), copy=False)


def ratio(numerator: Floats | float, denominator: Floats | float) -> Floats:
    """NaN, which stands for undefined, where the denominator is zero."""
    return np.divide(numerator, np.where(np.equal(denominator, 0), np.nan, denominator))
