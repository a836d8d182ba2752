"""The record of one attempt at a job, as its folder stores it."""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

from dlinear.errors import DataError

State: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled", "lost"]

_FORMAT, _VERSION = "dlinear-job", 1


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
