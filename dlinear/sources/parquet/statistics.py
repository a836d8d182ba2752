"""The least and greatest values that a file records for its row groups."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.sources.parquet.calendars import LegacyCalendar
from dlinear.sources.parquet.footers import Footer, columns_in, metadata_of
from dlinear.sources.parquet.widening import widened


@dataclass(frozen=True)
class Statistics:
    """They are read only if they are asked for."""

    filesystem: AbstractFileSystem
    footer: Footer

    def bounds(self, field: pa.Field) -> tuple[pa.Array, pa.Array]:
        """For each row group. Both are null unless they are recorded and can be relied on."""
        pairs = (self._pair(field, group) for group in range(len(self.footer.group_rows)))
        both = pa.concat_arrays([pa.nulls(2, field.type) if p is None else p for p in pairs])
        return both[::2], both[1::2]

    def _pair(self, field: pa.Field, group: int) -> pa.Array | None:
        layout, origin = self.footer.layout, self.footer.file.name
        name, stored = layout.renames.get(field.name, field.name), layout.types[field.name]
        if name is None or name not in self._positions or pa.types.is_time(stored):
            return None
        statistics = self._metadata.row_group(group).column(self._positions[name]).statistics
        if statistics is None or not statistics.has_min_max:
            return None
        try:
            pair = pa.array([statistics.min, statistics.max], stored)
            pair = self._calendar.rebased(name, pair) if self._calendar else pair
            pair = widened(pair, field, True, origin).cast(field.type)
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            return None
        return None if pc.is_null(pair, nan_is_null=True).true_count else pair

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        return metadata_of(self.filesystem, self.footer)

    @cached_property
    def _calendar(self) -> LegacyCalendar | None:
        return LegacyCalendar.of(self._metadata, self.footer.file.name)

    @cached_property
    def _positions(self) -> dict[str, int]:
        schema = columns_in(self._metadata)
        return {schema.column(index).path: index for index in range(len(schema))}
