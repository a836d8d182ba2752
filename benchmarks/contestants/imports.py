"""The floor of a command: a process that only imports what any fit needs."""

import subprocess
import sys
from contextlib import nullcontext

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.workload import Workload

SETTINGS = "import numba, pandas, pyarrow, dask"

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    subprocess.run([sys.executable, "-c", SETTINGS], check=True)
    return Outcome()
