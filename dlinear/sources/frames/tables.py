"""pandas and Dask DataFrames as sources."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed

from dlinear.runtime.dask_internals import DaskFrame, with_unknown_categories
from dlinear.runtime.pieces import Batch, Piece
from dlinear.runtime.settings import dask_settings
from dlinear.sources.frames.columns import pandas_type, schema_of, select, to_arrow, to_pandas
from dlinear.sources.row_order import require_same_index, require_same_shuffles
from dlinear.sources.schema import ROW_NUMBER, Schema
from dlinear.sources.source import BATCH_ROWS, Derived, Source, batch_of, row_ranges

if TYPE_CHECKING:  # it is slow to import, and a fit's workers do not need it
    import dask.dataframe as dd

# Otherwise Dask turns every object column into text, whatever it holds.
_KEEP_OBJECTS = {"dataframe.convert-string": False}


class PandasTable(Source):
    name = "the DataFrame"
    in_memory = True

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.schema = _schema_of_frame(frame)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        frame, read = select(self.frame, columns), partial(_read_frame, self.name, columns)
        parts = [frame.iloc[rows] for rows in row_ranges(*self.frame.shape)]
        return [Piece(partial(read, frame=part), n_rows=len(part)) for part in parts]

    def require_same_order(self, values: Any, role: str) -> None:
        if isinstance(values, pd.Series):
            require_same_index(self.frame.index, values.index, role)

    def extended(self, columns: Sequence[str], derived: Derived) -> "dd.DataFrame":
        """Its own columns as they are, and then the derived ones."""
        return from_pandas(_extended(columns, derived, self.name, self.frame))


class DaskTable(Source):
    """The type of a column of objects, or of unknown categories, is null until it is inspected."""

    name = "the Dask DataFrame"

    def __init__(self, frame: "dd.DataFrame") -> None:
        self.frame = frame
        schema = _schema_of_frame(_empty_like(frame))
        unknown = with_unknown_categories(pd.Series([], dtype="category")).dtype
        untyped = {str(label): pa.null() for label, t in frame.dtypes.items() if t == unknown}
        self.schema = replace(schema, types={**schema.types, **untyped})

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return [
            Piece(partial(_read_frame, f"partition {index} of {self.name}", columns), (partition,))
            for index, partition in enumerate(pinned_partitions(select(self.frame, columns)))
        ]

    def inspect(self, columns: Collection[str]) -> None:
        """Learn the types that only values can tell.

        The first partition usually has some values. The others are computed only if it has none.
        """
        types, conflicts = dict(self.schema.types), dict(self.schema.conflicts)
        columns = set(columns) - conflicts.keys()
        for chosen in (slice(1), slice(1, None)):
            untyped = [name for name in types if name in columns and types[name] == pa.null()]
            if not untyped:
                break
            partitions = pinned_partitions(select(self.frame, untyped))[chosen]
            for found in dask.compute(*map(dask.delayed(_schema_of_frame), partitions)):
                types |= {name: dtype for name, dtype in found.types.items() if dtype != pa.null()}
                conflicts |= found.conflicts
        self.schema = replace(self.schema, types=types, conflicts=conflicts)

    def require_same_order(self, values: Any, role: str) -> None:
        require_same_shuffles(self.frame, values, role)

    def extended(self, columns: Sequence[str], derived: Derived) -> "dd.DataFrame":
        """Its own columns as they are, and then the derived ones."""
        frame = select(self.frame, list(dict.fromkeys([*derived.needs, *columns])))
        extend = partial(_extended, columns, derived, self.name)
        return frame.map_partitions(extend, meta=extend(_empty_like(frame)), enforce_metadata=False)

    def frame_of(self, subset: Source) -> "dd.DataFrame":
        """The frame's rows that are in this subset of it, with all their columns and types."""
        import dask.dataframe as dd

        parts = [
            dask.delayed(partial(_take, piece.read))(partition)
            for pieces, partition in zip(
                subset.partitions([ROW_NUMBER]), pinned_partitions(self.frame), strict=True
            )
            for piece in pieces
        ]
        same_edges = self.frame.known_divisions and len(parts) == self.frame.npartitions
        divisions = self.frame.divisions if same_edges else None
        with dask_settings(_KEEP_OBJECTS):
            return dd.from_delayed(parts, _empty_like(self.frame), divisions, verify_meta=False)


def from_pandas(frame: pd.DataFrame) -> "dd.DataFrame":
    """One partition, with the rows in their order. Dask has no MultiIndex, so that is flattened."""
    import dask.dataframe as dd

    with dask_settings(_KEEP_OBJECTS):
        return dd.from_pandas(frame.set_axis(frame.index.to_flat_index()), 1, sort=False)


def pinned_partitions(collection: DaskFrame) -> list[Delayed]:
    """One lazy value for each of `npartitions`.

    Left alone, Dask fuses Parquet partitions according to the columns selected, so that two
    selections from one frame no longer line up.
    """
    with dask_settings({"optimization.tune.active": False}):
        return collection.to_delayed()


def _schema_of_frame(frame: pd.DataFrame) -> Schema:
    return schema_of(frame.items())


def _empty_like(frame: "dd.DataFrame") -> pd.DataFrame:
    """A pandas DataFrame with a Dask DataFrame's columns, types and kind of index."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


def _read_frame(
    origin: str, columns: Sequence[str], batch_rows: int, frame: pd.DataFrame
) -> Iterator[Batch]:
    arrays = [to_arrow(series, str(label)) for label, series in select(frame, columns).items()]
    table = pa.table(arrays, names=columns) if arrays else pa.table(batch_of([], [], len(frame)))
    return (Batch(rows, origin) for rows in table.to_batches(batch_rows) if len(rows))


def _extended(
    columns: Sequence[str], derived: Derived, origin: str, frame: pd.DataFrame
) -> pd.DataFrame:
    table = derived.compute(partial(_read_frame, origin, derived.needs, frame=frame))
    added = to_pandas(table, {f.name: pandas_type(f.type) for f in table.schema}, frame.index)
    return select(frame, columns).assign(**{name: added[name].array for name in added})


def _take(read: Callable[..., Iterator[Batch]], partition: pd.DataFrame) -> pd.DataFrame:
    positions = [rows.column(ROW_NUMBER).to_numpy() for rows, _ in read(BATCH_ROWS, partition)]
    return partition.take(np.concatenate([np.zeros(0, np.int64), *positions]))
