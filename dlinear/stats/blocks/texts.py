"""Numbering texts. Arrow would hash all the known ones again for each search, and more slowly."""

import numpy as np

from dlinear.stats.arrays import Ints
from dlinear.stats.blocks.compiled import text_kernels


class TextTable:
    """Distinct texts, numbered as they are added. Texts come as the buffers of an Arrow
    large_string array: `offsets`, and the bytes of `text` that they point into.

    n_texts, n_bytes: the most that may be offered to `add`, in all.
    """

    def __init__(self, n_texts: int, n_bytes: int) -> None:
        self._slots = np.zeros(2 ** (3 * n_texts // 2).bit_length(), np.uint64)
        self._offsets, self._text = np.zeros(n_texts + 1, np.int64), np.empty(n_bytes, np.uint8)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def buffers(self) -> tuple[Ints, np.ndarray]:
        offsets = self._offsets[: self._count + 1]
        return offsets.copy(), self._text[: offsets[-1]].copy()

    def add(self, offsets: Ints, text: np.ndarray) -> Ints:
        """The number of each text."""
        end = self._offsets[self._count] + offsets[-1] - offsets[0]
        if self._count + len(offsets) > len(self._offsets) or end > len(self._text):
            raise ValueError("The table has no room for these texts.")  # the kernel checks no index
        return self._codes(offsets, text, adds=True)

    def find(self, offsets: Ints, text: np.ndarray) -> Ints:
        """The number of each text, or -1."""
        return self._codes(offsets, text, adds=False)

    def _codes(self, offsets: Ints, text: np.ndarray, adds: bool) -> Ints:
        codes = np.empty(len(offsets) - 1, np.int64)
        own = self._slots, self._offsets, self._text, self._count
        self._count = text_kernels().fill_codes(offsets, text, *own, adds, codes)
        return codes
