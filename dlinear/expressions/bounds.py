"""Which parts of a table a condition rules out, judging by their least and greatest values."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from dlinear.expressions.comparisons import MIRRORED
from dlinear.expressions.evaluation import condition
from dlinear.expressions.kinds import Kind, kind_of
from dlinear.expressions.texts import as_bytes
from dlinear.expressions.times import has_offset, parse_date
from dlinear.expressions.tree import (
    COMPARISONS,
    Call,
    Column,
    Constant,
    Expression,
    chained,
    columns_of,
)
from dlinear.stats.arrays import Bools

_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
# A longer list in an `in` test is not used to rule parts out, since that would take too long.
_MAX_MEMBERS = 100
# The start of a text, up to the first character that normalisation could have made from another
# one. For example, the Kelvin sign becomes K.
_STEM = re.compile(rb"[^K;`\x80-\xff]*")


# The least and the greatest value of a column in each part. A null is a bound that is not known.
Bounds: TypeAlias = tuple[pa.Array, pa.Array]


class PartStatistics(NamedTuple):
    """What is known of some parts of a table, such as files or row groups, without reading them.

    constants: the columns that have one value in a part. A row for each part, or one for all.
    bounds: gives the bounds of any other column, or None if it has none.
    """

    n_parts: int
    constants: pa.RecordBatch
    bounds: Callable[[str], Bounds | None]


def may_be(outcome: bool, test: Expression, parts: PartStatistics) -> Bools:
    """For each part, whether the test may have this outcome on some row.

    A missing value gives neither outcome. The bounds are compared by the same code as the rows, so
    the two cannot disagree.
    """
    if set(columns_of([test])) <= set(parts.constants.schema.names):
        found = condition(test, parts.constants, "").fill_null(not outcome)
        return np.broadcast_to(found.to_numpy(zero_copy_only=False) == outcome, parts.n_parts)
    match test:
        case Call("not", (inner,)):
            return may_be(not outcome, inner, parts)
        case Call("and" | "or" as function, tests):
            combine = np.all if (function == "and") == outcome else np.any
            return combine([may_be(outcome, each, parts) for each in tests], axis=0)
        case Call("in", (Column() as column, *members)) if len(members) <= _MAX_MEMBERS:
            equalities = [Call("==", (column, member)) for member in members]
            return may_be(outcome, chained("or", equalities), parts)
        case Call(function, (Constant() as value, Column() as column)) if function in COMPARISONS:
            return may_be(outcome, Call(MIRRORED[function], (column, value)), parts)
        case Call(function, (Column() as column, Constant() as value)) if function in COMPARISONS:
            if bounds := parts.bounds(column.column):
                operator = function if outcome else _OPPOSITE[function]
                return _may_hold(operator, column, value, *bounds)
    return np.ones(parts.n_parts, bool)


def _may_hold(
    function: str, column: Column, value: Constant, low: pa.Array, high: pa.Array
) -> Bools:
    """For each part, whether the comparison may hold for some value between its bounds."""

    def holds(bound: pa.Array, function: str) -> Bools:
        rows = pa.record_batch({column.column: bound})
        found = condition(Call(function, (column, value)), rows, "")
        return found.fill_null(True).to_numpy(zero_copy_only=False)

    if kind_of(low.type) is Kind.TEXT and isinstance(value.value, str):
        is_by_day = parse_date(value.value) and not has_offset(value.value)
        if not is_by_day and function != "==":
            return np.ones(len(low), bool)
        lows, highs = (each.cast(pa.large_binary()).to_pylist() for each in (low, high))
        if not is_by_day:
            return np.array([_may_equal(*pair, value) for pair in zip(lows, highs, strict=True)])
        days = map(_whole_days, lows, highs)
        low, high = (pa.array(each, pa.string()) for each in zip(*days, strict=True))
    if function == "==":
        return holds(low, "<=") & holds(high, ">=")
    return holds(low, function) | holds(high, function)


def _may_equal(low: bytes | None, high: bytes | None, value: Constant) -> bool:
    """Whether a stored text between the bounds may equal the constant once it is normalised.

    The bounds are of the text as stored. That has the same prefix as its normal form unless it
    starts with a blank, so nothing is ruled out where the bounds allow a leading blank.
    """
    if not (low and high and low[0] > ord(" ") and high[:1].isascii()):
        return True
    stem = _STEM.findall(as_bytes(str(value.value)))[0]
    return bool(low[: len(stem)] <= stem <= high[: len(stem)])


def _whole_days(low: bytes | None, high: bytes | None) -> tuple[str | None, str | None]:
    """Widen the bounds of ISO 8601 text to whole days.

    Such text sorts by its day, but within a day its order also depends on how the time is written.
    """
    first, last = ((end or b"")[:10].decode(errors="replace") for end in (low, high))
    if parse_date(first) and parse_date(last):
        return first, f"{last} 23:59:59.999999"
    return None, None
