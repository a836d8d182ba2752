"""Validation on other rows: which rows each side gets, and how their overlap is reported."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.jobs.holdout import Holdout
from dlinear.jobs.job_file import Job
from dlinear.jobs.runner import run_job
from dlinear.sources.frames.lazy import to_dask
from dlinear.sources.inputs import open_files
from tests.tables import write


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")


@pytest.fixture
def sales(tmp_path):
    """Months 1 to 6 in three files, and five rows without a month."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"month": np.repeat(np.arange(1.0, 7), 50), "x": random.normal(size=300)})
    rows["y"] = rows.x * rows.month + random.normal(size=300)
    rows["day"] = pd.to_datetime("2024-01-31") + pd.to_timedelta(rows.month, "D")
    rows["shop's name"] = rows.month.map("it's {:.0f}".format)
    rows.loc[:4, "month"] = np.nan
    (tmp_path / "sales").mkdir()
    for start in (0, 100, 200):
        rows[start : start + 100].to_parquet(tmp_path / f"sales/{start:03}.parquet", index=False)
    return rows


def job(tmp_path, test, data=(), **sections):
    document = {
        "output": "out",
        "data": {"path": "sales", "target": "y", **dict(data)},
        "model": {"kind": "linear", "features": ["x"]},
        "test": test,
    }
    return Job.of(document | sections, str(tmp_path))


def rmse(train, test):
    slope, intercept = np.polyfit(train.x, train.y, 1)
    return np.sqrt(np.mean((test.y - intercept - slope * test.x) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("test", "data", "train_rows", "test_rows", "n_overlapping"),
    [
        ({"where": "month > 4"}, {}, slice(200), slice(200, 300), 0),
        ({"latest": "month"}, {"where": "month < 6"}, slice(5, 200), slice(200, 250), 0),
        ({"where": "month >= 4"}, {"where": "month <= 4"}, slice(5, 200), slice(150, 300), 50),
        ({"path": "sales/200.parquet"}, {}, slice(300), slice(200, 300), 100),
    ],
)
def test_a_job_tests_on_other_rows(
    tmp_path, sales, test, data, train_rows, test_rows, n_overlapping
):
    attempt = run_job(job(tmp_path, test, data))
    assert attempt.state == "done", attempt.error
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert dl.load(tmp_path / "out/model.json").n_rows_ == len(sales[train_rows])
    assert_allclose(metrics["rmse"], rmse(sales[train_rows], sales[test_rows]), rtol=1e-12)
    assert metrics["n_overlapping"] == n_overlapping
    assert any("overlap" in line for line in attempt.log) == bool(n_overlapping)


def test_test_rows_are_chosen_by_the_text_of_a_column_that_is_then_read_as_written(tmp_path):
    (tmp_path / "rows.csv").write_text("v,y\n3.1,1\n3.10,2\n3.9,3\n")
    holdout = Holdout.where(open_files(tmp_path / "rows.csv"), "v == '3.10'")
    for side, expected in ((holdout.test, ["3.10"]), (holdout.train, ["3.1", "3.9"])):
        assert to_dask(side.as_written(levels=["v"])).compute()["v"].tolist() == expected


def test_the_latest_of_half_floats(tmp_path):
    rows = pd.DataFrame({"when": np.array([0.1, 0.3, 0.2, 0.3], np.float16), "n": range(4)})
    rows.to_parquet(tmp_path / "rows.parquet")
    test = Holdout.of_latest(open_files(tmp_path / "rows.parquet"), "when").test
    batches = [batch.rows for piece in test.pieces(["n"]) for batch in piece.read(10)]
    assert [n for batch in batches for n in batch["n"].to_pylist()] == [1, 3]


@pytest.mark.parametrize(
    ("latest", "value"),
    [
        ("month", "6"),
        ("day", "2024-02-06 00:00:00"),
        ("shop's name", "it's 6"),
        ("year(day) * 366 + day(day)", "740790"),
    ],
)
def test_the_latest_rows_of_any_type(tmp_path, sales, latest, value):
    holdout = Holdout.of_latest(open_files(tmp_path / "sales"), latest)
    assert holdout.title == f"Held-out rows (the latest {latest}: {value})"
    assert_allclose(to_dask(holdout.test, ["x"]).compute().x, sales.x[250:])
    assert_allclose(to_dask(holdout.train, ["x"]).compute().x, sales.x[:250])


@pytest.mark.parametrize("spell", [str, "week {}".format, "2024-{}-01".format, Decimal])
def test_the_latest_text_and_decimals_go_by_their_numbers(tmp_path, spell):
    rows = pd.DataFrame({"when": map(spell, [9, 11, 10]), "x": [0.0, 1.0, 2.0]})
    rows.to_parquet(tmp_path / "rows.parquet")
    holdout = Holdout.of_latest(open_files(tmp_path / "rows.parquet"), "when")
    assert to_dask(holdout.test, ["x"]).compute().x.tolist() == [1.0]


@pytest.mark.parametrize(
    "when",
    [
        ["2024-11-03T01:50:00-04:00", "2024-11-03T01:10:00-05:00"],
        ["2024-01-01 00:00:00.25", "2024-01-01 00:00:00.5"],
        pa.array([0, 253_402_300_799], pa.timestamp("s", "Europe/Paris")),
    ],
)
def test_the_latest_time_is_the_latest_instant(tmp_path, when):
    holdout = Holdout.of_latest(open_files(write(tmp_path, {"when": when, "x": [0, 1]})), "when")
    assert to_dask(holdout.test, ["x"]).compute().x.tolist() == [1]


@pytest.mark.parametrize(
    "values", [["Sep", "Dec"], ["Sep 2024", "Dec 2024"], ["12/31/2023", "01/31/2024"], [[1]]]
)
def test_a_column_without_an_order_in_time_has_no_latest(tmp_path, values):
    pd.DataFrame({"when": values}).to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(dl.DataError, match=r"latest rows cannot be told|needs numbers"):
        Holdout.of_latest(open_files(tmp_path / "rows.parquet"), "when")


def test_overlap_is_found_through_a_link_and_not_in_a_copy(tmp_path, sales):
    (tmp_path / "link").symlink_to(tmp_path / "sales")
    sales.to_parquet(tmp_path / "copy.parquet")
    train = open_files(dl.ParquetSource(tmp_path / "sales", filters=[("x", ">", 0)]))
    linked = open_files(dl.ParquetSource(tmp_path / "link", where="month > 2"))
    assert Holdout.of(train, linked).n_overlapping == len(sales.query("x > 0 and month > 2"))
    assert Holdout.of(train, open_files(tmp_path / "copy.parquet")).n_overlapping == 0


@pytest.mark.parametrize(
    ("test", "sections", "message"),
    [
        ({}, {}, "Say which rows"),
        ({"where": "month > 4"}, {"split": {}}, r"place of \[split\]"),
        ({"latest": "month", "where": "x > 0"}, {}, "Leave out the other keys"),
        ({"where": "month >"}, {}, r"\[test\] `where` has a mistake"),
    ],
)
def test_what_a_job_file_refuses(tmp_path, test, sections, message):
    with pytest.raises(OptionError, match=message):
        job(tmp_path, test, **sections)
