import gzip
import inspect
import json
import os
import pty
import subprocess
import sys
import termios
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.cli import fitting
from dlinear.cli.main import main
from tests.tables import A_FIT, A, cut, mixed, write


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def estimates(self):
        return [term["estimate"] for term in self.json["terms"].values()]


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a", A)
    write(tmp_path / "mixed", *cut(mixed(2000, log_odds=-3).assign(id=range(2000)), [700]))

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["dlinear", *line.split(), *more])
        with pytest.raises(SystemExit) as ending:
            main()
        return Result(ending.value.code, *capsys.readouterr())

    return run


def test_fit_show_predict_evaluate(run):
    fitted = run("fit linear a --target y --out m.json --json")
    assert_allclose(fitted.estimates, A_FIT)
    assert {"n_rows": 5, "n_passes": 1, "converged": True}.items() <= fitted.json.items()
    assert fitted.err == ""
    assert run("show m.json --json").json == fitted.json
    assert run("show m.json").out == f"{dl.load('m.json').summary()}\n"
    assert run("predict m.json a --out scored --keep y").code == 0
    scored = pd.read_parquet("scored")
    assert_allclose(scored["prediction"], scored["y"])
    assert run("evaluate m.json a --json --report r.html").json["r2"] == pytest.approx(1)
    assert os.path.getsize("r.html") > 10_000


def test_every_estimator_parameter_is_a_flag():
    parameters = {*dl.LogisticRegression().get_params(), *dl.LogisticRegressionCV().get_params()}
    assert parameters <= inspect.signature(fitting.fit).parameters.keys()


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        (
            "--alpha 0.01 --l1-ratio 1 --no-standardize",
            dl.LogisticRegression(alpha=0.01, l1_ratio=1, standardize=False),
        ),
        (
            "--positive 0 --threshold 0.3 --no-fit-intercept",
            dl.LogisticRegression(positive=0, threshold=0.3, fit_intercept=False),
        ),
        (
            "--cv 3 --alphas 0.1,0.01 --random-state 2",
            dl.LogisticRegressionCV(cv=3, alphas=[0.1, 0.01], random_state=2),
        ),
        (
            "--balance undersample --balance-ratio 0.5 --categorical w",
            dl.LogisticRegression(balance="undersample", balance_ratio=0.5, categorical=["w"]),
        ),
    ],
)
def test_flags_reach_the_estimator(run, flags, model):
    result = run(f"fit logistic mixed --target label --features c,g,w --json {flags}")
    assert (
        result.json
        == model.set_params(features=["c", "g", "w"]).fit("mixed", "label").summary().to_dict()
    )


def test_the_split_comes_first_and_only_training_rows_are_resampled(run):
    result = run(
        "fit logistic mixed --target label --features a,b --json "
        "--test-size 0.25 --balance oversample"
    ).json
    train, test = dl.stratified_split(dl.read_parquet("mixed"), "label", test_size=0.25)
    assert set(train["id"].compute()).isdisjoint(test["id"].compute())
    model = dl.LogisticRegression(features=["a", "b"], balance="oversample").fit(train, "label")
    assert result["terms"]["a"]["estimate"] == pytest.approx(model.coef_[0, 0])
    assert result["metrics"]["roc_auc"] == pytest.approx(
        model.evaluate(test, "label").metrics["roc_auc"]
    )
    sizes = np.bincount(pd.read_parquet("mixed")["label"])
    assert (
        np.sum(result["metrics"]["confusion_matrix"], axis=1).tolist()
        == np.rint(sizes / 4).tolist()
    )
    assert (result["n_rows"] + result["metrics"]["n_rows"], result["n_passes"]) == (2000, 2)


def test_a_linear_split_needs_no_counting_pass(run):
    result = run("fit linear mixed --target y --features a --test-size 0.1 --json").json
    assert (result["n_rows"], result["metrics"]["n_rows"], result["n_passes"]) == (1800, 200, 1)


