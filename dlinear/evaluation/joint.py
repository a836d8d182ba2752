"""The passes in which several models score the same rows.

This runs on workers, which need not have pydantic, so it does not import `Model`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from dlinear.evaluation.tallies import RUN_CELLS, Measure, PredictedRows, SegmentTally, sharing_bins
from dlinear.model.scoring.scorer import Scored, Scorer
from dlinear.runtime.pieces import Batch, Read
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.merging import Additive, merged
from dlinear.terms.joining import joined, short_runs

# For each metric, the influence value of each of some rows.
Influences: TypeAlias = Callable[[PredictedRows], dict[str, Floats]]


class PairedRows(NamedTuple):
    """rows: for each candidate, the same rows, which are those that all of them can score."""

    rows: Sequence[PredictedRows]
    n_skipped: int

    @classmethod
    def of(cls, scored: Sequence[Scored]) -> Self:
        n_rows = len(scored[0].batch.rows)
        is_skipped = np.zeros(n_rows, bool)
        for each in scored:
            for where in each.encoded.skips.values():
                is_skipped |= where
        parts = []
        for each in scored:
            block, kept = each.encoded.block, each.encoded.kept
            rows, left_out = PredictedRows.of(block, each.without_offset), is_skipped
            if kept is not None:
                left_out = is_skipped[kept]
            parts.append(rows.take(np.flatnonzero(~left_out)) if left_out.any() else rows)
        return cls(parts, int(is_skipped.sum()))

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        by_candidate = zip(*(part.rows for part in parts), strict=True)
        return cls(list(map(PredictedRows.stacked, by_candidate)), sum(p.n_skipped for p in parts))


@dataclass(frozen=True)
class JointScorer:
    """scorers: (folds, candidates). fold: the column that says whose rows are whose, if any."""

    scorers: Sequence[Sequence[Scorer]]
    fold: str | None
    batch_rows: int

    def runs(self, read: Read) -> Iterator[tuple[int, PairedRows]]:
        """Runs of each fold's rows, with the number of the fold."""
        started = [[scorer.start() for scorer in own] for own in self.scorers]
        waiting: dict[int, list[PairedRows]] = {}
        n_cells = 0
        for batches in short_runs(read(self.batch_rows), self.batch_rows):
            for fold, batch in self._by_fold(joined(batches)):
                paired = PairedRows.of([score(batch) for score in started[fold]])
                waiting.setdefault(fold, []).append(paired)
                n_cells += sum(rows.without_offset.size for rows in paired.rows)
            if n_cells >= RUN_CELLS:
                yield from _stacked(waiting)
                waiting, n_cells = {}, 0
        yield from _stacked(waiting)

    def _by_fold(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        if self.fold is None:
            yield 0, batch
            return
        folds = batch.rows.column(self.fold).to_numpy(zero_copy_only=False)
        for fold in range(len(self.scorers)):
            if len(own := np.flatnonzero(folds == fold)):
                yield fold, Batch(batch.rows.take(own), batch.origin)


def _stacked(by_fold: dict[int, list[PairedRows]]) -> Iterable[tuple[int, PairedRows]]:
    return ((fold, PairedRows.stacked(parts)) for fold, parts in by_fold.items())


@dataclass(frozen=True)
class JointTallies:
    """each: by the numbers of the fold and of the candidate."""

    each: dict[tuple[int, int], SegmentTally]

    def merge(self, other: Self) -> Self:
        return type(self)(sharing_bins(self.each, other.each))


@dataclass(frozen=True)
class JointTallier:
    """Reads a piece into `JointTallies`. measures: (folds, candidates)."""

    scorer: JointScorer
    measures: Sequence[Sequence[Measure]]

    def __call__(self, read: Read, piece: int) -> JointTallies | None:
        return merged(self._tallies(*run) for run in self.scorer.runs(read))

    def _tallies(self, fold: int, paired: PairedRows) -> JointTallies:
        each = enumerate(zip(self.measures[fold], paired.rows, strict=True))
        return JointTallies({(fold, k): SegmentTally.of(*own, paired.n_skipped) for k, own in each})


@dataclass(frozen=True)
class PairedVariances(Additive):
    """each: for each candidate after the first, by metric, the variance of its difference."""

    each: tuple[dict[str, float], ...]
    n_rows: int

    @classmethod
    def of(
        cls, influences: Sequence[Influences], rows: Sequence[PredictedRows], are_counts: bool
    ) -> Self:
        """are_counts: whether the weights are counts, and not precisions."""
        values = (of_rows(own) for of_rows, own in zip(influences, rows, strict=True))
        first, weight = next(values), rows[0].weight if are_counts else rows[0].weight ** 2
        each = tuple(
            {name: float(weight @ (own[name] - first[name]) ** 2) for name in own if name in first}
            for own in values
        )
        return cls(each, len(weight))


@dataclass(frozen=True)
class Pairer:
    """Reads a piece into `PairedVariances`. influences: (folds, candidates)."""

    scorer: JointScorer
    influences: Sequence[Sequence[Influences]]
    are_counts: bool

    def __call__(self, read: Read, piece: int) -> PairedVariances | None:
        return merged(
            PairedVariances.of(self.influences[fold], paired.rows, self.are_counts)
            for fold, paired in self.scorer.runs(read)
            if len(paired.rows[0].target)
        )
