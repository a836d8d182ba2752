"""Following and cancelling a job, from any machine that can reach its folder."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from dlinear.jobs.folder import Attempt, JobFolder

_POLL_SECONDS = 0.25
_CANCEL_SECONDS = 60.0


def describe(folder: JobFolder, attempt: Attempt) -> dict[str, Any]:
    names = ("state", "n_passes", "n_replayed", "converged", "error", "scheduler")
    updated = datetime.fromtimestamp(attempt.updated, UTC).isoformat(timespec="seconds")
    return {name: getattr(attempt, name) for name in names} | {
        "updated": updated,
        "output": str(folder),
    }


def wait(folder: JobFolder, seconds: float = float("inf")) -> Attempt:
    """The job's status once it has ended, or after so many seconds."""
    deadline = time.monotonic() + seconds
    return next(a for a in _statuses(folder) if not a.is_active or time.monotonic() >= deadline)


def _statuses(folder: JobFolder) -> Iterator[Attempt]:
    """Poll the status without end.

    The time since the last heartbeat is also measured here, since the runner's clock may be ahead.
    """
    updated, changed = None, time.monotonic()
    while True:
        attempt = folder.status()
        if attempt.updated != updated:
            updated, changed = attempt.updated, time.monotonic()
        yield attempt.after_silence(time.monotonic() - changed)
        time.sleep(_POLL_SECONDS)


def cancel(folder: JobFolder) -> Attempt:
    """Ask the job to stop, and wait a while for it to do so."""
    attempt = folder.status()
    # A lost job too, since it would start again if its scheduler found a worker.
    if attempt.is_active or attempt.state == "lost":
        folder.cancel(attempt)
    return wait(folder, _CANCEL_SECONDS)


def log_lines(folder: JobFolder, follow: bool) -> Iterator[str]:
    """Every attempt's log in turn. With `follow`, until the job is over."""
    number = n_shown = 0
    for last in _statuses(folder):
        for each in folder.numbers():
            attempt = folder.attempt(each) if number <= each <= last.number else None
            if attempt:
                yield from attempt.log[n_shown if each == number else 0 :]
                number, n_shown = each, len(attempt.log)
        if not (follow and last.is_active):
            return
