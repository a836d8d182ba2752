"""A model's figures use its weight column if the data has it, and say so, by every route."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score, root_mean_squared_error

import dlinear as dl
from dlinear.jobs.job_file import Job
from dlinear.jobs.runner import metrics_as_text, run_job
from tests.cli.test_cli import run  # noqa: F401
from tests.tables import mixed, partitioned, write

DATA = mixed(200).assign(w=lambda frame: np.exp(frame.c))
BARE = DATA.drop(columns="w")
PREDICTED = np.polyval(np.polyfit(DATA.a, DATA.y, 1, w=np.sqrt(DATA.w)), DATA.a)
WEIGHTED, UNWEIGHTED = "Rows are weighted by 'w', as in training.", "Rows are not weighted"


def rmse(weights):
    return pytest.approx(root_mean_squared_error(DATA.y, PREDICTED, sample_weight=weights))


@pytest.fixture(params=["one model", "groups"])
def fitted(request):
    estimator = dl.LinearRegression(formula="y ~ a")
    if request.param == "groups":
        return dl.fit_by(estimator, DATA.assign(shop=1), sample_weight="w", by="shop")
    return estimator.fit(DATA, sample_weight="w")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "given", "used", "note"),
    [
        (DATA, None, "w", WEIGHTED),
        (BARE, None, None, UNWEIGHTED),
        (DATA, "", None, UNWEIGHTED),
        (DATA, "a", "a", "Rows are weighted by 'a'."),
    ],
)
def test_python_and_the_command_agree(fitted, rows, given, used, note, run, tmp_path):  # noqa: F811
    rows = rows.assign(shop=1)
    evaluation = fitted.evaluate(partitioned(rows, [50]), sample_weight=given)
    assert (evaluation.metrics["rmse"], evaluation.weight) == (rmse(DATA.get(used)), used)
    assert note in repr(evaluation)

    fitted.save(tmp_path / "m.json")
    write(tmp_path / "rows", rows)
    flags = [] if given is None else ["--sample-weight", given]
    result = run("evaluate m.json rows --json", *flags)
    assert (result.json["rmse"], result.json["weight"]) == (rmse(DATA.get(used)), used)
    assert note in result.err


def test_the_test_rows_of_a_fit_need_no_weights(run, tmp_path):  # noqa: F811
    write(tmp_path / "rows", DATA)
    write(tmp_path / "bare", BARE)
    found = run("fit linear rows --formula y~a --sample-weight w --test-data bare --json").json
    assert (found["metrics"]["rmse"], found["metrics"]["weight"]) == (rmse(None), None)


def test_a_job_says_which_weights_it_used(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.report_page", lambda *evaluations: "")
    write(tmp_path / "rows", DATA)
    data, model = {"path": "rows", "sample_weight": "w"}, {"kind": "linear", "formula": "y ~ a"}
    job = Job.of({"output": "out", "data": data, "model": model}, str(tmp_path))
    assert run_job(job).state == "done"
    assert json.loads((tmp_path / "out/metrics.json").read_text())["rmse"] == rmse(DATA.w)
    assert WEIGHTED in metrics_as_text(job.folder)


def test_a_score_says_when_it_takes_weights_that_were_not_given(capsys):
    model = dl.LinearRegression(features=["a"]).fit(DATA, "y", "w")
    for rows, given, weights, said in [
        (DATA, None, DATA.w, WEIGHTED),
        (DATA, "w", DATA.w, ""),
        (DATA, "", None, ""),
        (BARE, None, None, ""),
    ]:
        expected = r2_score(DATA.y, PREDICTED, sample_weight=weights)
        assert model.score(rows, DATA.y, given) == pytest.approx(expected)
        assert capsys.readouterr().err.strip() == said


def test_margins_with_counts_are_those_of_repeated_rows(capsys):
    counts = pd.DataFrame(
        {"x": [0.0, 0, 1, 1, 2, 2], "y": [0, 1] * 3, "n": [90, 4, 6, 4, 2, 8], "g": list("pqqppq")}
    )
    repeated = counts.loc[counts.index.repeat(counts.n)]
    model = dl.LogisticRegression(formula="y ~ x + g").fit(counts, sample_weight="n")
    found, p = model.margins(counts), model.predict_proba(counts)[:, 1]
    assert "weighted by 'n'" in capsys.readouterr().err
    slopes = model.coef_[0, 0] * p * (1 - p)
    assert found.estimate["x"] == pytest.approx(np.average(slopes, weights=counts.n))
    expected = dl.LogisticRegression(formula="y ~ x + g").fit(repeated).margins(repeated)
    assert_allclose(found, expected, rtol=1e-6)

    assert model.margins(counts, sample_weight="").estimate["x"] == pytest.approx(slopes.mean())
    assert model.margins(counts[["x", "g"]]).estimate["x"] == pytest.approx(slopes.mean())
    assert UNWEIGHTED in capsys.readouterr().err
    with pytest.raises(dl.DataError, match="no column 'm'"):
        model.margins(counts, sample_weight="m")
