"""Writing a folder of Parquet. A kill leaves the old folder, the new one, or one that is refused.

The parts are written to a draft. On a disk, the draft is then renamed. Where a folder cannot be
renamed, as on an object store, files are exchanged one by one, behind two markers. Each part's
footer proves that dlinear wrote it, and as which kind of output.
"""

import errno
import os
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from dlinear.runtime.journal import current_journal
from dlinear.runtime.output.drafts import draft_in, is_draft, is_in_use, remove_abandoned
from dlinear.runtime.output.file import copy_permissions, create_file, replace_file
from dlinear.runtime.output.places import Occupied, Output
from dlinear.runtime.settings import timeout
from dlinear.runtime.storage import (
    UNFINISHED,
    RemoteFile,
    StorageError,
    at_once,
    content_of,
    details_of,
    entries_in,
    filling,
    for_each,
    remove,
    retried,
)

# UNFINISHED names the draft of the run that is exchanging the files, and so is its lock. Globs and
# other programs skip that file, but fail on this one, which is not Parquet.
_BLOCKER = "part-unfinished.parquet"
_BLOCKER_TEXT = b"The writing of this folder was cut short. Write it again.\n"
_MARKERS = (_BLOCKER, UNFINISHED)

_VERSION_KEY, KIND_KEY = "dlinear.part", "dlinear.kind"
# It goes in each part's footer and not in its schema, so a table that is rewritten loses it.
STAMP = {_VERSION_KEY: "2"}
TRUTH = "_truth.json"

_PART = re.compile(r"part-\d{5,}\.parquet")
_TRUTH_HEAD = re.compile(rb'\{\s*"version": \d+,\s*"y": \{\s*"Intercept"')
_HEAD_BYTES = 64


class FolderKind(StrEnum):
    """The values of `KIND_KEY`. A part without that key is converted data."""

    SCORES = "scores"
    CONVERTED = "converted data"
    GENERATED = "generated data"


@dataclass
class Draft:
    """The hidden folder to write in. The writer lists its files in `names`, to be checked."""

    path: str
    names: list[str] = field(default_factory=list)


