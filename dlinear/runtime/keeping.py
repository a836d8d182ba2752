"""Fetching once: for as long as a fit lasts, each worker keeps what it has fetched from a store."""

import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import dask

from dlinear.errors import ClusterError
from dlinear.runtime import calls, cluster
from dlinear.runtime.scratch import Scratch
from dlinear.runtime.settings import scratch_share

# If the process that began the fit dies, nothing tells the workers that it is over.
_IDLE_SECONDS = 600


@dataclass
class Keeping:
    """Names the bytes that one fit keeps, on every worker. is_used: whether any task has had it."""

    share: float
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    is_used: bool = False

    @contextmanager
    def in_task(self) -> Iterator[None]:
        with _lock:
            if self.token not in _kept:
                _kept[self.token] = Scratch(_folder(), self.share)
            scratch = _kept[self.token]
        _release_when_idle(self.token)
        reset = _scratch.set(scratch)
        try:
            yield
        finally:
            _scratch.reset(reset)
            _release_when_idle(self.token)


_keeping: ContextVar[Keeping | None] = ContextVar("dlinear_keeping", default=None)
_scratch: ContextVar[Scratch | None] = ContextVar("dlinear_scratch", default=None)
_kept: dict[uuid.UUID, Scratch] = {}
_timers: dict[uuid.UUID, threading.Timer] = {}
_lock = threading.Lock()


@contextmanager
def fetching_once() -> Iterator[None]:
    """Around several passes: what one fetches is kept for the others, and removed at the end."""
    if _keeping.get() or not (share := scratch_share()):
        yield
        return
    reset = _keeping.set(keeping := Keeping(share))
    try:
        yield
    finally:
        _keeping.reset(reset)
        if keeping.is_used:
            _release(keeping.token)
            with suppress(ClusterError):
                if client := cluster.current_client():
                    calls.start(client, client.run, _release, keeping.token, on_error="ignore")


def current_keeping() -> Keeping | None:
    """In the process that makes the passes."""
    return _keeping.get()


def current_scratch() -> Scratch | None:
    """In a task."""
    return _scratch.get()


def _release(token: uuid.UUID) -> None:
    with _lock:
        scratch, timer = _kept.pop(token, None), _timers.pop(token, None)
    if timer:
        timer.cancel()
    if scratch:
        # Freeing gigabytes of a disk takes long enough to hold up a worker's event loop.
        threading.Thread(target=scratch.discard, daemon=True).start()


def _release_when_idle(token: uuid.UUID) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _release, [token])
    timer.daemon = True
    with _lock:
        earlier, _timers[token] = _timers.get(token), timer
    if earlier:
        earlier.cancel()
    timer.start()


def _folder() -> str:
    if worker := cluster.current_worker():
        return str(worker.local_directory)
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
