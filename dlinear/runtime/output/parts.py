"""How a file in a folder of Parquet proves that dlinear wrote it, and as which kind of output."""

import re
from enum import StrEnum

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import RemoteFile, StorageError

_VERSION_KEY, KIND_KEY = "dlinear.part", "dlinear.kind"
# It goes in each part's footer and not in its schema, so a table that is rewritten loses it.
STAMP = {_VERSION_KEY: "2"}
TRUTH = "_truth.json"

_PART = re.compile(r"part-\d{5,}\.parquet")
_TRUTH_HEAD = re.compile(rb'\{\s*"version": \d+,\s*"y": \{\s*"Intercept"')
_HEAD_BYTES = 64


class FolderKind(StrEnum):
    """The values of `KIND_KEY`. A part without that key is converted data."""

    SCORES = "scores"
    CONVERTED = "converted data"
    GENERATED = "generated data"


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def kind_of(filesystem: AbstractFileSystem, path: str) -> str | None:
    """The kind of output that the file belongs to, or None if dlinear did not write it."""
    import pyarrow as pa  # `dlinear status` starts sooner without it
    import pyarrow.parquet as pq

    name = path.rpartition("/")[2]
    if not _PART.fullmatch(name) and name != TRUTH:
        return None
    try:
        with RemoteFile(filesystem, path, path) as file:
            if name == TRUTH:
                return FolderKind.GENERATED if _TRUTH_HEAD.match(file.read(_HEAD_BYTES)) else None
            footer = pq.read_metadata(file)
    except (FileNotFoundError, PermissionError, StorageError):
        raise
    except (OSError, pa.ArrowException):
        return None
    notes = footer.metadata or {}
    if (version := notes.get(_VERSION_KEY.encode())) is None:
        return None
    if version == b"1":
        return _kind_by_columns(footer.schema.names)
    return notes.get(KIND_KEY.encode(), b"").decode() or FolderKind.CONVERTED


def _kind_by_columns(columns: list[str]) -> FolderKind:
    """A part of version 1 does not state its kind."""
    if columns == [*(f"x{j}" for j in range(len(columns) - 2)), "y", "label"]:
        return FolderKind.GENERATED
    after = columns[columns.index("prediction") + 1 :] if "prediction" in columns else None
    if after is not None and all(re.fullmatch("probability.*|lower|upper", n) for n in after):
        return FolderKind.SCORES
    return FolderKind.CONVERTED
