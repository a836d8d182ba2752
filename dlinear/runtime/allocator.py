"""Keeping freed memory at hand while a piece is read.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, under which glibc hands every array above 128 kB back to
the kernel. A pass makes such arrays for each block, and faulting their pages in again would take
longer than the arithmetic. The worker's own settings return as soon as no piece is being read.

No other process is touched. A nanny sets the variable in its parent too, where glibc has not read
it, and a call of `mallopt` there would end glibc's own adjustment of its thresholds for good.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dlinear.runtime.cluster import current_worker
from dlinear.runtime.dask_internals import has_nanny

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC_MMAP_THRESHOLD = 2**17
# One array, and the few that a block needs at once. Larger ones get huge pages, so few faults.
_KEPT_ARRAY_BYTES, _KEPT_BYTES = 2**24, 2**27

_lock = threading.Lock()
_n_reading = 0


@contextmanager
def reusing_memory(starts_threads: bool = False) -> Iterator[None]:
    """starts_threads: from now on, new threads share the arenas that there are. Each further one
    would keep the most memory that it has ever held."""
    if (worker := current_worker()) is None or not has_nanny(worker):
        yield
        return
    _count(+1, starts_threads)
    try:
        yield
    finally:
        _count(-1)


def _count(change: int, shares_arenas: bool = False) -> None:
    global _n_reading
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_GLIBC_MMAP_THRESHOLD))
    if not (trim.isdigit() and mapped.isdigit() and platform.libc_ver()[0] == "glibc"):
        return
    with _lock:
        _n_reading += change
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES if _n_reading else int(trim))
        mallopt(_M_MMAP_THRESHOLD, _KEPT_ARRAY_BYTES if _n_reading else int(mapped))
        if shares_arenas:
            mallopt(_M_ARENA_MAX, 1)
