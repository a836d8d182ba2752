"""One snapshot of a table in the form that the Parquet reader takes: columns, files and bounds."""

import datetime
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.core import strip_protocol

from dlinear.errors import DataError
from dlinear.expressions.bounds import Bounds
from dlinear.expressions.kinds import Kind, kind_of
from dlinear.expressions.times import is_dated
from dlinear.runtime.storage import local_revision, redact
from dlinear.sources.files.listing import File
from dlinear.sources.parquet.footers import ANY_CASE, FIELD_ID, STORED_NAMES

# For earlier days, a file in Spark's legacy calendar may disagree with the log's bounds.
_FIRST_CERTAIN_DAY = datetime.date(1900, 1, 2)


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
    """A file that a log lists. Its bytes never change, but the log can delete its rows or rename
    its columns, so its stamp covers those.
    """
    meaning = hashlib.sha256(f"{columns_digest}{keys}".encode() + deleted).hexdigest()[:32]
    path = strip_protocol(url)
    revision = local_revision(path) if urlsplit(url).scheme in ("", "file") else ""
    stamp = f"{n_bytes}:{meaning}"
    return File(path, n_bytes, stamp, keys, redact(path), revision, deleted=deleted, is_logged=True)


def with_deleted(deleted: bytes, positions: np.ndarray, n_rows: int) -> bytes:
    """A `File.deleted` in which the rows at these positions are deleted too."""
    is_deleted = np.unpackbits(np.frombuffer(deleted or b"\0", np.uint8), count=n_rows)
    is_deleted[positions] = True
    return np.packbits(is_deleted).tobytes().rstrip(b"\0")


def unsupported(table: str, feature: str) -> DataError:
    return DataError(
        f"{redact(table)} uses {feature}, which dlinear cannot honour. Have its engine rewrite the "
        "table without that, or export it to plain Parquet."
    )


def has_bounds(dtype: pa.DataType) -> bool:
    """Whether every writer orders its values as Arrow does."""
    is_text = dtype in (pa.string(), pa.large_string())
    return is_text or is_dated(dtype) or kind_of(dtype) is Kind.NUMBER


def reliable(least: pa.Array, greatest: pa.Array) -> Bounds:
    """A log's bounds, widened or made null wherever a value could lie outside them."""
    if pa.types.is_floating(least.type):
        # Writers differ in where they sort NaN, so one at either end discredits both.
        has_nan = pc.or_kleene(pc.is_nan(least), pc.is_nan(greatest)).fill_null(False)
        return _next_float32(least, -np.inf, has_nan), _next_float32(greatest, np.inf, has_nan)
    if pa.types.is_temporal(least.type):
        return since(_FIRST_CERTAIN_DAY, least), since(_FIRST_CERTAIN_DAY, greatest)
    return least, greatest


def since(day: datetime.date, values: pa.Array) -> pa.Array:
    """The dates or timestamps, with nulls for those before this day."""
    return pc.if_else(pc.less(values, pa.scalar(day).cast(values.type)), None, values)


def _next_float32(values: pa.Array, toward: float, is_unknown: pa.Array) -> pa.Array:
    """Move bounds outward by one float32 step. That covers their rounding in JSON, and a float32
    column that was later widened to float64.
    """
    with np.errstate(over="ignore"):
        narrow = values.to_numpy(zero_copy_only=False).astype(np.float32)
        stepped = np.nextafter(narrow, np.float32(toward))
    return pc.if_else(is_unknown, None, pa.array(stepped, from_pandas=True).cast(values.type))
