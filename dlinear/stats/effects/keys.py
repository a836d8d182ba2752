"""The 64-bit keys of clusters, and of the levels of absorbed effects.

A key is the same in every piece, so sums by key merge with no vocabulary. An integer is its own
key. Text, and a combination of keys, is hashed: among ten million such levels, the chance that any
two collide is 3e-6.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats
from dlinear.stats.blocks.compiled import code_kernels, on_first_use
from dlinear.stats.blocks.relabelling import ABSENT
from dlinear.stats.draws import scramble

# Keys whose range is under this many times their number need no hashing and no sorting.
_CLOSE = 8

kernels = on_first_use("dlinear.stats.effects.kernels")


def combined(keys: Sequence[Ints] | Ints) -> Ints:
    """One key for each combination of several."""
    return reduce(lambda a, b: scramble(a).view(np.int64) + b, keys)


def numbered(keys: Ints) -> tuple[Ints, Codes]:
    """The distinct keys in rising order, and each key's position among them."""
    codes, distinct = np.empty(len(keys), np.int32), np.empty(len(keys), np.int64)
    keys = np.ascontiguousarray(keys)
    if len(keys) and (span := int(keys.max()) - (least := int(keys.min()))) < _CLOSE * len(keys):
        count = kernels().rank_keys(keys, least, np.zeros(span + 1, np.int32), codes, distinct)
        return distinct[:count].copy(), codes
    count = kernels().number_keys(keys, codes, distinct)
    order, ranks = np.argsort(distinct[:count]), np.empty(count, np.int32)
    ranks[order] = np.arange(count)
    return distinct[order], ranks.take(codes)


def positions_in(known: Ints, keys: Ints) -> Codes:
    """The position of each key among the sorted `known` ones, or `ABSENT`."""
    distinct, codes = numbered(keys)
    places = np.searchsorted(known, distinct).clip(max=len(known) - 1)
    return np.where(known[places] == distinct, places, ABSENT).astype(np.int32).take(codes)


def united(a: Ints, b: Ints) -> tuple[Ints, tuple[Codes, Codes]]:
    """The union of two sorted arrays of keys, and the positions in it of those of each array."""
    keys = np.empty(len(a) + len(b), np.int64)
    places = np.empty(len(a), np.int32), np.empty(len(b), np.int32)
    return keys[: kernels().unite_keys(a, b, keys, *places)], places


def added(tables: Sequence[Floats], places: Sequence[Codes], n_rows: int) -> Floats:
    """The sum of tables, each of whose rows goes to its place."""
    total = np.zeros((n_rows, tables[0].shape[1]))
    for table, rows in zip(tables, places, strict=True):
        code_kernels().add_level_sums(rows, floats(table), total)
    return total
