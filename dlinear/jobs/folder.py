"""A job's output folder: the only thing that its runner and its watchers have in common.

Each attempt has a numbered record, which is created exclusively and has one writer. So a runner
that was given up for lost cannot overwrite the state of the one that took its place.
"""

import posixpath
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dlinear.errors import DataError
from dlinear.jobs.attempt import Attempt
from dlinear.runtime import storage
from dlinear.runtime.storage import StorageOptions, reaching, redact

MODEL, METRICS, REPORT, SCORES = "model.json", "metrics.json", "report.html", "scores"
# The underscore hides it from readers of Parquet.
STATE = "_job"
ATTEMPTS, CHECKPOINTS, STAGED = f"{STATE}/attempts", f"{STATE}/checkpoints", f"{STATE}/staged"

_READ_TRIES, _READ_PAUSE_SECONDS = 20, 0.1
_LOST = (
    "Nothing has worked on the job for {:.0f} s: its process or its cluster has gone. Run or "
    "submit it again to resume it. If its workers keep dying, look in their logs."
)


@dataclass(frozen=True, repr=False)
class JobFolder:
    url: str
    options: StorageOptions = None

    def __str__(self) -> str:
        return redact(self.url).rstrip("/")

    def url_of(self, name: str) -> str:
        return posixpath.join(self.url, name)

    def locate(self, name: str = "") -> tuple[Any, str]:
        filesystem, path = storage.locate(self.url_of(name), self.options)
        # Other processes change the folder all the time.
        filesystem.invalidate_cache()
        return filesystem, path

    def exists(self, name: str) -> bool:
        filesystem, path = self.locate(name)
        with reaching(self.url_of(name), "read", self.options):
            return filesystem.exists(path)

    def names_in(self, name: str) -> list[str]:
        filesystem, path = self.locate(name)
        with reaching(self.url, "read", self.options):
            with suppress(FileNotFoundError, NotADirectoryError):
                return sorted(map(posixpath.basename, filesystem.ls(path, detail=False)))
            return []

    def read(self, name: str) -> bytes | None:
        filesystem, path = self.locate(name)
        with reaching(self.url_of(name), "read", self.options):
            with suppress(FileNotFoundError):
                return filesystem.cat_file(path)
            return None

    def write(self, name: str, content: bytes) -> None:
        storage.write_atomically(self.url_of(name), content, self.options)

    def move(self, name: str, new_name: str) -> None:
        filesystem, path = self.locate(name)
        with reaching(self.url_of(new_name), "write", self.options):
            filesystem.mv(path, self.locate(new_name)[1])

    def remove(self, name: str) -> None:
        filesystem, path = self.locate(name)
        with reaching(self.url_of(name), "remove", self.options), suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)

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
        """The attempt that owns the folder. One that has fallen silent is no longer active."""
        numbers = self.numbers()
        attempt = self.attempt(numbers[-1]) if numbers else None
        if attempt is None:
            return None
        if attempt.is_active and (silence := time.time() - attempt.updated) > attempt.patience:
            attempt = replace(attempt, state="lost", error=_LOST.format(silence))
        if attempt.state == "lost" and self.is_cancelled(attempt):
            return replace(attempt, state="cancelled", error=None)
        return attempt

    def status(self) -> Attempt:
        if attempt := self.latest():
            return attempt
        raise DataError(f"There is no job in {self}. Give the `output` of its job file.")

    def begin(self, attempt: Attempt) -> bool:
        """False if another attempt has taken the number."""
        url = self.url_of(_record(attempt.number))
        return storage.write_if_absent(url, attempt.to_json(), self.options)

    def update(self, attempt: Attempt) -> None:
        self.write(_record(attempt.number), attempt.to_json())

    def cancel(self, attempt: Attempt) -> None:
        self.write(_cancellation(attempt), b"")

    def is_cancelled(self, attempt: Attempt) -> bool:
        return self.exists(_cancellation(attempt))


def _record(number: int) -> str:
    return f"{ATTEMPTS}/{number:06d}.json"


def _cancellation(attempt: Attempt) -> str:
    return f"{STATE}/cancel-{attempt.ticket}"
