"""Each file's least and greatest value of a column, as far as a table's log can be relied on."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Bounds = tuple[pa.Array, pa.Array]

# Spark's legacy calendar gives earlier days and times another meaning than the log may have.
_FIRST_CERTAIN_DAY = datetime.date(1900, 1, 2)
_ORDERED = (
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_decimal,
    pa.types.is_floating,
    pa.types.is_integer,
    pa.types.is_large_string,
    pa.types.is_string,
    pa.types.is_timestamp,
)


def has_bounds(dtype: pa.DataType) -> bool:
    """Whether every writer orders its values as Arrow does."""
    return any(test(dtype) for test in _ORDERED)


def reliable(least: pa.Array, greatest: pa.Array) -> Bounds:
    """A log's statistics, widened or made null wherever a value could lie outside them."""
    if pa.types.is_floating(least.type):
        # Writers differ in where they sort NaN, so one at either end discredits both.
        has_nan = pc.or_kleene(pc.is_nan(least), pc.is_nan(greatest)).fill_null(False)
        return _next_float32(least, -np.inf, has_nan), _next_float32(greatest, np.inf, has_nan)
    if pa.types.is_temporal(least.type):
        return since(_FIRST_CERTAIN_DAY, least), since(_FIRST_CERTAIN_DAY, greatest)
    return least, greatest


def since(day: datetime.date, values: pa.Array) -> pa.Array:
    """The dates or timestamps, with nulls for those before this day."""
    return pc.if_else(pc.less(values, pa.scalar(day).cast(values.type)), None, values)


def _next_float32(values: pa.Array, toward: float, is_unknown: pa.Array) -> pa.Array:
    """One step covers a number's way through JSON, and a float32 column that became float64."""
    with np.errstate(over="ignore"):
        narrow = values.to_numpy(zero_copy_only=False).astype(np.float32)
        stepped = np.nextafter(narrow, np.float32(toward))
    return pc.if_else(is_unknown, None, pa.array(stepped, from_pandas=True).cast(values.type))
