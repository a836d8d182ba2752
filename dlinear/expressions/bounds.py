"""Which groups of rows a condition rules out, from what is known of them without reading any."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlinear.expressions.evaluation import condition
from dlinear.expressions.tree import COMPARISONS, Call, Column, Constant, Expression, columns_of
from dlinear.stats.arrays import Bools

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
# Bounds the time spent on each file. A longer list rules nothing out.
_MAX_MEMBERS = 100


class Known(NamedTuple):
    """constants: one row, of the columns that have the same value in all the groups.
    bounds: for any other column, each group's least and greatest value; null where not known.
    """

    n_groups: int
    constants: pa.RecordBatch
    bounds: Callable[[str], tuple[pa.Array, pa.Array]]


def may_be(outcome: bool, test: Expression, known: Known) -> Bools:
    """For each group, whether some row may give this outcome. A missing value gives neither.

    Bounds are tested by the same code as rows, so the two cannot disagree.
    """
    if set(columns_of([test])) <= set(known.constants.schema.names):
        return np.full(known.n_groups, condition(test, known.constants, "")[0].as_py() is outcome)
    match test:
        case Call("not", (inner,)):
            return may_be(not outcome, inner, known)
        case Call("and" | "or" as function, parts):
            combine = np.all if (function == "and") == outcome else np.any
            return combine([may_be(outcome, part, known) for part in parts], axis=0)
        case Call("in", (Column() as column, *members)) if len(members) <= _MAX_MEMBERS:
            tests = tuple(Call("==", (column, member)) for member in members)
            return may_be(outcome, Call("or", tests) if len(tests) > 1 else tests[0], known)
        case Call(function, (Constant() as value, Column() as column)) if function in COMPARISONS:
            return may_be(outcome, Call(_MIRRORED.get(function, function), (column, value)), known)
        case Call(function, (Column() as column, Constant() as value)) if function in COMPARISONS:
            return _may_hold(function if outcome else _OPPOSITE[function], column, value, known)
    return np.ones(known.n_groups, bool)


def _may_hold(function: str, column: Column, value: Constant, known: Known) -> Bools:
    def holds(bound: pa.Array, function: str) -> Bools:
        found = condition(
            Call(function, (column, value)), pa.record_batch({column.column: bound}), ""
        )
        return found.fill_null(True).to_numpy(zero_copy_only=False)

    low, high = known.bounds(column.column)
    if function == "==":
        return holds(low, "<=") & holds(high, ">=")
    return holds(low, function) | holds(high, function)
