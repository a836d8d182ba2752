"""The job files in workflows/, and the demo, run as they are."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from tests.clusters import dlinear
from workflows.documents import TOPICS
from workflows.policies import DISTRICTS, write_policies

pytestmark = [pytest.mark.slow, pytest.mark.long]

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def workflows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout") / "workflows"
    return shutil.copytree(
        ROOT / "workflows", folder, ignore=shutil.ignore_patterns("data", "runs")
    )


@pytest.fixture(scope="module")
def demo(workflows):
    """What it printed. It also writes the tables, for the other jobs."""
    return subprocess.check_output([sys.executable, workflows / "demo.py"], text=True)


def run(workflows, name):
    assert dlinear("run", workflows / f"{name}.toml").code == 0
    output = workflows / "runs" / name
    assert "data:image" in (output / "report.html").read_text()
    return dl.load(output / "model.json"), json.loads((output / "metrics.json").read_text())


def test_the_demo_ends_with_held_out_metrics_and_a_report(workflows, demo):
    assert "Linear regression of arr_delay" in demo
    assert "average_precision" in demo.partition("Held-out rows")[2]
    assert demo.endswith(f"Report: {workflows}/runs/rare-class/report.html\n")


def test_rare_class(workflows, demo, flights):
    _, metrics = run(workflows, "rare-class")
    share = flights["late"].mean()
    assert sum(metrics["confusion_matrix"][1]) == round(0.2 * flights["late"].sum())
    assert metrics["average_precision"] > 2 * share


def test_flight_delays(workflows, demo, flights):
    _, metrics = run(workflows, "flight-delays")
    assert metrics["r2"] > 0.8
    scores = pd.read_parquet(workflows / "runs" / "flight-delays" / "scores")
    assert len(scores) == len(flights)


def test_lasso(workflows, demo):
    model, metrics = run(workflows, "lasso")
    assert model.alpha_ == model.path_.set_index("alpha")["mean_loss"].idxmin()
    assert 0 < np.count_nonzero(model.coef_) < len(model.coef_)
    assert metrics["r2"] > 0.8


def test_credit_review(workflows, demo):
    _, metrics = run(workflows, "credit-review")
    output = workflows / "runs" / "credit-review"
    tried = json.loads((output / "cross-validation.json").read_text())
    assert metrics["roc_auc"] > 0.8
    assert tried["differences"]["straight"]["roc_auc"]["ci_high"] < 0
    assert len(pd.read_parquet(output / "residuals")) == 4454 - metrics["n_rows"]


def test_topics(workflows, demo):
    _, metrics = run(workflows, "topics")
    assert metrics["accuracy"] > 3 / len(TOPICS)
    assert "prediction_3" in pd.read_parquet(workflows / "runs" / "topics" / "scores")


def test_larger_than_memory_on_fewer_rows(workflows):
    data = workflows / "data" / "generated"
    assert dlinear("generate", data, "--rows", 40_000, "--columns", 50).code == 0
    table = run(workflows, "larger-than-memory")[0].summary().table
    truth = pd.Series(json.loads((data / "_truth.json").read_text())["label"])
    assert ((table["estimate"] - truth) / table["std_error"]).abs().max(skipna=False) < 4.5


def test_claim_frequency_finds_the_simulated_rates(workflows):
    write_policies(workflows / "data" / "policies")
    model, metrics = run(workflows, "claim-frequency")
    table = model.summary().table
    for district in ("suburb", "town", "urban"):
        estimate, error = table.loc[f"district[{district}]", ["estimate", "std_error"]]
        assert abs(estimate - np.log(DISTRICTS[district])) < 4.5 * error < 0.2
    assert 0.15 < metrics["gini"] < 0.3


def test_the_daily_job_reads_only_new_files_and_tests_on_the_latest_month(workflows, flights):
    def day(date):
        subprocess.check_call([sys.executable, workflows / "flights_delta.py", date])
        result = dlinear("run", workflows / "daily-delta.toml", "--overwrite")
        assert result.code == 0
        return result.out + result.err

    assert "read 2 of 2" in day("2013-03-31")
    assert "read 1 of 3" in day("2013-04-01")
    known = flights.dropna(subset="arr_delay")
    metrics = json.loads((workflows / "runs/daily-delta/metrics.json").read_text())
    assert metrics["n_rows"] == len(known.query("month == 4 and day == 1"))
    model = dl.load(workflows / "runs/daily-delta/model.json")
    assert (model.n_rows_, metrics["n_overlapping"]) == ((known.month < 4).sum(), 0)
    assert metrics["r2"] > 0.7
