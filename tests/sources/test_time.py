"""A date or an instant means the same however a file stores it."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import write

STILL_VALID = datetime(9999, 12, 31)
SPARK = "org.apache.spark."


def column(source, name):
    return pa.table(dl.read_parquet(source).compute())[name].to_pylist()


def n_rows(path, where):
    return len(dl.read_parquet(dl.ParquetSource(path, where=where)))


@pytest.fixture
def int96(tmp_path):
    ends = [STILL_VALID, datetime(2021, 5, 1), datetime(2024, 5, 1)] * 40
    rows = {"valid_to": ends, "y": [1.0, 0, 0] * 40}
    return write(tmp_path / "spark", rows, use_deprecated_int96_timestamps=True, store_schema=False)


def test_int96_reaches_the_year_9999(int96, tmp_path):
    assert n_rows(int96, "valid_to > '2023-01-01'") == 80
    model = dl.LinearRegression(formula="y ~ I(year(valid_to) == 9999)")
    for data in (ds.dataset(int96), int96):
        assert_allclose(model.fit(data).coef_, [1])
    model.predict_to_parquet(int96, tmp_path / "scores", keep="valid_to")
    assert column(tmp_path / "scores", "valid_to")[0] == STILL_VALID


def test_files_in_unlike_units_are_widened_to_one_that_holds_their_values(tmp_path):
    fine = {"t": pa.array([10**18], pa.timestamp("ns"))}
    far = write(tmp_path / "far", fine, {"t": [STILL_VALID]}, {"t": [date(1, 1, 1)]})
    assert column(far, "t") == [datetime(2001, 9, 9, 1, 46, 40), STILL_VALID, datetime(1, 1, 1)]
    finer = {"t": pa.array([1], pa.timestamp("ns"))}
    near = write(tmp_path / "near", finer, {"t": [datetime(1970, 1, 1)]})
    assert n_rows(near, "t > '1970-01-01'") == 1
    with pytest.raises(dl.DataError, match=r"'t' is timestamp\[ns\].*Give it one type"):
        column(write(tmp_path / "both", finer, {"t": [STILL_VALID]}), "t")


def test_hive_keys_are_compared_as_times(tmp_path):
    for day in range(1, 10):
        write(tmp_path / f"day=2024-01-0{day} 00%3A00%3A00", {"y": [float(day)]})
    assert n_rows(tmp_path, "day <= '2024-01-05'") == 5
    assert len(dl.read_parquet(dl.ParquetSource(tmp_path, [("day", "=", date(2024, 1, 5))]))) == 1
    assert_allclose(dl.LinearRegression(formula="y ~ day(day)").fit(tmp_path).coef_, [1])


def test_csv_dates_that_are_not_iso_get_a_remedy_that_works(tmp_path):
    days = pd.date_range("2023-12-01", "2024-06-03")
    (path := tmp_path / "a.csv").write_text(
        "day\n" + "".join(f"{d.month}/{d.day}/{d.year}\n" for d in days)
    )
    with pytest.raises(dl.DataError, match=r"'12/1/2023', which is not ISO 8601.*date_format"):
        n_rows(path, "day < '2024-03-02'")
    source = dl.CsvSource(path, date_format="%m/%d/%Y", where="day < '2024-03-02'")
    assert len(dl.read_parquet(source)) == 92


def legacy(folder, values, notes, **options):
    table = pa.table({"t": values}, metadata={SPARK + key: text for key, text in notes.items()})
    return write(folder, table, row_group_size=1, **options)


# Spark's own tests give these: the Julian day's number, and the date that it was written for.
JULIAN_DAYS = {
    -719_164: date(1, 1, 1),
    -354_280: date(1000, 1, 1),
    -141_428: date(1582, 10, 4),
    -141_427: date(1582, 10, 15),
    19_723: date(2024, 1, 1),
}


@pytest.mark.parametrize("notes", [{"legacyDateTime": ""}, {"version": "2.4.8"}], ids=str)
def test_dates_in_sparks_legacy_calendar_are_those_that_it_meant(notes, tmp_path):
    folder = legacy(tmp_path, pa.array([*JULIAN_DAYS, None], pa.date32()), notes)
    assert column(folder, "t") == [*JULIAN_DAYS.values(), None]
    assert [n_rows(folder, f"t == '{day}'") for day in JULIAN_DAYS.values()] == [1] * 5


@pytest.mark.parametrize("key", ["legacyDateTime", "legacyINT96"])
def test_its_old_timestamps_need_a_writer_in_utc(key, tmp_path):
    noons = pa.array(
        [(24 * day + 12) * 3600 * 10**6 for day in JULIAN_DAYS], pa.timestamp("us", "UTC")
    )
    options = {"use_deprecated_int96_timestamps": key == "legacyINT96"}
    in_utc = legacy(tmp_path / "a", noons[1:], {key: "", "timeZone": "UTC"}, **options)
    if pq.read_table(in_utc, coerce_int96_timestamp_unit="us")["t"][0].value != noons[1].value:
        pytest.skip("this pyarrow cannot write so early an INT96")
    found = [(t.date(), t.hour) for t in column(in_utc, "t")]
    assert found == [(day, 12) for day in JULIAN_DAYS.values()][1:]
    notes = {key: "", "timeZone": "Asia/Tokyo"}
    assert n_rows(legacy(tmp_path / "b", noons[-1:], notes, **options), "hour(t) == 12") == 1
    with pytest.raises(dl.DataError, match=r"before 1900.*CORRECTED"):
        column(legacy(tmp_path / "c", noons, notes, **options), "t")


@pytest.fixture
def new_york():
    clocks = pd.to_datetime(["2024-01-01 09:00", "2024-07-01 09:00", "2100-07-01 21:00"])
    # Given only the name, pandas 2 asks pytz, which knows no summer time after 2037.
    t = clocks.tz_localize(ZoneInfo("America/New_York")).repeat(3)
    return pd.DataFrame({"t": t, "x": [0, 1, 2] * 3, "y": [1, 3, 5, 11, 13, 15, 21, 23, 25.0]})


def in_other_forms(rows):
    in_utc = rows.t.dt.tz_convert(UTC)
    forms = [in_utc, in_utc.dt.as_unit("ns"), in_utc.astype(str), rows.t.dt.tz_localize(None)]
    return [rows.assign(t=t) for t in forms]


@pytest.mark.parametrize("right", ["x | t", "x + C(t)", "x + C(hour(t)) + C(month(t))"])
def test_an_instant_scores_alike_in_any_zone(right, new_york):
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(new_york)
    for rows in in_other_forms(new_york):
        assert_allclose(model.predict(rows), new_york.y)
        assert model.predict_one(rows.iloc[8].to_dict())["prediction"] == pytest.approx(25)


def test_an_instant_finds_its_group_in_any_zone(new_york, tmp_path):
    dl.fit_by(dl.LinearRegression(), new_york, "y", by="t").save(tmp_path / "groups.json")
    models = dl.load(tmp_path / "groups.json")
    assert models["2024-07-01T13:00Z"] is models[new_york.t[3]] is models["2024-07-01 09:00"]
    for rows in in_other_forms(new_york):
        assert_allclose(models.predict_frame(rows).prediction.compute(), new_york.y)
        assert models.evaluate(rows, "y").metrics["rmse"] == pytest.approx(0, abs=1e-12)


def test_a_date_is_one_level_as_pandas_parquet_and_hive_store_it(tmp_path):
    rows = pd.DataFrame(
        {"day": pd.to_datetime(["2024-01-01", "2024-01-02"] * 2), "y": [1.0, 5, 3, 7]}
    )
    dated = pa.table(rows).cast(pa.schema({"day": pa.date32(), "y": pa.float64()}))
    pq.write_to_dataset(dated, tmp_path / "hive", partition_cols=["day"])
    write_deltalake(tmp_path / "delta", dated, partition_by="day")
    forms = [rows, dated, tmp_path / "hive", tmp_path / "delta"]
    for training in forms:
        model = dl.LinearRegression(formula="y ~ C(day, ref='2024-01-02')").fit(training)
        assert_allclose(model.coef_, [-4])
        for data in forms:
            assert_allclose(np.sort(model.predict_frame(data).prediction.compute()), [2, 2, 6, 6])


def test_mixed_offsets_in_csv_are_instants_without_a_clock(tmp_path):
    (path := tmp_path / "a.csv").write_text("t\n2024-01-01 09:00-05:00\n2024-07-01 09:00-04:00\n")
    assert n_rows(path, "t > '2024-01-01 14:00Z'") == 1
    for where in ("hour(t) == 9", "t > '2024-01-01 09:00'"):
        with pytest.raises(dl.DataError, match=r"several offsets.*time_zone"):
            n_rows(path, where)
    source = dl.CsvSource(path, time_zone="America/New_York", where="hour(t) == 9")
    assert len(dl.read_parquet(source)) == 2
    model = dl.LinearRegression(formula="y ~ hour(t)")
    model.fit(pd.DataFrame({"t": pd.to_datetime([0, 3600], unit="s"), "y": [0, 1]}))
    with pytest.raises(dl.DataError, match="several offsets"):
        model.predict(path)
