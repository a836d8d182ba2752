"""Byte ranges from a store, in one local file that has no name and so goes with its process.

The page cache is bypassed where that is possible, since it would grow with the table, and count
against a container's memory.
"""

import os
import shutil
import sys
import tempfile
import threading
from bisect import bisect_right
from contextlib import suppress
from operator import attrgetter
from queue import Empty, SimpleQueue
from typing import IO, NamedTuple, Protocol

import numpy as np

# Direct reads and writes need their memory, place and length to be multiples of this.
_BLOCK = 4096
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


class Scratch:
    """A cache of byte ranges on a local disk.

    share: writing stops once this share of the folder's free space is used, by any process.
    """

    def __init__(self, folder: str, share: float) -> None:
        self._folder, self._share = folder, share
        self._disk: IO[bytes] | None = None
        # In order, and none within another. Each list is replaced whole, so readers take no lock.
        self._extents: dict[tuple[str, str], list[_Extent]] = {}
        self._end, self._least_free, self._is_full = 0, 0.0, not hasattr(os, "preadv")
        self._is_discarded, self._lock = False, threading.Lock()
        # Each write takes one, to copy its bytes into.
        self._buffers: SimpleQueue[memoryview] = SimpleQueue()
        for _ in range(_MOST_WRITES):
            self._buffers.put(_blocks(0))

    def __del__(self) -> None:
        """Closing it sooner would let a thread that is still writing hit a reused descriptor."""
        if self._disk:
            self._disk.close()

    def discard(self) -> None:
        """Give the room back now, though tasks or a traceback may still hold this."""
        self._is_full = self._is_discarded = True
        if self._disk:
            with suppress(OSError):
                os.ftruncate(self._disk.fileno(), 0)

    def holds(self, file: Stored, start: int, stop: int) -> bool:
        return bool(self._parts(file, start, stop))

    def read(self, file: Stored, start: int, stop: int) -> memoryview | None:
        with suppress(OSError):
            parts = [self._read(part) for part in self._parts(file, start, stop)]
            if parts and not self._is_discarded:
                return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
        return None

    def write(self, file: Stored, start: int, content: memoryview) -> None:
        if self._is_full or self.holds(file, start, stop := start + len(content)):
            return
        with suppress(Empty):
            buffer = self._buffers.get(timeout=_PATIENCE_SECONDS)
            try:
                buffer = buffer if len(buffer) >= len(content) else _blocks(len(content))
                buffer[: len(content)] = content
                self._add(file, _Extent(start, stop, self._append(buffer[: _padded(len(content))])))
            except OSError:
                self._is_full = True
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

    def _read(self, part: _Extent) -> memoryview:
        skipped = part.place % _BLOCK
        blocks = _blocks(length := skipped + part.stop - part.start)
        if os.preadv(self._descriptor(), [blocks], part.place - skipped) < length:
            raise OSError("The scratch file is cut short.")
        return blocks[skipped:length]

    def _append(self, blocks: memoryview) -> int:
        descriptor = self._descriptor()
        with self._lock:
            place, self._end = self._end, self._end + len(blocks)
        has_room = shutil.disk_usage(self._folder).free - len(blocks) >= self._least_free
        if not has_room or os.pwrite(descriptor, blocks, place) < len(blocks):
            raise OSError("The scratch disk is full.")
        return place

    def _descriptor(self) -> int:
        with self._lock:
            if self._disk is None:
                self._least_free = (1 - self._share) * shutil.disk_usage(self._folder).free
                self._disk = tempfile.TemporaryFile(prefix="dlinear-", dir=self._folder)  # noqa: SIM115
                _bypass_page_cache(self._disk)
            return self._disk.fileno()


def _bypass_page_cache(disk: IO[bytes]) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # not every file system can
            fcntl.fcntl(disk, fcntl.F_SETFL, os.O_DIRECT)


def _blocks(n_bytes: int) -> memoryview:
    """Whole blocks of aligned memory for so many bytes."""
    room = np.empty(_padded(n_bytes) + _BLOCK, np.uint8)
    return room[-room.ctypes.data % _BLOCK :][: _padded(n_bytes)].data


def _padded(n_bytes: int) -> int:
    return n_bytes + -n_bytes % _BLOCK
