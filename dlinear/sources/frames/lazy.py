"""Any source as a Dask DataFrame. Its rows stay Arrow until a partition is asked for.

Such a frame can later be streamed from its source, without going through pandas, and still after
column selections and `dropna`. A step is recognised by repeating it on the parent frame, and
finding that Dask builds the same expression. Any other frame is read partition by partition.
"""

import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.expressions.kinds import Kind
from dlinear.runtime.dask_internals import (
    DaskFrame,
    call_when_unused,
    frame_token,
    is_dask_frame,
    last_step,
    with_unknown_categories,
)
from dlinear.runtime.pieces import Batch, Piece, Read, row_edges
from dlinear.sources.frames.columns import column_to_pandas, pandas_type, to_pandas
from dlinear.sources.frames.orders import Orders, orders_in, read_orders
from dlinear.sources.frames.tables import DaskTable, PandasTable, from_pandas
from dlinear.sources.schema import ROW_NUMBER
from dlinear.sources.source import BATCH_ROWS, Derived, Source
from dlinear.sources.subsets import without_nulls


def to_dask(
    source: Source,
    columns: Sequence[str] | None = None,
    derived: Derived | None = None,
    divisions: Sequence[Any] | None = None,
    orders: Orders | None = None,
) -> DaskFrame:
    """A Dask DataFrame of these columns, and then of the derived ones.

    divisions: those of the frame that these rows were chosen from, if it has them.
    orders: the types of the columns that are to be ordered categoricals.
    """
    import dask.dataframe as dd  # slow to import

    schema, index = source.schema, source.index_column or ROW_NUMBER
    columns = schema.default_columns if columns is None else columns
    if derived and isinstance(source, PandasTable | DaskTable):
        return source.extended(columns, derived)
    schema.require(columns)
    kept = list(dict.fromkeys([*columns, index]))
    derived = derived or Derived((), _read_through)
    needed = list(dict.fromkeys([*kept, *derived.needs]))
    as_codes = schema.coded_beside(derived.as_codes, kept)
    width = max(source.row_width(set(needed) - {ROW_NUMBER}), 1)
    pieces = list(chain(*source.partitions(needed, as_codes, width)))
    empty = pa.table({name: pa.nulls(0, schema.types.get(name, pa.int64())) for name in kept})
    dtypes = {name: _pandas_type(source, name) for name in kept}
    ordered = {name: dtype for name, dtype in (orders or {}).items() if name in columns}
    dtypes |= ordered
    added = derived.compute(lambda _: iter(())).schema
    dtypes |= {each.name: pandas_type(each.type) for each in added}
    reader = _PartitionReader((*columns, *added.names), dtypes, empty, index, derived)
    if source.in_memory or not pieces:
        return from_pandas(reader.whole(pieces))

    meta, edges = with_unknown_categories(reader.whole([])).astype(ordered), row_edges(pieces)
    parts = [_Partition(*each) for each in enumerate(pieces)]
    if index == ROW_NUMBER and all(piece.n_rows for piece in pieces):
        divisions = (*edges[:-1], edges[-1] - 1)
    elif divisions is not None and len(divisions) != len(edges):
        divisions = None
    if any(piece.inputs for piece in pieces):
        read = dask.delayed(reader.__call__)
        tasks = [read(dask.delayed(p, traverse=False), *p.piece.inputs) for p in parts]
        return dd.from_delayed(tasks, meta, divisions, verify_meta=False)
    return dd.from_map(reader, parts, meta=meta, divisions=divisions, label="dlinear-read")


def _read_through(read: Read) -> pa.Table:
    """Derives no columns."""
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
class _PartitionReader:
    """Reads a partition as a pandas DataFrame.

    columns: those of the frame.
    empty: a table without rows, with the columns that are read and the index.
    """

    columns: tuple[str, ...]
    dtypes: Mapping[str, Any]
    empty: pa.Table
    index: str
    derived: Derived
    # Unique, so that Dask never serves the rows of an earlier version of the files.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(
        self, part: _Partition, *inputs: Any, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        columns = list(self.columns if columns is None else columns)
        asked = {*columns, self.index}
        kept = [name for name in self.empty.column_names if name in asked]
        wanted = list(dict.fromkeys([*kept, *self.derived.needs]))
        tables = []

        def read(batch_rows: int) -> Iterator[Batch]:
            for batch in part.piece.read(batch_rows, *inputs, columns=wanted):
                if len(batch.rows):
                    tables.append(pa.table(batch.rows.select(kept)))
                    yield batch

        added = self.derived.compute(read)
        table = pa.concat_tables(tables or [self.empty], promote_options="permissive")
        index = self._labels(table.column(self.index))
        for name in added.column_names:
            table = table.append_column(name, added.column(name))
        return to_pandas(table.select(columns), self.dtypes, index)

    def whole(self, pieces: Sequence[Piece]) -> pd.DataFrame:
        """All these pieces as one partition."""

        def read(batch_rows: int, columns: Sequence[str]) -> Iterator[Batch]:
            for piece in pieces:
                inputs = dask.compute(*piece.inputs, scheduler="synchronous")
                yield from piece.read(batch_rows, *inputs, columns=columns)

        return self(_Partition(0, Piece(read)))

    def _labels(self, column: pa.ChunkedArray) -> pd.Index:
        labels = column_to_pandas(column, self.dtypes[self.index])
        if self.index == ROW_NUMBER and len(labels) and (np.diff(labels) == 1).all():
            return pd.RangeIndex(labels[0], labels[-1] + 1)
        return pd.Index(labels, name=None if self.index.startswith("__") else self.index)


