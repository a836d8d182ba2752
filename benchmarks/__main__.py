"""Measure dlinear, its floors and its peers on the same files and cores. Needs Linux."""

from argparse import ArgumentParser
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.chart import write_chart
from benchmarks.report import report
from benchmarks.results import Results, current_setting
from benchmarks.runner import measure_all
from benchmarks.workloads import CONTESTANTS, workloads

HOME = Path(__file__).parent


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.scale <= 0 or options.repeats < 1:
        parser.error("--scale and --repeats must be above zero")
    known = workloads(options.data.resolve(), options.scale)
    for pattern in options.workloads:
        if not any(fnmatch(name, pattern) for name in known):
            parser.error(f"no workload matches {pattern!r}")
    chosen = {n: w for n, w in known.items() if any(fnmatch(n, p) for p in options.workloads)}
    scaled_results = options.data / f"results-{options.scale:g}.json"
    path = options.results or (HOME / "results.json" if options.scale == 1 else scaled_results)

    setting = current_setting(options.scale)
    if options.report_only and not path.exists():
        parser.error(f"there are no results in {path}")
    results = Results.read(path) if path.exists() and not options.fresh else Results(setting)
    if not options.report_only:
        if results.setting != setting:
            parser.error(f"{path} is from other hardware, versions or scale: give --fresh")
        measure_all(chosen, options.contestants, options.repeats, results, path)
    print(report(results))
    write_chart(results, options.chart or path.with_suffix(".png"))


def _parser() -> ArgumentParser:
    names = ", ".join(workloads(HOME, 1))
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", default=["*"], metavar="PATTERN", help=f"globs over: {names}")
    add("--contestants", nargs="+", default=CONTESTANTS, choices=CONTESTANTS)
    add("--repeats", type=int, default=3, help="the most runs of each; slow ones get fewer")
    add("--scale", type=float, default=1.0, help="multiplies the tables' sizes; try 0.02")
    add("--data", type=Path, default=HOME / "data", help="where tables are kept between runs")
    add("--results", type=Path, help="the JSON to merge into; at scale 1, benchmarks/results.json")
    add("--chart", type=Path, help="a .png or .svg; by default, beside the results")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--fresh", action="store_true", help="replace earlier results instead of merging")
    start("--report-only", action="store_true", help="measure nothing")
    return parser


if __name__ == "__main__":
    main()
