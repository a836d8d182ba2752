"""Reading and writing through fsspec: atomically, and without leaking credentials."""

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

from dlinear.errors import DataError

Path: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

UNFINISHED = "_UNFINISHED"


def locate(url: Path, options: StorageOptions = None) -> tuple[AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(os.fspath(url), **(options or {}))
    except (ImportError, ValueError) as error:
        extra = ' Install "dlinear[s3]".' if str(url).startswith("s3") else ""
        raise DataError(f"Cannot open {redact(url)}: {redact(str(error))}.{extra}") from None


def redact(text: Path) -> str:
    """The text, without the passwords and signatures that URLs in it may carry."""
    text = re.sub(r"://[^\s/:@]*:[^\s@]*@", "://", os.fspath(text))
    return re.sub(r"(://[^\s?]*)\?[^\s=]*=[^\s'\"]*", r"\1", text)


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
    if not is_local(filesystem):
        # An object appears only once it is whole.
        filesystem.pipe_file(path, content)
        return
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
