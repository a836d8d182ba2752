"""dlinear, with its defaults, and a record of each pass that it makes."""

import pickle
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
from distributed import SchedulerPlugin, get_client

import dlinear as dl
from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.contestants.partitions import inputs
from benchmarks.formula import FORMULA, checked_rows
from benchmarks.workloads import Workload
from dlinear.runtime.journal import Journal, journalling

SETTINGS = "defaults, which include standard errors; the searches are 5-fold lassos"

T = TypeVar("T")

engine = local_cluster


class PassRecorder(Journal, SchedulerPlugin):
    """Notes each pass's time, its tasks, and the size of its summary on the wire."""

    def __init__(self) -> None:
        self.passes: list[dict[str, Any]] = []
        self._n_tasks = 0

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._n_tasks += (start, finish) == ("processing", "memory")

    def run(self, label: str, request: object, compute: Callable[[], T]) -> T:
        self._n_tasks, stopwatch = 0, Stopwatch()
        summary = compute()
        record = {"label": label, "seconds": stopwatch.seconds, "n_tasks": self._n_tasks}
        self.passes.append(record | {"summary_bytes": len(pickle.dumps(summary))})
        return summary


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    if workload.task == "score":
        return _score(workload, stopwatch)
    recorder, scheduler = PassRecorder(), get_client().cluster.scheduler
    scheduler.add_plugin(recorder, name="pass-recorder")
    with journalling(recorder):
        is_pipeline = workload.task in ("undersample", "oversample")
        model = _pipeline(workload) if is_pipeline else _estimator(workload).fit(*inputs(workload))
    scheduler.remove_plugin("pass-recorder")
    terms = workload.table.features if workload.given == "array" else model.terms_
    coefficients = named(terms, np.ravel(model.intercept_)[0], np.ravel(model.coef_))
    return Outcome(
        coefficients if workload.task == "fit" else None,
        model.n_passes_,
        model.converged_,
        recorder.passes,
        model.predict(checked_rows(workload.table.files)).tolist() if model.formula else None,
    )


def _estimator(workload: Workload) -> Any:
    if workload.task == "formula":
        return dl.LinearRegression(formula=FORMULA.removeprefix("y"))
    is_linear = workload.family == "linear"
    features = None if workload.given == "array" else workload.table.features
    if workload.task == "cv":
        search = dl.LinearRegressionCV if is_linear else dl.LogisticRegressionCV
        return search(features=features, cv=5, alphas=100 if is_linear else 20, l1_ratio=1.0)
    estimator = dl.LinearRegression if is_linear else dl.LogisticRegression
    return estimator(features=features, alpha=workload.alpha, standardize=not workload.alpha)


def _pipeline(workload: Workload) -> Any:
    """Split, resample, fit and evaluate."""
    target, resample = workload.target, getattr(dl, workload.task)
    frame = dl.read_parquet(workload.table.folder, workload.columns)
    train, test = dl.stratified_split(frame, target)
    model = _estimator(workload).fit(resample(train, target), target)
    model.evaluate(test, target)
    return model


def _score(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    table = workload.table
    model = _estimator(workload).fit(table.files[0], workload.target)
    with TemporaryDirectory(dir=table.folder.parent) as scratch:
        stopwatch.restart()
        model.predict_to_parquet(table.folder, f"{scratch}/scored")
    return Outcome(n_passes=1)
