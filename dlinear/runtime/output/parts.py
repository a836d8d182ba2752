"""How a file in a folder of Parquet proves that dlinear wrote it."""

import re
from typing import Any

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import RemoteFile, StorageError

# In each part's footer but not in its schema, so a table that is read and rewritten loses it.
STAMP = {"dlinear.part": "1"}
TRUTH = "_truth.json"

_PART = re.compile(r"part-(\d{5,})\.parquet")
# Parquet's magic, then a Thrift page header whose first four fields are integers: the page's
# type, its two sizes, and the optional checksum.
_CHECKSUMMED = re.compile(rb"PAR1(\x15[\x80-\xff]*[\x00-\x7f]){4}")


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def is_own(filesystem: AbstractFileSystem, path: str) -> bool:
    import pyarrow as pa  # `dlinear status` starts sooner without it
    import pyarrow.parquet as pq

    name = path.rpartition("/")[2]
    if not (match := _PART.fullmatch(name)):
        return name == TRUTH
    try:
        with RemoteFile(filesystem, path, path) as file:
            head, footer = file.read(32), pq.read_metadata(file)
    except (FileNotFoundError, PermissionError, StorageError):
        raise
    except (OSError, pa.ArrowException):
        return False
    notes = footer.metadata or {}
    return all(key.encode() in notes for key in STAMP) or _is_of_version_0_1(match[1], head, footer)


def _is_of_version_0_1(digits: str, head: bytes, footer: Any) -> bool:
    """It left no stamp. But it wrote page checksums, which Arrow does not by default, no notes
    beside the schema, and one of three layouts: conversions, predictions or generated data.
    """
    names = footer.schema.names
    return (
        bool(_CHECKSUMMED.match(head))
        and footer.created_by.startswith("parquet-cpp-arrow")
        and list(footer.metadata or ()) == [b"ARROW:schema"]
        and (len(digits) == 6 or "prediction" in names or names[-2:] == ["y", "label"])
    )
