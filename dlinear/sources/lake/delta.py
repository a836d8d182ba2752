"""The live files of a Delta Lake table, from the `deltalake` package."""

import datetime
import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from fsspec import AbstractFileSystem

from dlinear.expressions.bounds import Bounds
from dlinear.runtime.storage import is_local
from dlinear.sources.files.listing import Listing
from dlinear.sources.lake.deletion_vectors import deleted_rows
from dlinear.sources.lake.delta_log import copy_log
from dlinear.sources.lake.snapshot import (
    column,
    data_file,
    digest_of,
    has_bounds,
    reliable,
    since,
    unsupported,
)
from dlinear.sources.parquet.layouts import STORED_NAMES

_MAX_READER_VERSION = 3
# The features that dlinear implements or that do not affect reading. A variant is a nested column.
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
_MILLISECOND = datetime.timedelta(milliseconds=1)
# Spark drops the seconds of a zone's offset from its statistics. Some zones had them until 1972.
_WHOLE_MINUTE_OFFSETS = datetime.date(1973, 1, 1)
_LAST_CHARACTER = chr(sys.maxunicode)
# What a writer may leave at the end of a text maximum that it truncated: a mark, or half a
# character.
_CUT_MARKS = f"?\x7f\ufffd{_LAST_CHARACTER}"


def list_version(filesystem: AbstractFileSystem, root: str, version: int | None) -> Listing:
    """None is the latest version."""
    if is_local(filesystem):
        return _list_table(DeltaTable(root, version), filesystem, root)
    with TemporaryDirectory(prefix="dlinear-") as folder:
        copy_log(filesystem, root, version, Path(folder))
        try:
            return _list_table(DeltaTable(folder, version), filesystem, root)
        except DeltaError as error:
            raise DeltaError(str(error).replace(folder.lstrip("/"), root)) from None


def _list_table(table: DeltaTable, filesystem: AbstractFileSystem, root: str) -> Listing:
    protocol = table.protocol()
    if protocol.min_reader_version > _MAX_READER_VERSION:
        raise unsupported(root, f"version {protocol.min_reader_version} of Delta Lake's protocol")
    if unknown := sorted(set(protocol.reader_features or ()) - _READER_FEATURES):
        raise unsupported(root, f"the Delta Lake feature {unknown[0]!r}")
    columns = _columns(table)
    # The log's own order changes with its checkpoints.
    actions = pa.table(table.get_add_actions()).sort_by(
        [("modification_time", "ascending"), ("path", "ascending")]
    )
    needed = {"path", "size_bytes", "partition", "deletion_vector"} & {*actions.column_names}
    added = actions.select(sorted(needed)).to_pylist()
    vectors = {add["path"]: add["deletion_vector"] for add in added if add.get("deletion_vector")}
    deleted = deleted_rows(filesystem, root, vectors)
    files, digest = [], digest_of(columns)
    for add in added:
        name = unquote(add["path"])
        is_absolute = name.startswith("/") or urlsplit(add["path"]).scheme
        url = name if is_absolute else filesystem.unstrip_protocol(f"{root}/{name}")
        keys, rows = add.get("partition") or {}, deleted.get(add["path"], b"")
        files.append(data_file(url, add["size_bytes"], keys, rows, digest))
    bounds = partial(_bounds, actions, columns)
    return Listing(filesystem, files, frozenset(), [root], columns, str(table.version()), bounds)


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


def _bounds(actions: pa.Table, columns: pa.Schema, name: str) -> Bounds | None:
    def stated(kind: str, key: str) -> pa.Array | None:
        if kind not in actions.column_names or actions[kind].type.get_field_index(key) < 0:
            return None
        return pc.struct_field(actions[kind], [key]).combine_chunks().cast(dtype)

    if name not in columns.names or not has_bounds(dtype := columns.field(name).type):
        return None
    stored = json.loads(columns.field(name).metadata[STORED_NAMES])
    if not stored:
        values = stated("partition", name)
        return None if values is None else (values, values)
    # `deltalake` gives statistics under the stored names, but does not promise to.
    if stored[0] != name and stored[0] in columns.names:
        return None
    least, greatest = stated("min", stored[0]), stated("max", stored[0])
    # Some writers take a decimal to JSON by way of a float.
    if least is None or greatest is None or pa.types.is_decimal(dtype):
        return None
    if pa.types.is_timestamp(dtype):  # they are cut to milliseconds
        least = pc.subtract(since(_WHOLE_MINUTE_OFFSETS, least), _MILLISECOND)
        greatest = pc.add(since(_WHOLE_MINUTE_OFFSETS, greatest), _MILLISECOND)
    elif pa.types.is_string(dtype):  # a maximum may be a truncated longer text
        start = pc.utf8_rtrim(greatest, _CUT_MARKS)
        greatest = pc.binary_join_element_wise(start, _LAST_CHARACTER, "")
    return reliable(least, greatest)
