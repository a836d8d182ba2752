"""From flags to the objects that commands work with."""

import csv
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from dlinear.cli.arguments import CsvFlags
from dlinear.errors import OptionError

if TYPE_CHECKING:
    from distributed import Client

    from dlinear.sources.csv.options import CsvSource
    from dlinear.sources.parquet.table import ParquetTable


def names(text: str | None, columns: Collection[str] = ()) -> list[str] | None:
    """The names in a list that is separated by commas. A name that holds one goes in double quotes.

    Spaces around a name are dropped, unless one of the `columns` is spelt with them.
    """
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
    """Refuse outputs before the data is opened, so that no work is wasted. Writing checks again."""
    from dlinear.runtime.footprint import Footprint
    from dlinear.runtime.output.file import MODEL_FILE, REPORT_FILE, FileOutput
    from dlinear.runtime.output.folder import FolderKind, FolderOutput
    from dlinear.runtime.output.places import Output

    inputs = Footprint.of_urls(data)
    outputs: list[Output] = [
        FileOutput(kind, url, overwrite, inputs=inputs)
        for kind, url in ((MODEL_FILE, model), (REPORT_FILE, report))
        if url is not None
    ]
    if folder is not None:
        outputs.append(FolderOutput(FolderKind.SCORES, folder, overwrite, inputs=inputs))
    for output in outputs:
        output.check()
    if len({output.path for output in outputs}) < len(outputs):
        raise OptionError(f"{outputs[-1].name} is another output too. Choose another name.")


def connected(
    address: str | None, *, required: bool = False
) -> AbstractContextManager["Client | None"]:
    """A client of the scheduler at the address, or of the one that Dask is configured for.

    With neither, work runs on this machine, unless a cluster is required.
    """
    import dask

    from dlinear.runtime.cluster import connect

    if address := address or dask.config.get("scheduler-address", None):
        return connect(address)
    if required:
        raise OptionError("Give the scheduler's address: --scheduler tcp://HOST:8786.")
    return nullcontext()
