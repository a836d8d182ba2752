"""Handing a job to a cluster, where it runs as one task on a worker.

The scheduler unpickles that task too, so this module imports nothing heavy until the job starts.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from distributed import Client, Reschedule, Worker, fire_and_forget, get_worker, worker_client

from dlinear.errors import ClusterError, DataError
from dlinear.jobs.folder import Attempt, JobFolder
from dlinear.jobs.lease import Cancelled, Lease, Superseded
from dlinear.runtime import calls, cluster
from dlinear.runtime.compatibility import JOB_MODULES, require_packages
from dlinear.runtime.dask_internals import is_closing, is_known, is_pending, scheduler_address
from dlinear.runtime.settings import timeout
from dlinear.runtime.storage import StorageOptions

if TYPE_CHECKING:
    from dlinear.jobs.job_file import Job

_REGISTER = "dlinear-jobs"
# Ahead of other waiting tasks. It gives its thread back at once.
_PRIORITY = 1000
_POLL_SECONDS = 0.02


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


def submit_job(job: "Job", *, overwrite: bool = False) -> Attempt:
    """Hand the job to the current Dask client's cluster, which then needs this process no more."""
    from dlinear.jobs.claiming import Claim

    claim = Claim(job, overwrite)
    if claim.finished:
        return claim.finished
    if (client := cluster.prepare()) is None:
        raise ClusterError("There is no cluster to submit to. Connect a distributed.Client first.")
    require_packages(client, JOB_MODULES)
    lease = Lease(job.folder, claim.begin("queued"), job.secrets)
    try:
        lease.note(f"Submitted to {scheduler_address(client)}.")
        lease.confirm()
        _hand_over(
            client, Submission(job.folder, lease.attempt, job.document, job.base, job.secrets)
        )
    except BaseException:
        # Whatever part of it reached the cluster must not start.
        job.folder.cancel(lease.attempt)
        lease.end("cancelled")
        raise
    return lease.attempt


def submitted_outputs(client: Client) -> list[str]:
    """The output folders, without credentials, from the first submitted to the last."""
    times = calls.ask(client, client.get_metadata, [_REGISTER], default={})
    return sorted(times, key=times.get)


def _hand_over(client: Client, submission: Submission) -> None:
    output = str(submission.folder)
    calls.ask(client, client.set_metadata, [_REGISTER, output], time.time())
    task = client.submit(_drive, submission, key=submission.key, priority=_PRIORITY)
    # fire_and_forget has no effect until the scheduler knows the task.
    deadline = time.monotonic() + timeout("reply")
    while not calls.ask(client, is_known, client, submission.key):
        if task.done() or time.monotonic() > deadline:
            raise ClusterError("The scheduler did not take the job. Look in its log.")
        time.sleep(_POLL_SECONDS)
    fire_and_forget(task)
    keeper = list(calls.ask(client, client.nthreads))[:1]
    calls.ask(
        client, client.run, _keep_queued, submission, workers=keeper, wait=False, on_error="ignore"
    )


# On a worker


def _drive(submission: Submission) -> None:
    """Run the job, as a Dask task. If its worker dies, Dask runs it again on another."""
    worker = get_worker()
    cluster.current_client()  # connects safely, even if another thread starts a job too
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


async def _keep_queued(submission: Submission, dask_worker: Worker) -> None:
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
