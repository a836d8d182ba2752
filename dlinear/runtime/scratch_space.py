"""What each worker keeps on its scratch disk while a fit lasts: bytes that it has fetched from a
store, and blocks that it has decoded.

It is only a copy: what a worker does not have is fetched or decoded again.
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
from dlinear.runtime.range_cache import RangeCache
from dlinear.runtime.scratch_file import Allowance
from dlinear.runtime.spill import Spill

_SCRATCH_SHARE = 0.5
# If the process that began the fit dies, nothing tells the workers that it is over.
_IDLE_SECONDS = 600


class _FitFiles:
    """One fit's files in this process."""

    def __init__(self, share: float) -> None:
        self._allowance = Allowance(_folder(), share)
        self.ranges = RangeCache(self._allowance)
        self._spills: dict[uuid.UUID, Spill] = {}

    def spill(self, subject: uuid.UUID) -> Spill:
        """A job makes its fits in turn, so only the latest subject's is kept."""
        with _lock:
            if subject not in self._spills:
                self._spills = {subject: Spill(self._allowance)}
            return self._spills[subject]

    def discard(self) -> None:
        self.ranges.discard()
        for each in self._spills.values():
            each.discard()


_current: ContextVar["ScratchSpace | None"] = ContextVar("dlinear_scratch_space", default=None)
_files: ContextVar[_FitFiles | None] = ContextVar("dlinear_scratch_files", default=None)
# By token, each fit's files in this process, and the timer that will discard them.
_kept: dict[uuid.UUID, tuple[_FitFiles, threading.Timer]] = {}
_lock = threading.Lock()


@contextmanager
def using_scratch() -> Iterator[None]:
    """Around several passes: what one keeps is there for the others, and is removed at the end."""
    if _current.get() or not (share := _share()):
        yield
        return
    reset = _current.set(space := ScratchSpace(share))
    try:
        yield
    finally:
        _current.reset(reset)
        if space.is_used:
            _release(space.token)
            with suppress(ClusterError):
                if client := cluster.current_client():
                    calls.start(client, client.run, _release, space.token, on_error="ignore")


def current_scratch_space() -> "ScratchSpace | None":
    """That of the enclosing `using_scratch`, in the process that starts the passes."""
    return _current.get()


def current_range_cache() -> RangeCache | None:
    """Where the running task may keep what it fetches."""
    return files.ranges if (files := _files.get()) else None


def current_spill(subject: uuid.UUID) -> Spill:
    """Where the task of a piece that `spills` keeps its values. `subject` names them all."""
    files = _files.get()
    assert files
    return files.spill(subject)


@dataclass
class ScratchSpace:
    """The handle, sent with each task, to the files that one fit keeps on each worker.

    share: of the scratch disk's free space. is_used: whether any task has been given it.
    """

    share: float
    token: uuid.UUID = field(default_factory=uuid.uuid4)
    is_used: bool = False

    @contextmanager
    def in_task(self) -> Iterator[None]:
        """Around a task's reading, which then finds this fit's files on this worker."""
        reset = _files.set(self._renew())
        try:
            yield
        finally:
            _files.reset(reset)
            self._renew()

    def _renew(self) -> _FitFiles:
        """The fit's files in this process, which are now kept for `_IDLE_SECONDS` more."""
        timer = threading.Timer(_IDLE_SECONDS, _release, [self.token])
        timer.daemon = True
        with _lock:
            files, earlier = _kept.get(self.token) or (_FitFiles(self.share), None)
            _kept[self.token] = files, timer
        if earlier:
            earlier.cancel()
        timer.start()
        return files


def _release(token: uuid.UUID) -> None:
    with _lock:
        if token not in _kept:
            return
        files, timer = _kept.pop(token)
    timer.cancel()
    # Freeing gigabytes of a disk takes long enough to hold up a worker's event loop.
    threading.Thread(target=files.discard, daemon=True).start()


def _share() -> float:
    """The share of a scratch disk's free space that a fit may fill."""
    value = dask.config.get("dlinear.scratch-share", _SCRATCH_SHARE)
    if isinstance(value, int | float) and 0 <= value <= 1:
        return value
    raise OptionError(f"dlinear.scratch-share={value!r} is not valid. Give a share from 0 to 1.")


def _folder() -> str:
    if worker := cluster.current_worker():
        return str(worker.local_directory)
    return str(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
