"""Telling a Delta Lake or Iceberg table from plain files, and listing either."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from dlinear.docstrings import documented
from dlinear.errors import DataError, OptionError
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    content_of,
    explained,
    is_storage_error,
    locate,
    reaching,
    redact,
    retried,
)
from dlinear.sources.files.commit_logs import HasLog
from dlinear.sources.files.listing import Listing, find_files, list_files
from dlinear.sources.parquet.table import ParquetSource, ParquetTable

_METADATA_FILE = ".metadata.json"
_DELTA, _ICEBERG = ("deltalake", "DeltaTable"), ("pyiceberg.table", "Table")


@documented()
@dataclass(frozen=True, repr=False)
class DeltaSource:
    """The live rows of one version of a Delta Lake table, to pass as `X`.

    It needs ``dlinear[delta]``. For all the rows of the latest version, the table's path alone is
    enough. Name the target as a column, since a table's files have no set order.

    Parameters
    ----------
    path : str or path-like
        The table's folder or fsspec URL.
    version : int, default=None
        The version to read. None is the latest when a fit starts, which then holds for all of its
        passes.

    See Also
    --------
    ParquetSource, CsvSource : The same for other formats.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> from deltalake import write_deltalake
    >>> write_deltalake("sales", pd.DataFrame({"price": [1, 2, 3], "units": [30, 26, 22]}))
    >>> write_deltalake("sales", pd.DataFrame({"price": [4], "units": [5]}), mode="append")
    >>> dl.LinearRegression().fit(dl.DeltaSource("sales", version=0), "units").coef_
    array([-4.])
    """

    path: Path
    version: int | None = None
    where: str | None = None
    storage_options: StorageOptions = None

    def __post_init__(self) -> None:
        if self.version is not None and not str(self.version).isdecimal():
            raise OptionError(f"`version` must be a whole number from 0, not {self.version!r}.")

    def __repr__(self) -> str:
        return f"DeltaSource({redact(self.path)!r}, version={self.version}, where={self.where!r})"


def is_lake_table(data: object) -> bool:
    return isinstance(data, DeltaSource) or is_a(data, *_ICEBERG) or is_a(data, *_DELTA)


def open_lake_table(data: Any, chosen: ParquetSource | None = None) -> ParquetTable:
    """Open a `DeltaSource`, or the table object of `deltalake` or `pyiceberg`.

    chosen: a source whose `where` and `filters` select the rows of a table object.
    """
    if is_a(data, *_DELTA):
        data = DeltaSource(unquote(data.table_uri), data.version())
    if isinstance(data, DeltaSource):
        url, where = os.fspath(data.path), data.where
        filesystem, _ = locate(url, data.storage_options)
        filesystem.invalidate_cache()
        listing = _list_delta(url, data.storage_options, data.version)
    else:
        from dlinear.sources.lake import iceberg

        url, where = data.location(), None
        with _reading(url, data.io.properties, "iceberg"):
            listing = iceberg.list_table(data)
    source = replace(chosen, path=url) if chosen else ParquetSource(url, where=where)
    return ParquetTable(source, listing=listing)


def list_data(urls: Sequence[str], options: StorageOptions, snapshot: str | None = None) -> Listing:
    """The files of the table at this path, or else the files that the paths mean.

    snapshot: that of an earlier listing of the same table, to list it as it was then.
    """
    if len(urls) != 1:
        return list_files(urls, options)
    url = urls[0].rstrip("/") or "/"
    if url.endswith(_METADATA_FILE):
        return _list_iceberg(url, options)
    try:
        return find_files(urls, options)
    except HasLog as error:  # only now is it worth asking which kind of table it is
        refusal = DataError(str(error))
    filesystem, path = locate(url, options)
    with reaching(url, "read", options):
        is_delta = retried(filesystem.isdir, f"{path}/_delta_log")
        # Only an Iceberg table without a catalog notes which metadata file is current.
        hint = None if is_delta else content_of(filesystem, f"{path}/metadata/version-hint.text")
    if is_delta:
        return _list_delta(url, options, snapshot)
    if hint is None:
        raise refusal
    name = snapshot or hint.decode().strip()
    name = f"v{name}" if name.isdecimal() else name.removesuffix(_METADATA_FILE)
    return _list_iceberg(f"{url}/metadata/{name}{_METADATA_FILE}", options)


def _list_delta(url: str, options: StorageOptions, version: int | str | None) -> Listing:
    """The file system may answer from a cached listing of the log, which must not be stale."""
    filesystem, path = locate(url, options)
    with _reading(url if version is None else f"version {version} of {url}", options, "delta"):
        from dlinear.sources.lake import delta

        number = None if version is None else int(version)
        return delta.list_version(filesystem, path.rstrip("/"), number)


def _list_iceberg(url: str, options: StorageOptions) -> Listing:
    with _reading(url, options, "iceberg"):
        from dlinear.sources.lake import iceberg

        return iceberg.list_metadata_file(url, options)


@contextmanager
def _reading(url: str, options: StorageOptions, extra: str) -> Iterator[None]:
    kind = "a Delta Lake" if extra == "delta" else "an Iceberg"
    try:
        yield
    except DataError:
        raise
    except ImportError as error:
        raise DataError(
            f'{redact(url)} is {kind} table. To read it, install "dlinear[{extra}]" ({error}).'
        ) from None
    except Exception as error:  # the libraries and each store's client have their own
        if is_storage_error(error) and not isinstance(error, FileNotFoundError):
            raise explained(error, url, "read", options) from None
        if isinstance(error, FileNotFoundError):  # a store's message may be only the path
            error = FileNotFoundError(f"a file or folder is missing ({error})")
        # Where RUST_BACKTRACE is set, `deltalake` ends its message with numbered stack frames.
        message = re.split(r"\n +0: ", str(error))[0]
        cause = redact(message, options).strip().rstrip(".")
        raise DataError(f"Cannot read {redact(url)} as {kind} table: {cause}.") from None


def is_a(data: object, module: str, name: str) -> bool:
    """`isinstance` without importing the module, which is loaded if the data came from it."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))
