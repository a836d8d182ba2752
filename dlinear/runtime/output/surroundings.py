"""Whether a place for output lies inside a table, whose readers would take the output for rows.

A table with a log is known by its log. A plain one is known by its names, since a project's folder
holds Parquet too: `part-0.parquet` and `month=1/` are a table's, and `train.parquet` is not.
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

from fsspec import AbstractFileSystem

from dlinear.runtime.footprint import is_hidden
from dlinear.runtime.output.parts import kind_of
from dlinear.runtime.storage import UNFINISHED, at_once, details_of, names_in
from dlinear.runtime.table_logs import LOG_FOLDERS, table_shown_by

_PARQUET = (".parquet", ".parq", ".pq")
_DATA = (*_PARQUET, ".csv", ".csv.gz", ".orc", ".avro")
_CODE = (".py", ".ipynb", ".R", ".sql", ".toml")
# A partition's folder has a hive key, or is a plain number or date.
_PARTITION = re.compile(r"[^=]+=.*|\d[-\d_]*")
# How engines name a table's files: Spark, Dask and Arrow; DuckDB and Snowflake; Redshift; Hive and
# Impala; Polars and BigQuery; Trino and Athena; and any that uses a random id.
_PART = re.compile(
    r"(part[-._]\d|data_0[._]|\d+_part_\d|\d{6}_\d|0\d{7}|0\.parquet|\d{8}_\d{6}_\d{5}_"
    r"|.*[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}).*"
)
_SUMMARY_FILES = {"_SUCCESS", "_metadata", "_common_metadata"}
# Hidden, but Delta Lake reads it.
_CHANGE_FEED = "_change_data"
# Bounds the search of a tree of partitions for a file of rows.
_MAX_PARTITIONS, _MAX_DEPTH = 3, 8


def table_around(
    filesystem: AbstractFileSystem, path: str, kind: str | None
) -> tuple[str, str] | None:
    """The folder of a table that an output at this path would join, and what table it is.

    kind: that of a folder of Parquet, which may be one more partition of output of that kind.
    """
    if table := table_shown_by(path):
        return table.folder, f"{table.engine} table"
    folders = dict(_folders_above(path))
    listed = at_once(filesystem, *(partial(_names, filesystem, folder) for folder in folders))
    for (folder, below), names in zip(folders.items(), listed, strict=True):
        if engine := _engine(filesystem, folder, names):
            return folder, f"{engine} table"
        if is_hidden(below):
            break
        is_partition = kind and all(map(_PARTITION.fullmatch, below))
        if len(below) == 1 or "=" not in below[0]:
            names.discard(below[0])  # earlier output at this path is no evidence either way
        parts = [part for part in _parts(filesystem, folder, names) if _is_file(filesystem, part)]
        if parts and not (is_partition and _are_of_kind(filesystem, folder, parts, kind)):
            return folder, f"a table that holds {posixpath.relpath(parts[0], folder)}"
    return None


def _folders_above(path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The folders whose readers could see the path, nearest first, with its parts below each."""
    for folder in map(str, PurePosixPath(path).parents):
        below = PurePosixPath(path).relative_to(folder).parts
        if not folder.strip("/.") or is_hidden(set(below) - {_CHANGE_FEED}):
            return
        yield folder, below


def _engine(filesystem: AbstractFileSystem, folder: str, names: set[str]) -> str | None:
    logs = names.intersection(LOG_FOLDERS)
    paths = [*names, *(f"{log}/{n}" for log in logs for n in _log_names(filesystem, folder, log))]
    tables = (table_shown_by(f"/{path}") for path in sorted(paths))
    return next((table.engine for table in tables if table), None)


def _log_names(filesystem: AbstractFileSystem, folder: str, log: str) -> Collection[str]:
    """A log can be long, and is listed only where its own name proves nothing."""
    return () if table_shown_by(f"/{log}") else _names(filesystem, f"{folder}/{log}")


def _parts(filesystem: AbstractFileSystem, folder: str, names: set[str]) -> list[str]:
    """Some of the files of the plain table that the folder is. Empty if it is none."""
    visible = _visible(names)
    parquet = [name for name in visible if name.endswith(_PARQUET)]
    is_marked = folder.endswith(_PARQUET) or not names.isdisjoint(_SUMMARY_FILES)
    if parquet and (is_marked or (parquet == visible and _is_series(parquet))):
        return [f"{folder}/{parquet[0]}"]
    parts = list(filter(_is_part, visible))
    # A project has numbered folders too, so those count only where there is nothing else.
    is_plain = all(map(_PARTITION.fullmatch, visible))
    partitions = [name for name in visible if is_plain or "=" in name[1:]]
    others = set(visible) - {*parts, *partitions, *parquet}
    # One stray part in a project's folder is no table, but a table may hold a few other files.
    if len(parts) + len(partitions) < len(others) + any(name.endswith(_CODE) for name in others):
        return []
    return [f"{folder}/{name}" for name in parts[:1]] + [
        file
        for name in partitions[:_MAX_PARTITIONS]
        for file in _first_file(filesystem, f"{folder}/{name}", _MAX_DEPTH)
    ]


def _first_file(filesystem: AbstractFileSystem, partition: str, depth: int) -> Iterator[str]:
    """One file of rows in the partition. A folder of results, such as `alpha=0.1/`, has none."""
    if UNFINISHED in (every := _names(filesystem, partition)):
        return  # its files are being exchanged
    names, is_hive = _visible(every), "=" in posixpath.basename(partition)
    if part := next(filter(_is_part, names), None):
        yield f"{partition}/{part}"
    elif is_hive and names and all(name.endswith(_PARQUET) for name in names):
        yield f"{partition}/{names[0]}"
    elif depth and (inner := next(filter(_PARTITION.fullmatch, names), None)):
        yield from _first_file(filesystem, f"{partition}/{inner}", depth - 1)


def _are_of_kind(
    filesystem: AbstractFileSystem, folder: str, files: list[str], kind: str | None
) -> bool:
    """Whether they are all in partitions, and are dlinear's output of this kind."""
    return all(posixpath.dirname(f) != folder and kind_of(filesystem, f) == kind for f in files)


def _is_file(filesystem: AbstractFileSystem, path: str) -> bool:
    """A name such as `2024-01.parquet` may be the folder of a table of its own."""
    details = details_of(filesystem, path)
    return details is not None and details["type"] != "directory"


def _is_part(name: str) -> bool:
    is_hives = re.fullmatch(r"\d{6}_\d+|\d{8}_\d{6}_\d{5}_[^.]*", name)
    return bool(is_hives or (name.endswith(_DATA) and _PART.fullmatch(name)))


def _is_series(names: list[str]) -> bool:
    """Whether they differ only in their numbers, as a file for each month does."""
    return len(names) > 1 and len({re.sub(r"\d+", "0", name) for name in names}) == 1


def _visible(names: set[str]) -> list[str]:
    return sorted(name for name in names if not is_hidden([name]) and not name.endswith(".md"))


def _names(filesystem: AbstractFileSystem, folder: str) -> set[str]:
    with suppress(PermissionError):  # one may write below a folder that one cannot list
        return set(names_in(filesystem, folder))
    return set()
