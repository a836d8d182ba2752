"""dask-ml, with the table persisted on the cluster."""

from functools import partial

import dask
import dask.dataframe as dd
from dask_ml.linear_model import LinearRegression, LogisticRegression

from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.workload import Workload

SETTINGS = (
    "the same workers with no memory limit, since it must persist the table; newton, stopped "
    "after the one step that is exact for a linear model; no standard errors"
)

engine = partial(local_cluster, is_limited=False)


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    frame = dd.read_parquet(str(workload.table.folder), columns=workload.columns)
    # X and y are cut from one array, because Dask may partition two selections differently.
    (rows,) = dask.persist(frame[workload.columns].astype(float).to_dask_array())
    rows.compute_chunk_sizes()
    if workload.family == "linear":
        model = LinearRegression(solver="newton", max_iter=0)  # it takes max_iter + 1 steps
    else:
        model = LogisticRegression(solver="newton")
    model.fit(rows[:, :-1], rows[:, -1])
    return Outcome(named(workload.table.features, model.intercept_, model.coef_))
