"""Handing a job to a cluster, and listing the jobs that a scheduler was handed."""

import time
from typing import TYPE_CHECKING

from distributed import Client, fire_and_forget

from dlinear.errors import ClusterError
from dlinear.jobs.attempt import Attempt
from dlinear.jobs.driver import Submission, drive, keep_queued
from dlinear.jobs.lease import Lease
from dlinear.runtime import calls, cluster
from dlinear.runtime.compatibility import JOB_MODULES, require_packages
from dlinear.runtime.dask_internals import is_known, scheduler_address
from dlinear.runtime.settings import timeout

if TYPE_CHECKING:
    from dlinear.jobs.job_file import Job

_REGISTER = "dlinear-jobs"
# Ahead of other waiting tasks. It gives its thread back at once.
_PRIORITY = 1000
_POLL_SECONDS = 0.02


def submit_job(job: "Job", *, overwrite: bool = False) -> Attempt:
    """Hand the job to the current Dask client's cluster, which then needs this process no more."""
    from dlinear.jobs.claiming import Claim  # listing jobs has no need of scikit-learn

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
    task = client.submit(drive, submission, key=submission.key, priority=_PRIORITY)
    # fire_and_forget has no effect until the scheduler knows the task.
    deadline = time.monotonic() + timeout("reply")
    while not calls.ask(client, is_known, client, submission.key):
        if task.done() or time.monotonic() > deadline:
            raise ClusterError("The scheduler did not take the job. Look in its log.")
        time.sleep(_POLL_SECONDS)
    fire_and_forget(task)
    keeper = list(calls.ask(client, client.nthreads))[:1]
    calls.ask(
        client, client.run, keep_queued, submission, workers=keeper, wait=False, on_error="ignore"
    )
