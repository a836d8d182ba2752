"""A record of each pass that dlinear makes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from distributed import Client, SchedulerPlugin

from benchmarks.contestants import Stopwatch
from dlinear.runtime.journal import Journal, journalling

T = TypeVar("T")


class _Recorder(Journal, SchedulerPlugin):
    def __init__(self) -> None:
        self.passes: list[dict[str, Any]] = []
        self._n_tasks = 0

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        self._n_tasks += (start, finish) == ("processing", "memory")

    def run(self, label: str, request: object, compute: Callable[[], T]) -> T:
        self._n_tasks, stopwatch = 0, Stopwatch()
        summary = compute()
        record = {"label": label, "seconds": round(stopwatch.seconds, 3), "n_tasks": self._n_tasks}
        counted = getattr(summary, "tally", summary)
        self.passes.append(record | {"n_rows": getattr(counted, "n_rows", 0)})
        return summary


@contextmanager
def recording_passes(client: Client) -> Iterator[list[dict[str, Any]]]:
    """Each pass's label, time and tasks, and the rows that it summed."""
    recorder, scheduler = _Recorder(), client.cluster.scheduler
    scheduler.add_plugin(recorder, name="pass-recorder")
    with journalling(recorder):
        yield recorder.passes
    scheduler.remove_plugin("pass-recorder")
