"""Dates, timestamps, times of day and durations: as counts of their unit, and as ISO 8601 text."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import value_type
from dlinear.expressions.texts import BLANKS, by_value
from dlinear.expressions.zones import first_instant, instants_of, utc_offsets
from dlinear.stats.arrays import Ints

# Times in this module are in nanoseconds, unless they are counts of a column's own unit.
MICROSECOND, SECOND = 10**3, 10**9
DAY = 86_400 * SECOND
MICROS_A_DAY = float(DAY // MICROSECOND)
_UNITS = {"s": SECOND, "ms": 10**6, "us": MICROSECOND, "ns": 1}
_DATE_UNITS = {pa.date32(): DAY, pa.date64(): 10**6}
_EPOCH = datetime(1970, 1, 1)

_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = _DATE + r"(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
_TIMESTAMP = rf"^(?P<clock>{_CLOCK})\d{{0,3}} ?(?P<zone>Z|UTC|[-+]\d\d(?::?\d\d){{0,2}}|)$"
_OFFSET = re.compile(r" ?(?:Z|UTC|([-+])([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d))?)?)")
_NANOSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")
# As Python and pandas write a time of day or a duration.
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?")


class Moment(NamedTuple):
    """A parsed date or timestamp.

    clock: the time as it was written, since 1970.
    offset: its offset from UTC, if it had one.
    """

    clock: int
    offset: int | None = None

    @property
    def instant(self) -> int | None:
        return None if self.offset is None else self.clock - self.offset

    def in_zone(self, zone: str) -> int:
        """Its instant. If it has no offset of its own, its clock is read in this zone."""
        if self.instant is not None:
            return self.instant
        seconds, fraction = divmod(self.clock, SECOND)
        return first_instant(seconds, zone) * SECOND + fraction


class TimeIndex:
    """Finds, among some texts, the one that is the same time as another.

    Two times are the same instant if both have an offset. Otherwise their clocks must agree.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts: dict[tuple[str, int | None], str] = {}
        for text in texts:
            if (moment := parse_date(text)) is None:
                keys = [] if (count := parse_duration(text)) is None else [("duration", count)]
            elif moment.instant is None:
                keys = [("naive", moment.clock)]
            else:
                keys = [("instant", moment.instant), ("clock", moment.clock)]
            for key in keys:
                self._texts.setdefault(key, text)

    def __len__(self) -> int:
        return len(self._texts)

    def find(self, text: str, may_be_duration: bool) -> str | None:
        get = self._texts.get
        if (moment := parse_date(text)) is None:
            return get(("duration", parse_duration(text))) if may_be_duration else None
        alike = ("clock", moment.clock) if moment.instant is None else ("instant", moment.instant)
        return get(alike) or get(("naive", moment.clock))


def parse_moment(text: str) -> Moment | None:
    """None unless it is an ISO 8601 date, with or without a time and an offset."""
    try:
        moment = datetime.fromisoformat(text.strip(BLANKS).replace(" UTC", "Z"))
    except ValueError:
        return None
    digits, offset = _NANOSECONDS.search(text), moment.utcoffset()
    clock = _count(moment.replace(tzinfo=None) - _EPOCH)
    clock += int(digits[1].ljust(3, "0")) if digits else 0
    return Moment(clock, None if offset is None else _count(offset))


def parse_date(value: object) -> Moment | None:
    """As `parse_moment`, but only for text that starts as YYYY-MM-DD: '20240131' may be a code."""
    return parse_moment(value) if isinstance(value, str) and re.match(_DATE, value) else None


def has_offset(value: object) -> bool:
    moment = parse_moment(value) if isinstance(value, str) else None
    return moment is not None and moment.offset is not None


def parse_offset(text: str) -> int | None:
    """An offset such as 'Z' or '+05:30', in seconds east of UTC. None for any other text."""
    if not (found := _OFFSET.fullmatch(text)):
        return None
    sign, hours, minutes, seconds = found.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes) + int(seconds))


def parse_duration(text: str) -> int | None:
    """A time of day or a duration, such as '18:30:05.25' or '2 days, 1:00:00'. Otherwise None."""
    if not (found := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups()[:4])
    whole = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return whole * SECOND + int((found[5] or "").ljust(9, "0"))


def spells_a_time(value: object) -> bool:
    return isinstance(value, str) and (parse_date(value), parse_duration(value)) != (None, None)


def is_dated(dtype: pa.DataType) -> bool:
    return pa.types.is_date(dtype) or pa.types.is_timestamp(dtype)


def zone_of(dtype: pa.DataType) -> str | None:
    return getattr(dtype, "tz", None)


def unit_of(dtype: pa.DataType) -> int:
    return _DATE_UNITS.get(dtype) or _UNITS[dtype.unit]


def ticks(times: pa.Array) -> Ints:
    """Counts of the type's unit, with zero for a null."""
    counts = times.view(pa.int32() if times.type.bit_width == 32 else pa.int64())
    return counts.fill_null(0).to_numpy().astype(np.int64, copy=False)


