"""A job's optional steps, and what becomes of their results."""

import html
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.cli.fitting import NOT_CONVERGED
from tests.clusters import FEATURES, Cluster, dlinear, rows, status, write_job
from tests.jobs.test_job_runs import interrupt, no_plots, results  # noqa: F401

pytestmark = pytest.mark.slow

PLAIN = {"kind": "logistic", "features": FEATURES}
TRAIN = rows(1200)
NEW = TRAIN[:200].assign(a=lambda frame: frame["a"] / 1000).drop(columns=["y", "label"])
STEPS = {
    "evaluate": {"by": ["group", "qcut(a, 2)"]},
    "profile": {},
    "cross_validate": {
        "cv": 3,
        "key": "id",
        "random_state": 7,
        "candidates": {
            "fewer": {"without": ["features"], "formula": "~ a", "balance": "undersample"}
        },
    },
    "residuals": {"keep": ["id"]},
    "score": {"path": "new.parquet", "drift": True, "drift_by": "group"},
}
USUAL = {"_job", "metrics.json", "model.json", "report.html"}


@pytest.fixture
def out(tmp_path):
    TRAIN.to_parquet(tmp_path / "rows.parquet")
    NEW.to_parquet(tmp_path / "new.parquet")
    return tmp_path / "out"


def job_in(out, **sections):
    usual = {"split": None, "test": {"where": "id >= 1000"}, "model": PLAIN}
    return write_job(out.parent, "rows.parquet", **usual | sections)


def assert_steps_are_their_calls(out):
    model, train = dl.load(out / "model.json"), TRAIN[:1000]
    expected = model.drift(NEW, train, by="group")
    drift = pd.DataFrame(json.loads((out / "drift.json").read_text())["table"])
    np.testing.assert_allclose(drift[expected.columns], expected)
    assert len(json.loads((out / "metrics.json").read_text())["segments"]["n_rows"]) == 6
    profile = json.loads((out / "profile.json").read_text())
    assert profile["n_rows"] == 1000
    assert profile["formula"] == dl.profile(train, "label").formula
    fewer = dl.LogisticRegression(formula="~ a", balance="undersample")
    candidates = {"model": dl.LogisticRegression(features=FEATURES), "fewer": fewer}
    tried = dl.cross_validate(candidates, train, "label", cv=3, key="id", random_state=7)
    written = json.loads((out / "cross-validation.json").read_text())
    for name, metrics in tried.to_dict()["metrics"].items():
        assert written["metrics"][name] == pytest.approx(metrics)
    residuals = model.residuals(train, keep=["id"]).compute()
    pd.testing.assert_frame_equal(pd.read_parquet(out / "residuals"), residuals)


def test_steps_resume_and_are_the_calls_that_they_stand_for(out):
    job = job_in(out, **STEPS)
    assert "These have drifted" in dlinear("run", job).err
    assert_steps_are_their_calls(out)
    whole, n_passes = results(out), status(out)["n_passes"]
    assert "done already" in dlinear("run", job).err

    interrupt(job, after_passes=n_passes, overwrite=True)
    assert results(out) == whole
    assert dlinear("run", job).code == 0
    assert status(out)["n_replayed"] == n_passes
    assert results(out) == whole

    (out / "drift.json").unlink()
    assert "done already" not in dlinear("run", job).err
    assert results(out) == whole


def test_steps_run_on_a_cluster(out):
    with Cluster(out.parent / "cluster", n_workers=1) as cluster:
        assert dlinear("submit", job_in(out, **STEPS), "--scheduler", cluster.address).code == 0
        assert status(out, "--wait").items() >= {"state": "done", "error": None}.items()
    assert_steps_are_their_calls(out)


def test_a_new_model_has_no_results_of_earlier_steps_beside_it(out):
    assert dlinear("run", job_in(out, **STEPS)).code == 0
    assert "from other data or options" in dlinear("run", job_in(out)).err
    assert dlinear("run", job_in(out), "--overwrite").code == 0
    assert set(os.listdir(out)) == USUAL

    (out / "drift.json").write_text('{"mine": 1}')
    assert dlinear("run", job_in(out), "--overwrite").code == 0
    assert "not a job's result" in dlinear("run", job_in(out, **STEPS), "--overwrite").err
    assert (out / "drift.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("n_null", "max_null", "fails"),
    [(199, None, False), (200, None, True), (200, 1, False), (20, 0.1, False), (21, 0.1, True)],
)
def test_too_many_null_scores_leave_the_earlier_results(out, n_null, max_null, fails):
    job = job_in(out, residuals={}, score=STEPS["score"] | {"max_null": max_null})
    assert dlinear("run", job).code == 0
    earlier = results(out)
    TRAIN[::2].to_parquet(out.parent / "rows.parquet")
    NEW.assign(group=NEW["group"].mask(NEW["id"] < n_null, "w")).to_parquet(
        out.parent / "new.parquet"
    )
    outcome = dlinear("run", job, "--overwrite")
    assert f"{n_null} of 200 predictions are null: {n_null} rows have a level" in outcome.err
    assert outcome.code == fails
    assert (results(out) == earlier) == fails
    if fails:
        assert "`max_null`" in status(out)["error"]
        assert dlinear("run", job).code == 1


