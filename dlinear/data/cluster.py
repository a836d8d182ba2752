"""Running a pass on a `distributed` cluster."""

import sys
from collections.abc import Sequence
from typing import Any

import dask

from dlinear.data.journal import current_journal
from dlinear.errors import ClusterError

_POLL_SECONDS = 0.25
_PROGRESS_MARKS = 40


def connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No scheduler answers at {address} ({error}). Check the address."
        ) from None


def current_client() -> Any:
    """The client that Dask itself would use, or None."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler
    from distributed import Client

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, Client) else None


def prepare() -> Any:
    """The current client, once its cluster is known to be able to run dlinear's tasks; or None."""
    return current_client()


def require_readable(filesystem: Any, files: Sequence[Any]) -> None:
    client = prepare()
    if files and client and not all(client.run(filesystem.exists, files[0].path).values()):
        raise ClusterError(f"The workers cannot read {files[0].name}. Use shared storage.")


def require_writable(filesystem: Any, folder: str) -> None:
    if (client := prepare()) and not all(client.run(filesystem.exists, folder).values()):
        raise ClusterError("The workers cannot reach the output. Use shared storage.")


def memory_in_all() -> int:
    """The bytes that the workers, or this machine, may hold."""
    from distributed.system import MEMORY_LIMIT

    if (client := current_client()) is None:
        return MEMORY_LIMIT
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return sum(worker["memory_limit"] or 0 for worker in workers)


def compute(client: Any, root: Any, leaves: Sequence[Any], bar: Any) -> Any:
    from distributed import wait

    # A future of a leaf would pin its summary in memory, so progress follows empty markers.
    watched = [] if bar.disable else leaves[:: -(-len(leaves) // _PROGRESS_MARKS)]
    result, *marks = client.compute([root, *map(dask.delayed(bool), watched)])
    try:
        while not result.done():
            current_journal().keep_going()
            if marks:
                bar.update(sum(mark.done() for mark in marks) * len(leaves) // len(marks) - bar.n)
            try:
                wait(result, timeout=_POLL_SECONDS)
            except TimeoutError:
                continue
        return result.result()
    except BaseException:
        client.cancel([result, *marks])
        raise
