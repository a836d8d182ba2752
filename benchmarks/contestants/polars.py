"""The yardstick for a pass over a store: stream the columns with Polars."""

from contextlib import nullcontext

import polars as pl

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.stored import polars_query, timed
from benchmarks.workload import Workload

SETTINGS = "the streaming engine on every core, with no limit, summing each column or its lengths"

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    def scan() -> Outcome:
        # Unlike an extreme or a count, a sum cannot be had from the footers.
        lengths = polars_query(workload).with_columns(pl.col(pl.String).str.len_bytes())
        lengths.sum().collect(engine="streaming")
        return Outcome(n_passes=1)

    return timed(workload, stopwatch, scan)
