"""The questions that one listing asks of a file system.

A store is asked each question once, and many at a time, since each takes a round trip.
"""

import posixpath
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent import futures
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias, TypeVar

from fsspec import AbstractFileSystem

from dlinear.runtime.storage import PARALLEL_REQUESTS, is_local, is_transient, retried

T = TypeVar("T")
# What fsspec tells of a file or folder, and that of several by their paths.
Details: TypeAlias = dict[str, Any]
Entries: TypeAlias = dict[str, Details]
Question: TypeAlias = Callable[[AbstractFileSystem, str], T]


class Lookups:
    """Asks questions of a file system, and remembers a store's answers.

    is_store: false for a disk, and for a web server, whose folders are only pages of links.
    """

    def __init__(self, filesystem: AbstractFileSystem, path: str) -> None:
        self.filesystem = filesystem
        self.is_store = not is_local(filesystem) and "://" not in path
        self._pool = futures.ThreadPoolExecutor(PARALLEL_REQUESTS)
        self._answers: dict[tuple[Question, str], futures.Future] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, question: Question, paths: Iterable[str]) -> None:
        """Ask a store in the background. If that fails, the error is raised by `ask`."""
        for path in paths if self.is_store else ():
            with self._lock:
                if (question, path) not in self._answers:
                    answer = self._pool.submit(retried, question, self.filesystem, path)
                    self._answers[question, path] = answer

    def ask(self, question: Question[T], path: str) -> T:
        if not self.is_store:
            return retried(question, self.filesystem, path)
        self.start(question, [path])
        return self._answers[question, path].result()

    def file_at(self, path: str) -> Details | None:
        """The details of the file, if the path is one."""
        if (is_absent, path) in self._answers:
            if self.ask(is_absent, path):
                return None
            # A client that has listed a folder overlooks an object of the same name.
            futures.wait([self._answers[is_folder, path]])
            self.filesystem.invalidate_cache(path)
        return self.ask(_file_details, path)

    def expect_folder(self, path: str) -> None:
        """Start finding out whether the path is a file or a folder. A store's `info` would take two
        round trips for that, and this takes one.
        """
        self.start(is_absent, [path])
        self.start(is_folder, [path])

    def folders_among(self, paths: Sequence[str]) -> list[str]:
        """The paths that are folders. One that its parent's listing lacks costs no request."""
        unknown = [path for path in paths if not self._is_known_absent(path)]
        self.start(is_folder, unknown)
        return [path for path in unknown if self.ask(is_folder, path)]

    def names_in(self, folders: Collection[str]) -> list[str]:
        """The whole paths of the folders' entries. A disk lists them sooner without details."""
        self.start(entries, folders)
        if self.is_store:
            return [name for folder in folders for name in self.ask(entries, folder)]
        list_names = partial(retried, self.filesystem.ls, detail=False)
        return [name for folder in folders for name in list_names(folder)]

    def _is_known_absent(self, path: str) -> bool:
        parent = posixpath.dirname(path)
        is_listed = (entries, parent) in self._answers
        return is_listed and self.ask(entries, parent).keys().isdisjoint([path, f"{path}/"])


def is_folder(filesystem: AbstractFileSystem, path: str) -> bool:
    return filesystem.isdir(path)


def is_absent(filesystem: AbstractFileSystem, path: str) -> bool:
    """Whether the store says that it has no such object, or denies access to it."""
    try:
        filesystem.cat_file(path, start=0, end=1)
    except Exception as error:
        if is_transient(error):
            raise
        return isinstance(error, FileNotFoundError | PermissionError)
    return False


def entries(filesystem: AbstractFileSystem, folder: str) -> Entries:
    """The details of what the folder holds directly, by path."""
    with suppress(FileNotFoundError):
        return {entry["name"]: entry for entry in filesystem.ls(folder, detail=True)}
    return {}


def tree(filesystem: AbstractFileSystem, folder: str) -> Entries:
    """The details of the files at any depth below the folder, by path."""
    return filesystem.find(folder, detail=True, **strictly(filesystem))


def strictly(filesystem: AbstractFileSystem) -> dict[str, Any]:
    """Options that make `find` raise an error for a folder that cannot be listed.

    fsspec's default skips such a folder, and so loses its rows. Object stores have a `find` of
    their own, which raises already and takes no such option.
    """
    walks = getattr(filesystem.find, "__func__", None) is AbstractFileSystem.find
    return {"on_error": _raise_unless_absent} if walks else {}


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _file_details(filesystem: AbstractFileSystem, path: str) -> Details | None:
    try:
        details = filesystem.info(path)
    except Exception as error:
        if is_transient(error):
            raise
        return None  # one may be allowed to read below a name, but not the name itself
    return details if details.get("type") == "file" else None
