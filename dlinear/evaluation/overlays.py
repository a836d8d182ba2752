"""The curves of several models' evaluations, in one figure."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.binary import BinaryEvaluation
from dlinear.evaluation.classes import ClassEvaluation
from dlinear.evaluation.plots import draw_diagonal
from dlinear.evaluation.regression import GlmEvaluation, RegressionEvaluation
from dlinear.model.plots import as_labels, name_axes, new_figure


class _Line(NamedTuple):
    """ticks: the labels of the values in `x`, if those are places and not numbers."""

    title: str
    xlabel: str
    ylabel: str
    x: Any
    y: Any
    has_diagonal: bool = True
    ticks: Sequence[str] = ()


def plot_overlaid(evaluations: Mapping[str, Evaluation[Any]]) -> Figure:
    """A panel for each curve that all of them have, with a line for each name."""
    panels = list(zip(*map(_lines, evaluations.values()), strict=False))
    figure, every_axes = new_figure(len(panels), width=max(3.6, 6 / len(panels)), height=3.8)
    for axes, lines in zip(every_axes, panels, strict=True):
        # Models often agree, and dashes let one line show through another.
        styles = cycle(["-", "--", "-.", ":"])
        drawn = [axes.plot(each.x, each.y, next(styles))[0] for each in lines]
        title, xlabel, ylabel, x, _, has_diagonal, ticks = lines[0]
        if has_diagonal:
            draw_diagonal(axes, np.nan_to_num(x).min())
        if ticks:
            axes.set_xticks(x, ticks, rotation=45, ha="right")
        name_axes(axes, title, xlabel, ylabel)
    labels = as_labels(evaluations)
    figure.legend(drawn, labels, frameon=False, loc="outside lower center", ncols=4)
    return figure


def _lines(evaluation: Evaluation[Any]) -> list[_Line]:
    if isinstance(evaluation, BinaryEvaluation):
        curves, bins = evaluation.curves, evaluation.calibration
        recall = curves["recall"]
        return [
            _Line("ROC", "False positive rate", "Recall", curves["false_positive_rate"], recall),
            _Line("Precision-recall", "Recall", "Precision", recall, curves["precision"], False),
            _Line("Calibration", "Predicted", "Observed", bins["predicted"], bins["observed"]),
        ]
    if isinstance(evaluation, ClassEvaluation):
        rates = evaluation.per_class
        places, labels = np.arange(len(rates)), as_labels(rates.index)
        return [
            _Line(rate.capitalize(), "", "", places, rates[rate], False, labels)
            for rate in ("precision", "recall")
        ]
    if isinstance(evaluation, RegressionEvaluation):
        return [_actual(evaluation.binned_residuals)]
    assert isinstance(evaluation, GlmEvaluation)
    exposure, target = evaluation.lorenz["exposure"], evaluation.lorenz["target"]
    lorenz = _Line("Lorenz curve", "Share of exposure", "Share of the target", exposure, target)
    return [_actual(evaluation.deciles), lorenz]


def _actual(bins: Any) -> _Line:
    return _Line("Calibration", "Predicted", "Mean of actual", bins["predicted"], bins["actual"])
