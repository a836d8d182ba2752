"""One contestant on one workload, in a process of its own so that it inherits no peak memory."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import psutil

from benchmarks.contestants import Stopwatch
from benchmarks.store import serving
from benchmarks.workload import Workload

_TIMEOUT_SECONDS = 1200

Trial = dict[str, Any]


def run_trials(workload: Workload, contestants: Iterable[str], repeats: int) -> dict[str, Trial]:
    """Each one's measurements, or {"failure": why}. They start together, then take turns to run."""
    with ExitStack() as stack:
        steps = {who: stack.enter_context(_started(workload, who, repeats)) for who in contestants}
        trials = {who: next(each) for who, each in steps.items()}
        while waiting := [who for who, trial in trials.items() if trial is None]:
            trials |= {who: next(steps[who]) for who in waiting}
    return trials


@contextmanager
def _started(workload: Workload, contestant: str, repeats: int) -> Iterator[Iterator[Trial | None]]:
    """A trial's steps: None whenever it is ready for a run, and at last its result."""

    def end() -> None:
        if process.returncode is None:
            with suppress(ProcessLookupError):  # its workers must not outlive it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def steps() -> Iterator[Trial | None]:
        trial = {"failure": f"no result in {_TIMEOUT_SECONDS} s"}
        try:
            ours.send((workload, contestant, repeats))
            while ours.poll(_TIMEOUT_SECONDS):
                if message := ours.recv():
                    trial = json.loads(message)
                    break
                yield None
                ours.send(None)
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            log.seek(0)
            print(log.read()[-4000:], file=sys.stderr)
            trial = {"failure": f"exit status {process.returncode}"}
        end()
        yield trial

    ours, theirs = Pipe()
    with ours, TemporaryFile("w+", errors="replace") as log:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.trial", str(theirs.fileno())],
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd=Path(__file__).parents[1],
                env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"},
                start_new_session=True,
            )
        try:
            yield steps()
        finally:
            end()


def measure(
    workload: Workload, name: str, repeats: int, wait_for_turn: Callable[[], None]
) -> Trial:
    contestant = import_module(f"benchmarks.contestants.{name}")
    run = workload.runs.get(name) or contestant.run
    seconds: list[float] = []
    records: list[dict[str, Any]] = []
    memory: dict[str, int | None] = {}
    with contestant.engine(workload) as engine, _with_store(workload) as workload:
        if warm_up := workload.table.warm_up:
            run(replace(workload, table=warm_up), Stopwatch())
        client = engine if hasattr(engine, "scheduler_info") else None
        recording = partial(nullcontext, [])
        if client:
            # Dask would add to the peers' memory.
            from benchmarks.cluster import share_imports
            from benchmarks.passes import recording_passes

            share_imports(client)
            recording = partial(recording_passes, client)
        workers = _worker_ids(client)
        while len(seconds) < repeats and sum(seconds) < workload.enough_seconds[len(seconds) >= 3]:
            wait_for_turn()
            with recording() as passes:
                stopwatch = Stopwatch()
                outcome = run(workload, stopwatch)
                seconds.append(stopwatch.seconds)
            records.append(vars(outcome) | {"passes": passes})
            if _worker_ids(client) != workers:
                return {"failure": "a worker was restarted, as it is at its memory limit"}
            # Later repeats start with whatever the allocator has kept from the first.
            memory = memory or {
                "client_bytes": peak_bytes(os.getpid()),
                "worker_bytes": max(map(peak_bytes, workers), default=None),
            }
    typical = records[sorted(range(len(seconds)), key=seconds.__getitem__)[len(seconds) // 2]]
    fits = {json.dumps(each["coefficients"]) for each in records if each["coefficients"]}
    digests = sorted(sha256(each.encode()).hexdigest()[:16] for each in fits)
    about = {"settings": contestant.SETTINGS, "digests": digests}
    return {"seconds": seconds, **about, **memory, **typical}


@contextmanager
def _with_store(workload: Workload) -> Iterator[Workload]:
    if workload.conditions is None:
        yield workload
        return
    with TemporaryDirectory() as folder, serving(folder) as store:
        yield replace(workload, store=store)


def peak_bytes(process_id: int) -> int:
    """Linux's high-water mark of resident memory. Unlike getrusage's, it starts afresh on exec."""
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def _worker_ids(client: Any) -> set[int]:
    if client:
        return set(client.run(os.getpid).values())
    return {child.pid for child in psutil.Process().children() if child.name() in ("java", "R")}


def _take_part(runner: Connection) -> None:
    def wait_for_turn() -> None:
        runner.send(None)
        runner.recv()

    os.set_inheritable(runner.fileno(), False)  # or a child would hide this process's death
    runner.send(json.dumps(measure(*runner.recv(), wait_for_turn)))


if __name__ == "__main__":
    _take_part(Connection(int(sys.argv[1])))
