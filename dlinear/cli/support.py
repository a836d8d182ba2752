"""From flags to the objects that commands work with, and from results to the terminal."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from dlinear.cli.arguments import CsvFlags
from dlinear.errors import OptionError

if TYPE_CHECKING:
    from dlinear.sources.csv.options import CsvSource
    from dlinear.sources.parquet.table import ParquetTable


def names(text: str | None, columns: Collection[str] = ()) -> list[str] | None:
    """A list that is separated by commas. A name that holds one goes in double quotes."""
    import csv

    if text is None:
        return None
    parts = next(csv.reader([text]), [])
    return [part if part in columns else part.strip() for part in parts]


def csv_source(paths: Sequence[str], flags: CsvFlags, where: str | None) -> "CsvSource":
    from dlinear.sources.csv.fields import with_usual_nulls
    from dlinear.sources.csv.options import CsvSource

    options = flags.given()
    if flags.separator:
        options["separator"] = flags.separator.replace(r"\t", "\t")
    options["column_names"] = names(flags.column_names)
    options["nulls"] = with_usual_nulls(flags.nulls or ())
    return CsvSource(paths, **options, where=where)


def open_data(path: str, flags: CsvFlags, where: str | None) -> "ParquetTable":
    from dlinear.sources.inputs import open_files
    from dlinear.sources.parquet.table import ParquetSource

    if flags.given():
        return open_files(csv_source([path], flags, where))
    return open_files(ParquetSource(path, where=where))


def check_outputs(
    overwrite: bool,
    data: str,
    *,
    model: str | None = None,
    report: str | None = None,
    folder: str | None = None,
) -> None:
    """Before the data is opened, so that no work is wasted. Writing checks them again."""
    from dlinear.runtime.footprint import Footprint
    from dlinear.runtime.output.file import MODEL_FILE, REPORT_FILE, FileOutput
    from dlinear.runtime.output.folder import FolderOutput

    asked: list[tuple[Any, str | None]] = [
        (partial(FileOutput, MODEL_FILE), model),
        (partial(FileOutput, REPORT_FILE), report),
        (FolderOutput, folder),
    ]
    inputs = Footprint.of_urls(data)
    outputs = [make(url, overwrite, None, inputs) for make, url in asked if url is not None]
    for output in outputs:
        output.check()
    if len({output.path for output in outputs}) < len(outputs):
        raise OptionError(f"{outputs[-1].name} is another output too. Choose another name.")


def scheduler_address(flag: str | None) -> str | None:
    import dask

    return flag or dask.config.get("scheduler-address", None)


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Work inside runs on the cluster at the address, or on the one that Dask is configured for."""
    if not (address := scheduler_address(address)):
        yield
        return
    from dlinear.runtime.cluster import connect

    with connect(address):
        yield


def print_json(content: Any) -> None:
    typer.echo(json.dumps(content, indent=1, allow_nan=False))
