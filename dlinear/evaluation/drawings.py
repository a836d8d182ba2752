"""Laying out partial effects as SVG. A report may have hundreds, and Matplotlib is too slow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.ticker import MaxNLocator

from dlinear.evaluation.partial_effects import PartialEffect
from dlinear.model.rendering import number, printable, rounded
from dlinear.stats.arrays import Floats

# Pixels, which templates/effect.html shares.
FRAME = {"left": 52, "right": 326, "top": 8, "bottom": 128, "floor": 162, "bar": 110}
_HISTOGRAM_HEIGHT = 24
_FEWEST_DIGITS, _ALL_DIGITS = 4, 17


@dataclass(frozen=True)
class _Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[Floats | float], start: float, end: float) -> Self:
        known = np.concatenate([np.ravel(each) for each in values])
        low, high = known[np.isfinite(known)].min(), known[np.isfinite(known)].max()
        margin = 0.0 if low < high else abs(low) or 1.0
        return cls(low - margin, high + margin, start, end)

    def __call__(self, values: Any) -> Any:
        return np.round(np.interp(values, (self.low, self.high), (self.start, self.end)), 1)

    def ticks(self) -> list[tuple[float, str]]:
        values = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        values = [value + 0.0 for value in values if self.low <= value <= self.high]
        for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
            if len(set(labels := [rounded(value, digits) for value in values])) == len(values):
                break
        return list(zip(self(values), labels, strict=True))


def drawn(effect: PartialEffect) -> dict[str, Any]:
    """The values that templates/effect.html needs to draw the effect."""
    shape = _bars(effect) if effect.bars else _curves(effect)
    return shape | {"title": printable(effect.title), "n_hidden": effect.n_hidden}


def _bars(effect: PartialEffect) -> dict[str, Any]:
    ends = [_with_interval(bar.estimate, bar.half_width) for bar in effect.bars]
    axis = _Axis.around([0.0, *ends], 2, FRAME["bar"] - 2)
    bars = [
        {
            "label": printable(bar.label),
            "rows": number(bar.rows, undefined=""),
            "text": bar.note or rounded(bar.estimate, 3) + _plus_or_minus(bar.half_width),
            "places": axis(own) if np.isfinite(bar.estimate) else None,
        }
        for bar, own in zip(effect.bars, ends, strict=True)
    ]
    return {"bars": bars, "zero": axis(0.0)}


def _curves(effect: PartialEffect) -> dict[str, Any]:
    assert effect.x is not None and effect.histogram is not None and effect.edges is not None
    ends = [_with_interval(curve.estimate, curve.half_width) for curve in effect.curves]
    across = _Axis.around([effect.x], FRAME["left"], FRAME["right"])
    up = _Axis.around([0.0, *ends], FRAME["bottom"], FRAME["top"])
    x, counts, edges = across(effect.x), effect.histogram, across(effect.edges)
    curves = [
        {
            "label": printable(curve.label),
            "line": _points(x, up(middle)),
            "band": _points(np.append(x, x[::-1]), up(np.append(low, high[::-1]))),
        }
        for curve, (low, middle, high) in zip(effect.curves, ends, strict=True)
    ]
    # Bins may differ in width, so a bar's area stands for its rows.
    spans = np.diff(effect.edges)
    density = counts / spans if spans.all() else counts
    # Round up, so that a bar with few rows is still visible.
    heights = np.ceil((_HISTOGRAM_HEIGHT * density / (density.max() or 1)).round(6)).astype(int)
    widths = np.maximum(np.diff(edges) - 1, 1).round(1)
    return {
        "curves": curves,
        "zero": up(0.0),
        "x_name": printable(effect.x_name),
        "x_ticks": across.ticks(),
        "y_ticks": up.ticks(),
        "histogram": list(zip(edges, widths, heights, map(number, counts.tolist()), strict=False)),
        "tallest": number(int(counts[density.argmax()])),
    }


def _with_interval(estimate: Floats | float, half_width: Floats | float) -> Floats:
    """The low end, the estimate and the high end. Without an interval, all are the estimate."""
    half_width = np.nan_to_num(half_width)
    return np.array([estimate - half_width, estimate, estimate + half_width])


def _plus_or_minus(half_width: float) -> str:
    return f" ± {rounded(half_width, 2)}" if np.isfinite(half_width) else ""


def _points(x: Floats, y: Floats) -> str:
    return " ".join(f"{a:g},{b:g}" for a, b in zip(x, y, strict=True) if np.isfinite(b))
