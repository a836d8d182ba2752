"""Levels of categorical columns, and class labels: their canonical form, order and codes."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import count, repeat
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.stats.arrays import Codes, Ints

# None is the level that missing values get under missing="fill".
Level: TypeAlias = bool | int | float | str | None

MISSING, UNSEEN = -1, -2
_NOT_MET = -3
_PADDING = "\0"  # fixed-width exports end in it
# Printable ASCII with no space at either end, which `canonical` leaves as it is.
_PLAIN_TEXT = r"^[!-~]([ -~]*[!-~])?$"
_TEXT_TYPES = (pa.string(), pa.large_string())
# Arrow hashes every known level for each search, and is about this much quicker at it than Python.
_ARROW_SPEED_UP = 10


@dataclass(eq=False, repr=False)
class Respelt(str):
    """Text in its canonical form, which remembers how it was given."""

    given: str

    def __new__(cls, given: str) -> Self:
        return super().__new__(cls, _tidied(given))


def _tidied(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().strip(_PADDING).strip())


def canonical(value: Any) -> Level:
    """One value for all the ways in which files store the same level."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return value if _tidied(value) == value else Respelt(value)
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return int(value) if value == int(value) else float(value)
    return value if value is None or isinstance(value, int) else str(value)


def as_given(level: Level, dtype: pa.DataType) -> Level:
    """A level as it was first met, in a column of this type."""
    if isinstance(level, Respelt):
        return level.given
    return float(level) if level is not None and pa.types.is_floating(dtype) else level


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Numbers by value, then text by code point, then the missing level."""
    return tuple(sorted(levels, key=lambda level: (level is None, isinstance(level, str), level)))


def level_name(level: Level) -> str:
    return "<missing>" if level is None else str(level)


def numbered(levels: Iterable[Level]) -> dict[Level, int]:
    return dict(zip(levels, count()))


def growing(levels: Sequence[Level] = ()) -> dict[Level, int]:
    """A numbering that gives the next code to any new level that is looked up in it."""
    return defaultdict(count(len(levels)).__next__, zip(levels, count()))


class KnownLevels:
    """A fixed numbering of levels, which coders share."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.codes = numbered(levels)

    def search(self, values: pa.Array) -> Ints:
        """The code of each value that is a level as it stands, and `_NOT_MET` for the others."""
        if values.type not in _TEXT_TYPES or len(values) * _ARROW_SPEED_UP < len(self.codes):
            return _search(self.codes, values.to_pylist())
        found = pc.index_in(values.cast(pa.large_string()), self._texts, skip_nulls=True)
        return found.fill_null(_NOT_MET).to_numpy().astype(np.int64)

    @cached_property
    def _texts(self) -> pa.Array:
        texts = [level if isinstance(level, str) else None for level in self.codes]
        return pa.array(texts, pa.large_string())


class Coder:
    """Turns one column's values into codes, doing Python work per level and never per row.

    Given no `known` levels, it numbers them as they come.
    """

    def __init__(
        self, column: str, known: KnownLevels | None, missing_is_level: bool = False
    ) -> None:
        self._column = column
        self._known = known
        self._missing_is_level = missing_is_level
        self._codes = known.codes if known else growing()
        self._last_dictionary: pa.Array | None = None
        self._last_codes = np.empty(0, dtype=np.int32)

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def levels(self) -> tuple[Level, ...]:
        return tuple(self._codes)

    def codes(self, array: pa.Array) -> Codes:
        """A code, `MISSING` or `UNSEEN` for each value."""
        if not pa.types.is_dictionary(array.type):
            if pa.types.is_float16(array.type):
                array = array.cast(pa.float64())
            array = pc.dictionary_encode(array)
        dictionary, indices = array.dictionary, array.indices
        # The batches of a row group repeat its dictionary. One more entry stands for null.
        if self._last_dictionary is None or not dictionary.equals(self._last_dictionary):
            self._last_dictionary = dictionary
            self._last_codes = np.full(len(dictionary) + 1, _NOT_MET, np.int32)
            if self._known:
                self._last_codes[:-1] = self._look_up(dictionary)
        if indices.null_count:
            self._last_codes[-1] = self._code(None)
            indices = indices.cast(pa.int64()).fill_null(len(dictionary))
        entries = indices.to_numpy().astype(np.intp, copy=False)
        codes = self._last_codes.take(entries)
        if self._known or codes.min(initial=0) != _NOT_MET:
            return codes
        # A category that no row has is no level, and must not count towards any limit.
        is_used = np.bincount(entries, minlength=len(self._last_codes)) > 0
        new = np.flatnonzero(is_used & (self._last_codes == _NOT_MET))
        self._last_codes[new] = self._look_up(dictionary.take(new))
        return self._last_codes.take(entries)

    def _look_up(self, values: pa.Array) -> Ints:
        values = _as_written(values)
        # Most values are levels as they stand, and those are found without a line of Python.
        if self._known:
            codes = self._known.search(values)
        elif _is_plain_text(values):
            codes = np.fromiter(map(self._codes.__getitem__, values.to_pylist()), np.int64)
        else:
            codes = _search(self._codes, values.to_pylist())
        if None in self._codes and not self._missing_is_level:
            codes[codes == self._codes[None]] = MISSING
        if len(others := np.flatnonzero(codes == _NOT_MET)):
            codes[others] = list(map(self._code, values.take(others).to_pylist()))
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
        return self._codes.get(level, UNSEEN) if self._known else self._codes[level]


def _search(codes: dict[Level, int], values: list[Any]) -> Ints:
    return np.fromiter(map(codes.get, values, repeat(_NOT_MET)), np.int64, len(values))


def _is_plain_text(values: pa.Array) -> bool:
    if values.type not in _TEXT_TYPES or values.null_count:
        return False
    return bool(pc.all(pc.match_substring_regex(values, _PLAIN_TEXT)).as_py())


def _as_written(values: pa.Array) -> pa.Array:
    """A float32 0.1 is the level 0.1, and not 0.10000000149."""
    return values.cast(pa.string()).cast(pa.float64()) if values.type == pa.float32() else values
