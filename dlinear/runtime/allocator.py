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

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_GLIBC_MMAP_THRESHOLD = 2**17
# One array, and the few that a block needs at once. Larger ones get huge pages, so few faults.
_KEPT_ARRAY_BYTES, _KEPT_BYTES = 2**24, 2**27

_lock = threading.Lock()
_n_reading = 0


@contextmanager
def reusing_memory(in_many_threads: bool = False) -> Iterator[None]:
    """in_many_threads: each has an arena of its own, which only an explicit trim empties."""
    if (worker := current_worker()) is None or worker.nanny is None:
        yield
        return
    _count(+1)
    try:
        yield
    finally:
        _count(-1, in_many_threads)


def _count(change: int, trims: bool = False) -> None:
    global _n_reading
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", str(_GLIBC_MMAP_THRESHOLD))
    if not (trim.isdigit() and mapped.isdigit() and platform.libc_ver()[0] == "glibc"):
        return
    with _lock:
        _n_reading += change
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES if _n_reading else int(trim))
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_ARRAY_BYTES if _n_reading else int(mapped))
        if trims and not _n_reading:
            libc.malloc_trim(0)
