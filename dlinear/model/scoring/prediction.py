"""Predictions for a source: NumPy for memory, Dask for everything lazy, or Parquet files."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dlinear.model.scoring.counts import ROWS, Counts, report, report_if_all_null
from dlinear.model.scoring.scorer import Output, Outputs, Scorer, TableScorer
from dlinear.runtime import cluster
from dlinear.runtime.execution import leaf_tasks
from dlinear.runtime.output.folder import FolderOutput
from dlinear.runtime.pieces import Read
from dlinear.sources.frames.lazy import to_dask
from dlinear.sources.source import Derived, Source
from dlinear.sources.writing import drafting_folder

if TYPE_CHECKING:
    import dask.dataframe as dd


def predict(source: Source, scorer: Scorer, output: Output) -> Any:
    columns = scorer.columns_to_read(source.schema, keep=())
    if source.in_memory:
        counts = Counts()
        values = _values(scorer, output, [piece.read for piece in source.pieces(columns)], counts)
        report(counts)
        return values
    cluster.prepare()
    if source.is_array:
        return _predict_array(source, columns, scorer, output)
    if output == "prediction":
        scorer = replace(scorer, outputs=Outputs(with_probabilities=False))
        return predict_frame(source, scorer, ())["prediction"]
    numbers = Derived(columns, partial(_numbers, scorer, output), scorer.coded_columns)
    frame = to_dask(source, [], numbers)
    if scorer.classes is None or len(frame.columns) == 1:
        return frame[frame.columns[0]].rename(output)
    return frame.rename(columns=dict(zip(frame.columns, scorer.classes.tolist(), strict=True)))


def predict_frame(source: Source, scorer: TableScorer, keep: Sequence[str]) -> "dd.DataFrame":
    scorer.columns_to_read(source.schema, keep)
    cluster.prepare()
    # Rows that are in memory are scored at once, and so they can be counted.
    counts = Counts() if source.in_memory else None
    needs = scorer.columns_to_read(source.schema, keep=())
    scores = Derived(needs, partial(_scores, scorer, counts), scorer.coded_columns)
    frame = to_dask(source, keep, scores)
    report(counts or Counts())
    return frame


def write_predictions(
    source: Source, scorer: TableScorer, keep: Sequence[str], output: FolderOutput
) -> int:
    with drafting_predictions(source, scorer, keep, output) as counts:
        pass
    report(counts)  # once the folder is in place, since a warning can be made an error
    return counts[ROWS]


def drafting_predictions(
    source: Source, scorer: TableScorer, keep: Sequence[str], output: FolderOutput
) -> AbstractContextManager[Counts]:
    columns = scorer.columns_to_read(source.schema, keep)
    as_codes = source.schema.coded_beside(scorer.coded_columns, keep)
    pieces = source.pieces(columns, as_codes)
    return drafting_folder(pieces, partial(scorer.scored_batches, keep), output, "Scoring")


def _scores(scorer: TableScorer, counts: Counts | None, read: Read) -> pa.Table:
    own = Counts()
    batches = list(scorer.scored_batches((), read, own))
    if counts is None:
        report_if_all_null(own)
    else:
        counts.update(own)
    return pa.Table.from_batches(batches, scorer.schema)


def _numbers(scorer: Scorer, output: Output, read: Read) -> pa.Table:
    columns = np.atleast_2d(_predict_chunk(scorer, output, read, 0).T)
    return pa.table({f"{output} {index}": column for index, column in enumerate(columns)})


def _predict_array(source: Source, columns: Sequence[str], scorer: Scorer, output: Output) -> Any:
    import dask.array as da

    pieces = source.pieces(columns)
    empty = scorer.to_numpy(output, scorer.no_rows)
    tasks = leaf_tasks(pieces, partial(_predict_chunk, scorer, output))
    lengths = [np.nan if piece.n_rows is None else piece.n_rows for piece in pieces]
    return da.concatenate(
        [
            da.from_delayed(task, (length, *empty.shape[1:]), meta=empty)
            for task, length in zip(tasks, lengths, strict=True)
        ]
    )


def _predict_chunk(scorer: Scorer, output: Output, read: Read, piece: int) -> np.ndarray:
    counts = Counts()
    values = _values(scorer, output, [read], counts)
    report_if_all_null(counts)
    return values


def _values(scorer: Scorer, output: Output, reads: Iterable[Read], counts: Counts) -> np.ndarray:
    predictors = [scored.predictor for read in reads for scored in scorer.scored(read, counts)]
    return scorer.to_numpy(output, np.concatenate([scorer.no_rows, *predictors]))
