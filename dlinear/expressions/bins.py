"""The bins of `cut`. A label shows each edge exactly, so every value lies in the range it names."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context
from functools import lru_cache
from itertools import pairwise, product

import numpy as np
import pyarrow as pa

from dlinear.expressions.comparisons import bracket, count_below
from dlinear.expressions.kinds import LONGEST_INTEGER, Kind
from dlinear.expressions.operands import Operand
from dlinear.expressions.tree import Call, Value
from dlinear.stats.arrays import Floats

# The numbers of significant digits to try for an edge. Any float64 is exact with the last, 17.
DIGITS = range(6, 18)


def cut(call: Call, operand: Operand, *_: Operand) -> pa.Array:
    edges, labels = bins_of(call)
    if operand.kind is Kind.NUMBER:
        bins = count_below(operand, edges)
    else:
        bins = np.zeros_like(operand.floats("cut()"))  # this raises unless the column is null
    codes = pa.array(bins.astype(np.int32), mask=operand.is_missing)
    return pa.DictionaryArray.from_arrays(codes, labels, ordered=True, safe=False)


def bins_of(call: Call) -> tuple[list[float], pa.Array]:
    """The edges and the labels of a `cut`. One from an earlier model file has its own labels."""
    return _bins(tuple(call.constants))


def shortened(edges: Sequence[float], values: Floats, dtype: pa.DataType) -> list[float]:
    """Round each edge to as few digits as keep every value in the same bin.

    values: sorted, from a column of type `dtype`.
    """
    stored = np.dtype(dtype.to_pandas_dtype() if pa.types.is_floating(dtype) else float)

    def short(edge: float) -> float:
        if edge == int(edge):
            return edge
        n_below = values.searchsorted(edge, side="right")
        # A bin includes its upper edge, so an edge that equals a value can only be rounded up.
        for digits, rounding in product(DIGITS, (ROUND_HALF_EVEN, ROUND_CEILING)):
            rounded = float(Context(digits, rounding).create_decimal(repr(edge)))
            if values.searchsorted(bracket(rounded, stored).low, side="right") == n_below:
                return rounded
        return float(values[n_below - 1])  # no short number lies between this value and the next

    return sorted(set(map(short, edges)))


def labels_of(edges: Sequence[float]) -> list[str]:
    return labels_between(list(map(_in_full, edges)))


def labels_between(edges: Sequence[str]) -> list[str]:
    closed = [f"({low}, {high}]" for low, high in pairwise(["-inf", *edges])]
    return [*closed, f"({edges[-1]}, inf)"]


@lru_cache(maxsize=256)
def _bins(constants: tuple[Value, ...]) -> tuple[list[float], pa.Array]:
    edges: list[float] = [each for each in constants if not isinstance(each, str)]
    labels = [each for each in constants if isinstance(each, str)]
    return edges, pa.array(labels or labels_of(edges))


def _in_full(edge: float) -> str:
    """A large integer has all its digits, since integer columns are compared with it exactly."""
    if 1e6 <= abs(edge) < LONGEST_INTEGER and edge == int(edge):
        return str(int(edge))
    texts = (f"{edge:.{digits}g}" for digits in DIGITS)
    return next(text for text in texts if float(text) == float(edge))
