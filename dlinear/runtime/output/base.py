"""The rules that hold for every output, whether it is a file or a folder."""

import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import PurePath
from typing import Generic, TypeVar

from dlinear.errors import OptionError
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.parts import FolderKind
from dlinear.runtime.output.surroundings import table_around
from dlinear.runtime.storage import (
    Path,
    StorageError,
    StorageOptions,
    at_once,
    is_local,
    locate,
    reaching,
    redact,
)

Kind = TypeVar("Kind")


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
        parquet_kind = self.kind if isinstance(self.kind, FolderKind) else None
        # A table's readers follow its links, so both spellings count.
        for path in dict.fromkeys([self.path, posixpath.normpath(self._given)]):
            with self._reaching():
                found = table_around(self.filesystem, path, parquet_kind)
            if found:
                raise OptionError(
                    f"{self._called(role)} lies inside {redact(found[0])}, {found[1]}, and would "
                    "be taken for a part of it. Choose a place outside that folder."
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

    def _check_replaceable(self) -> None:
        with self._reaching():
            self._check_existing()
            if self._is_local:
                _require_writable(self._draft_folder())

    @abstractmethod
    def _check_existing(self) -> object:
        """Raise unless whatever is there may be replaced."""

    def _called(self, role: str) -> str:
        return f"{self.name}, {role}," if role else self.name

    def _sample_file(self) -> str:
        """The path of one file that will be written."""
        return self._given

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


def copy_permissions(old: str, new: str) -> None:
    """Copy a local path's owner, group, mode and access lists, as far as the disk allows."""
    with suppress(OSError):
        status = os.stat(old)
        for owner in (-1, status.st_uid):  # only root may give a file away
            with suppress(OSError, AttributeError):
                os.chown(new, owner, status.st_gid)
        shutil.copystat(old, new)
        os.utime(new)


def _require_writable(folder: str) -> None:
    nearest = next(
        path for path in [PurePath(folder), *PurePath(folder).parents] if os.path.exists(path)
    )
    if not os.path.isdir(nearest):
        raise NotADirectoryError
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"{nearest} is not writable")
