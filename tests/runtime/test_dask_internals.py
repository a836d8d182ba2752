"""What dlinear assumes of Dask beyond its documentation, with a test named after each function."""

import ast
import asyncio
import gc
import inspect
import os
import pickle
import socket
import sys
import threading
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import psutil
import pytest
from dask.callbacks import Callback
from distributed import Client, Status, get_worker
from scipy.sparse import csr_matrix

from dlinear.runtime import dask_internals as internals
from tests.clusters import PACKAGE, until
from tests.runtime.test_own_process import IN_PROCESS

ROWS = pd.DataFrame({"a": [3, 1, 2, 1], "b": [0.5, 1.5, None, 3.5]})
MEMORY_LIMIT = 10**11  # the worker shares this process, and must not pause for its memory


@pytest.fixture
def frame():
    return dd.from_pandas(ROWS, 2)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 2, "memory_limit": MEMORY_LIMIT, "set_as_default": False}
    with Client(**IN_PROCESS, **options) as client:
        yield client


@pytest.fixture
def worker(client):
    return client.cluster.workers[0]


@pytest.fixture
def running_task(client):
    """A task that keeps one thread until the test is over."""
    _release.clear()
    task = client.submit(_wait_for_release, pure=False)
    until(lambda: any(task.key in keys for keys in client.processing().values()))
    yield task
    _release.set()
    task.result(timeout=10)


_release = threading.Event()


def _wait_for_release():
    _release.wait(60)


def answer(client, coroutine):
    return internals.run_on_client_loop(client, coroutine).result(timeout=10)


# DataFrames


def test_is_dask_frame(frame):
    assert all(map(internals.is_dask_frame, [frame, frame["a"]]))
    others = [ROWS.assign(divisions=1), da.ones(2), dask.delayed(ROWS)]
    assert not any(map(internals.is_dask_frame, others))


def test_empty_chunk():
    array = da.ones((4, 3), chunks=2).map_blocks(csr_matrix, meta=csr_matrix((0, 0)))
    assert isinstance(internals.empty_chunk(array), csr_matrix)


def test_frame_token(frame):
    assert internals.frame_token(frame[["a"]]) == internals.frame_token(frame[["a"]])
    assert internals.frame_token(frame[["a"]]) != internals.frame_token(frame[["b"]])


def test_are_same_values(frame):
    assert internals.are_same_values(frame["a"], frame[["b", "a"]][["a"]]["a"])
    assert not internals.are_same_values(frame["a"], frame["a"] + 1)


@pytest.mark.slow
def test_call_when_unused():
    first, calls = dd.from_pandas(ROWS.assign(only_here=0), 2), []
    internals.call_when_unused(first, lambda: calls.append("unused"))
    second = first.dropna()
    del first
    gc.collect()
    assert not calls
    del second
    gc.collect()
    assert calls == ["unused"]


def test_last_step(frame):
    parent, arguments = internals.last_step(frame.dropna(subset=["b"]))
    pd.testing.assert_frame_equal(parent.compute(), ROWS)
    assert ["b"] in [each for each in arguments if isinstance(each, list)]
    for other in (frame, frame["a"].abs(), frame[frame["a"] > 1]):
        assert internals.last_step(other) is None


def test_parquet_paths(frame, tmp_path):
    paths = [str(tmp_path / name) for name in ("1.parquet", "2.parquet")]
    for path in paths:
        ROWS.to_parquet(path)
    assert list(internals.parquet_paths(dd.read_parquet(paths).dropna()["a"])) == paths
    assert list(internals.parquet_paths(dd.read_parquet(str(tmp_path)))) == [str(tmp_path)]
    assert not list(internals.parquet_paths(frame))


def test_with_unknown_categories():
    rows = pd.DataFrame({"g": pd.Categorical(["x"])})
    meta = internals.with_unknown_categories(rows[:0])
    assert not dd.from_map(lambda _: rows, [0], meta=meta)["g"].cat.known


# Graphs


