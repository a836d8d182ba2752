"""The kinds of values that dlinear tells apart, whatever their Arrow types."""

import re
from decimal import Decimal
from enum import StrEnum

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dlinear.expressions.texts import UUID_TYPE

# A float64 distinguishes all decimals of this many digits, and all integers up to this size.
FLOAT_DIGITS, EXACT_IN_FLOAT64 = 15, 2**53
# An integer constant below this is kept exact. Most SQL engines' decimals end here too.
LONGEST_INTEGER = 10**38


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
    if types.is_nested(dtype) or isinstance(dtype, pa.BaseExtensionType):
        return Kind.NESTED
    if types.is_temporal(dtype):
        return Kind.TIME
    return Kind.NUMBER if types.is_boolean(dtype) or types.is_decimal(dtype) else Kind.TEXT


def level_kind(dtype: pa.DataType) -> Kind:
    """The kind of a column that is used as levels or as a key. There, a UUID counts as text."""
    return Kind.TEXT if dtype == UUID_TYPE else kind_of(dtype)


def value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if types.is_dictionary(dtype) else dtype


def to_float64(array: pa.Array) -> pa.Array:
    """The nearest float64 to each value. For decimals, Arrow's cast can be off in the last bit."""
    if types.is_float64(array.type):
        return array
    dtype = value_type(array.type)
    if not types.is_decimal(dtype):
        return array.cast(pa.float64(), safe=False)
    if dtype.precision > FLOAT_DIGITS:
        return array.cast(pa.string()).cast(pa.float64())
    power = 10.0**dtype.scale
    return pc.divide(pc.round(pc.multiply(array.cast(pa.float64()), power)), power)


def as_written(floats: pa.Array) -> pa.Array:
    """Widen floats by way of their shortest decimals, so a float32 0.1 is not 0.10000000149."""
    if types.is_float16(floats.type):
        shortest = floats.to_numpy(zero_copy_only=False).astype(str).astype(float)
        return pa.array(shortest, from_pandas=True)
    return floats.cast(pa.string()).cast(pa.float64())


def is_narrow_float(dtype: pa.DataType) -> bool:
    return types.is_float16(dtype) or types.is_float32(dtype)


def exact_number(value: float | Decimal) -> int | float:
    """A whole number exactly, and any other as its nearest float."""
    return int(value) if value == int(value) else float(value)


def type_named(name: str) -> pa.DataType:
    """The type that Arrow prints under this name, or float64 if the name is unknown."""
    if found := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(found[1], found[2])
    if found := re.fullmatch(r"decimal\d+\((\d+), (-?\d+)\)", name):
        return pa.decimal256(int(found[1]), int(found[2]))
    if name.startswith("fixed_size_binary"):
        return pa.binary()
    if name.startswith("extension<arrow.uuid"):
        return pa.string()
    if re.match(r"\w*list<|struct<|extension<arrow.fixed_shape_tensor", name):
        return pa.list_(pa.null())  # only that it is nested matters
    try:
        return pa.type_for_alias(name)
    except ValueError:
        return pa.float64()


def zone_in(type_name: str) -> str | None:
    return getattr(type_named(type_name), "tz", None)
