"""Smooths, random effects and monotone terms, by every route."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from tests.clusters import dlinear
from tests.fitting.penalties.tables import ESTIMATORS, drawn, fitted
from tests.tables import cut, estimates, write

ROWS = drawn(4500)
TERMS = "s(x, k=6) + increasing(qcut(z, 8)) + f + (1 | g)"
FIXTURE = Path(__file__).parents[2] / "fixtures" / "model-v4"

pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")


@pytest.fixture
def folder(tmp_path, streaming):
    return write(tmp_path / "rows", *cut(ROWS, [1000, 3000]))


@pytest.mark.slow
@pytest.mark.parametrize("target", ESTIMATORS)
def test_streamed_rows_give_the_fit_in_memory_in_two_more_passes_at_most(target, request):
    expected = fitted(target, TERMS, ROWS)
    folder = request.getfixturevalue("folder")
    model, fixed = (
        fitted(target, terms, folder) for terms in (TERMS, "ns(x, df=5) + qcut(z, 8) + f + C(g)")
    )
    assert_allclose(estimates(model), estimates(expected), atol=1e-5)
    assert model.n_passes_ <= fixed.n_passes_ + (0 if target == "y" else 2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ESTIMATORS)
def test_each_group_gets_its_own_fit(target):
    terms = TERMS.replace(" + f", "")
    models = dl.fit_by(ESTIMATORS[target](formula=f"{target} ~ {terms}"), ROWS, by="f")
    for key, rows in ROWS.groupby("f"):
        assert_allclose(estimates(models[key]), estimates(fitted(target, terms, rows)), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("target", ESTIMATORS)
def test_a_refit_is_a_fresh_fit(target, folder, tmp_path):
    terms = "increasing(z) + (1 + x || g)"
    fitted(target, terms, folder, reuse=tmp_path / "kept")
    drawn(800, n_groups=14, seed=1).to_parquet(folder / "part-9.parquet")
    again = fitted(target, terms, folder, reuse=tmp_path / "kept")
    assert_allclose(estimates(again), estimates(fitted(target, terms, folder)), atol=1e-4)


@pytest.mark.slow
def test_cross_validation_by_key_scores_the_unseen_groups(folder):
    formulas = {"line": "label ~ x + z", "curve": f"label ~ {TERMS}"}
    estimators = {name: dl.LogisticRegression(formula=each) for name, each in formulas.items()}
    tried = dl.cross_validate(estimators, folder, cv=3, key="g")
    assert tried.metrics["n_rows"].tolist() == [len(ROWS)] * 2
    assert tried.differences.loc[("curve", "log_loss"), "estimate"] < -0.01


@pytest.mark.slow
def test_a_job_and_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "rows", ROWS)
    job = f'[data]\npath = "rows"\n[model]\nkind = "glm"\nformula = "count ~ {TERMS}"\n'
    Path("job.toml").write_text(f'output = "run"\n{job}')
    assert dlinear("run", "job.toml").code == 0
    assert_allclose(estimates(dl.load("run/model.json")), estimates(fitted("count", TERMS, ROWS)))
    flags = "--alpha", "0.1", "--penalty-factor", "f=0, z=2", "--json"
    outcome = dlinear("fit", "linear", "rows", "--formula", "y ~ z + f", *flags)
    ridge = fitted("y", "z + f", ROWS, alpha=0.1, penalty_factor={"f": 0, "z": 2})
    assert_allclose(json.loads(outcome.out)["terms"]["z"]["estimate"], ridge.coef_[0])


def test_the_saved_model_predicts_explains_and_exports(tmp_path):
    rows = ROWS.assign(x=ROWS.x.mask(ROWS.index % 9 == 0))
    fitted("y", f"{TERMS} + (0 + x | g:f)", rows, missing="indicate").save(tmp_path / "model.json")
    model, new = (
        dl.load(tmp_path / "model.json"),
        rows[:300].eval("g = 2 * g").eval("x = 2 * x - 3"),
    )
    expected = model.predict(new)
    assert np.isfinite(expected).all()
    assert_allclose(model.explain(new).compute().sum(axis=1), expected)
    assert_allclose(duckdb.sql(model.to_sql("new")).df()["prediction"], expected)
    assert_allclose(model.predict_one(new.iloc[5].to_dict())["prediction"], expected[5])


@pytest.mark.slow
def test_the_report_and_the_scorecard(tmp_path):
    fitted("label", TERMS, ROWS).evaluate(ROWS).save_report(tmp_path / "report.html")
    assert "chosen by REML" in (tmp_path / "report.html").read_text()
    card = fitted("label", "increasing(qcut(x, 6)) + (1 | g)", ROWS).scorecard()
    points = card.table.query("feature == 'x'")["points"]
    assert points.is_monotonic_decreasing
    assert points.nunique() < 6
    new = ROWS[:100].eval("g = 2 * g")
    expected = card.predict_frame(new).compute()
    assert_allclose(duckdb.sql(card.to_sql("new")).df()["points"], expected["points"].astype(float))


def test_a_stored_model_of_version_4_opens():
    model = dl.load(FIXTURE / "penalties.json")
    rows = pd.read_csv(FIXTURE / "predictions.csv")
    assert_allclose(model.predict(rows), rows["prediction"], rtol=1e-12)
    assert_allclose(model.curve("x", at=rows.x)["std_error"], rows["std_error"], rtol=1e-9)
    assert list(model.summary().penalties.index) == ["s(x, k=4)", "(1 | g)"]
    assert model.summary().flagged == {"z": "bound"}
    assert list(model.cov_params().index)[-1] == "z"
