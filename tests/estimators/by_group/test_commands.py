"""Groups, refits and validation on other rows, from the command line and in jobs."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.clusters import dlinear, write_job
from tests.estimators.by_group.test_fit_by import ROWS, SHOPS
from tests.jobs.test_job_runs import interrupt
from tests.tables import cut, write

DATED = ROWS.assign(month=ROWS.index // 600 + 1)
FIT = ("fit", "linear", "data", "--formula", "y ~ b + c")


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    return write(tmp_path / "data", *cut(DATED, [600, 1200]))


def test_fit_show_predict_and_evaluate_by_group():
    fitted = json.loads(
        dlinear(*FIT, "--by", "shop", "--test-latest", "month", "--out", "m.json", "--json").out
    )
    earlier, latest = DATED[:1200], DATED[1200:]
    west = dl.LinearRegression(formula="y ~ b + c").fit(earlier[earlier.shop == "west"])
    assert [group["key"] for group in fitted["groups"]] == [[shop] for shop in SHOPS]
    assert_allclose(fitted["groups"][2]["terms"]["c"]["estimate"], west.coef_[1])
    expected = west.evaluate(latest[latest.shop == "west"]).metrics["rmse"]
    assert_allclose(fitted["metrics"]["segments"]["rmse"][2], expected)

    assert "3 models of y, by shop" in dlinear("show", "m.json").out
    evaluated = dlinear("evaluate", "m.json", "data", "--where", "month == 3", "--json")
    assert json.loads(evaluated.out)["rmse"] == fitted["metrics"]["rmse"]
    dlinear("predict", "m.json", "data", "--out", "scored", "--interval", "prediction")
    bounds = west.predict_frame(ROWS[ROWS.shop == "west"], interval="prediction").compute()
    assert_allclose(pd.read_parquet("scored")[ROWS.shop == "west"], bounds)
    refused = dlinear("export", "m.json", "--sql", "duckdb", "--table", "t")
    assert (refused.code, "one for each group" in refused.err) == (1, True)


@pytest.mark.parametrize(
    ("flags", "n_train", "n_test", "n_overlapping"),
    [
        (["--test-where", "month == 3"], 1200, 600, 0),
        (["--where", "month <= 2", "--test-where", "month >= 2"], 1200, 1200, 600),
        (["--where", "month == 1", "--test-data", "data/part-2.parquet"], 600, 600, 0),
        (["--test-data", "data", "--test-where", "month == 3"], 1800, 600, 600),
    ],
)
def test_fit_evaluates_on_other_rows(flags, n_train, n_test, n_overlapping):
    result = dlinear(*FIT, *flags, "--json")
    fitted = json.loads(result.out)
    metrics = fitted["metrics"]
    assert (fitted["n_rows"], metrics["n_rows"]) == (n_train, n_test)
    assert metrics["n_overlapping"] == n_overlapping
    assert ("overlap" in result.err) == bool(metrics["warnings"]) == bool(n_overlapping)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--test-size", "0.2", "--test-where", "month == 3"], "only one of"),
        (["--test-where", "month == 4"], "no test rows"),
        (["--test-where", "month >"], "--test-where has a mistake"),
        (["--test-where", "month"], "--test-where needs true or false"),
        (["--where", "month < 3", "--test-where", "mnth > 2"], "--test-where has a mistake"),
        (["--test-latest", "mnth"], "--test-latest has a mistake"),
        (["--where", "month == 3", "--test-latest", "month"], "not (month == 3)"),
        (["--test-data", "other", "--out", "other/m.json"], "inside the input"),
        (["--by", "shop", "--reuse", "kept"], "--reuse cannot be honoured with --by"),
    ],
)
def test_what_fit_refuses(flags, message):
    result = dlinear(*FIT, *flags)
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def test_fit_tells_what_it_reused(data):
    assert "read 3 of 3" in dlinear(*FIT, "--reuse", "kept").err
    ROWS[:50].assign(month=4).to_parquet(data / "new.parquet", index=False)
    assert "read 1 of 4" in dlinear(*FIT, "--reuse", "kept").err


@pytest.mark.slow
def test_a_job_by_group_resumes_from_its_checkpoints(tmp_path, data):
    model = {"kind": "logistic", "formula": "label ~ b + scale(c) + g", "by": "shop"}
    sections = {"data": {"path": "data"}, "model": model, "score": {"keep": ["shop"]}}
    job = write_job(tmp_path, data, split=None, test={"where": "month == 3"}, **sections)
    interrupt(job, after_passes=3)
    attempt = run_job(read_job(job))
    assert (attempt.state, attempt.n_replayed) == ("done", 3)
    models = dl.fit_by(dl.LogisticRegression(formula=model["formula"]), DATED[:1200], by="shop")
    pd.testing.assert_frame_equal(dl.load("out/model.json").table, models.table)
    expected = models.predict_frame(DATED).compute().probability
    assert_allclose(pd.read_parquet("out/scores").probability, expected)
    assert "Training rows" in (tmp_path / "out/report.html").read_text()
    assert "3 models of label" in dlinear("run", job).out


def test_a_job_s_reuse_folder_is_relative_to_its_file(tmp_path, data):
    model = {"kind": "linear", "formula": "y ~ b + c", "reuse": "kept"}
    job = write_job(tmp_path / "job", data, data={"path": str(data)}, model=model, split=None)
    assert run_job(read_job(job)).state == "done"
    (data / "part-0.parquet").unlink()
    log = run_job(read_job(job), overwrite=True).log
    assert any("read 0 of 2" in line for line in log)
    assert len(list((tmp_path / "job/kept").glob("*.npz"))) == 2
