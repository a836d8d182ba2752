"""The part of a submitted job that runs on a worker.

The scheduler unpickles what is here too, so it imports nothing heavy until the job starts.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from distributed import Reschedule, Worker, get_worker, worker_client

from dlinear.errors import ClusterError, DataError
from dlinear.jobs.attempt import Attempt
from dlinear.jobs.folder import JobFolder
from dlinear.jobs.lease import Cancelled, Lease, Superseded
from dlinear.runtime.cluster import current_client
from dlinear.runtime.dask_internals import is_closing, is_pending
from dlinear.runtime.storage import StorageOptions


@dataclass(frozen=True, repr=False)
class Submission:
    """What a worker needs to run a job. It holds credentials, so it has no repr for Dask to log."""

    folder: JobFolder
    queued: Attempt
    document: Mapping[str, Any]
    base: str
    secrets: StorageOptions

    @property
    def key(self) -> str:
        return f"dlinear-job-{self.queued.ticket}"


def drive(submission: Submission) -> None:
    """Run the job, as a Dask task. If its worker dies, Dask runs it again on another."""
    worker = get_worker()
    current_client()  # connects safely, even if another job starts in the next thread
    # It gives up its thread, so that even a lone one-thread worker can run the passes.
    with worker_client():
        if (lease := _take_over(submission)) is None:
            return
        lease.note(f"Running on the worker {worker.address}.")
        try:
            with lease.held():
                lease.confirm()
                _execute(submission, lease)
        except Exception as error:
            if is_closing(worker):
                raise Reschedule from None
            lease.fail(error)


async def keep_queued(submission: Submission, dask_worker: Worker) -> None:
    """Send heartbeats for a job that waits for a free thread, or it would count as lost."""
    lease = Lease(submission.folder, submission.queued)
    try:
        while True:
            await asyncio.sleep(lease.interval)
            is_waiting = await is_pending(dask_worker, submission.key)
            with suppress(DataError, OSError):
                await asyncio.to_thread(lease.confirm)
            if not is_waiting:
                raise ClusterError(
                    "The job never started: it was cancelled in Dask, or its worker could not "
                    "reach the output. Look in the workers' logs, and submit it again."
                )
    except (Cancelled, ClusterError, Superseded) as reason:
        await asyncio.to_thread(lease.fail, reason)


def _take_over(submission: Submission) -> Lease | None:
    """Begin a new attempt. None if the job is over, or has been submitted again since."""
    folder, last = submission.folder, submission.folder.latest()
    if last is None or last.ticket != submission.queued.ticket:
        return None
    if not last.is_active and last.state != "lost":
        return None
    now = time.time()
    attempt = replace(
        last, number=last.number + 1, state="running", started=now, updated=now, error=None, log=()
    )
    return Lease(folder, attempt, submission.secrets) if folder.begin(attempt) else None


def _execute(submission: Submission, lease: Lease) -> None:
    from dlinear.jobs.job_file import Job
    from dlinear.jobs.runner import execute
    from dlinear.jobs.tables import Tables

    job = Job.of(submission.document, submission.base)
    execute(job, Tables(job, lease.attempt.snapshots), lease)
