"""The live files of an Iceberg table, from `pyiceberg`, and the access that its catalog gave it."""

import copy
import io
import struct
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, cast
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from fsspec.core import strip_protocol
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.rest.auth import AUTH_MANAGER
from pyiceberg.conversions import from_bytes
from pyiceberg.io import AWS_ROLE_ARN, S3_ROLE_ARN, S3_SESSION_TOKEN, S3_SIGNER
from pyiceberg.io.fsspec import FsspecFileIO, FsspecInputFile
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import FileScanTask, StaticTable, Table
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.puffin import MAGIC_BYTES, PuffinFile
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import NestedField, PrimitiveType

from dlinear.errors import DataError
from dlinear.expressions.bounds import Bounds
from dlinear.runtime.storage import StorageOptions, for_each, locate, redact, retried
from dlinear.sources.files.listing import Listing
from dlinear.sources.lake.snapshot import (
    column,
    data_file,
    digest_of,
    has_bounds,
    reliable,
    unsupported,
    with_deleted,
)


class _Files(FsspecFileIO):
    """Lets pyiceberg read through the file system of the data, with one request for a file."""

    def __init__(self, filesystem: AbstractFileSystem) -> None:
        super().__init__({})
        self._filesystem = filesystem
        self.content = cache(partial(_content, filesystem))

    def new_input(self, location: str) -> FsspecInputFile:
        return _FetchedFile(location, self._filesystem, retried(self.content, location))


class _FetchedFile(FsspecInputFile):
    def __init__(self, location: str, filesystem: AbstractFileSystem, content: bytes) -> None:
        super().__init__(location, filesystem)
        self._content = content

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self._content)


def _content(filesystem: AbstractFileSystem, url: str) -> bytes:
    return filesystem.cat_file(url, start=0)  # without a range, s3fs first asks for the size


def list_metadata_file(url: str, options: StorageOptions) -> Listing:
    filesystem, path = locate(url, options)
    files = _Files(filesystem)
    metadata = FromInputFile.table_metadata(files.new_input(path))
    table = StaticTable(("table",), metadata, path, files, NoopCatalog("none"))
    return list_table(table, filesystem)


def list_table(table: Table, filesystem: AbstractFileSystem | None = None) -> Listing:
    """List the current snapshot. Without a file system, the table's own credentials are used."""
    location = table.location()
    filesystem = filesystem or filesystem_of(table)
    try:
        tasks = _planned(table, _Files(filesystem))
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
    stored = [task.file for task in tasks]
    partitions = _partitions(table, stored)
    fields = table.schema().fields
    defaults = {f.name: f.initial_default for f in fields if f.initial_default is not None}
    files, digest = [], digest_of(columns)
    for file, partition in zip(stored, partitions, strict=True):
        # A column that the file lacks has its partition's value, or else the default.
        url, keys = file.file_path, defaults | partition
        files.append(data_file(url, file.file_size_in_bytes, keys, deleted.get(url, b""), digest))
    asked = [strip_protocol(location), strip_protocol(table.metadata_location)]
    snapshot = asked[1].rpartition("/")[2]
    bounds = partial(_bounds, table.schema(), stored, partitions)
    return Listing(filesystem, files, frozenset(), asked, columns, snapshot, bounds)


def _planned(table: Table, files: _Files) -> list[FileScanTask]:
    """The table's scan tasks. The manifests are fetched first, all at once: pyiceberg would fetch
    only a few at a time, and with a client of its own.
    """
    snapshot = table.current_snapshot()
    if snapshot and not table.catalog.supports_server_side_planning():
        for_each(files.content, [manifest.manifest_path for manifest in snapshot.manifests(files)])
    table = copy.copy(table)
    table.io = files
    return list(table.scan().plan_files())


def _columns(table: Table) -> pa.Schema:
    """The table's columns. A file that was imported has no field ids, and uses the name mapping."""
    names = {field.field_id: field.names for field in table.name_mapping() or ()}
    schema = table.schema()
    return pa.schema(
        column(arrow, names.get(field.field_id, [field.name] if not names else []), field.field_id)
        for field, arrow in zip(schema.fields, schema.as_arrow(), strict=True)
    )


def _partitions(table: Table, files: Sequence[DataFile]) -> list[dict[str, Any]]:
    """Each file's values of the columns by which it is partitioned without a transform."""
    specs, names = table.specs(), {field.field_id: field.name for field in table.schema().fields}
    return [
        {
            names[field.source_id]: file.partition[position]
            for position, field in enumerate(specs[file.spec_id].fields)
            if isinstance(field.transform, IdentityTransform) and field.source_id in names
        }
        for file in files
    ]


