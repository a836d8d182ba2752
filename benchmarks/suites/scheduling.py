"""The cost of a pass that is all scheduling: its pieces have no rows.

A Parquet table is cut into about 2,048 pieces at most, however large it is. A Dask collection has
one for each partition.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf
from benchmarks.workload import Workload


def workloads(shelf: Shelf) -> Iterator[Workload]:
    for n_pieces, contestants, extras in ((2_048, ("dlinear",), ()), (100_000, (), ("dlinear",))):
        yield Workload(
            f"pieces-{n_pieces}",
            f"Scheduling a pass of {n_pieces:,} empty pieces",
            shelf["repeated"],
            "linear",
            contestants,
            extras,
            runs={"dlinear": partial(_schedule, max(round(n_pieces * shelf.scale), 1))},
        )


def _schedule(n_pieces: int, workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from dlinear.runtime.execution import Pass, on_dask
    from dlinear.runtime.pieces import Piece

    n_pieces = n_pieces if workload.table.warm_up else 2
    on_dask(Pass("Scheduling", [Piece(_nothing)] * n_pieces, _nothing))
    return Outcome(n_passes=1)


def _nothing(*_: Any) -> Any:
    return None
