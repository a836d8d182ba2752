"""Which files a path means.

Dask and pyarrow each skip real data files and read unfinished ones, so dlinear lists its own.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from glob import has_magic
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from dlinear.errors import DataError
from dlinear.runtime.footprint import is_hidden
from dlinear.runtime.storage import (
    UNFINISHED,
    explained,
    is_local,
    is_passing,
    locate,
    redact,
    retried,
)

_MAX_NESTED_LINKS = 8
_NOT_DATA = (".crc", ".md", "_$folder$")
# These folders also hold files of rows that have since been deleted or replaced.
_TABLE_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}
_ICEBERG_LOG = ".metadata.json"
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@dataclass(frozen=True)
class File:
    """stamp: changes when the file does. keys: the hive keys on its path, as text."""

    path: str
    n_bytes: int
    stamp: str
    keys: Mapping[str, str | None]
    name: str  # for messages


@dataclass(frozen=True)
class Listing:
    """outer_keys: hive keys at or above the folder that was asked for.
    asked: the paths as they were given, without their protocol.
    """

    filesystem: AbstractFileSystem
    files: list[File]
    outer_keys: frozenset[str]
    asked: list[str]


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
            raise DataError(f"No data files match {redact(url)}. Check the path.")
        roots.append(root)
        for name in sorted(found, key=_natural_order):
            info, keys = found[name], _hive_keys(posixpath.dirname(name))
            files[name] = File(name, info["size"], stamp_of(info), keys, shown_as or redact(name))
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
    if filesystem.isfile(path):
        return posixpath.dirname(path), {path: filesystem.info(path)}
    if filesystem.isdir(path) or not has_magic(path):
        root, matches = path.rstrip("/"), {path: {"type": "directory"}}
    else:
        # A folder that exists is meant as it is spelt, brackets and all.
        root = posixpath.dirname(re.split(r"[*?]", path)[0])
        while has_magic(root) and not filesystem.isdir(root):
            root = posixpath.dirname(root)
        matches = (
            filesystem.glob(path, detail=True)
            if not has_magic(root)
            else _glob_under(filesystem, root, path)
        )
    _refuse_part_of_a_table(filesystem, root)
    found = dict(_files_in(filesystem, root, matches))
    return root, {name: info for name, info in found.items() if info["size"] != 0}


def _glob_under(filesystem: AbstractFileSystem, folder: str, path: str) -> dict[str, Any]:
    pattern = re.compile(glob_translate(path.removeprefix(f"{folder}/").rstrip("/")))
    entries = filesystem.find(folder, withdirs=True, detail=True)
    return {
        name: info
        for name, info in entries.items()
        if name != folder and pattern.match(name.removeprefix(f"{folder}/"))
    }


def _files_in(
    filesystem: AbstractFileSystem, root: str, entries: Mapping[str, Any], n_links: int = 0
) -> Iterator[tuple[str, Any]]:
    # Object stores list everything in one request, and take no such option.
    strictly = {"on_error": _raise_unless_absent} if is_local(filesystem) else {}
    for name, info in entries.items():
        if info["type"] != "directory" and not _is_data(root, name.removeprefix(root).split("/")):
            continue
        is_link = bool(info.get("islink"))
        if is_link and (n_links > _MAX_NESTED_LINKS or not os.path.exists(name)):
            raise DataError(f"The link {name} leads nowhere, or in a circle. Mend or remove it.")
        if info["type"] == "directory" or (is_link and filesystem.isdir(name)):
            inside = filesystem.find(name, detail=True, **strictly)
            yield from _files_in(filesystem, root, inside, n_links + is_link)
        else:
            yield name, filesystem.info(name) if is_link else info


def _raise_unless_absent(error: OSError) -> None:
    # By default a folder that cannot be listed is passed over, and its rows with it.
    if not isinstance(error, FileNotFoundError):
        raise error


def _is_data(root: str, parts: list[str]) -> bool:
    for log in _TABLE_LOGS.keys() & set(parts):
        raise _managed_table(root, _TABLE_LOGS[log])
    if parts[-1].endswith(_ICEBERG_LOG) and parts[-2:-1] == ["metadata"]:
        raise _managed_table(root, "an Iceberg")
    if parts[-1] == UNFINISHED:
        raise DataError(f"The writing of {redact(root)} was cut short. Write it again.")
    return not is_hidden(parts) and not parts[-1].endswith(_NOT_DATA)


def _refuse_part_of_a_table(filesystem: AbstractFileSystem, folder: str) -> None:
    """A partition's folder, or a glob, leaves the table's log out of the listing."""
    while "=" in posixpath.basename(folder)[1:]:
        folder = posixpath.dirname(folder)
    for log, kind in _TABLE_LOGS.items():
        if filesystem.isdir(f"{folder}/{log}"):
            raise _managed_table(folder, kind)
    table, name = posixpath.split(folder)
    if name == "data" and filesystem.isdir(f"{table}/metadata"):
        names = filesystem.ls(f"{table}/metadata", detail=False)
        if any(each.endswith(_ICEBERG_LOG) for each in names):
            raise _managed_table(table, "an Iceberg")


def _managed_table(folder: str, kind: str) -> DataError:
    return DataError(
        f"{redact(folder)} is {kind} table, whose folder also holds deleted rows. Pass the list of "
        "its current files, or export it to plain Parquet."
    )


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
