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
    """As UTF-8, whose order is that of the code points. Other bytes stay as they are."""
    texts = texts.cast(pa.large_binary())
    if _is_ascii(texts):
        return pc.utf8_trim(texts.view(pa.large_string()), BLANKS).view(texts.type)
    # Arrow's own utf8_normalize does not compose.
    return by_value(texts, lambda distinct: pa.array(map(_normalised_bytes, distinct), texts.type))


def as_bytes(text: str) -> bytes:
    """A constant in the form of `normalised_bytes`. `from_bytes` makes one of any bytes."""
    return _normalised(text.encode(errors="surrogateescape"))


def from_bytes(value: bytes) -> str:
    return value.decode(errors="surrogateescape")


def uuid_texts(uuids: pa.Array) -> pa.Array:
    def written(distinct: pa.Array) -> pa.Array:
        return pa.array([str(UUID(bytes=each)) for each in distinct.to_pylist()], pa.string())

    return by_value(uuids.storage, written)


def by_value(values: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a costly function to the distinct values alone. A null stays null."""
    coded = pc.dictionary_encode(values)
    return function(coded.dictionary).take(coded.indices)


def _is_ascii(texts: pa.Array) -> bool:
    return not pc.string_is_ascii(texts.view(pa.large_string())).false_count


def _normalised_bytes(value: pa.Scalar) -> bytes:
    return _normalised(value.as_py())


def _normalised(value: bytes) -> bytes:
    with suppress(UnicodeDecodeError):
        return normalised(value.decode()).encode()
    return value
