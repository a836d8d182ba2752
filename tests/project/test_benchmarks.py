"""That the harness works. What it measures is never asserted here."""

import json
import sys

import pytest

import dlinear as dl
from benchmarks.__main__ import main
from benchmarks.contestants import named
from benchmarks.contestants.scan import decode
from benchmarks.reference import coefficient_error
from benchmarks.report import report
from benchmarks.results import Results, current_setting
from benchmarks.workloads import workloads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc")

SCALE = 0.002


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


def test_partial_runs_merge_into_one_report(data, capsys):
    options = f"--data {data} --scale {SCALE} --workloads dense-linear --repeats 2".split()
    for contestant in ("scan", "dlinear"):
        main([*options, "--contestants", contestant])

    text = (data / f"results-{SCALE}.json").read_text()
    trials = json.loads(text)["trials"]["dense-linear"]
    assert list(trials) == ["scan", "dlinear"]
    assert trials["dlinear"]["error"] < 1e-9
    assert trials["dlinear"]["worker_bytes"] > 0
    (only_pass,) = trials["dlinear"]["passes"]
    assert only_pass["n_tasks"] > 0
    assert str(data) not in text
    assert "| dense-linear | dlinear |" in capsys.readouterr().out
    assert (data / f"results-{SCALE}.png").read_bytes().startswith(b"\x89PNG")


def test_results_from_another_setting_are_not_merged(data, tmp_path, capsys):
    Results(current_setting(SCALE) | {"n_cores": 4096}).write(tmp_path / "other.json")
    with pytest.raises(SystemExit):
        main(f"--data {data} --scale {SCALE} --results {tmp_path / 'other.json'}".split())
    assert "--fresh" in capsys.readouterr().err


def test_the_scan_decodes_every_value(data):
    workload = workloads(data, SCALE)["small-files-linear"]
    workload.table.ensure()
    assert len(workload.table.files) == 4
    assert decode(workload.table.files, workload.columns, ()) == 10_000 * 51


def test_the_reference_is_not_swayed_by_a_wrong_first_answer(data):
    workload = workloads(data, SCALE)["levels-logistic"]
    workload.table.ensure()
    model = dl.LogisticRegression(
        features=workload.table.features, alpha=workload.alpha, standardize=False
    ).fit(workload.table.folder, workload.target)
    right = named(model.terms_, model.intercept_[0], model.coef_[0])
    assert coefficient_error(workload, right | {"x0": 0.5}) > 0.1
    assert coefficient_error(workload, right) < 1e-6


@pytest.mark.parametrize(
    ("trial", "verdict"),
    [
        ({"seconds": [3.0, 3.0, 90.0]}, "| 1.5 | at most 2 | met |"),
        ({"seconds": [5.0]}, "| 2.5 | at most 2 | **missed** |"),
        ({"failure": "exit status 1"}, "|  | at most 2 | dlinear failed |"),
    ],
)
def test_verdicts(trial, verdict):
    rest = {"n_passes": 1, "converged": True, "worker_bytes": 1, "client_bytes": 1}
    trials = {"dense-linear": {"scan": {"seconds": [2.0], **rest}, "dlinear": trial | rest}}
    assert f"| dense-linear: scans {verdict}" in report(Results(current_setting(1), {}, trials))
