"""Drafts: hidden files and folders whose names tell which process is writing them.

A process that is killed cannot clean up. The next one sees from the name that the owner is gone.
"""

import atexit
import hashlib
import os
import posixpath
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil  # type: ignore[import-untyped]
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dlinear.runtime.storage import is_local, is_storage_error, names_in, remove_tree

# .OUTPUT.MACHINE-PROCESS-RANDOM.draft
_DRAFT = re.compile(r"\.(?P<of>.*)\.(?P<host>\w{8})-(?P<pid>\d+)-[0-9a-f]{12}\.draft")
# Keeps a draft's name within the 255 bytes that disks allow, at four bytes a character.
_MAX_STEM = 50
_SCRATCH = "dlinear-scratch"

_in_use: set[str] = set()


@contextmanager
def draft_in(filesystem: AbstractFileSystem, folder: str, output: str) -> Iterator[str]:
    """An unused path for a draft of the named output. What is left there afterwards is removed."""
    name = _new_name(output)
    path = posixpath.join(folder, name)
    _in_use.add(name)
    try:
        yield path
    except BaseException:
        # Tasks that are still running may race with this. The next run removes what they leave.
        with suppress(Exception):
            remove_tree(filesystem, path)
        raise
    else:
        remove_tree(filesystem, path)
    finally:
        _in_use.discard(name)


def scratch_folder() -> str:
    """A private temporary folder that lasts as long as this process."""
    remove_abandoned(LocalFileSystem(), tempfile.gettempdir(), _SCRATCH)
    name = _new_name(_SCRATCH)
    _in_use.add(name)
    path = os.path.join(tempfile.gettempdir(), name)
    os.mkdir(path, 0o700)
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return path


def is_draft(name: str) -> bool:
    return bool(_DRAFT.fullmatch(name))


def is_in_use(name: str) -> bool | None:
    """Whether the draft's process is still at work. None if it belongs to another machine."""
    match = _DRAFT.fullmatch(name)
    if not match or match["host"] != _digest(socket.gethostname()):
        return None
    if int(match["pid"]) == os.getpid():
        return name in _in_use
    try:
        return psutil.Process(int(match["pid"])).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def remove_abandoned(
    filesystem: AbstractFileSystem, folder: str, output: str, *, from_anywhere: bool = False
) -> None:
    """Remove the drafts of this output whose process is gone, as far as permissions allow.

    from_anywhere: those of other machines too. If one is still being written, its run will fail.
    """
    try:
        for name in names_in(filesystem, folder):
            match = _DRAFT.fullmatch(name)
            if not match or match["of"] != _stem(output):
                continue
            if (in_use := is_in_use(name)) is False or (in_use is None and from_anywhere):
                _discard(filesystem, folder, name, output)
    except Exception as error:
        if not is_storage_error(error):
            raise


def _discard(filesystem: AbstractFileSystem, folder: str, name: str, output: str) -> None:
    with suppress(OSError):
        if not is_local(filesystem):
            remove_tree(filesystem, posixpath.join(folder, name))
            return
        # Renaming is atomic, so an owner that is still alive cannot publish a half-deleted draft.
        with draft_in(filesystem, folder, output) as taken:
            os.rename(posixpath.join(folder, name), taken)


def _new_name(output: str) -> str:
    host = _digest(socket.gethostname())
    return f".{_stem(output)}.{host}-{os.getpid()}-{uuid.uuid4().hex[:12]}.draft"


def _stem(output: str) -> str:
    """A long name is cut short, and a digest then tells it from others that begin alike."""
    return output if len(output) <= _MAX_STEM else output[:_MAX_STEM] + _digest(output)


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