@pytest.mark.filterwarnings("default::dlinear.errors.FitWarning")
def test_a_fit_that_has_not_converged_exits_with_an_error(run):
    result = run("fit logistic mixed --target label --features a --max-iter 1 --out m.json --json")
    assert (result.code, json.loads(result.out)["converged"]) == (fitting.NOT_CONVERGED, False)
    assert result.err.startswith("Warning: The fit has not converged")
    assert "not converged" in run("evaluate m.json mixed").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit linear nowhere --target y", "No data files match nowhere"),
        ("fit linear nowhere.csv --target y", "nowhere.csv"),
        ("fit linear a/*.csv --target y", "No data files match a/*.csv"),
        ("fit linear a --target y --out=", "path is empty"),
        ("evaluate m.json a --report=", "path is empty"),
        ("predict m.json a --out=", "path is empty"),
        ("fit linear a --target Y", "Did you mean 'y'"),
        ("fit cubic a --target y", "'linear' or 'logistic'"),
        ("fit linear a --target y --balance weights", "logistic regression only"),
        ("fit linear a --target y --alpha 1 --cv 3", "not both"),
        ("fit linear a --target y --test-size 2", "--test-size 2"),
        ("fit linear a --target y --decimal ,", "do not apply to Parquet"),
        ("fit linear a --target y --out a/part-0.parquet", "--overwrite"),
        ("fit logistic mixed --target y --test-size 0.2", "continuous"),
        ("show a/part-0.parquet", "not a whole dlinear model"),
        ("fit linear a --target y --out a/part-0.parquet --overwrite", "is an input"),
        ("fit linear a --target y --out same --report ./same", "another output"),
        ("fit linear a --target y --l1-ratio 1", "without a penalty"),
        ("show a", "not a whole dlinear model"),
        ("show absent.json", "absent.json"),
        ("generate a --rows 10 --columns 2", "--overwrite"),
        ("generate . --rows 10 --columns 2 --overwrite", "so not even --overwrite replaces it"),
        ("generate new --rows 0 --columns 2", "at least one row"),
    ],
)
def test_mistakes_get_a_short_message(run, line, message):
    result = run(line)
    assert (result.code, result.out) == (1, "")
    assert message in result.err
    assert result.err.count("\n") == 1


def test_generated_data_has_the_coefficients_that_are_recorded(run):
    assert run("generate made --rows 200000 --columns 3").code == 0
    with open("made/_truth.json") as file:
        truth = json.load(file)
    for kind, target in [("linear", "y"), ("logistic", "label")]:
        terms = run(f"fit {kind} made --target {target} --features x0,x1,x2 --json").json["terms"]
        for name, value in truth[target].items():
            assert abs(terms[name]["estimate"] - value) < 4 * terms[name]["std_error"]
    assert pd.read_parquet("made")["label"].mean() == pytest.approx(0.02, rel=0.1)


def test_csv_options_and_conversion(run):
    text = (A / 2).rename(columns={"x1": "größe, cm"}).to_csv(sep=";", decimal=",", index=False)
    with gzip.open("a.csv.gz", "wt", encoding="cp1252") as file:
        file.write(f"Title\n{text}?;?;?\n")
    flags = "--separator ; --decimal , --encoding cp1252 --skip 1 --null ?"
    assert run(f"convert a.csv.gz converted {flags}").code == 0
    assert run(f"convert a.csv.gz converted {flags} --overwrite").code == 0
    for data in ("converted", f"a.csv.gz {flags}"):
        result = run(
            f"fit linear {data} --target y --missing drop --json --features", '"größe, cm", x2'
        )
        assert_allclose(result.estimates, [3.5, 2, -3])


@pytest.mark.slow
def test_progress_shows_in_a_terminal_and_not_in_a_pipe(run):
    program = (
        "import dlinear.runtime.progress as p, dlinear.cli.main as m;p._QUIET_SECONDS = 0; m.main()"
    )
    command = [sys.executable, "-c", program, "fit", "linear", "a", "--target", "y"]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Pass 1: surveying" in shown.read(4096)


def test_predict_reports_its_nulls_once(run, tmp_path):
    write(tmp_path / "new", *cut(mixed(4).assign(g="new"), [2]))
    run("fit linear mixed --target y --features a,g --out m.json")
    message = "4 of 4 predictions are null: 4 rows have a level of 'g' not met in training."
    assert run("predict m.json new --out scored").err.count(message) == 1


def test_evaluate_follows_the_weights_of_the_model(run, tmp_path):
    data = pd.read_parquet("mixed")
    write(tmp_path / "bare", data.drop(columns="w"))
    run("fit linear mixed --target y --features a --sample-weight w --out m.json")
    squares = (data["y"] - dl.load("m.json").predict(data)) ** 2
    for result, weights, note in [
        (run("evaluate m.json mixed --json"), data["w"], "weighted by 'w'"),
        (run("evaluate m.json bare --json"), None, "not weighted"),
        (run("evaluate m.json mixed --json --sample-weight", ""), None, ""),
    ]:
        assert result.json["rmse"] == pytest.approx(np.average(squares, weights=weights) ** 0.5)
        assert note in result.err
