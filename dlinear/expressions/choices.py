"""The functions whose value is one of two arguments, and the one type that both are given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dlinear.errors import DataError
from dlinear.expressions import times
from dlinear.expressions.comparisons import compare, constant_time
from dlinear.expressions.kinds import Kind, is_narrow_float, kind_of, to_float64
from dlinear.expressions.operands import Operand
from dlinear.expressions.tree import Call, Constant, Expression, Value

_INT64 = range(-(2**63), 2**63)


def ifelse(call: Call, test: Operand, a: Operand, b: Operand) -> pa.Array:
    return pc.if_else(test.booleans(call.title), *_alike(call, a, b))


def coalesce(call: Call, a: Operand, b: Operand) -> pa.Array:
    return pc.if_else(a.is_missing, *_alike(call, b, a))


def extreme(operator: str, call: Call, a: Operand, b: Operand) -> pa.Array:
    """The lesser for "<=", and the greater for ">=". Missing if either is, as the comparison is."""
    choices = _alike(call, a, b)
    return pc.if_else(compare(operator, a, b), *choices)


def days_between(call: Call, start: Operand, end: Operand) -> pa.Array:
    """The time that has passed, in days of 24 hours, to the microsecond."""
    for each in (start, end):
        if each.kind not in (Kind.TEXT, Kind.EMPTY) and not _is_dated(each):
            raise DataError(
                f"{call.title} needs dates or timestamps, but is given {each}. Convert it."
            )
    if Kind.EMPTY in (start.kind, end.kind):
        return pa.nulls(len(start.values), pa.float64())
    _common_type_of(call, start, end)  # refuses a time with a zone beside one without
    dtype = timestamp_type(*_types_and_constants([start, end]))
    elapsed = pc.subtract(_converted(end, dtype), _converted(start, dtype))
    days = pc.divide(elapsed.cast(pa.int64()).cast(pa.float64(), safe=False), times.MICROS_A_DAY)
    return days if isinstance(days, pa.Array) else pa.repeat(days, len(start.values))


def common_type(dtypes: Sequence[pa.DataType], constants: Sequence[Value]) -> pa.DataType | None:
    """The type of a choice among columns of these types and these constants, if they have one.

    It is the columns' own where that holds every value, so that it compares as they do.
    """
    dtypes = [each for each in dtypes if each != pa.null()]
    own = dtypes[0] if len(set(dtypes)) == 1 else pa.null()
    kinds = {*map(kind_of, dtypes), *(kind_of(pa.scalar(type(x)()).type) for x in constants)}
    if kinds == {Kind.NUMBER}:
        return _number_type(dtypes, own, constants)
    if kinds <= {Kind.TEXT}:
        return pa.large_string() if kinds else own
    if not kinds <= {Kind.TIME, Kind.TEXT}:
        return None
    timed = [each for each in dtypes if kind_of(each) is Kind.TIME]
    if not all(map(times.is_dated, timed)):  # times of day, or durations
        return None if own == pa.null() else own
    if len({bool(times.zone_of(each)) for each in timed}) > 1:
        return None
    fits = own != pa.null() and all(_holds_time(own, str(text)) for text in constants)
    return own if fits else timestamp_type(dtypes, constants)


def timestamp_type(dtypes: Sequence[pa.DataType], constants: Sequence[Value]) -> pa.DataType:
    """In the first column's zone. Among texts alone, an offset in a constant makes instants."""
    zone = next(filter(None, map(times.zone_of, dtypes)), None)
    if not any(map(times.is_dated, dtypes)) and any(map(times.has_offset, constants)):
        zone = "UTC"
    return pa.timestamp("us", zone)


def constants_among(expressions: Sequence[Expression]) -> list[Value]:
    return [each.value for each in expressions if isinstance(each, Constant)]


def _number_type(
    dtypes: Sequence[pa.DataType], own: pa.DataType, constants: Sequence[Any]
) -> pa.DataType:
    if all(map(types.is_boolean, dtypes)) and all(isinstance(x, bool) for x in constants):
        return pa.bool_()
    if all(isinstance(x, int) and x in _INT64 for x in constants):
        if own == pa.uint64() and min(constants, default=0) >= 0:
            return own
        if all(t == pa.bool_() or (types.is_integer(t) and t != pa.uint64()) for t in dtypes):
            return pa.int64()
    if is_narrow_float(own) and all(float(own.to_pandas_dtype()(x)) == x for x in constants):
        return own
    return pa.float64()


def _holds_time(dtype: pa.DataType, text: str) -> bool:
    unit = times.DAY if types.is_date(dtype) else times.unit_of(dtype)
    count, rest = divmod(constant_time(text, dtype), unit)
    return not rest and count in _INT64


def _alike(call: Call, *operands: Operand) -> list[pa.Array | pa.Scalar]:
    dtype = _common_type_of(call, *operands)
    return [_converted(each, dtype) for each in operands]


def _common_type_of(call: Call, *operands: Operand) -> pa.DataType:
    if (dtype := common_type(*_types_and_constants(operands))) is None:
        zones = ", and times all with a zone or all without" * all(map(_is_dated, operands))
        raise DataError(
            f"{call.title} is given {', and '.join(map(str, operands))}. Give it values of one "
            f"type{zones}."
        )
    return dtype


def _types_and_constants(operands: Sequence[Operand]) -> tuple[list[pa.DataType], list[Value]]:
    dtypes = [each.values.type for each in operands if not isinstance(each.expression, Constant)]
    return dtypes, constants_among([each.expression for each in operands])


def _is_dated(operand: Operand) -> bool:
    return not operand.is_constant and times.is_dated(operand.values.type)


def _converted(operand: Operand, dtype: pa.DataType) -> pa.Array | pa.Scalar:
    if isinstance(operand.expression, Constant):
        return _scalar(operand.expression.value, dtype)
    values = operand.values
    if values.type == dtype or operand.kind is Kind.EMPTY:
        return values.cast(dtype)
    if dtype == pa.float64():
        return to_float64(values)
    if operand.kind is Kind.TEXT and times.is_dated(dtype):
        values = operand.times(as_instants=True) if dtype.tz else operand.clock()
    return values.cast(dtype, safe=not times.is_dated(dtype))  # nanoseconds are dropped


def _scalar(value: Any, dtype: pa.DataType) -> pa.Scalar:
    if kind_of(dtype) is Kind.TIME:
        count = constant_time(value, dtype) // times.unit_of(dtype)
        return pa.scalar(count, pa.int32() if dtype.bit_width == 32 else pa.int64()).cast(dtype)
    if kind_of(dtype) is Kind.TEXT:
        return pa.scalar(value, dtype)
    return pa.array(np.array([value], dtype.to_pandas_dtype()))[0]
