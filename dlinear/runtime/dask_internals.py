"""All that dlinear needs from Dask beyond its documented interface.

Each function has a test of its own name in `tests/runtime/test_dask_internals.py`, which tells
what a new release of Dask has changed. Another test there keeps other modules from such uses. The
exception is `bootstrap.py`, which cannot import this module.

Dask is imported only inside the functions. A fit's tasks must not load `dask.dataframe`, and
`dlinear status` loads no Dask at all.
"""

import asyncio
import gc
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from dask.typing import DaskCollection, Key
    from distributed import Client, Scheduler, Worker

T = TypeVar("T")
DaskFrame: TypeAlias = "dd.DataFrame | dd.Series"


# DataFrames, and the expressions behind them


def is_dask_frame(value: object) -> bool:
    """Whether it is a Dask DataFrame or Series. `isinstance` would import `dask.dataframe`."""
    return has_graph(value) and hasattr(type(value), "divisions")


def empty_chunk(array: Any) -> Any:
    """One of the type that a Dask array declares for its chunks."""
    from dask.array.utils import meta_from_array

    return meta_from_array(array)


def frame_token(frame: DaskFrame) -> str:
    """Equal for two frames if the same calls made them from the same data."""
    from dask.tokenize import tokenize

    return tokenize(frame.expr)


def are_same_values(first: DaskFrame, second: DaskFrame) -> bool:
    """Whether Dask can tell that they are equal, although other selections may have led to each."""
    return frame_token(first.simplify()) == frame_token(second.simplify())


def call_when_unused(frame: DaskFrame, callback: Callable[[], object]) -> None:
    """Call back once the frame is gone, and so is every frame that was made from it."""
    weakref.finalize(frame.expr, callback)


def last_step(frame: DaskFrame) -> "tuple[dd.DataFrame, list[object]] | None":
    """The DataFrame that this one was made from, and the arguments of the call that made it.

    None unless it was made from exactly one DataFrame.
    """
    import dask.dataframe as dd

    inputs = frame.expr.dependencies()
    if len(inputs) != 1 or inputs[0].ndim != 2:
        return None
    return dd.DataFrame(inputs[0]), frame.expr.operands


def parquet_paths(frame: DaskFrame) -> Iterator[str | os.PathLike[str]]:
    """The paths that were given to each `dd.read_parquet` that the frame stems from."""
    for step in frame.expr.walk():
        path = getattr(step, "path", None)
        paths = path if isinstance(path, list | tuple) else [path]
        yield from (each for each in paths if isinstance(each, str | os.PathLike))


def with_unknown_categories(empty: "pd.DataFrame | pd.Series") -> "pd.DataFrame | pd.Series":
    """A frame without rows, marked as Dask marks categories that only the partitions can tell."""
    from dask.dataframe.utils import clear_known_categories

    return clear_known_categories(empty)


# Graphs


def has_graph(value: object) -> bool:
    """Whether it is a Dask collection. The class is asked, since a proxy has every attribute."""
    return hasattr(type(value), "__dask_graph__")


def tasks_of(collection: "DaskCollection") -> Iterable[object]:
    """The tasks of its graph, with the functions and the arguments that they hold."""
    return collection.__dask_graph__().values()


def shuffle_barriers(collection: Any) -> "set[Key]":
    """The tasks at which rows are exchanged outside the graph, and so in order of arrival.

    Such a task waits for every partition of one step. The partitions of the next step then all
    have the same inputs, so the graph does not say which rows each gets. Subtracting a mean from
    every partition is not a barrier, since each subtraction also has a partition of its own.
    Anything but a Dask collection has none.
    """
    from dask import is_dask_collection
    from dask.core import get_deps

    if not is_dask_collection(collection):
        return set()
    if is_dask_frame(collection):
        collection = collection.optimize(fuse=False)
    inputs, followers = get_deps(dict(collection.__dask_graph__()))
    n_tasks = Counter(map(_step, inputs))

    def is_barrier(key: "Key") -> bool:
        awaited = Counter(map(_step, inputs[key]))
        alike = Counter((_step(each), frozenset(inputs[each])) for each in followers[key])
        return max(alike.values()) > 1 and any(1 < n == n_tasks[s] for s, n in awaited.items())

    return {k for k in inputs if len(inputs[k]) > 1 and len(followers[k]) > 1 and is_barrier(k)}


def _step(key: "Key") -> "Key":
    """The key of a partition is its step's, followed by its position."""
    return key[0] if isinstance(key, tuple) else key


