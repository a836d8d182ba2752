"""Byte ranges from a store, on a scratch disk.

The page cache is bypassed, since it would grow with the table, and count against a container's
memory.
"""

import threading
from bisect import bisect_right
from contextlib import suppress
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from dlinear.runtime.scratch_file import Allowance, ScratchFile, padded, pages

# A range that waits longer for its turn is not kept: the disk is then slower than the store.
_MOST_WRITES, _PATIENCE_SECONDS = 4, 0.25


class Stored(Protocol):
    @property
    def path(self) -> str: ...
    @property
    def stamp(self) -> str: ...


class _Extent(NamedTuple):
    """A range of a stored file. place: where it begins on the disk."""

    start: int
    stop: int
    place: int


class RangeCache:
    """It keeps what the disk has room and time for, and never raises."""

    def __init__(self, allowance: Allowance) -> None:
        self._disk, self._lock = ScratchFile(allowance, is_direct=True), threading.Lock()
        # In order, and none within another. Each list is replaced whole, so readers take no lock.
        self._extents: dict[tuple[str, str], list[_Extent]] = {}
        # Each write takes one, to copy its bytes into.
        self._buffers: SimpleQueue[memoryview] = SimpleQueue()
        for _ in range(_MOST_WRITES):
            self._buffers.put(pages(0))

    def discard(self) -> None:
        self._disk.discard()

    def holds(self, file: Stored, start: int, stop: int) -> bool:
        return bool(self._parts(file, start, stop))

    def read(self, file: Stored, start: int, stop: int) -> memoryview | None:
        with suppress(OSError):
            extents = self._parts(file, start, stop)
            if parts := [self._disk.read(each.place, each.stop - each.start) for each in extents]:
                return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
        return None

    def write(self, file: Stored, start: int, content: memoryview) -> None:
        if self._disk.is_full or self.holds(file, start, stop := start + len(content)):
            return
        with suppress(Empty, OSError):
            buffer = self._buffers.get(timeout=_PATIENCE_SECONDS)
            try:
                buffer = buffer if len(buffer) >= len(content) else pages(len(content))
                buffer[: len(content)] = content
                place = self._disk.append(buffer[: padded(len(content))])
                self._add(file, _Extent(start, stop, place))
            finally:
                self._buffers.put(buffer)

    def _parts(self, file: Stored, start: int, stop: int) -> list[_Extent]:
        """The extents that make up the range, or none if any of it is missing."""
        extents, parts = self._extents.get((file.path, file.stamp), []), []
        while start < stop:
            index = bisect_right(extents, start, key=attrgetter("start"))
            if not index or (each := extents[index - 1]).stop <= start:
                return []
            parts.append(_Extent(start, min(each.stop, stop), each.place + start - each.start))
            start = each.stop
        return parts

    def _add(self, file: Stored, new: _Extent) -> None:
        with self._lock:
            if not self.holds(file, new.start, new.stop):
                extents = self._extents.get(key := (file.path, file.stamp), [])
                others = [
                    each for each in extents if each.start < new.start or each.stop > new.stop
                ]
                self._extents[key] = sorted([*others, new])
