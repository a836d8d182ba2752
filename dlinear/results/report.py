"""One HTML page that needs no other file and runs no script."""

from matplotlib.figure import Figure

from dlinear.results.model import Model
from dlinear.results.plots import data_url, plot_search
from dlinear.results.rendering import Section, printable, render
from dlinear.results.summary import Summary
from dlinear.runtime.output.file import FileOutput


def write_report(model: Model, metrics: Section, curves: Figure, output: FileOutput) -> None:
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
    output.write(page.encode())
