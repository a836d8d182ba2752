"""Turning a column's values into the codes of their levels."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, count, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, as_written, is_narrow_float, kind_of
from dlinear.expressions.texts import UUID_TYPE, uuid_texts
from dlinear.expressions.times import TimeIndex, as_texts
from dlinear.sources.levels import NOT_TEXT, Level, Levels, canonical, text_buffers
from dlinear.stats.arrays import Codes, Ints
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.blocks.texts import TextTable

MISSING, UNSEEN = -1, -2
_UNCODED = -3
_TEXT_TYPES = (pa.string(), pa.large_string())
_BOOLEANS = pa.array([False, True])
# Integers from zero to below this are their own indices, which saves hashing them.
_SMALL_INTEGER = 2**10


class KnownLevels:
    """A fixed numbering of levels, which coders share."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.levels = Levels.of(levels)

    @cached_property
    def codes(self) -> dict[Level, int]:
        return dict(zip(self.levels, count()))

    def match(self, level: Level, is_time: bool = False) -> Level:
        """The known level that spells the same time as this one does, or else this level itself.

        is_time: whether the level comes from a column of times. If not, only a date counts as a
            time.
        """
        if not isinstance(level, str) or level in self.codes:
            return level
        return self._times.find(level, is_time) or level

    @cached_property
    def _times(self) -> TimeIndex:
        return TimeIndex(level for level in self.levels if isinstance(level, str))

    def search(self, values: pa.Array) -> Ints:
        """The code of each value that is exactly a known level, and `_UNCODED` for the others."""
        if values.null_count or (keys := _keys(values)) is None:
            codes = map(self.codes.get, values.to_pylist(), repeat(_UNCODED))
            return np.fromiter(codes, np.int64, len(values))
        found = self._table.find(*text_buffers(keys))
        if values.type in _TEXT_TYPES:
            found[pc.starts_with(keys, NOT_TEXT).to_numpy(zero_copy_only=False)] = -1
        return np.where(found < 0, _UNCODED, found)

    def is_decisive_for(self, values: pa.Array) -> bool:
        """Whether `search` is enough, because none of these can equal a known level whose key
        differs from its own, as 1 equals True.
        """
        if values.null_count or (keys := _keys(values)) is None:
            return False
        if values.type in _TEXT_TYPES:
            return _is_plain(keys) and not self._times
        return not self._has_booleans

    @cached_property
    def _has_booleans(self) -> bool:
        booleans = Levels.of([False, True])
        return bool((self._table.find(booleans.offsets, booleans.text) >= 0).any())

    @cached_property
    def _table(self) -> TextTable:
        table = TextTable(len(self.levels), len(self.levels.text))
        table.add(self.levels.offsets, self.levels.text)
        return table


