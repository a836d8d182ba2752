"""Where output may go, whether it is a file or a folder: not on an input, and not inside a table.

A table with a log is known by its log. A plain one is known by its names, since a project's folder
holds Parquet too: `part-0.parquet` and `month=1/` are a table's, and `train.parquet` is not.
"""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import PurePath, PurePosixPath
from typing import Generic, TypeVar

from fsspec import AbstractFileSystem

from dlinear.errors import OptionError
from dlinear.runtime.footprint import Footprint, is_hidden
from dlinear.runtime.storage import (
    UNFINISHED,
    Path,
    StorageError,
    StorageOptions,
    at_once,
    details_of,
    is_local,
    locate,
    names_in,
    reaching,
    redact,
)
from dlinear.runtime.table_logs import LOG_FOLDERS, table_shown_by

Kind = TypeVar("Kind")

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


class Occupied(StorageError, FileExistsError):
    """The place holds something that must not be replaced."""


class Output(ABC, Generic[Kind]):
    """A place to write. Through a link, it is the link's target that is written.

    Parameters
    ----------
    kind
        What is written. It replaces only earlier output of the same kind.
    url
        A local path or an fsspec URL. It is never a glob.
    overwrite
        Whether earlier output may be replaced.
    options
        Passed to fsspec.
    inputs
        What the work reads. It is never replaced, and no output goes where it would be read.
    """

    _IS_INPUT = "is an input"

    def __init__(
        self,
        kind: Kind,
        url: Path,
        overwrite: bool = False,
        options: StorageOptions = None,
        inputs: Footprint | None = None,
    ) -> None:
        if url == "":  # as from a variable that is not set
            raise OptionError("The output's path is empty. Give a name.")
        self.kind, self.name = kind, redact(url)
        self.filesystem, given = locate(url, options)
        self._given = given.rstrip("/") or "/"
        self._is_local = is_local(self.filesystem)
        self.path = os.path.realpath(given) if self._is_local else self._given
        self._parent, self._stem = posixpath.split(self.path)
        self._overwrite, self._options, self._inputs = overwrite, options, inputs or Footprint()

    def check(self) -> None:
        """Raise if the output cannot be written. Call it before long work; writing checks again."""
        at_once(self.filesystem, self.check_place, self._check_replaceable)

    def check_place(self, role: str = "") -> None:
        """Raise if the output would touch an input, or would lie inside any table.

        role: what the output is for, to explain a path that the user did not give.
        """
        self.check_inputs(role)
        # A table's readers follow its links, so both spellings count.
        for path in dict.fromkeys([self.path, posixpath.normpath(self._given)]):
            with self._reaching():
                table = self._table_around(path)
            if table:
                raise OptionError(
                    f"{self._called(role)} lies inside {table}, and would be taken for a part of "
                    "it. Choose a place outside that folder."
                )

    def check_inputs(self, role: str = "") -> None:
        """The part of `check_place` that lists no folder."""
        name = self._called(role)
        is_searched = self._inputs.would_find(self._sample_file())
        if self._inputs.lies_in(self._given) or (is_searched and self.filesystem.isfile(self.path)):
            raise OptionError(
                f"{name} {self._IS_INPUT}, which not even overwrite=True replaces. Choose "
                "another name."
            )
        if is_searched:
            raise OptionError(
                f"{name} lies inside the input, where it would be taken for data. Choose "
                "another place."
            )

    def _table_around(self, path: str) -> str | None:
        """The table that an output at this path would join: its folder, and what table it is."""
        if table := table_shown_by(path):
            return f"{redact(table.folder)}, {table.engine} table"
        filesystem, folders = self.filesystem, dict(_folders_above(path))
        listed = at_once(filesystem, *(partial(_names, filesystem, folder) for folder in folders))
        for (folder, below), names in zip(folders.items(), listed, strict=True):
            if engine := _engine(filesystem, folder, names):
                return f"{redact(folder)}, {engine} table"
            if is_hidden(below):
                break
            if len(below) == 1 or "=" not in below[0]:
                names.discard(below[0])  # earlier output at this path is no evidence either way
            parts = [p for p in _parts(filesystem, folder, names) if _is_file(filesystem, p)]
            # The output may be one more partition beside earlier output of its kind.
            are_own = (posixpath.dirname(p) != folder and self._is_own_part(p) for p in parts)
            if parts and not (all(map(_PARTITION.fullmatch, below)) and all(are_own)):
                return f"{redact(folder)}, a table that holds {posixpath.relpath(parts[0], folder)}"
        return None

    def _check_replaceable(self) -> None:
        with self._reaching():
            self._check_existing()
            if self._is_local:
                folder = PurePath(self._draft_folder())
                nearest = next(filter(os.path.exists, [folder, *folder.parents]))
                if not os.path.isdir(nearest):
                    raise NotADirectoryError
                if not os.access(nearest, os.W_OK):
                    raise PermissionError(f"{nearest} is not writable")

    @abstractmethod
    def _check_existing(self) -> object:
        """Raise unless whatever is there may be replaced."""

    def _called(self, role: str) -> str:
        return f"{self.name}, {role}," if role else self.name

    def _sample_file(self) -> str:
        """The path of one file that will be written."""
        return self._given

    def _is_own_part(self, path: str) -> bool:
        """Whether the file is a part of a folder of output of this kind."""
        return False

    def _draft_folder(self) -> str:
        return self._parent

    def _reaching(self) -> AbstractContextManager[None]:
        return reaching(self.name, "write to", self._options)

    def _exists(self) -> Occupied:
        return Occupied(
            f"{self.name} already exists. Choose another name, or replace it with overwrite=True."
        )

    def _irreplaceable(self, what: str) -> Occupied:
        return Occupied(
            f"{self.name} {what}, so not even overwrite=True replaces it. Choose another name."
        )


