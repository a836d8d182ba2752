import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.clusters import dlinear, status, write_job
from tests.fitting.panels.reference import random_panel, rows_that_count
from tests.jobs.test_job_runs import interrupt


@pytest.mark.slow
def test_planes_and_routes_are_absorbed_in_one_command(flights_folder):
    formula = "arr_delay ~ dep_delay | tailnum + origin:dest"
    flags = "--cluster", "tailnum", "--missing", "drop", "--json"
    fit = json.loads(dlinear("fit", "linear", flights_folder, "--formula", formula, *flags).out)
    # From pyfixest 0.60, whose K is 220. There are two unconnected groups, so here it is 219.
    error = 0.001058426634 * np.sqrt((327_174 - 220) / (327_174 - 219))
    assert fit["n_rows"] == 327_174
    assert fit["terms"]["dep_delay"]["estimate"] == pytest.approx(1.01890602303, rel=1e-9)
    assert fit["terms"]["dep_delay"]["std_error"] == pytest.approx(error, rel=1e-8)


def test_ids_in_csv_stay_as_they_are_written(tmp_path):
    frame = rows_that_count(random_panel(0), ["worker"])
    ids = [f"{'0' * (worker % 2)}{worker // 2}" for worker in frame["worker"]]
    frame.assign(worker=ids).to_csv(tmp_path / "rows.csv", index=False)
    flags = [
        "--target",
        "y",
        "--features",
        "x1",
        "--absorb",
        "worker,region:g",
        "--cluster",
        "worker,firm",
    ]
    dlinear("fit", "linear", tmp_path / "rows.csv", *flags, "--out", tmp_path / "model.json")
    model = dl.LinearRegression(formula="y ~ x1 | worker + region:g", cluster=["worker", "firm"])
    loaded = dl.load(tmp_path / "model.json")
    assert_allclose(loaded.summary().table, model.fit(frame).summary().table)
    assert_allclose(loaded.predict(tmp_path / "rows.csv").compute(), model.predict(frame))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*null|.*leaves out")
def test_a_job_resumes_to_the_same_model(tmp_path, streaming, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    frame = random_panel(0)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=400)
    options = {"formula": "n ~ x1 + g", "absorb": ["worker", "firm:year"], "cluster": "firm"}
    sections = {"data": {"path": "rows.parquet"}, "model": {"kind": "glm", **options}}
    job = write_job(tmp_path, None, split=None, **sections)
    interrupt(job, after_passes=5)
    run_job(read_job(job))
    assert status(tmp_path / "out")["n_replayed"] == 5
    resumed, direct = dl.load(tmp_path / "out" / "model.json"), dl.GLM(**options).fit(frame)
    assert_allclose(resumed.summary().table, direct.summary().table, rtol=1e-6)
    pd.testing.assert_series_equal(resumed.effects_["firm:year"], direct.effects_["firm:year"])
