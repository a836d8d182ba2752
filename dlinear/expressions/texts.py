"""The one form in which text is compared and made a level: NFC, without blanks at its ends."""

import unicodedata
from collections.abc import Callable
from contextlib import suppress
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

# Python's white space, and the NUL with which fixed-width exports pad.
BLANKS = "\0" + "".join(filter(str.isspace, map(chr, range(0x3001))))
UUID_TYPE = pa.uuid()


def normalised(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(BLANKS))


def normalised_bytes(texts: pa.Array) -> pa.Array:
    """Normalise the texts, as UTF-8 bytes, which sort by code point. Invalid UTF-8 is unchanged."""
    texts = texts.cast(pa.large_binary())
    if not pc.string_is_ascii(as_strings := texts.view(pa.large_string())).false_count:
        return pc.utf8_trim(as_strings, BLANKS).view(texts.type)
    # Arrow's own utf8_normalize does not compose characters, so it cannot give NFC.
    return by_value(texts, lambda each: pa.array(map(_normalised, each.to_pylist()), texts.type))


def as_bytes(text: str) -> bytes:
    """A constant in the form that `normalised_bytes` gives a column."""
    return _normalised(text.encode(errors="surrogateescape"))


def from_bytes(value: bytes) -> str:
    """Any bytes as text, which `as_bytes` turns back even if they are not UTF-8."""
    return value.decode(errors="surrogateescape")


def uuid_texts(uuids: pa.Array) -> pa.Array:
    def written(distinct: pa.Array) -> pa.Array:
        return pa.array([str(UUID(bytes=each)) for each in distinct.to_pylist()], pa.string())

    return by_value(uuids.storage, written)


def by_value(values: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a costly function to the distinct values alone. A null stays null."""
    coded = pc.dictionary_encode(values)
    return function(coded.dictionary).take(coded.indices)


def _normalised(value: bytes) -> bytes:
    with suppress(UnicodeDecodeError):
        return normalised(value.decode()).encode()
    return value
