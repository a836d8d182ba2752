"""The live files of a Delta Lake table, from the `deltalake` package.

That package has clients of its own, which take other credentials than fsspec's. So it is given a
local copy of the log, and deletion vectors are read here, through the user's file system. See
"Deletion Vector Format" in Delta Lake's PROTOCOL.md.
"""

import base64
import datetime
import json
import posixpath
import re
import string
import struct
import sys
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from fsspec import AbstractFileSystem
from pyroaring import BitMap64

from dlinear.expressions.bounds import Bounds
from dlinear.runtime.storage import for_each, is_local, retried
from dlinear.sources.files.listing import Listing
from dlinear.sources.lake.snapshot import (
    column,
    data_file,
    digest_of,
    has_bounds,
    reliable,
    since,
    unsupported,
    with_deleted,
)
from dlinear.sources.parquet.footers import STORED_NAMES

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

_LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
# In one file, in numbered parts, or named by a UUID.
_CHECKPOINT = re.compile(
    r"(?P<version>\d{20})\.checkpoint"
    r"(\.parquet|\.\d{10}\.(?P<n_parts>\d{10})\.parquet|\.[-0-9a-fA-F]{36}\.(json|parquet))"
)

# A deletion vector, as the log describes it.
Descriptor = Mapping[str, Any]
_VECTOR_MAGIC = struct.pack("<I", 1681511377)
_UUID_LENGTH = 20  # in Z85
# In a file, a vector stands between its length and its checksum.
_FRAME = struct.Struct(">I")
# Python decodes Z85 only from 3.13. Base85 differs from it in its alphabet alone.
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def list_version(filesystem: AbstractFileSystem, root: str, version: int | None) -> Listing:
    """None is the latest version."""
    if is_local(filesystem):
        return _list_table(DeltaTable(root, version), filesystem, root)
    with TemporaryDirectory(prefix="dlinear-") as folder:
        _copy_log(filesystem, root, version, Path(folder))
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
    deleted = _deleted_rows(filesystem, root, vectors)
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


def _copy_log(filesystem: AbstractFileSystem, root: str, version: int | None, folder: Path) -> None:
    """Copy the last checkpoint up to the version, its sidecars, and the commits from there on."""

    def copy(names: Iterable[str]) -> None:
        for_each(lambda name: filesystem.get_file(f"{root}/{_LOG}/{name}", str(log / name)), names)

    log = folder / _LOG
    (log / "_sidecars").mkdir(parents=True)
    entries = retried(filesystem.ls, f"{root}/{_LOG}", detail=True)
    sizes = {posixpath.basename(entry["name"]): entry["size"] for entry in entries}
    commits = {int(found[1]): name for name in sizes if (found := _COMMIT.fullmatch(name))}
    checkpoints = _whole_checkpoints(sizes)
    last = max([*commits, *checkpoints], default=0) if version is None else version
    first = max((number for number in checkpoints if number <= last), default=0)
    parts = checkpoints.get(first, [])
    copy([*parts, *(name for number, name in commits.items() if first <= number <= last)])
    if len(parts) == 1:  # one in several parts has no sidecars
        copy(f"_sidecars/{unquote(name)}" for name in _localise_sidecars(log / parts[0]))


def _whole_checkpoints(sizes: Mapping[str, int | None]) -> dict[int, list[str]]:
    """The files of one checkpoint for each version. A writer that died leaves some out or empty."""
    parts: dict[tuple[int, int], list[str]] = defaultdict(list)
    for name in sorted(sizes):
        if sizes[name] != 0 and (found := _CHECKPOINT.fullmatch(name)):
            parts[int(found["version"]), int(found["n_parts"] or 1)].append(name)
    return {version: names[:n] for (version, n), names in parts.items() if len(names) >= n}


def _localise_sidecars(checkpoint: Path) -> list[str]:
    """The file names of a checkpoint's sidecars. It is rewritten to give those, not URLs."""
    if checkpoint.suffix == ".json":
        actions = [json.loads(line) for line in checkpoint.read_bytes().splitlines() if line]
        names = _shorten([action.get("sidecar") for action in actions])
        checkpoint.write_text("\n".join(map(json.dumps, actions)))
        return names
    if "sidecar" not in pq.read_schema(checkpoint).names:
        return []
    stored = pq.read_table(checkpoint, columns=["sidecar"], partitioning=None)["sidecar"]
    if stored.null_count == len(stored):
        return []
    names = _shorten(sidecars := stored.to_pylist())
    others = pq.read_table(checkpoint, partitioning=None).drop_columns("sidecar")
    pq.write_table(others.append_column("sidecar", pa.array(sidecars, stored.type)), checkpoint)
    return names


def _shorten(sidecars: Iterable[dict[str, str] | None]) -> list[str]:
    present = [sidecar for sidecar in sidecars if sidecar]
    for sidecar in present:
        sidecar["path"] = quote(posixpath.basename(unquote(sidecar["path"])))
    return [sidecar["path"] for sidecar in present]


def _deleted_rows(
    filesystem: AbstractFileSystem, root: str, vectors: Mapping[str, Descriptor]
) -> dict[str, bytes]:
    """`File.deleted` for each data file that has a vector. A file of vectors takes one request."""
    deleted: dict[str, bytes] = {}
    stored: dict[str, dict[str, range]] = defaultdict(dict)
    for name, vector in vectors.items():
        if vector["storageType"] == "i":
            content = _from_z85(vector["pathOrInlineDv"])[: vector["sizeInBytes"]]
            deleted[name] = _decoded_vector(content, name)
        else:
            start = vector["offset"] or 1  # a file's first byte is its format's version
            stop = start + vector["sizeInBytes"] + 2 * _FRAME.size
            stored[_vector_path(root, vector)][name] = range(start, stop)

    def read(path: str) -> dict[str, bytes]:
        spans = stored[path]
        first, last = min(s.start for s in spans.values()), max(s.stop for s in spans.values())
        content = filesystem.cat_file(path, start=first, end=last)
        framed = {name: content[s.start - first : s.stop - first] for name, s in spans.items()}
        return {name: _decoded_vector(_checked(each, name), name) for name, each in framed.items()}

    for found in for_each(read, stored):
        deleted |= found
    return deleted


def _vector_path(root: str, vector: Descriptor) -> str:
    text = vector["pathOrInlineDv"]
    if vector["storageType"] == "p":
        return unquote(text)
    folder, name = text[:-_UUID_LENGTH], uuid.UUID(bytes=_from_z85(text[-_UUID_LENGTH:]))
    return posixpath.join(root, folder, f"deletion_vector_{name}.bin")


def _checked(framed: bytes, name: str) -> bytes:
    content = framed[_FRAME.size : -_FRAME.size]
    if framed != _FRAME.pack(len(content)) + content + _FRAME.pack(zlib.crc32(content)):
        raise ValueError(f"the deletion vector of {name} is damaged")
    return content


def _decoded_vector(content: bytes, name: str) -> bytes:
    if not content.startswith(_VECTOR_MAGIC):
        raise ValueError(f"the deletion vector of {name} is not a portable Roaring bitmap")
    positions = np.asarray(BitMap64.deserialize(content.removeprefix(_VECTOR_MAGIC)).to_array())
    return with_deleted(b"", positions, int(positions.max(initial=0)) + 1)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_Z85_TO_BASE85))
