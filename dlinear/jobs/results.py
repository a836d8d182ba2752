"""What a job leaves in its folder. Earlier results stay until all the new ones are whole."""

import json
import threading
from contextlib import suppress

from dlinear.jobs.folder import METRICS, MODEL, REPORT, SCORES, STATE, JobFolder
from dlinear.jobs.pipeline import Pipeline
from dlinear.results.model_file import read_model
from dlinear.results.rendering import Section, Table, number
from dlinear.results.summary import Summary
from dlinear.runtime.storage import is_local

_DRAFTS = f"{STATE}/drafts"
# Matplotlib is not thread-safe, and one worker can drive several jobs.
_plotting = threading.Lock()


def draft(folder: JobFolder, pipeline: Pipeline) -> None:
    evaluation, options = pipeline.evaluate(), folder.options
    metrics = evaluation.to_dict() | {"held_out": pipeline.test is not None}
    folder.write(f"{_DRAFTS}/{METRICS}", json.dumps(metrics, indent=1).encode() + b"\n")
    model, report = (folder.url_of(f"{_DRAFTS}/{name}") for name in (MODEL, REPORT))
    pipeline.estimator.save(model, overwrite=True, storage_options=options)
    with _plotting:
        evaluation.save_report(report, overwrite=True, storage_options=options)


def publish(folder: JobFolder) -> None:
    for name in (REPORT, METRICS, MODEL):
        folder.move(f"{_DRAFTS}/{name}", name)
    folder.remove(_DRAFTS)


def remove_scores(folder: JobFolder) -> None:
    """An earlier model's would pass for the new model's."""
    for name in folder.names_in(SCORES):
        if name.startswith("part-") and name.endswith(".parquet"):
            folder.remove(f"{SCORES}/{name}")
    filesystem, path = folder.locate(SCORES)
    if is_local(filesystem):
        with suppress(OSError):
            filesystem.rmdir(path)


def model_as_text(folder: JobFolder) -> str:
    return repr(Summary(read_model(folder.url_of(MODEL), folder.options)))


def metrics_as_text(folder: JobFolder) -> str:
    metrics = json.loads(folder.read(METRICS) or b"")
    title = "Held-out rows" if metrics.pop("held_out") else "Training rows"
    metrics.pop("positive", None)  # a label, even if it is a number
    rows = [[name, number(x)] for name, x in metrics.items() if isinstance(x, int | float | None)]
    return str(Section(title, metrics["warnings"], [Table([], rows)], []))
