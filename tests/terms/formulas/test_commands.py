"""Formulas on the command line and in jobs."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from tests.cli.test_cli import run  # noqa: F401
from tests.clusters import write_job
from tests.tables import mixed, write


@pytest.mark.slow
def test_raw_taxi_files_are_fitted_and_scored(run, shared_data):  # noqa: F811
    trips = str(shared_data / "real" / "green_tripdata_2023-0*.parquet")
    where = "fare_amount > 0 and 0 < trip_distance < 50 and trip_type in [1, 2]"
    right = "bs(trip_distance, df=5) * C(trip_type) + C({})"
    formula = "log(fare_amount) ~ " + right.format("hour(lpep_pickup_datetime)")
    fitted = run("fit linear --out fare.json --json", trips, "--formula", formula, "--where", where)
    assert fitted.json["n_passes"] == 2
    assert run("predict fare.json --out scored --missing drop", trips).code == 0
    frame = pd.concat(
        map(pd.read_parquet, sorted(shared_data.glob("real/green*"))), ignore_index=True
    )
    used = frame.query(where)
    expected = smf.ols(
        "np.log(fare_amount) ~ " + right.format("lpep_pickup_datetime.dt.hour"), used
    ).fit()
    scored = pd.read_parquet("scored").prediction
    assert len(scored) == len(frame)
    assert_allclose(scored.values[used.index], expected.fittedvalues, rtol=1e-7)
    evaluated = run("evaluate fare.json --json", trips, "--where", where)
    assert evaluated.json["r2"] == pytest.approx(expected.rsquared)


def test_with_a_split_terms_learn_from_the_training_rows(run):  # noqa: F811
    formula = "I(y > 8) ~ poly(a, 2) + g"
    result = run("fit logistic mixed --test-size 0.25 --out m.json --json --formula", formula).json
    assert dl.load("m.json").model_.terms.variables[0].basis.n_rows == result["n_rows"] == 1500
    assert result["metrics"]["n_rows"] == 500
    assert result["classes"] == [False, True]


def test_there_is_one_target(run, tmp_path):  # noqa: F811
    assert "give --target, or a --formula" in run("fit linear a").err
    assert "Leave out --target" in run("fit linear a --target x2 --formula y~x1").err
    assert run("fit linear a --target y --formula ~x1+x2 --json").estimates == pytest.approx(
        [7, 2, -3]
    )
    with pytest.raises(OptionError, match=r"\[data\].*left side"):
        read_job(write_job(tmp_path, "a", model={"kind": "linear", "formula": "y ~ x1"}))


@pytest.mark.parametrize("left", ["y", "abs(y)"])
def test_the_left_side_may_be_named_again(left):
    rows, model = mixed(200), dl.LinearRegression(formula=f"{left} ~ a + g")
    wanted = model.fit(rows).score(rows)
    assert model.fit(rows, left).score(rows, left) == wanted
    assert model.evaluate(rows, left).metrics["r2"] == wanted
    with pytest.raises(OptionError, match="left side"):
        model.fit(rows, "b")


@pytest.mark.slow
@pytest.mark.parametrize("left", ["y", "abs(y)"])
def test_the_left_side_may_be_the_target_of_a_command_or_a_job(left, run, tmp_path):  # noqa: F811
    rows = mixed(200)[["y", "a", "b", "c"]]
    rows.assign(a=rows.a.mask(rows.b > rows.b.median())).to_parquet("gaps.parquet")
    model = {"formula": f"{left} ~ .", "exclude": ["b", "c"], "missing": "indicate"}
    wanted = dl.LinearRegression(**model).fit("gaps.parquet")
    assert wanted.terms_ == ["a", "isnull(a)"]

    flags = f"--formula {left}~. --target {left} --exclude b,c --missing indicate"
    assert run(f"fit linear gaps.parquet --out m.json {flags}").code == 0
    evaluated = run(f"evaluate m.json gaps.parquet --json --target {left}")
    assert evaluated.json["r2"] == pytest.approx(wanted.score("gaps.parquet"))

    data = {"path": "gaps.parquet", "target": left}
    sections = {"data": data, "split": None, "test": {"path": "gaps.parquet"}}
    run_job(read_job(write_job(tmp_path, "", model={"kind": "linear", **model}, **sections)))
    for path in ("m.json", "out/model.json"):
        assert dl.load(path).exclude == ("b", "c")
        assert_allclose(dl.load(path).coef_, wanted.coef_)


def test_categories_in_csv_keep_their_spelling(run, tmp_path):  # noqa: F811
    (tmp_path / "v.csv").write_text("v,y\n3.1,0\n3.10,10\n3.9,4\n3.9,4\n")
    assert run("fit linear v.csv --formula y~C(v) --out m.json --json").estimates == pytest.approx(
        [0, 10, 4]
    )
    (tmp_path / "new.csv").write_text("v\n3.10\n")
    assert dl.load("m.json").predict("new.csv").compute().tolist() == pytest.approx([10])


def test_a_job_with_a_formula_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    frame, formula = (
        mixed(500),
        "log(a) ~ ns(b, df=3) * C(kind, max_levels=2) + g:C(label) + scale(c)",
    )
    data = {"path": str(write(tmp_path / "data", frame))}
    model = {"kind": "linear", "formula": formula}
    job = write_job(tmp_path, "", data=data, model=model, split=None, score={})

    def interrupt(message):
        if message.startswith("Pass 2:"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_job(read_job(job), echo=interrupt)
    assert run_job(read_job(job)).n_replayed == 2
    expected = dl.LinearRegression(formula=formula).fit(frame).predict(frame)
    assert_allclose(pd.read_parquet(tmp_path / "out" / "scores").prediction, expected)
    assert np.isfinite(json.loads((tmp_path / "out" / "metrics.json").read_text())["r2"])


def test_learnt_classes_can_be_split(run):  # noqa: F811
    result = run("fit logistic mixed --test-size 0.25 --json --formula", "qcut(y, 2) ~ a").json
    assert (result["n_rows"], result["metrics"]["n_rows"]) == (1500, 500)


def test_a_mistake_quotes_the_formula_as_written(run):  # noqa: F811
    result = run("fit linear mixed --formula", "y ~ `alpha`")
    assert "--formula has a mistake" in result.err
    assert "y ~ `alpha`" in result.err
