"""The one definition of equal and less, which comparisons, lists, bins and filters share.

- Whole numbers are exact, whatever their types. A constant beside a float is rounded as that float
  was, so a float32 0.1 equals 0.1. A decimal that is not whole is its nearest float64.
- Text is compared in the form that makes it a level, by code point.
- Times are exact, whatever their units. Beside a date or a timestamp, text is read as one.
- A comparison with a null or a NaN is missing.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions import times
from dlinear.expressions.kinds import EXACT_IN_FLOAT64, Kind, exact_number, to_float64
from dlinear.expressions.operands import Operand
from dlinear.expressions.texts import as_bytes, normalised_bytes
from dlinear.expressions.tree import Constant
from dlinear.stats.arrays import Bools

MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NO_TIME = np.iinfo(np.int64).min
# How each compares two texts, and how it compares numbers with the `Bracket` of another.
_OPERATORS: dict[str, tuple[Callable[..., pa.Array], Callable[..., Bools]]] = {
    "==": (pc.equal, lambda x, low, high: (x == low) & (low == high)),
    "!=": (pc.not_equal, lambda x, low, high: (x != low) | (low != high)),
    "<": (pc.less, lambda x, low, high: x < high),
    "<=": (pc.less_equal, lambda x, low, high: x <= low),
    ">": (pc.greater, lambda x, low, high: x > low),
    ">=": (pc.greater_equal, lambda x, low, high: x >= high),
}


class Bracket(NamedTuple):
    """The nearest values below and above a number that a column's type can hold.

    Among integers, 2.5 lies between 2 and 3. If the type can hold the number itself, both equal it.
    """

    low: Any
    high: Any


def compare(operator: str, left: Operand, right: Operand) -> pa.Array:
    """Compare row by row. `left` is an array, and `right` an array or a constant."""
    if isinstance(left.expression, Constant) and not right.is_constant:
        return compare(MIRRORED[operator], right, left._replace(values=left.expression.value))
    if left.kind is Kind.TEXT and right.kind is Kind.TIME:
        return compare(MIRRORED[operator], right, left)
    is_nan = isinstance(right.values, float) and math.isnan(right.values)
    if is_nan or Kind.EMPTY in (left.kind, right.kind):
        return pa.nulls(len(left.values), pa.bool_())
    of_texts, of_numbers = _OPERATORS[operator]
    is_equality = operator in ("==", "!=")
    if _are_texts(left, right):
        left.require_spelt_like(right, needs_order=not is_equality)
        other = _bytes([right])[0] if right.is_constant else normalised_bytes(right.values)
        return of_texts(normalised_bytes(left.values), other)
    if right.is_constant:
        values, (other,) = _with_constants(left, [right], is_equality)
        is_missing = left.is_missing
    else:
        values, other = _with_column(left, right)
        is_missing = left.is_missing | right.is_missing
    return pa.array(of_numbers(values, *other), pa.bool_(), mask=is_missing)


def is_among(operand: Operand, choices: Sequence[Operand]) -> pa.Array:
    """For each row, whether the operand equals any of these constants."""
    if operand.kind is Kind.EMPTY:
        return pa.nulls(len(operand.values), pa.bool_())
    alike: dict[tuple[bool, bool], list[Operand]] = {}
    for choice in choices:
        way = _are_texts(operand, choice), times.has_offset(choice.values)
        alike.setdefault(way, []).append(choice)
    found = reduce(np.logical_or, (_is_among(operand, each) for each in alike.values()))
    return pa.array(found, mask=operand.is_missing)


def count_below(operand: Operand, edges: Sequence[float]) -> np.ndarray:
    """For each number, how many of the rising edges it is greater than."""
    values = _numbers(operand.values)
    lows = [bracket(edge, values.dtype).low for edge in edges]
    is_integer = values.dtype.kind in "iu"
    n_below_all = sum(low < np.iinfo(values.dtype).min for low in lows) if is_integer else 0
    return _comparable(lows, values.dtype).searchsorted(values) + n_below_all


def bracket(number: float, dtype: np.dtype) -> Bracket:
    if dtype.kind in "iu" and abs(number) < math.inf:
        return Bracket(math.floor(number), math.ceil(number))
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = dtype.type(number)
        number = rounded if np.isfinite(rounded) else np.float64(number)
    return Bracket(number, number)


def constant_time(text: str, dtype: pa.DataType, other: object = "a column") -> int:
    """The time that the text spells, in nanoseconds, for comparison with a column of this type.

    Text without an offset is taken to be in the column's zone. `other` names the column in
    messages.
    """
    if not times.is_dated(dtype):
        if (duration := times.parse_duration(text)) is None:
            raise DataError(f"Cannot compare {other}, with {text!r:.60}. Write it as '18:30:00'.")
        return duration
    if (moment := times.parse_moment(text)) is None:
        raise DataError(
            f"{text!r:.60} is compared with {other}, but is not a date. Write it as '2024-01-31' "
            "or '2024-01-31 18:30'."
        )
    if zone := times.zone_of(dtype):
        return moment.in_zone(zone)
    if moment.offset is not None:
        raise DataError(f"{text!r} has a time zone, unlike {other}. Leave the zone out.")
    return moment.clock


def _is_among(operand: Operand, choices: Sequence[Operand]) -> Bools:
    if _are_texts(operand, choices[0]):
        operand.require_spelt_like(choices[0], needs_order=False)
        found = pc.is_in(normalised_bytes(operand.values), _bytes(choices))
        return found.to_numpy(zero_copy_only=False)
    values, brackets = _with_constants(operand, choices, is_equality=True)
    wanted = [low for low, high in brackets if low == high]
    return np.isin(values, _comparable(wanted, values.dtype))


def _comparable(numbers: Sequence[float], dtype: np.dtype) -> np.ndarray:
    """The numbers as an array that NumPy compares exactly with values of this type. Those that an
    integer type cannot hold are left out."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([x for x in numbers if limits.min <= x <= limits.max], dtype)
    return np.array(numbers, object if dtype.kind == "O" else float)


