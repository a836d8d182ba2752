"""The `drift` command."""

from typing import Annotated

from typer import Option

from dlinear.cli import arguments as arg
from dlinear.cli.models import _load
from dlinear.cli.terminal import print_result


@arg.expanding_flags
def drift(
    model: arg.ModelFile,
    data: arg.Data,
    reference: Annotated[
        str, Option(metavar="DATA", help="The rows to compare with, such as the training rows.")
    ],
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare each of its segments of the new rows.")
    ] = None,
    as_json: arg.Json = False,
    where: arg.Where = None,
    reference_where: Annotated[
        str | None, Option(metavar="CONDITION", help="As --where, for the reference.")
    ] = None,
    scheduler: arg.Scheduler = None,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Measure how far new rows are from a reference. It needs no target.

    Example:
      dlinear drift model.json this-month/ --reference loans/ --by region
    """
    estimator, _ = _load(model, arg.ScoringFlags(), of_one_model="`dlinear drift`")
    with arg.connected(scheduler):
        table = arg.open_data(data, csv, where)
        found = estimator._drift(table, arg.open_data(reference, csv, reference_where), by)
    print_result(found, as_json)
