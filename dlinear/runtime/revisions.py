"""The best evidence that a store gives of a file being the one that was there before."""

import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import is_local

# What fsspec's stores call it, the strongest first: a tag or digest of the content, then a time.
_REVISION_KEYS = (
    *("ETag", "etag", "generation", "Content-MD5", "Digest", "blob_id", "sha", "CRC"),
    *("mtime", "LastModified", "last_modified", "Last-Modified", "modificationTime", "modified"),
    *("modify", "created"),
)


def revision_of(filesystem: AbstractFileSystem, path: str, details: Mapping[str, Any]) -> str:
    """Text that changes whenever the file is written again. `details` are fsspec's.

    On a store that tells only sizes it is new each time, so that no file counts as unchanged.
    """
    if is_local(filesystem):
        return local_revision(path)
    return next((str(details[key]) for key in _REVISION_KEYS if details.get(key)), uuid.uuid4().hex)


def local_revision(path: str) -> str:
    """A copy can keep an earlier file's size and modification time, but not its `ctime`."""
    with suppress(OSError):  # reading the file will tell what is wrong
        status = os.stat(path)
        return f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    return ""
