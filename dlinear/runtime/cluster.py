"""Running a pass on a `distributed` cluster, after checking that the cluster can run it."""

import pickle
import sys
import threading
import uuid
from collections.abc import Sequence
from concurrent import futures
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed
from fsspec import AbstractFileSystem
from tqdm import tqdm

from dlinear.errors import ClusterError
from dlinear.runtime import calls, dask_internals
from dlinear.runtime.journal import current_journal
from dlinear.runtime.settings import dask_settings, timeout
from dlinear.runtime.storage import is_local, reaching, redact, remove, retried

if TYPE_CHECKING:
    from distributed import Client, Worker

# Bounds the extra tasks that only move the progress bar.
_PROGRESS_MARKS = 40
# A worker makes its client on first use, and would hand it to a second thread half connected.
_connecting = threading.Lock()


def connect(address: str) -> "Client":
    from distributed import Client

    limit = timeout("connect")
    try:
        return Client(address, timeout=limit)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        dask_internals.close_half_made_client()
        cause = error.__cause__ or error
        advice = "Check the address, and that `dask scheduler` is running there."
        if address.startswith("tls://"):
            advice += " TLS needs the certificates under distributed.comm.tls in Dask's settings."
        reason = str(cause).rpartition(">: ")[2] or f"no reply in {limit:g} s"
        raise ClusterError(f"No scheduler answers at {address} ({reason}). {advice}") from None


def current_client() -> "Client | None":
    """The client that Dask itself would use, or None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    try:
        with _connecting:
            return dask_internals.client_of_compute()
    except RuntimeError:
        with suppress(ValueError):  # there is no client
            if Client.current().asynchronous:
                raise ClusterError(
                    "The Dask client is asynchronous, and waiting for it here would block its "
                    "event loop. Make the call in a thread, as in `await asyncio.to_thread("
                    "model.fit, X, y)`, or use a Client that is not asynchronous."
                ) from None
        raise


def current_worker() -> "Worker | None":
    """The worker whose task this is, or None."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    with suppress(ValueError):
        return get_worker()
    return None


def prepare() -> "Client | None":
    """The current client, once its cluster is known to be able to run dlinear's tasks; or None."""
    if (client := current_client()) is None:
        return None
    from dlinear.runtime.compatibility import check_cluster  # it imports distributed

    check_cluster(client)
    return client


def require_readable(filesystem: AbstractFileSystem, files: Sequence[Any]) -> None:
    """Raise unless every worker of the current cluster can read the listed files."""
    if not (client := prepare()) or not files:
        return
    # A worker's disk may hold a part of the files, but all see the same store.
    tried = (files[0], files[-1]) if is_local(filesystem) else files[:1]
    names = {file.path: file.name for file in tried}
    if failure := _try_storage(client, filesystem, list(names), None):
        place, path, cause = failure
        name = names.get(path, files[0].name)
        advice = "Put the data where every worker can read it, at the same path."
        if path and name != redact(path):
            advice = "Turn it into Parquet on shared storage first, with `dlinear convert`."
        raise ClusterError(f"{place} cannot read {name}: {cause}. {advice}")


def require_writable(filesystem: AbstractFileSystem, folder: str, name: str) -> None:
    """Raise unless every worker can write to the folder. `name` is the output's, for messages."""
    if not (client := prepare()):
        return
    # A worker that cannot see this file has a disk of its own under the same path.
    probe = f"{folder}/.probe-{uuid.uuid4().hex}"
    with reaching(name, "write to", filesystem.storage_options):
        retried(filesystem.pipe_file, probe, b"probe")
        try:
            failure = _try_storage(client, filesystem, [probe], folder)
        finally:
            remove(filesystem, probe)
    if failure:
        place, _, cause = failure
        raise ClusterError(
            f"{place} cannot write to {name}: {cause}. Put the output where every worker can "
            "write it, at the same path."
        )


