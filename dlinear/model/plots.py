"""The figures of a model, and what all figures share. None needs a display or uses pyplot."""

import base64
import io
import warnings
from collections.abc import Iterable

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlinear.errors import OptionError
from dlinear.model.curves import Curves
from dlinear.model.grids import Grid
from dlinear.model.model import Model, Search
from dlinear.model.rendering import largest, shortened
from dlinear.sources.levels import level_name

BLUE, ORANGE, GREY = "#1f6fb2", "#d9822b", "#8a93a1"
_MOST_TERMS = 40
MOST_ANNOTATED_CLASSES = 12
_LONGEST_LABEL = 40
_MOST_PANELS, _PANELS_ACROSS, _MOST_LEVELS = 36, 3, 25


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


def plot_coefficients(table: pd.DataFrame, level: float) -> Figure:
    table = table.dropna(subset="estimate")
    has_intervals = bool(table["std_error"].notna().any())
    title = "Coefficients" + f" with {100 * level:g}% intervals" * has_intervals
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


def plot_effects(model: Model) -> Figure:
    curves = Curves(model)
    if not (grids := curves.drawable(curves.sums.terms.variables)):
        raise OptionError(
            "The model stores no range or levels to draw over. Call curve() with values in `at`."
        )
    shown = grids[:_MOST_PANELS]
    across, down = min(len(shown), _PANELS_ACROSS), -(-len(shown) // _PANELS_ACROSS)
    figure = Picture(figsize=(4 * across, 3.3 * down), layout="constrained")
    for position, grid in enumerate(shown, 1):
        _draw_effect(figure.add_subplot(down, across, position), curves, grid)
    if len(shown) < len(grids):
        figure.suptitle(f"The first {len(shown)} of {len(grids):,} effects")
    if (classes := curves.sums.classes) and len(classes) <= MOST_ANNOTATED_CLASSES:
        lines = figure.axes[0].lines[: len(classes)]
        figure.legend(lines, as_labels(classes), title="Class", loc="outside right upper")
    return figure


def _draw_effect(axes: Axes, curves: Curves, grid: Grid) -> None:
    """A line for each class, or for levels a point for each."""
    (title,), n = as_labels([grid.index.name]), len(grid.index)
    table = curves.table(grid)[["ci_low", "effect", "ci_high"]].to_numpy()
    by_class = table.reshape(-1, n, 3).transpose(0, 2, 1)
    colours = [BLUE] if len(by_class) == 1 else [f"C{k}" for k in range(len(by_class))]
    if grid.is_continuous:
        for (low, effect, high), colour in zip(by_class, colours, strict=True):
            axes.plot(grid.index, effect, color=colour)
            axes.fill_between(grid.index, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.axhline(0, color=GREY, linestyle=":")
        name_axes(axes, title, "", "Effect")
        return
    rows = curves.level_rows(grid)
    shown = largest(np.ones(n, np.int64) if rows is None else rows, _MOST_LEVELS)
    places, shifts = np.arange(len(shown)), np.linspace(-0.4, 0.4, len(by_class) + 2)[1:-1]
    for (low, effect, high), colour, shift in zip(by_class, colours, shifts, strict=True):
        axes.plot(effect[shown], places + shift, "o", color=colour, markersize=4)
        axes.hlines(places + shift, low[shown], high[shown], color=colour)
    axes.axvline(0, color=GREY, linestyle=":")
    axes.set_yticks(places, as_labels(map(level_name, grid.index[shown])), fontsize="small")
    axes.set_ylim(len(shown) - 0.5, -0.5)
    name_axes(axes, title + f": {len(shown)} of {n:,} levels" * (len(shown) < n), "Effect", "")


def plot_search(search: Search, chosen: float) -> Figure:
    figure, (path, validation) = new_figure(2, width=5.5, height=4.5)
    lines = [path.plot(search.alpha, effects)[0] for effects in search.effects.values()]
    labels = as_labels(search.effects)
    figure.legend(
        lines, labels, loc="outside lower center", ncols=5, frameon=False, fontsize="small"
    )
    name_axes(path, "Path", "alpha", "Effect of a level, or of one standard deviation")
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
    return [shortened(name, _LONGEST_LABEL).replace("$", r"\$") for name in names]
