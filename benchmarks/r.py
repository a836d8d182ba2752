"""A session of R that stays open between a trial's runs."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.csv

_END = "<end>"
_sessions: list["subprocess.Popen[str]"] = []


@contextmanager
def session(workload: object = None) -> Iterator[None]:
    command = ["R", "--no-echo", "--vanilla"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:
        _sessions.append(r)
        try:
            yield
        finally:
            _sessions.pop()


def run(code: str) -> list[str]:
    """The lines that it prints."""
    r = _sessions[-1]
    print(f"{code}\ncat('\\n{_END}\\n')", file=r.stdin, flush=True)
    lines = []
    while (line := r.stdout.readline().strip()) != _END:
        if r.poll() is not None:
            raise RuntimeError("R has ended.")
        lines.append(line)
    return list(filter(None, lines))


def send(rows: pa.Table) -> None:
    """As the data frame `rows`, with text as factors."""
    with TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(rows, path := Path(folder) / "rows.csv")
        run(f"rows <- read.csv('{path}', stringsAsFactors = TRUE); invisible(gc())")
