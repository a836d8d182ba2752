"""Whole fits on a table of which a condition picks a few files."""

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import dlinear as dl
from dlinear.errors import DataError
from dlinear.sources.frames.lazy import streamed_frame
from dlinear.sources.inputs import open_source

pytest.importorskip("s3fs")

ROWS = pd.DataFrame({"x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 3.0, 5.0, 7.0]})


def write(folder, n_days, changed):
    """The slope is -2, except in the `changed` days' own rows."""
    usual = ROWS.assign(y=-ROWS["y"]).to_parquet()
    for day in range(n_days):
        (folder / f"day={day}").mkdir(parents=True)
        content = changed[day].to_parquet() if day in changed else usual
        (folder / f"day={day}" / "part.parquet").write_bytes(content)


def test_one_of_400_folders_costs_at_most_20_requests(store, bucket):
    write(bucket / "trips", 400, {123: ROWS})
    url, options = store.url(bucket / "trips"), store.storage_options
    source = dl.ParquetSource(url, storage_options=options, where="day == 123")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, processes=False, **loopback):
        model = dl.LinearRegression(features=["x"]).fit(source, "y")
    np.testing.assert_allclose(model.coef_, [2.0])
    assert len(store.take_record()) <= 20


def test_a_column_that_the_chosen_files_lack_is_missing(tmp_path):
    write(tmp_path, 5, {4: ROWS.assign(added=1.0)})
    table = open_source(dl.ParquetSource(tmp_path, where="day == 2"))
    assert streamed_frame(table)["added"].compute().isna().tolist() == [True] * 4
    assert len(table.footprint.files) == 5


def test_conditions_on_pruned_tables_combine(tmp_path):
    write(tmp_path, 8, {})
    early, late = (open_source(dl.ParquetSource(tmp_path, where=w)) for w in ("day < 4", "day > 2"))
    assert streamed_frame(early.shared_with(late))["day"].compute().tolist() == [3] * 4
    assert early.where("day < 3").shared_with(late) is None


def test_no_match_is_refused(tmp_path):
    write(tmp_path, 5, {})
    with pytest.raises(DataError, match="day == 9"):
        dl.LinearRegression().fit(dl.ParquetSource(tmp_path, where="day == 9"), "y")
