"""Reaching files through fsspec: with retries, and without leaking credentials.

fsspec's `rm`, `cat`, `copy`, `mv` and `put` expand globs, so that `run[1]` would mean `run1`. Use
the calls that take one literal path: `rm_file`, `cat_file`, `cp_file`, `put_file` and `find`.
"""

import errno
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dlinear.errors import ClusterError, DataError
from dlinear.runtime.dask_internals import guard_profiler
from dlinear.runtime.settings import timeout

T = TypeVar("T")
F = TypeVar("F")
Path: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

# A folder that holds this file is being replaced, or was when its writer died.
UNFINISHED = "_UNFINISHED"

_SECRET_NAME = re.compile("auth|connection_string|credential|key|passw|secret|token", re.IGNORECASE)
_OUT_OF_ROOM = (errno.EDQUOT, errno.EFBIG, errno.ENOSPC)
# s3fs turns HTTP 500 and 503 into EIO, EREMOTEIO or EBUSY.
_TRANSIENT = ("EAGAIN", "EBUSY", "EHOSTUNREACH", "EIO", "ENETUNREACH", "EREMOTEIO", "ESTALE")
# These packages raise errors that are no OSError, as for a reset or for missing credentials.
_STORE_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs")
# Clients that give no HTTP status word it in their messages: gcsfs, Arrow and object_store.
_REFUSALS = {
    403: re.compile(r"^Forbidden|40[13] (Forbidden|Unauthorized)|ACCESS_DENIED"),
    301: re.compile(r"301 Moved|PermanentRedirect|HTTP status 301|redirect without LOCATION"),
}
_RETRY_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
# What stores call a file's revision, the strongest first: a digest of the content, then a time.
_REVISION_KEYS = (
    *("ETag", "etag", "generation", "Content-MD5", "Digest", "blob_id", "sha", "CRC"),
    *("mtime", "LastModified", "last_modified", "Last-Modified", "modificationTime", "modified"),
    *("modify", "created"),
)
# Bounds the requests that one process has open to a store.
PARALLEL_REQUESTS = 32


class StorageError(OSError):
    """A disk or a store failed. The message has the path, the cause and the remedy."""


def locate(url: Path, options: StorageOptions = None) -> tuple[AbstractFileSystem, str]:
    try:
        filesystem, path = fsspec.url_to_fs(os.fspath(url), **(options or {}))
    except (ImportError, TypeError, ValueError) as error:
        lacks_s3 = isinstance(error, ImportError) and str(url).startswith("s3")
        extra = ' Install "dlinear[s3]".' if lacks_s3 else ""
        cause = redact(str(error), options)
        raise DataError(f"Cannot open {redact(url)}: {cause}.{extra}") from None
    if not is_local(filesystem):
        guard_profiler()  # a store is asked from many threads
    return filesystem, path


