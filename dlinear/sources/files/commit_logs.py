"""Folders with a commit log, which also hold files of deleted, replaced or uncommitted rows."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import PurePosixPath

from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.storage import UNFINISHED, redact
from dlinear.runtime.table_logs import LIST_ITS_FILES, LOG_FOLDERS, table_shown_by
from dlinear.sources.files.lookups import Lookups

# Hive keys, and the other folders that engines put between a table's log and its data files.
_INNER_FOLDER = re.compile(r".+=.*|data|bucket-\d+|[0-9A-Za-z]{2}|[01]{4}|[01]{8}")
_DATABRICKS_MARKER = re.compile(r"_(started|committed)_(\w+)")


class HasLog(DataError):
    """The files are those of a table with a commit log, and cannot be read without it."""


def _refuse_tables(paths: Iterable[str]) -> None:
    """Raise `HasLog` if any of these paths shows that it is inside a table with a commit log."""
    for path in paths:
        if table := table_shown_by(path):
            raise HasLog(
                f"{redact(table.folder)} is {table.engine} table, whose folder also holds deleted "
                f"or uncommitted rows. {table.remedy}"
            )


def refuse_logs(lookups: Lookups, places: Sequence[str]) -> None:
    """Raise `HasLog` if a table's log is in one of these folders, which need not exist."""
    for log in lookups.folders_among(places):
        is_proof = table_shown_by(f"/{posixpath.basename(log)}")
        _refuse_tables([f"{log}/"] if is_proof else lookups.names_in([log]))


def possible_logs(folder: str) -> list[str]:
    """Where the log would be, if the folder were a table or one of its partitions."""
    folder = folder.rstrip("/")
    parent, name = posixpath.split(folder)
    outer = possible_logs(parent) if parent.strip("/") and _INNER_FOLDER.fullmatch(name) else []
    return [f"{folder}/{log}" for log in LOG_FOLDERS] + outer


def likely_logs(folder: str) -> list[str]:
    """The logs to look for before the folder is listed.

    Those in outer folders would not show in its listing. Delta Lake's would, but only among all the
    data files, which may be very many.
    """
    return [f"{folder.rstrip('/')}/_delta_log", *possible_logs(folder)[len(LOG_FOLDERS) :]]


def stale_files(
    lookups: Lookups, root: str, files: Collection[str], met: Iterable[str], is_glob: bool
) -> set[str]:
    """Which of the data files found below `root` are no part of the table.

    It raises if the paths around them show a commit log, or a writer that did not finish.
    met: every path that the search came upon. A glob's search passes over those beside its files.
    """
    around = [*met, *(_beside(lookups, root, files) if is_glob else [])]
    _refuse_tables(around)
    if any(posixpath.basename(name) == UNFINISHED for name in around):
        raise DataError(f"The writing of {redact(root)} was cut short. Write it again.")
    return _uncommitted(lookups, files, set(around))


def _beside(lookups: Lookups, root: str, files: Iterable[str]) -> list[str]:
    """The other paths in the folders of a glob's files. A commit log may be among them."""
    folders = {
        str(parent)
        for folder in set(map(posixpath.dirname, files))
        for parent in (PurePosixPath(folder), *PurePosixPath(folder).parents)
        if parent.is_relative_to(root)
    }
    names = lookups.names_in(folders)
    logs = lookups.folders_among([n for n in names if posixpath.basename(n) in LOG_FOLDERS])
    return names + lookups.names_in(logs)


def _uncommitted(lookups: Lookups, files: Collection[str], paths: Iterable[str]) -> set[str]:
    """The files that Databricks' markers, which are among `paths`, rule out.

    A job writes `_started_<id>` in each folder, then files named `*-tid-<id>-*`, and at last
    `_committed_<id>`, which lists the files that it added and removed.
    """
    jobs: dict[str, set[str]] = defaultdict(set)
    commits = []
    for path in paths:
        if marker := _DATABRICKS_MARKER.fullmatch(posixpath.basename(path)):
            jobs[posixpath.dirname(path)].add(marker[2])
            if marker[1] == "committed":
                commits.append(path)
    lookups.start(_content, commits)
    added: set[str] = set()
    removed: set[str] = set()
    for path in commits:
        beside = partial(posixpath.join, posixpath.dirname(path))
        try:
            commit = json.loads(lookups.ask(_content, path))
            added.update(map(beside, commit["added"]))
            removed.update(map(beside, commit.get("removed", ())))
        except (ValueError, KeyError, TypeError):
            raise DataError(
                f"The commit file {redact(path)} cannot be read. {LIST_ITS_FILES}"
            ) from None
    stale = {path for path in files if posixpath.dirname(path) in jobs} - (added - removed)
    for folder, name in map(posixpath.split, sorted(stale - removed)):
        if jobs[folder].isdisjoint(re.findall(r"tid-(\d+)", name)):
            raise DataError(
                f"{redact(folder)} has Databricks' commit files, and none of them accounts for "
                f"{name}, which may be stale. {LIST_ITS_FILES}"
            )
    return stale


def _content(filesystem: AbstractFileSystem, path: str) -> bytes:
    return filesystem.cat_file(path)
