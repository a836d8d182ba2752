"""The steps before and after a logistic fit: a profile, cross-validation, metrics and drift."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf
from benchmarks.targets import fits, growth, lead, scans
from benchmarks.workload import Workload

_N_FOLDS = 5
_ENOUGH_SECONDS = 40, 25
_PLAIN: list[dict[str, str]] = [{}]
_REMEDIES = [{}, {"balance": "undersample"}, {"balance": "oversample"}, {"threshold": "f1"}]


def workloads(shelf: Shelf) -> Iterator[Workload]:
    for table in ("dense", "flights"):
        profile = Workload(
            f"profile-{table}",
            f"A profile of every column, {table}",
            shelf[table],
            "logistic",
            ("scan", "dlinear"),
            targets=(scans(6),) if table == "dense" else (),
            runs={"dlinear": _profile},
            in_turns=True,
            enough_seconds=_ENOUGH_SECONDS,
        )
        folds = Workload(
            f"folds-{table}",
            f"Five folds of one logistic model, {table}",
            shelf[table],
            "logistic",
            ("dlinear", "one_fit", "glum"),
            targets=(fits(3.5), lead(4)),
            runs={"dlinear": partial(_folds, _PLAIN), "glum": _folds_of_glum},
            in_turns=True,
            enough_seconds=_ENOUGH_SECONDS,
        )
        remedies = Workload(
            f"remedies-{table}",
            f"Five folds of four remedies for a rare class, {table}",
            shelf[table],
            "logistic",
            ("dlinear", "one_fit"),
            targets=(fits(10),),
            runs={"dlinear": partial(_folds, _REMEDIES)},
            in_turns=True,
            enough_seconds=_ENOUGH_SECONDS,
        )
        yield from (profile, folds, remedies)
        if table == "dense":
            yield from (_tenfold(each, shelf) for each in (profile, folds))
    for name, title, run in (
        ("evaluate", "Metrics and their intervals, dense", _evaluate),
        ("drift", "Drift of every column, dense against itself", _drift),
    ):
        contestants = ("scan", "dlinear")
        yield Workload(name, title, shelf["dense"], "logistic", contestants, runs={"dlinear": run})


def _tenfold(workload: Workload, shelf: Shelf) -> Workload:
    return replace(
        workload,
        name=workload.name.replace("dense", "tenfold"),
        title=f"{workload.title}, ten times the rows",
        table=shelf["tenfold"],
        contestants=(),
        extras=("dlinear",),
        targets=(growth("worker", workload.name),),
    )


def _profile(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    dl.profile(workload.table.folder, workload.target)
    return Outcome(n_passes=1)


def _folds(remedies: list[dict[str, str]], workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl
    from benchmarks.contestants.dlinear import estimator

    candidates = {str(each): estimator(workload, **each) for each in remedies}
    tried = dl.cross_validate(candidates, workload.table.folder, workload.target, cv=_N_FOLDS)
    return Outcome(n_passes=tried.n_passes_)


def _folds_of_glum(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    """glum has no probabilities, but its means are those, and so rank the rows."""
    from sklearn.metrics import log_loss, make_scorer, roc_auc_score
    from sklearn.model_selection import StratifiedKFold, cross_validate

    from benchmarks.contestants.glum import estimator, features
    from benchmarks.loading import load

    loaded = load(workload)
    cross_validate(
        estimator(workload),
        features(workload, loaded),
        loaded.target,
        cv=StratifiedKFold(_N_FOLDS, shuffle=True, random_state=0),
        scoring={each.__name__: make_scorer(each) for each in (roc_auc_score, log_loss)},
        error_score="raise",
    )
    return Outcome()


def _evaluate(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    model = _fitted_to_one_file(workload, stopwatch)
    model.evaluate(workload.table.folder, workload.target).to_dict()
    return Outcome(n_passes=1)


def _drift(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    model = _fitted_to_one_file(workload, stopwatch)
    model.drift(workload.table.folder, workload.table.folder)
    return Outcome(n_passes=2)


def _fitted_to_one_file(workload: Workload, stopwatch: Stopwatch) -> Any:
    """The clock starts after it."""
    from benchmarks.contestants.dlinear import estimator

    model = estimator(workload).fit(workload.table.files[0], workload.target)
    stopwatch.restart()
    return model