def test_max_null_counts_the_rows_of_groups_without_a_model(out):
    NEW.assign(group="w").to_parquet(out.parent / "new.parquet")
    model = {"kind": "logistic", "features": ["a"], "by": "group"}
    assert (
        "`max_null`" in dlinear("run", job_in(out, model=model, score={"path": "new.parquet"})).err
    )
    assert not results(out)


@pytest.mark.parametrize(
    ("left", "classes"),
    [("I(y > 0)", [False, True]), ("I((y > 0) + (y > 1))", [0, 1, 2]), ("label", [0, 1])],
)
def test_a_profile_has_the_models_own_target(out, left, classes):
    model = {"kind": "logistic", "formula": f"{left} ~ a"}
    job = job_in(out, data={"path": "rows.parquet"}, model=model, profile={})
    assert dlinear("run", job).code == 0
    profile = json.loads((out / "profile.json").read_text())
    assert profile["classes"] == classes
    assert len(profile["columns"]) == len(TRAIN.columns) - 1
    assert profile["formula"].startswith(f"{left} ~ ")
    assert dl.LogisticRegression(formula=profile["formula"]).fit(TRAIN).n_rows_ == len(TRAIN)


@pytest.mark.parametrize(
    ("model", "drawn"),
    [(PLAIN, 1), (PLAIN | {"positive": 0}, 0), (PLAIN | {"kind": "linear"}, 1)],
)
def test_a_profile_draws_the_class_that_the_model_predicts(out, model, drawn):
    rows = TRAIN.assign(label=1 - TRAIN["label"])  # the last class is the common one
    rows.to_parquet(out.parent / "rows.parquet")
    assert dlinear("run", job_in(out, model=model, profile={})).code == 0
    page = html.unescape((out / "profile.html").read_text())
    share = (rows[:1000].query("group == 'x'")["label"] == drawn).mean()
    assert f"the share of {drawn}." in page
    assert f"<td>{100 * share:.3g}%</td>" in page


def test_a_top_above_the_number_of_classes_is_refused_straight_after_the_fit(out):
    outcome = dlinear("run", job_in(out, profile={}, score={"top": 3}))
    assert "[score] top=3 is not valid: it must be from 1 to 2" in outcome.err
    assert "evaluating" not in outcome.err


def test_folds_keep_together_what_the_split_does(out):
    job = job_in(out, test=None, split={"key": ["id"]}, cross_validate={"cv": 2})
    assert dlinear("run", job).code == 0
    assert json.loads((out / "cross-validation.json").read_text())["key"] == ["id"]


@pytest.mark.parametrize("exclude", [[], ["id"]])
def test_the_model_that_is_cross_validated_has_the_jobs_default_features(out, exclude):
    rows = TRAIN[["id", "a", "y"]].assign(y=TRAIN["y"] + TRAIN["id"] / 100)
    rows.to_parquet(out.parent / "rows.parquet")
    data, model = {"path": "rows.parquet", "target": "y"}, {"kind": "linear", "exclude": exclude}
    sections = {"test": None, "split": {"key": "id"}, "cross_validate": {"cv": 2}}
    outcome = dlinear("run", job_in(out, data=data, model=model, **sections))
    assert ("one of the model's default features" in outcome.err) == (not exclude)
    features = dl.load(out / "model.json").terms_
    assert features == (["a"] if exclude else ["id", "a"])
    train = dl.stratified_split(rows.assign(one=1), "one", key="id")[0].compute()
    tried = dl.cross_validate(dl.LinearRegression(features=features), train, "y", cv=2, key="id")
    written = json.loads((out / "cross-validation.json").read_text())
    assert written["metrics"]["model"] == pytest.approx(tried.to_dict()["metrics"]["model"])
    assert "__dlinear" not in json.dumps(written)


@pytest.mark.filterwarnings("ignore::dlinear.errors.ConvergenceWarning")
def test_a_fit_that_has_not_converged_is_only_profiled(out):
    assert dlinear("run", job_in(out, score=STEPS["score"], residuals={})).code == 0
    job = job_in(out, **STEPS, model=PLAIN | {"solver": "gradient_descent", "max_iter": 1})
    assert dlinear("run", job, "--overwrite").code == NOT_CONVERGED
    assert set(os.listdir(out)) == USUAL | {"profile.json", "profile.html"}


def test_stored_results_of_the_steps_keep_their_keys_and_are_known_as_a_jobs(out):
    stored = Path(__file__).parents[1] / "fixtures" / "job-steps-v1"
    shutil.copytree(stored, out)
    assert dlinear("run", job_in(out, **STEPS), "--overwrite").code == 0
    for name in ("cross-validation.json", "drift.json", "profile.json"):
        old, new = (json.loads((folder / name).read_text()) for folder in (stored, out))
        assert (new["format"], new["version"]) == (old["format"], 1)
        assert new.keys() >= old.keys()