class Lineage(NamedTuple):
    """Where a frame's rows come from.

    width: the number of values in a row, by which the size of its partitions was chosen.
    complete: the columns whose nulls `dropna` has removed.
    """

    source: Source
    width: int
    complete: frozenset[str] = frozenset()


# By the token of each frame that was made here, for as long as it or a frame made from it lives.
_lineages: dict[str, Lineage] = {}


class StreamedTable(DaskTable):
    """further: columns of the source that the frame has left out, to be read all the same."""

    def __init__(self, frame: DaskFrame, lineage: Lineage, further: Sequence[str] = ()) -> None:
        self.frame, self.lineage = frame, lineage
        self._rows = without_nulls(lineage.source, sorted(lineage.complete))
        self.name, self.footprint = self._rows.name, self._rows.footprint
        self.selection = self._rows.selection
        self.index_column, self.is_thinned = self._rows.index_column, self._rows.is_thinned
        types = self._rows.schema.types
        hidden = {name for name in [self.index_column] if name and name not in frame.columns}
        self.schema = replace(
            self._rows.schema,
            types={name: types[name] for name in [*frame.columns, *further, *hidden]},
            extras=frozenset(hidden),
        )

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        return self._rows.pieces(columns, as_codes)

    def partitions(
        self, columns: Sequence[str], as_codes: Collection[str] = (), width: int | None = None
    ) -> list[list[Piece]]:
        return self._rows.partitions(columns, as_codes, self.lineage.width)

    def extended(self, columns: Sequence[str], derived: Derived) -> DaskFrame:
        if set(derived.needs) <= set(self.frame.columns):
            return super().extended(columns, derived)
        return to_dask(self._rows, columns, derived, orders=orders_in(self.frame))

    def inspect(self, columns: Collection[str]) -> None:
        """The source's schema has every type already."""

    def may_have_nulls(self, name: str) -> bool:
        return self._rows.may_have_nulls(name)

    def frame_of(self, subset: Source) -> DaskFrame:
        divisions = self.frame.divisions if self.frame.known_divisions else None
        return streamed_frame(subset, list(self.frame.columns), divisions, orders_in(self.frame))

    def holds(self, values: Any, name: str) -> bool:
        """Whether the values are the source's column of this name, in these very rows."""
        is_series = is_dask_frame(values) and values.name == name
        return is_series and lineage_of(values) == self.lineage


def streamed_frame(
    source: Source,
    columns: Sequence[str] | None = None,
    divisions: Sequence[Any] | None = None,
    orders: Orders | None = None,
) -> DaskFrame:
    """`to_dask(source, columns)`, which `lineage_of` will know.

    Unless they are given, the `orders` are read from the source.
    """
    source = source.as_written(source.schema.dictionaries)
    columns = source.schema.default_columns if columns is None else list(columns)
    source.schema.require(columns)
    orders = read_orders(source, columns) if orders is None else orders
    frame = to_dask(source, columns, divisions=divisions, orders=orders)
    if not source.in_memory and len(set(columns)) == len(columns):
        token = frame_token(frame)
        _lineages[token] = Lineage(source, source.row_width(columns))
        call_when_unused(frame, partial(_lineages.pop, token, None))
    return frame


def open_dask(frame: DaskFrame) -> DaskTable:
    lineage = lineage_of(frame) if frame.columns.is_unique else None
    return StreamedTable(frame, lineage) if lineage else DaskTable(frame)


def lineage_of(frame: DaskFrame) -> Lineage | None:
    """None unless the frame's rows can be streamed from a source."""
    token = frame_token(frame)
    if token in _lineages or (made_from := last_step(frame)) is None:
        return _lineages.get(token)
    parent, arguments = made_from
    for step, complete in _steps(parent, arguments):
        with suppress(KeyError, TypeError, ValueError):  # the argument named no columns after all
            if frame_token(step()) == token and (found := lineage_of(parent)):
                return found._replace(complete=found.complete.union(complete))
    return None


def _steps(
    parent: DaskFrame, arguments: Sequence[object]
) -> Iterator[tuple[Callable[[], DaskFrame], Sequence[str]]]:
    """The calls that may have had these arguments, each with the columns whose nulls it drops."""
    for names in (None, *(each for each in arguments if isinstance(each, str | list | tuple))):
        subset = parent.columns if names is None else [names] if isinstance(names, str) else names
        yield partial(parent.dropna, subset=names), subset
        yield partial(parent.dropna, subset=names, how="any"), subset
        if names is not None:
            yield partial(parent.__getitem__, names), ()
            yield partial(parent.drop, columns=names), ()