def callbacks_with(after_task: Callable[["Key"], None]) -> list[tuple[Any, ...]]:
    """The `callbacks` of one local `compute`: the user's own, and one that gets each finished key.

    Entering a `Callback` instead would register it for the computations of every thread.
    """
    from dask.callbacks import Callback

    return [*Callback.active, (None, None, None, lambda key, *_: after_task(key), None)]


# This machine


def machine_cores() -> int:
    """The cores that this process may use, within a container's limit."""
    from dask.system import CPU_COUNT

    return CPU_COUNT


def machine_memory() -> int:
    """The bytes that this process may use, within a container's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


# Clients and their scheduler


def client_of_compute() -> "Client | None":
    """The client that `dask.compute` would use here. RuntimeError if that one is asynchronous."""
    from dask.base import get_scheduler
    from distributed import Client

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def close_half_made_client() -> None:
    """After some failures to connect, Dask keeps the client as its default, and work would hang."""
    from distributed import default_client

    with suppress(ValueError):  # there is none
        if (client := default_client()).status == "connecting":
            client.close()


def is_connected(client: "Client") -> bool:
    return client.status == "running"


def scheduler_address(client: "Client") -> str:
    return client.scheduler.address


def run_on_client_loop(client: "Client", coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start the coroutine on the client's event loop, where its methods return awaitables."""
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)


async def scheduler_id(client: "Client") -> str:
    """New for each scheduler, even at the same address.

    This and the next two avoid `Client.scheduler_info`, which answers after the scheduler is gone.
    """
    return (await client.scheduler.identity(n_workers=0))["id"]


async def memory_of_workers(client: "Client") -> int:
    """The sum of their limits, in bytes. A worker without a limit adds nothing."""
    workers = (await client.scheduler.identity(n_workers=-1))["workers"].values()
    return sum(worker["memory_limit"] or 0 for worker in workers)


async def is_stalled(client: "Client") -> bool:
    """Whether some worker is paused, and none is running a task."""
    workers = (await client.scheduler.identity(n_workers=-1))["workers"].values()
    is_busy = any(worker["metrics"].get("task_counts", {}).get("executing") for worker in workers)
    return not is_busy and any(worker["status"] == "paused" for worker in workers)


def place_stranded_tasks(dask_scheduler: "Scheduler") -> None:
    """Runs on the scheduler. A task that prefers a worker waits if no worker at all is running.
    Dask then wakes it only for the one that it prefers, which may be gone for good."""
    keys = [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]
    dask_scheduler.transitions(dict.fromkeys(keys, "processing"), "dlinear-stranded")


async def is_known(client: "Client", key: str) -> bool:
    """Whether a task that was submitted has reached the scheduler."""
    return await _task_state(client, key) is not None


async def is_pending(worker: "Worker", key: str) -> bool:
    """Whether the worker's scheduler knows the task, and has yet to see it finish or fail."""
    state = await _task_state(worker, key)
    return state in ("released", "waiting", "no-worker", "queued", "processing")


async def _task_state(asker: "Client | Worker", key: str) -> str | None:
    return (await asker.scheduler.get_task_status(keys=[key]))[key]


# Workers


def memory_per_thread(worker: "Worker") -> int:
    """In bytes. A worker without a limit shares out the machine's memory."""
    return (worker.memory_manager.memory_limit or machine_memory()) // worker.state.nthreads


def has_nanny(worker: "Worker") -> bool:
    return worker.nanny is not None


def is_closing(worker: "Worker") -> bool:
    """Whether it is dropping its tasks. A worker that is being retired still finishes them."""
    from distributed import Status

    return worker.status not in (Status.running, Status.paused, Status.closing_gracefully)


def leave_thread_pool() -> None:
    """Give this task's thread back to its worker, unless the task has done so already."""
    from distributed import secede

    with suppress(AttributeError, KeyError):
        secede()


# The profiler

_current_frames = sys._current_frames
_frames_lock = threading.RLock()


def guard_profiler() -> None:
    """Keep Dask's profiler from freezing a process that starts many threads.

    The profiler calls `sys._current_frames`, which locks the interpreter's list of threads. Before
    Python 3.11.9, a garbage collection can begin inside it and give up the GIL. If a thread starts
    or ends just then, the two wait for each other for ever (CPython's gh-106883). Later versions
    disable the collector during the call, and so does this.
    """
    if sys.version_info < (3, 11, 9):
        sys._current_frames = _frames_without_collection


def _frames_without_collection() -> dict[int, FrameType]:
    with _frames_lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return _current_frames()
        finally:
            if was_enabled:
                gc.enable()