def _try_storage(
    client: "Client",
    filesystem: AbstractFileSystem,
    to_read: Sequence[str],
    folder_to_write: str | None,
) -> tuple[str, str, str] | None:
    """The first failure, as the process, the path and the cause; or None."""
    from dlinear.runtime.bootstrap import try_storage

    pickled = pickle.dumps(filesystem)
    failures = calls.ask_workers(client, try_storage, pickled, to_read, folder_to_write)
    if not is_local(filesystem):
        # It touches no file, but it does unpickle the file system along with each task.
        failures["the scheduler"] = calls.ask(
            client, client.run_on_scheduler, try_storage, pickled, (), None
        )
    for place, failure in failures.items():
        if failure:
            path, cause = failure
            return place.capitalize(), path, redact(cause, filesystem.storage_options).rstrip(".")
    return None


def memory_in_all() -> int:
    """The bytes that the workers, or this machine, may hold."""
    if (client := current_client()) is None:
        return dask_internals.machine_memory()
    return calls.ask(client, dask_internals.memory_of_workers, client)


def memory_of_a_task() -> int:
    """The bytes that each thread of this worker, or of this machine, may hold."""
    if (worker := current_worker()) is None:
        return dask_internals.machine_memory() // dask_internals.machine_cores()
    return dask_internals.memory_per_thread(worker)


def threads_in_all() -> int:
    """The tasks that the workers, or this machine, run at once."""
    if (client := current_client()) is None:
        return dask_internals.machine_cores()
    return max(sum(calls.ask(client, client.nthreads).values()), 1)


def worker_of_each_thread() -> list[str]:
    """The current cluster's addresses, in order, each as often as it has threads."""
    if (client := current_client()) is None:
        return []
    threads = calls.ask(client, client.nthreads)
    return [address for address in sorted(threads) for _ in range(threads[address])]


def compute(
    client: "Client", roots: Sequence[Delayed], leaves: Sequence[Delayed], bar: tqdm
) -> list[Any]:
    """The values of the roots. The bar shows how many of the leaves are done."""
    from distributed import KilledWorker, LocalCluster

    calls.require_connected(client)
    if is_in_task := current_worker() is not None:
        dask_internals.leave_thread_pool()  # waiting in a thread of the pool could block the pass
    # A task's pass goes ahead of other tasks, or a `client.map` would start all its fits at once.
    priority = int(is_in_task)
    # A future of a leaf would keep its summary in memory, so progress follows empty markers.
    watched = [] if bar.disable else leaves[:: -(-len(leaves) // _PROGRESS_MARKS)]
    # Dask would advise scattering a large reader, but what is scattered cannot be computed again.
    with dask_settings({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        started = client.compute([*roots, *map(dask.delayed(bool), watched)], priority=priority)
    results, marks = started[: len(roots)], started[len(roots) :]
    # Waiting and fetching are one call, since a result can be lost between the two.
    # Other workers may be behind a firewall, so their results come by way of the scheduler.
    is_direct = isinstance(client.cluster, LocalCluster) or None
    fetched = calls.start(client, client.gather, results, direct=is_direct)
    stalls = calls.StallWatch(client)
    try:
        while not futures.wait([fetched], calls.POLL_SECONDS).done:
            current_journal().keep_going()
            calls.require_workers(client)
            stalls.check()
            if marks:
                bar.update(sum(mark.done() for mark in marks) * len(leaves) // len(marks) - bar.n)
        return fetched.result()
    except BaseException as error:
        calls.require_connected(client)
        with suppress(ClusterError):
            calls.ask(client, client.cancel, started)
        if isinstance(error, KilledWorker):
            raise ClusterError(
                f"One task was running on {error.allowed_failures + 1} workers when they died, "
                "most likely for lack of memory. Look in the workers' logs, and give each more "
                "memory or fewer threads."
            ) from None
        if isinstance(error, futures.CancelledError):
            raise ClusterError(
                "The cluster dropped the pass: it was restarted, or it lost data that it cannot "
                "compute again. Start again."
            ) from None
        raise
