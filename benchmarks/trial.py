"""One contestant on one workload, in a process of its own so that it inherits no peak memory."""

import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.contestants import Stopwatch
from benchmarks.workload import Workload

# A contestant that has used this much time is not repeated. The first run also pays for fresh
# memory, which hits peers hardest, so more time is allowed to reach a median of three.
_ENOUGH_SECONDS, _ENOUGH_FOR_THREE = 6, 25
_TIMEOUT_SECONDS = 600


def run_trial(workload: Workload, contestant: str, repeats: int) -> dict[str, Any]:
    """The measurements, or {"failure": why}."""
    with TemporaryDirectory() as scratch:
        result, log = Path(scratch, "result.json"), Path(scratch, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.trial", str(result)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=Path(__file__).parents[1],
                start_new_session=True,
            )
        try:
            process.communicate(pickle.dumps((workload, contestant, repeats)), _TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return {"failure": f"no result in {_TIMEOUT_SECONDS} s"}
        finally:
            with suppress(ProcessLookupError):  # its workers must not outlive it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if result.exists():
            return json.loads(result.read_text())
        print(log.read_text()[-4000:], file=sys.stderr)
        return {"failure": f"exit status {process.returncode}"}


def measure(workload: Workload, name: str, repeats: int) -> dict[str, Any]:
    contestant = import_module(f"benchmarks.contestants.{name}")
    run = workload.runs.get(name) or contestant.run
    seconds: list[float] = []
    records: list[dict[str, Any]] = []
    memory: dict[str, int | None] = {}
    with contestant.engine(workload) as engine:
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
        while len(seconds) < repeats and sum(seconds) < (
            _ENOUGH_FOR_THREE if len(seconds) < 3 else _ENOUGH_SECONDS
        ):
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
    return {"seconds": seconds, "settings": contestant.SETTINGS, **memory, **typical}


def peak_bytes(process_id: int) -> int:
    """Linux's high-water mark of resident memory. Unlike getrusage's, it starts afresh on exec."""
    lines = Path(f"/proc/{process_id}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def _worker_ids(client: Any) -> set[int]:
    if client:
        return set(client.run(os.getpid).values())
    return {child.pid for child in psutil.Process().children() if child.name() == "java"}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(measure(*pickle.load(sys.stdin.buffer))))