def test_has_graph(frame):
    assert all(map(internals.has_graph, [frame, da.ones(2), dask.delayed(1)]))
    assert not internals.has_graph(ROWS)


def test_tasks_of():
    assert b"some/file" in pickle.dumps(list(internals.tasks_of(dask.delayed(len)("some/file"))))


def test_shuffle_barriers(frame):
    assert len(internals.shuffle_barriers(frame.shuffle("a", shuffle_method="disk"))) == 1
    assert len(internals.shuffle_barriers(frame.shuffle("a", shuffle_method="p2p"))) == 1
    for ordered in (frame, frame - frame.mean(), da.ones(4, chunks=2), ROWS):
        assert not internals.shuffle_barriers(ordered)


def test_callbacks_with():
    ours, users, task = [], [], dask.delayed(abs)(-1)
    with Callback(posttask=lambda key, *_: users.append(key)):
        task.compute(scheduler="sync", callbacks=internals.callbacks_with(ours.append))
    assert ours == users == [task.key]


# This machine


def test_machine_cores():
    assert 1 <= internals.machine_cores() <= os.cpu_count()


def test_machine_memory():
    assert 2**28 < internals.machine_memory() <= psutil.virtual_memory().total


# Clients and their scheduler


def test_client_of_compute(client):
    with dask.config.set(scheduler=client):
        assert internals.client_of_compute() is client
    with dask.config.set(scheduler="threads"):
        assert internals.client_of_compute() is None


def test_close_half_made_client(client):
    with Client(client.scheduler_info()["address"]) as other:
        internals.close_half_made_client()
        assert internals.is_connected(other)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        with pytest.raises(TypeError):  # there are no certificates
            Client(f"tls://127.0.0.1:{unanswered.getsockname()[1]}", timeout=1)
    internals.close_half_made_client()
    assert internals.client_of_compute() is None


def test_is_connected(client):
    with Client(client.scheduler_info()["address"], set_as_default=False) as other:
        assert internals.is_connected(other)
    assert not internals.is_connected(other)


def test_scheduler_address(client):
    assert internals.scheduler_address(client) == client.cluster.scheduler_address


def test_run_on_client_loop(client):
    async def threads():
        return await client.nthreads()

    assert list(answer(client, threads()).values()) == [2]


def test_scheduler_id(client):
    assert answer(client, internals.scheduler_id(client)) == client.scheduler_info()["id"]


def test_memory_of_workers(client, worker):
    limit = client.scheduler_info()["workers"][worker.address]["memory_limit"]
    assert answer(client, internals.memory_of_workers(client)) == limit


@pytest.mark.slow
def test_is_stalled():
    settings = {"distributed.worker.memory.spill": False, "distributed.worker.memory.target": False}
    with dask.config.set(settings), Client(**IN_PROCESS, memory_limit=1000) as client:
        until(lambda: answer(client, internals.is_stalled(client)))


@pytest.mark.slow
def test_a_paused_worker_is_not_stalled_while_its_task_runs(client, worker, running_task):
    def seen():
        (facts,) = client.scheduler_info()["workers"].values()
        return facts["status"], facts["metrics"].get("task_counts", {}).get("executing")

    until(lambda: seen() == ("running", 1))
    assert not answer(client, internals.is_stalled(client))
    nearly_full = int(0.9 * worker.memory_manager.memory_limit)
    with mock.patch.object(worker.monitor, "get_process_memory", return_value=nearly_full):
        until(lambda: seen() == ("paused", 1))
        assert not answer(client, internals.is_stalled(client))
    until(lambda: seen()[0] == "running")


@pytest.mark.slow
def test_place_stranded_tasks():
    with Client(**IN_PROCESS | {"n_workers": 0}) as client:
        task = client.submit(abs, -1, workers=["tcp://127.0.0.1:1"], allow_other_workers=True)
        until(lambda: client.cluster.scheduler.unrunnable)
        client.cluster.scale(1)
        client.wait_for_workers(1)
        client.run_on_scheduler(internals.place_stranded_tasks)
        assert task.result(timeout=10) == 1


