"""A file on a scratch disk that has no name, and so goes with its process."""

import os
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO

import numpy as np

# Direct reads and writes need their memory, place and length to be multiples of this.
_PAGE = 4096


@dataclass
class Allowance:
    """Writing stops once this share of the folder's free space is used, by any process."""

    folder: str
    share: float

    @cached_property
    def _least_free(self) -> float:
        return (1 - self.share) * shutil.disk_usage(self.folder).free

    def has_room(self, n_bytes: int) -> bool:
        return self._least_free <= shutil.disk_usage(self.folder).free - n_bytes


class ScratchFile:
    """Threads append to it and read from it at once. Both raise `OSError` if they cannot.

    is_direct: whether to bypass the page cache, where that is possible.
    is_full: whether it takes no more.
    """

    def __init__(self, allowance: Allowance, is_direct: bool) -> None:
        self._allowance, self._is_direct = allowance, is_direct
        self._file: IO[bytes] | None = None
        self._end, self.is_full = 0, not hasattr(os, "preadv")
        self._is_discarded, self._lock = False, threading.Lock()

    def __del__(self) -> None:
        """Closing it sooner would let a thread that is still writing hit a reused descriptor."""
        if self._file:
            self._file.close()

    def discard(self) -> None:
        """Give the room back now, though tasks or a traceback may still hold this."""
        self.is_full = self._is_discarded = True
        if self._file:
            with suppress(OSError):
                os.ftruncate(self._file.fileno(), 0)

    def append(self, content: memoryview) -> int:
        """Where it begins. content: from `pages`."""
        try:
            descriptor = self._descriptor()
            with self._lock:
                place, self._end = self._end, self._end + len(content)
            has_room = not self.is_full and self._allowance.has_room(len(content))
            if not has_room or os.pwrite(descriptor, content, place) < len(content):
                raise OSError("The scratch disk is full.")
        except OSError:
            self.is_full = True
            raise
        return place

    def read(self, place: int, n_bytes: int) -> memoryview:
        skipped = place % _PAGE
        content = pages(length := skipped + n_bytes)
        if os.preadv(self._descriptor(), [content], place - skipped) < length or self._is_discarded:
            raise OSError("The scratch file is cut short.")
        return content[skipped:length]

    def _descriptor(self) -> int:
        with self._lock:
            if self._file is None:
                folder = self._allowance.folder
                self._file = tempfile.TemporaryFile(prefix="dlinear-", dir=folder)  # noqa: SIM115
                if self._is_direct:
                    _bypass_page_cache(self._file)
            return self._file.fileno()


def pages(n_bytes: int) -> memoryview:
    """Whole pages of aligned memory for so many bytes."""
    room = np.empty(padded(n_bytes) + _PAGE, np.uint8)
    return room[-room.ctypes.data % _PAGE :][: padded(n_bytes)].data


def padded(n_bytes: int, unit: int = _PAGE) -> int:
    return n_bytes + -n_bytes % unit


def _bypass_page_cache(file: IO[bytes]) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # not every file system can
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
