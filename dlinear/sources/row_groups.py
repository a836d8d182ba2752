"""How dlinear lays out the Parquet that it writes."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import IOBase
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from dlinear.runtime.output.folder import STAMP

T = TypeVar("T")

# Bounds what a writer holds before it writes a row group.
_GROUP_BYTES = 2**25


def row_groups(batches: Iterable[pa.RecordBatch], size: int | None = None) -> Iterator[pa.Table]:
    """The batches, joined until they have `size` bytes."""
    pending, n_bytes = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= (size or _GROUP_BYTES):
            yield pa.Table.from_batches(pending)
            pending, n_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def ahead(items: Iterator[T]) -> Iterator[T]:
    """Prefetch the items, none of which is None: a thread makes each while the last is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def open_writer(destination: str | IOBase, schema: pa.Schema) -> pq.ParquetWriter:
    # Floats rarely repeat, so dictionary encoding would only cost them time and room.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    writer = pq.ParquetWriter(
        destination, schema, use_dictionary=repeating, write_page_checksum=True
    )
    writer.add_key_value_metadata(STAMP)
    return writer
