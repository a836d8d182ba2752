"""The files of one snapshot of a table, in the form that the Parquet reader takes."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
from fsspec.core import strip_protocol

from dlinear.errors import DataError
from dlinear.runtime.revisions import local_revision
from dlinear.runtime.storage import redact
from dlinear.sources.parquet.files import File
from dlinear.sources.parquet.layouts import ANY_CASE, FIELD_ID, STORED_NAMES


def column(
    field: pa.Field, stored_names: Sequence[str], field_id: object = None, any_case: bool = False
) -> pa.Field:
    """A column of the table, which a file holds under its id, or else under one of these names."""
    notes = {STORED_NAMES: json.dumps(list(stored_names))}
    if field_id is not None:
        notes[FIELD_ID] = str(field_id)
    if any_case:
        notes[ANY_CASE] = "true"
    return pa.field(field.name, field.type, metadata=notes)


def digest_of(columns: pa.Schema) -> str:
    return hashlib.sha256(columns.serialize()).hexdigest()


def data_file(
    url: str, n_bytes: int, keys: Mapping[str, Any], deleted: bytes, columns_digest: str
) -> File:
    """Its bytes never change, but the log can delete its rows or give its columns new meanings."""
    meaning = hashlib.sha256(f"{columns_digest}{keys}".encode() + deleted).hexdigest()[:32]
    path = strip_protocol(url)
    placed = local_revision(path) if urlsplit(url).scheme in ("", "file") else ""
    stamp = f"{n_bytes}:{meaning}"
    return File(path, n_bytes, stamp, keys, redact(path), deleted, placed, is_logged=True)


def packed(is_deleted: np.ndarray) -> bytes:
    return np.packbits(is_deleted).tobytes().rstrip(b"\0")


def unsupported(table: str, feature: str) -> DataError:
    return DataError(
        f"{redact(table)} uses {feature}, which dlinear cannot honour. Have its engine rewrite the "
        "table without that, or export it to plain Parquet."
    )
