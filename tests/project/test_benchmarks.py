"""That the harness works. What it measures is never asserted here."""

import json
import pickle
import sys

import pytest

import dlinear as dl
from benchmarks.__main__ import main
from benchmarks.contestants import CONTESTANTS, named
from benchmarks.contestants.scan import decode
from benchmarks.reference import coefficient_error
from benchmarks.report import report, update_page
from benchmarks.results import Results, current_setting, processor_of
from benchmarks.suites import workloads
from benchmarks.tables import Shelf
from benchmarks.trial import run_trials

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="the harness reads /proc"),
]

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
    options = f"--data {data} --scale {SCALE} --results {tmp_path / 'other.json'}"
    with pytest.raises(SystemExit):
        main([*options.split(), "--workloads", "dense-linear"])
    assert "--fresh" in capsys.readouterr().err


def test_results_that_differ_only_in_which_packages_they_name_are_merged():
    results = Results({"n_cores": 2, "versions": {"dask": "1", "glum": "2"}})
    assert not results.adopt({"n_cores": 2, "versions": {"dask": "9", "polars": "3"}})
    assert results.adopt({"n_cores": 2, "versions": {"dask": "1", "polars": "3"}})
    assert results.setting["versions"] == {"dask": "1", "glum": "2", "polars": "3"}


def test_trials_on_another_processor_replace_a_workloads_own_and_are_named():
    results = Results(current_setting(SCALE), trials={"a": {"scan": {}}, "b": {"scan": {}}})
    assert results.adopt(results.setting | {"processor": "Z80"})
    results.ran_on("a", "Z80")
    results.ran_on("b", processor_of(results.setting))
    assert (list(results.trials), results.elsewhere) == (["b"], {"a": "Z80"})


def test_a_scan_of_the_store_is_counted_and_outlasts_a_contestant_that_fails(data):
    workload = workloads(Shelf(data, SCALE))["store-few-columns"]
    workload.table.ensure()
    trials = run_trials(workload, ["polars", "absent"], repeats=2)
    assert trials["absent"] == {"failure": "exit status 1"}
    assert len(trials["polars"]["seconds"]) == 2
    traffic = trials["polars"]["traffic"]
    assert traffic["wanted"] == pytest.approx(workload.table.n_bytes * 6 / 51, rel=0.02)
    assert traffic["wanted"] <= traffic["n_bytes"] < 2 * workload.table.n_bytes


def test_the_scan_decodes_every_value(data):
    workload = workloads(Shelf(data, SCALE))["small-files-linear"]
    workload.table.ensure()
    assert len(workload.table.files) == 4
    assert decode(workload.table.files, workload.columns, ()) == 10_000 * 51


@pytest.mark.parametrize("name", ["levels-logistic", "clicks-logistic"])
def test_the_reference_is_not_swayed_by_a_wrong_first_answer(data, name):
    workload = workloads(Shelf(data, SCALE))[name]
    workload.table.ensure()
    model = dl.LogisticRegression(
        features=workload.table.features, alpha=workload.alpha, standardize=False
    ).fit(workload.table.folder, workload.target)
    right = named(model.terms_, model.intercept_[0], model.coef_[0])
    assert coefficient_error(workload, right | {workload.table.numeric[0]: 2.0}) > 0.1
    assert coefficient_error(workload, right) < 1e-6


def test_every_workload_can_be_sent_to_its_trial(data):
    for name, workload in workloads(Shelf(data, SCALE)).items():
        assert pickle.loads(pickle.dumps(workload)).name == name
        assert {*workload.contestants, *workload.extras} <= set(CONTESTANTS)


def results_of(**trials):
    rest = {"n_passes": 1, "converged": True, "worker_bytes": 4e8, "client_bytes": 1}
    trials = {who: trial | rest for who, trial in trials.items()}
    return Results(current_setting(1), {}, {"dense-linear": trials})


@pytest.mark.parametrize(
    ("trial", "verdict"),
    [
        ({"seconds": [3.0, 3.0, 90.0]}, "| 1.5 | met |"),
        ({"seconds": [5.0]}, "| 2.5 | **missed** |"),
        ({"failure": "exit status 1"}, "|  | dlinear failed |"),
    ],
)
def test_verdicts(data, trial, verdict):
    text = report(results_of(scan={"seconds": [2.0]}, dlinear=trial), workloads(Shelf(data, 1)))
    assert f"| `dense-linear` | scans | at most 1.7 {verdict}" in text


def test_verdicts_on_a_troubled_store(data):
    traffic = {"n_requests": 1200, "n_bytes": 110, "wanted": 100}
    trials = results_of(
        dlinear={"seconds": [4.0], "digests": ["a", "b"], "traffic": traffic},
        calm={"seconds": [3.2], "digests": ["a"]},
        disk={"seconds": [1.0]},
        polars={"seconds": [2.0]},
    ).trials["dense-linear"]
    results = Results(current_setting(1), {}, {"store-troubled": trials})
    text = report(results, workloads(Shelf(data, 1)))
    assert "| 1 | 2 | **4** |  | 1,200 | 1.10 | 0.40 |" in text
    assert "calm fit's | at most 1.5 | 1.25 | met |" in text
    assert "calm ones | at most 1 | 2 | **missed** |" in text
    assert results.over_disk_and_scan("store-troubled") == 4 / 3


def test_a_page_gets_new_tables_and_keeps_its_prose(data, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("Before.\n<!-- bench: peers -->\nstale\n<!-- end -->\nAfter.\n")
    times = {"scan": 1.0, "dlinear": 2.0, "glum": 9.0, "sklearn": 5.0}
    results = results_of(**{who: {"seconds": [each]} for who, each in times.items()})
    update_page(page, results, workloads(Shelf(data, 1)))
    before, _, _, _, row, _, after = page.read_text().splitlines()
    assert (before, after) == ("Before.", "After.")
    assert row.startswith("| Dense, linear | scan 1 | **2** | scikit-learn 5 | 2.5 | glum 9 |")
