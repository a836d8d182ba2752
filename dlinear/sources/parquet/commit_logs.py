"""Folders with a commit log, which also hold files of deleted, replaced or uncommitted rows."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain

from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.storage import redact
from dlinear.runtime.table_logs import LIST_ITS_FILES, LOG_FOLDERS, table_shown_by

# Hive keys, and the other folders that engines put between a table's log and its data files.
_INNER_FOLDER = re.compile(r".+=.*|data|bucket-\d+|[0-9A-Za-z]{2}|[01]{4}|[01]{8}")
_DATABRICKS_MARKER = re.compile(r"_(started|committed)_(\w+)")


def refuse_tables(filesystem: AbstractFileSystem, root: str, paths: Iterable[str]) -> None:
    """Refuse a read that starts at `root` and meets these paths, if any belongs to a table."""
    for path in chain(paths, _logs_around(filesystem, root)):
        if table := table_shown_by(path):
            raise DataError(
                f"{redact(table.folder)} is {table.engine} table, whose folder also holds deleted "
                f"or uncommitted rows. {table.remedy}"
            )


def _logs_around(filesystem: AbstractFileSystem, folder: str) -> Iterator[str]:
    """A partition's folder, or a glob, leaves the table's log out of the listing."""
    while True:
        for name in LOG_FOLDERS:
            if filesystem.isdir(log := f"{folder}/{name}"):
                is_proof = table_shown_by(f"/{name}")
                yield from [f"{log}/"] if is_proof else filesystem.ls(log, detail=False)
        folder, name = posixpath.split(folder)
        if not folder.strip("/") or not _INNER_FOLDER.fullmatch(name):
            return


def uncommitted(
    filesystem: AbstractFileSystem, files: Collection[str], paths: Iterable[str]
) -> set[str]:
    """The files that Databricks' markers, which are among `paths`, rule out.

    A job writes `_started_<id>` in each folder, then files named `*-tid-<id>-*`, and at last
    `_committed_<id>`, which lists the files that it added and removed.
    """
    markers: dict[str, list[re.Match[str]]] = defaultdict(list)
    for folder, name in map(posixpath.split, paths):
        if marker := _DATABRICKS_MARKER.fullmatch(name):
            markers[folder].append(marker)
    logs = {folder: _commits(filesystem, folder, found) for folder, found in markers.items()}
    stale = set()
    for path in files:
        folder, name = posixpath.split(path)
        if folder not in logs:
            continue
        jobs, added, removed = logs[folder]
        if name in added and name not in removed:
            continue
        if name not in removed and jobs.isdisjoint(re.findall(r"tid-(\d+)", name)):
            raise DataError(
                f"{redact(folder)} has Databricks' commit files, and none of them accounts for "
                f"{name}, which may be stale. {LIST_ITS_FILES}"
            )
        stale.add(path)
    return stale


def _commits(
    filesystem: AbstractFileSystem, folder: str, markers: list[re.Match[str]]
) -> tuple[set[str], set[str], set[str]]:
    """The ids of a folder's jobs, and the names of the files that they added and removed."""
    added: set[str] = set()
    removed: set[str] = set()
    for path in (f"{folder}/{marker[0]}" for marker in markers if marker[1] == "committed"):
        try:
            commit = json.loads(filesystem.cat_file(path))
            added.update(commit["added"])
            removed.update(commit.get("removed", ()))
        except (ValueError, KeyError, TypeError):
            raise DataError(
                f"The commit file {redact(path)} cannot be read. {LIST_ITS_FILES}"
            ) from None
    return {marker[2] for marker in markers}, added, removed
