"""Many requests in flight at once, with hedging: a request that stalls is sent again.

A store answers a few requests in a hundred many times later than the rest, and a second request is
then likely to be quick (Dean and Barroso, 2013).
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from statistics import median
from typing import Any, Self, TypeVar

from dlinear.runtime.dask_internals import guard_profiler

T = TypeVar("T")

# Enough to fill the network of one core, at the usual latency.
_IN_FLIGHT = 48
_MOST_ATTEMPTS = 3
# A request is late after this multiple of the median time of others of its size, or after this many
# seconds if too few have finished. Each further attempt waits twice as long.
_LATE_MULTIPLE, _LATE_SECONDS = 2.0, 1.0
_POLL_SECONDS = 0.02
_MAX_DURATIONS, _MIN_DURATIONS = 64, 3
# Up to this share of all bytes may be requested twice. A request that is being waited for always
# may.
_REPEATED_SHARE = 0.05


@dataclass(eq=False)
class StoreRequest:
    """One call, which may be attempted several times.

    n_bytes: its size, or 0 if the scratch disk serves it, so that it is never repeated.
    began: when it left the queue.
    """

    call: Callable[[], Any]
    n_bytes: int
    outcome: Future[Any] = field(default_factory=Future)
    began: float = 0.0
    n_attempts: int = 1


class Requests:
    """A pool of requests, which one thread starts and waits for. Closing drops those not begun."""

    def __init__(self) -> None:
        guard_profiler()
        self._queue: SimpleQueue[StoreRequest | None] = SimpleQueue()
        self._n_threads, self._is_closed = 0, False
        self._running: set[StoreRequest] = set()
        self._durations: deque[tuple[int, float]] = deque(maxlen=_MAX_DURATIONS)
        self._spare_bytes = self._last_poll = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for _thread in range(self._n_threads):
            self._queue.put(None)

    def start(self, call: Callable[[], Any], n_bytes: int, is_urgent: bool = False) -> StoreRequest:
        request = StoreRequest(call, n_bytes)
        self._spare_bytes += _REPEATED_SHARE * n_bytes
        if is_urgent:
            _in_thread(self._attempt, request)
            return request
        self._queue.put(request)
        if self._n_threads < _IN_FLIGHT:
            self._n_threads += 1
            _in_thread(self._serve)
        return request

    def result(self, request: StoreRequest) -> Any:
        while True:
            self._repeat_late(request)
            if request.outcome.done() or wait([request.outcome], _POLL_SECONDS).done:
                return request.outcome.result()

    def map(self, calls: Iterable[tuple[Callable[[], T], int]]) -> Iterator[T]:
        """The results of small requests, in order. Each call comes with its number of bytes."""
        started: deque[StoreRequest] = deque()
        for call, n_bytes in calls:
            started.append(self.start(call, n_bytes))
            if len(started) > 4 * _IN_FLIGHT:
                yield self.result(started.popleft())
        while started:
            yield self.result(started.popleft())

    def _serve(self) -> None:
        while request := self._queue.get():
            self._attempt(request)
            del request  # or an idle thread would hold its bytes

    def _attempt(self, request: StoreRequest) -> None:
        if self._is_closed or request.outcome.done():
            return
        began = time.monotonic()
        request.began = request.began or began
        self._running.add(request)
        with suppress(InvalidStateError):  # another attempt was first, or it is no longer wanted
            try:
                result = request.call()
            except Exception as error:
                request.outcome.set_exception(error)
            else:
                self._durations.append((request.n_bytes, time.monotonic() - began))
                request.outcome.set_result(result)
            finally:
                self._running.discard(request)

    def _repeat_late(self, awaited: StoreRequest) -> None:
        if (now := time.monotonic()) < self._last_poll + _POLL_SECONDS:
            return
        self._last_poll, durations = now, list(self._durations)
        for request in [each for each in list(self._running) if each.n_bytes]:
            alike = [took for n_bytes, took in durations if 2 * n_bytes >= request.n_bytes]
            is_known = len(alike) >= _MIN_DURATIONS
            late = _LATE_MULTIPLE * median(alike) + _POLL_SECONDS if is_known else _LATE_SECONDS
            is_late = now > request.began + late * (2**request.n_attempts - 1)
            can_spare = request is awaited or (is_known and request.n_bytes <= self._spare_bytes)
            if is_late and can_spare and request.n_attempts < _MOST_ATTEMPTS:
                request.n_attempts += 1
                self._spare_bytes -= request.n_bytes
                _in_thread(self._attempt, request)


def _in_thread(call: Callable[..., None], *arguments: Any) -> None:
    """An executor's threads would keep the process from ending while a request is stalled."""
    threading.Thread(target=call, args=arguments, name="dlinear-request", daemon=True).start()
