"""Fits from an object store, against the same fit from disk and Polars' scan of the store."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow.parquet as pq

from benchmarks import targets
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.lakes import as_delta, as_iceberg
from benchmarks.store_server import Conditions
from benchmarks.stored import new_bucket, timed
from benchmarks.tables import Shelf, Table
from benchmarks.workload import Family, Run, Workload

USUAL, SLOW = Conditions(latency=0.03, rate=80e6), Conditions(latency=0.06, rate=40e6)
TROUBLED = replace(USUAL, busy_share=0.01, stall_share=0.01)

_SIDES = "dlinear", "disk", "polars"
_PEAK = targets.worker_peak(750)
_TARGETS = targets.over_disk_and_scan(1), targets.fetched(1.25), _PEAK
_SHORT_GROUP_ROWS = 50_000
_N_DAYS, _PICKED_DAY, _FILES_OF_DAYS = 400, 7, 4


def workloads(shelf: Shelf) -> Iterator[Workload]:
    dense, led = shelf["dense"], (*_TARGETS, targets.lead(2))
    for suffix, note, conditions in (("", "", USUAL), ("-slow", ", at 60 ms and 40 MB/s", SLOW)):
        for table, family, peer in (
            ("dense", "linear", "sklearn"),
            ("dense", "logistic", "glum"),
            ("flights", "logistic", "glum"),
        ):
            yield _workload(
                f"{table}-{family}{suffix}",
                f"{table.title()}, {family}{note}",
                shelf[table],
                family,
                conditions=conditions,
                contestants=(*_SIDES, peer),
                targets=led,
            )
    short = _derived(dense, "short-groups", dense.numeric[:7], _short_groups)
    yield _workload(
        "short-groups", "Row groups of 50,000 rows, 7 features, logistic", short, "logistic"
    )
    few = _derived(dense, "few-columns", dense.numeric[::10], _linked)
    yield _workload("few-columns", "Every tenth column, linear", few)
    yield _workload("small-files", "2,000 small files, linear", shelf["small-files"])
    yield _workload("one-row-group", "One row group, linear", shelf["one-row-group"])
    delta = replace(_derived(dense, "delta", dense.numeric, _delta), origin=dense)
    yield _workload("delta", "Delta Lake, linear", delta)
    runs = {"dlinear": _iceberg_from_store, "disk": _iceberg_from_disk}
    yield _workload("iceberg", "Iceberg, linear", dense, runs=runs)
    days = _derived(dense, "days", dense.numeric, partial(_days, range(_N_DAYS)))
    picked = _derived(dense, "picked-day", dense.numeric, partial(_days, [_PICKED_DAY]))
    # A day of the usual warm-up has fewer rows than terms.
    days = replace(days, origin=replace(picked, warm_up=None), warm_up=None)
    yield _workload(
        "hive",
        "One of 400 hive folders, linear",
        replace(days, warm_up=days),
        where=f"day == {_PICKED_DAY}",
        targets=(targets.requests(20), _PEAK),
    )
    yield _workload(
        "troubled",
        "Dense, linear, with 1% of requests refused and 1% stalled",
        dense,
        conditions=TROUBLED,
        contestants=(*_SIDES, "calm"),
        targets=(targets.over_calm(1.5), targets.same_bits_as_calm(), _PEAK),
        runs={"dlinear": _from_store, "disk": _from_disk, "calm": _from_calm_store},
    )
    for family, sides in (("linear", {}), ("logistic", {"contestants": (), "extras": _SIDES})):
        yield _workload(
            f"tenfold-{family}",
            f"Ten times the rows, {family}",
            shelf["tenfold"],
            family,
            targets=(*_TARGETS, targets.growth("worker", f"store-dense-{family}")),
            **sides,
        )
    runs = {"dlinear": _score_in_store, "disk": _score_on_disk}
    yield _workload("score", "Scoring from and to the store", dense, "logistic", runs=runs)


def _workload(
    name: str, title: str, table: Table, family: Family = "linear", **changes: Any
) -> Workload:
    runs: dict[str, Run] = {"dlinear": _from_store, "disk": _from_disk}
    usual = Workload(
        f"store-{name}",
        title,
        table,
        family,
        _SIDES,
        targets=_TARGETS,
        runs=runs,
        conditions=USUAL,
        enough_seconds=(10, 2),
    )
    return replace(usual, **changes)


def _fit(workload: Workload, path: Any, storage_options: Any = None) -> Outcome:
    import dlinear as dl
    from benchmarks.contestants.dlinear import estimator, outcome

    source = dl.ParquetSource(path, where=workload.where, storage_options=storage_options)
    return outcome(estimator(workload).fit(source, workload.target))


def _from_disk(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    return _fit(workload, workload.table.folder)


def _from_store(workload: Workload, stopwatch: Stopwatch, url: str | None = None) -> Outcome:
    store = workload.store
    url = url or store.url(new_bucket(workload) / "table")
    return timed(workload, stopwatch, partial(_fit, workload, url, store.storage_options))


def _from_calm_store(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    return _from_store(replace(workload, conditions=USUAL), stopwatch)


def _iceberg_from_disk(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    path = as_iceberg(workload.table.files, new_bucket(workload))
    stopwatch.restart()
    return _fit(workload, path)


def _iceberg_from_store(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    bucket = new_bucket(workload)
    files = [bucket / "table" / file.name for file in workload.table.files]
    return _from_store(workload, stopwatch, as_iceberg(files, bucket, workload.store))


def _scorer(workload: Workload) -> Callable[..., Outcome]:
    from benchmarks.contestants.dlinear import estimator

    model = estimator(workload).fit(workload.table.files[0], workload.target)

    def score(source: Any, path: str, storage_options: Any = None) -> Outcome:
        model.predict_to_parquet(source, path, storage_options=storage_options)
        return Outcome(n_passes=1)

    return score


def _score_on_disk(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    score = _scorer(workload)
    with TemporaryDirectory() as scratch:
        stopwatch.restart()
        outcome = score(workload.table.folder, f"{scratch}/scored")
        stopwatch.stop()
    return outcome


def _score_in_store(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    url, options = workload.store.url(new_bucket(workload)), workload.store.storage_options
    source = dl.ParquetSource(f"{url}/table", storage_options=options)
    return timed(workload, stopwatch, partial(_scorer(workload), source, f"{url}/scored", options))


def _derived(
    table: Table, name: str, numeric: tuple[str, ...], write: Callable[[Table, Path], None]
) -> Table:
    """What `write` makes of a table's files, and likewise of its warm-up's."""
    warm_up = table.warm_up and _derived(table.warm_up, f"{name}-warm-up", numeric, write)
    write_all = partial(_write_from, table, numeric, write)
    return Table(table.folder.with_name(name), write_all, numeric, warm_up=warm_up)


def _write_from(
    table: Table, numeric: tuple[str, ...], write: Callable[[Table, Path], None], folder: Path
) -> None:
    table.ensure()
    write(replace(table, numeric=numeric), folder)


def _linked(table: Table, folder: Path) -> None:
    for file in table.files:
        os.link(file, folder / file.name)


def _delta(table: Table, folder: Path) -> None:
    as_delta(table.files, folder)


def _short_groups(table: Table, folder: Path) -> None:
    for file in table.files:
        rows = pq.read_table(file, columns=[*table.numeric, "label"])
        pq.write_table(rows, folder / file.name, _SHORT_GROUP_ROWS)


def _days(days: range | list[int], table: Table, folder: Path) -> None:
    rows = pq.read_table(table.files[:_FILES_OF_DAYS])
    n_rows = len(rows) // _N_DAYS
    for day in days:
        (folder / f"day={day}").mkdir()
        pq.write_table(rows.slice(day * n_rows, n_rows), folder / f"day={day}" / "part.parquet")
