"""The kinds of values that dlinear tells apart, whatever their Arrow types."""

import re
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_FLOAT_DIGITS = 15


class Kind(StrEnum):
    NUMBER = "numbers"
    TEXT = "text"
    EMPTY = "only nulls"
    TIME = "dates or times"
    NESTED = "nested values"


def kind_of(dtype: pa.DataType) -> Kind:
    dtype = value_type(dtype)
    if types.is_floating(dtype) or types.is_integer(dtype):
        return Kind.NUMBER
    if types.is_null(dtype):
        return Kind.EMPTY
    if isinstance(dtype, pa.BaseExtensionType):
        return Kind.NESTED
    if types.is_temporal(dtype):
        return Kind.TIME
    if types.is_nested(dtype):
        return Kind.NESTED
    return Kind.NUMBER if types.is_boolean(dtype) or types.is_decimal(dtype) else Kind.TEXT


def value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def to_float64(array: pa.Array) -> pa.Array:
    """The nearest floats. Arrow's own cast can miss those by a bit for decimals."""
    if types.is_float64(array.type):
        return array
    dtype = value_type(array.type)
    if not types.is_decimal(dtype):
        return array.cast(pa.float64(), safe=False)
    if dtype.precision > _FLOAT_DIGITS:
        return array.cast(pa.string()).cast(pa.float64())
    power = 10.0**dtype.scale
    return pc.divide(pc.round(pc.multiply(array.cast(pa.float64()), power)), power)


def zone_in(type_name: str) -> str | None:
    """The time zone in the name of an Arrow type, such as `timestamp[us, tz=UTC]`."""
    found = re.fullmatch(r"timestamp\[\w+, tz=(.+)\]", type_name)
    return found[1] if found else None
