"""Jobs that run in this process: their results, their checkpoints and their failures."""

import errno
import json
import os
import resource
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.cli.fitting import NOT_CONVERGED
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.clusters import (
    FEATURES,
    MODEL,
    contents,
    dlinear,
    rows,
    status,
    terms,
    write_job,
    write_rows,
)

pytestmark = pytest.mark.slow

LINEAR = {"kind": "linear", "features": FEATURES}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """Drawing would take most of these tests' time. The workflows' tests check real reports."""
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")


@pytest.fixture
def data(tmp_path, streaming):
    return write_rows(tmp_path / "data", n_files=3, file_rows=1000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def interrupt(job, after_passes, overwrite=False):
    def press_ctrl_c(message):
        if message.startswith(f"Pass {after_passes}:"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(read_job(job), overwrite=overwrite, echo=press_ctrl_c)


def results(out):
    return {path: content for path, content in contents(out).items() if "_job" not in path.parts}


def test_a_job_is_the_same_as_the_calls_that_it_stands_for(tmp_path, out):
    frame = rows(2000).assign(weight=lambda frame: 1.0 + frame["id"] % 3)
    frame.to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    frame[:10].to_parquet(tmp_path / "new.parquet")
    data = {"path": "rows.csv", "target": "y", "sample_weight": "weight"}
    data |= {"filters": [["id", ">=", 500]], "csv": {"separator": ";", "decimal": ","}}
    score = {"path": "new.parquet", "keep": ["id"], "interval": "prediction", "level": 0.8}
    job = write_job(tmp_path, None, data=data, split=None, model=LINEAR, score=score)
    outcome = dlinear("run", job)
    assert outcome.code == 0
    assert "group[y]" in outcome.out
    assert "Training rows" in outcome.out
    assert "Pass 1" in outcome.err

    expected = dl.LinearRegression(features=FEATURES).fit(frame[500:], "y", "weight")
    np.testing.assert_allclose(dl.load(out / "model.json").coef_, expected.coef_, rtol=1e-12)
    metrics = json.loads((out / "metrics.json").read_text())
    for name, value in expected.evaluate(frame[500:], "y", "weight").metrics.items():
        assert metrics[name] == pytest.approx(value, rel=1e-12)
    printed = repr(expected.evaluate(frame[500:], "y", "weight")).split("\n\n")[1]
    assert "[" in printed
    assert printed in outcome.out
    scores = pd.read_parquet(out / "scores")
    assert scores["id"].tolist() == list(range(10))
    np.testing.assert_allclose(scores["prediction"], expected.predict(frame[:10]), rtol=1e-12)
    bounds = expected.predict_frame(frame[:10], interval="prediction", level=0.8).compute()
    np.testing.assert_allclose(scores["upper"], bounds["upper"], rtol=1e-12)
    assert set(os.listdir(out)) == {"_job", "metrics.json", "model.json", "report.html", "scores"}
    assert os.listdir(out / "_job") == ["attempts"]


def test_a_job_logs_its_null_predictions_and_keeps_labels_as_given(tmp_path, out):
    frame = pd.DataFrame({"g": list("ppqq") * 5, "label": [" no", " yes"] * 10})
    frame.to_parquet(tmp_path / "rows")
    pd.DataFrame({"g": ["p", "new", "new"]}).to_parquet(tmp_path / "new")
    job = write_job(tmp_path, "rows", split=None, model={"kind": "logistic"}, score={"path": "new"})
    message = "2 of 3 predictions are null: 2 rows have a level of 'g' not met in training."
    assert dlinear("run", job).err.count(message) == 1
    assert dlinear("logs", out).out.count(message) == 1
    assert dl.load(out / "model.json").classes_.tolist() == [" no", " yes"]


def test_a_job_splits_before_it_oversamples(tmp_path, out):
    # Each id is a level of its own, so the model's terms are the ids that it was trained on.
    pd.DataFrame({"id": range(100), "label": [1] * 10 + [0] * 90}).to_parquet(tmp_path / "ids")
    model = {"kind": "logistic", "categorical": ["id"], "balance": "oversample", "alpha": 1.0}
    assert dlinear("run", write_job(tmp_path, "ids", model=model | {"unseen": "null"})).code == 1
    error = status(out)["error"]
    assert "No row of the test part" in error
    assert "a level not met in training" in error

    job = write_job(tmp_path, "ids", model=model | {"unseen": "reference"})
    assert dlinear("run", job).code == 0
    trained_on = {int(term[3:-1]) for term in dl.load(out / "model.json").terms_}
    assert (len(trained_on), len(trained_on & set(range(10)))) == (80, 8)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["held_out"]
    assert np.sum(metrics["confusion_matrix"], axis=1).tolist() == [18, 2]


@pytest.mark.parametrize(
    ("target", "model"),
    [
        ("label", MODEL),
        ("label", MODEL | {"solver": "lbfgs", "balance": "undersample"}),
        ("label", MODEL | {"cv": 2, "alphas": 2, "l1_ratio": 0.5}),
        ("group", {"kind": "logistic", "features": ["y", "a"]}),
        ("y", LINEAR | {"solver": "qr", "cov_type": "HC1"}),
        ("y", LINEAR | {"cv": 3, "missing": "fill"}),
    ],
)
def test_a_job_that_is_interrupted_after_every_pass_ends_on_the_same_bits(
    data, tmp_path, out, target, model
):
    sections = {"data": {"path": str(data), "target": target}, "model": model}
    whole = run_job(read_job(write_job(tmp_path / "whole", None, **sections)))
    assert whole.state == "done"
    job = write_job(tmp_path, None, **sections)
    for n_passes in range(1, whole.n_passes + 1):
        interrupt(job, n_passes)
        expected = {"state": "cancelled", "n_passes": n_passes, "n_replayed": n_passes - 1}
        assert status(out).items() >= expected.items()
    assert run_job(read_job(job)).n_replayed == whole.n_passes
    for name in ("model.json", "metrics.json"):
        assert (out / name).read_text() == (tmp_path / "whole" / "out" / name).read_text()


@pytest.mark.parametrize("change", ["rows", "files", "filters", "split", "model", "code"])
def test_checkpoints_of_another_job_are_never_used(data, tmp_path, out, monkeypatch, change):
    interrupt(write_job(tmp_path, data), after_passes=2)
    if change == "rows":
        rows(1000).assign(a=lambda frame: -frame["a"]).to_parquet(data / "0.parquet")
    elif change == "files":
        (data / "2.parquet").unlink()
    elif change == "code":
        monkeypatch.setattr("dlinear.jobs.checkpoints.own_digest", lambda: "another")
    sections = {
        "filters": {"data": {"path": str(data), "target": "label", "filters": [["a", "<", 2]]}},
        "split": {"split": {"random_state": 1}},
        "model": {"model": MODEL | {"alpha": 0.1}},
    }.get(change, {})
    attempt = run_job(read_job(write_job(tmp_path, data, **sections)))
    assert (attempt.state, attempt.n_replayed) == ("done", 0)
    assert "Discarding checkpoints" in attempt.log[0]


def test_a_damaged_checkpoint_costs_only_its_pass(data, tmp_path, out):
    run_job(read_job(write_job(tmp_path / "whole", data)))
    interrupt(job := write_job(tmp_path, data), after_passes=3)
    survey = sorted(out.glob("_job/checkpoints/*"))[1]
    content = bytearray(survey.read_bytes())
    content[len(content) // 2] ^= 1
    survey.write_bytes(content[:-30])
    assert run_job(read_job(job)).n_replayed == 2
    assert terms(out) == terms(tmp_path / "whole" / "out")


def test_a_finished_job_is_not_redone_and_is_replaced_only_on_request(data, tmp_path, out):
    first = dlinear("run", job := write_job(tmp_path, data, score={}))
    finished = contents(out)
    again = dlinear("run", job)
    assert (again.code, again.out) == (0, first.out)
    assert "done already" in again.err
    assert "ended already" in dlinear("cancel", out).err

    write_job(tmp_path, data, model=MODEL | {"alpha": 0.1})
    refusal = dlinear("run", job)
    assert refusal.code == 1
    assert "--overwrite" in refusal.err
    assert contents(out) == finished

    earlier = results(out)
    interrupt(job, after_passes=2, overwrite=True)
    assert results(out) == earlier
    assert dlinear("run", job).code == 0
    assert dl.load(out / "model.json").alpha == 0.1
    assert not (out / "scores").exists()

    (out / "report.html").unlink()
    assert "Pass 1" in dlinear("run", job).err
    assert (out / "report.html").exists()


def test_files_that_no_job_wrote_are_kept(data, tmp_path, out):
    out.mkdir()
    (out / "model.json").write_text("mine")
    (out / "notes.txt").write_text("mine")
    job = write_job(tmp_path, data)
    assert "--overwrite" in dlinear("run", job).err
    assert (out / "model.json").read_text() == "mine"
    assert "so not even --overwrite replaces it" in dlinear("run", job, "--overwrite").err
    dl.LinearRegression(features=["a"]).fit(rows(9), "y").save(out / "other.json")
    (out / "other.json").replace(out / "model.json")
    assert dlinear("run", job, "--overwrite").code == 0
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.filterwarnings("default::dlinear.errors.ConvergenceWarning")
def test_a_fit_that_has_not_converged_is_no_success(data, tmp_path, out):
    model = MODEL | {"solver": "gradient_descent", "max_iter": 1}
    job = write_job(tmp_path, data, model=model, score={})
    for _ in range(2):
        outcome = dlinear("run", job)
        assert outcome.code == NOT_CONVERGED
        assert "not converged" in outcome.err
    assert dlinear("status", out, "--wait").code == NOT_CONVERGED
    assert status(out).items() >= {"state": "failed", "converged": False}.items()
    assert not dl.load(out / "model.json").converged_
    assert not (out / "scores").exists()


def test_an_unwritable_output(data, tmp_path):
    (tmp_path / "file").touch()
    refusal = dlinear("run", write_job(tmp_path, data, output="file/out"))
    assert refusal.code == 1
    assert refusal.err.startswith(f"Error: Cannot write to {tmp_path}/file/out")


@contextmanager
def largest_file(n_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        # Some Pythons would leave a truncated .pyc behind.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_an_output_that_is_full_from_the_start(data, tmp_path, out):
    job = write_job(tmp_path, data)
    assert dlinear("run", job).code == 0
    earlier = contents(out)
    with largest_file(10):
        refusal = dlinear("run", job, "--overwrite")
    assert refusal.code == 1
    assert "Make room" in refusal.err
    assert contents(out) == earlier


def test_an_output_that_fills_up_keeps_the_error_and_the_earlier_results(
    data, tmp_path, out, monkeypatch
):
    job = write_job(tmp_path, data)
    assert dlinear("run", job).code == 0
    earlier = results(out)

    def used():
        return sum(map(len, contents(out).values()))

    def fill_the_disk(message):
        if message.startswith("Pass 2"):
            capacity = used()

            def fsync(_):
                if used() > capacity:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            disk.setattr("os.fsync", fsync)

    with monkeypatch.context() as disk:
        run_job(read_job(job), overwrite=True, echo=fill_the_disk)
    assert status(out)["state"] == "failed"
    assert "No space left on device. Make room" in status(out)["error"]
    assert results(out) == earlier
    assert run_job(read_job(job)).n_replayed == 2


def test_a_fault_is_recorded_without_the_credentials(data, tmp_path, out, monkeypatch):
    def fail(*_):
        raise KeyError("hunter2 at ftp://me:letmein@host/?signature=abc123")

    monkeypatch.setattr("dlinear.jobs.pipeline.Pipeline.evaluate", fail)
    outcome = dlinear("run", write_job(tmp_path, data, storage_options={"secret": "hunter2"}))
    assert outcome.code == 1
    assert "KeyError" in outcome.err
    assert "Traceback" in dlinear("logs", out).out
    recorded = outcome.err + str(contents(out / "_job" / "attempts"))
    assert not any(secret in recorded for secret in ("hunter2", "letmein", "abc123"))
