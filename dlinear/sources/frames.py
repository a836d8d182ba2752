"""pandas and Dask DataFrames as sources."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.schema import Schema, value_type
from dlinear.sources.source import MEMORY_PIECE_CELLS, Source


class PandasTable(Source):
    name = "the DataFrame"
    in_memory = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.schema = frame_schema(frame)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        frame = select(self.frame, columns)
        step = max(MEMORY_PIECE_CELLS // max(len(columns), 1), 1)
        parts = [frame.iloc[start : start + step] for start in range(0, len(frame), step)]
        return [Piece(partial(read_frame, self.name, frame=p), n_rows=len(p)) for p in parts]


class DaskTable(Source):
    name = "the Dask DataFrame"

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.schema = frame_schema(empty_like(frame))

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        partitions = pinned_partitions(select(self.frame, columns))
        return [
            Piece(partial(read_frame, f"partition {index} of {self.name}"), (partition,))
            for index, partition in enumerate(partitions)
        ]


def pinned_partitions(collection: Any) -> list[Any]:
    """One lazy value for each of `npartitions`.

    Left alone, Dask fuses Parquet partitions according to the columns selected, so that two
    selections from one frame no longer line up.
    """
    with dask.config.set({"optimization.tune.active": False}):
        return collection.to_delayed()


def empty_like(frame: Any) -> pd.DataFrame:
    """A pandas DataFrame with a Dask DataFrame's columns, types and kind of index."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def select(frame: Any, columns: Sequence[str]) -> Any:
    labels = {str(label): label for label in frame.columns}
    return frame[[labels[name] for name in columns]]


def read_frame(origin: str, batch_rows: int, frame: pd.DataFrame) -> Iterator[Batch]:
    names = [str(label) for label in frame.columns]
    arrays = [to_arrow(series, str(label)) for label, series in frame.items()]
    for rows in pa.table(arrays, names=names).to_batches(batch_rows):
        yield Batch(rows, origin)


def to_arrow(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    """A Series or a one-dimensional array, without a copy where Arrow can share it."""
    values = _spans_as_text(values)
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiub"
    try:
        # Left as it is, NaN is found by the one check that every block gets anyway.
        return pa.array(np.asarray(values)) if plain else pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {name!r} is not plain numbers or plain text ({error.args[0]}). "
            "Convert it to one of them with astype(), or leave it out."
        ) from None


def _spans_as_text(values: Any) -> Any:
    """The bins of `pd.cut`, and periods such as months, are levels under their printed names."""
    spans = (pd.IntervalDtype, pd.PeriodDtype)
    if isinstance(values.dtype, spans):
        values = values.astype("category")
    if isinstance(values.dtype, pd.CategoricalDtype) and isinstance(
        values.cat.categories.dtype, spans
    ):
        return values.cat.rename_categories(values.cat.categories.astype(str))
    return values


def frame_schema(frame: pd.DataFrame) -> Schema:
    types, conflicts, dictionaries = {}, {}, set()
    counts = Counter(map(str, frame.columns))
    for label, series in frame.items():
        name = str(label)
        try:
            dtype = series_type(series, name)
        except DataError as error:
            dtype, conflicts[name] = pa.null(), str(error)
        if counts[name] > 1:
            conflicts[name] = f"The DataFrame has two columns {name!r}. Rename one."
        if pa.types.is_dictionary(dtype):
            dictionaries.add(name)
        types[name] = value_type(dtype)
    return Schema(types, frozenset(dictionaries), conflicts=conflicts)


def series_type(series: pd.Series, name: str) -> pa.DataType:
    if series.dtype != object:
        return to_arrow(series.iloc[:0], name).type
    # Only the values tell what an object column holds, and a lazy frame shows none.
    return to_arrow(series, name).type if len(series) else pa.string()