def _with_constants(
    operand: Operand, constants: Sequence[Operand], is_equality: bool
) -> tuple[np.ndarray, list[Bracket]]:
    """A column of numbers or times as a NumPy array, and each constant's bracket in its type."""
    wanted = Kind.NUMBER if operand.kind is Kind.NUMBER else Kind.TEXT
    for constant in constants:
        if constant.kind is not wanted or operand.kind is Kind.NESTED:
            raise _cannot_compare(operand, constant)
    if operand.kind is Kind.NUMBER:
        values = _numbers(operand.values)
        return values, [bracket(each.values, values.dtype) for each in constants]
    if is_parsed := operand.kind is Kind.TEXT:
        parsed = operand.times(times.has_offset(constants[0].values), allows_words=is_equality)
        operand = operand._replace(values=parsed)
    values, unit = times.ticks(operand.values), times.unit_of(operand.values.type)
    counts = [constant_time(each.values, operand.values.type, operand) for each in constants]
    if is_parsed:  # parsed text has only microseconds, and its other words equal no time
        values = np.where(operand.is_missing, _NO_TIME, values)
        counts = [count - count % unit for count in counts]
    return values, [Bracket(count // unit, -(-count // unit)) for count in counts]


def _with_column(left: Operand, right: Operand) -> tuple[np.ndarray, Bracket]:
    """Two columns as NumPy arrays that compare exactly: the first, and the second's bracket."""
    if left.kind is right.kind is Kind.NUMBER:
        x, y = _numbers(left.values), _numbers(right.values)
        # NumPy would compare long integers with floats as floats.
        if (x.dtype.kind == "f") != (y.dtype.kind == "f") and (_is_long(x) or _is_long(y)):
            x, y = x.astype(object), y.astype(object)
        return x, Bracket(y, y)
    if left.kind is not Kind.TIME or right.kind not in (Kind.TIME, Kind.TEXT):
        raise _cannot_compare(left, right)
    a = left.values
    b = right.values if right.kind is Kind.TIME else right.times(bool(times.zone_of(a.type)))
    if _sort_of_time(a.type) != _sort_of_time(b.type):
        raise DataError(
            f"Cannot compare {left}, with {right}, since one is {a.type} and the other {b.type}. "
            "Give them one type."
        )
    x, y = times.ticks(a), times.ticks(b)
    unit, other_unit = times.unit_of(a.type), times.unit_of(b.type)
    if unit >= other_unit:
        low, rest = np.divmod(y, unit // other_unit)
        return x, Bracket(low, low + (rest > 0))
    # Converting to the finer unit could overflow, so both are counted in halves of the coarser one.
    # An odd count then stands for any time strictly between two whole ones.
    low, rest = np.divmod(x, other_unit // unit)
    return 2 * low + (rest > 0), Bracket(2 * y, 2 * y)


def _numbers(values: pa.Array) -> np.ndarray:
    """The values in their own type. Decimals that neither int64 nor float64 holds are objects."""
    if pa.types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False)
    if pa.types.is_integer(values.type):
        return values.fill_null(0).to_numpy()
    with suppress(pa.ArrowInvalid):
        return _numbers(values.cast(pa.int64()))
    if not _is_long(floats := _numbers(to_float64(values))):
        return floats
    return np.array([exact_number(each or 0) for each in values.to_pylist()], object)


def _is_long(numbers: np.ndarray) -> bool:
    """Whether any is so large that a float64 cannot tell it from the next integer."""
    if numbers.dtype == object or numbers.itemsize < 8:
        return False
    return bool(((numbers >= EXACT_IN_FLOAT64) | (numbers <= -EXACT_IN_FLOAT64)).any())


def _sort_of_time(dtype: pa.DataType) -> tuple[bool, ...]:
    return times.is_dated(dtype), bool(times.zone_of(dtype)), pa.types.is_duration(dtype)


def _are_texts(left: Operand, right: Operand) -> bool:
    """Whether the two are compared as text. If the second spells a date, both are read as times."""
    return left.kind is right.kind is Kind.TEXT and not times.parse_date(right.values)


def _bytes(constants: Sequence[Operand]) -> pa.Array:
    return pa.array([as_bytes(each.values) for each in constants], pa.large_binary())


def _cannot_compare(left: Operand, right: Operand) -> DataError:
    return DataError(
        f"Cannot compare {left}, with {right}. Put text and dates in quotes, and numbers without."
    )
