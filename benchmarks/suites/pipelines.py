"""More than a plain fit on the dense table: searches, resampling and scoring."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf
from benchmarks.targets import scans, seconds, worker_peak
from benchmarks.workload import Workload


def workloads(shelf: Shelf) -> Iterator[Workload]:
    for family, n_alphas, targets in (("linear", 100, ()), ("logistic", 20, (seconds(13),))):
        yield Workload(
            f"cv-{family}",
            f"5-fold lasso search of {n_alphas} alphas, {family}",
            shelf["dense"],
            family,
            ("dlinear",),
            targets=targets,
            runs={"dlinear": partial(_search, n_alphas)},
        )
    scanned, peak = ("scan", "dlinear"), worker_peak(1000)
    yield Workload(
        "undersample",
        "Split, undersample, fit and evaluate",
        shelf["dense"],
        "logistic",
        scanned,
        targets=(scans(10), peak),
        runs={"dlinear": partial(_resample, "undersample")},
    )
    yield Workload(
        "oversample",
        "Split, oversample, fit and evaluate, on four times the rows",
        shelf["fourfold"],
        "logistic",
        (),
        scanned,
        (peak,),
        {"dlinear": partial(_resample, "oversample")},
    )
    yield Workload(
        "score", "Scoring to Parquet", shelf["dense"], "logistic", scanned, runs={"dlinear": _score}
    )


def _search(n_alphas: int, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    search = dl.LinearRegressionCV if workload.family == "linear" else dl.LogisticRegressionCV
    model = search(features=workload.table.features, cv=5, alphas=n_alphas, l1_ratio=1.0)
    model.fit(workload.table.folder, workload.target)
    return Outcome(n_passes=model.n_passes_, converged=model.converged_)


def _resample(method: str, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    target, frame = workload.target, dl.read_parquet(workload.table.folder, workload.columns)
    train, test = dl.stratified_split(frame, target)
    model = dl.LogisticRegression().fit(getattr(dl, method)(train, target), target)
    model.evaluate(test, target)
    return Outcome(n_passes=model.n_passes_, converged=model.converged_)


def _score(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    table = workload.table
    model = dl.LogisticRegression(features=table.features).fit(table.files[0], workload.target)
    with TemporaryDirectory(dir=table.folder.parent) as scratch:
        stopwatch.restart()
        model.predict_to_parquet(table.folder, f"{scratch}/scored")
    return Outcome(n_passes=1)