def wall_clock(times: pa.Array) -> pa.Array:
    """The local time in the column's own zone, as timestamps without a zone."""
    if pa.types.is_date(times.type):
        return times.cast(pa.timestamp("ms"))
    if not (zone := zone_of(times.type)):
        return times
    seconds = _seconds(times)
    is_null = times.is_null().to_numpy(zero_copy_only=False)
    return pa.array(seconds + utc_offsets(seconds, zone), pa.timestamp("s"), mask=is_null)


def parse_texts(texts: pa.Array) -> pa.StructArray:
    """ISO 8601 text, to the microsecond: the `clock` as it was written, and the `instant` if it has
    an offset. Both are null for other text."""
    return by_value(texts, _parse_distinct)


def in_zone(times: pa.Array, zone: str) -> pa.Array:
    """The same instants, in this zone. Values that have no zone stay as they are."""
    if value_type(times.type) in (pa.string(), pa.large_string()):
        instants = pc.struct_field(parse_texts(times), "instant")
        times = instants if instants.null_count == times.null_count < len(times) else times
    dtype = value_type(times.type)
    return times.cast(pa.timestamp(dtype.unit, zone)) if zone_of(dtype) else times


def on_clock_of(times: pa.Array, zone: str) -> pa.Array:
    """As `in_zone`, but a time without a zone is taken to be on that zone's clock."""
    times = in_zone(times, zone)
    if value_type(times.type) in (pa.string(), pa.large_string()):
        clock, instants = parse_texts(times).flatten()
        if clock.null_count == times.null_count and instants.null_count == len(times):
            times = clock
    if times.type == pa.null():
        return times.cast(pa.timestamp("us", zone))
    if zone_of(times.type) or not is_dated(times.type):
        return times
    times = wall_clock(times)
    seconds, fraction = np.divmod(ticks(times), per_second := SECOND // unit_of(times.type))
    counts = instants_of(seconds, zone) * per_second + fraction
    is_null = times.is_null().to_numpy(zero_copy_only=False)
    return pa.array(counts, pa.timestamp(times.type.unit, zone), mask=is_null)


def as_texts(times: pa.Array) -> pa.Array:
    """The times as Python prints them, so that the text does not depend on their unit."""
    try:
        texts = list(_texts(times))
    except OverflowError:
        raise DataError(
            f"A column of {times.type} holds a value outside the years 1 to 9999. Check its unit."
        ) from None
    return pa.array(texts, pa.string(), mask=times.is_null().to_numpy(zero_copy_only=False))


def timestamp_text(clock: int, offset: int | None = None) -> str:
    """A timestamp as Python prints it. If its local time is outside the years 1 to 9999, in UTC."""
    try:
        moment = _EPOCH + timedelta(microseconds=clock // MICROSECOND)
    except OverflowError:
        if not offset:
            raise
        return timestamp_text(clock - offset, 0)
    zone = None if offset is None else timezone(timedelta(seconds=offset // SECOND))
    text = moment.replace(microsecond=0, tzinfo=zone).isoformat(" ")
    return text[:19] + _fraction(clock) + text[19:]


def duration_text(count: int) -> str:
    return f"{timedelta(seconds=count // SECOND)}{_fraction(count)}"


def _texts(times: pa.Array) -> Iterator[str]:
    dtype, unit = times.type, unit_of(times.type)
    counts = [count * unit for count in ticks(times).tolist()]
    if zone := zone_of(dtype):
        offsets = (utc_offsets(_seconds(times), zone) * SECOND).tolist()
        return (timestamp_text(at + by, by) for at, by in zip(counts, offsets, strict=True))
    if pa.types.is_duration(dtype):
        return map(duration_text, counts)
    part = slice(10) if pa.types.is_date(dtype) else slice(0 if is_dated(dtype) else 11, None)
    return (timestamp_text(count)[part] for count in counts)


def _parse_distinct(texts: pa.Array) -> pa.StructArray:
    parts = pc.extract_regex(pc.utf8_trim(texts.cast(pa.large_string()), BLANKS), _TIMESTAMP)
    clock_texts, zones = (pc.struct_field(parts, name) for name in ("clock", "zone"))
    try:
        clock = clock_texts.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # a day that no calendar has, such as 0000-00-00
        is_real = [bool(parse_date(text)) for text in clock_texts.to_pylist()]
        clock = pc.if_else(is_real, clock_texts, None).cast(pa.timestamp("us"))
    instant = pc.subtract(clock, by_value(zones, _offsets)).cast(pa.timestamp("us", "UTC"))
    return pa.StructArray.from_arrays([clock, instant], ["clock", "instant"])


def _offsets(zones: pa.Array) -> pa.Array:
    return pa.array(map(parse_offset, zones.to_pylist()), pa.duration("s"))


def _seconds(times: pa.Array) -> Ints:
    return ticks(times) // (SECOND // unit_of(times.type))


def _fraction(count: int) -> str:
    digits = f".{count % SECOND:09d}"
    return digits.removesuffix("000") if count % SECOND else ""


def _count(span: timedelta) -> int:
    return span // timedelta(microseconds=1) * MICROSECOND
