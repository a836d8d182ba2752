"""Requests to a store: for a range of a file that is still as it was listed, or to write a file.

On S3, obstore makes them if it can. s3fs does its work in Python, on one event loop that waits for
the GIL, and obstore needs neither. It is given the endpoint and the credentials that s3fs has
found, so there is no second way to find them.
"""

import io
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from fsspec import AbstractFileSystem
from fsspec.asyn import sync

from dlinear.errors import DataError
from dlinear.runtime.range_cache import RangeCache
from dlinear.runtime.settings import timeout
from dlinear.runtime.storage import StorageError, explained, is_local, retried
from dlinear.sources.files.listing import File, stamp_of

if TYPE_CHECKING:
    from obstore import GetOptions
    from obstore.store import ClientConfig, RetryConfig, S3Config, S3Store

T = TypeVar("T")

# After obstore has failed where fsspec did not, it is not tried again for this many seconds.
_PAUSE_SECONDS = 60
# These file systems cannot serve requests in parallel: they have one connection or one position in
# an archive, or write a cache file that a second request would read unfinished.
_ONE_AT_A_TIME = {
    *("ftp", "sftp", "ssh", "tar", "libarchive"),
    *("blockcache", "cached", "filecache", "simplecache"),
}

_CREDENTIALS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
}
# The options of s3fs that obstore honours, or that do not bear on reading a range. With any other,
# such as a proxy or a customer's encryption key, s3fs makes the requests itself.
_S3_OPTIONS = {
    *(*_CREDENTIALS, *_CREDENTIALS.values(), "username", "password", "anon", "profile", "session"),
    *("endpoint_url", "use_ssl", "region_name", "cache_regions", "requester_pays"),
    *("client_kwargs", "config_kwargs", "connect_timeout", "read_timeout", "retries"),
    *("default_block_size", "default_cache_type", "default_fill_cache", "max_concurrency"),
    *("max_pool_connections", "use_listings_cache", "listings_expiry_time", "max_paths"),
}
_S3_VALUES: dict[str, tuple[object, ...]] = {
    "verify": (True, False),
    "signature_version": ("s3v4",),
    "s3": ({"addressing_style": "path"},),
}
_AMAZON = re.compile(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com")
# The lifetime that obstore is told. It asks again five minutes before that ends, which is in time,
# since botocore renews credentials 15 minutes before they really expire.
_CREDENTIALS_LIFETIME = timedelta(minutes=10)
_RETRIES: "RetryConfig" = {
    "max_retries": 4,
    "backoff": {
        "init_backoff": timedelta(seconds=0.03),
        "max_backoff": timedelta(seconds=2),
        "base": 3,
    },
}
# S3 takes parts from 5 MB, and 10,000 of them.
_PART_BYTES, _PARTS_IN_FLIGHT = 2**23, 6

_is_forked = False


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

    def get(self, file: File, start: int, stop: int, scratch: RangeCache | None) -> Fetched:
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
            upload = _Upload(bucket, path.partition("/")[2], partial(self._pause_obstore, path))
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
                    self._buckets[name] = open_bucket(self._filesystem, name)
        return self._buckets[name] if self._paused_until.get(name, 0) < time.monotonic() else None


@lru_cache(maxsize=16)
def client_of(filesystem: AbstractFileSystem) -> Client:
    """The file system's client, which is cached so that its connections are reused."""
    return Client(filesystem)


def _after_fork() -> None:
    """Stop using obstore in a forked process, which lacks its threads and would wait for ever."""
    global _is_forked
    _is_forked = "obstore" in sys.modules
    client_of.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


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


def open_bucket(filesystem: AbstractFileSystem, bucket: str) -> "S3Store | None":
    """An obstore store for the bucket, or None if it would not behave as the file system does."""
    # A subclass may sign or send its requests in a way of its own.
    kind = type(filesystem)
    if (kind.__module__, kind.__name__) != ("s3fs.core", "S3FileSystem"):
        return None
    options = {**filesystem.storage_options, **filesystem.config_kwargs, **filesystem.client_kwargs}
    is_honoured = all(
        name in _S3_OPTIONS or value in _S3_VALUES.get(name, ()) or value is None
        for name, value in options.items()
    )
    if _is_forked or not (is_honoured and find_spec("obstore")):
        return None
    from obstore.store import S3Store

    endpoint, region = _location(filesystem, bucket)
    config: S3Config = {
        "endpoint": endpoint,
        "aws_endpoint_url_s3": endpoint,  # which the environment's would otherwise override
        "region": region,
        "virtual_hosted_style_request": False,
        "skip_signature": bool(filesystem.anon),
        "request_payer": bool(options.get("requester_pays")),
    }
    read_timeout = timedelta(seconds=timeout("store"))
    client: ClientConfig = {
        "allow_http": endpoint.startswith("http:"),
        "allow_invalid_certificates": options.get("verify") is False,
        "read_timeout": read_timeout,
        "timeout": 20 * read_timeout,  # on a slow line, all the requests in flight share it
    }
    return S3Store(
        bucket,
        config=config,
        client_options=client,
        retry_config=_RETRIES | {"retry_timeout": read_timeout},
        credential_provider=partial(_credentials, filesystem, options),
    )


def _location(filesystem: AbstractFileSystem, bucket: str) -> tuple[str, str]:
    """The endpoint and the region. At Amazon's own, a bucket may be in any region."""
    settings = filesystem.s3.meta
    if not _AMAZON.fullmatch(settings.endpoint_url):
        return settings.endpoint_url, settings.region_name or "us-east-1"
    try:
        reply = filesystem.call_s3("head_bucket", Bucket=bucket)
    except PermissionError as error:  # a refusal names the region too
        reply = getattr(error.__cause__, "response", {})
    region = reply["ResponseMetadata"]["HTTPHeaders"]["x-amz-bucket-region"]
    return f"https://s3.{region}.amazonaws.com", region


def _credentials(filesystem: AbstractFileSystem, options: Mapping[str, Any]) -> Any:
    given = [getattr(filesystem, own) or options.get(name) for own, name in _CREDENTIALS.items()]
    key, secret, token = (
        given if given[0] else sync(filesystem.loop, _of_session, filesystem.session)
    )
    return {
        "access_key_id": key,
        "secret_access_key": secret,
        "token": token,
        "expires_at": datetime.now(UTC) + _CREDENTIALS_LIFETIME,
    }


async def _of_session(session: Any) -> tuple[str, str, str | None]:
    found = await (await session.get_credentials()).get_frozen_credentials()
    return found.access_key, found.secret_key, found.token


class _Upload(io.RawIOBase):
    """obstore's writer, as a file that Arrow takes. Each part is uploaded while the next ones are
    being made.
    """

    def __init__(self, bucket: "S3Store", key: str, on_failure: Callable[[], None]) -> None:
        from obstore import open_writer

        self._on_failure = on_failure
        self._writer = self._request(
            open_writer, bucket, key, buffer_size=_PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
        )

    def write(self, content: Any) -> int:
        return self._request(self._writer.write, bytes(content))

    def finish(self) -> None:
        self._request(self._writer.close)

    def writable(self) -> bool:
        return True

    def _request(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """obstore's errors quote the request, so they are not for users."""
        try:
            return call(*arguments, **options)
        except Exception:
            self._on_failure()
            raise ConnectionError("an upload failed") from None
