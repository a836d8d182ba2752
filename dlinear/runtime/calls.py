"""Talking to a scheduler in bounded time. Dask's own calls can wait for ever."""

import time
from collections.abc import Callable
from concurrent import futures
from typing import TYPE_CHECKING, Any

from dlinear.errors import ClusterError
from dlinear.runtime import dask_internals
from dlinear.runtime.journal import current_journal
from dlinear.runtime.settings import timeout

if TYPE_CHECKING:
    from distributed import Client

POLL_SECONDS = 0.25


class SchedulerLost(ClusterError):
    def __init__(self, cause: str = "The connection to the scheduler was lost") -> None:
        super().__init__(cause)

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. Check that the scheduler is running, then connect and start again. "
            "A job resumes from its last finished pass."
        )


def start(
    client: "Client", method: Callable[..., Any], *args: Any, **options: Any
) -> futures.Future:
    """Begin a call of one of the client's methods, without blocking on it."""

    async def call() -> Any:
        return await method(*args, **options)

    require_connected(client)
    return dask_internals.run_on_client_loop(client, call())


def ask(client: "Client", method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The result of a call that should be quick."""
    reply, limit = start(client, method, *args, **options), timeout("reply")
    deadline = time.monotonic() + limit
    try:
        while not futures.wait([reply], POLL_SECONDS).done:
            require_connected(client)
            if time.monotonic() > deadline:
                raise SchedulerLost(
                    f"The cluster has not answered for {limit:g} s (dlinear.timeouts.reply)"
                )
        return reply.result()
    except OSError:
        raise SchedulerLost from None
    finally:
        reply.cancel()


def ask_workers(client: "Client", function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """Each worker's answer, by its name in messages. One that leaves meanwhile gives none."""
    answers = {}
    for address, answer in ask(client, client.run, function, *args, on_error="return").items():
        if not isinstance(answer, Exception):
            answers[f"the worker {address}"] = answer
        elif not isinstance(answer, OSError):
            raise ClusterError(f"The worker {address} failed a check ({answer!r}). Restart it.")
    return answers


def ask_all(client: "Client", function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    """The scheduler's answer, and then those of `ask_workers`."""
    of_scheduler = ask(client, client.run_on_scheduler, function, *args)
    return {"the scheduler": of_scheduler, **ask_workers(client, function, *args)}


def require_connected(client: "Client") -> None:
    if not dask_internals.is_connected(client):
        raise SchedulerLost


def require_workers(client: "Client") -> frozenset[str]:
    """The workers' addresses. If there are none, it says so and waits a limited time for one."""
    if workers := ask(client, client.nthreads):
        return frozenset(workers)
    address, limit = dask_internals.scheduler_address(client), timeout("workers")
    current_journal().note(f"The scheduler at {address} has no workers. Waiting up to {limit:g} s.")
    deadline = time.monotonic() + limit
    # An adaptive cluster starts workers only for a task that is waiting.
    demand = client.submit(int, pure=False)
    try:
        while not (workers := ask(client, client.nthreads)):
            current_journal().keep_going()
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"No workers joined the scheduler within {limit:g} s. Start some with "
                    f"`dask worker {address}`, or raise dlinear.timeouts.workers in Dask's "
                    "configuration."
                )
            time.sleep(POLL_SECONDS)
    finally:
        demand.release()
    return frozenset(workers)


class StallWatch:
    """Wakes the tasks that wait for a lost worker, and ends a pass that is stuck on paused ones.

    Dask pauses a worker that is short of memory. If nothing frees any, the worker never resumes,
    and a lone task that it was given is never handed to another.
    """

    _CHECKS = 10

    def __init__(self, client: "Client") -> None:
        self._client, self._limit = client, timeout("workers")
        self._checked = self._last_moving = time.monotonic()
        self._assigned: object = None

    def check(self) -> None:
        now = time.monotonic()
        if now - self._checked < self._limit / self._CHECKS:
            return
        self._checked = now
        ask(self._client, self._client.run_on_scheduler, dask_internals.place_stranded_tasks)
        if not self._is_stuck():
            self._last_moving = now
        elif now - self._last_moving > self._limit:
            raise ClusterError(
                f"The pass has waited {self._limit:g} s for workers that are paused for lack of "
                "memory. Restart them with a higher memory limit, or with fewer threads."
            )

    def _is_stuck(self) -> bool:
        """Whether the workers are stalled, and no task has come or gone since the last check."""
        if not ask(self._client, dask_internals.is_stalled, self._client):
            return False
        processing = ask(self._client, self._client.processing)
        earlier, self._assigned = self._assigned, {name: set(k) for name, k in processing.items()}
        return earlier == self._assigned
