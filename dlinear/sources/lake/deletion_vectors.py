"""Delta Lake's deletion vectors, read through the user's file system.

See "Deletion Vector Format" in Delta Lake's PROTOCOL.md.
"""

import base64
import posixpath
import string
import struct
import uuid
import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
from fsspec import AbstractFileSystem
from pyroaring import BitMap64

from dlinear.runtime.storage import for_each
from dlinear.sources.lake.snapshot import packed

Descriptor = Mapping[str, Any]

_MAGIC = struct.pack("<I", 1681511377)
_UUID_LENGTH = 20  # in Z85
# In a file, a vector stands between its length and its checksum.
_FRAME = struct.Struct(">I")
# Python decodes Z85 only from 3.13. Base85 differs from it in its alphabet alone.
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def deleted_rows(
    filesystem: AbstractFileSystem, root: str, vectors: Mapping[str, Descriptor]
) -> dict[str, bytes]:
    """`File.deleted` for each data file that has a vector. A file of vectors takes one request."""
    deleted: dict[str, bytes] = {}
    stored: dict[str, dict[str, Descriptor]] = defaultdict(dict)
    for name, vector in vectors.items():
        if vector["storageType"] == "i":
            content = _from_z85(vector["pathOrInlineDv"])[: vector["sizeInBytes"]]
            deleted[name] = _rows(content, name)
        else:
            stored[_path(root, vector)][name] = vector

    def read(path: str) -> dict[str, bytes]:
        spans = {name: _span(vector) for name, vector in stored[path].items()}
        first, last = min(s.start for s in spans.values()), max(s.stop for s in spans.values())
        content = filesystem.cat_file(path, start=first, end=last)
        return {
            name: _rows(_checked(content[span.start - first : span.stop - first], name), name)
            for name, span in spans.items()
        }

    for found in for_each(read, stored):
        deleted |= found
    return deleted


def _path(root: str, vector: Descriptor) -> str:
    text = vector["pathOrInlineDv"]
    if vector["storageType"] == "p":
        return unquote(text)
    folder, name = text[:-_UUID_LENGTH], uuid.UUID(bytes=_from_z85(text[-_UUID_LENGTH:]))
    return posixpath.join(root, folder, f"deletion_vector_{name}.bin")


def _span(vector: Descriptor) -> range:
    start = vector["offset"] or 1  # a file's first byte is its format's version
    return range(start, start + vector["sizeInBytes"] + 2 * _FRAME.size)


def _checked(framed: bytes, name: str) -> bytes:
    content = framed[_FRAME.size : -_FRAME.size]
    if framed != _FRAME.pack(len(content)) + content + _FRAME.pack(zlib.crc32(content)):
        raise ValueError(f"the deletion vector of {name} is damaged")
    return content


def _rows(content: bytes, name: str) -> bytes:
    if not content.startswith(_MAGIC):
        raise ValueError(f"the deletion vector of {name} is not a portable Roaring bitmap")
    positions = np.asarray(BitMap64.deserialize(content.removeprefix(_MAGIC)).to_array())
    is_deleted = np.zeros(int(positions.max(initial=0)) + 1, bool)
    is_deleted[positions] = True
    return packed(is_deleted)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))
