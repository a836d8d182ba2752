"""Dates and instants in CSV are those that were written, as they would be in Parquet."""

import json
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.csv.conversion import staged
from dlinear.sources.spellings import OFFSETS_KEY

YEARS = [1, 24, 999, 1582, 1677, 1969, 2024, 2263, 9999]
NEW_YORK = ["2024-01-01 09:00:00-05:00", "2024-07-01 09:00:00-04:00"]


@pytest.fixture
def read(tmp_path):
    def read(values, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("t,x\n" + "".join(f'"{value}",1\n' for value in values))
        return pq.read_table(staged(dl.CsvSource(path, **options)), columns=["t"])

    return read


def column(values, dtype):
    return pa.table({"t": pa.array(values, dtype)})


@pytest.mark.parametrize("zone", [None, UTC, timezone(-timedelta(hours=3, minutes=30))])
def test_instants_of_every_year(read, zone):
    times = [datetime(year, 12, 31, 9, 30, 1, year % 2 * 500, zone) for year in YEARS]
    expected = pa.table({"t": [*times, None]})
    assert read([*(each.isoformat() for each in times), ""]).equals(expected)


def test_years_without_their_leading_zeros(read):
    expected = column([date(year, 1, 31) for year in YEARS], pa.date32())
    assert read(f"{year}-01-31" for year in YEARS).equals(expected)


@pytest.mark.parametrize(
    "values",
    [
        ["24-01-31", "25-01-31"],
        ["24-01-31", "2025-01-31"],
        ["1-01-24"],
        ["2024-01-31 09:00", "2024-01-31 09:00Z"],
        ["2024-01-31 09:00 EST"],
        ["2024-02-30"],
        ["2024-01-31x"],
        ["2024-01-31 09:00:00.1234567x9"],
    ],
)
def test_what_is_not_plainly_a_time_stays_text(read, values):
    assert read(values)["t"].to_pylist() == values


@pytest.mark.parametrize(
    ("ending", "zone", "hour_in_utc"),
    [(" UTC", "UTC", 9), ("Z", "UTC", 9), ("+00", "UTC", 9), (" +0900", "+09:00", 0)],
)
def test_spellings_of_an_offset(read, ending, zone, hour_in_utc):
    instant = datetime(2024, 1, 31, hour_in_utc, 0, 0, 250_000, UTC)
    assert read([f"2024-01-31 09:00:00.25{ending}"]).equals(
        column([instant], pa.timestamp("us", zone))
    )


def test_nanoseconds_only_where_the_digits_need_them_and_the_years_allow(read):
    assert read(["1970-01-01 00:00:01.000002000"]).equals(column([1_000_002], pa.timestamp("us")))
    assert read(["1970-01-01 01:00:00.0000001+01:00", "1970-01-01 01:00+01:00"]).equals(
        column([100, 0], pa.timestamp("ns", "+01:00"))
    )
    assert read(["9999-12-31 23:59:59.9999999"])["t"].to_pylist() == [datetime.max]


def test_an_offset_keeps_the_clock_hour(tmp_path):
    times = pd.date_range("2024-01-01", periods=96, freq="h", tz="Asia/Tokyo")
    pd.DataFrame({"t": times, "y": (times.hour >= 9) * 1}).to_csv(tmp_path / "a.csv", index=False)
    model = dl.LinearRegression(formula="y ~ I(hour(t) >= 9)").fit(tmp_path / "a.csv")
    assert_allclose(model.coef_, [1])


def test_several_offsets_give_the_instants_and_a_note(read):
    written = [*NEW_YORK, "1500-01-01 09:00:00-04:56:02"]
    rows = read(written)
    assert rows["t"].to_pylist() == list(map(datetime.fromisoformat, written))
    assert json.loads(rows.field("t").metadata[OFFSETS_KEY]) == ["-05:00", "-04:56:02", "-04:00"]


def test_a_named_zone_gives_the_clock_of_several_offsets(read):
    rows, zone = read(NEW_YORK, time_zone="America/New_York"), ZoneInfo("America/New_York")
    expected = [datetime(2024, month, 1, 9, tzinfo=zone) for month in (1, 7)]
    assert rows.equals(column(expected, pa.timestamp("us", zone.key)))
    assert OFFSETS_KEY not in (rows.field("t").metadata or {})


@pytest.mark.parametrize(
    ("form", "written", "value"),
    [
        ("%m/%d/%Y", "3/1/2024", date(2024, 3, 1)),
        ("%Y/%m/%d", "0001/01/03", date(1, 1, 3)),
        ("%d.%m.%Y", "31.12.9999", date(9999, 12, 31)),
        ("%d %b %Y", "3 Jan 2024", date(2024, 1, 3)),
        ("%B %d, %Y", "February 29, 2024", date(2024, 2, 29)),
        ("%d-%b-%y", "03-JAN-69", date(1969, 1, 3)),
        ("%Y%m%d", "20240103", date(2024, 1, 3)),
        ("%Y-%d-%m", "2024-03-01", date(2024, 1, 3)),
        ("%Y-%m", "2024-03", date(2024, 3, 1)),
        ("%D %I:%M %p", "3/1/24 1:05 PM", datetime(2024, 3, 1, 13, 5)),
        (
            "%d/%m/%Y %T.%f %z",
            "3/1/2024 09:00:00.5 +0900",
            pd.Timestamp("2024-01-03 09:00:00.5+09"),
        ),
    ],
)
def test_date_format(read, form, written, value):
    assert read([written, "NA"], date_format=form).equals(pa.table({"t": [value, None]}))


@pytest.mark.parametrize("odd", ["31/02/2024", "29/02/2023", "3/1/24", "1/13/2024", "3/1/2024 x"])
def test_a_value_that_does_not_fit_the_format_is_named(read, odd):
    with pytest.raises(dl.DataError, match=f"'t' holds '{odd}', which is no date"):
        read(["3/1/2024", odd], date_format="%d/%m/%Y")


@pytest.mark.parametrize(("written", "form"), [("3/1/24", "%d/%m/%Y"), ("2024111", "%Y%m%d")])
def test_a_format_that_reads_nothing_is_refused(read, written, form):
    with pytest.raises(dl.DataError, match="no column holds dates"):
        read([written], date_format=form)


def test_a_number_that_is_no_date_is_named(read):
    with pytest.raises(dl.DataError, match="holds '20240231'"):
        read([20240131, 20240231], date_format="%Y%m%d")


@pytest.mark.parametrize(("form", "written"), [(None, "2024-01-03"), ("%d/%m/%Y", "3/1/2024")])
def test_a_file_whose_dates_are_all_missing_takes_the_others_type(tmp_path, form, written):
    for name, value in {"a.csv": "", "b.csv": written}.items():
        (tmp_path / name).write_text(f"t,x\n{value},1\n")
    rows = pq.read_table(staged(dl.CsvSource(tmp_path, date_format=form)))
    assert rows["t"].to_pylist() == [None, date(2024, 1, 3)]


def test_a_format_leaves_other_columns_as_they_are(tmp_path):
    (tmp_path / "a.csv").write_text("day,id,iso\n20240103,20240103,2024-01-03\n20240104,7,\n")
    rows = pq.read_table(staged(dl.CsvSource(tmp_path / "a.csv", date_format="%Y%m%d")))
    assert rows.schema.types[:3] == [pa.date32(), pa.int64(), pa.date32()]


def test_several_offsets_can_be_compared_as_instants_but_have_no_hour(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"t,y\n{NEW_YORK[0]},1\n{NEW_YORK[1]},2\n")
    chosen = dl.CsvSource(path, where="t == '2024-07-01 13:00:00Z'")
    assert dl.read_parquet(chosen)["y"].compute().tolist() == [2]
    with pytest.raises(dl.DataError, match=r"several offsets.*time_zone"):
        dl.LinearRegression(formula="y ~ hour(t)").fit(path)
