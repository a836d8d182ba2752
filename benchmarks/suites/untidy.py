"""Work on tables that are not tidy: uneven levels, narrow types with gaps, and very few rows."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf, Table, write_files
from benchmarks.targets import fits, imports, scans
from benchmarks.workload import Workload

_NUMBERS = tuple(f"x{j}" for j in range(4))
_NARROW = tuple(f"x{j}" for j in range(40))
_NARROW_TYPES = np.float32, np.int8, np.int16, np.float32


def workloads(shelf: Shelf) -> Iterator[Workload]:
    def shops(name: str, n_shops: int, n_rows: int) -> Table:
        return shelf.table(name, partial(_shops, n_shops), _NUMBERS, ("shop",), n_rows)

    beside_a_fit = partial(Workload, contestants=("dlinear", "one_fit"), in_turns=True)
    yield beside_a_fit(
        "search-levels",
        "5-fold ridge search of 20 alphas, Poisson, on 50,000 rows with 600 uneven levels",
        shops("few-shops", 600, 50_000),
        "poisson",
        targets=(fits(15),),
        runs={"dlinear": _search},
        alpha=1e-4,
    )
    yield beside_a_fit(
        "margins-levels",
        "Marginal effects, logistic, on 4M rows with 400 levels",
        shops("shops", 400, 4_000_000),
        "logistic",
        targets=(fits(2),),
        runs={"dlinear": _margins},
    )
    yield Workload(
        "narrow-logistic",
        "Narrow types, nulls, weights and zstd, sorted by class, logistic",
        shelf.table("narrow", _narrow, (*_NARROW, "weight")),
        "logistic",
        ("scan", "dlinear"),
        targets=(scans(5),),
        runs={"dlinear": _filled_and_weighted},
        in_turns=True,
    )
    yield Workload(
        "command",
        "A command on 1,000 rows, with its start-up",
        shops("tiny", 5, 1000),
        "linear",
        ("imports", "dlinear"),
        targets=(imports(2.2),),
        runs={"dlinear": _command},
        in_turns=True,
        enough_seconds=(25, 25),
    )


def _search(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    model = dl.GLMCV(features=workload.table.features).fit(workload.table.folder, workload.target)
    return Outcome(n_passes=model.n_passes_, converged=model.converged_)


def _margins(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from benchmarks.contestants.dlinear import estimator

    model = estimator(workload).fit(workload.table.folder, workload.target)
    stopwatch.restart()
    model.margins(workload.table.folder)
    return Outcome(n_passes=1)


def _filled_and_weighted(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    model = dl.LogisticRegression(features=_NARROW, missing="fill")
    model.fit(workload.table.folder, workload.target, "weight")
    return Outcome(n_passes=model.n_passes_, converged=model.converged_)


def _command(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    """It does not use the cluster."""
    flags = "--target", workload.target, "--features", ",".join(workload.table.features)
    command = sys.executable, "-m", "dlinear", "fit", "linear", workload.table.folder, *flags
    subprocess.run(command, check=True, capture_output=True)
    return Outcome(n_passes=1)


def _shops(n_shops: int, n_rows: int, folder: Path) -> None:
    """The shops' sizes follow Zipf's law. One row in twenty has a count."""
    random, shares = np.random.default_rng(0), 1 / np.arange(1, n_shops + 1)
    shop = random.choice(n_shops, n_rows, p=shares / shares.sum())
    x = random.standard_normal((len(_NUMBERS), n_rows))
    signal = 0.3 * x[0] - 0.2 * x[1] + random.normal(0, 0.5, n_shops)[shop]
    columns = {
        **dict(zip(_NUMBERS, x, strict=True)),
        "shop": pa.array([f"s{level:03}" for level in range(n_shops)]).take(shop),
        "y": signal + random.standard_normal(n_rows),
        "label": (random.logistic(size=n_rows) < signal - 1).astype(np.int8),
        "poisson": random.poisson(np.exp(signal - 3)),
    }
    write_files(pa.table(columns), folder / "part")


def _narrow(n_rows: int, folder: Path) -> None:
    """Every fifth column lacks 5% of its values, and the 3% of positives come last."""
    random, signal, columns = np.random.default_rng(0), np.zeros(n_rows), {}
    for j, name in enumerate(_NARROW):
        x = random.standard_normal(n_rows)
        signal += random.normal(0, 0.15) * x
        gaps = None if j % 5 else random.random(n_rows) < 0.05
        columns[name] = pa.array((20 * x).astype(_NARROW_TYPES[j % 4]), mask=gaps)
    columns["weight"] = random.uniform(0.5, 2, n_rows).astype(np.float32)
    columns["label"] = random.logistic(size=n_rows) < signal - 4
    rows = pa.table(columns).sort_by("label")
    for start in range(0, n_rows, 250_000):
        pq.write_table(
            rows.slice(start, 250_000), folder / f"{start:08}.parquet", compression="zstd"
        )
