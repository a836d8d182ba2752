"""Joining short batches, since a block costs the same Python time however few rows it has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from dlinear.errors import DataError
from dlinear.runtime.pieces import Batch

# A short batch may still hold long text, or be a slice of long columns.
_MAX_RUN_BYTES = 2**24


def short_runs(batches: Iterable[Batch], most_rows: int) -> Iterator[list[Batch]]:
    """The batches in order, in runs that can be joined. Only a lone batch exceeds the limit."""
    run: list[Batch] = []
    n_rows = n_bytes = 0
    schema, coded, is_long = pa.schema([]), [], False
    for batch in batches:
        rows = batch.rows
        if is_new := rows.schema != schema:
            schema, coded = rows.schema, _dictionary_columns(rows.schema)
        # A batch of over half the limit is not held back, so that it is used while in the cache.
        was_long, is_long = is_long, 2 * len(rows) > most_rows
        # Nor is the short one after it, which may be a slice that keeps a row group in memory.
        is_lone = is_long or was_long or not all(_can_unite(rows.column(i)) for i in coded)
        if run and (
            is_new or is_lone or n_rows + len(rows) > most_rows or n_bytes > _MAX_RUN_BYTES
        ):
            yield run
            run, n_rows, n_bytes = [], 0, 0
        if is_lone:
            yield [batch]
        else:
            run.append(batch)
            n_rows += len(rows)
            n_bytes += rows.get_total_buffer_size()
    if run:
        yield run


def joined(run: Sequence[Batch]) -> Batch:
    if len(run) == 1:
        return run[0]
    return Batch(pa.concat_batches([batch.rows for batch in run]), run[0].origin)


def _dictionary_columns(schema: pa.Schema) -> list[int]:
    return [index for index, dtype in enumerate(schema.types) if pa.types.is_dictionary(dtype)]


def _can_unite(array: pa.DictionaryArray) -> bool:
    """Whether its dictionary can be united with others. A narrow index could overflow, and a
    dictionary that is longer than its batch takes more time to unite than joining saves."""
    dtype, dictionary = array.type, array.dictionary
    is_plain = dtype.index_type.bit_width >= 32 and not dtype.ordered and not dictionary.null_count
    return is_plain and len(dictionary) <= len(array)


@contextmanager
def naming_the_file(run: Sequence[Batch], check: Callable[[Batch], object]) -> Iterator[None]:
    """If joined batches raise an error, checks each alone, so that it names the right file."""
    try:
        yield
    except DataError:
        for batch in run:
            check(batch)
        raise
