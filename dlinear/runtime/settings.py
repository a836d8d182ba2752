"""Dask's configuration: reading dlinear's own settings from it, and changing it for a moment.

Dask is imported only inside the functions, since `dlinear status` starts sooner without it.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal

from dlinear.errors import OptionError

_TIMEOUTS = {"connect": "10s", "reply": "60s", "workers": "60s", "heartbeat": "20s", "store": "30s"}

_lock = threading.RLock()


def timeout(name: Literal["connect", "reply", "workers", "heartbeat", "store"]) -> float:
    """How long dlinear waits, in seconds."""
    import dask
    from dask.utils import parse_timedelta

    value = dask.config.get(f"dlinear.timeouts.{name}", _TIMEOUTS[name])
    with suppress(IndexError, KeyError, TypeError, ValueError):
        if (seconds := parse_timedelta(value)) > 0:
            return float(seconds)
    raise OptionError(f"dlinear.timeouts.{name}={value!r} is not valid. Give a time such as '90s'.")


@contextmanager
def dask_settings(settings: Mapping[str, object]) -> Iterator[None]:
    """Like `dask.config.set`, but for one thread at a time.

    If two overlapped, the later one to end would restore the other's temporary values for good.
    """
    import dask

    with _lock, dask.config.set(settings):
        yield
