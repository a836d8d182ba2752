"""Running a job in this process: read, split, fit, evaluate, score and publish.

Earlier results stay in the folder until all the new ones are whole.
"""

import json
import threading
from collections.abc import Callable
from functools import partial

from dlinear.errors import rewording
from dlinear.estimators.by_group.results import read_summary
from dlinear.jobs.checkpoints import Checkpoints
from dlinear.jobs.claiming import Claim
from dlinear.jobs.folder import (
    CHECKPOINTS,
    METRICS,
    MODEL,
    REPORT,
    RESULT_FILES,
    SCORES,
    STAGED,
    STATE,
    Attempt,
    JobFolder,
)
from dlinear.jobs.job_file import Job, as_job_keys
from dlinear.jobs.lease import Lease, Superseded
from dlinear.jobs.pipeline import Pipeline
from dlinear.jobs.tables import Tables
from dlinear.model.rendering import Section, Table, number
from dlinear.runtime.fetch_cache import fetching_once
from dlinear.runtime.journal import journalling
from dlinear.runtime.runner import wrapping_passes

_DRAFTS = f"{STATE}/drafts"
# Matplotlib is not thread-safe, and one worker can drive several jobs.
_plotting = threading.Lock()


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
    with journalling(lease), wrapping_passes(checkpoints.run), fetching_once():
        split = tables.holdout() or job.split
        pipeline = Pipeline.of(
            job.estimator(), table, data.target, data.sample_weight, split, job.groups
        )
        for warning in pipeline.warnings:
            lease.warn(warning)
        pipeline.fit()
        _draft(folder, pipeline, job.evaluate.by)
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
    _publish(folder, has_scores=bool(job.score and pipeline.converged))
    # Checkpoints can hold a sample of the rows, and a staged CSV holds them all.
    folder.at_once(*(partial(folder.remove, name) for name in (CHECKPOINTS, STAGED)))

    warnings = pipeline.fit_warnings
    failure, others = (None, warnings) if pipeline.converged else (warnings[0], warnings[1:])
    for warning in others:
        lease.note(f"Warning: {warning}", quietly=True)
    return lease.end(
        "failed" if failure else "done", failure, converged=not failure, identity=tables.identity
    )


def _draft(folder: JobFolder, pipeline: Pipeline, by: str | None) -> None:
    """Evaluate the fitted model, and write the results where only `_publish` will look."""
    evaluation, training = pipeline.evaluate(by), pipeline.evaluate_training()
    options = folder.options
    metrics = pipeline.metrics(evaluation) | {"held_out": pipeline.test is not None}
    folder.write(f"{_DRAFTS}/{METRICS}", json.dumps(metrics, indent=1).encode() + b"\n")
    model, report = (folder.url_of(f"{_DRAFTS}/{name}") for name in (MODEL, REPORT))
    pipeline.fitted.save(model, overwrite=True, storage_options=options)
    with _plotting:
        evaluation.save_report(report, training=training, overwrite=True, storage_options=options)


def _publish(folder: JobFolder, has_scores: bool) -> None:
    """Move the drafts into place. The model is last, so if it opens, all results belong to it."""
    folder.withdraw_results()
    if not has_scores:
        folder.subfolder(SCORES).remove_own_files()
    for name in RESULT_FILES:
        if (content := folder.read(f"{_DRAFTS}/{name}")) is None:
            raise Superseded
        folder.result(name).write(content)
    folder.remove(_DRAFTS)


def model_as_text(folder: JobFolder) -> str:
    return repr(read_summary(folder.url_of(MODEL), folder.options))


def metrics_as_text(folder: JobFolder) -> str:
    metrics = json.loads(folder.read(METRICS) or b"")
    title = "Held-out rows" if metrics.pop("held_out") else "Training rows"
    title = "Test rows" if metrics.get("n_overlapping") else title
    for name in ("positive", "weight"):  # names, even if they are a number or null
        metrics.pop(name, None)
    rows = [[name, number(x)] for name, x in metrics.items() if isinstance(x, int | float | None)]
    return str(Section(title, metrics["warnings"], [Table([], rows)], metrics.get("notes", [])))
