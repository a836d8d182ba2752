"""Fetching once: for as long as a fit lasts, each worker keeps what it has fetched from a store.

It is only a copy: what a worker does not have is fetched again.
"""

import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field

import dask

from dlinear.errors import ClusterError, OptionError
from dlinear.runtime import calls, cluster
from dlinear.runtime.scratch import Scratch

_SCRATCH_SHARE = 0.5
# If the process that began the fit dies, nothing tells the workers that it is over.
_IDLE_SECONDS = 600

_current: ContextVar["FetchCache | None"] = ContextVar("dlinear_fetch_cache", default=None)
_scratch: ContextVar[Scratch | None] = ContextVar("dlinear_scratch", default=None)
# By token, each fit's file in this process, and the timer that will discard it.
_kept: dict[uuid.UUID, tuple[Scratch, threading.Timer]] = {}
_lock = threading.Lock()


@contextmanager
def fetching_once() -> Iterator[None]:
    """Around several passes: what one fetches is kept for the others, and removed at the end."""
    if _current.get() or not (share := _share()):
        yield
        return
    reset = _current.set(cache := FetchCache(share))
    try:
        yield
    finally:
        _current.reset(reset)
        if cache.is_used:
            _release(cache.token)
            with suppress(ClusterError):
                if client := cluster.current_client():
                    calls.start(client, client.run, _release, cache.token, on_error="ignore")


def current_fetch_cache() -> "FetchCache | None":
    """The cache of the enclosing `fetching_once`, in the process that starts the passes."""
    return _current.get()


def current_scratch() -> Scratch | None:
    """The file in which the running task may keep what it fetches."""
    return _scratch.get()


@dataclass
class FetchCache:
    """The handle, sent with each task, to the bytes that one fit keeps on each worker.

    share: of the scratch disk's free space. is_used: whether any task has been given it.
    """

    share: float
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    is_used: bool = False

    @contextmanager
    def in_task(self) -> Iterator[None]:
        """Around a task's reading: `current_scratch` is this fit's file on this worker."""
        reset = _scratch.set(self._renew())
        try:
            yield
        finally:
            _scratch.reset(reset)
            self._renew()

    def _renew(self) -> Scratch:
        """The fit's file in this process, which is now kept for `_IDLE_SECONDS` more."""
        timer = threading.Timer(_IDLE_SECONDS, _release, [self.token])
        timer.daemon = True
        with _lock:
            scratch, earlier = _kept.get(self.token) or (Scratch(_folder(), self.share), None)
            _kept[self.token] = scratch, timer
        if earlier:
            earlier.cancel()
        timer.start()
        return scratch


def _release(token: uuid.UUID) -> None:
    with _lock:
        if token not in _kept:
            return
        scratch, timer = _kept.pop(token)
    timer.cancel()
    # Freeing gigabytes of a disk takes long enough to hold up a worker's event loop.
    threading.Thread(target=scratch.discard, daemon=True).start()


def _share() -> float:
    """The share of a scratch disk's free space that may hold bytes fetched from a store."""
    value = dask.config.get("dlinear.scratch-share", _SCRATCH_SHARE)
    if isinstance(value, int | float) and 0 <= value <= 1:
        return value
    raise OptionError(f"dlinear.scratch-share={value!r} is not valid. Give a share from 0 to 1.")


def _folder() -> str:
    if worker := cluster.current_worker():
        return str(worker.local_directory)
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
