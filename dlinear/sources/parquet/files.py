"""Which files a path means.

Dask and pyarrow each skip real data files and read unfinished ones, so dlinear lists its own.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from dlinear.errors import DataError
from dlinear.runtime.footprint import is_hidden
from dlinear.runtime.revisions import revision_of
from dlinear.runtime.storage import (
    UNFINISHED,
    explained,
    is_local,
    is_passing,
    locate,
    redact,
    retried,
)
from dlinear.runtime.table_logs import LOG_FOLDERS
from dlinear.sources.parquet.commit_logs import refuse_tables, uncommitted

_MAX_NESTED_LINKS = 8
_NOT_DATA = (".crc", ".md", "_$folder$")
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@dataclass(frozen=True)
class File:
    """stamp: what each read checks, to notice a writer. Any worker's copy of the file has the same.
    keys: values of columns that it does not store, such as the hive keys on its path, as text.
    deleted: the rows that its table has deleted, as one bit for each, from `numpy.packbits`.
    placed: the store's revision of it. New permissions or links can change this, but not `stamp`.
    is_logged: whether a table's log lists it.
    etag: the store's own ETag, as its listing gave it, for conditional requests.
    """

    path: str
    n_bytes: int
    stamp: str
    keys: Mapping[str, Any]
    name: str  # for messages
    deleted: bytes = b""
    placed: str = ""
    is_logged: bool = False
    etag: str = ""

    @property
    def identity(self) -> str:
        """Work that is kept, by a job or by `reuse`, holds for as long as this stays the same."""
        return f"{self.stamp}:{self.placed}"


@dataclass(frozen=True)
class Listing:
    """The files of a table, in order.

    outer_keys: hive keys at or above the folder that was asked for.
    asked: the paths as they were given, without their protocol.
    declared: the columns that a table's log states. The files of such a table never change.
    snapshot: which state of that table this is.
    bounds: for a column, each file's least and greatest value, as that log states them. A value
        is null where it is not known, and the answer is None if none is.
    """

    filesystem: AbstractFileSystem
    files: list[File]
    outer_keys: frozenset[str]
    asked: list[str]
    declared: pa.Schema | None = None
    snapshot: str | None = None
    bounds: Callable[[str], tuple[pa.Array, pa.Array] | None] | None = None


def list_files(
    urls: Sequence[str], storage_options: Mapping[str, Any] | None, shown_as: str | None = None
) -> Listing:
    if not urls:
        raise DataError("The list of paths is empty. Give at least one Parquet file or folder.")
    located = [locate(url, storage_options) for url in urls]
    filesystem = located[0][0]
    if any(other != filesystem for other, _ in located):
        raise DataError("The paths are on different kinds of storage. Give paths on one kind.")
    filesystem.invalidate_cache()
    files: dict[str, File] = {}
    by_inode: dict[object, set[str]] = defaultdict(set)
    roots = []
    for url, (_, path) in zip(urls, located, strict=True):
        try:
            root, found = retried(_expand, filesystem, path)
        except Exception as error:
            if is_passing(error):
                raise explained(error, url, "read", storage_options) from None
            if not isinstance(error, OSError):
                raise
            raise DataError(f"Cannot read {redact(url)}: {redact(str(error))}") from None
        if not found:
            raise DataError(
                f"No data files match {redact(url)}, or they are empty. Check the path."
            )
        roots.append(root)
        for name in sorted(found, key=_natural_order):
            info, keys = found[name], _hive_keys(posixpath.dirname(name))
            placed = revision_of(filesystem, name, info)
            shown = shown_as or redact(name)
            etag = info.get("ETag") or info.get("etag") or ""
            files[name] = File(
                name, info["size"], stamp_of(info), keys, shown, placed=placed, etag=etag
            )
            by_inode[info.get("ino")].add(name)
    if is_local(filesystem):
        _refuse_repeats(name for names in by_inode.values() if len(names) > 1 for name in names)
    outer_keys = frozenset(_hive_keys(_shared(roots)))
    return Listing(filesystem, list(files.values()), outer_keys, [path for _, path in located])


def stamp_of(info: Mapping[str, Any]) -> str:
    version = next((info[key] for key in ("ETag", "etag", "mtime") if info.get(key)), "")
    # Some stores quote a tag in one kind of reply and not in another.
    return f"{info['size']}:{version}".replace('"', "")


def _expand(filesystem: AbstractFileSystem, path: str) -> tuple[str, dict[str, Any]]:
    """The folder that a path starts from, and the details of the data files that it means."""
    is_file = filesystem.isfile(path)
    # Some tools mark a folder on an object store with an empty object of the same name.
    if is_file and (info := filesystem.info(path))["size"] != 0:
        return posixpath.dirname(path), {path: info}
    if is_folder := is_file or filesystem.isdir(path) or not has_magic(path):
        root, matches = path.rstrip("/"), {path: {"type": "directory"}}
    else:
        # A folder that exists is meant as it is spelt, brackets and all.
        root = posixpath.dirname(re.split(r"[*?]", path)[0])
        while has_magic(root) and not filesystem.isdir(root):
            root = posixpath.dirname(root)
        matches = (
            filesystem.glob(path, detail=True, **_strictly(filesystem))
            if not has_magic(root)
            else _glob_under(filesystem, root, path)
        )
    met = dict(_files_in(filesystem, root, matches))
    found = {name: info for name, info in met.items() if _is_data(root, name) and info["size"] != 0}
    around = [*met, *([] if is_folder else _beside(filesystem, root, found))]
    refuse_tables(filesystem, root, around)
    if any(posixpath.basename(name) == UNFINISHED for name in around):
        raise DataError(f"The writing of {redact(root)} was cut short. Write it again.")
    stale = uncommitted(filesystem, found, set(around))
    return root, {name: info for name, info in found.items() if name not in stale}


def _beside(filesystem: AbstractFileSystem, root: str, files: Iterable[str]) -> Iterator[str]:
    """What a glob may have passed over in the folders of its files, such as a commit log."""
    folders = {
        str(parent)
        for folder in set(map(posixpath.dirname, files))
        for parent in (PurePosixPath(folder), *PurePosixPath(folder).parents)
        if parent.is_relative_to(root)
    }
    for folder in folders:
        for name in filesystem.ls(folder, detail=False):
            yield name
            if posixpath.basename(name) in LOG_FOLDERS and filesystem.isdir(name):
                yield from filesystem.ls(name, detail=False)


def _glob_under(filesystem: AbstractFileSystem, folder: str, path: str) -> dict[str, Any]:
    pattern = re.compile(glob_translate(path.removeprefix(f"{folder}/").rstrip("/")))
    entries = filesystem.find(folder, withdirs=True, detail=True, **_strictly(filesystem))
    return {
        name: info
        for name, info in entries.items()
        if name != folder and pattern.match(name.removeprefix(f"{folder}/"))
    }


def _files_in(
    filesystem: AbstractFileSystem, root: str, entries: Mapping[str, Any], n_links: int = 0
) -> Iterator[tuple[str, Any]]:
    for name, info in entries.items():
        if info["type"] != "directory" and not _is_data(root, name):
            yield name, info  # it may be part of a commit log
            continue
        is_link = bool(info.get("islink"))
        if is_link and (n_links > _MAX_NESTED_LINKS or not os.path.exists(name)):
            raise DataError(f"The link {name} leads nowhere, or in a circle. Mend or remove it.")
        if info["type"] == "directory" or (is_link and filesystem.isdir(name)):
            inside = filesystem.find(name, detail=True, **_strictly(filesystem))
            yield from _files_in(filesystem, root, inside, n_links + is_link)
        else:
            yield name, filesystem.info(name) if is_link else info


def _strictly(filesystem: AbstractFileSystem) -> dict[str, Any]:
    """fsspec's own `find` passes over a folder that cannot be listed, and its rows with it.
    Object stores have a `find` of their own, which raises and takes no such option."""
    walks = getattr(filesystem.find, "__func__", None) is AbstractFileSystem.find
    return {"on_error": _raise_unless_absent} if walks else {}


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_data(root: str, path: str) -> bool:
    return not is_hidden(path.removeprefix(root).split("/")) and not path.endswith(_NOT_DATA)


def _refuse_repeats(paths: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for path in sorted(paths):
        if (first := seen.setdefault(os.path.realpath(path), path)) != path:
            raise DataError(
                f"{first} and {path} are one file, reached through a link, and its rows would "
                "count twice. Leave one of them out."
            )


def _hive_keys(folder: str) -> dict[str, str | None]:
    pairs = (part.split("=", 1) for part in folder.split("/") if "=" in part[1:])
    return {unquote(key): None if value in _NULL_KEYS else unquote(value) for key, value in pairs}


def _shared(folders: Iterable[str]) -> str:
    return posixpath.commonpath([folder.lstrip("/") for folder in folders])


def _natural_order(path: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    parts = re.split(r"([0-9]+)", path)
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]
