"""How long dlinear waits. Each limit is set in Dask's configuration, under `dlinear.timeouts`."""

from typing import Literal

from dlinear.errors import OptionError

_DEFAULTS = {"connect": "10s", "reply": "60s", "workers": "60s", "heartbeat": "20s", "store": "30s"}


def timeout(name: Literal["connect", "reply", "workers", "heartbeat", "store"]) -> float:
    """In seconds."""
    import dask  # `dlinear status` starts sooner without it
    from dask.utils import parse_timedelta

    value = dask.config.get(f"dlinear.timeouts.{name}", _DEFAULTS[name])
    try:
        if (seconds := parse_timedelta(value)) > 0:
            return float(seconds)
    except (IndexError, KeyError, TypeError, ValueError):
        pass
    raise OptionError(f"dlinear.timeouts.{name}={value!r} is not valid. Give a time such as '90s'.")
