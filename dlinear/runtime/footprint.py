"""Telling what some work reads, and whether an output would collide with it."""

import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any, Self

import cloudpickle  # type: ignore[import-untyped]
from fsspec.core import strip_protocol
from fsspec.utils import glob_translate

from dlinear.runtime import dask_internals
from dlinear.runtime.storage import Path


@dataclass(frozen=True)
class Footprint:
    """The paths that some work reads, as their file system spells them: without a protocol.

    files: what is read now.
    searched: the folders and globs that were given, in which a later read would find new files.
    """

    files: frozenset[str] = frozenset()
    searched: frozenset[str] = frozenset()

    @classmethod
    def of_urls(cls, *urls: Path) -> Self:
        """Files, folders or globs, as a user gives them."""
        return cls(searched=frozenset(strip_protocol(os.fspath(url)) for url in urls))

    @classmethod
    def of_listing(cls, asked: Iterable[str], files: Iterable[str]) -> Self:
        """The paths that were asked for, and the files that they led to."""
        asked, files = frozenset(asked), frozenset(files)
        # A subfolder may be a link, and its target is then searched too.
        prefixes = tuple(path.rstrip("/") + "/" for path in asked - files)
        subfolders = {posixpath.dirname(file) for file in files if file.startswith(prefixes)}
        return cls(files, (asked - files) | subfolders)

    @classmethod
    def found_in(cls, values: Iterable[object]) -> "Footprint":
        """What these values read: sources, Dask collections, and whatever holds either."""
        finder = _Finder()
        for value in values:
            with suppress(Exception):  # a graph that runs on threads need not be picklable
                finder.dump(value)
        return finder.footprint | cls(frozenset(finder.files))

    def __or__(self, other: "Footprint") -> "Footprint":
        return Footprint(self.files | other.files, self.searched | other.searched)

    def lies_in(self, path: str) -> bool:
        """Whether replacing this file or folder would remove something that is read."""
        inputs = {_resolved(each) for each in self.files | self.searched}
        enclosing = {parent for each in inputs for parent in _with_parents(each)}
        return _identity(_resolved(path)) in set(map(_identity, enclosing))

    def would_find(self, path: str) -> bool:
        """Whether a later read would take a new file at this path for data."""
        below = {
            _identity(parent): PurePosixPath(spelling).relative_to(parent).parts
            for spelling in (_resolved(path), posixpath.normpath(path))
            for parent in _with_parents(spelling)
        }
        for root, pattern in (each for given in self.searched for each in _splits(given)):
            parts = below.get(_identity(_resolved(root)))
            if parts is not None and not is_hidden(parts) and _matches(pattern, parts):
                return True
        return False


def is_hidden(parts: Iterable[str]) -> bool:
    """Whether readers of a folder skip the path with these parts. `_key=value` is a hive key."""
    return any(part.startswith(".") or (part[:1] == "_" and "=" not in part) for part in parts)


def _splits(path: str) -> Iterator[tuple[str, str]]:
    """Each way to split a path into a folder and a glob, since a name may hold brackets."""
    yield path, "**"
    parts = path.rstrip("/").split("/")
    for index, part in enumerate(parts):
        if has_magic(part):
            yield "/".join(parts[:index]) or "/", "/".join(parts[index:])


def _matches(pattern: str, parts: Sequence[str]) -> bool:
    """Whether the glob matches the path or a folder above it, which is then read whole."""
    with suppress(re.error, ValueError):  # the name only looked like a glob
        expression = re.compile(glob_translate(pattern))
        return any(expression.match("/".join(parts[: n + 1])) for n in range(len(parts)))
    return False


def _resolved(path: str) -> str:
    """The path with its links followed, if it is local. A store's path starts with its bucket."""
    return os.path.realpath(path) if os.path.isabs(path) else posixpath.normpath(path)


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, PurePosixPath(path).parents)]


def _identity(path: str) -> object:
    """The inode if there is one, which also sees through mounts and case-insensitive disks."""
    with suppress(OSError):
        if os.path.isabs(path) and (status := os.stat(path)).st_ino:
            return status.st_dev, status.st_ino
    return path


class _Finder(cloudpickle.Pickler):
    """Finds paths by pickling a value, since Dask has no way to tell what a graph reads."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.footprint = Footprint()
        self.files: set[str] = set()
        self._texts: set[str] = set()

    def persistent_id(self, value: Any) -> bool | None:
        """True stops the pickler from looking inside the value."""
        if isinstance(value, str | os.PathLike):
            self._note(os.fsdecode(value))
        elif isinstance(value, Footprint):
            self.footprint |= value
        elif hasattr(type(value), "footprint"):
            self.footprint |= value.footprint
        elif dask_internals.has_graph(value):
            self.footprint |= Footprint.found_in(dask_internals.tasks_of(value))
            if dask_internals.is_dask_frame(value):
                self.footprint |= Footprint.of_urls(*dask_internals.parquet_paths(value))
        elif not (isinstance(value, bytes) or hasattr(type(value), "shape")):  # rows in memory
            return None
        return True

    def _note(self, text: str) -> None:
        """Any text may be a path: that of a local file, or one that looks like a store's."""
        if text not in self._texts and "\0" not in text:
            self._texts.add(text)
            if os.path.isfile(text):
                self.files.add(os.path.abspath(text))
            elif "/" in text.strip("/") and not os.path.isdir(text):
                self.files.add(text.rpartition("://")[2])
