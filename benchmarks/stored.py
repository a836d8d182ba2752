"""A workload's table in its store, for one run."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

_RUNS = count()


def new_bucket(workload: Workload) -> Path:
    """A bucket that has the table as `table`. Its name is new, so nothing of it is cached."""
    bucket = workload.store.folder / f"run-{next(_RUNS)}"
    bucket.mkdir()
    (bucket / "table").symlink_to(workload.table.folder)
    return bucket


def timed(workload: Workload, stopwatch: Stopwatch, run: Callable[[], Outcome]) -> Outcome:
    """Run under the workload's conditions, with other luck each time, and add the traffic."""
    store = workload.store
    store.behave(**vars(replace(workload.conditions, seed=next(_RUNS))))
    store.take_record()
    stopwatch.restart()
    outcome = run()
    stopwatch.stop()
    record = store.take_record()
    store.behave()
    traffic = {"n_requests": len(record), "n_bytes": record.bytes, "wanted": wanted_bytes(workload)}
    return replace(outcome, traffic=traffic)


def wanted_bytes(workload: Workload) -> int:
    """The stored size of the wanted columns, in the files that `where` leaves."""
    table, columns = workload.table, set(workload.columns)
    n_bytes = 0
    for footer in map(pq.read_metadata, (table.origin if workload.where else table).files):
        wanted = [j for j, name in enumerate(footer.schema.names) if name in columns]
        for group in map(footer.row_group, range(footer.num_row_groups)):
            n_bytes += sum(group.column(j).total_compressed_size for j in wanted)
    return n_bytes


def polars_query(workload: Workload) -> Any:
    """The wanted rows and columns, as a LazyFrame over a new bucket."""
    import polars as pl

    store = workload.store
    rows = pl.scan_parquet(
        f"{store.url(new_bucket(workload))}/table/**/*.parquet",
        hive_partitioning=bool(workload.where),
        storage_options=store.object_store_options,
    )
    if workload.where:
        rows = rows.filter(pl.sql_expr(workload.where))
    return rows.select(workload.columns)
