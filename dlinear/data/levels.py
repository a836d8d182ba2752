"""Levels of categorical columns, and class labels: their canonical form, order and codes."""

import math
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.stats.arrays import Ints

# None is the level that missing values get under missing="fill".
Level: TypeAlias = bool | int | float | str | None

MISSING, UNSEEN = -1, -2


def canonical(value: Any) -> Level:
    """One value for all the ways in which files store the same level."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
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


class Coder:
    """Turns one column's values into codes, doing Python work per level and never per row.

    Given no `levels`, it numbers them as they come.
    """

    def __init__(
        self, column: str, levels: Iterable[Level] | None, missing_is_level: bool = False
    ) -> None:
        self._column = column
        self._discovers = levels is None
        self._missing_is_level = missing_is_level
        self.levels: list[Level] = list(levels or ())
        self._codes: dict[Any, int] = {level: code for code, level in enumerate(self.levels)}
        if not missing_is_level:
            self._codes.pop(None, None)
        self._last_dictionary: pa.Array | None = None
        self._last_codes = np.empty(0, dtype=np.int64)

    def codes(self, array: pa.Array) -> Ints:
        """A code, `MISSING` or `UNSEEN` for each value."""
        if not pa.types.is_dictionary(array.type):
            if pa.types.is_float16(array.type):
                array = array.cast(pa.float64())
            array = pc.dictionary_encode(array)
        dictionary, indices = array.dictionary, array.indices
        # The batches of a row group repeat its dictionary.
        if self._last_dictionary is None or not dictionary.equals(self._last_dictionary):
            self._last_codes = self._look_up(dictionary.to_pylist())
            self._last_dictionary = dictionary
        if not indices.null_count:
            return self._last_codes.take(indices.to_numpy())
        indices = indices.cast(pa.int64()).fill_null(len(dictionary))
        return np.append(self._last_codes, self._look_up([None])).take(indices.to_numpy())

    def _look_up(self, values: list[Any]) -> Ints:
        known = self._codes.get
        codes = [self._code(value) if (code := known(value)) is None else code for value in values]
        return np.array(codes, dtype=np.int64)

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
        if level not in self._codes and self._discovers:
            self._codes[level] = len(self.levels)
            self.levels.append(level)
        return self._codes.get(level, UNSEEN)
