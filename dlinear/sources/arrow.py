"""Arrow tables in memory, which Polars' are too, as sources."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.frames.columns import schema_of, usable
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source, batch_of, row_ranges


class ArrowTable(Source):
    name = "the table"
    in_memory = True

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.schema, self.index_column = described(table)

    def pieces(self, columns: Sequence[str], as_codes: Collection[str] = ()) -> list[Piece]:
        table = self._table.select(columns).replace_schema_metadata()
        ranges = [range(len(self._table))[rows] for rows in row_ranges(*self._table.shape)]
        return [Piece(_Slice(table, rows), n_rows=len(rows)) for rows in ranges]

    def may_have_nulls(self, name: str) -> bool:
        return self._table.column(name).null_count > 0


def described(table: pa.Table) -> tuple[Schema, str | None]:
    """Its schema, and the column that pandas stored its index in, if there is just one."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in stored if name in table.column_names]
    schema = schema_of(zip(table.column_names, table.columns, strict=True))
    return replace(schema, extras=frozenset(index)), index[0] if len(index) == 1 else None


def usable_batch(rows: pa.RecordBatch) -> pa.RecordBatch:
    names = rows.schema.names
    arrays = [usable(array, name) for array, name in zip(rows.columns, names, strict=True)]
    return batch_of(arrays, names, len(rows)).replace_schema_metadata(rows.schema.metadata)


@dataclass(frozen=True)
class _Slice:
    table: pa.Table
    rows: range

    def __call__(self, batch_rows: int) -> Iterator[Batch]:
        for rows in self.table.slice(self.rows.start, len(self.rows)).to_batches(batch_rows):
            if len(rows):
                yield Batch(usable_batch(rows), ArrowTable.name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled slice would carry the buffers of the whole table. Concatenating copies.
        copies = [pa.concat_batches([rows]) for rows, _ in self(len(self.rows))]
        return type(self), (pa.Table.from_batches(copies), range(len(self.rows)))
