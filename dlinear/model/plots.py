"""Figures of a model. They need no display, and leave pyplot's state alone."""

import base64
import io
import warnings
from collections.abc import Iterable

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlinear.model.model import Search
from dlinear.model.rendering import printable

BLUE, ORANGE, GREY = "#1f6fb2", "#d9822b", "#8a93a1"
_MOST_TERMS = 40
_LONGEST_LABEL = 40


class Picture(Figure):
    """A figure that a notebook shows, whichever backend is active."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def data_url(figure: Figure) -> str:
    """The figure as SVG. Its text stays text, so the browser finds a font for any script."""
    image = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def plot_coefficients(table: pd.DataFrame) -> Figure:
    table = table.dropna(subset="estimate")
    title = "Coefficients" + " with 95% intervals" * bool(table["std_error"].notna().any())
    if len(table) > _MOST_TERMS:
        # Unlike an estimate, a test statistic does not depend on the column's units.
        strength = table["statistic" if table["statistic"].notna().any() else "estimate"].abs()
        table = table[strength.rank(ascending=False, method="first") <= _MOST_TERMS]
        title += f": the {len(table)} strongest"
    figure, (axes,) = new_figure(1, width=8, height=1.2 + 0.22 * len(table))
    places, half_width = np.arange(len(table)), (table["ci_high"] - table["estimate"]).fillna(0)
    axes.errorbar(table["estimate"], places, xerr=half_width, fmt="o", color=BLUE, markersize=4)
    axes.axvline(0, color=GREY, linestyle=":")
    axes.set_yticks(places, as_labels(table.index))
    axes.invert_yaxis()
    name_axes(axes, title, "Estimate, in the data's own units", "")
    return figure


def plot_search(search: Search, chosen: float) -> Figure:
    figure, (path, validation) = new_figure(2, width=5.5, height=4)
    lines = [path.plot(search.alpha, effects)[0] for effects in search.effects.values()]
    path.legend(lines, as_labels(search.effects), frameon=False, fontsize="x-small")
    name_axes(path, "Path", "alpha", "Effect of one standard deviation")
    loss, error = np.array(search.mean_loss), np.array(search.std_error)
    validation.plot(search.alpha, loss, color=BLUE)
    validation.fill_between(search.alpha, loss - error, loss + error, color=BLUE, alpha=0.2)
    name_axes(validation, "Validation", "alpha", "Mean held-out loss and its standard error")
    smallest = min(filter(None, search.alpha), default=1.0)
    for axes in (path, validation):
        axes.axvline(chosen, color=GREY, linestyle=":")
        if 0 in search.alpha:
            axes.set_xscale("symlog", linthresh=smallest)
        else:
            axes.set_xscale("log")
    return figure


def new_figure(n_panels: int, width: float, height: float = 3.1) -> tuple[Figure, list[Axes]]:
    figure = Picture(figsize=(n_panels * width, height), layout="constrained")
    return figure, list(figure.subplots(1, n_panels, squeeze=False)[0])


def name_axes(axes: Axes, title: str, xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.set_title(title, fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)


def as_labels(names: Iterable[object]) -> list[str]:
    """Names as short labels. Dollar signs are escaped, or Matplotlib would read them as TeX."""
    texts = map(printable, names)
    short = (t if len(t) <= _LONGEST_LABEL else t[: _LONGEST_LABEL - 1] + "…" for t in texts)
    return [text.replace("$", r"\$") for text in short]
