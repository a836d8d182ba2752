"""A job's output folder: the only thing that its runner and its watchers have in common.

Each attempt has a numbered record, which is created exclusively and has one writer. So a runner
that was presumed lost cannot overwrite the state of the one that took its place.
"""

import json
import posixpath
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime import storage
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import (
    METRICS_FILE,
    MODEL_FILE,
    PROFILE_FILE,
    REPORT_FILE,
    FileKind,
    FileOutput,
    create_file,
    replace_file,
)
from dlinear.runtime.output.folder import FolderKind, FolderOutput
from dlinear.runtime.storage import StorageOptions, reaching, redact

State: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled", "lost"]

MODEL, METRICS, REPORT = USUAL_RESULTS = "model.json", "metrics.json", "report.html"
PROFILE, PROFILE_REPORT = "profile.json", "profile.html"
CROSS_VALIDATION, DRIFT = "cross-validation.json", "drift.json"
SCORES, RESIDUALS = RESULT_FOLDERS = "scores", "residuals"


def format_of(name: str) -> str:
    """The `format` with which a step's JSON file starts."""
    return f"dlinear-{name.removesuffix('.json')}"


# Every file that a job can have, in the order in which they are published.
RESULT_FILES = {
    **{
        name: FileKind("job's result", rb'\{\s*"format":\s*"%b"' % format_of(name).encode())
        for name in (PROFILE, CROSS_VALIDATION, DRIFT)
    },
    PROFILE_REPORT: PROFILE_FILE,
    REPORT: REPORT_FILE,
    METRICS: METRICS_FILE,
    MODEL: MODEL_FILE,
}
# The underscore hides it from readers of Parquet.
STATE = "_job"
ATTEMPTS, CHECKPOINTS, STAGED = f"{STATE}/attempts", f"{STATE}/checkpoints", f"{STATE}/staged"

_FORMAT, _VERSION = "dlinear-job", 1
_READ_TRIES, _READ_PAUSE_SECONDS = 20, 0.1
_RECORDS_PER_PATIENCE = 4


@dataclass(frozen=True)
class Attempt:
    """One process's work on a job.

    number: from 1. The attempt with the highest number owns the folder.
    ticket: identifies one `run` or `submit`. It stays when another worker takes the job over.
    identity: a digest of the job's options and of its data's files.
    patience: the seconds after `updated` at which an attempt that is not over counts as lost.
    n_passes: finished so far, of which `n_replayed` came from checkpoints.
    snapshots: by path, the state of each Delta Lake or Iceberg table, on which the job resumes.
    """

    number: int
    ticket: str
    identity: str
    state: State
    patience: float
    scheduler: str | None = None
    started: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    n_passes: int = 0
    n_replayed: int = 0
    converged: bool | None = None
    error: str | None = None
    log: tuple[str, ...] = ()
    snapshots: dict[str, str] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")

    def after_silence(self, seconds: float) -> Self:
        """The attempt as it stands if its record has not changed for so long."""
        if not self.is_active or seconds <= self.patience:
            return self
        error = (
            f"Nothing has worked on the job for {seconds:.0f} s: its process or its cluster has "
            "gone. Run or submit it again to resume it. If its workers keep dying, look in their "
            "logs."
        )
        return replace(self, state="lost", error=error)

    def to_json(self) -> bytes:
        content = {"format": _FORMAT, "version": _VERSION, **asdict(self)}
        return json.dumps(content, indent=1).encode() + b"\n"

    @classmethod
    def from_json(cls, content: bytes, name: str) -> Self | None:
        """None if the content is not a whole record."""
        try:
            fields: dict[str, Any] = json.loads(content)
            if fields.pop("format") != _FORMAT:
                return None
            if (version := fields.pop("version")) == _VERSION:
                return cls(log=tuple(fields.pop("log")), **fields)
        except (AttributeError, KeyError, TypeError, ValueError):
            return None
        raise DataError(
            f"{name} has format version {version!r}, and this dlinear reads version {_VERSION}. "
            "Upgrade dlinear."
        )


