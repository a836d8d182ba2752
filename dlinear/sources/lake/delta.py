"""The live files of a Delta Lake table, from the `deltalake` package."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from deltalake import DeltaTable
from fsspec import AbstractFileSystem
from fsspec.core import strip_protocol

from dlinear.errors import DataError
from dlinear.runtime.storage import StorageOptions, is_local, locate, redact
from dlinear.sources.lake.snapshot import column, data_file, digest_of, packed, unsupported
from dlinear.sources.parquet.files import Listing

_MAX_READER_VERSION = 3
# Honoured here, or of no concern to a reader of the files. A variant is a nested column.
_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
}
# The `deltalake` package has its own clients. Azure's options have the same names in both.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "username": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "password": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
    "profile": "aws_profile",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
}
_GCS_OPTIONS = {"token": "google_application_credentials"}


def list_version(url: str, options: StorageOptions, version: int | None) -> Listing:
    """None is the latest version."""
    filesystem, path = locate(url, options)
    uri = path if is_local(filesystem) else url
    table = DeltaTable(uri, version, _client_options(filesystem) or None)
    return list_table(table, filesystem, path.rstrip("/"))


def list_table(table: DeltaTable, filesystem: AbstractFileSystem, root: str) -> Listing:
    protocol = table.protocol()
    if protocol.min_reader_version > _MAX_READER_VERSION:
        raise unsupported(root, f"version {protocol.min_reader_version} of Delta Lake's protocol")
    if unknown := sorted(set(protocol.reader_features or ()) - _READER_FEATURES):
        raise unsupported(root, f"the Delta Lake feature {unknown[0]!r}")
    columns = _columns(table)
    deleted = _deleted(table) if "deletionVectors" in (protocol.reader_features or ()) else {}
    actions = pa.table(table.get_add_actions())
    needed = {"path", "size_bytes", "modification_time", "partition"} & {*actions.column_names}
    files, digest = [], digest_of(columns)
    # The log's own order changes with its checkpoints.
    in_order = actions.select(sorted(needed)).sort_by(
        [(n, "ascending") for n in ("modification_time", "path")]
    )
    for action in in_order.to_pylist():
        name = unquote(action["path"])
        is_absolute = name.startswith("/") or urlsplit(action["path"]).scheme
        url = name if is_absolute else filesystem.unstrip_protocol(f"{root}/{name}")
        keys, rows = action.get("partition") or {}, deleted.pop(_place(url), b"")
        files.append(data_file(url, action["size_bytes"], keys, rows, digest))
    if deleted:
        raise DataError(f"{redact(root)} has a deletion vector for a file that it does not list.")
    return Listing(filesystem, files, frozenset(), [root], columns, str(table.version()))


def _columns(table: DeltaTable) -> pa.Schema:
    metadata = table.metadata()
    # Older tables state column mapping only here, and not among their features.
    mode = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    notes = {field.name: field.metadata for field in table.schema().fields}

    def mapped(field: pa.Field) -> pa.Field:
        if field.name in metadata.partition_columns:
            return column(field, [])  # its values are those in the log
        if mode == "none":
            return column(field, [field.name], any_case=True)  # as all of Delta Lake's names are
        note = notes[field.name]
        number = note["delta.columnMapping.id"] if mode == "id" else None
        return column(field, [note["delta.columnMapping.physicalName"]], number)

    return pa.schema(map(mapped, pa.schema(table.schema().to_arrow())))


def _deleted(table: DeltaTable) -> dict[str, bytes]:
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for url, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            deleted[_place(unquote(url))] = packed(~kept.values.to_numpy(zero_copy_only=False))
    return deleted


def _place(url: str) -> str:
    """A path as both libraries would spell it: `deltalake` resolves links on a local disk."""
    path = strip_protocol(url)
    return os.path.realpath(path) if path.startswith("/") else path


def _client_options(filesystem: AbstractFileSystem) -> dict[str, str]:
    """fsspec's storage options, under the names that `deltalake` knows."""
    if is_local(filesystem):
        return {}
    given: Mapping[str, Any] = filesystem.storage_options
    given = {**given.get("client_kwargs", {}), **given}
    is_s3 = "s3" in filesystem.protocol
    names = _S3_OPTIONS if is_s3 else _GCS_OPTIONS if "gs" in filesystem.protocol else {}
    options = {
        names.get(name, name): "true" if value is True else value
        for name, value in given.items()
        if value is True or isinstance(value, str)
    }
    if is_s3:
        # s3fs follows whatever endpoint it is given, in its options or in the environment.
        options["aws_allow_http"] = "true"
    return options
