"""Which files a path means.

Dask and pyarrow each skip real data files and read unfinished ones, so dlinear lists its own.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from dlinear.errors import DataError
from dlinear.expressions.bounds import Bounds
from dlinear.runtime.footprint import Footprint, is_hidden
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    at_once,
    explained,
    is_local,
    is_storage_error,
    is_transient,
    locate,
    redact,
    retried,
    revision_of,
)
from dlinear.sources.files.commit_logs import (
    HasLog,
    likely_logs,
    possible_logs,
    refuse_logs,
    stale_files,
)
from dlinear.sources.files.lookups import (
    Details,
    Entries,
    Lookups,
    entries,
    is_folder,
    strictly,
    tree,
)

_MAX_NESTED_LINKS = 8
_NOT_DATA = (".crc", ".md", "_$folder$")
_NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@dataclass(frozen=True)
class File:
    """A data file, as it was when it was listed.

    stamp: its size and its ETag or modification time, which each read checks to notice a writer. A
        worker's own copy of the file has the same stamp.
    keys: values of columns that it does not store, such as the hive keys on its path.
    revision: changes whenever the file is replaced. Unlike `stamp`, new permissions or links can
        change it too.
    etag: the store's own ETag, for conditional requests.
    deleted: the rows that its table has deleted, as one bit for each, from `numpy.packbits`.
    is_logged: whether a table's log lists it.
    """

    path: str
    n_bytes: int
    stamp: str
    keys: Mapping[str, Any]
    name: str  # for messages
    revision: str = ""
    etag: str = ""
    deleted: bytes = b""
    is_logged: bool = False

    @property
    def identity(self) -> str:
        """Results that a job or `reuse` has stored stay valid for as long as this is the same."""
        return f"{self.stamp}:{self.revision}"


@dataclass(frozen=True)
class Listing:
    """The files of a table, in order. The last three fields are for a table with a commit log.

    outer_keys: hive keys at or above the folder that was asked for.
    asked: the paths as they were given, without their protocol.
    declared: the columns that the log states. The files of such a table never change.
    snapshot: which state of the table this is.
    bounds: gives each file's least and greatest value of a column, if the log has them.
    """

    filesystem: AbstractFileSystem
    files: list[File]
    outer_keys: frozenset[str]
    asked: list[str]
    declared: pa.Schema | None = None
    snapshot: str | None = None
    bounds: Callable[[str], Bounds | None] | None = None

    @property
    def footprint(self) -> Footprint:
        return Footprint.of_listing(self.asked, (file.path for file in self.files))


def urls_of(path: Path | Sequence[Path]) -> list[str]:
    return [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]


def key_values(files: Sequence[File], field: pa.Field) -> pa.Array:
    """Each file's value of a column that it does not store: its key of that name, or null."""
    values = [file.keys.get(field.name) for file in files]
    is_text = any(isinstance(value, str) for value in values)
    return pa.array(values, pa.string() if is_text else field.type).cast(field.type)


def list_files(
    urls: Sequence[str], storage_options: StorageOptions, shown_as: str | None = None
) -> Listing:
    """The files that the paths mean. A table with a commit log is refused."""
    try:
        return find_files(urls, storage_options, shown_as)
    except HasLog as error:
        raise DataError(str(error)) from None


def find_files(
    urls: Sequence[str], storage_options: StorageOptions, shown_as: str | None = None
) -> Listing:
    """As `list_files`, for a caller that catches `HasLog` to read the log instead."""
    if not urls:
        raise DataError("The list of paths is empty. Give at least one Parquet file or folder.")
    located = [locate(url, storage_options) for url in urls]
    filesystem = located[0][0]
    if any(other != filesystem for other, _ in located):
        raise DataError("The paths are on different kinds of storage. Give paths on one kind.")
    filesystem.invalidate_cache()
    asked = [path for _, path in located]
    with closing(Lookups(filesystem, asked[0])) as lookups:
        if len(asked) == 1:
            lookups.expect_folder(asked[0])
            lookups.start(is_folder, [] if has_magic(asked[0]) else likely_logs(asked[0]))
        expand = partial(_expand_or_explain, lookups, storage_options)
        calls = (partial(expand, url, path) for url, path in zip(urls, asked, strict=True))
        expanded = at_once(filesystem, *calls)
    files: dict[str, File] = {}
    by_inode: dict[object, set[str]] = defaultdict(set)
    for _, found in expanded:
        for name in sorted(found, key=_natural_order):
            info, keys = found[name], _hive_keys(posixpath.dirname(name))
            revision, shown = revision_of(filesystem, name, info), shown_as or redact(name)
            etag = info.get("ETag") or info.get("etag") or ""
            files[name] = File(name, info["size"], stamp_of(info), keys, shown, revision, etag)
            by_inode[info.get("ino")].add(name)
    if is_local(filesystem):
        _refuse_repeats(name for names in by_inode.values() if len(names) > 1 for name in names)
    common = posixpath.commonpath([root.lstrip("/") for root, _ in expanded])
    return Listing(filesystem, list(files.values()), frozenset(_hive_keys(common)), asked)


