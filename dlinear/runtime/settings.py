"""Changing Dask's configuration for a moment."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import dask

_lock = threading.RLock()


@contextmanager
def dask_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    """One thread at a time: of two that overlap, the second would restore the first's values."""
    with _lock, dask.config.set(settings):
        yield
