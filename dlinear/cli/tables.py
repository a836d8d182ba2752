"""Commands that write Parquet."""

from typing import Annotated

from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli.terminal import tell

Folder = Annotated[str, Argument(help="The folder of Parquet to write.")]


@arg.expanding_flags
def convert(
    files: Annotated[list[str], Argument(help="CSV or TSV files, folders or globs: one table.")],
    folder: Folder,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Turn CSV of any size into Parquet.

    Example:
      dlinear convert loans.csv.gz loans/
    """
    from dlinear.sources.csv.conversion import convert_csv

    n_rows = convert_csv(csv.source(files, where), folder, overwrite)
    tell(f"Wrote {n_rows:,} rows.")


def generate(
    folder: Folder,
    rows: Annotated[int, Option(help="The number of rows.")],
    columns: Annotated[int, Option(help="The number of features, named x0, x1, ...")],
    positive_rate: Annotated[float, Option(help="The share of rows with label 1.")] = 0.02,
    random_state: Annotated[int, Option(min=0, help="Seeds the coefficients and the rows.")] = 0,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
) -> None:
    """Write synthetic data to try a fit on.

    It has `y` and a rare `label`. Their true coefficients are in _truth.json.

    Example:
      dlinear generate made/ --rows 1000000 --columns 20
    """
    from dlinear.sources import synthetic

    with arg.connected(scheduler):
        synthetic.generate(
            folder,
            rows,
            columns,
            positive_rate=positive_rate,
            seed=random_state,
            overwrite=overwrite,
        )
    tell(f"Wrote {rows:,} rows.")