def stamp_of(info: Details) -> str:
    version = next((info[key] for key in ("ETag", "etag", "mtime") if info.get(key)), "")
    # Some stores quote a tag in one kind of reply and not in another.
    return f"{info['size']}:{version}".replace('"', "")


def _expand_or_explain(
    lookups: Lookups, options: StorageOptions, url: str, path: str
) -> tuple[str, Entries]:
    try:
        root, found = _expand(lookups, path)
    except Exception as error:
        if is_transient(error):
            raise explained(error, url, "read", options) from None
        if not is_storage_error(error):
            raise
        place = getattr(error, "filename", None) or url  # a disk names the subfolder
        raise DataError(str(explained(error, place, "read", options))) from None
    if not found:
        raise DataError(f"No data files match {redact(url)}, or they are empty. Check the path.")
    return root, found


def _expand(lookups: Lookups, path: str) -> tuple[str, Entries]:
    """The folder that a path starts from, and the details of the data files that it means."""
    # Some tools mark a folder on an object store with an empty object of the same name.
    if (file := lookups.file_at(path)) and file["size"] != 0:
        return posixpath.dirname(path), {path: file}
    if is_glob := has_magic(path) and not file and not lookups.ask(is_folder, path):
        # The search starts from the deepest folder that exists, even if its name has brackets.
        root = posixpath.dirname(re.split(r"[*?]", path)[0])
        while has_magic(root) and not lookups.ask(is_folder, root):
            root = posixpath.dirname(root)
        matches = _glob(lookups, root, path)
        refuse_logs(lookups, possible_logs(root))
    else:
        root = path.rstrip("/")
        matches = _top_of(lookups, path)
    met = dict(_files_in(lookups, root, matches))
    found = {name: info for name, info in met.items() if _is_data(root, name) and info["size"] != 0}
    stale = stale_files(lookups, root, found, met, is_glob)
    return root, {name: info for name, info in found.items() if name not in stale}


def _top_of(lookups: Lookups, folder: str) -> Entries:
    """The files of a flat folder on a store, or else the folder itself, to be searched.

    A table with a log is refused first, since it may be very large.
    """
    refuse_logs(lookups, likely_logs(folder))
    is_on_store = lookups.is_store and lookups.ask(is_folder, folder)
    top = lookups.ask(entries, folder) if is_on_store else {}
    refuse_logs(lookups, possible_logs(folder))
    is_flat = top and all(info["type"] == "file" for info in top.values())
    return top if is_flat else {folder: {"type": "directory"}}


def _glob(lookups: Lookups, root: str, path: str) -> Entries:
    filesystem, pattern = lookups.filesystem, path.removeprefix(f"{root}/").strip("/")
    if lookups.is_store and "**" not in pattern:
        return _glob_by_levels(lookups, root, pattern)
    if not has_magic(root):
        return retried(filesystem.glob, path, detail=True, **strictly(filesystem))
    expression = re.compile(glob_translate(pattern))
    below = retried(filesystem.find, root, withdirs=True, detail=True, **strictly(filesystem))
    return {
        name: info
        for name, info in below.items()
        if name != root and expression.match(name.removeprefix(f"{root}/"))
    }


def _glob_by_levels(lookups: Lookups, root: str, pattern: str) -> Entries:
    """fsspec's own glob lists one folder after another, even those that cannot match."""
    matches: Entries = {root: {"type": "directory"}}
    for part in pattern.split("/"):
        expression = re.compile(glob_translate(part))
        folders = _folders(matches)
        lookups.start(entries, folders)
        matches = {
            name.rstrip("/"): info
            for folder in folders
            for name, info in lookups.ask(entries, folder).items()
            if name.rstrip("/") != folder and expression.match(PurePosixPath(name).name)
        }
    return matches


def _folders(listed: Entries) -> list[str]:
    return [name for name, info in listed.items() if info["type"] == "directory"]


def _files_in(
    lookups: Lookups, root: str, listed: Entries, n_links: int = 0
) -> Iterator[tuple[str, Details]]:
    lookups.start(tree, _folders(listed))
    for name, info in listed.items():
        if info["type"] != "directory" and not _is_data(root, name):
            yield name, info  # it may be part of a commit log
            continue
        is_link = bool(info.get("islink"))
        if is_link and (n_links > _MAX_NESTED_LINKS or not os.path.exists(name)):
            raise DataError(f"The link {name} leads nowhere, or in a circle. Mend or remove it.")
        if info["type"] == "directory" or (is_link and lookups.ask(is_folder, name)):
            yield from _files_in(lookups, root, lookups.ask(tree, name), n_links + is_link)
        else:
            yield name, retried(lookups.filesystem.info, name) if is_link else info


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


def _natural_order(path: str) -> list[tuple[int, str] | str]:
    """Sorts part.2 before part.10."""
    parts = re.split(r"([0-9]+)", path)
    return [(int(part), part) if index % 2 else part for index, part in enumerate(parts)]
