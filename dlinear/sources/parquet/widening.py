"""From the type in which one file stores a column, to the type of the whole table."""

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import (
    EXACT_IN_FLOAT64,
    as_written,
    is_narrow_float,
    to_float64,
    value_type,
)


def widened(values: pa.Array, field: pa.Field, is_compared: bool, origin: str) -> pa.Array:
    """is_compared: whether they are used as levels or in comparisons, for which each must stay
    equal to what it was equal to. Text may then stay a dictionary."""
    if field.type == pa.float64():
        return _to_float64(values, field.name, origin) if is_compared else to_float64(values)
    if is_compared and value_type(values.type) != values.type:
        return values
    try:
        return values.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {field.name!r} is {values.type} in {origin}, and has a value that the table's "
            f"type, {field.type}, cannot hold ({error}). Give it one type, or leave it out."
        ) from None


def _to_float64(values: pa.Array, name: str, origin: str) -> pa.Array:
    if is_narrow_float(values.type):
        return as_written(values)
    floats = to_float64(values)
    if values.type != floats.type:
        for value in values.filter(pc.greater_equal(pc.abs(floats), float(EXACT_IN_FLOAT64))):
            raise DataError(
                f"Column {name!r} holds {value.as_py()} ({values.type}) in {origin}. Other files "
                "give it another type, in which values could be merged or split. Give it one type."
            )
    return floats
