"""Running a job in this process: read, split, fit, evaluate, take its steps, and publish.

Earlier results stay in the folder until all the new ones are whole.
"""

import json
from collections.abc import Callable
from functools import partial

from dlinear.errors import rewording
from dlinear.estimators.by_group.results import read_summary
from dlinear.evaluation.metrics import bracketed
from dlinear.evaluation.segmenting import By
from dlinear.jobs.checkpoints import Checkpoints
from dlinear.jobs.claiming import Claim
from dlinear.jobs.drafts import Drafts
from dlinear.jobs.folder import (
    CHECKPOINTS,
    METRICS,
    MODEL,
    REPORT,
    STAGED,
    Attempt,
    JobFolder,
)
from dlinear.jobs.job_file import Job, as_job_keys
from dlinear.jobs.lease import Lease
from dlinear.jobs.pipeline import Pipeline
from dlinear.jobs.sections import InputSection
from dlinear.jobs.tables import Tables
from dlinear.model.rendering import Section, Table, number
from dlinear.runtime.journal import journalling
from dlinear.runtime.runner import wrapping_passes
from dlinear.runtime.scratch_space import using_scratch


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


@rewording(as_job_keys)
def execute(job: Job, tables: Tables, lease: Lease) -> Attempt:
    folder, data = job.folder, job.data
    lease.reserve_room()
    table = tables.open(data)
    tables.check_columns()
    # For CSV, the identity knows the text but not the files that it was turned into.
    checkpoints = Checkpoints(lease, [tables.identity, [f.file.identity for f in table.footers]])
    checkpoints.discard_others()
    with journalling(lease), wrapping_passes(checkpoints.run), using_scratch():
        split = tables.holdout() or job.split
        pipeline = Pipeline.of(
            job.estimator(), table, data.target, data.sample_weight, split, job.groups
        )
        for warning in pipeline.warnings:
            lease.warn(warning)
        pipeline.fit()
        steps = [step for step in job.steps.values() if pipeline.converged or not step.needs_model]
        for step in steps:
            step.check_model(pipeline)
        with Drafts(folder) as drafts:
            _draft(drafts, pipeline, job.evaluate.by)
            for step in steps:
                lease.confirm()
                rows = tables.open(step) if isinstance(step, InputSection) else pipeline.train
                step.run(job, pipeline, rows, drafts)
            lease.confirm()
    # Checkpoints can hold a sample of the rows, and a staged CSV holds them all.
    folder.at_once(*(partial(folder.remove, name) for name in (CHECKPOINTS, STAGED)))

    warnings = pipeline.fit_warnings
    failure, others = (None, warnings) if pipeline.converged else (warnings[0], warnings[1:])
    for warning in others:
        lease.note(f"Warning: {warning}", quietly=True)
    return lease.end(
        "failed" if failure else "done", failure, converged=not failure, identity=tables.identity
    )


def _draft(drafts: Drafts, pipeline: Pipeline, by: By) -> None:
    """Evaluate the fitted model, and draft the results that every job has."""
    evaluation, training = pipeline.evaluate(by), pipeline.evaluate_training()
    held_out = pipeline.test is not None
    drafts.write_json(METRICS, pipeline.metrics(evaluation) | {"held_out": held_out})
    drafts.save(MODEL, pipeline.fitted.save)
    drafts.save(REPORT, partial(evaluation.save_report, training=training))


def model_as_text(folder: JobFolder) -> str:
    return repr(read_summary(folder.url_of(MODEL), folder.options))


def metrics_as_text(folder: JobFolder) -> str:
    metrics = json.loads(folder.read(METRICS) or b"")
    title = "Held-out rows" if metrics.pop("held_out") else "Training rows"
    title = "Test rows" if metrics.get("n_overlapping") else title
    for name in ("positive", "weight"):  # names, even if they are a number or null
        metrics.pop(name, None)
    # The file of an earlier release may lack the intervals and the notes.
    intervals = {
        name: bracketed(each["ci_low"], each["ci_high"])
        for name, each in metrics.get("intervals", {}).items()
        if None not in (each["ci_low"], each["ci_high"])
    }
    rows = [
        [name, number(value), intervals.get(name, "")]
        for name, value in metrics.items()
        if isinstance(value, int | float | None)
    ]
    notes = ["In brackets are 95% intervals."] if intervals else []
    notes += metrics.get("notes", [])
    return str(Section(title, metrics["warnings"], [Table([], rows)], notes))
