"""Real `dask scheduler` and `dask worker` processes on loopback, and jobs to give them."""

import inspect
import io
import itertools
import json
import os
import shutil
import site
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import psutil
from distributed import Client

from dlinear.cli.main import main

PACKAGE = Path(__file__).parents[1] / "dlinear"
PATIENCE = 120
N_FILES = 48
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
FEATURES = ["a", "b", "group"]
# A census, a survey, Newton steps, a closing pass and an evaluation: every kind of summary.
MODEL = {"kind": "logistic", "features": FEATURES, "balance": "oversample", "threshold": "f1"}

# Each worker's preload: log every read of a row group, and hold it while the gate is shut.
GATE = """
import os
import time
from contextlib import suppress
from pathlib import Path

from pyarrow.parquet import ParquetFile

def dask_setup(worker):
    home = Path(os.environ["TEST_CLUSTER"])

    def is_shut():
        with suppress(FileNotFoundError):
            n_passes, output = (home / "gate").read_text().split(" ", 1)
            return len(list(Path(output).glob("_job/checkpoints/*.npz"))) >= int(n_passes)

    def gated(read, *args, **kwargs):
        with open(home / "reads", "a") as log:
            print(os.getpid(), file=log)
        while is_shut():
            (home / f"held-{os.getpid()}").touch()
            time.sleep(0.02)
        return read(*args, **kwargs)

    for name in ("iter_batches", "read_row_groups"):
        read = getattr(ParquetFile, name)
        setattr(ParquetFile, name, lambda *a, read=read, **k: gated(read, *a, **k))
"""


def until(condition):
    """The condition's first true value. The limit only ends a test that has failed anyway."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition)}"
        time.sleep(0.05)
    return value


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def dlinear(*args):
    """The command line, in this process. An exception that would be a traceback is raised."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    argv = mock.patch("sys.argv", ["dlinear", *map(str, args)])
    with argv, redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            return Outcome(end.code, *(each.buffer.getvalue().decode() for each in (out, err)))
    raise AssertionError("a command always exits")


def status(output, *flags):
    return json.loads(dlinear("status", output, "--json", *flags).out)


def rows(n_rows):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((2, n_rows))
    group = random.integers(3, size=n_rows)
    signal = a - 0.5 * b + 0.3 * group
    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "a": a,
            "b": b,
            "group": np.array(["x", "y", "z"])[group],
            "y": signal + random.standard_normal(n_rows),
            "label": (random.logistic(size=n_rows) < signal - 3).astype(int),
        }
    )


def write_rows(folder, n_files=N_FILES, file_rows=3000):
    """By default, more rows than a fit samples, in several pieces."""
    folder.mkdir(parents=True, exist_ok=True)
    frame = rows(n_files * file_rows)
    for number, part in frame.groupby(frame["id"] // file_rows):
        part.to_parquet(folder / f"{number}.parquet", index=False)
    return folder


def write_job(folder, source, **sections):
    """A job file whose output is `folder/out`. A section that is None is left out."""
    document = {
        "output": "out",
        "data": {"path": str(source), "target": "label"},
        "split": {"test_size": 0.2},
        "model": MODEL,
    } | sections
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "job.toml").write_text("\n".join(_toml_pairs(document)))
    return folder / "job.toml"


def _toml_pairs(table):
    for name, value in table.items():
        if isinstance(value, dict):
            yield f"{name} = {{{', '.join(_toml_pairs(value))}}}"
        elif value is not None:
            yield f"{name} = {json.dumps(value)}"


