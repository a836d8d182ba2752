"""Columns of ids, which name clusters or the levels of absorbed effects, and their keys.

They may have millions of values, so a block gets a key for each row and not a code.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.sources.coder import Coder
from dlinear.sources.levels import Level, Levels
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.effects.keys import combined, kernels

_NO_LABELS = Levels.of(())
_INTEGER = r"^ -?\d{1,18}$"  # as `Levels` writes one that surely fits in 64 bits
_LARGEST = 10**18 - 1


class Keyed(NamedTuple):
    """is_missing: None if no row is missing.
    labels: the levels, unless all are whole numbers, which are their own keys.
    """

    keys: Ints
    is_missing: Bools | None
    labels: Levels


def keyed(name: str, values: pa.Array, missing_is_level: bool) -> Keyed:
    """Values that are the same level, such as 3 and 3.0, have the same key."""
    if (whole := _as_integers(values)) is not None:
        return Keyed(whole, None, _NO_LABELS)
    coder = Coder(name, None, missing_is_level)
    codes = coder.codes(values)
    is_missing = codes < 0 if codes.min(initial=0) < 0 else None
    return Keyed(np.append(keys_of_levels(coder.levels), 0).take(codes), is_missing, coder.levels)


def keys_of_rows(columns: Sequence[str], rows: pa.RecordBatch) -> Ints:
    """One key for each combination of the columns' values. A missing value is one more."""
    return combined([keyed(name, rows[name], missing_is_level=True).keys for name in columns])


def levels_of(keys: Ints, labels: Levels) -> list[Level]:
    """The level behind each key. `labels` are all those that `keyed` gave for the column."""
    if not len(labels):
        return keys.tolist()
    by_key = dict(zip(keys_of_levels(labels).tolist(), labels, strict=True))
    return [by_key.get(key, key) for key in keys.tolist()]


def _as_integers(values: pa.Array) -> Ints | None:
    """None unless all the values are small enough whole numbers."""
    if values.null_count or not (pa.types.is_integer(values.type) or values.type == pa.float64()):
        return None
    numbers = values.to_numpy()
    if not -_LARGEST <= numbers.min(initial=0).item() <= numbers.max(initial=0).item() <= _LARGEST:
        return None
    whole = numbers.astype(np.int64, copy=False)
    return whole if numbers.dtype.kind != "f" or np.array_equal(whole, numbers) else None


def keys_of_levels(levels: Levels) -> Ints:
    keys = np.empty(len(levels), np.int64)
    kernels().hash_texts(levels.offsets, levels.text, keys)
    is_integer = pc.match_substring_regex(levels.keys, _INTEGER)
    integers = pc.ascii_ltrim_whitespace(levels.keys.filter(is_integer)).cast(pa.int64())
    keys[is_integer.to_numpy(zero_copy_only=False)] = integers.to_numpy()
    return keys
