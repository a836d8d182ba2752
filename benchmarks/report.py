"""The results, as Markdown."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import median
from typing import Any

from benchmarks.markdown import markdown_table
from benchmarks.results import NotMeasured, Results
from benchmarks.targets import Target, targets

_PROJECTED_BYTES, _PROJECTED_WORKERS = 10**13, 1000
_PROJECTED_FROM = ("tenfold-linear", "tenfold-logistic", "wide-linear", "levels-logistic")

_NOTES = """\
Times are medians, from Parquet to coefficients, after start-up and a warm-up on a small table.
Files are in the page cache, except in beyond-ram. Workers have one thread and 1 GB each, unless the
settings say otherwise. Memory is the peak resident size in the first run, and a client's includes
its scheduler. A peer's passes are its iterations, and a pipeline's are those of its fit. The error
is the largest in any term's effect, over the largest effect, against an independent Newton solver;
for the formula, it is that of the fitted values.
The tables of tenfold, oversample and beyond-ram repeat the dense one: the first two as hard links.
"""


def report(results: Results) -> str:
    setting = results.setting
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    settings = {
        contestant: trial["settings"]
        for trials in results.trials.values()
        for contestant, trial in trials.items()
        if "settings" in trial
    }
    measures = ["seconds", "range", "runs", "over scan", "over dlinear", "passes"]
    sections = [
        f"{setting['processor']}, {setting['n_cores']} cores, {setting['ram_gib']} GiB; "
        f"BLAS {setting['blas']}; scale {setting['scale']:g}; {versions}.",
        "## Targets",
        markdown_table(
            ["figure", "measured", "target", "verdict"],
            (_verdict(target, results) for target in targets()),
        ),
        "## Measurements",
        _NOTES.strip(),
        markdown_table(
            ["workload", "contestant", *measures, "worker MB", "client MB", "error"],
            _measurements(results),
        ),
        "## Tables",
        markdown_table(
            ["workload", "rows", "features", "files", "GB"],
            (
                [name, f"{t['n_rows']:,}", t["n_features"], t["n_files"], _short(t["n_bytes"], 1e9)]
                for name, t in results.tables.items()
            ),
        ),
        "## Settings",
        markdown_table(["contestant", "settings"], settings.items()),
        "## Projection of first and last passes to 10 TB on 1,000 workers",
        "The last three columns are not measured: they scale the first three by bytes and workers, "
        "as if scheduling and storage were free and every task returned the whole summary.",
        markdown_table(
            ["pass", "seconds", "tasks", "summary kB", "seconds", "tasks", "summaries GB"],
            _projections(results),
        ),
    ]
    return "\n\n".join(sections)


def _verdict(target: Target, results: Results) -> list[str]:
    bound = f"{target.relation} {target.bound:g}" if target.relation else ""
    try:
        value = target.figure(results)
    except NotMeasured as reason:
        return [target.name, "", bound, str(reason)]
    verdict = "met" if target.is_met(value) else "**missed**"
    return [target.name, _short(value), bound, verdict if bound else ""]


def _measurements(results: Results) -> Iterator[list[Any]]:
    for workload, trials in results.trials.items():
        for contestant, trial in trials.items():
            if "failure" in trial:
                yield [workload, contestant, f"failed: {trial['failure']}", *[""] * 8]
                continue
            seconds = trial["seconds"]
            yield [
                workload,
                contestant,
                _short(median(seconds)),
                f"{_short(min(seconds))}-{_short(max(seconds))}",
                len(seconds),
                *(_ratio(results, workload, contestant, base) for base in ("scan", "dlinear")),
                _short(trial["n_passes"])
                + (", unconverged" if trial["converged"] is False else ""),
                _short(trial["worker_bytes"], 1e6),
                _short(trial["client_bytes"], 1e6),
                f"{trial['error']:.0e}" if "error" in trial else "",
            ]


def _ratio(results: Results, workload: str, contestant: str, base: str) -> str:
    try:
        return _short(results.seconds(workload, contestant) / results.seconds(workload, base))
    except NotMeasured:
        return ""


def _projections(results: Results) -> Iterator[list[str]]:
    for workload in _PROJECTED_FROM:
        with suppress(NotMeasured):
            first, *later = results.trial(workload)["passes"]
            table = results.tables[workload]
            growth = _PROJECTED_BYTES / table["n_bytes"]
            for each in (first, *later[-1:]):
                yield [
                    f"{workload}, {each['label'].lower()}",
                    _short(each["seconds"]),
                    _short(each["n_tasks"]),
                    _short(each["summary_bytes"], 1e3),
                    _short(each["seconds"] * growth * table["n_workers"] / _PROJECTED_WORKERS),
                    _short(each["n_tasks"] * growth),
                    _short(each["n_tasks"] * growth * each["summary_bytes"], 1e9),
                ]


def _short(value: float | None, unit: float = 1) -> str:
    if value is None:
        return ""
    return f"{value / unit:,.0f}" if value / unit >= 100 else f"{value / unit:.3g}"
