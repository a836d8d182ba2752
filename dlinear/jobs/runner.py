"""Running a job in this process: read, split, fit, evaluate, score and publish."""

from collections.abc import Callable
from functools import partial

from dlinear.jobs import results
from dlinear.jobs.attempt import Attempt
from dlinear.jobs.checkpoints import Checkpoints
from dlinear.jobs.claiming import Claim
from dlinear.jobs.folder import CHECKPOINTS, SCORES, STAGED
from dlinear.jobs.job_file import Job, naming_job_keys
from dlinear.jobs.lease import Lease
from dlinear.jobs.pipeline import Pipeline
from dlinear.jobs.tables import Tables
from dlinear.runtime.fetch_cache import fetching_once
from dlinear.runtime.journal import journalling
from dlinear.runtime.runner import wrapping_passes


def run_job(
    job: Job, *, overwrite: bool = False, echo: Callable[[str], None] | None = None
) -> Attempt:
    """Run the job to its end, with its passes on the current Dask client if there is one.

    What is refused before the work starts is raised. How the work ended is returned.
    """
    claim = Claim(job, overwrite)
    if claim.finished:
        if echo:
            echo("The job is done already. overwrite=True runs it again.")
        return claim.finished
    lease = Lease(job.folder, claim.begin("running"), job.secrets, echo)
    try:
        with lease.held():
            return execute(job, claim.tables, lease)
    except (KeyboardInterrupt, SystemExit):
        lease.end("cancelled")
        raise
    except Exception as error:
        return lease.fail(error)


@naming_job_keys()
def execute(job: Job, tables: Tables, lease: Lease) -> Attempt:
    folder, data = job.folder, job.data
    lease.reserve_room()
    table = tables.open(data)
    tables.check_columns()
    # For CSV, the identity knows the text but not the files that it was turned into.
    checkpoints = Checkpoints(lease, [tables.identity, [f.file.identity for f in table.footers]])
    checkpoints.discard_others()
    with journalling(lease), wrapping_passes(checkpoints.run), fetching_once():
        split = tables.holdout() or job.split
        pipeline = Pipeline.of(
            job.estimator(), table, data.target, data.sample_weight, split, job.groups
        )
        for warning in pipeline.warnings:
            lease.warn(warning)
        pipeline.fit()
        results.draft(folder, pipeline, job.evaluate.by)
        lease.confirm()
        if job.score and pipeline.converged:
            n_rows = pipeline.fitted.predict_to_parquet(
                tables.open(job.score),
                folder.url_of(SCORES),
                job.score.keep,
                interval=job.score.interval,
                level=job.score.level,
                overwrite=True,
                storage_options=folder.options,
            )
            lease.note(f"Scored {n_rows:,} rows.")
    results.publish(folder, has_scores=bool(job.score and pipeline.converged))
    # Checkpoints can hold a sample of the rows, and a staged CSV holds them all.
    folder.at_once(*(partial(folder.remove, name) for name in (CHECKPOINTS, STAGED)))

    warnings = pipeline.fit_warnings
    failure, others = (None, warnings) if pipeline.converged else (warnings[0], warnings[1:])
    for warning in others:
        lease.note(f"Warning: {warning}", quietly=True)
    return lease.end(
        "failed" if failure else "done", failure, converged=not failure, identity=tables.identity
    )
