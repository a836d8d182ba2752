"""A record of each pass that dlinear makes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, SchedulerPlugin

from benchmarks.contestants import Stopwatch
from dlinear.runtime.execution import Pass
from dlinear.runtime.runner import Runner, wrapping_passes


class _Recorder(SchedulerPlugin):
    def __init__(self) -> None:
        self.passes: list[dict[str, Any]] = []
        self._n_tasks = 0

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._n_tasks += (start, finish) == ("processing", "memory")

    def run(self, inner: Runner, this: Pass[Any]) -> Any:
        self._n_tasks, stopwatch = 0, Stopwatch()
        summary = inner(this)
        seconds = round(stopwatch.seconds, 3)
        record = {"label": this.label, "seconds": seconds, "n_tasks": self._n_tasks}
        counted = getattr(summary, "tally", summary)
        self.passes.append(record | {"n_rows": getattr(counted, "n_rows", 0)})
        return summary


@contextmanager
def recording_passes(client: Client) -> Iterator[list[dict[str, Any]]]:
    """Each pass's label, time and tasks, and the rows that it summed."""
    recorder, scheduler = _Recorder(), client.cluster.scheduler
    scheduler.add_plugin(recorder, name="pass-recorder")
    with wrapping_passes(recorder.run):
        yield recorder.passes
    scheduler.remove_plugin("pass-recorder")
