"""Holding a job's folder: an attempt's heartbeat and log, and noticing when it must stop."""

import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dlinear.errors import ClusterError, DataError, OptionError
from dlinear.jobs.folder import STATE, Attempt, JobFolder, State
from dlinear.runtime.calls import SchedulerLost
from dlinear.runtime.journal import Journal
from dlinear.runtime.storage import StorageOptions, redact

_BEATS_PER_PATIENCE = 20
_LONGEST_BEAT_SECONDS = 1.0
# Deleted at the end, so that the final record can be written even if the disk is full.
_RESERVE, _RESERVE_BYTES = f"{STATE}/reserve", 2**18

logger = logging.getLogger(__name__)


class Cancelled(Exception):
    """The user has asked for the job to stop."""


class Superseded(Exception):
    """The folder has passed to another attempt, or has been removed."""


class Lease(Journal):
    """The one writer of an attempt's record, and the journal of the job's work.

    secrets: storage options whose credentials are kept out of all that is recorded.
    echo: is called with each line of the log.
    """

    def __init__(
        self,
        folder: JobFolder,
        attempt: Attempt,
        secrets: StorageOptions = None,
        echo: Callable[[str], None] | None = None,
    ) -> None:
        self.folder, self.attempt = folder, attempt
        self._secrets, self._echo = secrets, echo
        self._lock = threading.RLock()
        self._stored: Attempt | None = None
        self._reason_to_stop: type[Exception] | None = None

    @property
    def interval(self) -> float:
        """The seconds between heartbeats."""
        return min(self.attempt.patience / _BEATS_PER_PATIENCE, _LONGEST_BEAT_SECONDS)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Heartbeats come from a thread of their own, since a solver may be busy for minutes."""
        over = threading.Event()

        def beat_until_over() -> None:
            while not over.wait(self.interval):
                # A lasting failure of the storage fails the next checkpoint too.
                with suppress(DataError, OSError):
                    self.beat()

        heart = threading.Thread(target=beat_until_over, name="dlinear-heartbeat", daemon=True)
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()

    def reserve_room(self) -> None:
        if self.folder.is_local:
            self.folder.write(_RESERVE, bytes(_RESERVE_BYTES))

    def note(self, message: str, *, quietly: bool = False, **changes: Any) -> None:
        """Add to the log and change the record. The next beat stores both."""
        message = redact(message, self._secrets)
        line = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}Z {message}"
        with self._lock:
            self.attempt = replace(self.attempt, log=(*self.attempt.log, line), **changes)
        if self._echo and not quietly:
            self._echo(message)

    def log(self, message: str) -> None:
        self.note(message)

    def warn(self, message: str) -> None:
        self.note(f"Warning: {message}")

    def before_replacing(self) -> None:
        """The new scores are whole, and must never be seen beside the earlier model."""
        self.confirm()
        self.folder.withdraw_results()

    def beat(self) -> None:
        """Look for a reason to stop, and store the record if it has changed or is growing old."""
        with self._lock:
            is_superseded, is_cancelled = self.folder.at_once(
                self._is_superseded, partial(self.folder.is_cancelled, self.attempt)
            )
            if is_superseded:
                self._reason_to_stop = Superseded
                return
            if is_cancelled:
                self._reason_to_stop = Cancelled
            age = time.time() - self.attempt.updated
            is_fresh = 0 <= age < self.folder.longest_silence(self.attempt)
            if self.attempt is not self._stored or not is_fresh:
                self.attempt = replace(self.attempt, updated=time.time())
                self.folder.update(self.attempt)
                self._stored = self.attempt

    def keep_going(self) -> None:
        """Raise if a beat has found a reason to stop."""
        if self._reason_to_stop:
            raise self._reason_to_stop

    def confirm(self) -> None:
        """Like `keep_going`, but on the folder as it is right now."""
        self.beat()
        self.keep_going()

    def end(self, state: State, error: str | None = None, **changes: Any) -> Attempt:
        error = error and redact(error, self._secrets)
        message = f"{state.capitalize()}: {error}" if error else f"{state.capitalize()}."
        self.note(message, quietly=True, state=state, error=error, **changes)
        try:
            if self.folder.is_local and not self._is_superseded():
                self.folder.remove(_RESERVE)
            self.beat()
        except (DataError, OSError) as failure:
            logger.critical("The job's last state (%s) could not be recorded: %s", message, failure)
        return self.attempt

    def fail(self, error: Exception) -> Attempt:
        """End in the state that the error calls for. Only an unforeseen one logs a traceback."""
        if isinstance(error, Cancelled):
            return self.end("cancelled")
        if isinstance(error, Superseded):
            return self.end("failed", f"{self.folder} was removed, or another run took it over.")
        if isinstance(error, SchedulerLost):
            return self.end("lost", str(error))
        if isinstance(error, DataError):
            # The next run must read a lake table's latest snapshot, in which the data may be fixed.
            return self.end("failed", str(error), snapshots={})
        if isinstance(error, ClusterError | OptionError | OSError):
            return self.end("failed", str(error))
        if isinstance(error, ModuleNotFoundError):
            return self.end("failed", f"{error}. Install dlinear's dependencies on every worker.")
        self.note("".join(traceback.format_exception(error)).rstrip(), quietly=True)
        return self.end("failed", f"{type(error).__name__}: {error}")

    def _is_superseded(self) -> bool:
        own, folder = self.attempt, self.folder
        stored, has_next = folder.at_once(
            partial(folder.attempt, own.number), partial(folder.has_attempt, own.number + 1)
        )
        # On a store without exclusive writes, a rival may have begun under the same number.
        is_own = stored and (stored.ticket, stored.started) == (own.ticket, own.started)
        return not is_own or has_next
