"""Scores of three or more classes have a probability for each class, by every route."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.estimators.by_group.results import GroupEvaluation
from dlinear.jobs.job_file import Job
from dlinear.jobs.runner import run_job
from tests.cli.test_cli import run  # noqa: F401
from tests.tables import write

# With one 0/1 feature, the fitted probabilities are the classes' shares at each of its values.
ROWS = pd.DataFrame({"x": [0.0] * 4 + [1.0] * 5, "y": list("aabc" + "abccc"), "shop": "east"})
SHARES = np.repeat([[0.5, 0.25, 0.25], [0.2, 0.2, 0.6]], [4, 5], axis=0)
NAMES = ["probability[a]", "probability[b]", "probability[c]"]


def assert_shares(scores, shares=SHARES):
    assert list(scores) == ["prediction", *NAMES]
    assert_allclose(scores[NAMES], shares, atol=1e-7)


@pytest.mark.parametrize("threshold", ["auto", "prior"])
def test_in_python(threshold, tmp_path):
    model = dl.LogisticRegression(formula="y ~ x", threshold=threshold).fit(ROWS)
    files = write(tmp_path / "rows", ROWS)
    model.predict_to_parquet(files, tmp_path / "scored")
    assert_shares(pd.read_parquet(tmp_path / "scored"))
    assert_shares(model.predict_frame(ROWS).compute())
    assert_shares(model.predict_frame(files).compute())
    assert_shares(pd.DataFrame(map(model.predict_one, ROWS.to_dict("records"))))
    assert model.predict(files).compute().tolist() == list("aaaaccccc")


def test_in_a_command_and_a_job(run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("dlinear.evaluation.report.report_page", lambda *evaluations: "")
    write(tmp_path / "rows", ROWS)
    model = {"kind": "logistic", "formula": "y ~ x"}
    job = {"output": "out", "data": {"path": "rows"}, "model": model, "score": {}}
    assert run_job(Job.of(job, str(tmp_path))).state == "done"
    assert_shares(pd.read_parquet(tmp_path / "out/scores"))
    run("predict out/model.json rows --out scored")
    assert_shares(pd.read_parquet("scored"))


def test_a_row_that_cannot_be_scored_has_no_probabilities():
    model = dl.LogisticRegression(formula="y ~ x", missing="drop").fit(ROWS)
    with pytest.warns(dl.PredictionWarning):
        assert model.predict_one({"x": None}) == dict.fromkeys(["prediction", *NAMES])
    with pytest.warns(dl.PredictionWarning):
        assert model.predict_frame(ROWS.assign(x=np.nan)).compute().isna().all(axis=None)


def test_a_kept_column_cannot_hide_a_probability():
    model = dl.LogisticRegression(formula="y ~ x").fit(ROWS)
    with pytest.raises(dl.DataError, match="cannot be kept"):
        model.predict_frame(ROWS.assign(**{NAMES[0]: 1}), keep=NAMES[:1])


def test_a_class_that_a_group_lacks_has_no_chance_in_it():
    estimator = dl.LogisticRegression(formula="y ~ x")
    west = ROWS[ROWS.y != "a"].assign(shop="west")
    rows = pd.concat([west, ROWS], ignore_index=True)
    in_west = np.repeat([[0, 0.5, 0.5], [0, 0.25, 0.75]], [2, 4], axis=0)
    assert_shares(dl.fit_by(estimator, ROWS, by="shop").predict_frame(ROWS).compute())
    scores = dl.fit_by(estimator, rows, by="shop").predict_frame(rows).compute()
    assert_shares(scores, np.vstack([in_west, SHARES]))

    pairs = rows[(rows.shop == "west") | (rows.y != "c")]
    with pytest.raises(OptionError, match="the groups have more between them"):
        dl.fit_by(estimator, pairs, by="shop").predict_frame(pairs, interval="confidence")


def test_in_an_exported_query(run):  # noqa: F811
    dl.LogisticRegression(formula="y ~ x").fit(ROWS).save("model.json")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.register("shops", ROWS[["x"]])
        assert_shares(connection.sql(run("export model.json --sql duckdb --table shops").out).df())


def test_of_groups_in_a_command_and_a_job(run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(GroupEvaluation, "save_report", lambda _, path, **__: Path(path).touch())
    write(tmp_path / "rows", ROWS, ROWS.assign(shop="west", y=ROWS.y.replace({"a": "c", "c": "a"})))
    shares = np.vstack([SHARES, SHARES[:, ::-1]])
    model = {"kind": "logistic", "formula": "y ~ x", "by": "shop"}
    job = {"output": "out", "data": {"path": "rows"}, "model": model, "score": {}}
    assert run_job(Job.of(job, str(tmp_path))).state == "done"
    assert_shares(pd.read_parquet(tmp_path / "out/scores"), shares)
    run("predict out/model.json rows --out scored")
    assert_shares(pd.read_parquet("scored"), shares)
