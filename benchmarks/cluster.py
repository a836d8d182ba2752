"""The Dask cluster that contestants share the shape of: one-thread workers, on loopback."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from distributed import Client, LocalCluster

from benchmarks.workload import Workload


@contextmanager
def local_cluster(workload: Workload, is_limited: bool = True) -> Iterator[Client]:
    cluster = LocalCluster(
        n_workers=workload.n_workers,
        threads_per_worker=1,
        memory_limit=workload.worker_memory if is_limited else None,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        # A dashboard would cost time and memory that belong to nobody's fit.
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster) as client:
        yield client


def share_imports(client: Client) -> None:
    """A warm-up is too small to reach every worker, so each imports what any other has."""
    loaded = client.run(lambda: list(sys.modules)).values()
    client.run(_import_all, list(dict.fromkeys(name for names in loaded for name in names)))


def _import_all(names: Iterable[str]) -> None:
    for name in names:
        with suppress(ImportError):  # extension modules register names that cannot be imported
            import_module(name)
