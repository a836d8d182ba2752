"""The live files of an Iceberg table, from the `pyiceberg` package."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.core import strip_protocol
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable, Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import PuffinFile
from pyiceberg.transforms import IdentityTransform

from dlinear.runtime.storage import StorageOptions, locate
from dlinear.sources.lake.snapshot import column, data_file, digest_of, packed, unsupported
from dlinear.sources.parquet.files import Listing


class _Files(FsspecFileIO):
    """Lets pyiceberg read through a file system that has the user's storage options."""

    def __init__(self, filesystem: AbstractFileSystem) -> None:
        super().__init__({})
        self._filesystem = filesystem

    def new_input(self, location: str) -> FsspecInputFile:
        return FsspecInputFile(location, self._filesystem)


def list_metadata_file(url: str, options: StorageOptions) -> Listing:
    filesystem, path = locate(url, options)
    files = _Files(filesystem)
    metadata = FromInputFile.table_metadata(files.new_input(path))
    table = StaticTable(("table",), metadata, path, files, NoopCatalog("none"))
    return list_table(table, filesystem)


def list_table(table: Table, filesystem: AbstractFileSystem | None = None) -> Listing:
    """Without a file system, the table's own credentials are used."""
    location = table.location()
    scheme = urlsplit(location).scheme or "file"
    filesystem = filesystem or FsspecFileIO(table.io.properties).get_fs(scheme)
    try:
        tasks = list(table.scan().plan_files())
    except ValueError as error:
        if "equality deletes" not in str(error):
            raise
        raise unsupported(location, "Iceberg's equality deletes") from None
    for file in (file for task in tasks for file in (task.file, *task.delete_files)):
        if file.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise unsupported(location, f"{file.file_format.name} files")
        if file.key_metadata:
            raise unsupported(location, "encrypted files")
    columns, deleted = _columns(table), _deleted(filesystem, tasks)
    digest, keys_of = digest_of(columns), _Keys(table)
    files = [
        data_file(
            file.file_path,
            file.file_size_in_bytes,
            keys_of(file),
            deleted.get(file.file_path, b""),
            digest,
        )
        for file in (task.file for task in tasks)
    ]
    asked = [strip_protocol(location), strip_protocol(table.metadata_location)]
    return Listing(filesystem, files, frozenset(), asked, columns, asked[1].rpartition("/")[2])


def _columns(table: Table) -> pa.Schema:
    """Files that were added as they were have no field ids, and go by the table's name mapping."""
    names = {field.field_id: field.names for field in table.name_mapping() or ()}
    schema = table.schema()
    return pa.schema(
        column(arrow, names.get(field.field_id, [field.name] if not names else []), field.field_id)
        for field, arrow in zip(schema.fields, schema.as_arrow(), strict=True)
    )


class _Keys:
    """What a file has in the columns that it lacks: its partition's value, or else the default."""

    def __init__(self, table: Table) -> None:
        fields = table.schema().fields
        self._specs = table.specs()
        self._names = {field.field_id: field.name for field in fields}
        self._defaults = {
            f.name: f.initial_default for f in fields if f.initial_default is not None
        }

    def __call__(self, file: DataFile) -> dict[str, Any]:
        return self._defaults | {
            self._names[field.source_id]: file.partition[position]
            for position, field in enumerate(self._specs[file.spec_id].fields)
            if isinstance(field.transform, IdentityTransform) and field.source_id in self._names
        }


def _deleted(filesystem: AbstractFileSystem, tasks: Sequence[FileScanTask]) -> dict[str, bytes]:
    """Each file of deletes is read once, and applies only to the files that it is planned for."""
    targets: dict[tuple[str, FileFormat], dict[str, int]] = {}
    for task in tasks:
        for deletes in task.delete_files:
            counts = targets.setdefault((deletes.file_path, deletes.file_format), {})
            counts[task.file.file_path] = task.file.record_count
    deleted: dict[str, bytes] = {}
    for (url, file_format), n_rows in targets.items():
        for path, positions in _positions(filesystem.cat_file(url), file_format):
            if path in n_rows:
                before = np.frombuffer(deleted.get(path) or b"\0", np.uint8)
                is_deleted = np.unpackbits(before, count=n_rows[path])
                is_deleted[positions] = True
                deleted[path] = packed(is_deleted)
    return deleted


def _positions(content: bytes, file_format: FileFormat) -> Iterator[tuple[str, np.ndarray]]:
    if file_format == FileFormat.PUFFIN:
        for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
            yield vector.referenced_data_file, vector.to_vector().to_numpy()
        return
    file = pq.ParquetFile(pa.BufferReader(content))
    for batch in file.iter_batches(columns=["file_path", "pos"]):
        by_file = pa.table(batch).group_by("file_path").aggregate([("pos", "list")])
        for path, positions in zip(by_file["file_path"], by_file["pos_list"], strict=True):
            yield path.as_py(), positions.values.to_numpy()
