"""Turning CSV or TSV files of any size into a folder of Parquet."""

import codecs
import glob
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
from fsspec import AbstractFileSystem

from dlinear.errors import DataError, OptionError
from dlinear.runtime.output.drafts import scratch_folder
from dlinear.runtime.storage import RemoteFile, filling, is_local, reaching
from dlinear.sources.csv.file import CsvFile, is_gzip, naming_the_file, open_bytes
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.csv.reader import CsvReader
from dlinear.sources.files.listing import File, Listing, list_files
from dlinear.sources.row_groups import ahead, open_writer, row_groups

READS = 2  # once for the types, once for the values

_GROUPS_PER_FILE = 8
# Each download holds 8 MB in memory at a time.
_PARALLEL_DOWNLOADS = 16
_staged: dict[tuple[str, ...], str] = {}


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
        rows = _write(CsvReader(source, files, keeps_text).batches(), scratch) if files else 0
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
    """The path of a local file, or of a downloaded copy of any other, since it is read twice."""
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
