"""Files whose ranges are known beforehand, and are fetched while earlier ones are decoded."""

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow.parquet as pq

from dlinear.runtime.scratch import Scratch
from dlinear.sources.files.listing import File
from dlinear.sources.stores.client import Client, Fetched
from dlinear.sources.stores.requests import Requests, StoreRequest


@dataclass(eq=False)
class Range:
    """The bytes of one request.

    n_unread: how many of them are still to be read. They are released when that reaches zero.
    is_likely: whether they are worth fetching before they are asked for.
    """

    start: int
    stop: int
    n_unread: int
    is_likely: bool = True
    request: StoreRequest | None = None

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(eq=False)
class FilePlan:
    """The ranges of one file, in the order in which they will be read.

    n_other_bytes: the memory that its parsed footer, `metadata`, takes from the budget.
    is_checked: whether every request so far has shown that the file is unchanged.
    """

    file: File
    ranges: list[Range]
    n_other_bytes: int
    metadata: pq.FileMetaData
    is_checked: bool = field(default=True, init=False)


class ReadAhead:
    """Follows the plans in turn, with about `budget` unread bytes fetched or in flight."""

    def __init__(
        self,
        plans: Iterator[FilePlan],
        client: Client,
        requests: Requests,
        scratch: Scratch | None,
        budget: int,
    ) -> None:
        self._unplanned, self._client, self._requests = plans, client, requests
        self._scratch, self._room = scratch, budget
        self._plans: deque[FilePlan] = deque()
        self._waiting: deque[tuple[File, Range]] = deque()
        self._checks: deque[StoreRequest] = deque()

    def next_plan(self) -> FilePlan:
        self._fill()
        if not self._plans:
            self._take(next(self._unplanned))
        return self._plans.popleft()

    def content(self, plan: FilePlan, each: Range, n_bytes: int) -> memoryview:
        """The bytes of the whole range. The caller is about to read `n_bytes` of them."""
        request = each.request or self._start(plan.file, each, is_urgent=True)
        content, is_checked = self._requests.result(request)
        plan.is_checked &= is_checked
        each.n_unread -= n_bytes
        if each.n_unread <= 0:
            self._release(each)
            self._fill()
        return content

    def finish(self, plan: FilePlan) -> None:
        """Release the plan's bytes, and check its file for changes unless its requests did."""
        for each in plan.ranges:
            self._release(each)
        self._room += plan.n_other_bytes
        if not plan.is_checked:
            check = partial(self._client.require_unchanged, plan.file)
            self._checks.append(self._requests.start(check, 1))
        while self._checks and self._checks[0].outcome.done():
            self._checks.popleft().outcome.result()

    def wait_for_checks(self) -> None:
        while self._checks:
            self._requests.result(self._checks.popleft())

    def _fill(self) -> None:
        while self._room > 0:
            if self._waiting:
                file, each = self._waiting.popleft()
                if each.n_unread > 0 and each.request is None:
                    self._start(file, each)
            elif plan := next(self._unplanned, None):
                self._take(plan)
            else:
                return

    def _take(self, plan: FilePlan) -> None:
        self._plans.append(plan)
        self._room -= plan.n_other_bytes
        self._waiting.extend((plan.file, each) for each in plan.ranges if each.is_likely)

    def _start(self, file: File, each: Range, is_urgent: bool = False) -> StoreRequest:
        fetch = partial(fetched, self._client, self._scratch, file, each.start, each.stop)
        is_kept = self._scratch and self._scratch.holds(file, each.start, each.stop)
        each.request = self._requests.start(fetch, 0 if is_kept else len(each), is_urgent)
        self._room -= len(each)
        return each.request

    def _release(self, each: Range) -> None:
        if each.request:
            each.request.outcome.cancel()
            self._room += len(each)
        each.request, each.n_unread = None, 0


def fetched(client: Client, scratch: Scratch | None, file: File, start: int, stop: int) -> Fetched:
    """A range from the scratch disk if it is there, and otherwise from the store."""
    if scratch and (kept := scratch.read(file, start, stop)):
        return Fetched(kept, file.is_logged)
    found = client.get(file, start, stop)
    if scratch:
        scratch.write(file, start, found.content)
    return found


class PlannedFile(io.RawIOBase):
    """A file for Arrow to read. Whatever the plan lacks is fetched when it is asked for."""

    def __init__(self, ahead: ReadAhead, plan: FilePlan) -> None:
        self._ahead, self._plan, self._position = ahead, plan, 0
        self._ranges = sorted(plan.ranges, key=lambda each: each.start)
        self._starts = [each.start for each in self._ranges] + [plan.file.n_bytes]

    def read(self, size: int = -1) -> Any:
        n_left = self._plan.file.n_bytes - self._position
        stop, parts = self._position + (n_left if size < 0 else min(size, n_left)), []
        while self._position < stop:
            parts.append(self._part(self._position, stop))
            self._position += len(parts[-1])
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._plan.file.n_bytes)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _part(self, start: int, stop: int) -> memoryview:
        """The bytes from `start`, as far as one source has them."""
        index = bisect_right(self._starts, start)
        if not index or start >= (each := self._ranges[index - 1]).stop:
            stop = min(stop, self._starts[index])
            each = Range(start, stop, stop - start)
        stop = min(stop, each.stop)
        content = self._ahead.content(self._plan, each, stop - start)
        return content[start - each.start : stop - each.start]
