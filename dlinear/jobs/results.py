"""What a job leaves in its folder. Earlier results stay until all the new ones are whole."""

import json
import threading

from dlinear.groups.results import read_summary
from dlinear.jobs.folder import METRICS, MODEL, REPORT, RESULT_FILES, SCORES, STATE, JobFolder
from dlinear.jobs.lease import Superseded
from dlinear.jobs.pipeline import Pipeline
from dlinear.results.rendering import Section, Table, number

_DRAFTS = f"{STATE}/drafts"
# Matplotlib is not thread-safe, and one worker can drive several jobs.
_plotting = threading.Lock()


def draft(folder: JobFolder, pipeline: Pipeline, by: str | None) -> None:
    """Evaluate the fitted model, and write the results where only `publish` will look."""
    evaluation, training = pipeline.evaluate(by), pipeline.evaluate_training()
    options = folder.options
    metrics = pipeline.metrics(evaluation) | {"held_out": pipeline.test is not None}
    folder.write(f"{_DRAFTS}/{METRICS}", json.dumps(metrics, indent=1).encode() + b"\n")
    model, report = (folder.url_of(f"{_DRAFTS}/{name}") for name in (MODEL, REPORT))
    pipeline.fitted.save(model, overwrite=True, storage_options=options)
    with _plotting:
        evaluation.save_report(report, training=training, overwrite=True, storage_options=options)


def publish(folder: JobFolder, has_scores: bool) -> None:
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
