"""Where compiled kernels are kept: in a folder of the user's own, under a digest of their source.

numba keys its cache by the path of a function's file, and a shipped dlinear has another path in
each worker. So numba is shown a copy of the file, whose path depends only on its content.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import locket
import numba

# Far longer than any kernel takes to compile: the holder must have been suspended.
_WAIT_SECONDS = 60
_USER = os.getuid() if os.name == "posix" else None


def stable_copy(source: str, *context: object) -> Path:
    """A file that holds `source`, at one path for all processes that give the same arguments.

    Raises OSError if there is no private folder to keep it in.
    """
    digest = hashlib.sha256(repr((source, numba.__version__, context)).encode()).hexdigest()
    copy = _private_folder() / digest[:32] / "kernels.py"
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        with lock(copy):
            # Written only once, since some versions of numba go by its modification time.
            if not copy.exists():
                unfinished = copy.with_suffix(".unfinished")
                unfinished.write_text(source, encoding="utf-8")
                unfinished.replace(copy)
    return copy


def lock(path: Path) -> Any:
    """A lock on that name, which the operating system releases if its holder dies."""
    return locket.lock_file(f"{path}.lock", timeout=_WAIT_SECONDS)


def _private_folder() -> Path:
    for parent in filter(os.path.isabs, _parents()):
        with suppress(OSError):
            folder = Path(parent).resolve() / f"dlinear-kernels-{_USER}"
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            if _is_private(folder) and os.access(folder, os.W_OK):
                return folder
    raise OSError("no private folder can be written")


def _parents() -> Iterator[str]:
    if numba.config.CACHE_DIR:
        yield os.path.abspath(numba.config.CACHE_DIR)
    yield os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    yield tempfile.gettempdir()


def _is_private(folder: Path) -> bool:
    """numba runs what it finds there, so no other user may enter the folder or replace it."""
    if _USER is None:  # Windows has no such modes, and gives each user these folders.
        return True
    own = folder.lstat()
    if not stat.S_ISDIR(own.st_mode) or own.st_uid != _USER or own.st_mode & 0o077:
        return False
    # In a sticky folder, such as /tmp, others can write but cannot rename what is not theirs.
    return all(
        above.st_uid in (0, _USER) and (above.st_mode & stat.S_ISVTX or not above.st_mode & 0o022)
        for above in map(os.stat, folder.parents)
    )
