"""Arrow tables in memory, which Polars' are too, as sources."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.frames.columns import schema_of, to_arrow
from dlinear.sources.source import Source, batch_of, row_ranges


class ArrowTable(Source):
    name = "the table"
    in_memory = True

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
        index = [name for name in stored if name in table.column_names]
        schema = schema_of(zip(table.column_names, table.columns, strict=True))
        self.schema = replace(schema, extras=frozenset(index))
        self.index_column = index[0] if len(index) == 1 else None

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        table = self._table.select(columns).replace_schema_metadata()
        ranges = [range(len(self._table))[rows] for rows in row_ranges(*self._table.shape)]
        return [Piece(_Slice(table, rows), n_rows=len(rows)) for rows in ranges]

    def may_have_nulls(self, name: str) -> bool:
        return self._table.column(name).null_count > 0


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    rows: range

    def __call__(self, batch_rows: int) -> Iterator[Batch]:
        return (Batch(rows, ArrowTable.name) for rows in self._usable().to_batches(batch_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice would carry the buffers of the whole table.
        rows = self._usable()
        copy = rows.take(np.arange(len(rows))) if rows.num_columns else rows
        return type(self), (copy, range(len(self.rows)))

    def _usable(self) -> pa.Table:
        if not self.table.num_columns:
            return pa.table(batch_of([], [], len(self.rows)))
        part = self.table.slice(self.rows.start, len(self.rows))
        return pa.table({name: to_arrow(part.column(name), name) for name in part.column_names})
