"""Any source as a Dask DataFrame. Its rows stay Arrow until a partition is asked for."""

import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.expressions.kinds import Kind
from dlinear.runtime.dask_internals import with_unknown_categories
from dlinear.runtime.pieces import Batch, Piece, Read, row_edges
from dlinear.sources.frames.columns import column_to_pandas, pandas_type, to_pandas
from dlinear.sources.frames.tables import DaskTable, PandasTable, from_pandas
from dlinear.sources.schema import ROW_NUMBER
from dlinear.sources.source import BATCH_ROWS, Derived, Source

if TYPE_CHECKING:
    import dask.dataframe as dd


def to_dask(
    source: Source,
    columns: Sequence[str] | None = None,
    derived: Derived | None = None,
    divisions: Sequence[Any] | None = None,
) -> "dd.DataFrame":
    """A Dask DataFrame of these columns, and then of the derived ones.

    divisions: those of the frame that these rows were chosen from, if it has them.
    """
    import dask.dataframe as dd  # slow to import

    if isinstance(source, PandasTable | DaskTable):
        return source.extended(columns, derived)
    schema, index = source.schema, source.index_column or ROW_NUMBER
    columns = schema.default_columns if columns is None else columns
    schema.require(columns)
    kept = list(dict.fromkeys([*columns, index]))
    needs = [name for name in derived.needs if name not in kept] if derived else []
    as_codes = schema.coded_beside(derived.as_codes, kept) if derived else []
    width = max(len({*kept, *needs} - {ROW_NUMBER}), 1)
    pieces = list(chain(*source.partitions([*kept, *needs], as_codes, width)))
    empty = pa.schema([(name, schema.types.get(name, pa.int64())) for name in kept]).empty_table()
    dtypes = {name: _pandas_type(source, name) for name in kept}
    added = derived.compute(lambda _: iter(())).schema if derived else pa.schema([])
    dtypes |= {field.name: pandas_type(field.type) for field in added}
    names = (*columns, *added.names)
    reader = _Reader(names, dtypes, empty, index, derived, uuid.uuid4().hex)
    meta = reader(_Partition(0, Piece(partial(_in_turn, []))))
    parts = [_Partition(*each) for each in enumerate(pieces)]

    if source.in_memory or not pieces:
        return from_pandas(reader(_Partition(0, Piece(partial(_in_turn, pieces)))))
    meta, edges = with_unknown_categories(meta), row_edges(pieces)
    if index == ROW_NUMBER and all(piece.n_rows for piece in pieces):
        divisions = (*edges[:-1], edges[-1] - 1)
    elif divisions is not None and len(divisions) != len(edges):
        divisions = None
    if any(piece.inputs for piece in pieces):
        read = dask.delayed(reader.with_inputs)
        tasks = [read(dask.delayed(p, traverse=False), *p.piece.inputs) for p in parts]
        return dd.from_delayed(tasks, meta, divisions, verify_meta=False)
    return dd.from_map(reader, parts, meta=meta, divisions=divisions, label="dlinear-read")


def _in_turn(pieces: Sequence[Piece], batch_rows: int, columns: Sequence[str]) -> Iterator[Batch]:
    return (batch for piece in pieces for batch in piece.read(batch_rows, columns=columns))


def _read_through(read: Read) -> pa.Table:
    deque(read(BATCH_ROWS), maxlen=0)
    return pa.table({})


def _pandas_type(source: Source, name: str) -> Any:
    schema = source.schema
    if name == ROW_NUMBER:
        return None
    if name in schema.dictionaries and schema.kind(name) is not Kind.EMPTY:
        return "category"
    return pandas_type(schema.types[name], source.may_have_nulls(name))


@dataclass(frozen=True)
class _Partition:
    number: int
    piece: Piece

    def __dask_tokenize__(self) -> int:
        return self.number


@dataclass(frozen=True)
class _Reader:
    """Reads a partition as a pandas DataFrame.

    columns: those of the frame.
    empty: a table without rows, with the columns that are read and the index.
    """

    columns: tuple[str, ...]
    dtypes: Mapping[str, Any]
    empty: pa.Table
    index: str
    derived: Derived | None
    # Unique, so that Dask never serves the rows of an earlier version of the files.
    token: str

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, part: _Partition, columns: Sequence[str] | None = None) -> pd.DataFrame:
        return self.with_inputs(part, columns=columns)

    def with_inputs(
        self, part: _Partition, *inputs: Any, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        columns = list(self.columns if columns is None else columns)
        asked = {*columns, self.index}
        kept = [name for name in self.empty.column_names if name in asked]
        wanted = list(dict.fromkeys([*kept, *(self.derived.needs if self.derived else ())]))
        tables = []

        def read(batch_rows: int) -> Iterator[Batch]:
            for batch in part.piece.read(batch_rows, *inputs, columns=wanted):
                if len(batch.rows):
                    tables.append(pa.table(batch.rows.select(kept)))
                    yield batch

        added = (self.derived.compute if self.derived else _read_through)(read)
        table = pa.concat_tables(tables or [self.empty], promote_options="permissive")
        index = self._labels(table.column(self.index))
        for name in added.column_names:
            table = table.append_column(name, added.column(name))
        return to_pandas(table.select(columns), self.dtypes, index)

    def _labels(self, column: pa.ChunkedArray) -> pd.Index:
        labels = column_to_pandas(column, self.dtypes[self.index])
        if self.index == ROW_NUMBER and len(labels) and (np.diff(labels) == 1).all():
            return pd.RangeIndex(labels[0], labels[-1] + 1)
        return pd.Index(labels, name=None if self.index.startswith("__") else self.index)
