"""Arguments and flags that several commands share. Nothing here imports a heavy library."""

from typing import Annotated, Any

from typer import Argument, Option


def _csv(*names: str, help: str) -> Any:
    return Option(*names, help=help, rich_help_panel="CSV input", show_default=False)


Data = Annotated[str, Argument(help="A Parquet file, folder, glob or URL, or a CSV file.")]
ModelFile = Annotated[str, Argument(help="A model file, from `fit --out` or `save`.")]
Scheduler = Annotated[
    str | None,
    Option(help="A Dask scheduler's address. Default: Dask's configuration, or this machine."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Weight = Annotated[str | None, Option("--sample-weight", help="The column of weights.")]
Report = Annotated[str | None, Option(help="Write an HTML report to this file.")]
Missing = Annotated[str | None, Option(help="For a null or NaN: error, drop or fill.")]
Unseen = Annotated[str | None, Option(help="For a new level: null, error or reference.")]
Threshold = Annotated[str | None, Option(help="A probability, or auto, prior, f1 or youden.")]

Separator = Annotated[str | None, _csv(help=r"The character between fields; \t is a tab.")]
Decimal = Annotated[str | None, _csv(help="The decimal mark, if it is a comma.")]
Encoding = Annotated[str | None, _csv(help="The encoding, if it is not UTF-8.")]
Skip = Annotated[int | None, _csv(help="The number of lines above the header.")]
Nulls = Annotated[list[str] | None, _csv("--null", help="A spelling of null. Can be repeated.")]
