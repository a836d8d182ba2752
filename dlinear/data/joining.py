"""Joining short batches, since a block costs the same Python time however few rows it has."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from dlinear.data.source import Batch

# A short batch may still hold a long dictionary, or be a slice of long columns.
_MAX_RUN_BYTES = 2**24


def short_runs(batches: Iterable[Batch], most_rows: int) -> Iterator[list[Batch]]:
    """The batches in order, in runs that can be joined. Only a lone one exceeds the limit."""
    run: list[Batch] = []
    n_rows = n_bytes = 0
    for batch in batches:
        length = len(batch.rows)
        if run and (n_rows + length > most_rows or not _can_join(run[0].rows, batch.rows)):
            yield run
            run, n_rows, n_bytes = [], 0, 0
        run.append(batch)
        n_rows += length
        # If another like it would not fit, the rows are best used while they are in the cache.
        if n_rows + length > most_rows or (n_bytes := n_bytes + _size(batch)) > _MAX_RUN_BYTES:
            yield run
            run, n_rows, n_bytes = [], 0, 0
    if run:
        yield run


def joined(run: Sequence[Batch]) -> Batch:
    if len(run) == 1:
        return run[0]
    return Batch(pa.concat_batches([batch.rows for batch in run]), run[0].origin)


def _size(batch: Batch) -> int:
    return batch.rows.get_total_buffer_size()


def _can_join(first: pa.RecordBatch, second: pa.RecordBatch) -> bool:
    return bool(first.schema == second.schema) and all(
        _can_unite(first.column(index)) and _can_unite(second.column(index))
        for index, dtype in enumerate(first.schema.types)
        if isinstance(dtype, pa.DictionaryType)
    )


def _can_unite(array: pa.DictionaryArray) -> bool:
    """Two dictionaries together may have more values than a narrow index can count, and one that
    is longer than its batch takes longer to unite than joining saves."""
    dtype, dictionary = array.type, array.dictionary
    is_plain = dtype.index_type.bit_width >= 32 and not dtype.ordered and not dictionary.null_count
    return is_plain and len(dictionary) <= len(array)
