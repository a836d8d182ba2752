"""What a daily job does on the dense table: read it from a lake, refit it, and fit it by group."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.lakes import as_delta, as_iceberg
from benchmarks.tables import Shelf, Table
from benchmarks.targets import fits
from benchmarks.workload import Workload

_N_GROUPS, _CHECKED_GROUPS = 1_000, (0, 500, 799)


def workloads(shelf: Shelf) -> Iterator[Workload]:
    dense, both = shelf["dense"], ("dlinear", "one_fit")
    for name, title, make in (
        ("delta", "Delta Lake", as_delta),
        ("iceberg", "Iceberg", as_iceberg),
    ):
        yield Workload(
            f"{name}-linear",
            f"The dense files as a table of {title}, linear",
            dense,
            "linear",
            both,
            targets=(fits(1.2),),
            runs={"dlinear": partial(_from_lake, make)},
            in_turns=True,
        )
    for family, most in (("linear", 1 / 3), ("logistic", 0.9)):
        yield Workload(
            f"refit-{family}",
            f"Refit with one file of twenty added and one removed, {family}",
            dense,
            family,
            both,
            targets=(fits(most),),
            runs={"dlinear": _refit},
            in_turns=True,
        )
    assert dense.warm_up
    grouped = replace(_with_shops(dense), warm_up=_with_shops(dense.warm_up, n_groups=2))
    by_group = partial(Workload, runs={"dlinear": _by_group}, error=_group_error, in_turns=True)
    title = f"A model for each of {_N_GROUPS:,} groups of the dense rows"
    yield by_group("groups-linear", f"{title}, linear", grouped, "linear", both, targets=(fits(4),))
    yield by_group("groups-logistic", f"{title}, logistic", grouped, "logistic", (), extras=both)
    narrow = shelf.generated("twelve", 12, 3_000_000)
    assert narrow.warm_up
    yield by_group(
        "groups-narrow",
        "A model for each of 800 groups of 3M rows by 12 numbers, logistic",
        replace(_with_shops(narrow, 800), warm_up=_with_shops(narrow.warm_up, n_groups=2)),
        "logistic",
        both,
        targets=(fits(5),),
    )


def _from_lake(make: Any, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    """The clock includes reading the table's log, but not making it."""
    from benchmarks.contestants.dlinear import estimator, outcome

    with TemporaryDirectory(dir=workload.table.folder.parent) as scratch:
        path = make(workload.table.files, Path(scratch))
        stopwatch.restart()
        model = estimator(workload).fit(path, workload.target)
        stopwatch.stop()
    return outcome(model)


def _refit(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    """Yesterday's table lacked the last file, and had another."""
    from benchmarks.contestants.dlinear import estimator, outcome

    files = workload.table.files
    with TemporaryDirectory(dir=workload.table.folder.parent) as scratch:
        model = estimator(workload, reuse=f"{scratch}/kept")
        (removed := Path(scratch, "removed")).mkdir()  # `kept` must not lie in a table's folder
        model.fit([shutil.copy(files[0], removed), *files[:-1]], workload.target)
        stopwatch.restart()
        model.fit(workload.table.folder, workload.target)
        stopwatch.stop()
    return outcome(model)


def _with_shops(table: Table, n_groups: int = _N_GROUPS) -> Table:
    folder = table.folder.with_name(f"{table.folder.name}-by-shop")
    return replace(table, folder=folder, write=partial(_add_shops, table, n_groups), origin=table)


def _add_shops(table: Table, n_groups: int, folder: Path) -> None:
    """Every file has rows of every group, in no order."""
    random = np.random.default_rng(0)
    for file in table.files:
        rows = pq.read_table(file)
        rows = rows.append_column("shop", [random.integers(n_groups, size=len(rows))])
        pq.write_table(rows, folder / file.name)


def _by_group(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl
    from benchmarks.contestants.dlinear import estimator

    models = dl.fit_by(estimator(workload), workload.table.folder, workload.target, by="shop")
    stopwatch.stop()
    answer = [
        [key, np.ravel(models[key].coef_).tolist()] for key in _CHECKED_GROUPS if key in models
    ]
    return Outcome(n_passes=models.n_passes_, converged=not models.failed, answer=answer)


def _group_error(workload: Workload, answer: list[Any]) -> float:
    """The largest error in a few groups' slopes, over the largest slope, against statsmodels."""
    import statsmodels.api as sm

    table, errors = workload.table, [0.0]
    rows = pq.read_table(table.files, filters=[("shop", "in", _CHECKED_GROUPS)]).to_pandas()
    for key, slopes in answer:
        own = rows[rows.shop == key]
        x, y = sm.add_constant(own[table.features]), own[workload.target]
        model = sm.OLS(y, x).fit() if workload.family == "linear" else sm.Logit(y, x).fit(disp=0)
        exact = model.params.to_numpy()[1:]
        errors.append(np.abs(slopes - exact).max() / np.abs(exact).max())
    return float(max(errors))
