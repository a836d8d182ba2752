"""Requests to a store: for a range of a file that is still as it was listed, or to write one."""

import io
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.fetch_cache import Scratch
from dlinear.runtime.storage import StorageError, explained, is_local, retried
from dlinear.sources.files.listing import File, stamp_of
from dlinear.sources.stores import s3

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import S3Store

T = TypeVar("T")

# After obstore has failed where fsspec did not, it is not tried again for this many seconds.
_PAUSE_SECONDS = 60
# These file systems cannot serve requests in parallel: they have one connection or one position in
# an archive, or write a cache file that a second request would read unfinished.
_ONE_AT_A_TIME = {
    *("ftp", "sftp", "ssh", "tar", "libarchive"),
    *("blockcache", "cached", "filecache", "simplecache"),
}


class Fetched(NamedTuple):
    """is_checked: whether the request itself showed that the file is unchanged."""

    content: memoryview
    is_checked: bool


class Client:
    """Fetches by obstore where it can, which is quicker. Anything else, and anything that obstore
    fails to fetch, goes through fsspec, whose errors are the ones that users see.
    """

    def __init__(self, filesystem: AbstractFileSystem) -> None:
        self._filesystem = filesystem
        self._buckets: dict[str, S3Store | None] = {}
        self._paused_until: dict[str, float] = {}
        self._opening = threading.Lock()
        protocol = type(filesystem).protocol
        protocols = [protocol] if isinstance(protocol, str) else protocol
        self._fsspec_lock = (
            nullcontext() if _ONE_AT_A_TIME.isdisjoint(protocols) else threading.Lock()
        )

    def get(self, file: File, start: int, stop: int, scratch: Scratch | None) -> Fetched:
        """A range from the scratch disk if it is there, and otherwise from the store."""
        if scratch and (kept := scratch.read(file, start, stop)):
            return Fetched(kept, is_checked=False)
        found = self._get_by_obstore(file, start, stop) or self._get_by_fsspec(file, start, stop)
        if scratch:
            scratch.write(file, start, found.content)
        return found

    @contextmanager
    def creating(self, path: str) -> Iterator[io.IOBase]:
        """Open a file for writing. The caller retries: after obstore fails, fsspec is used."""
        if bucket := self._bucket_of(path):
            upload = s3.Upload(bucket, path.partition("/")[2], partial(self._pause_obstore, path))
            yield upload
            upload.finish()
            self._filesystem.invalidate_cache(path)
        else:
            with self._filesystem.open(path, "wb") as file:
                yield file

    def require_unchanged(self, file: File) -> None:
        if not (file.is_logged or (file.etag and self._get_by_obstore(file, 0, 1))):
            with self._fsspec_lock:
                require_unchanged(self._filesystem, file)

    def _get_by_obstore(self, file: File, start: int, stop: int) -> Fetched | None:
        if not (bucket := self._bucket_of(file.path)):
            return None
        options: GetOptions = {"range": (start, stop)}
        if file.etag:
            options["if_match"] = file.etag
        # obstore's errors quote the request. If the cause is real, fsspec will report it.
        with suppress(Exception):
            reply = bucket.get(file.path.partition("/")[2], options=options)
            etag = reply.meta["e_tag"] or ""
            is_same = not file.etag or etag.strip('"') == file.etag.strip('"')
            if is_same and reply.meta["size"] == file.n_bytes:
                return Fetched(memoryview(reply.bytes()), is_checked=bool(file.etag))
        return None

    def _get_by_fsspec(self, file: File, start: int, stop: int) -> Fetched:
        filesystem = self._filesystem
        # fsspec's default `cat_file` opens the file, which would read on past the range.
        is_default = getattr(filesystem.cat_file, "__func__", None) is AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if is_default else {}
        read = partial(filesystem.cat_file, start=start, end=stop, **options)
        with self._fsspec_lock:
            try:
                content = _ask(filesystem, file, read)
            except StorageError:
                require_unchanged(filesystem, file)  # a shorter file has no such range
                raise
        if len(content) == file.n_bytes:  # a web server may ignore the range
            content = content[start:stop]
        if len(content) != stop - start:
            raise _changed(file)
        if self._bucket_of(file.path):
            require_unchanged(filesystem, file)
            self._pause_obstore(file.path)
        return Fetched(memoryview(content), is_checked=False)

    def _pause_obstore(self, path: str) -> None:
        """Use only fsspec for the path's bucket for a while."""
        self._paused_until[path.partition("/")[0]] = time.monotonic() + _PAUSE_SECONDS

    def _bucket_of(self, path: str) -> "S3Store | None":
        """The obstore store for the path's bucket, or None if fsspec is to be used."""
        name = path.partition("/")[0]
        with self._opening:
            if name not in self._buckets:
                self._buckets[name] = None
                with suppress(Exception):
                    self._buckets[name] = s3.open_bucket(self._filesystem, name)
        return self._buckets[name] if self._paused_until.get(name, 0) < time.monotonic() else None


@lru_cache(maxsize=16)
def client_of(filesystem: AbstractFileSystem) -> Client:
    """The file system's client, which is cached so that its connections are reused."""
    return Client(filesystem)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=client_of.cache_clear)
    os.register_at_fork(after_in_child=s3.after_fork)


def require_unchanged(filesystem: AbstractFileSystem, file: File) -> None:
    """Raise unless the file still has the stamp that it was listed with.

    The files that a table's log lists never change, so they are not checked.
    """
    if file.is_logged:
        return
    filesystem.invalidate_cache(file.path)
    if stamp_of(_ask(filesystem, file, filesystem.info)) != file.stamp:
        raise _changed(file)


def unreadable(file: File, error: FileNotFoundError | PermissionError) -> DataError:
    cause = "it is not there" if isinstance(error, FileNotFoundError) else "access is denied"
    if file.is_logged and isinstance(error, FileNotFoundError):
        cause += ". If this version of the table has been vacuumed or expired, take a later one"
    return DataError(
        f"Cannot read {file.name}: {cause}. Every worker needs the data at this same path, for as "
        "long as the work runs."
    )


def _ask(filesystem: AbstractFileSystem, file: File, request: Callable[[str], T]) -> T:
    try:
        return retried(request, file.path)
    except FileNotFoundError as error:
        raise unreadable(file, error) from None
    except Exception as error:  # each store's client has exceptions of its own
        if isinstance(error, PermissionError) and is_local(filesystem):
            raise unreadable(file, error) from None
        raise explained(error, file.name, "read", filesystem.storage_options) from None


def _changed(file: File) -> DataError:
    return DataError(
        f"{file.name} changed after it was first read. Let its writer finish, then start again "
        "from the path."
    )
