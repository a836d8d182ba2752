"""The figures of a model and its evaluation. They need no display, and leave pyplot alone."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlinear.errors import OptionError
from dlinear.model.curves import Curves, commonest
from dlinear.model.grids import Grid
from dlinear.model.model import Model, Search
from dlinear.model.rendering import number, printable
from dlinear.sources.levels import level_name
from dlinear.stats.summaries.scores import Sweep

BLUE, ORANGE, GREY = "#1f6fb2", "#d9822b", "#8a93a1"
_MOST_TERMS = 40
_MOST_ANNOTATED_CLASSES = 12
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
    if (classes := curves.sums.classes) and len(classes) <= _MOST_ANNOTATED_CLASSES:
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
    shown = commonest(np.ones(n, np.int64) if rows is None else rows, _MOST_LEVELS)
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


def plot_curves(
    curves: pd.DataFrame, calibration: pd.DataFrame, threshold: float, metrics: Mapping[str, float]
) -> Figure:
    figure, (roc, tradeoff, calibrated, by_threshold) = new_figure(4, width=2.9)
    roc.plot(curves["false_positive_rate"], curves["recall"], color=BLUE)
    draw_diagonal(roc, 0)
    name_axes(roc, f"ROC (AUC {number(metrics['roc_auc'], 3)})", "False positive rate", "Recall")

    tradeoff.plot(curves["recall"], curves["precision"], color=BLUE, drawstyle="steps-pre")
    tradeoff.plot(metrics["recall"], metrics["precision"], "o", color=ORANGE)
    tradeoff.axhline(curves["precision"].iloc[-1], color=GREY, linestyle=":")
    tradeoff.set(xlim=(0, 1), ylim=(0, None))
    average = number(metrics["average_precision"], 3)
    name_axes(tradeoff, f"Precision-recall (AP {average})", "Recall", "Precision")

    calibrated.plot(calibration["predicted"], calibration["observed"], "o-", color=BLUE)
    draw_diagonal(calibrated, 0)
    name_axes(calibrated, "Calibration", "Predicted probability", "Observed share")

    inner = curves.iloc[1:-1]
    by_threshold.plot(inner["threshold"], inner["recall"], color=BLUE, label="Recall")
    by_threshold.plot(inner["threshold"], inner["precision"], color=ORANGE, label="Precision")
    by_threshold.axvline(threshold, color=GREY, linestyle=":", label="Threshold")
    by_threshold.legend(frameon=False)
    name_axes(by_threshold, "Moving the threshold", "Threshold", "")
    return figure


def plot_residuals(bins: pd.DataFrame, qq: pd.DataFrame) -> Figure:
    figure, (residuals, actual, quantiles) = new_figure(3, width=3.8)
    residuals.errorbar(
        bins["predicted"], bins["residual"], bins["spread"], fmt="o", color=BLUE, ecolor=GREY
    )
    residuals.axhline(0, color=GREY, linestyle=":")
    name_axes(residuals, "Binned residuals", "Predicted", "Mean residual and standard deviation")
    actual.plot(bins["predicted"], bins["actual"], "o", color=BLUE)
    draw_diagonal(actual, bins["predicted"].iloc[0])
    name_axes(actual, "Predicted against actual", "Predicted", "Mean of actual")
    quantiles.plot(qq["normal"], qq["residual"], ".", color=BLUE)
    quantiles.plot(qq["normal"], qq["line"], color=GREY, linestyle=":")
    name_axes(quantiles, "Normal Q-Q", "Normal quantile", "Quantile of the residuals")
    return figure


def plot_lift(deciles: pd.DataFrame, lorenz: pd.DataFrame, gini: float) -> Figure:
    figure, (lift, curve) = new_figure(2, width=5)
    lift.bar(deciles.index, deciles["actual"], color=BLUE, label="Actual")
    lift.plot(deciles.index, deciles["predicted"], "o-", color=ORANGE, label="Predicted")
    lift.set_xticks(deciles.index)
    lift.margins(y=0.2)
    lift.legend(frameon=False, loc="upper left", ncols=2)
    name_axes(lift, "Actual against predicted", "Decile of the predicted rate", "Rate")
    curve.plot(lorenz["exposure"], lorenz["target"], color=BLUE)
    draw_diagonal(curve, 0)
    title = f"Lorenz curve (Gini {number(gini, 3)})"
    name_axes(curve, title, "Share of exposure, from the lowest rate", "Share of the target")
    return figure


def plot_classes(confusion: pd.DataFrame, per_class: pd.DataFrame) -> Figure:
    figure, (matrix, rates) = new_figure(2, width=5, height=4)
    places, labels = np.arange(len(confusion)), as_labels(confusion.index)
    shares = confusion.div(confusion.sum(axis=1), axis=0).to_numpy()
    matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    if len(confusion) <= _MOST_ANNOTATED_CLASSES:
        for (row, column), share in np.ndenumerate(np.nan_to_num(shares)):
            colour = "white" if share > 0.5 else "black"
            matrix.text(column, row, f"{share:.0%}", ha="center", va="center", color=colour)
    named = slice(None, None, -(-len(confusion) // len(per_class)))  # as many as `rates` has
    matrix.set_xticks(places[named], labels[named], rotation=45, ha="right")
    matrix.set_yticks(places[named], labels[named])
    name_axes(matrix, "Share of each actual class", "Predicted", "Actual")
    places, labels = np.arange(len(per_class)), as_labels(per_class.index)
    rates.bar(places - 0.2, per_class["precision"], 0.4, color=ORANGE, label="Precision")
    rates.bar(places + 0.2, per_class["recall"], 0.4, color=BLUE, label="Recall")
    rates.set_xticks(places, labels, rotation=45, ha="right")
    rates.legend(frameon=False)
    name_axes(rates, "Precision and recall", "", "")
    return figure


def plot_gains(sweep: Sweep) -> Figure:
    figure, (axes,) = new_figure(1, width=4.6)
    flagged = sweep.true_positives + sweep.false_positives
    share, positives, negatives = flagged / flagged[-1], sweep.recall, sweep.false_positive_rate
    axes.plot(share, positives, color=BLUE, label="Positives")
    axes.plot(share, negatives, color=GREY, label="Negatives")
    widest = np.nan_to_num(np.abs(positives - negatives)).argmax()
    axes.plot(share[[widest, widest]], [negatives[widest], positives[widest]], color=ORANGE)
    axes.legend(frameon=False, loc="lower right")
    title = f"Cumulative gains (KS {number(sweep.ks, 3)})"
    name_axes(axes, title, "Share of rows, from the highest probability", "Share found")
    return figure


def plot_class_calibration(calibration: pd.DataFrame) -> Figure:
    figure, (axes,) = new_figure(1, width=6.5, height=4)
    classes = dict(iter(calibration.groupby(level="class", sort=False)))
    lines = [axes.plot(own["predicted"], own["observed"], ".-")[0] for own in classes.values()]
    if len(lines) <= _MOST_ANNOTATED_CLASSES:
        figure.legend(lines, as_labels(classes), frameon=False, loc="outside right upper")
    draw_diagonal(axes, 0)
    name_axes(axes, "Each class against the rest", "Predicted probability", "Observed share")
    return figure


def draw_diagonal(axes: Axes, through: float) -> None:
    axes.axline((through, through), slope=1, color=GREY, linestyle=":")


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
