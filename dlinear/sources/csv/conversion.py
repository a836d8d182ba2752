"""Turning CSV or TSV files of any size into a folder of Parquet."""

from __future__ import annotations

import codecs
import glob
import io
import os
import re
import shutil
import tempfile
import zoneinfo
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.storage import Path, RemoteFile, filling, is_local, reaching
from dlinear.sources.csv.date_format import DateFormat
from dlinear.sources.csv.fields import USUAL_NULLS
from dlinear.sources.csv.file import CsvFile, is_gzip, naming_the_file, open_bytes
from dlinear.sources.csv.reader import Reader
from dlinear.sources.parquet.files import File, Listing, list_files
from dlinear.sources.parquet.table import ParquetSource
from dlinear.sources.row_groups import ahead, open_writer, row_groups

READS = 2  # once for the types, once for the values

_GROUPS_PER_FILE = 8
# Each holds 8 MB at a time.
_PARALLEL_DOWNLOADS = 16
_staged: dict[tuple[str, ...], str] = {}


@dataclass(frozen=True)
class CsvSource:
    """CSV or TSV files, read as one table. One whose name ends in ``.gz`` is gzipped.

    Parameters
    ----------
    path
        A file, folder, glob or fsspec URL, or a list of them.
    separator
        The character between fields. Detected by default.
    decimal
        The decimal mark, ``"."`` or ``","``.
    encoding
        Any encoding that Python knows.
    skip
        The number of lines above the header. Detected by default.
    column_names
        The names of the columns, for files that have no header.
    nulls
        The spellings of a missing value. An empty field is always one. In a column of text, the
        default spellings hold only without quotes, so ``"NA"`` is text.
    date_format
        The form of dates that are not ISO 8601, in strptime's terms, such as ``"%d/%m/%Y"``.
    time_zone
        The zone of times that end in an offset, such as ``"America/New_York"``. By default it is
        that offset, if the column has only one.
    keep_totals
        Whether a row that looks like the totals of the others is data. By default it is refused.
    storage_options
        Passed to the fsspec file system.
    where
        The rows to keep, as an expression such as ``"year >= 2020"``.

    Examples
    --------
    >>> sales = dl.CsvSource("umsatz.csv", decimal=",", encoding="cp1252")
    >>> dl.LinearRegression().fit(sales, "Umsatz")  # doctest: +SKIP
    """

    path: Path | Sequence[Path]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    column_names: Sequence[str] | None = None
    nulls: Sequence[str] = USUAL_NULLS
    date_format: str | None = None
    time_zone: str | None = None
    keep_totals: bool = False
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    where: str | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise OptionError(f"separator must be one character, not {self.separator!r}.")
        if self.decimal not in (".", ","):
            raise OptionError(f'decimal must be "." or ",", not {self.decimal!r}.')
        if self.skip is not None and self.skip < 0:
            raise OptionError(f"skip must be 0 or more, not {self.skip}.")
        if isinstance(self.nulls, str):
            raise OptionError(f"nulls must be a list, such as [{self.nulls!r}].")
        if (names := self.column_names) is not None and (
            isinstance(names, str) or not 0 < len(names) == len(set(names) - {""})
        ):
            raise OptionError(f"`column_names` must be a list of distinct names, not {names!r}.")
        if self.date_format is not None:
            DateFormat(self.date_format)
        if self.time_zone is not None and self.time_zone not in zoneinfo.available_timezones():
            raise OptionError(
                f"`time_zone` {self.time_zone!r} is not known. Give a name such as 'Europe/Paris'."
            )
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise OptionError(f"encoding {self.encoding!r} is not known.") from None

    @property
    def urls(self) -> list[str]:
        """The paths, as a list."""
        return ParquetSource(self.path).urls


def is_csv(path: str) -> bool:
    """Whether the extension is .csv, .tsv or .txt, with or without .gz."""
    return _public_name(path).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def holds_csv(listing: Listing) -> bool:
    """Whether the files are all named as CSV."""
    return listing.declared is None and all(is_csv(file.path) for file in listing.files)


def refuse_parquet(listing: Listing) -> None:
    for file in listing.files:
        if file.is_logged or file.name.lower().endswith(".parquet"):
            raise OptionError(
                f"{file.name} is Parquet already, and the CSV options do not apply to Parquet. "
                "Every command can read it as it is."
            )


