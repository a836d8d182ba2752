"""Two settings of the whole process that change only while dlinear works: BLAS's and malloc's."""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

from dlinear.runtime.cluster import current_worker
from dlinear.runtime.dask_internals import has_nanny

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC_MMAP_THRESHOLD = 2**17
# One array, and the few that a block needs at once. Larger ones get huge pages, so few faults.
_KEPT_ARRAY_BYTES, _KEPT_BYTES = 2**24, 2**27


class _SharedSetting:
    """Of several threads inside it, the first to enter makes a change and the last undoes it."""

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._lock, self._n_inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._undo.enter_context(self._change())
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._undo.close()


def one_blas_thread() -> AbstractContextManager[None]:
    """Limit BLAS to one thread, since Dask's tasks already fill the cores."""
    return _blas


def reusing_memory(starts_threads: bool = False) -> AbstractContextManager[None]:
    """Let malloc reuse the memory of freed arrays, in the worker of a nanny.

    A nanny sets MALLOC_TRIM_THRESHOLD_, under which glibc hands every array above 128 kB back to
    the kernel. A pass makes such arrays for each block, and faulting their pages in again would
    take longer than the arithmetic.

    No other process is touched. A nanny sets the variable in its parent too, where glibc has not
    read it, and `mallopt` would end glibc's own adjustment of its thresholds there for good.

    starts_threads: from now on, new threads share the existing arenas. Each further arena would
    keep the most memory that it has ever held.
    """
    if (worker := current_worker()) is None or not has_nanny(worker) or not _nannys_thresholds():
        return nullcontext()
    if starts_threads:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    return _malloc


@contextmanager
def _limit_blas() -> Iterator[None]:
    pools = _thread_pools("scipy.linalg" in sys.modules)
    limiter = pools.limit(limits=1, user_api="blas")
    _give_up_control(pools)
    yield
    limiter.restore_original_limits()
    _give_up_control(pools)


def _give_up_control(pools: ThreadpoolController) -> None:
    """Once a thread has set OpenBLAS's limit, threadpoolctl ignores the others until that one has
    left a `with`. The last fit to end, which restores the limit, may be in another thread."""
    with pools.limit(limits=None):
        pass


@cache
def _thread_pools(_has_scipy: bool) -> ThreadpoolController:
    """Finding them is slow. SciPy brings a BLAS of its own, and may be imported later."""
    return ThreadpoolController()


@contextmanager
def _raise_thresholds() -> Iterator[None]:
    mallopt, original = ctypes.CDLL(None).mallopt, _nannys_thresholds()
    mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    mallopt(_M_MMAP_THRESHOLD, _KEPT_ARRAY_BYTES)
    yield
    for parameter, value in original.items():
        mallopt(parameter, value)


def _nannys_thresholds() -> dict[int, int]:
    """By parameter of `mallopt`. Empty unless this is glibc, and the environment has fixed them."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_GLIBC_MMAP_THRESHOLD))
    if not (trim.isdigit() and mapped.isdigit() and platform.libc_ver()[0] == "glibc"):
        return {}
    return {_M_TRIM_THRESHOLD: int(trim), _M_MMAP_THRESHOLD: int(mapped)}


_blas, _malloc = _SharedSetting(_limit_blas), _SharedSetting(_raise_thresholds)
