"""Row filters in pyarrow's form, and the files and row groups that they rule out."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.sources.parquet.footers import Footer, opened
from dlinear.sources.parquet.stream import key_value
from dlinear.sources.schema import Schema

_ARROW_ERRORS = (pa.ArrowException, ValueError, TypeError)


class Filter:
    def __init__(self, filters: Any, schema: Schema) -> None:
        try:
            self.predicate = pq.filters_to_expression(filters)
            self.columns = _columns_of(filters, schema)
            schema.require(self.columns)
            self._schema = schema.to_arrow(self.columns)
            self._schema.empty_table().filter(self.predicate)
        except DataError:
            raise
        except _ARROW_ERRORS as error:
            raise DataError(
                f"The filters cannot be applied: {filters!s:.200} gives "
                f"{str(error).splitlines()[0]!r}. "
                "Write them as [(column, operator, value), ...], with values of the column's type."
            ) from None
        self._operators = set() if isinstance(filters, pc.Expression) else _operators(filters)

    def row_groups(self, filesystem: AbstractFileSystem, footer: Footer) -> Sequence[int]:
        """The row groups whose hive keys and statistics leave room for a match."""
        stored = footer.layout.types
        known = pc.scalar(True)
        for field in self._schema:
            if field.name not in stored:
                value, column = key_value(footer.file, field), pc.field(field.name)
                known &= (column == value) if value.is_valid else column.is_null()
            elif (
                field.name in footer.layout.index
                or stored[field.name] != field.type
                or self._may_match_nan(field)
            ):
                return range(len(footer.group_rows))
        with opened(filesystem, footer.file) as handle:
            fragment = ds.ParquetFileFormat().make_fragment(handle, partition_expression=known)
            return [group.id for group in fragment.subset(self.predicate, self._schema).row_groups]

    def _may_match_nan(self, field: pa.Field) -> bool:
        """Statistics leave NaN out, so they cannot rule out a test that NaN passes."""
        ordinary = self._operators and self._operators.isdisjoint({"!=", "not in"})
        return pa.types.is_floating(field.type) and not ordinary


def _conditions(filters: Any) -> Iterator[Any]:
    for entry in filters:
        yield from [entry] if isinstance(entry[0], str) else entry


def _operators(filters: Any) -> set[str]:
    return {operator for _, operator, _ in _conditions(filters)}


def _columns_of(filters: Any, schema: Schema) -> list[str]:
    if isinstance(filters, pc.Expression):
        # An expression does not list its fields. A column too many here is only read in vain.
        return [n for n in schema.types if n in str(filters) and n not in schema.conflicts]
    return list(dict.fromkeys(name for name, _, _ in _conditions(filters)))