def list_csv(source: CsvSource) -> Listing:
    with reaching(next(iter(source.urls), ""), "read", source.storage_options):
        listing = list_files(source.urls, source.storage_options)
    refuse_parquet(listing)
    return listing


def name_of(source: CsvSource) -> str:
    return _public_name(source.urls[0]) + " and others" * (len(source.urls) > 1)


def convert(
    source: CsvSource, directory: str, keeps_text: bool = False, listing: Listing | None = None
) -> int:
    """Write the rows, in order, as Parquet into an empty local folder. Return their number.

    keeps_text: store the text of every column that could be a set of labels, beside its values.
    Otherwise it is stored only where the values cannot stand for it, as with 3.1 beside 3.10.
    """
    listing = listing or list_csv(source)
    # Everything is made in a scratch folder, so that a failure leaves no partial table.
    with tempfile.TemporaryDirectory(prefix="_", dir=directory) as scratch:
        files = list(_local_files(source, listing, scratch))
        rows = _write(Reader(source, files, keeps_text).batches(), scratch) if files else 0
        if not rows:
            raise DataError(f"{name_of(source)}: there are no rows of data below a header.")
        for part in glob.glob("*.parquet", root_dir=scratch):
            os.rename(os.path.join(scratch, part), os.path.join(directory, part))
    return rows


def staged(source: CsvSource, listing: Listing | None = None) -> str:
    """Return a temporary Parquet copy, which is reused until a file or an option changes."""
    listing = listing or list_csv(source)
    key = (repr(replace(source, where=None)), repr(source.storage_options), repr(listing.files))
    if key not in _staged or not os.path.isdir(_staged[key]):
        folder = scratch_folder()
        with filling(folder):
            convert(source, folder, keeps_text=True, listing=listing)
        _staged[key] = folder
    return _staged[key]


def _public_name(url: str) -> str:
    """The path without the parts of a URL that can hold credentials."""
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", url) if "://" in url else url


def _local_files(source: CsvSource, listing: Listing, scratch: str) -> Iterator[CsvFile]:
    as_given = dict(zip(listing.asked, source.urls, strict=True))
    files = [replace(f, name=_public_name(as_given.get(f.path, f.name))) for f in listing.files]
    copies = [os.path.join(scratch, str(number)) for number in range(len(files))]

    def fetched(file: File, copy: str) -> str:
        with naming_the_file(file.name):
            return _local(listing.filesystem, file, copy + ".gz" * is_gzip(file.name))

    with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        paths = list(pool.map(fetched, files, copies))
    for file, path, copy in zip(files, paths, copies, strict=True):
        keys = {name: text for name, text in file.keys.items() if name not in listing.outer_keys}
        with naming_the_file(file.name):
            text = _in_utf8(path, source.encoding, f"{copy}.utf-8")
            if opened := CsvFile.of(text, file.name, keys, source):
                yield opened


def _local(filesystem: AbstractFileSystem, file: File, copy: str) -> str:
    """The file itself, or else a copy, since it is read more than once."""
    if is_local(filesystem):
        with reaching(file.name, "read"):
            open(file.path, "rb").close()  # a plainer error than Arrow's
        return file.path
    remote = RemoteFile(filesystem, file.path, file.name)
    with remote, filling(os.path.dirname(copy)), open(copy, "wb") as local:
        shutil.copyfileobj(remote, local, 8 << 20)
    return copy


def _in_utf8(path: str, encoding: str, copy: str) -> str:
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return path
    with (
        io.TextIOWrapper(open_bytes(path), encoding, newline="") as text,
        open(copy, "w", encoding="utf-8", newline="") as out,
    ):
        shutil.copyfileobj(text, out)
    return copy


def _write(batches: Iterator[pa.RecordBatch], directory: str) -> int:
    rows = 0
    with ExitStack() as open_part:
        for i, group in enumerate(ahead(row_groups(batches))):
            if i % _GROUPS_PER_FILE == 0:
                open_part.close()
                path = os.path.join(directory, f"part-{i // _GROUPS_PER_FILE:06}.parquet")
                writer = open_writer(path, group.schema)
                open_part.enter_context(writer)
            writer.write_table(group, row_group_size=len(group))
            rows += len(group)
    return rows
