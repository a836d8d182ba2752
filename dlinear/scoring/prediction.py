"""Predictions in the shape of their input: NumPy for memory, Dask for everything lazy."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.runtime import cluster
from dlinear.runtime.execution import leaf_tasks
from dlinear.runtime.pieces import Read
from dlinear.scoring.scorer import Output, Scorer
from dlinear.sources.collections import frame_of
from dlinear.sources.frames import DaskTable, PandasTable, empty_like, read_frame, select
from dlinear.sources.matrices import MatrixTable
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats
from dlinear.terms.roles import check_columns

# Types that can hold a null without changing the labels beside it.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def predict(source: Source, scorer: Scorer, output: Output) -> Any:
    check_columns(source.schema, scorer.encoding)
    columns = scorer.encoding.columns
    if source.in_memory:
        parts = [scorer.all_predictors(piece.read) for piece in source.pieces(columns)]
        return scorer.to_numpy(output, np.concatenate([scorer.no_rows, *parts]))
    cluster.prepare()
    if isinstance(source, MatrixTable):
        return _predict_array(source, scorer, output)
    return _map(_as_frame(source, columns), partial(_predict_partition, scorer, output))


def predict_frame(source: Source, scorer: Scorer, keep: Sequence[str]) -> dd.DataFrame:
    columns = scorer.columns_to_read(source.schema, keep)
    cluster.prepare()
    return _map(_as_frame(source, columns), partial(_score_partition, scorer, tuple(keep)))


def _as_frame(source: Source, columns: Sequence[str]) -> dd.DataFrame:
    if isinstance(source, ParquetTable):
        return frame_of(source, columns)
    if isinstance(source, DaskTable):
        return select(source.frame, columns)
    if isinstance(source, PandasTable):
        frame = select(source.frame, columns)
        # Dask has no MultiIndex.
        flat = frame.set_axis(frame.index.to_flat_index())
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_pandas(flat, npartitions=1, sort=False)
    assert isinstance(source, MatrixTable)
    return dd.from_array(source.matrix, columns=list(source.schema.types))[columns]


def _map(frame: dd.DataFrame, function: Any) -> Any:
    return frame.map_partitions(function, meta=function(empty_like(frame)), enforce_metadata=False)


def _predict_array(source: MatrixTable, scorer: Scorer, output: Output) -> da.Array:
    pieces = source.pieces(scorer.encoding.columns)
    empty = scorer.to_numpy(output, scorer.no_rows)
    tasks = leaf_tasks(pieces, partial(_predict_chunk, scorer, output))
    lengths = [np.nan if piece.n_rows is None else piece.n_rows for piece in pieces]
    return da.concatenate(
        [
            da.from_delayed(task, (length, *empty.shape[1:]), meta=empty)
            for task, length in zip(tasks, lengths, strict=True)
        ]
    )


def _predict_chunk(scorer: Scorer, output: Output, read: Read, piece: int) -> np.ndarray:
    return scorer.to_numpy(output, scorer.all_predictors(read))


def _predict_partition(scorer: Scorer, output: Output, frame: pd.DataFrame) -> Any:
    if output == "prediction":
        return _score_partition(scorer, (), frame)["prediction"]
    values = scorer.to_numpy(output, _predictors(scorer, frame))
    if values.ndim == 1:
        return pd.Series(values, index=frame.index, name=output)
    return pd.DataFrame(values, index=frame.index, columns=scorer.classes)


def _score_partition(scorer: Scorer, keep: Sequence[str], frame: pd.DataFrame) -> pd.DataFrame:
    scores = pa.table(scorer.to_arrow(_predictors(scorer, frame)))
    added = scores.to_pandas(types_mapper=_NULLABLE.get)
    return select(frame, keep).assign(**{name: added[name].array for name in added})


def _predictors(scorer: Scorer, frame: pd.DataFrame) -> Floats:
    if frame.empty:
        return scorer.no_rows
    features = select(frame, scorer.encoding.columns)
    return scorer.all_predictors(partial(read_frame, "the data", frame=features))
