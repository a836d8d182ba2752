"""How a file in a folder of Parquet proves that dlinear wrote it, and as which kind of output."""

import re
from enum import StrEnum
from typing import Any

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import RemoteFile, StorageError

_VERSION_KEY, KIND_KEY = "dlinear.part", "dlinear.kind"
# In each part's footer but not in its schema, so a table that is read and rewritten loses it.
STAMP = {_VERSION_KEY: "2"}
TRUTH = "_truth.json"

_PART = re.compile(r"part-(\d{5,})\.parquet")
_TRUTH_HEAD = re.compile(rb'\{\s*"version": \d+,\s*"y": \{\s*"Intercept"')
_HEAD_BYTES = 64
# Parquet's magic, then a Thrift page header whose first four fields are integers: the page's
# type, its two sizes, and the optional checksum.
_CHECKSUMMED = re.compile(rb"PAR1(\x15[\x80-\xff]*[\x00-\x7f]){4}")


class FolderKind(StrEnum):
    """The values of `KIND_KEY`. A part without that key is converted data."""

    SCORES = "scores"
    CONVERTED = "converted data"
    GENERATED = "generated data"


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def kind_of(filesystem: AbstractFileSystem, path: str) -> str | None:
    """None if dlinear did not write the file."""
    import pyarrow as pa  # `dlinear status` starts sooner without it
    import pyarrow.parquet as pq

    name = path.rpartition("/")[2]
    if not (match := _PART.fullmatch(name)) and name != TRUTH:
        return None
    try:
        with RemoteFile(filesystem, path, path) as file:
            head = file.read(_HEAD_BYTES)
            if not match:
                return FolderKind.GENERATED if _TRUTH_HEAD.match(head) else None
            footer = pq.read_metadata(file)
    except (FileNotFoundError, PermissionError, StorageError):
        raise
    except (OSError, pa.ArrowException):
        return None
    notes = footer.metadata or {}
    version = notes.get(_VERSION_KEY.encode())
    if version not in (None, b"1"):
        return notes.get(KIND_KEY.encode(), b"").decode() or FolderKind.CONVERTED
    kind = _kind_by_layout(match[1], footer.schema.names)
    if version:
        return kind or FolderKind.CONVERTED
    return kind if _is_like_version_0_1(head, footer) else None


def _kind_by_layout(digits: str, columns: list[str]) -> FolderKind | None:
    """Parts before version 2 do not state their kind."""
    if len(digits) == 6:
        return FolderKind.CONVERTED
    if columns == [*(f"x{j}" for j in range(len(columns) - 2)), "y", "label"]:
        return FolderKind.GENERATED
    after = columns[columns.index("prediction") + 1 :] if "prediction" in columns else None
    if after is not None and all(re.fullmatch("probability.*|lower|upper", n) for n in after):
        return FolderKind.SCORES
    return None


def _is_like_version_0_1(head: bytes, footer: Any) -> bool:
    """It left no stamp. But it wrote page checksums, which Arrow does not by default, and no notes
    beside the schema.
    """
    return (
        bool(_CHECKSUMMED.match(head))
        and footer.created_by.startswith("parquet-cpp-arrow")
        and list(footer.metadata or ()) == [b"ARROW:schema"]
    )
