"""Copying a whole file from another file system to the local disk."""

import shutil
from concurrent.futures import Executor
from functools import partial

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import RemoteFile
from dlinear.sizes import SIZES
from dlinear.sources.files.listing import File
from dlinear.sources.stores.client import Client, client_of


def download(filesystem: AbstractFileSystem, file: File, copy: str, pool: Executor) -> None:
    """pool: fetches the ranges. Each of its threads holds one in memory."""
    if not _is_object_store(filesystem):
        with RemoteFile(filesystem, file.path, file.name) as remote, open(copy, "wb") as local:
            shutil.copyfileobj(remote, local, 2 * SIZES.request_bytes)
        return
    open(copy, "wb").close()
    client, starts = client_of(filesystem), range(0, file.n_bytes, SIZES.request_bytes)
    are_checked = list(pool.map(partial(_copy_range, client, file, copy), starts))
    if not all(are_checked):
        client.require_unchanged(file)


def _is_object_store(filesystem: AbstractFileSystem) -> bool:
    """One request to a store is slow, but many can run at once. A web server may ignore ranges,
    and an archive reads from its start to reach each."""
    return bool(filesystem.async_impl) and "http" not in filesystem.protocol


def _copy_range(client: Client, file: File, copy: str, start: int) -> bool:
    """Whether the request showed that the file is unchanged."""
    fetched = client.get(file, start, min(start + SIZES.request_bytes, file.n_bytes), None)
    with open(copy, "r+b") as local:
        local.seek(start)
        local.write(fetched.content)
    return fetched.is_checked
