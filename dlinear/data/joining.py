"""Joining short batches, since a block costs the same Python time however few rows it has."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from dlinear.data.source import Batch


def short_runs(batches: Iterable[Batch], most_rows: int) -> Iterator[list[Batch]]:
    """The batches in order, in runs that can be joined. Only a lone one exceeds the limit."""
    run: list[Batch] = []
    n_rows = 0
    for batch in batches:
        length = len(batch.rows)
        if run and (n_rows + length > most_rows or not _can_join(run[0].rows, batch.rows)):
            yield run
            run, n_rows = [], 0
        run.append(batch)
        n_rows += length
        # If another like it would not fit, the rows are best used while they are in the cache.
        if n_rows + length > most_rows:
            yield run
            run, n_rows = [], 0
    if run:
        yield run


def joined(run: Sequence[Batch]) -> Batch:
    if len(run) == 1:
        return run[0]
    return Batch(pa.concat_batches([batch.rows for batch in run]), run[0].origin)


def _can_join(first: pa.RecordBatch, second: pa.RecordBatch) -> bool:
    # Two dictionaries together may have more values than a narrow index can count.
    return bool(first.schema == second.schema) and not any(
        isinstance(dtype, pa.DictionaryType) and (dtype.index_type.bit_width < 32 or dtype.ordered)
        for dtype in first.schema.types
    )
