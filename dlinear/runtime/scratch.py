"""Bytes that a worker has fetched from a store, kept on its disk for the later passes of one fit.

They are only a copy: what is not there is fetched again. The file has no name, so it goes with its
process, and the system's page cache holds as much of it in memory as there is room for.
"""

import os
import shutil
import tempfile
import threading
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import IO, Protocol

import dask

from dlinear.errors import ClusterError, OptionError
from dlinear.runtime import calls, cluster

_DEFAULT_SHARE = 0.5
# If the process that began the fit dies, nothing tells the workers that it is over.
_IDLE_SECONDS = 600


class Stored(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def stamp(self) -> str: ...
    @property
    def n_bytes(self) -> int: ...


@dataclass
class _Extents:
    """What is kept of a file. base: where it would begin. edges: starts and stops, in turn."""

    base: int
    edges: list[int] = field(default_factory=list)

    def holds(self, start: int, stop: int) -> bool:
        index = bisect_right(edges := self.edges, start)
        return index % 2 == 1 and stop <= edges[index]

    def add(self, start: int, stop: int) -> None:
        first, last = bisect_left(self.edges, start), bisect_right(self.edges, stop)
        joined = [start] * (first % 2 == 0) + [stop] * (last % 2 == 0)
        self.edges = [*self.edges[:first], *joined, *self.edges[last:]]  # readers take no lock


class Scratch:
    """One sparse file, in which each stored file has a place of its own length.

    share: of the folder's free space, the most that this and other processes may fill meanwhile.
    """

    def __init__(self, folder: str, share: float) -> None:
        self._folder, self._share = folder, share
        self._disk: IO[bytes] | None = None
        self._extents: dict[tuple[str, str], _Extents] = {}
        self._end, self._least_free, self._is_full = 0, 0.0, not hasattr(os, "pwrite")
        self._lock = threading.Lock()

    def __del__(self) -> None:
        """Not before: a thread that is still writing would reach whatever is opened next."""
        if self._disk:
            self._disk.close()

    def holder(self, file: Stored) -> Callable[[int, int], bool]:
        """Tells whether a range of the file is kept."""
        return self._extents.get((file.path, file.stamp), _Extents(0)).holds

    def read(self, file: Stored, start: int, stop: int) -> bytes | None:
        extents = self._extents.get((file.path, file.stamp))
        if self._disk and extents and extents.holds(start, stop):
            with suppress(OSError):
                return os.pread(self._disk.fileno(), stop - start, extents.base + start)
        return None

    def write(self, file: Stored, start: int, content: memoryview) -> None:
        if self._is_full:
            return
        try:
            disk, extents = self._place_of(file)
            has_room = shutil.disk_usage(self._folder).free - len(content) >= self._least_free
            if has_room and os.pwrite(disk, content, extents.base + start) == len(content):
                with self._lock:
                    extents.add(start, start + len(content))
                return
        except OSError:
            pass
        self._is_full = True

    def _place_of(self, file: Stored) -> tuple[int, _Extents]:
        with self._lock:
            if self._disk is None:
                self._least_free = (1 - self._share) * shutil.disk_usage(self._folder).free
                self._disk = tempfile.TemporaryFile(prefix="dlinear-", dir=self._folder)  # noqa: SIM115
            if (key := (file.path, file.stamp)) not in self._extents:
                self._extents[key] = _Extents(self._end)
                self._end += file.n_bytes
            return self._disk.fileno(), self._extents[key]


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
    if _keeping.get() or not (share := _share()):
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
    # Freeing gigabytes of the page cache takes long enough to hold up a worker's event loop.
    threading.Thread(target=[scratch].clear, daemon=True).start()


def _release_when_idle(token: uuid.UUID) -> None:
    timer = threading.Timer(_IDLE_SECONDS, _release, [token])
    timer.daemon = True
    with _lock:
        earlier, _timers[token] = _timers.get(token), timer
    if earlier:
        earlier.cancel()
    timer.start()


def _share() -> float:
    value = dask.config.get("dlinear.scratch-share", _DEFAULT_SHARE)
    if not (isinstance(value, int | float) and 0 <= value <= 1):
        raise OptionError(
            f"dlinear.scratch-share={value!r} is not valid. Give a share from 0 to 1."
        )
    return value


def _folder() -> str:
    if worker := cluster.current_worker():
        return str(worker.local_directory)
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
