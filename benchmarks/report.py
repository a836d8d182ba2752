"""The results, as Markdown: in full for the terminal, and as the tables of the docs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.contestants import FLOORS, label
from benchmarks.markdown import markdown_table
from benchmarks.results import NotMeasured, Results, processor_of
from benchmarks.workload import Workload

Workloads = Mapping[str, Workload]

# A page marks each place for a table with a pair of comments.
_PLACE = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def report(results: Results, workloads: Workloads) -> str:
    measures = ["seconds", "range", "runs", "passes", "worker MB", "client MB", "error"]
    return "\n\n".join(
        [
            _machine(results, workloads),
            markdown_table(["workload", "contestant", *measures], _measurements(results)),
            _stores(results, workloads),
            _targets(results, workloads),
        ]
    )


def update_page(page: Path, results: Results, workloads: Workloads) -> None:
    def filled(place: re.Match[str]) -> str:
        return f"{place[1]}{_SECTIONS[place[2]](results, workloads)}\n{place[3]}"

    page.write_text(_PLACE.sub(filled, page.read_text()))


def _machine(results: Results, workloads: Workloads) -> str:
    setting = results.setting
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    lines = [f"{processor_of(setting)}, {setting['n_cores']} cores, {setting['ram_gib']} GiB."]
    for processor in dict.fromkeys(results.elsewhere.values()):
        names = (f"`{name}`" for name, own in results.elsewhere.items() if own == processor)
        lines.append(f"These ran on another, {processor}: {', '.join(names)}.")
    return "\n".join([*lines, f"Versions: {versions}."])


def _peers(results: Results, workloads: Workloads) -> str:
    def row(name: str) -> list[str]:
        own, times = results.trial(name), results.peer_seconds(name)
        fastest, *others = sorted(times, key=times.__getitem__)
        best = results.trial(name, fastest)
        return [
            workloads[name].title,
            _floors(results, name),
            f"**{_short(results.seconds(name))}**",
            f"{label(fastest)} {_short(times[fastest])}",
            f"{results.lead(name):.1f}",
            ", ".join(f"{label(peer)} {_short(times[peer])}" for peer in others),
            f"{_gigabytes(own)} / {_gigabytes(best)}",
            f"{_error(own)} / {_error(best)}" if "error" in own else "",
        ]

    header = ["Workload", "Floor, s", "dlinear, s", "Fastest peer, s", "Lead", "Other peers, s"]
    compared = [name for name in _measured(results, workloads) if results.peer_seconds(name)]
    return markdown_table([*header, "Peak GB", "Error"], map(row, compared))


def _alone(results: Results, workloads: Workloads) -> str:
    def row(name: str) -> list[str]:
        trial = results.trial(name)
        figures = _short(results.seconds(name)), _short(trial["n_passes"]), _gigabytes(trial)
        return [workloads[name].title, _floors(results, name), *figures]

    alone = [name for name in _measured(results, workloads) if not results.peer_seconds(name)]
    header = ["Workload", "Floor, s", "dlinear, s", "Passes", "Peak GB"]
    return markdown_table(header, map(row, alone))


def _stores(results: Results, workloads: Workloads) -> str:
    def row(name: str) -> list[str]:
        times, peers = results.all_seconds(name), results.peer_seconds(name)
        return [
            workloads[name].title,
            _short(times.get("disk")),
            _short(times.get("polars")),
            f"**{_short(times['dlinear'])}**",
            ", ".join(f"{label(peer)} {_short(seconds)}" for peer, seconds in peers.items()),
            f"{results.requests(name):,}",
            f"{results.fetched(name):.2f}",
            _gigabytes(results.trial(name)),
        ]

    times = ["From disk, s", "Polars' scan, s", "dlinear, s", "Polars and a peer, s"]
    header = ["Workload", *times, "Requests", "Bytes over wanted", "Peak GB"]
    return markdown_table(header, map(row, _measured(results, workloads, from_store=True)))


def _targets(results: Results, workloads: Workloads) -> str:
    def rows() -> Iterator[list[str]]:
        for name in filter(results.trials.__contains__, workloads):
            for target in workloads[name].targets:
                try:
                    value = target.figure(results, name)
                    figure = _short(value), "met" if target.is_met(value) else "**missed**"
                except NotMeasured as reason:
                    figure = "", str(reason)
                yield [f"`{name}`", target.name, f"{target.relation} {target.bound:g}", *figure]

    return markdown_table(["Workload", "Figure", "Target", "Measured", "Verdict"], rows())


_SECTIONS = {
    "machine": _machine,
    "peers": _peers,
    "alone": _alone,
    "stores": _stores,
    "targets": _targets,
}


def _measured(results: Results, workloads: Workloads, from_store: bool = False) -> Iterator[str]:
    for name, workload in workloads.items():
        with suppress(NotMeasured):
            results.trial(name)
            if bool(workload.conditions) == from_store:
                yield name


def _floors(results: Results, workload: str) -> str:
    times = results.all_seconds(workload)
    return ", ".join(f"{label(each)} {_short(times[each])}" for each in FLOORS if each in times)


def _measurements(results: Results) -> Iterator[list[Any]]:
    for workload, trials in results.trials.items():
        for contestant, trial in trials.items():
            if "failure" in trial:
                yield [workload, contestant, f"failed: {trial['failure']}", *[""] * 6]
                continue
            seconds = trial["seconds"]
            yield [
                workload,
                contestant,
                _short(median(seconds)),
                f"{_short(min(seconds))}-{_short(max(seconds))}",
                len(seconds),
                _short(trial["n_passes"]) + ", unconverged" * (trial["converged"] is False),
                _short(trial["worker_bytes"], 1e6),
                _short(trial["client_bytes"], 1e6),
                _error(trial),
            ]


def _gigabytes(trial: dict[str, Any]) -> str:
    return f"{(trial['worker_bytes'] or trial['client_bytes']) / 1e9:.2f}"


def _error(trial: dict[str, Any]) -> str:
    return f"{trial['error']:.0e}" if "error" in trial else ""


def _short(value: float | None, unit: float = 1) -> str:
    if value is None:
        return ""
    return f"{value / unit:,.0f}" if value / unit >= 100 else f"{value / unit:.3g}"
