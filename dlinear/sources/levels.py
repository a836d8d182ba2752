"""Levels of categorical columns, and class labels: their canonical form and order."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, exact_number
from dlinear.expressions.texts import normalised
from dlinear.expressions.times import spells_a_time
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.blocks.texts import TextTable

# None is the level that missing values get under missing="fill".
Level: TypeAlias = bool | int | float | str | None

# The prefix of the key of a level that is not text. Normalised text never starts with a blank.
NOT_TEXT = " "


@dataclass(eq=False, repr=False)
class Respelt(str):
    """Text in its canonical form, which remembers how it was given."""

    given: str

    def __new__(cls, given: str) -> Self:
        return super().__new__(cls, normalised(given))


def canonical(value: object) -> Level:
    """The level that a value stands for, which is the same however it is stored: 1 for 1.0."""
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str):
        return value if normalised(value) == value else Respelt(value)
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else exact_number(value)
    return value if value is None or isinstance(value, int) else str(value)


def as_given(level: Level, dtype: pa.DataType) -> Level:
    """The level as the data first spelt it, in a column of this type."""
    if isinstance(level, Respelt):
        return level.given
    return float(level) if level is not None and pa.types.is_floating(dtype) else level


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Numbers by value, then text by code point, then the missing level."""
    met = list(levels)
    texts = sorted([level for level in met if isinstance(level, str)])
    numbers = sorted([level for level in met if isinstance(level, int | float)])
    return (*numbers, *texts, *([None] if len(numbers) + len(texts) < len(met) else []))


def level_name(level: Level) -> str:
    return "<missing>" if level is None else str(level)


@dataclass(frozen=True, eq=False)
class Levels(Sequence[Level]):
    """Distinct levels in two arrays, to be merged, sorted and sent with no Python object for each.

    Each level is stored as a text, its key. A text is its own key, and any other level's key is a
    space followed by its JSON.

    offsets, text: the keys, as the buffers of an Arrow large_string array.
    spellings: by code, how each `Respelt` level was first given.
    """

    offsets: Ints
    text: np.ndarray
    spellings: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, levels: Sequence[Level]) -> Self:
        if isinstance(levels, cls):
            return levels
        if set(map(type, levels)) <= {str}:
            return cls(*text_buffers(pa.array(levels, pa.large_string())))
        keys = (each if isinstance(each, str) else NOT_TEXT + json.dumps(each) for each in levels)
        given = {code: each.given for code, each in enumerate(levels) if isinstance(each, Respelt)}
        return cls(*text_buffers(pa.array(keys, pa.large_string())), given)

    @property
    def keys(self) -> pa.Array:
        return pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.text)
        )

    @property
    def is_text(self) -> Bools:
        return ~pc.starts_with(self.keys, NOT_TEXT).to_numpy(zero_copy_only=False)

    @cached_property
    def values(self) -> tuple[Level, ...]:
        keys = self.keys
        values, is_other = keys.to_pylist(), pc.starts_with(keys, NOT_TEXT)
        others = json.loads(f"[{','.join(keys.filter(is_other).to_pylist())}]")
        for code, level in zip(pc.indices_nonzero(is_other).to_pylist(), others, strict=True):
            values[code] = level
        for code, given in self.spellings.items():
            values[code] = Respelt(given)
        return tuple(values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Level]:
        return iter(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.offsets, self.text, self.spellings)

    def take(self, codes: Ints) -> Self:
        places = np.flatnonzero(np.isin(codes, list(self.spellings))).tolist()
        spellings = {place: self.spellings[codes[place]] for place in places}
        return type(self)(*text_buffers(self.keys.take(codes)), spellings)

    def sorted_codes(self) -> Ints:
        """The codes of the levels as `in_order` lists them."""
        is_text = self.is_text
        texts, others = np.flatnonzero(is_text), np.flatnonzero(~is_text)
        texts = texts[pc.sort_indices(self.keys.filter(is_text)).to_numpy()]
        codes = dict(zip(self.take(others), others.tolist(), strict=True))
        ordered = np.array([codes[level] for level in in_order(codes)], np.int64)
        return np.insert(ordered, len(ordered) - (None in codes), texts)

    def starts_with(self, other: Self) -> bool:
        return self is other or (
            np.array_equal(self.offsets[: len(other.offsets)], other.offsets)
            and np.array_equal(self.text[: len(other.text)], other.text)
        )

    def union(self, other: Self) -> tuple[Self, Ints]:
        """These levels followed by the other's new ones, and the other's codes in that union."""
        if self.starts_with(other):
            return self, np.arange(len(other))
        if other.starts_with(self) and self.spellings == other.spellings:
            return other, np.arange(len(other))
        return self.extended(other.keys, other.spellings)

    def extended(self, keys: pa.Array, spellings: Mapping[int, str]) -> tuple[Self, Ints]:
        """As `union`, for keys that may repeat."""
        offsets, text = text_buffers(keys)
        both = TextTable(len(self) + len(keys), len(self.text) + len(text))
        both.add(self.offsets, self.text)
        codes = both.add(offsets, text)
        if len(both) == len(self):
            return self, codes
        firsts = np.unique(codes, return_index=True)[1].tolist() if spellings else []
        new = {
            int(codes[i]): spellings[i] for i in firsts if i in spellings and codes[i] >= len(self)
        }
        return type(self)(*both.buffers(), {**self.spellings, **new}), codes


class Positions(Levels):
    """The levels 0, 1, 2, ... of a sparse vector. They may be millions, so they have no keys."""

    @classmethod
    def up_to(cls, size: int) -> Self:
        return cls(np.broadcast_to(np.int64(0), size + 1), np.empty(0, np.uint8))

    @cached_property
    def values(self) -> tuple[Level, ...]:
        return tuple(range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.up_to, (len(self),)


def check_same_kind(name: str, kind: Kind, levels: Sequence[Level]) -> None:
    """Refuse text where training had numbers, or the reverse. Every level would be unseen."""
    present = [level for level in levels if level is not None]
    kinds = {Kind.TEXT if isinstance(level, str) else Kind.NUMBER for level in present}
    is_time = kind is Kind.TIME and any(map(spells_a_time, present))
    if kinds and kind is not Kind.EMPTY and kind not in kinds and not is_time:
        raise DataError(
            f"Column {name!r} holds {kind}, but in training it held {kinds.pop()}, such as "
            f"{present[0]!r:.60}. Give it the same type as in training."
        )


def text_buffers(keys: pa.Array) -> tuple[Ints, np.ndarray]:
    """The offsets and the bytes of a large_string or large_binary array."""
    _, offsets, text = keys.buffers()
    ends = np.frombuffer(offsets, np.int64, keys.offset + len(keys) + 1)[keys.offset :]
    return ends - ends[0], np.frombuffer(text, np.uint8, ends[-1])[ends[0] :]
