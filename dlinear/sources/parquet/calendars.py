"""Dates that Spark wrote in the Julian calendar, converted to the Gregorian one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlinear.errors import DataError
from dlinear.expressions.times import ticks, unit_of, zone_of
from dlinear.sources.parquet.footers import int96_columns
from dlinear.stats.arrays import Ints

_SPARK = b"org.apache.spark."
_UTC_NAMES = (b"UTC", b"Etc/UTC", b"GMT", b"Etc/GMT", b"Z", b"+00:00")
# In days since 1970: the first Gregorian day, 1 January 1900, and the Julian 1 March of the year 0.
_REFORM, _YEAR_1900, _JULIAN_ORIGIN = -141_427, -25_567, -719_470


class Calendar:
    """Which of a file's columns are in the Julian calendar, if any. `origin` is the file's name.

    Spark 2 always wrote the days before 15 October 1582 in that calendar, and later versions do on
    request. A file's footer says so.
    """

    def __init__(self, metadata: pq.FileMetaData, origin: str) -> None:
        notes = metadata.metadata or {}
        version = notes.get(_SPARK + b"version", b"9")
        # Whether all its dates, and all its timestamps with a zone, are.
        self._has_legacy_types = _SPARK + b"legacyDateTime" in notes or version.startswith(b"2.")
        has_int96 = _SPARK + b"legacyINT96" in notes or version.startswith((b"2.", b"3.0."))
        self._legacy_int96 = int96_columns(metadata) if has_int96 else []
        self._is_utc = notes.get(_SPARK + b"timeZone") in _UTC_NAMES
        self._origin = origin

    def rebased_batch(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not ((self._has_legacy_types or self._legacy_int96) and rows.num_columns):
            return rows
        names = rows.schema.names
        return pa.record_batch(list(map(self.rebased, names, rows.columns)), names)

    def rebased(self, name: str, values: pa.Array) -> pa.Array:
        """The dates that the writer meant, in the Gregorian calendar that Parquet prescribes."""
        is_date = pa.types.is_date32(values.type)
        is_legacy_type = self._has_legacy_types and (is_date or zone_of(values.type))
        if not (is_legacy_type or name in self._legacy_int96):
            return values
        counts, per_day = ticks(values), unit_of(pa.date32()) // unit_of(values.type)
        days = counts // per_day
        # Before 1900, Java's old classes also gave each zone another offset than it had.
        if not (is_date or self._is_utc) and (days < _YEAR_1900).any():
            raise DataError(
                f"Column {name!r} has timestamps from before 1900 in {self._origin}, which Spark "
                "wrote in its legacy calendar, so that their meaning depends on the writer's time "
                "zone. Write it again with Spark's rebase modes set to CORRECTED, or leave the "
                "column out."
            )
        counts = counts + per_day * np.where(days < _REFORM, _same_date(days) - days, 0)
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        return pa.array(counts.astype(np.int32 if is_date else np.int64), values.type, mask=is_null)


def _same_date(days: Ints) -> Ints:
    """The Gregorian day whose year, month and day are the Julian ones of this day."""
    # Years start in March here, so that the leap day comes last.
    years = (4 * (days - _JULIAN_ORIGIN) + 3) // 1461
    day_of_year = days - _JULIAN_ORIGIN - 1461 * years // 4
    first_of_march = (12 * (years - 1970) + 2).astype("datetime64[M]").astype("datetime64[D]")
    return first_of_march.astype(np.int64) + day_of_year
