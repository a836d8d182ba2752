"""Reading and writing through fsspec: atomically, and without leaking credentials."""

import errno
import os
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dlinear.errors import ClusterError, DataError

Path: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

UNFINISHED = "_UNFINISHED"

_SECRET_NAME = re.compile("auth|connection_string|credential|key|passw|secret|token", re.IGNORECASE)
_OUT_OF_ROOM = (errno.EDQUOT, errno.EFBIG, errno.ENOSPC)


def locate(url: Path, options: StorageOptions = None) -> tuple[AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(os.fspath(url), **(options or {}))
    except (ImportError, TypeError, ValueError) as error:
        lacks_s3 = isinstance(error, ImportError) and str(url).startswith("s3")
        extra = ' Install "dlinear[s3]".' if lacks_s3 else ""
        cause = redact(str(error), options)
        raise DataError(f"Cannot open {redact(url)}: {cause}.{extra}") from None


def redact(text: Path, options: StorageOptions = None) -> str:
    """The text, without the passwords and signatures of its URLs, or the secrets in `options`."""
    text = re.sub(r"://[^\s/:@]*:[^\s@]*@", "://", os.fspath(text))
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


@contextmanager
def reaching(url: Path, action: str, options: StorageOptions = None) -> Iterator[None]:
    """Turn whatever a file system raises into a short OSError that quotes no credentials."""
    try:
        yield
    except DataError as error:
        raise DataError(redact(str(error), options)) from None
    except ClusterError:
        raise
    except Exception as error:  # each store's client has exceptions of its own
        cause = redact(getattr(error, "strerror", None) or str(error), options).rstrip(".")
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "a file is in the way"
        advice = "Check the path, and the credentials or permissions."
        if getattr(error, "errno", None) in _OUT_OF_ROOM:
            advice = "Make room there, or choose another place."
        raise OSError(f"Cannot {action} {redact(url)}: {cause}. {advice}") from None


def is_local(filesystem: AbstractFileSystem) -> bool:
    return isinstance(filesystem, LocalFileSystem)


def refuse_existing(url: Path, options: StorageOptions = None) -> None:
    filesystem, path = locate(url, options)
    filesystem.invalidate_cache()
    if filesystem.isfile(path) or (filesystem.isdir(path) and filesystem.ls(path)):
        raise FileExistsError(
            f"{redact(url)} already exists. Choose another name, or replace it with "
            "--overwrite (overwrite=True)."
        )


def write_atomically(url: Path, content: bytes, options: StorageOptions = None) -> None:
    """Readers see the old content or the new, never a part."""
    filesystem, path = locate(url, options)
    with reaching(url, "write", options):
        if is_local(filesystem):
            _replace_local(path, content)
        else:
            # An object appears only once it is whole.
            filesystem.pipe_file(path, content)


def write_if_absent(url: Path, content: bytes, options: StorageOptions = None) -> bool:
    """Whether this call made the file. Of several that race, only one does."""
    filesystem, path = locate(url, options)
    with reaching(url, "write", options):
        if is_local(filesystem):
            os.makedirs(posixpath.dirname(path), exist_ok=True)
        filesystem.invalidate_cache()
        # Some object stores ignore the condition on the write. These reads narrow the gap.
        if filesystem.exists(path):
            return False
        try:
            _create(filesystem, path, content)
        except FileExistsError:
            return False
        return filesystem.cat_file(path) == content


def _create(filesystem: AbstractFileSystem, path: str, content: bytes) -> None:
    if not is_local(filesystem):
        filesystem.pipe_file(path, content, mode="create")
        return
    # fsspec's own "create" looks first and then writes, which is a race on a disk.
    open(path, "xb").close()
    try:
        _replace_local(path, content)
    except BaseException:
        os.remove(path)
        raise


def _replace_local(path: str, content: bytes) -> None:
    os.makedirs(posixpath.dirname(path), exist_ok=True)
    draft = _draft_beside(path)
    try:
        with open(draft, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


@contextmanager
def staged_folder(
    url: Path, overwrite: bool, options: StorageOptions = None
) -> Iterator[tuple[AbstractFileSystem, str]]:
    """A hidden folder to write in, which becomes `url` only if the block succeeds."""
    filesystem, path = locate(url, options)
    path = path.rstrip("/")
    if not overwrite:
        refuse_existing(url, options)
    _refuse_foreign_files(filesystem, path)
    draft = _draft_beside(path)
    if is_local(filesystem):
        with reaching(url, "write"):
            os.makedirs(draft)
    try:
        yield filesystem, draft
        filesystem.invalidate_cache()
        if filesystem.exists(path):
            filesystem.rm(path, recursive=True)
        _move_folder(filesystem, draft, path)
    finally:
        # After a failure, tasks that are still running may race with this; the draft is hidden.
        with suppress(OSError):
            filesystem.rm(draft, recursive=True)


def _refuse_foreign_files(filesystem: AbstractFileSystem, folder: str) -> None:
    """Replacing output must never delete what dlinear could not have written."""
    for name in filesystem.find(folder) if filesystem.exists(folder) else ():
        inside = name.removeprefix(f"{folder}/")
        if not re.fullmatch(rf"part-\d+\.parquet|_truth\.json|{UNFINISHED}", inside):
            raise FileExistsError(
                f"{redact(folder)} holds {inside!r}, which dlinear did not write, so it will not "
                "be replaced. Choose another folder, or remove this one yourself."
            )


def _move_folder(filesystem: AbstractFileSystem, draft: str, path: str) -> None:
    if is_local(filesystem):
        os.rename(draft, path)
        return
    # Object stores move one file at a time. The marker shows a move that was cut short.
    filesystem.pipe_file(f"{path}/{UNFINISHED}", b"")
    names = filesystem.find(draft)
    filesystem.copy(names, [path + name.removeprefix(draft) for name in names])
    filesystem.rm_file(f"{path}/{UNFINISHED}")


def _draft_beside(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}.{uuid.uuid4().hex[:12]}.draft")
