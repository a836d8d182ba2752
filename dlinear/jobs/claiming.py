"""Deciding whether a job may start in its folder, and taking the folder for it."""

import time
import uuid
from contextlib import suppress

from dlinear.errors import DataError
from dlinear.jobs.folder import RESULT_FILES, RESULT_FOLDERS, STATE, Attempt, JobFolder, State
from dlinear.jobs.job_file import Job
from dlinear.jobs.tables import Tables
from dlinear.runtime import cluster
from dlinear.runtime.dask_internals import scheduler_address
from dlinear.runtime.journal import current_journal
from dlinear.runtime.settings import timeout
from dlinear.runtime.storage import is_local, reaching

_POLL_SECONDS = 0.1
_QUIET_SECONDS = 3.0


class Claim:
    """A job's claim on its folder. Nothing there changes until `begin` has passed its checks.

    finished: the attempt that has already done the same job, if the job need not run again.
    """

    def __init__(self, job: Job, overwrite: bool) -> None:
        self._folder = folder = job.folder
        self.tables, self._results = Tables(job), job.results
        self._last = last = _once_idle(folder)
        if last and last.converged is None and last.snapshots not in ({}, self.tables.snapshots):
            # An unfinished job goes on with the tables as they were, if they can still be read.
            with suppress(DataError):
                if (earlier := Tables(job, last.snapshots)).are_those_of(last):
                    earlier.check(opened_by_worker=False)
                    self.tables = earlier
        self._same = last if last and self.tables.are_those_of(last) else None
        results = {*RESULT_FILES, *RESULT_FOLDERS}.intersection(folder.names_in(""))
        if results and not self._same and not overwrite:
            origin = "from other data or options" if last else "that no job wrote"
            raise FileExistsError(
                f"{folder} already holds results {origin}. Choose another `output`, or replace "
                "them with overwrite=True."
            )
        is_done = results >= set(job.results) and self._same and self._same.state == "done"
        self.finished = self._same if is_done and not overwrite else None

    def begin(self, state: State) -> Attempt:
        self.tables.check(opened_by_worker=state == "queued")
        self._folder.at_once(*(self._folder.output(name).check for name in self._results))
        _require_shared(self._folder)
        client = cluster.current_client()
        resumed = self._same if self._same and self._same.converged is None else None
        attempt = Attempt(
            number=self._last.number + 1 if self._last else 1,
            ticket=uuid.uuid4().hex,
            identity=self.tables.identity,
            state=state,
            patience=timeout("heartbeat"),
            scheduler=scheduler_address(client) if client else None,
            n_passes=resumed.n_passes if resumed else 0,
            snapshots=self.tables.snapshots,
        )
        if not self._folder.begin(attempt):
            raise _taken(self._folder)
        return attempt


def _require_shared(folder: JobFolder) -> None:
    """Raise unless every worker can write the job's state."""
    filesystem, path = folder.locate(STATE)
    if is_local(filesystem):
        with reaching(folder.url, "write to"):
            filesystem.makedirs(path, exist_ok=True)
    cluster.require_writable(filesystem, path, str(folder))


def _once_idle(folder: JobFolder) -> Attempt | None:
    """The last attempt, once it is known to be over. Raises if it is still running.

    An attempt that has only just died looks active, so this waits for its next heartbeat.
    """
    first = attempt = folder.latest()
    started, told = time.monotonic(), False
    while first and attempt and attempt.is_active:
        if attempt.updated != first.updated:
            raise _taken(folder)
        waited = time.monotonic() - started
        if waited > attempt.patience:  # its clock was ahead of this one
            break
        if waited > _QUIET_SECONDS + folder.longest_silence(attempt) and not told:
            current_journal().note(f"The last run in {folder} is silent. Making sure it is over.")
            told = True
        time.sleep(_POLL_SECONDS)
        attempt = folder.latest()
    return attempt


def _taken(folder: JobFolder) -> FileExistsError:
    return FileExistsError(
        f"A job is already running in {folder}. Follow it with `dlinear status`, or stop "
        "it with `dlinear cancel`."
    )
