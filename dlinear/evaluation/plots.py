"""The figures of one model's evaluation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlinear.model.plots import (
    BLUE,
    GREY,
    MOST_ANNOTATED_CLASSES,
    ORANGE,
    as_labels,
    name_axes,
    new_figure,
)
from dlinear.model.rendering import number
from dlinear.stats.summaries.scores import Sweep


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
    if len(confusion) <= MOST_ANNOTATED_CLASSES:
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
    if len(lines) <= MOST_ANNOTATED_CLASSES:
        figure.legend(lines, as_labels(classes), frameon=False, loc="outside right upper")
    draw_diagonal(axes, 0)
    name_axes(axes, "Each class against the rest", "Predicted probability", "Observed share")
    return figure


def draw_diagonal(axes: Axes, through: float) -> None:
    axes.axline((through, through), slope=1, color=GREY, linestyle=":")
