"""The headline results, as a chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.contestants import label
from benchmarks.results import Results
from benchmarks.workload import Workload

_PANELS = (
    "dense-linear",
    "dense-logistic",
    "flights-logistic",
    "repeated-logistic",
    "clicks-logistic",
    "levels-logistic",
)
_COLOURS = {"dlinear": "#1f6fb5", "scan": "#cfd4d9", "by_column": "#cfd4d9"}
_NAMES = {"scan": "scan, no fit", "by_column": "by column, no fit"}
_PEER_COLOUR = "#858d95"


def write_chart(results: Results, workloads: Mapping[str, Workload], path: Path) -> None:
    """Writes nothing if no headline workload was measured."""
    panels = [workload for workload in _PANELS if workload in results.trials]
    if not panels:
        return
    n_rows = (len(panels) + 1) // 2
    figure = Figure(figsize=(10, 0.5 + 2.2 * n_rows), layout="constrained")
    for place, workload in enumerate(panels, start=1):
        times = results.all_seconds(workload)
        order = sorted(times, key=times.__getitem__, reverse=True)
        axes = figure.add_subplot(n_rows, 2, place)
        bars = axes.barh(
            [_NAMES.get(who) or label(who) for who in order],
            [times[who] for who in order],
            color=[_COLOURS.get(who, _PEER_COLOUR) for who in order],
        )
        axes.bar_label(bars, fmt="{:.3g} s", padding=3)
        n_rows_measured = results.tables[workload]["n_rows"]
        axes.set_title(f"{workloads[workload].title}\n{n_rows_measured:,} rows", loc="left")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"From Parquet to coefficients, on {results.setting['n_cores']} cores")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