def _bounds(schema: Schema, files: list[DataFile], keys: list[dict], name: str) -> Bounds | None:
    field = next((field for field in schema.fields if field.name == name), None)
    if field is None or not has_bounds(dtype := schema.as_arrow().field(name).type):
        return None
    least, greatest = [], []
    for file, partition in zip(files, keys, strict=True):
        value = partition.get(name)
        least.append(_decoded(field, file.lower_bounds) if value is None else value)
        greatest.append(_decoded(field, file.upper_bounds) if value is None else value)
    return reliable(pa.array(least, dtype), pa.array(greatest, dtype))


def _decoded(field: NestedField, bounds: Mapping[int, bytes] | None) -> Any:
    if (encoded := (bounds or {}).get(field.field_id)) is None:
        return None
    try:
        return from_bytes(cast(PrimitiveType, field.field_type), encoded)
    except (struct.error, ValueError):  # a date that became a timestamp, or half a character
        return None


def _deleted(filesystem: AbstractFileSystem, tasks: Sequence[FileScanTask]) -> dict[str, bytes]:
    """Each file of deletes is read once, and applies only to the files that it is planned for."""
    targets: dict[str, dict[str, int]] = {}
    for task in tasks:
        for deletes in task.delete_files:
            targets.setdefault(deletes.file_path, {})[task.file.file_path] = task.file.record_count
    deleted: dict[str, bytes] = {}
    merging = threading.Lock()

    def apply(url: str) -> None:
        content, n_rows = _content(filesystem, url), targets[url]
        with merging:
            for path, positions in _positions(content):
                if path in n_rows:
                    deleted[path] = with_deleted(deleted.get(path, b""), positions, n_rows[path])

    for_each(apply, targets)
    return deleted


def _positions(content: bytes) -> Iterator[tuple[str, np.ndarray]]:
    if content.startswith(MAGIC_BYTES):  # those of a Puffin file
        for vector in deletion_vectors_from_puffin_file(PuffinFile(content)):
            yield vector.referenced_data_file, vector.to_vector().to_numpy()
        return
    file = pq.ParquetFile(pa.BufferReader(content))
    for batch in file.iter_batches(columns=["file_path", "pos"]):
        by_file = pa.table(batch).group_by("file_path").aggregate([("pos", "list")])
        for path, positions in zip(by_file["file_path"], by_file["pos_list"], strict=True):
            yield path.as_py(), positions.values.to_numpy()


def filesystem_of(table: Table) -> AbstractFileSystem:
    """A file system that can be pickled, and then has the same access on a worker."""
    url = urlsplit(table.location())
    # An auth manager holds locks and connections. Each process gets its own from the catalog.
    properties = {k: v for k, v in table.io.properties.items() if k != AUTH_MANAGER}
    if url.scheme in ("s3", "s3a", "s3n"):
        return _s3_filesystem(table, properties)
    of_azure = f"adls.sas-token-expires-at-ms.{url.hostname}"
    name = "gcs.oauth2.token-expires-at" if url.scheme in ("gs", "gcs") else of_azure
    if int(properties.get(name) or 0) and int(properties[name]) < 1000 * time.time():
        raise DataError(
            f"The token for {redact(table.location())} has expired, by its {name!r}, and dlinear "
            "renews only those for S3. Call the table's refresh(), or pass its metadata file with "
            "storage_options of your own."
        )
    return FsspecFileIO(properties).get_fs(url.scheme or "file", url.hostname)


def _s3_filesystem(table: Table, properties: dict[str, Any]) -> AbstractFileSystem:
    # pyiceberg would attach its signer to a client that other tables share, in this process only.
    plain = FsspecFileIO({k: v for k, v in properties.items() if k != S3_SIGNER}).get_fs("s3")
    catalog, origin = table.catalog, None
    if isinstance(catalog, RestCatalog):
        origin = {"name": catalog.name, "properties": catalog.properties, "table": table.name()}
    token = properties.get(S3_SESSION_TOKEN)
    if properties.get(S3_SIGNER):
        access = "signer"
    elif origin and token and token != catalog.properties.get(S3_SESSION_TOKEN):
        access = "vended"
    elif properties.get(S3_ROLE_ARN) or properties.get(AWS_ROLE_ARN):
        access = "role"
    else:
        return plain
    from dlinear.sources.lake.iceberg_s3 import CatalogS3FileSystem

    return CatalogS3FileSystem(
        access=access, properties=properties, origin=origin, **plain.storage_options
    )