def _folders_above(path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The folders whose readers could see the path, nearest first, with its parts below each."""
    for folder in map(str, PurePosixPath(path).parents):
        below = PurePosixPath(path).relative_to(folder).parts
        if not folder.strip("/.") or is_hidden(set(below) - {_CHANGE_FEED}):
            return
        yield folder, below


def _engine(filesystem: AbstractFileSystem, folder: str, names: set[str]) -> str | None:
    """The engine whose log is in the folder, if there is one."""
    paths = list(names)
    for log in names.intersection(LOG_FOLDERS):
        # A log can be long, and is listed only where its own name proves nothing.
        if not table_shown_by(f"/{log}"):
            paths += [f"{log}/{name}" for name in _names(filesystem, f"{folder}/{log}")]
    tables = (table_shown_by(f"/{path}") for path in sorted(paths))
    return next((table.engine for table in tables if table), None)


def _parts(filesystem: AbstractFileSystem, folder: str, names: set[str]) -> list[str]:
    """Some of the files of the plain table that the folder is. Empty if it is none."""
    visible = _visible(names)
    parquet = [name for name in visible if name.endswith(_PARQUET)]
    is_marked = folder.endswith(_PARQUET) or not names.isdisjoint(_SUMMARY_FILES)
    # The names of a series differ only in their numbers, as those of a file for each month do.
    is_series = len(parquet) > 1 and len({re.sub(r"\d+", "0", name) for name in parquet}) == 1
    if parquet and (is_marked or (is_series and parquet == visible)):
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


def _is_file(filesystem: AbstractFileSystem, path: str) -> bool:
    """A name such as `2024-01.parquet` may be the folder of a table of its own."""
    details = details_of(filesystem, path)
    return details is not None and details["type"] != "directory"


def _is_part(name: str) -> bool:
    is_hives = re.fullmatch(r"\d{6}_\d+|\d{8}_\d{6}_\d{5}_[^.]*", name)
    return bool(is_hives or (name.endswith(_DATA) and _PART.fullmatch(name)))


def _visible(names: set[str]) -> list[str]:
    return sorted(name for name in names if not is_hidden([name]) and not name.endswith(".md"))


def _names(filesystem: AbstractFileSystem, folder: str) -> set[str]:
    with suppress(PermissionError):  # one may write below a folder that one cannot list
        return set(names_in(filesystem, folder))
    return set()