def test_is_known(client, running_task):
    assert answer(client, internals.is_known(client, running_task.key))
    assert not answer(client, internals.is_known(client, "never submitted"))


def test_is_pending(client, worker, running_task):
    finished, waiting = client.submit(int, pure=False), client.submit(str, running_task)
    finished.result(timeout=10)
    until(lambda: answer(client, internals.is_known(client, waiting.key)))
    keys = [running_task.key, waiting.key, finished.key, "never submitted"]
    pending = [answer(client, internals.is_pending(worker, key)) for key in keys]
    assert pending == [True, True, False, False]


# Workers


def test_memory_per_thread(worker):
    assert internals.memory_per_thread(worker) == min(MEMORY_LIMIT, internals.machine_memory()) // 2


def test_has_nanny(worker):
    assert not internals.has_nanny(worker)
    assert "nanny" in inspect.signature(type(worker)).parameters


def test_is_closing():
    async def states():
        async with Client(**IN_PROCESS, asynchronous=True) as client:
            worker = client.cluster.workers[0]
            found = [internals.is_closing(worker)]
            worker.status = Status.closing_gracefully
            found.append(internals.is_closing(worker))
        return [*found, internals.is_closing(worker)]

    assert asyncio.run(states()) == [False, False, True]


def _leave_twice():
    internals.leave_thread_pool()
    internals.leave_thread_pool()
    return threading.current_thread() in get_worker().executor._threads


def test_leave_thread_pool(client):
    assert not client.submit(_leave_twice, pure=False).result(timeout=10)


def test_guard_profiler():
    """Dask must look the function up at each call, and not have imported it by name."""
    from distributed import profile, worker

    internals.guard_profiler()
    assert threading.get_ident() in sys._current_frames()
    assert all("sys._current_frames()" in inspect.getsource(each) for each in (profile, worker))


def test_what_bootstrap_assumes(client, worker):
    assert os.path.isdir(client.cluster.scheduler.local_directory)
    assert os.path.isdir(worker.local_directory)


# The boundary

# What other modules may import. Add a name only if it is in the API reference of Dask.
DOCUMENTED = {
    "dask",
    "dask.array",
    "dask.dataframe",
    "dask.dataframe.utils.make_meta",
    "dask.delayed.Delayed",
    "dask.threaded",
    "dask.utils.parse_timedelta",
    *(f"distributed.{name}" for name in ("Client", "KilledWorker", "Reschedule", "Worker")),
    *(f"distributed.{name}" for name in ("WorkerPlugin", "fire_and_forget", "get_worker")),
    *(f"distributed.{name}" for name in ("LocalCluster", "warn", "worker_client")),
}
# The ways into a collection, a client or a worker that need no import.
INTERNAL_ATTRIBUTES = {
    *("__dask_graph__", "_meta", "_expr", "expr", "dask", "asyncio_loop", "memory_manager"),
    *("nanny", "get_task_status", "_current_frames"),
}


def undocumented_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in INTERNAL_ATTRIBUTES:
            yield node.attr
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = {prefix + alias.name for alias in node.names} - DOCUMENTED
            yield from (name for name in names if name.startswith(("dask", "distributed")))


def test_the_guard_sees_imports_and_attributes():
    source = "import dask, dask_expr\ndef f(x):\n from dask.core import get_deps\n return x.expr"
    assert set(undocumented_uses(source)) == {"dask_expr", "dask.core.get_deps", "expr"}


@pytest.mark.slow
def test_no_other_module_uses_dasks_internals():
    found = {
        (str(path.relative_to(PACKAGE)), use)
        for path in PACKAGE.rglob("*.py")
        if path != Path(internals.__file__)
        for use in undocumented_uses(path.read_text())
    }
    assert found == {("runtime/bootstrap.py", "nanny")}  # it travels without the package


def test_every_function_has_a_test_of_its_name():
    functions = inspect.getmembers(internals, inspect.isfunction)
    own = {name for name, each in functions if each.__module__ == internals.__name__}
    assert {f"test_{name}" for name in own if not name.startswith("_")} <= globals().keys()
