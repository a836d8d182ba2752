"""Measure dlinear, its floors and its peers on the same files and cores. Needs Linux."""

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.chart import write_chart
from benchmarks.contestants import CONTESTANTS
from benchmarks.report import report, update_page
from benchmarks.results import Results, current_setting, processor_of
from benchmarks.runner import measure_all
from benchmarks.suites import workloads
from benchmarks.tables import Shelf

HOME = Path(__file__).parent
PAGE = HOME.parent / "docs" / "performance.md"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.scale <= 0 or options.repeats < 1:
        parser.error("--scale and --repeats must be above zero")
    known = workloads(Shelf(options.data.resolve(), options.scale))
    patterns = options.workloads or ["*"]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in known):
            parser.error(f"no workload matches {pattern!r}")
    chosen = [each for name, each in known.items() if any(fnmatch(name, p) for p in patterns)]
    if options.all:
        chosen = [replace(each, contestants=each.contestants + each.extras) for each in chosen]
    is_published = options.scale == 1 and not options.results
    scaled_results = options.data / f"results-{options.scale:g}.json"
    path = HOME / "results.json" if is_published else options.results or scaled_results

    setting = current_setting(options.scale)
    if options.report_only and not path.exists():
        parser.error(f"there are no results in {path}")
    is_partial = options.workloads or options.contestants or options.report_only
    merges = is_partial and path.exists() and not options.fresh
    results = Results.read(path) if merges else Results(setting)
    if not options.report_only:
        if not results.adopt(setting):
            other = [
                f"{name} {was}" for name, was in results.setting.items() if was != setting[name]
            ]
            parser.error(f"{path} is from another setting ({'; '.join(other)}): give --fresh")
        for each in (each for each in chosen if each.contestants):
            results.ran_on(each.name, processor_of(setting))
        measure_all(chosen, options.contestants or CONTESTANTS, options.repeats, results, path)
    print(report(results, known))
    write_chart(results, known, (PAGE if is_published else path).with_suffix(".png"))
    if is_published:
        update_page(PAGE, results, known)


def _parser() -> ArgumentParser:
    names = ", ".join(workloads(Shelf(HOME, 1)))
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", metavar="PATTERN", help=f"update only these globs over: {names}")
    add("--contestants", nargs="+", choices=CONTESTANTS, help="update only these")
    add("--all", action="store_true", help="add the slow peers, the largest tables and more shapes")
    add("--repeats", type=int, default=7, help="the most runs of each; slow ones get fewer")
    add("--scale", type=float, default=1.0, help="multiplies the tables' sizes; try 0.02")
    add("--data", type=Path, default=HOME / "data", help="where tables are kept between runs")
    add("--results", type=Path, help="a JSON to record in, which leaves the docs as they are")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--fresh", action="store_true", help="drop earlier results, as a full run does")
    start("--report-only", action="store_true", help="measure nothing")
    return parser


if __name__ == "__main__":
    main()