class FolderOutput(Output[FolderKind]):
    """A folder that replaces only an empty one, or dlinear's own output of the same kind."""

    _IS_INPUT = "holds the input"

    @contextmanager
    def staged(self) -> Iterator[Draft]:
        """A hidden folder to write in, which becomes the output only if the block succeeds."""
        self.check()
        home = self._draft_folder()
        remove_abandoned(self.filesystem, home, self._stem)
        with ExitStack() as cleanup:
            draft = Draft(cleanup.enter_context(draft_in(self.filesystem, home, self._stem)))
            if self._is_local:
                with self._reaching():
                    os.makedirs(draft.path)
                    copy_permissions(self.path, draft.path)
            with filling(self.name):
                yield draft
            with self._reaching():
                written = partial(entries_in, self.filesystem, draft.path)
                old, found = at_once(self.filesystem, self._check_existing, written)
                self._finish(draft, set(found), old)
            current_journal().before_replacing()
            with self._reaching():
                self._publish(draft, old)
                tidy = partial(remove_abandoned, self.filesystem, home, self._stem)
                at_once(self.filesystem, cleanup.close, partial(tidy, from_anywhere=True))

    def remove_own_files(self) -> None:
        """Remove dlinear's files of this kind, and the folder too if that leaves it empty."""
        remove_abandoned(self.filesystem, self._parent, self._stem, from_anywhere=True)
        with self._reaching(), draft_in(self.filesystem, self._parent, self._stem) as path:
            kinds = self._kinds(self._entries())
            if own := {name for name, kind in kinds.items() if kind == self.kind}:
                self._lock(path)
                self._exchange(own, Draft(path))
        if own and self._is_local:
            with suppress(OSError):
                os.rmdir(self._given)

    def _sample_file(self) -> str:
        return f"{self._given}/{part_name(0)}"

    def _is_own_part(self, path: str) -> bool:
        return self._kind_of(path) == self.kind

    def _draft_folder(self) -> str:
        """Beside the output, except for a bucket, or a local folder that has to stay in place."""
        if not self._is_local:
            return self._parent or self.path
        is_fixed = os.path.isdir(self.path) and (
            os.path.ismount(self.path)
            or os.path.samefile(self.path, os.curdir)
            or not os.access(self._parent, os.W_OK)
        )
        return self.path if is_fixed else self._parent

    def _check_existing(self) -> set[str]:
        """The names of the files that would be replaced. Raises if any of them may not be."""
        own_details = partial(details_of, self.filesystem, self.path)
        details, entries = at_once(self.filesystem, own_details, self._entries)
        # Some tools mark a folder on a store with an empty object.
        if details and details["type"] != "directory" and (self._is_local or details["size"]):
            raise self._irreplaceable("is a file and not a folder")
        kinds = self._kinds(entries)
        if foreign := entries.keys() - kinds.keys():
            name = min(foreign)
            what = (
                "a folder" if entries[name]["type"] == "directory" else "not one of dlinear's parts"
            )
            raise self._irreplaceable(f"holds {name!r}, which is {what}")
        if others := set(kinds.values()) - {self.kind}:
            raise Occupied(
                f"{self.name} holds {min(others)}, which not even overwrite=True replaces with "
                f"{self.kind}. Choose another name."
            )
        if entries and not self._overwrite:
            raise self._exists()
        return set(entries)

    def _entries(self) -> dict[str, dict]:
        entries = entries_in(self.filesystem, self.path)
        return {name: each for name, each in entries.items() if not is_draft(name)}

    def _kinds(self, entries: dict[str, dict]) -> dict[str, str]:
        """By name, the kind of each file that dlinear wrote."""
        files = [
            n for n, each in entries.items() if each["type"] == "file" and not each.get("islink")
        ]
        kinds = for_each(self._kind_of, map(self._inside, files))
        markers = dict.fromkeys(set(files).intersection(_MARKERS), self.kind)
        return {name: kind for name, kind in zip(files, kinds, strict=True) if kind} | markers

    def _kind_of(self, path: str) -> str | None:
        """The kind of output that the file belongs to, or None if dlinear did not write it."""
        import pyarrow as pa  # `dlinear status` starts sooner without it
        import pyarrow.parquet as pq

        name = path.rpartition("/")[2]
        if not _PART.fullmatch(name) and name != TRUTH:
            return None
        try:
            with RemoteFile(self.filesystem, path, path) as file:
                if name == TRUTH:
                    head = file.read(_HEAD_BYTES)
                    return FolderKind.GENERATED if _TRUTH_HEAD.match(head) else None
                footer = pq.read_metadata(file)
        except (FileNotFoundError, PermissionError, StorageError):
            raise
        except (OSError, pa.ArrowException):
            return None
        notes = footer.metadata or {}
        if (version := notes.get(_VERSION_KEY.encode())) is None:
            return None
        if version == b"1":
            return _kind_by_columns(footer.schema.names)
        return notes.get(KIND_KEY.encode(), b"").decode() or FolderKind.CONVERTED

    def _finish(self, draft: Draft, found: set[str], old: set[str]) -> None:
        """Check that the draft is whole, and give its files the old ones' permissions."""
        if lost := set(draft.names) - found:
            raise StorageError(
                f"{min(lost)} of {self.name} is missing. Either a worker wrote to a disk of its "
                "own, or another run wrote the same output. Give output on shared storage."
            )
        for name in draft.names if self._is_local and old else ():
            like = name if name in old else max(old)
            copy_permissions(self._inside(like), f"{draft.path}/{name}")

    def _publish(self, draft: Draft, old: set[str]) -> None:
        if self._is_local and posixpath.dirname(draft.path) != self.path:
            self._rename(old, draft)
            return
        self._lock(draft.path)
        if self._entries().keys() - {UNFINISHED} != old - {UNFINISHED}:
            if UNFINISHED not in old:
                remove(self.filesystem, self._inside(UNFINISHED))
            raise self._contested()
        self._exchange(old, draft)

    def _rename(self, old: set[str], draft: Draft) -> None:
        with draft_in(self.filesystem, self._parent, self._stem) as aside:
            try:
                if old:
                    os.rename(self.path, aside)
                    if not all(name in old or is_draft(name) for name in os.listdir(aside)):
                        raise self._contested()
                os.rename(draft.path, self.path)  # fails unless that is absent or empty
            except BaseException as error:
                with suppress(OSError):
                    os.rename(aside, self.path)
                if getattr(error, "errno", None) in (errno.EEXIST, errno.ENOENT, errno.ENOTEMPTY):
                    raise self._contested() from None
                raise

    def _lock(self, draft: str) -> None:
        """Create the marker, or take it over from a writer that has died."""
        marker, own = self._inside(UNFINISHED), posixpath.basename(draft).encode()
        if create_file(self.filesystem, marker, own):
            return
        holder = retried(self.filesystem.cat_file, marker).decode(errors="replace")
        is_busy = not self._overwrite or is_in_use(holder)
        if is_busy is None and is_draft(holder):
            current_journal().note(f"Making sure that no other machine is writing {self.name}.")
            before = self._entries()
            time.sleep(timeout("heartbeat"))
            is_busy = self._entries() != before
        if is_busy:
            raise self._contested()
        replace_file(self.filesystem, marker, own)

    def _exchange(self, old: set[str], draft: Draft) -> None:
        """Replace the old files by the draft's one by one, while the markers keep readers out."""
        filesystem, stale = self.filesystem, old.difference(_MARKERS)
        replace_file(filesystem, self._inside(_BLOCKER), _BLOCKER_TEXT)
        remove(filesystem, *map(self._inside, stale))
        if stale and (kept := stale & self._entries().keys()):
            raise PermissionError(f"the store did not delete {min(kept)}")
        move = os.rename if self._is_local else filesystem.cp_file
        for_each(lambda name: move(f"{draft.path}/{name}", self._inside(name)), draft.names)
        # On a store that ignores conditional writes, two runs may both have taken the lock.
        holder = content_of(filesystem, self._inside(UNFINISHED))
        if holder != posixpath.basename(draft.path).encode():
            raise self._contested()
        for marker in _MARKERS:
            remove(filesystem, self._inside(marker))
            if content_of(filesystem, self._inside(marker), 1) is not None:
                raise PermissionError(f"the store did not delete {marker}")

    def _inside(self, name: str) -> str:
        return f"{self.path}/{name}"

    def _contested(self) -> Occupied:
        return Occupied(
            f"Something else wrote to {self.name} during this run. Choose another name."
        )


def part_name(number: int) -> str:
    return f"part-{number:05d}.parquet"


def _kind_by_columns(columns: list[str]) -> FolderKind:
    """A part of version 1 does not state its kind."""
    if columns == [*(f"x{j}" for j in range(len(columns) - 2)), "y", "label"]:
        return FolderKind.GENERATED
    after = columns[columns.index("prediction") + 1 :] if "prediction" in columns else None
    if after is not None and all(re.fullmatch("probability.*|lower|upper", n) for n in after):
        return FolderKind.SCORES
    return FolderKind.CONVERTED
