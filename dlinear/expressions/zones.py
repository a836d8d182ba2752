"""Offsets from UTC, for every year from 1 to 9999.

They come from `zoneinfo`, since Arrow's own kernels know no summer time after 2037. All times here
are in seconds since 1970.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.arrays import Ints

_EPOCH, _SECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(seconds=1)
_DAY = 86_400
# No zone changes its offset before 1800. From 2100 each follows a rule of the calendar, and the
# calendar repeats after 400 years.
_EARLIEST, _RULED, _CYCLE = -62_091 * _DAY, 47_482 * _DAY, 146_097 * _DAY
# A zone's changes are searched for, and cached, in spans of this length.
_SPAN = 366 * _DAY


def utc_offsets(instants: Ints, zone: str) -> Ints:
    """The zone's offset from UTC at each instant."""
    if (fixed := _zone_named(zone).utcoffset(None)) is not None:
        return np.full(len(instants), fixed // _SECOND)
    if not len(instants):
        return instants
    instants = np.maximum(instants, _EARLIEST)
    if instants.max() >= _RULED + _CYCLE:
        instants = np.where(instants < _RULED, instants, _RULED + (instants - _RULED) % _CYCLE)
    spans = np.flatnonzero(np.bincount((instants - _EARLIEST) // _SPAN)).tolist()
    starts, offsets = np.array([each for span in spans for each in _offsets_in(span, zone)]).T
    return offsets[starts.searchsorted(instants, side="right") - 1]


def first_instant(clock: int, zone: str) -> int:
    """The first instant at which the zone's clock shows this time.

    If the clock skips that time, as when summer time starts, it is the instant of the jump.
    """

    def offset(instant: int) -> int:
        return int(utc_offsets(np.array([instant]), zone)[0])

    before, after = offset(clock - _DAY), offset(clock + _DAY)
    if offset(clock - before) == before:
        return clock - before
    candidates = range(clock - max(before, after), clock - after + _DAY)
    return candidates[bisect_left(candidates, clock, key=lambda at: at + offset(at))]


def instants_of(clocks: Ints, zone: str) -> Ints:
    """`first_instant` for many times. Only those that the clock skips are searched for."""
    before = utc_offsets(clocks - _DAY, zone)
    instants = clocks - before
    is_changed = utc_offsets(instants, zone) != before
    after = clocks - utc_offsets(clocks + _DAY, zone)
    is_shown = after + utc_offsets(after, zone) == clocks
    instants = np.where(is_changed, after, instants)
    for row in np.flatnonzero(is_changed & ~is_shown):
        instants[row] = first_instant(int(clocks[row]), zone)
    return instants


@cache
def _zone_named(name: str) -> tzinfo:
    try:
        return datetime.strptime(name, "%z").tzinfo or UTC if name[0] in "+-" else ZoneInfo(name)
    except (ValueError, ZoneInfoNotFoundError):
        raise DataError(
            f"The time zone {name!r:.60} is not known on this machine. Check its name, or install "
            "the package tzdata."
        ) from None


@cache
def _offsets_in(span: int, name: str) -> list[tuple[int, int]]:
    """The offset at the span's start and after each change, with the instant from which it holds.

    No zone has changed twice in one day.
    """
    zone, start = _zone_named(name), _EARLIEST + span * _SPAN

    def offset(instant: int) -> int:
        return ((_EPOCH + instant * _SECOND).astimezone(zone).utcoffset() or timedelta()) // _SECOND

    found = [(start, offset(start))]
    for end in range(start + _DAY, start + _SPAN + 1, _DAY):
        if (new := offset(end)) != found[-1][1]:
            day = range(end - _DAY, end + 1)
            found.append((day[bisect_left(day, True, key=lambda at: offset(at) == new)], new))
    return found
