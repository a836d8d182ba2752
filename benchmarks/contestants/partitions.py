"""The floor of a pass over a Dask collection: compute its partitions, and drop them."""

from typing import Any

import dask

import dlinear as dl
from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

SETTINGS = "the length of each partition of dask.dataframe.read_parquet, or of dl.read_arrays"

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    X, y = inputs(workload)
    if workload.given == "frame":
        parts = X.to_delayed()
    else:  # optimised apart, X and y could each read the files
        parts = [block for array in (X, y) for block in array.to_delayed(optimize_graph=False).flat]
    dask.compute(*map(dask.delayed(len), parts))
    return Outcome(n_passes=1)


def inputs(workload: Workload) -> tuple[Any, Any]:
    """`X` and `y`, in the form that the workload asks for."""
    folder = str(workload.table.folder)
    if workload.given == "array":
        return dl.read_arrays(folder, workload.target, workload.table.features)
    if workload.given == "frame":
        import dask.dataframe as dd  # it would add to the memory of the runs that need none

        # With a whole file in each partition, Dask's own reader outgrows a 1 GB worker.
        frame = dd.read_parquet(folder, columns=workload.columns, split_row_groups=True)
        return frame, workload.target
    return folder, workload.target