@dataclass(frozen=True, repr=False)
class JobFolder:
    url: str
    options: StorageOptions = None

    def __str__(self) -> str:
        return redact(self.url).rstrip("/")

    def url_of(self, name: str) -> str:
        return posixpath.join(self.url, name)

    def locate(self, name: str = "") -> tuple[AbstractFileSystem, str]:
        filesystem, path = storage.locate(self.url_of(name), self.options)
        # Other processes change the folder all the time.
        filesystem.invalidate_cache()
        return filesystem, path

    @property
    def is_local(self) -> bool:
        return storage.is_local(storage.locate(self.url, self.options)[0])

    def at_once(self, *calls: Callable[[], Any]) -> list[Any]:
        return storage.at_once(self.locate()[0], *calls)

    def exists(self, name: str) -> bool:
        # A store takes one request to read an absent file, but two to give its details.
        look = storage.details_of if self.is_local else storage.content_of
        with self._reaching(name, "read") as place:
            return look(*place) is not None

    def names_in(self, name: str) -> list[str]:
        with self._reaching(name, "read") as place:
            return sorted(storage.names_in(*place))

    def read(self, name: str) -> bytes | None:
        with self._reaching(name, "read") as place:
            return storage.content_of(*place)

    def write(self, name: str, content: bytes) -> None:
        """For the job's own state. Its results go through `result` and `subfolder`."""
        with self._reaching(name, "write to") as place:
            replace_file(*place, content)

    def remove(self, name: str) -> None:
        with self._reaching(name, "remove") as place:
            storage.remove_tree(*place)

    def result(self, name: str, inputs: Footprint | None = None) -> FileOutput:
        return FileOutput(RESULT_FILES[name], self.url_of(name), True, self.options, inputs)

    def subfolder(self, name: str, inputs: Footprint | None = None) -> FolderOutput:
        return FolderOutput(FolderKind.SCORES, self.url_of(name), True, self.options, inputs)

    def output(self, name: str, inputs: Footprint | None = None) -> FileOutput | FolderOutput:
        return self.result(name, inputs) if name in RESULT_FILES else self.subfolder(name, inputs)

    def withdraw_results(self) -> set[str]:
        """Empty the earlier files, so that a kill can never leave them beside newer results.

        Removing them would lose their permissions and links. Returns the names of the empty ones.
        """
        names, empty = list(reversed(RESULT_FILES)), set()
        contents = self.at_once(*(partial(self.read, name) for name in names))
        for name, content in zip(names, contents, strict=True):
            # The user may have a file of their own under the name of a step's result.
            if content and (name in USUAL_RESULTS or re.match(RESULT_FILES[name].start, content)):
                self.result(name).write(b"")
                empty.add(name)
            elif content == b"":
                empty.add(name)
        return empty

    def longest_silence(self, attempt: Attempt) -> float:
        """The seconds for which a live attempt may leave its record as it is.

        On a disk it is written at every heartbeat. A bucket may keep every version of it, so there
        it is written less often.
        """
        return 0.0 if self.is_local else attempt.patience / _RECORDS_PER_PATIENCE

    def numbers(self) -> list[int]:
        matches = (re.fullmatch(r"(\d+)\.json", name) for name in self.names_in(ATTEMPTS))
        return sorted(int(match[1]) for match in matches if match)

    def attempt(self, number: int) -> Attempt | None:
        name = _record(number)
        for _ in range(_READ_TRIES):
            if (content := self.read(name)) is None:
                return None
            if attempt := Attempt.from_json(content, f"{self}/{name}"):
                return attempt
            time.sleep(_READ_PAUSE_SECONDS)  # it may only just have been created
        raise DataError(f"{self}/{name} is damaged. Remove it once no job is running there.")

    def has_attempt(self, number: int) -> bool:
        return self.exists(_record(number))

    def latest(self) -> Attempt | None:
        """The attempt that owns the folder. Without a recent heartbeat it is not active."""
        numbers = self.numbers()
        attempt = self.attempt(numbers[-1]) if numbers else None
        if attempt is None:
            return None
        attempt = attempt.after_silence(time.time() - attempt.updated)
        if attempt.state == "lost" and self.is_cancelled(attempt):
            return replace(attempt, state="cancelled", error=None)
        return attempt

    def status(self) -> Attempt:
        if attempt := self.latest():
            return attempt
        raise DataError(f"There is no job in {self}. Give the `output` of its job file.")

    def begin(self, attempt: Attempt) -> bool:
        """Create the attempt's record. False if another attempt has taken its number."""
        with self._reaching(_record(attempt.number), "write to") as place:
            return create_file(*place, attempt.to_json())

    def update(self, attempt: Attempt) -> None:
        self.write(_record(attempt.number), attempt.to_json())

    def cancel(self, attempt: Attempt) -> None:
        self.write(_cancellation(attempt), b"")

    def is_cancelled(self, attempt: Attempt) -> bool:
        return self.exists(_cancellation(attempt))

    @contextmanager
    def _reaching(self, name: str, action: str) -> Iterator[tuple[AbstractFileSystem, str]]:
        with reaching(self.url_of(name), action, self.options):
            yield self.locate(name)


def _record(number: int) -> str:
    return f"{ATTEMPTS}/{number:06d}.json"


def _cancellation(attempt: Attempt) -> str:
    return f"{STATE}/cancel-{attempt.ticket}"
