"""The `profile` command."""

from typing import Annotated

import typer
from typer import Option

from dlinear.cli import arguments as arg
from dlinear.cli.terminal import print_result, shell_word
from dlinear.errors import OptionError


@arg.expanding_flags
def profile(
    data: arg.Data,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    sample_weight: arg.Weight = None,
    report: Annotated[
        str | None, Option(help="Write an HTML report to this file.", metavar="FILE")
    ] = None,
    as_json: arg.Json = False,
    formula_only: Annotated[
        bool, Option("--formula-only", help="Print only the formula, to pass it to `fit`.")
    ] = False,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Describe every column, find ids and leaks, and suggest a formula.

    Example:
      dlinear profile loans/ --target default --report loans.html
    """
    from dlinear.profiling import result
    from dlinear.runtime.footprint import Footprint
    from dlinear.runtime.output.file import PROFILE_FILE, FileOutput
    from dlinear.runtime.storage import redact

    if as_json and formula_only:
        raise OptionError("Give only one of --json and --formula-only.")
    if report is not None:
        FileOutput(PROFILE_FILE, report, overwrite, inputs=Footprint.of_urls(data)).check()
    with arg.connected(scheduler):
        found = result.profile(arg.open_data(data, csv, where), target, sample_weight)
    if report is not None:
        found.save_report(report, overwrite=overwrite)
    if formula_only:
        typer.echo(found.formula)
        return
    print_result(found, as_json)
    if target is not None and not as_json:
        words = ["dlinear", "fit", "logistic" if found.classes else "linear", redact(data)]
        flags = {"sample_weight": sample_weight, "where": where, "scheduler": scheduler}
        if found.positive is not None and found.positive != found.classes[-1]:
            flags["positive"] = str(found.positive)
        flags |= csv.given() | {"missing": "indicate", "formula": found.formula}
        for name, value in flags.items():
            words += _flag(name, value)
        typer.echo(f"\nTo fit it:\n  {' '.join(map(shell_word, words))} --out model.json")


def _flag(name: str, value: object) -> list[str]:
    if isinstance(value, list):
        return [word for each in value for word in ("--null", each)]
    flag = f"--{name.replace('_', '-')}"
    return [] if value is None else [flag] if value is True else [flag, str(value)]
