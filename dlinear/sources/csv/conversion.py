"""Turning a CSV or TSV file of any size into a folder of Parquet."""

from __future__ import annotations

import codecs
import glob
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.storage import (
    RemoteFile,
    StorageError,
    explained,
    filling,
    is_passing,
    retried,
)
from dlinear.sources.csv.reader import Reader, is_gzip, open_bytes
from dlinear.sources.row_groups import ahead, open_writer, row_groups

READS = 2  # once for the types, once for the values

_GROUPS_PER_FILE = 8
_staged: dict[tuple[str, ...], str] = {}


@dataclass(frozen=True)
class CsvSource:
    """One CSV or TSV file with a header line, gzipped if its name ends in ``.gz``.

    Parameters
    ----------
    path
        A local file or an fsspec URL. It is never a pattern.
    separator
        The character between fields. Detected by default.
    decimal
        The decimal mark, ``"."`` or ``","``.
    encoding
        Any encoding that Python knows.
    skip
        The number of lines above the header. Detected by default.
    nulls
        The spellings of a missing value. An empty field is always one.
    storage_options
        Passed to the fsspec file system.
    where
        The rows to keep, as an expression such as ``"year >= 2020"``.

    Examples
    --------
    >>> sales = dl.CsvSource("umsatz.csv", decimal=",", encoding="cp1252")
    >>> dl.LinearRegression().fit(sales, "Umsatz")  # doctest: +SKIP
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    skip: int | None = None
    nulls: Sequence[str] = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null")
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
        try:
            "a".encode(self.encoding)
        except LookupError:
            raise OptionError(f"encoding {self.encoding!r} is not known.") from None


def is_csv(path: str) -> bool:
    """Whether the extension is .csv, .tsv or .txt, with or without .gz."""
    return _public_name(path).lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def convert(source: CsvSource, directory: str, keeps_text: bool = False) -> int:
    """Write the rows, in order, as Parquet into an empty local folder. Return their number.

    keeps_text: store the text of every column that could be a set of labels, beside its values.
    Otherwise it is stored only where the values cannot stand for it, as with 3.1 beside 3.10.
    """
    # Everything is made in a scratch folder, so that a failure leaves no partial table.
    with tempfile.TemporaryDirectory(prefix="_", dir=directory) as scratch:
        with _naming_the_file(source):
            reader = Reader(source, _local_utf8(source, scratch), keeps_text)
            rows = _write(reader.batches(), scratch)
        for part in glob.glob("*.parquet", root_dir=scratch):
            os.rename(os.path.join(scratch, part), os.path.join(directory, part))
    return rows


def staged(source: CsvSource) -> str:
    """Return a temporary Parquet copy, which is reused until the file or an option changes."""
    with _reaching(source) as (fs, path):
        fs.invalidate_cache()
        key = (
            repr(replace(source, where=None)),
            repr(source.storage_options),
            repr(retried(fs.info, path)),
        )
    if key not in _staged or not os.path.isdir(_staged[key]):
        folder = scratch_folder()
        with filling(folder):
            convert(source, folder, keeps_text=True)
        _staged[key] = folder
    return _staged[key]


def _public_name(path: str | os.PathLike[str]) -> str:
    """The path without the parts of a URL that can hold credentials."""
    name = os.fspath(path)
    return re.sub(r"(?<=://)[^?]*@|\?.*", "", name) if "://" in name else name


@contextmanager
def _reaching(source: CsvSource) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
    """Find the file. A file system's errors can quote credentials, so only their type is shown."""
    try:
        yield fsspec.url_to_fs(os.fspath(source.path), **(source.storage_options or {}))
    except (ImportError, StorageError):
        raise  # these name the cause and the remedy
    except FileNotFoundError:
        name = _public_name(source.path)
        advice = " CSV is read one file at a time, so convert the files to Parquet first."
        raise FileNotFoundError(f"{name}: no such file.{advice * glob.has_magic(name)}") from None
    except Exception as error:
        name = _public_name(source.path)
        if is_passing(error):
            raise explained(error, name, "read", source.storage_options) from None
        raise OSError(f"{name}: cannot be read ({type(error).__name__}).") from None


@contextmanager
def _naming_the_file(source: CsvSource) -> Iterator[None]:
    name = _public_name(source.path)
    try:
        yield
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except UnicodeError:
        raise DataError(
            f'{name}: the text is in another encoding. Name it, as in encoding="cp1252" for '
            'Western Windows text, or "latin-1" or "utf-16".'
        ) from None
    except OSError as error:
        # Arrow's decompressor raises a plain OSError, and a disk's has a number.
        if error.errno or not is_gzip(name) or str(error).startswith(name):
            raise
        raise DataError(
            f"{name}: the gzip data is truncated or damaged. Copy or compress the file again."
        ) from None


def _local_utf8(source: CsvSource, scratch: str) -> str:
    """The file itself, or else a copy, since it is read more than once."""
    with _reaching(source) as (fs, path):
        if isinstance(fs, LocalFileSystem):
            open(path, "rb").close()  # a plainer error than Arrow's
        else:
            copy = os.path.join(
                scratch, "copy.gz" if is_gzip(_public_name(source.path)) else "copy"
            )
            remote = RemoteFile(fs, path, _public_name(source.path))
            with remote, filling(scratch), open(copy, "wb") as local:
                shutil.copyfileobj(remote, local, 8 << 20)
            path = copy
    if codecs.lookup(source.encoding).name in ("utf-8", "utf-8-sig"):
        return path
    copy = os.path.join(scratch, "utf-8")
    with (
        io.TextIOWrapper(open_bytes(path), source.encoding, newline="") as text,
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
    if not rows:
        raise DataError("there are no rows of data below a header.")
    return rows