def redact(text: Path, options: StorageOptions = None) -> str:
    """The text, without the passwords and signatures of its URLs, or the secrets in `options`."""
    # A user's name and a password may both hold "@". The host follows the last one.
    text = re.sub(r"://[^\s/:]*:[^\s@]*@([^\s/]*@)?", "://", os.fspath(text))
    text = re.sub(r"(://[^\s?]*)\?[^\s=]*=[^\s'\"]*", r"\1", text)
    for secret in sorted(_secrets(options or {}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif value and isinstance(value, str) and _SECRET_NAME.search(name):
            yield value


def is_local(filesystem: AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def is_storage_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _STORE_CLIENTS


def is_transient(error: Exception) -> bool:
    """Whether the same request might succeed a moment later."""
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if _refusal(error):
        return False
    if isinstance(error, OSError):
        is_bare = type(error) is OSError and error.errno is None
        return is_bare or errno.errorcode.get(error.errno or 0) in _TRANSIENT
    status = getattr(error, "status", None)  # of an HTTP reply
    if isinstance(status, int) and 400 <= status < 500:
        return status in (408, 429)
    return is_storage_error(error) and not re.search("Credential|Param", type(error).__name__)


def _refusal(error: BaseException) -> int | None:
    """403 if a store denies access, and 301 if it says that the bucket is elsewhere."""
    if not is_storage_error(error):
        return None
    for each in (error, error.__cause__):
        reply = getattr(each, "response", None)  # botocore's, which s3fs gives as the cause
        facts = reply.get("ResponseMetadata", {}) if isinstance(reply, dict) else {}
        status = facts.get("HTTPStatusCode") or getattr(each, "status", None)
        if (status := status or getattr(each, "status_code", None)) in (301, 401, 403):
            return 301 if status == 301 else 403
    return next((status for status, text in _REFUSALS.items() if text.search(str(error))), None)


def retried(call: Callable[..., T], *args: Any, **options: Any) -> T:
    """The call's result. After a transient error it is made again, with growing pauses."""
    started = time.monotonic()
    for pause in _RETRY_PAUSES:
        try:
            return call(*args, **options)
        except Exception as error:
            # A store's own client may have spent long on retries already.
            if not is_transient(error) or time.monotonic() - started > timeout("store"):
                raise
        time.sleep(pause)
    return call(*args, **options)


def explained(error: Exception, url: Path, action: str, options: StorageOptions = None) -> OSError:
    """What a file system raised, as a short error that quotes no credentials."""
    if isinstance(error, StorageError):
        return error
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    cause = redact(cause, options).rstrip(".")
    advice = "Check the path, and the credentials or permissions."
    if isinstance(error, FileExistsError | NotADirectoryError):
        cause = "a file is in the way"
    elif getattr(error, "errno", None) in _OUT_OF_ROOM:
        advice = "Make room there, or choose another place."
    elif (refusal := _refusal(error)) == 301:
        cause = "the store says that the bucket is in another region"
        advice = "Give its region or endpoint in `storage_options`."
    elif refusal:
        cause = f"the store denies access ({cause})"
    elif is_transient(error):
        cause = f"the store keeps failing ({cause})"
        advice = "Check that it can be reached, and try again later."
    return StorageError(f"Cannot {action} {redact(url)}: {cause}. {advice}")


@contextmanager
def reaching(url: Path, action: str, options: StorageOptions = None) -> Iterator[None]:
    """Around calls to a file system: whatever they raise is `explained`."""
    try:
        yield
    except DataError as error:
        raise DataError(redact(str(error), options)) from None
    except ClusterError:
        raise
    except Exception as error:  # each store's client has exceptions of its own
        raise explained(error, url, action, options) from None


@contextmanager
def filling(url: Path) -> Iterator[None]:
    """Around work that reads as well as writes: a full disk is `explained`, and nothing else."""
    try:
        yield
    except OSError as error:
        if error.errno in _OUT_OF_ROOM:
            raise explained(error, url, "write to") from None
        raise


class RemoteFile(io.RawIOBase):
    """A stored object, open for reading without a cache. Each request is retried."""

    def __init__(self, filesystem: AbstractFileSystem, path: str, name: str) -> None:
        self._name, self._options = name, filesystem.storage_options
        self._file = self._request(filesystem.open, path, cache_type="none")

    def read(self, size: int = -1) -> bytes:
        return self._request(self._read_at, self.tell(), size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if hasattr(self, "_file"):  # opening may have failed
            self._file.close()
        super().close()

    def _read_at(self, position: int, size: int) -> bytes:
        self._file.seek(position)
        return self._file.read(size)

    def _request(self, call: Callable[..., T], *args: Any, **options: Any) -> T:
        try:
            return retried(call, *args, **options)
        except (FileNotFoundError, PermissionError):
            raise  # callers have their own words for these
        except Exception as error:
            raise explained(error, self._name, "read", self._options) from None


def entries_in(filesystem: AbstractFileSystem, folder: str) -> dict[str, dict[str, Any]]:
    """The details of what the folder holds right now, by name. Nothing, if it is no folder."""
    listed = _if_there(filesystem, lambda: filesystem.ls(folder, detail=True)) or []
    named = {entry["name"].rstrip("/"): entry for entry in listed}
    prefix = folder.rstrip("/") + "/"
    return {path.removeprefix(prefix): named[path] for path in named if path.startswith(prefix)}


def names_in(filesystem: AbstractFileSystem, folder: str) -> list[str]:
    """The names of `entries_in`. A disk gives them much sooner without their details."""
    if not is_local(filesystem):
        return list(entries_in(filesystem, folder))
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def details_of(filesystem: AbstractFileSystem, path: str) -> dict[str, Any] | None:
    """None if nothing is there. fsspec's `exists` and `isfile` say that after any error, too."""
    return _if_there(filesystem, lambda: filesystem.info(path))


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


def content_of(filesystem: AbstractFileSystem, path: str, most: int | None = None) -> bytes | None:
    """A small file, or its first bytes, in one request. None if it is not there."""

    def read() -> bytes:
        try:
            return filesystem.cat_file(path, start=0, end=most)  # without a range, s3fs asks twice
        except (FileNotFoundError, PermissionError):
            raise
        except Exception:  # an empty object has no range, and each client says so in its own way
            return filesystem.cat_file(path)[:most]

    return _if_there(filesystem, read)


def _if_there(filesystem: AbstractFileSystem, call: Callable[[], T]) -> T | None:
    """The call's result, which no cached listing answers. None if its path is not there."""
    filesystem.invalidate_cache()
    with suppress(FileNotFoundError, NotADirectoryError):
        return retried(call)
    return None


def at_once(filesystem: AbstractFileSystem, *calls: Callable[[], Any]) -> list[Any]:
    """The results of independent calls, which overlap on a store. Errors come in their order."""
    if is_local(filesystem):
        return [call() for call in calls]
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(lambda call: call(), calls))


def for_each(call: Callable[[F], T], files: Iterable[F]) -> list[T]:
    """One request for each file: many at a time, and each retried."""
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(lambda file: retried(call, file), files))


def remove(filesystem: AbstractFileSystem, *paths: str) -> None:
    """Remove these files, if they are there."""

    def remove_one(path: str) -> None:
        with suppress(FileNotFoundError):
            filesystem.rm_file(path)

    for_each(remove_one, paths)


def remove_tree(filesystem: AbstractFileSystem, path: str) -> None:
    """Remove a file, or a folder with all that it holds. Links are not followed."""
    if not is_local(filesystem):
        filesystem.invalidate_cache()
        remove(filesystem, *(found := retried(filesystem.find, path)))
        filesystem.invalidate_cache()
        if found and (left := retried(filesystem.find, path)):
            raise PermissionError(f"the store did not delete {left[0]}")
    elif os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        with suppress(FileNotFoundError):
            os.remove(path)