class Coder:
    """Turns one column's values into codes, doing Python work per level and never per row.

    known: the levels and their codes. Without it, levels are numbered as they are found.
    like: levels whose spelling is taken by any found level that is the same time or number.
    """

    def __init__(
        self,
        column: str,
        known: KnownLevels | None,
        missing_is_level: bool = False,
        like: KnownLevels | None = None,
    ) -> None:
        self._column = column
        self._known, self._like = known, known or like
        self._missing_is_level = missing_is_level
        self._found = Levels.of(())
        self.order: tuple[Level, ...] = ()  # the categories of an ordered column
        # The dictionary of the last batch, and each entry's code. A last entry stands for null.
        self._dictionary: pa.Array = pa.nulls(0)
        self._codes = np.array([_UNCODED], np.int32)

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def levels(self) -> Levels:
        return self._known.levels if self._known else self._found

    def codes(self, array: pa.Array) -> Codes:
        """A code, `MISSING` or `UNSEEN` for each value."""
        if self._known and len(array) == 1:  # for `predict_one`, where each call of Arrow counts
            value = array[0].as_py()
            if isinstance(value, str | int) and (code := self._known.codes.get(value)) is not None:
                return np.array([code], np.int32)
        if array.type == UUID_TYPE:
            array = uuid_texts(array)
        dictionary, indices = _dictionary_and_indices(array)
        self._use_dictionary(dictionary)
        if getattr(array.type, "ordered", False) and len(dictionary) > len(self.order):
            self.order = tuple(self._levels_of(dictionary))
        if indices.null_count:
            if self._codes[-1] == _UNCODED:
                self._codes[-1:] = self._look_up(pa.nulls(1))
            indices = indices.cast(pa.int64()).fill_null(len(dictionary))
        entries = indices.to_numpy().astype(np.int32, copy=False)
        codes, is_used = np.empty_like(entries), np.zeros(len(self._codes), bool)
        code_kernels().look_up(entries, self._codes, codes, is_used)
        # A category that no row has is no level, and must not count towards any limit.
        if not self._known and len(new := np.flatnonzero(is_used & (self._codes == _UNCODED))):
            self._codes[new] = self._look_up(dictionary.take(new))
            code_kernels().look_up(entries, self._codes, codes, is_used)
        return codes

    def _use_dictionary(self, dictionary: pa.Array) -> None:
        """Keep the codes that are still valid: a row group's batches repeat or extend one
        dictionary.
        """
        last = self._dictionary
        n_same = len(last) if dictionary[: len(last)].equals(last) else 0
        if n_same == len(dictionary) == len(last):
            return
        codes = np.full(len(dictionary) + 1, _UNCODED, np.int32)
        codes[:n_same], codes[-1] = self._codes[:n_same], self._codes[-1]
        if self._known:
            codes[n_same:-1] = self._look_up(dictionary[n_same:])
        self._dictionary, self._codes = dictionary, codes

    def _look_up(self, values: pa.Array) -> Ints:
        if self._known is None:
            return self._number(values)
        # Most values are in canonical form already, and those are found by a compiled search.
        codes = self._known.search(_as_levels(values))
        if not self._missing_is_level and values.null_count:
            codes[values.is_null().to_numpy(zero_copy_only=False)] = MISSING
        if len(others := np.flatnonzero(codes == _UNCODED)):
            if self._known.is_decisive_for(values.take(others)):
                return np.where(codes == _UNCODED, UNSEEN, codes)
            known = self._known.codes
            codes[others] = [
                known.get(level, UNSEEN) if self._is_level(level) else MISSING
                for level in self._levels_of(values.take(others))
            ]
        return codes

    def _number(self, values: pa.Array) -> Ints:
        keys = None if values.null_count or self._like else _keys(values)
        if keys is not None and (values.type not in _TEXT_TYPES or _is_plain(keys)):
            self._found, codes = self._found.extended(keys, {})
            return codes
        levels = self._levels_of(values)
        codes = np.full(len(levels), MISSING)
        is_level = np.fromiter(map(self._is_level, levels), bool)
        packed = Levels.of(list(compress(levels, is_level)))
        self._found, codes[is_level] = self._found.extended(packed.keys, packed.spellings)
        return codes

    def _levels_of(self, values: pa.Array) -> list[Level]:
        levels = list(map(self._canonical, _as_levels(values).to_pylist()))
        if self._like is None:
            return levels
        if is_narrow_float(values.type):  # in training, it may have been widened
            known, widened = self._like.codes, values.cast(pa.float64()).to_pylist()
            return [
                b if a not in known and b in known else a
                for a, b in zip(levels, widened, strict=True)
            ]
        is_time = kind_of(values.type) is Kind.TIME
        return [self._like.match(level, is_time) for level in levels]

    def _is_level(self, level: Level) -> bool:
        return level is not None or self._missing_is_level

    def _canonical(self, value: object) -> Level:
        try:
            return canonical(value)
        except (OverflowError, UnicodeDecodeError):
            raise DataError(
                f"Column {self._column!r} holds {value!r:.60}, which is neither UTF-8 text nor a "
                "finite number. Correct it, or leave the column out."
            ) from None


def _dictionary_and_indices(array: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The dictionary may have values that no row has."""
    if pa.types.is_boolean(array.type):
        return _BOOLEANS, array.cast(pa.int8())
    if pa.types.is_integer(array.type) and len(array) and not array.null_count:
        values = array.to_numpy()
        if values.min() >= 0 and (size := int(values.max()) + 1) <= min(len(array), _SMALL_INTEGER):
            return pa.array(np.arange(size).astype(values.dtype)), array
    if pa.types.is_float16(array.type):
        bits = pc.dictionary_encode(array.view(pa.uint16()))
        return bits.dictionary.view(array.type), bits.indices
    if not pa.types.is_dictionary(array.type):
        array = pc.dictionary_encode(array)
    return array.dictionary, array.indices


def _keys(values: pa.Array) -> pa.Array | None:
    """The keys of integers or of text, which is not normalised. None for other types."""
    if pa.types.is_integer(values.type):
        return pc.binary_replace_slice(values.cast(pa.large_string()), 0, 0, NOT_TEXT)
    return values.cast(pa.large_string()) if values.type in _TEXT_TYPES else None


def _is_plain(texts: pa.Array) -> bool:
    """Whether all are printable ASCII with no space at either end, and so canonical already."""
    offsets, text = text_buffers(texts)
    if not (len(text) and np.diff(offsets).all()):
        return False
    ends = text[np.concatenate([offsets[:-1], offsets[1:] - 1])]
    return bool(text.min() >= ord(" ") and text.max() <= ord("~") and ends.min() > ord(" "))


def _as_levels(values: pa.Array) -> pa.Array:
    """A narrow float is the number that it was written as, and a time is its text."""
    if is_narrow_float(values.type):
        return as_written(values)
    return as_texts(values) if kind_of(values.type) is Kind.TIME else values
