"""Keeping Dask's profiler from freezing a process that starts many threads.

The profiler calls `sys._current_frames`, which holds the interpreter's list of threads. Before
Python 3.11.9, a garbage collection can begin inside it and give up the GIL. If a thread starts or
ends just then, the two wait for each other for ever (CPython's gh-106883). Later versions hold
the collector back during the call, and so does this.
"""

import gc
import sys
import threading
from functools import cache
from types import FrameType

_FIXED_IN = (3, 11, 9)
_current_frames = sys._current_frames
_lock = threading.RLock()


@cache
def guard_profiler() -> None:
    if sys.version_info[:3] < _FIXED_IN:
        sys._current_frames = _without_collection


def _without_collection() -> dict[int, FrameType]:
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return _current_frames()
        finally:
            if was_enabled:
                gc.enable()
