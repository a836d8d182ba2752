"""One HTML page that needs no other file and runs no script."""

from matplotlib.figure import Figure

from dlinear.results.model import Model
from dlinear.results.plots import data_url, plot_search
from dlinear.results.rendering import Section, printable, render
from dlinear.results.summary import Summary
from dlinear.runtime.storage import Path, StorageOptions, refuse_existing, write_atomically


def write_report(
    model: Model,
    metrics: Section,
    curves: Figure,
    url: Path,
    overwrite: bool,
    storage_options: StorageOptions = None,
) -> None:
    if not overwrite:
        refuse_existing(url, storage_options)
    summary = Summary(model)
    pictures = {"The coefficients": data_url(summary.plot())}
    if model.search:
        pictures["The search for alpha"] = data_url(plot_search(model.search, model.fit.alpha))
    page = render(
        "report.html",
        title=f"A model of {printable(model.target)}",
        parts=[
            (metrics, {"The evaluation's plots": data_url(curves)}),
            (summary.section(), pictures),
        ],
    )
    write_atomically(url, page.encode(), storage_options)
