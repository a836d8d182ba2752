"""Clocks in every zone and year, against `zoneinfo`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from dlinear.errors import DataError
from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.parsing import parse_expression

# Half an hour of summer time, a skipped day, summer time in winter, and changes at midnight.
ZONES = ["America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "Europe/Dublin"]
ZONES += ["Africa/Casablanca", "America/Santiago", "CET"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def values(text, **columns):
    return evaluate(parse_expression(text, "where"), pa.record_batch(columns)).to_pylist()


@pytest.mark.parametrize("zone", ZONES)
def test_the_parts_of_an_instant_are_those_on_the_zones_clock(zone):
    random = np.random.default_rng(0)
    years = [1, 1700, 1883, 1945, 2011, 2024, 2038, 2099, 2100, 2499, 2500, 2501, 6000, 9999]
    starts = [(datetime(year, 1, 3, tzinfo=UTC) - EPOCH) // timedelta(seconds=1) for year in years]
    # On the hour, when clocks change, and a second before it.
    seconds = np.add.outer(starts, 3600 * random.integers(0, 361 * 24, 300)).ravel()
    seconds -= random.integers(0, 2, len(seconds))
    clocks = [(EPOCH + timedelta(seconds=s)).astimezone(ZoneInfo(zone)) for s in seconds.tolist()]
    t = pa.array(seconds * 1000, pa.timestamp("ms", zone))
    for part in ("year", "month", "day", "hour"):
        assert values(f"{part}(t)", t=t) == [getattr(clock, part) for clock in clocks]
    assert values("weekday(t)", t=t) == [clock.weekday() for clock in clocks]


@pytest.mark.parametrize(
    ("clock", "in_utc"),
    [
        ("2100-07-01 08:00", "2100-07-01 12:00"),
        ("9999-07-01 08:00", "9999-07-01 12:00"),
        ("0001-01-01 00:00", "0001-01-01 04:56:02"),
        ("2024-11-03 01:30", "2024-11-03 05:30"),  # shown twice
        ("2024-11-03 02:00", "2024-11-03 07:00"),
        ("2024-03-10 02:30", "2024-03-10 07:00"),  # skipped
        ("2024-03-10 03:30", "2024-03-10 07:30"),
    ],
)
def test_a_time_without_an_offset_is_the_first_instant_that_reaches_it(clock, in_utc):
    instant = datetime.fromisoformat(in_utc)
    t = pa.array([instant - timedelta(seconds=1), instant], pa.timestamp("s"))
    assert values(f"t >= '{clock}'", t=t.cast(pa.timestamp("s", ZONES[0]))) == [False, True]


def test_times_in_unlike_units_are_compared_exactly():
    fine = pa.array([-1, 0, 1, 2**63 - 1], pa.timestamp("ns"))
    days = pa.array([0, 0, 0, 2_932_896], pa.date32())  # the last is 9999-12-31
    assert values("fine < days", fine=fine, days=days) == [True, False, False, True]
    assert values("days == fine", fine=fine, days=days) == [False, True, False, False]
    assert values("days < fine", fine=fine, days=days) == [False, False, True, False]
    assert values("t < '9999-12-31 00:00:00.0000001'", t=days) == [True] * 4


def test_text_in_iso_8601_is_a_time_beside_one():
    t = ["2024-01-05", "2024-01-05 00:00:00", "2024-01-05T09:30+09:00", None]
    assert values("t <= '2024-01-05'", t=t) == [True, True, False, None]
    assert values("hour(t)", t=[*t[:2], "2024-01-05T09:30Z", None]) == [0, 0, 9, None]
    assert values("t == '2024-01-05T00:30Z'", t=t[2:]) == [True, None]
    assert values("t in ['2024-01-05', 'open']", t=[*t, "open", "shut"]) == [
        *(True, True, False, None, True, False)
    ]
    assert values("t > day", t=t[1:3], day=pa.array([19_727] * 2, pa.date32())) == [False, True]


@pytest.mark.parametrize("text", ["3/1/2024", "2024/01/03", "03.01.2024", "3 Jan 2024", "20240103"])
@pytest.mark.parametrize("use", ["t < '2024-03-02'", "t != '2024-01-03'", "month(t)"])
def test_dates_in_other_formats_are_never_compared_by_their_spelling(text, use):
    with pytest.raises(DataError, match=f"{text}.*not ISO 8601.*date_format"):
        values(use, t=["2024-01-01", text])


@pytest.mark.parametrize(
    ("use", "text", "message"),
    [
        ("t < '3/2/2024'", "12/1/2023", "ordered by its spelling"),
        ("t > '2-Feb-24'", "1-Mar-24", "ordered by its spelling"),
        ("t < t", "9/1/2024", "ordered by its spelling"),
        ("t > '3 days, 0:00:00'", "10 days", "ordered by its spelling"),
        ("t == '18:30'", "18:30:00", "not spelt like"),
        ("t in ['18:30']", "18:30:00", "not spelt like"),
        ("t < '12:00:00'", "8:30:00", "not spelt like"),
        ("hour(t)", "2024-01-05T09:30+09:00", "an offset but no zone"),
    ],
)
def test_times_in_text_are_refused_where_their_spelling_would_decide(use, text, message):
    with pytest.raises(DataError, match=message):
        values(use, t=[text])


def test_times_of_day_that_are_spelt_alike_are_compared():
    assert values("t < '12:00:00'", t=["08:30:00", "18:30:00"]) == [True, False]
