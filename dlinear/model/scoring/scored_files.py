"""Scoring straight to Parquet, without pandas."""

from collections.abc import Sequence
from functools import partial

from dlinear.model.scoring.counts import ROWS, report
from dlinear.model.scoring.scorer import TableScorer
from dlinear.runtime.output.folder import FolderOutput
from dlinear.sources.source import Source
from dlinear.sources.writing import write_folder


def write_predictions(
    source: Source, scorer: TableScorer, keep: Sequence[str], output: FolderOutput
) -> int:
    columns = scorer.columns_to_read(source.schema, keep)
    as_codes = source.schema.coded_beside(scorer.coded_columns, keep)
    pieces = source.pieces(columns, as_codes)
    counts = write_folder(pieces, partial(scorer.scored_batches, keep), output, "Scoring")
    report(counts)
    return counts[ROWS]
