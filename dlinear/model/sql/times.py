"""Dates and times in SQL, in forms that do not depend on the session's zone."""

import re

import pyarrow as pa
from sqlglot import exp

from dlinear.errors import DataError
from dlinear.expressions.comparisons import constant_time
from dlinear.expressions.times import (
    MICROS_A_DAY,
    MICROSECOND,
    SECOND,
    is_dated,
    timestamp_text,
    unit_of,
    zone_of,
)
from dlinear.model.sql.building import Builder, Sql, cast, wrapped

# PostgreSQL takes these names for abbreviations, which have no summer time, and other engines may
# lack them. The IANA database makes each a link to the zone beside it.
_LINKED_ZONES = {
    "CET": "Europe/Brussels",
    "MET": "Europe/Brussels",
    "EET": "Europe/Athens",
    "WET": "Europe/Lisbon",
}
# Engines disagree about escapes and groups in a pattern.
_DATE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}"
# The years 1 to 9999, and those that nanoseconds can count. Engines keep the last for infinity.
_YEARS = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND - MICROSECOND
_IN_NANOSECONDS = -9_223_286_400 * SECOND, 2**63 - 2


class Times:
    """Each method takes a value with the Arrow type that it had in training."""

    def __init__(self, sql: Builder) -> None:
        self._sql, self._dialect = sql, sql.dialect

    def part(self, part: str, value: Sql, dtype: pa.DataType) -> Sql:
        clock = self._wall_clock(value, dtype, zone_of(dtype)) if is_dated(dtype) else value
        if part == "weekday":
            return self._dialect.fill(self._dialect.weekday, x=clock)
        return exp.Extract(this=exp.Var(this=part.upper()), expression=clock)

    def comparable(self, value: Sql, dtype: pa.DataType) -> Sql:
        """An instant is its time in UTC."""
        return self._wall_clock(value, dtype, "UTC") if is_dated(dtype) else value

    def constant(self, written: str, dtype: pa.DataType) -> Sql:
        """The time that the text spells, in the form that `comparable` gives."""
        count = constant_time(written, dtype)  # of nanoseconds
        if count % MICROSECOND and not self._keeps_nanoseconds(dtype):
            raise DataError(
                f"The model tells times apart by their nanoseconds, which {self._dialect.name} "
                "cannot do for this type. Round them to microseconds."
            )
        if is_dated(dtype):
            first, last = _IN_NANOSECONDS if self._keeps_nanoseconds(dtype) else _YEARS
            text = timestamp_text(min(max(count, first), last))
            return self._naive(exp.Literal.string(text), dtype)
        if pa.types.is_time(dtype):
            return cast(exp.Literal.string(timestamp_text(count)[11:]), "TIME")
        if self._dialect.duration is None:
            raise DataError(f"Durations are not exported to {self._dialect.name}. Use numbers.")
        seconds, fraction = divmod(abs(count), SECOND)
        text = f"{'-' if count < 0 else ''}{seconds}.{fraction // MICROSECOND:06d} seconds"
        return self._dialect.fill(self._dialect.duration, x=exp.Literal.string(text))

    def literal(self, written: str, dtype: pa.DataType) -> Sql:
        """The time that the text spells, as a value of this type."""
        if not zone_of(dtype):
            return self.constant(written, dtype)
        count = min(max(constant_time(written, dtype), _YEARS[0]), _YEARS[1])
        return cast(exp.Literal.string(timestamp_text(count, 0)), "TIMESTAMPTZ")

    def converted(self, value: Sql, dtype: pa.DataType) -> Sql:
        """A date, or a timestamp of any unit, as a value of this type."""
        return self._naive(value, dtype) if is_dated(dtype) and not zone_of(dtype) else value

    def days_between(self, start: Sql, end: Sql, dtype: pa.DataType) -> Sql:
        x, y = (self.comparable(each, dtype) for each in (start, end))
        elapsed = self._dialect.fill(self._dialect.elapsed, x=x, y=y)
        return self._sql.apply("/", cast(elapsed, "DOUBLE"), MICROS_A_DAY)

    def parsed(self, text: Sql, as_instant: bool) -> tuple[Sql, pa.DataType]:
        """ISO 8601 text as a timestamp and its type: the instant, or else the time as written."""
        pattern = exp.Literal.string(_DATE + (".*" if as_instant else "[T ]?[0-9:.]*"))
        found = self._dialect.fill(self._dialect.matched, x=text, pattern=pattern)
        dtype = pa.timestamp("us", "UTC" if as_instant else None)
        return cast(found, "TIMESTAMPTZ") if as_instant else found, dtype

    def _wall_clock(self, value: Sql, dtype: pa.DataType, zone: str | None) -> Sql:
        """A timestamp without a zone: as it stands, or if the type has one, as seen in `zone`."""
        if not (zone and zone_of(dtype)):
            return self._naive(value, dtype)
        # Engines disagree on the sign of an offset such as +05:30, or do not take one.
        if offset := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone):
            minutes = exp.Literal.string(60 * int(offset[2]) + int(offset[3]))
            shift = exp.Interval(this=minutes, unit=exp.Var(this="MINUTE"))
            return wrapped(self._sql.apply(offset[1], self._wall_clock(value, dtype, "UTC"), shift))
        name = self._dialect.text(_LINKED_ZONES.get(zone, zone))
        return self._dialect.fill(self._dialect.wall_clock, x=value, zone=name)

    def _naive(self, value: Sql, dtype: pa.DataType) -> Sql:
        dialect = self._dialect
        name = dialect.nanoseconds if self._keeps_nanoseconds(dtype) else dialect.naive
        return dialect.fill(f"CAST(:x AS {name})", x=value)

    def _keeps_nanoseconds(self, dtype: pa.DataType) -> bool:
        return bool(self._dialect.nanoseconds) and is_dated(dtype) and unit_of(dtype) == 1
