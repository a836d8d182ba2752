"""Writing one file. Readers see the old content or the new, never a part."""

import os
import posixpath
import re
import shutil
from contextlib import suppress
from typing import NamedTuple

from fsspec import AbstractFileSystem

from dlinear.runtime.output.drafts import draft_in, remove_abandoned
from dlinear.runtime.output.places import Output
from dlinear.runtime.storage import content_of, details_of, is_local, retried

# Bounds what is read of an existing file, to see what it is.
_HEAD_BYTES = 512


class FileKind(NamedTuple):
    """A kind of file. `start` is a pattern for the first bytes that every release has written."""

    name: str
    start: bytes


MODEL_FILE = FileKind("model", rb'\{\s*"format":\s*"dlinear-(model|groups)"')
METRICS_FILE = FileKind("file of metrics", rb'\{\s*"n_rows":\s*\d+,\s*"n_skipped":')
REPORT_FILE = FileKind(
    "report",
    rb'<!doctype html>\s<html lang="en">\s<head>\s(<meta [^>]*>\s)*'
    rb"""<meta [^>]*"default-src 'none';[^>]*>\s<title>A model of """,
)
PROFILE_FILE = FileKind("profile", REPORT_FILE.start.replace(b"A model", b"A profile"))


class FileOutput(Output[FileKind]):
    """A file that replaces only an empty one, or one of its own kind."""

    def write(self, content: bytes) -> None:
        self.check()
        with self._reaching():
            if self._is_local:
                remove_abandoned(self.filesystem, self._parent, self._stem)
            if self._overwrite:
                replace_file(self.filesystem, self.path, content)
            elif not create_file(self.filesystem, self.path, content):
                raise self._exists()

    def _check_existing(self) -> None:
        if (details := details_of(self.filesystem, self.path)) is None:
            return
        if details["type"] != "file":
            raise self._irreplaceable("is a folder or a device and not a file")
        if details["size"]:
            head = retried(self.filesystem.cat_file, self.path, start=0, end=_HEAD_BYTES)
            if not re.match(self.kind.start, head):
                raise self._irreplaceable(f"is not a {self.kind.name} that dlinear wrote")
        if not self._overwrite:
            raise self._exists()


def replace_file(filesystem: AbstractFileSystem, path: str, content: bytes) -> None:
    if not is_local(filesystem):
        retried(filesystem.pipe_file, path, content)  # an object appears only once it is whole
        return
    with draft_in(filesystem, *posixpath.split(path)) as draft:
        _write_draft(draft, path, content)
        os.replace(draft, path)


def create_file(filesystem: AbstractFileSystem, path: str, content: bytes) -> bool:
    """Whether this call made the file. Of several that race, only one does."""
    if is_local(filesystem):
        if details_of(filesystem, path):
            return False
        with draft_in(filesystem, *posixpath.split(path)) as draft:
            _write_draft(draft, path, content)
            return _rename_unless_taken(draft, path)
    if content_of(filesystem, path, 1) is not None:
        return False
    with suppress(FileExistsError):
        retried(filesystem.pipe_file, path, content, mode="create")
    # Some stores ignore the condition, and a retry may have found this call's own first try.
    return content_of(filesystem, path) == content


def copy_permissions(old: str, new: str) -> None:
    """Copy a local path's owner, group, mode and access lists, as far as the disk allows."""
    with suppress(OSError):
        status = os.stat(old)
        for owner in (-1, status.st_uid):  # only root may give a file away
            with suppress(OSError, AttributeError):
                os.chown(new, owner, status.st_gid)
        shutil.copystat(old, new)
        os.utime(new)


def _write_draft(draft: str, path: str, content: bytes) -> None:
    os.makedirs(posixpath.dirname(draft), exist_ok=True)
    with open(draft, "xb") as file:
        copy_permissions(path, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _rename_unless_taken(draft: str, path: str) -> bool:
    try:
        try:
            os.link(draft, path)  # unlike a rename, it fails if the name is taken
        except OSError:
            # On a disk without hard links, an empty file takes the name first.
            open(path, "xb").close()
            os.replace(draft, path)
    except FileExistsError:
        return False
    return True
