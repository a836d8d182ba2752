"""How dlinear lays out the Parquet that it writes."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_GROUP_BYTES = 2**25


def row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, n_bytes = [], 0
    for batch in filter(len, batches):
        pending.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= _GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending, n_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def open_writer(destination: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Dictionaries cost time and room on measurements, which rarely repeat.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return pq.ParquetWriter(destination, schema, use_dictionary=repeating, write_page_checksum=True)
