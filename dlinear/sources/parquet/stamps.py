"""The evidence that a piece of Parquet holds the same rows as when it was last read."""

import pickle
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from dlinear.runtime.summary_file import token
from dlinear.sources.parquet.decoding import Span
from dlinear.sources.parquet.layouts import Layout
from dlinear.sources.parquet.stream import ParquetStream, key_value


def stamp_of_rows(
    stream: ParquetStream, spans: Sequence[Span], layouts: Mapping[str, Layout]
) -> str:
    """A digest of the files' own stamps, and of all that decides what is read from them."""
    columns = [(field.name, str(field.type)) for field in stream.wanted]
    parts = [
        (
            span.file.path,
            span.file.identity,
            repr(span.rows),
            span.row_groups,
            list(_filters(stream, span, layouts[span.file.path])),
        )
        for span in spans
    ]
    return token([columns, sorted(stream.as_text), parts])


def _filters(stream: ParquetStream, span: Span, layout: Layout) -> Iterator[str]:
    """Those that may drop some of the span's rows.

    One that the file passes by its partition keys alone is left out, so that a window of dates can
    move on while the files inside it stay unchanged.
    """
    for test in stream.filters:
        if layout.types.keys().isdisjoint(test.schema.names):
            keys = [pa.repeat(key_value(span.file, field), 1) for field in test.schema]
            if keys and test.mask(keys)[0].as_py():
                continue
        # Only the digest is kept. Unlike a repr, the bytes leave out no member of a long list.
        yield pickle.dumps(test).hex()
