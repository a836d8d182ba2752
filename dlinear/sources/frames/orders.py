"""The pandas types of a source's ordered categories.

Dask can join partitions only if their ordered categories are the same. No footer lists them, and
they may differ between row groups, so they are found by reading those columns.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from dlinear.expressions.kinds import Kind
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Read
from dlinear.sources.source import BATCH_ROWS, Source

Orders: TypeAlias = Mapping[str, pd.CategoricalDtype]


def read_orders(source: Source, columns: Iterable[str]) -> Orders:
    """For those of the columns that have an order. If none has, nothing is read."""
    schema = source.schema
    # Parquet keeps the order of text only.
    names = [
        name
        for name in dict.fromkeys(columns)
        if name in schema.ordered and (source.in_memory or schema.kind(name) is Kind.TEXT)
    ]
    if not names:
        return {}
    pieces, found = source.pieces(names, names), {name: _Categories() for name in names}
    for each in gather_pieces(pieces, _categories, "Reading ordered categories", source.in_memory):
        for name, own in each.items():
            found[name].add(own.order, own.values)
    return {name: each.dtype(schema.types[name]) for name, each in found.items() if each.order}


def orders_in(frame: Any) -> Orders:
    """Those that a frame has already."""
    return {name: dtype for name, dtype in frame.dtypes.items() if getattr(dtype, "ordered", False)}


@dataclass
class _Categories:
    """As in a fit, the longest ordered dictionary comes first, and then any other values sorted."""

    order: list[Any] = field(default_factory=list)
    values: set[Any] = field(default_factory=set)

    def add(self, order: list[Any], values: Iterable[Any]) -> None:
        self.order = max(self.order, order, key=len)
        self.values.update(values)

    def dtype(self, value_type: pa.DataType) -> pd.CategoricalDtype:
        listed = pa.array([*self.order, *sorted(self.values.difference(self.order))], value_type)
        return pd.CategoricalDtype(listed.unique().to_pandas().dropna(), ordered=True)


def _categories(read: Read, piece: int) -> dict[str, _Categories]:
    found: dict[str, _Categories] = {}
    for rows, _ in read(BATCH_ROWS):
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            is_ordered = getattr(column.type, "ordered", False)
            distinct = column.dictionary if pa.types.is_dictionary(column.type) else column.unique()
            values = distinct.drop_null().to_pylist()
            found.setdefault(name, _Categories()).add(values if is_ordered else [], values)
    return found
