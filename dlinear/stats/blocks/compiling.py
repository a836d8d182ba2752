"""Compiling kernels with numba, once for each user of a machine.

A module of kernels is compiled, or loaded from numba's cache, when it is imported. That takes
a few tenths of a second even from the cache, so such modules are imported on first use. The cache
notices changes to a kernel's own file, and to those of dlinear's that it imports functions from.

numba keys its cache by the path of a function's file, and a shipped dlinear has another path in
each worker. So numba is shown a copy of the file, whose path depends only on its content.
"""

import hashlib
import inspect
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from locket import LockError, lock_file
from numba.core import event

# Far longer than any kernel takes to compile: the holder must have been suspended.
_WAIT_SECONDS = 60
_USER = os.getuid() if os.name == "posix" else None


def read(dtype: Any, n_axes: int = 1) -> Any:
    """The type of a contiguous argument that may be read-only, as Arrow's buffers are."""
    return numba.types.Array(dtype, n_axes, "C", readonly=True)


def kernel(*arguments: Any, reorder: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function of these argument types, to run without the GIL or checks on indices.

    reorder: let sums be reordered and fused with products, which vectorising a sum needs. The
    order is fixed at compilation, so results still repeat to the bit.
    """
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reorder else False,
    }

    def compiled(function: Callable[..., Any]) -> Any:
        jit = partial(numba.njit, [arguments], **options)
        try:
            return _kept(function, jit(cache=True))
        except (OSError, RuntimeError, LockError):  # the cache cannot be used
            with event.install_listener("numba:compile", _NOTICE):
                return jit()(function)

    return compiled


def _kept(function: Callable[..., Any], jit: Callable[..., Any]) -> Any:
    """Load the kernel from the cache. If it is not there, one process compiles and others wait."""
    homes = {str(getattr(each, "__module__", "")) for each in function.__globals__.values()}
    used = sorted(name for name in homes - {function.__module__} if name.startswith("dlinear."))
    own, *others = (inspect.getsource(sys.modules[name]) for name in (function.__module__, *used))
    copy = stable_copy(own, function.__module__, *others)
    function.__code__ = function.__code__.replace(co_filename=str(copy))
    # Without the lock at first, or workers that start together would load one at a time.
    with suppress(_NotKept), event.install_listener("numba:compile", _LoadOnly(function)):
        return jit(function)
    with lock(copy.with_name(function.__name__)), event.install_listener("numba:compile", _NOTICE):
        return jit(function)


class _NotKept(Exception):
    pass


class _LoadOnly(event.Listener):
    """Stops the compilation of one function. Other threads' compilations are heard here too."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].py_func is self._function:
            raise _NotKept

    def on_end(self, _: event.Event) -> None:
        pass


class _Notice(event.Listener):
    _is_given = False

    def on_start(self, _: event.Event) -> None:
        if not self._is_given:
            self._is_given = True
            print("Compiling dlinear's kernels, which takes some seconds once.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


_NOTICE = _Notice()


def stable_copy(source: str, *context: object) -> Path:
    """A file that holds `source`, at one path for all processes that give the same arguments.

    Raises OSError if there is no private folder to keep it in.
    """
    digest = hashlib.sha256(repr((source, numba.__version__, context)).encode()).hexdigest()
    copy = _private_folder() / digest[:32] / "kernels.py"
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        with lock(copy):
            # Written only once, since some versions of numba go by its modification time.
            if not copy.exists():
                unfinished = copy.with_suffix(".unfinished")
                unfinished.write_text(source, encoding="utf-8")
                unfinished.replace(copy)
    return copy


def lock(path: Path) -> AbstractContextManager[object]:
    """A lock on that name, which the operating system releases if its holder dies."""
    return lock_file(f"{path}.lock", timeout=_WAIT_SECONDS)


def _private_folder() -> Path:
    for parent in filter(os.path.isabs, _parents()):
        with suppress(OSError):
            folder = Path(parent).resolve() / f"dlinear-kernels-{_USER}"
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            if _is_private(folder) and os.access(folder, os.W_OK):
                return folder
    raise OSError("no private folder can be written")


def _parents() -> Iterator[str]:
    if numba.config.CACHE_DIR:
        yield os.path.abspath(numba.config.CACHE_DIR)
    yield os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    yield tempfile.gettempdir()


def _is_private(folder: Path) -> bool:
    """numba runs what it finds there, so no other user may enter the folder or replace it."""
    if _USER is None:  # Windows has no such modes, and gives each user these folders.
        return True
    own = folder.lstat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != _USER or own.st_mode & 0o077:
        return False
    # In a sticky folder, such as /tmp, others can write but cannot rename what is not theirs.
    return all(
        above.st_uid in (0, _USER) and (above.st_mode & stat.S_ISVTX or not above.st_mode & 0o022)
        for above in map(os.stat, folder.parents)
    )
