"""Scoring one row of Python values, as a batch of one."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch
from dlinear.scoring.counts import Counts, report
from dlinear.scoring.scorer import Scorer
from dlinear.sources.schema import Schema

# Naming a type spares Arrow the work of inferring it.
_TYPES = {float: pa.float64(), str: pa.string(), bool: pa.bool_(), np.float64: pa.float64()}


class RowScorer:
    """Keeps what does not depend on the row. Several threads may call it at once."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._columns = scorer, scorer.derivation.terms.columns
        self._schema_of = lru_cache(maxsize=256)(self._checked_schema)

    def __call__(self, row: Mapping[str, Any]) -> dict[str, Any]:
        arrays = [self._array(row, name) for name in self._columns]
        schema = self._schema_of(tuple([array.type for array in arrays]))
        batch = Batch(pa.RecordBatch.from_arrays(arrays, schema=schema), "the row")
        scorer = self._scorer
        scored = scorer.start()(batch)
        if scored.encoded.skips or scorer.encoding.unseen == "reference":
            report(Counts(scorer.counts(scored)))
        return {name: each[0].as_py() for name, each in scorer.to_arrow(scored.predictor).items()}

    def _array(self, row: Mapping[str, Any], name: str) -> pa.Array:
        try:
            value = row[name]
        except KeyError:
            raise DataError(
                f"The row has no {name!r}. Give it, as None if it is missing."
            ) from None
        if value is None or value is pd.NA or value is pd.NaT or value != value:
            return pa.nulls(1)
        try:
            return pa.array([value], _TYPES.get(type(value)))
        except (pa.ArrowException, OverflowError, UnicodeError):
            raise DataError(
                f"The row's {name!r} is {value!r:.60}, which is not a number, text or a date."
            ) from None

    def _checked_schema(self, types: tuple[pa.DataType, ...]) -> pa.Schema:
        schema = Schema(dict(zip(self._columns, types, strict=True)))
        return schema.to_arrow(self._scorer.columns_to_read(schema, keep=()))
