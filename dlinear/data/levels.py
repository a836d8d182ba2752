"""Levels of categorical columns, and class labels: their canonical form, order and codes."""

import math
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from itertools import count, repeat
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.stats.arrays import Ints

# None is the level that missing values get under missing="fill".
Level: TypeAlias = bool | int | float | str | None

MISSING, UNSEEN = -1, -2
_NOT_MET = -3
_PADDING = "\0"  # fixed-width exports end in it


def canonical(value: Any) -> Level:
    """One value for all the ways in which files store the same level."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip().strip(_PADDING).strip())
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return int(value) if value == int(value) else float(value)
    return value if value is None or isinstance(value, int) else str(value)


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Numbers by value, then text by code point, then the missing level."""
    return tuple(sorted(levels, key=lambda level: (level is None, isinstance(level, str), level)))


def level_name(level: Level) -> str:
    return "<missing>" if level is None else str(level)


def numbered(levels: Iterable[Level]) -> dict[Level, int]:
    return dict(zip(levels, count()))


class Coder:
    """Turns one column's values into codes, doing Python work per level and never per row.

    Given no `known` codes, it numbers levels as they come. Known codes are never changed, so
    coders can share them.
    """

    def __init__(
        self, column: str, known: dict[Level, int] | None, missing_is_level: bool = False
    ) -> None:
        self._column = column
        self._discovers = known is None
        self._missing_is_level = missing_is_level
        self._codes = {} if known is None else known
        self._last_dictionary: pa.Array | None = None
        self._last_codes = np.empty(0, dtype=np.int64)

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def levels(self) -> tuple[Level, ...]:
        return tuple(self._codes)

    def codes(self, array: pa.Array) -> Ints:
        """A code, `MISSING` or `UNSEEN` for each value."""
        if not pa.types.is_dictionary(array.type):
            if pa.types.is_float16(array.type):
                array = array.cast(pa.float64())
            array = pc.dictionary_encode(array)
        dictionary, indices = array.dictionary, array.indices
        # The batches of a row group repeat its dictionary.
        if self._last_dictionary is None or not dictionary.equals(self._last_dictionary):
            self._last_codes = self._look_up(_as_written(dictionary).to_pylist())
            self._last_dictionary = dictionary
        if not indices.null_count:
            return self._last_codes.take(indices.to_numpy())
        indices = indices.cast(pa.int64()).fill_null(len(dictionary))
        return np.append(self._last_codes, self._look_up([None])).take(indices.to_numpy())

    def _look_up(self, values: list[Any]) -> Ints:
        # Most values are levels as they stand, and those are found without a line of Python.
        codes = np.fromiter(map(self._codes.get, values, repeat(_NOT_MET)), np.int64, len(values))
        if None in self._codes and not self._missing_is_level:
            codes[codes == self._codes[None]] = MISSING
        others = np.flatnonzero(codes == _NOT_MET)
        codes[others] = [self._code(values[index]) for index in others.tolist()]
        return codes

    def _code(self, value: Any) -> int:
        try:
            level = canonical(value)
        except (OverflowError, UnicodeDecodeError):
            raise DataError(
                f"Column {self._column!r} holds {value!r:.60}, which is neither UTF-8 text nor a "
                "finite number. Correct it, or leave the column out."
            ) from None
        if level is None and not self._missing_is_level:
            return MISSING
        if self._discovers:
            return self._codes.setdefault(level, len(self._codes))
        return self._codes.get(level, UNSEEN)


def _as_written(values: pa.Array) -> pa.Array:
    """A float32 0.1 is the level 0.1, and not 0.10000000149."""
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values
