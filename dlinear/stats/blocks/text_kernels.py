"""The compiled loop behind `TextTable`."""

import numpy as np
from numba import boolean, int64, intp, uint8, uint32, uint64

from dlinear.stats.arrays import Ints
from dlinear.stats.blocks.compiling import kernel, read
from dlinear.stats.blocks.intrinsics import prefetch

_FNV_PRIME, _GOLDEN_RATIO = np.uint64(0x100000001B3), np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_AHEAD = 16  # texts, whose slots are fetched while this one is looked up


@kernel(read(int64), read(uint8), uint64[::1], int64[::1], uint8[::1], intp, boolean, int64[::1])
def fill_codes(
    offsets: Ints,
    text: np.ndarray,
    slots: np.ndarray,
    own_offsets: Ints,
    own_text: np.ndarray,
    n_own: int,
    adds: bool,
    out: Ints,
) -> int:
    """out = each text's place among the `n_own` texts, or -1. Gives how many there then are.

    slots: a hash table with linear probing, whose length is a power of two. A slot that is in use
        holds 32 bits of a hash, and then a place plus one.
    adds: whether a new text joins the others, for which there must be room.
    """
    # Hashing comes first, so that the probes' cache misses overlap.
    for index in range(len(out)):
        digest = uint64(offsets[index + 1] - offsets[index])
        for at in range(offsets[index], offsets[index + 1]):
            digest = (digest ^ text[uint64(at)]) * _FNV_PRIME
        out[index] = (digest ^ (digest >> _HALF)) * _GOLDEN_RATIO >> _HALF
    mask = uint64(len(slots) - 1)
    for index in range(len(out)):
        ahead = uint64(out[min(index + _AHEAD, len(out) - 1)]) & mask
        prefetch(intp(slots.ctypes.data) + 8 * intp(ahead))
        digest, start = uint64(out[index]), offsets[index]
        size, slot, place = offsets[index + 1] - start, digest & mask, -1
        while slots[slot] and place < 0:
            if slots[slot] >> _HALF == digest:
                place = int64(uint32(slots[slot])) - 1
                own = own_offsets[place]
                differs = own_offsets[place + 1] - own != size
                for k in range(0 if differs else size):
                    differs |= own_text[uint64(own + k)] != text[uint64(start + k)]
                place = -1 if differs else place
            slot = (slot + uint64(1)) & mask
        if place < 0 and adds:
            place, own, n_own = n_own, own_offsets[n_own], n_own + 1
            slots[slot], own_offsets[n_own] = digest << _HALF | uint64(n_own), own + size
            for k in range(size):
                own_text[uint64(own + k)] = text[uint64(start + k)]
        out[index] = place
    return n_own
