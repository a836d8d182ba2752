"""A default feature with one level in training is left out. The model is the one without it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.clusters import dlinear, write_job
from tests.tables import write

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "split": np.repeat(["train", "test"], [240, 60]),
        "x": RANDOM.normal(size=300),
        "g": RANDOM.choice(["a", "b", "c"], 300),
        "y": RANDOM.poisson(1.0, 300).clip(max=2),
    }
)
TRAIN, TEST = ROWS[:240], ROWS[240:]
EXPECTED = smf.ols("y ~ x + g", TRAIN).fit().predict(TEST)
NOTE = "one level in training, and are left out: 'split'"


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    return write(tmp_path / "data", ROWS)


def part(data, name):
    return dl.ParquetSource(data, where=f"split == '{name}'")


def test_the_test_rows_are_scored_lazily(data):
    model = dl.LinearRegression().fit(part(data, "train"), "y")
    assert_allclose(model.predict(part(data, "test")).compute(), EXPECTED)
    assert_allclose(model.predict(TEST[["x", "g"]]), EXPECTED)
    assert list(model.feature_names_in_) == ["x", "g"]
    assert model.n_passes_ == 1
    assert NOTE in str(model.summary())


@pytest.mark.parametrize(
    "estimator",
    [
        dl.LinearRegression(fit_intercept=False),
        dl.LinearRegression(alpha=0.01, l1_ratio=1.0),
        dl.LinearRegression(formula="y ~ .^2", cov_type="HC1"),
        dl.LinearRegression(formula="y ~ 0 + . * x", alpha=0.1),
        dl.LinearRegression(formula="y ~ . | g"),
        dl.LinearRegressionCV(),
        dl.LogisticRegression(),
        dl.GLM(family="poisson", alpha=0.01),
    ],
    ids=repr,
)
def test_the_model_is_that_of_the_table_without_the_column(estimator):
    target = None if estimator.formula else "y"
    expected = estimator.fit(TRAIN.drop(columns="split"), target)
    table, parts = expected.summary().table, expected.explain(TEST).compute()
    model = estimator.fit(TRAIN, target)
    pd.testing.assert_frame_equal(model.summary().table, table)
    pd.testing.assert_frame_equal(model.explain(TEST).compute(), parts)


@pytest.mark.parametrize("grouped", [False, True])
def test_its_nulls_drop_no_rows(grouped):
    """Where `flag` is known, `kind` has one level too."""
    rows = ROWS[["x", "y"]].assign(flag=np.where(ROWS["y"] > 0, "yes", None), one="a", by=1)
    rows["kind"] = np.where((rows["y"] == 0) & (rows.index % 2 == 0), "q", "p")
    rows.loc[:4, "x"] = rows.loc[5:6, "kind"] = None
    model = dl.LinearRegression(missing="drop")
    if grouped:
        model = dl.fit_by(model, rows, "y", by="by")[1]
    else:
        model.fit(rows.drop(columns="by"), "y")
    expected = smf.ols("y ~ x + kind", rows).fit().params
    assert (model.n_rows_, model.n_dropped_) == (293, 7)
    assert_allclose([model.intercept_, *model.coef_], expected[["Intercept", "x", "kind[T.q]"]])
    assert "left out: 'flag', 'one'" in str(model.summary())


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"fit_intercept": False}, "y ~ x"),
        ({"formula": "y ~ 0 + ."}, "y ~ x"),
        ({"formula": "y ~ (. - x) * log(x + 9)"}, "y ~ np.log(x + 9)"),
        ({"formula": "y ~ . + .:log(x + 9)"}, "y ~ x + np.log(x + 9) + x:np.log(x + 9)"),
    ],
    ids=str,
)
def test_a_column_that_supplies_a_constant_or_a_slope_stays(options, formula):
    rows, target = TRAIN[["split", "x", "y"]].assign(one="a"), None if "formula" in options else "y"
    expected = smf.ols(formula, rows).fit().fittedvalues
    estimator = dl.LinearRegression(**options)
    groups = dl.fit_by(estimator, rows.assign(by=1), target, by="by")
    for model in (groups[1], estimator.fit(rows, target)):
        assert_allclose(model.predict(rows), expected)
        assert "one" not in model.feature_names_in_


def test_the_intercept_may_be_all_that_is_left():
    model = dl.LinearRegression().fit(TRAIN[["split", "y"]], "y")
    assert_allclose(model.predict(TEST), np.full(60, TRAIN["y"].mean()))


@pytest.mark.parametrize(
    "named",
    [
        {"features": ["x", "split"]},
        {"categorical": ["split"]},
        {"formula": "~ x + split"},
        {"formula": "~ . + C(split)"},
        {"formula": "~ .:split"},
    ],
    ids=str,
)
def test_a_feature_that_was_named_stays(named):
    assert "split" in dl.LinearRegression(**named).fit(TRAIN, "y").feature_names_in_


def test_the_command_line_and_a_job_leave_it_out(data):
    train = "split == 'train'"
    fitted = dlinear("fit", "linear", "data", "--target", "y", "--where", train, "--out", "m.json")
    assert NOTE in " ".join(fitted.out.split())
    dlinear("predict", "m.json", "data", "--where", "split == 'test'", "--out", "scored")
    assert_allclose(pd.read_parquet("scored")["prediction"], EXPECTED)

    write(data.parent / "new", TEST[["x", "g"]])
    sections = {"data": {"path": "data", "target": "y", "where": train}, "score": {"path": "new"}}
    job = write_job(data.parent, data, model={"kind": "linear"}, split=None, **sections)
    run_job(read_job(job))
    assert_allclose(pd.read_parquet("out/scores")["prediction"], EXPECTED)


@pytest.mark.parametrize("plain", ["a", "c"], ids=["first", "last"])
def test_each_group_leaves_out_its_own(tmp_path, plain):
    rows = ROWS.assign(size=np.where((ROWS["g"] == plain) | (ROWS.index % 2 == 0), "big", "small"))
    train, test = rows[:240], rows[240:].drop(columns="split")
    dl.fit_by(dl.LinearRegression(), train, "y", by="g").save(tmp_path / "m.json")
    models = dl.load(tmp_path / "m.json")
    expected = pd.concat(
        smf.ols("y ~ x + size", own).fit().predict(test[test["g"] == key])
        for key, own in train.groupby("g")
    ).sort_index()
    assert list(models[plain].feature_names_in_) == ["x"]
    assert_allclose(models.predict_frame(test).compute()["prediction"], expected)
    rmse = np.sqrt(np.mean((test["y"] - expected) ** 2))
    assert models.evaluate(test, "y").metrics["rmse"] == pytest.approx(rmse)


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_lazy_scores_that_are_all_null_warn(data, method):
    model = dl.LogisticRegression(features=["x", "split"]).fit(TRAIN, "y")
    with pytest.warns(dl.PredictionWarning, match="All the predictions.*level of 'split'"):
        getattr(model, method)(part(data, "test")).compute()