def terms(output):
    """Estimates and standard errors, with every digit."""
    return json.loads((output / "model.json").read_text())["estimates"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def install(folder, extra_source=b""):
    """A copy of the package under test, for a PYTHONPATH."""
    being_written = shutil.ignore_patterns("*.tmp.*", "*.pyc.*")
    shutil.copytree(PACKAGE, folder / "dlinear", ignore=being_written, dirs_exist_ok=True)
    with open(folder / "dlinear" / "__init__.py", "ab") as file:
        file.write(extra_source)
    return folder


class Cluster:
    """stock: the processes have dlinear's dependencies, and no dlinear."""

    def __init__(self, home, n_workers, *, stock=False, tls=False, environment=()):
        home.mkdir(parents=True, exist_ok=True)
        (home / "gate_preload.py").write_text(GATE)
        (home / "reads").touch()
        self.home, self.workers = home, {}
        self._package = None if stock else install(home / "site")
        self._environment = dict(environment)
        self._protocol = ["--protocol", "tls" if tls else "tcp"]
        self._processes, self._numbers, self.client = [], itertools.count(), None
        try:
            card = home / "scheduler.json"
            flags = ["--port", "0", "--scheduler-file", card, *LOOPBACK, *self._protocol]
            self.scheduler = self.start("dask", "scheduler", *flags)
            until(lambda: card.exists() and card.read_text().endswith("}"))
            self.address = json.loads(card.read_text())["address"]
            self.client = Client(self.address, set_as_default=False, timeout=PATIENCE)
            self.add_workers(n_workers)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self, module, *args, package=None, **streams):
        # Without `site`, an editable install of dlinear is out of sight.
        path = [package or self._package, *site.getsitepackages()]
        environment = os.environ | self._environment
        environment |= {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
            "DASK_TEMPORARY_DIRECTORY": str(self.home),
            "TEST_CLUSTER": str(self.home),
        }
        with open(self.home / f"{len(self._processes)}.log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-S", "-m", module, *map(str, args)],
                cwd=self.home,
                env=environment,
                text=True,
                **{"stdout": log, "stderr": log} | streams,
            )
        self._processes.append(process)
        return process

    def add_workers(self, count, package=None, n_threads=1):
        """Returns their addresses, once the scheduler knows them."""
        flags = ["--no-nanny", "--nthreads", n_threads, "--preload", "gate_preload.py"]
        flags += [*LOOPBACK, *self._protocol]
        names = [f"worker-{next(self._numbers)}" for _ in range(count)]
        processes = [
            self.start("dask", "worker", self.address, "--name", name, *flags, package=package)
            for name in names
        ]
        until(lambda: self._joined().keys() >= set(names))
        addresses = [self._joined()[name] for name in names]
        self.workers.update(zip(addresses, processes, strict=True))
        return addresses

    def kill_worker(self, address):
        process = self.workers.pop(address)
        process.kill()
        process.wait()
        until(lambda: address not in self._joined().values())

    def is_intact(self):
        """Whether every worker is still there, and still runs tasks."""
        tasks = [self.client.submit(os.getpid, workers=[each], pure=False) for each in self.workers]
        pids = [task.result(timeout=PATIENCE) for task in tasks]
        return pids == [process.pid for process in self.workers.values()]

    def is_idle(self):
        return not self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def driver(self):
        """The address of the worker that drives the one job."""
        for address, keys in self.client.processing().items():
            if any(str(key).startswith("dlinear-job") for key in keys):
                return address
        return None

    def shut_gate(self, output, after_passes):
        for mark in self.home.glob("held-*"):
            mark.unlink()
        (self.home / "gate.draft").write_text(f"{after_passes} {output}")
        (self.home / "gate.draft").rename(self.home / "gate")

    def open_gate(self):
        (self.home / "gate").unlink(missing_ok=True)

    def held(self):
        """The workers that the gate has stopped in mid-pass."""
        return {a for a, each in self.workers.items() if (self.home / f"held-{each.pid}").exists()}

    def reads(self):
        """The process id behind each read of a row group so far."""
        return list(map(int, (self.home / "reads").read_text().split()))

    def logs(self):
        return "".join(path.read_text() for path in self.home.glob("*.log"))

    def listening_hosts(self):
        processes = [psutil.Process(each.pid) for each in (self.scheduler, *self.workers.values())]
        sockets = [socket for process in processes for socket in process.net_connections()]
        return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}

    def close(self):
        if self.client:
            with suppress(TimeoutError):
                self.client.close()
            self.client = None
        for process in self._processes:
            process.kill()
            process.wait()

    def _joined(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {worker["name"]: address for address, worker in workers.items()}
