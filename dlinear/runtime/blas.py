"""Keeping BLAS to one thread where Dask's tasks already fill the cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_n_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the whole process's, so the last of several fits to leave restores it."""
    global _n_holders
    with _lock:
        if not _n_holders:
            pools = _thread_pools("scipy.linalg" in sys.modules)
            _limit.enter_context(pools.limit(limits=1, user_api="blas"))
        _n_holders += 1
    try:
        yield
    finally:
        with _lock:
            _n_holders -= 1
            if not _n_holders:
                _limit.close()


@cache
def _thread_pools(_has_scipy: bool) -> ThreadpoolController:
    """Finding them is slow. SciPy brings a BLAS of its own, and may be imported later."""
    return ThreadpoolController()
