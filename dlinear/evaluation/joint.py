"""The passes in which several models score the same rows.

This runs on workers, which need not have pydantic, so it does not import `Model`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from dlinear.errors import DataError
from dlinear.evaluation.tallies import (
    Influences,
    Measure,
    PredictedRows,
    SegmentTally,
    in_runs,
    merged_by_key,
)
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.pieces import Batch, Read
from dlinear.stats.arrays import Bools
from dlinear.stats.summaries.merging import Additive, merged
from dlinear.terms.computed import extended
from dlinear.terms.encoder import Encoder
from dlinear.terms.joining import joined, short_runs


class _Scores(NamedTuple):
    """is_kept, is_skipped: for each row of a batch. One without weight is neither."""

    rows: PredictedRows
    is_kept: Bools
    is_skipped: Bools


class _OneModel:
    """Scores the batches of one piece."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._compute = scorer, scorer.derivation.start()
        self._encoder = Encoder(scorer.encoding, piece=0)

    def scores(self, batch: Batch) -> _Scores:
        scorer, n_rows = self._scorer, len(batch.rows)
        encoded = self._encoder.encode(extended(batch, self._compute, scorer.encoding.columns))
        is_kept = np.zeros(n_rows, bool)
        is_kept[slice(None) if encoded.kept is None else encoded.kept] = True
        is_skipped = np.any([np.zeros(n_rows, bool), *encoded.skips.values()], axis=0)
        return _Scores(PredictedRows.of(encoded.block, scorer.coefficients), is_kept, is_skipped)


_Models: TypeAlias = Sequence[Sequence[_OneModel]]  # (folds, candidates)


class PairedRows(NamedTuple):
    """rows: for each candidate, the same rows, which are those that all of them can score."""

    rows: Sequence[PredictedRows]
    n_skipped: int

    @classmethod
    def of(cls, batch: Batch, models: Sequence[_OneModel]) -> Self:
        scores = [model.scores(batch) for model in models]
        is_skipped = np.any([each.is_skipped for each in scores], axis=0)
        parts = []
        for rows, is_kept, _ in scores:
            is_paired = ~is_skipped[is_kept]
            parts.append(rows if is_paired.all() else rows.take(np.flatnonzero(is_paired)))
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
        models = [list(map(_OneModel, own)) for own in self.scorers]
        batches = short_runs(read(self.batch_rows), self.batch_rows)
        for run in in_runs((self._naming_the_file(each, models) for each in batches), _n_cells):
            for fold in sorted(set().union(*run)):
                yield fold, PairedRows.stacked([part[fold] for part in run if fold in part])

    def _naming_the_file(self, batches: Sequence[Batch], models: _Models) -> dict[int, PairedRows]:
        try:
            return self._by_fold(joined(batches), models)
        except DataError:
            for batch in batches:
                self._by_fold(batch, models)
            raise

    def _by_fold(self, batch: Batch, models: _Models) -> dict[int, PairedRows]:
        if self.fold is None:
            return {0: PairedRows.of(batch, models[0])}
        folds = batch.rows.column(self.fold).to_numpy(zero_copy_only=False)
        return {
            fold: PairedRows.of(Batch(batch.rows.take(places), batch.origin), own)
            for fold, own in enumerate(models)
            if len(places := np.flatnonzero(folds == fold))
        }


def _n_cells(by_fold: dict[int, PairedRows]) -> int:
    return sum(rows.without_offset.size for paired in by_fold.values() for rows in paired.rows)


@dataclass(frozen=True)
class JointTallies:
    """each: by the numbers of the fold and of the candidate."""

    each: dict[tuple[int, int], SegmentTally]

    def merge(self, other: Self) -> Self:
        return type(self)(merged_by_key(self.each, other.each))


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
