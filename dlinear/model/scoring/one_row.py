"""Scoring one row of Python values, as a batch of one."""

from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.expressions.kinds import is_narrow_float, type_named
from dlinear.model.scoring.counts import report
from dlinear.model.scoring.scorer import Scored, Scorer
from dlinear.runtime.pieces import Batch
from dlinear.sources.levels import Level
from dlinear.sources.matrices import is_sparse
from dlinear.sources.schema import Schema
from dlinear.sources.vectors import from_sparse

# Naming a type spares Arrow the work of inferring it.
_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_()}


class RowScorer:
    """Prepares once all that does not depend on the row. Several threads may call it at once.

    types: the name of each raw column's Arrow type in training.
    """

    def __init__(self, scorer: Scorer, types: Mapping[str, str]) -> None:
        dtypes = {name: type_named(each) for name, each in types.items()}
        self._narrow = {n: t.to_pandas_dtype() for n, t in dtypes.items() if is_narrow_float(t)}
        self._scorer, self._columns = scorer, scorer.derivation.terms.columns
        self._of_lists = scorer.derivation.terms.list_columns
        self._idle: deque[Callable[[Batch], Scored]] = deque()  # each serves one call at a time
        self._schema_of = lru_cache(maxsize=256)(self._checked_schema)

    def __call__(self, row: Mapping[str, object]) -> dict[str, Level]:
        arrays = [self._array(row, name) for name in self._columns]
        schema = self._schema_of(tuple([array.type for array in arrays]))
        batch = Batch(pa.RecordBatch.from_arrays(arrays, schema=schema), "the row")
        scorer = self._scorer
        try:
            score = self._idle.pop()
        except IndexError:
            score = scorer.start()
        scored = score(batch)
        self._idle.append(score)
        has_unseen = any(map(np.any, scorer.unseen_rows(scored).values()))
        if scored.encoded.skips or has_unseen or scorer.n_out_of_range(scored):
            report(scorer.counts(scored))
        return scorer.to_dict(scored.predictor)

    def _array(self, row: Mapping[str, object], name: str) -> pa.Array:
        try:
            value = row[name]
        except KeyError:
            raise DataError(
                f"The row has no {name!r}. Give it, as None if it is missing."
            ) from None
        try:
            if name in self._of_lists and (array := _several(value)) is not None:
                return array
            if value is None or value is pd.NA or value != value:
                return pa.nulls(1)
            if isinstance(value, UUID):
                value = str(value)
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                return pa.array([Decimal(value)])
            # Python widens a float32 0.1 to 0.10000000149, which is another level, and above 0.1.
            if name in self._narrow and _holds(self._narrow[name], value):
                return pa.array(np.array([value], self._narrow[name]))
            if isinstance(value, pd.Timestamp | pd.Timedelta):  # Arrow would drop nanoseconds
                return pa.array(pd.array([value]))
            if isinstance(value, np.datetime64):
                return pa.array(np.array([value]))
            return pa.array([value], _TYPES.get(type(value)))
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            wanted = "a flat list" if name in self._of_lists else "a number, text or a date"
            raise DataError(
                f"The row's {name!r} is {value!r:.60}, which is not {wanted}."
            ) from None

    def _checked_schema(self, types: tuple[pa.DataType, ...]) -> pa.Schema:
        schema = Schema(dict(zip(self._columns, types, strict=True)))
        return schema.to_arrow(self._scorer.columns_to_read(schema, keep=()))


def _several(value: object) -> pa.Array | None:
    """A vector or some tags, as one row. None if it is a single value."""
    if is_sparse(value):
        return from_sparse(value.reshape(1, -1))  # type: ignore[attr-defined]
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiu":
        return pa.ListArray.from_arrays([0, len(value)], value)
    is_several = isinstance(value, list | tuple | set | dict | np.ndarray)
    return pa.array([value]) if is_several else None


def _holds(dtype: type[np.floating], value: object) -> bool:
    """Whether it is a float that this type holds exactly."""
    return (
        isinstance(value, float)
        and abs(value) <= float(np.finfo(dtype).max)
        and float(dtype(value)) == value
    )
