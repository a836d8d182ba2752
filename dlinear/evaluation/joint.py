"""The passes in which several models score the same rows.

This runs on workers, which need not have pydantic, so it does not import `Model`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from dlinear.evaluation.tallies import (
    Influences,
    Measure,
    PredictedRows,
    SegmentTally,
    coarsened,
    in_runs,
    merged_by_key,
)
from dlinear.model.scoring.scorer import Scorer
from dlinear.passes.by_fold.reader import ByFold
from dlinear.runtime.pieces import Batch, Read
from dlinear.runtime.summary_file import token
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.merging import Additive, merged
from dlinear.stats.summaries.scores import MAX_BINS
from dlinear.terms.computed import extended
from dlinear.terms.encoder import Encoder, skipped_rows
from dlinear.terms.ids import keys_of_rows
from dlinear.terms.joining import joined, naming_the_file, short_runs

_FEWEST_BINS = 2**12


class _Encoded(NamedTuple):
    """is_kept, is_skipped: for each row of a batch. One without weight is neither."""

    block: Block
    is_kept: Bools
    is_skipped: Bools


class PairedRows(NamedTuple):
    """rows: for each candidate, the same rows, which are those that all of them can score.
    keys: of those rows; empty if none were asked for.
    """

    rows: Sequence[PredictedRows]
    n_skipped: int
    keys: Ints

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        by_candidate = zip(*(part.rows for part in parts), strict=True)
        n_skipped, keys = sum(p.n_skipped for p in parts), np.concatenate([p.keys for p in parts])
        return cls(list(map(PredictedRows.stacked, by_candidate)), n_skipped, keys)


class _FoldScorer:
    """Scores one fold's rows of a piece. Candidates that encode them alike share that work."""

    def __init__(self, scorers: Sequence[Scorer], alike: Sequence[int], key: Sequence[str]) -> None:
        """alike: their `_first_alike`."""
        self._scorers, self._alike, self._key = scorers, alike, key
        self._started = {
            k: (scorers[k].derivation.start(), Encoder(scorers[k].encoding, piece=0))
            for k in dict.fromkeys(alike)
        }

    def __call__(self, batch: Batch) -> PairedRows:
        encoded = {k: self._encoded(batch, k) for k in self._started}
        is_skipped = np.any([each.is_skipped for each in encoded.values()], axis=0)
        blocks = {}
        for k, (block, is_kept, _) in encoded.items():
            is_paired = ~is_skipped[is_kept]
            blocks[k] = block if is_paired.all() else block.take(np.flatnonzero(is_paired))
        each = zip(self._scorers, self._alike, strict=True)
        rows = [PredictedRows.of(blocks[k], scorer.coefficients) for scorer, k in each]
        keys = np.empty(0, np.int64)
        if self._key:
            keys = keys_of_rows(self._key, batch.rows)[encoded[0].is_kept & ~is_skipped]
        return PairedRows(rows, int(is_skipped.sum()), keys)

    def _encoded(self, batch: Batch, k: int) -> _Encoded:
        (compute, encoder), n_rows = self._started[k], len(batch.rows)
        encoded = encoder.encode(extended(batch, compute, self._scorers[k].encoding.columns))
        is_kept = np.zeros(n_rows, bool)
        is_kept[slice(None) if encoded.kept is None else encoded.kept] = True
        return _Encoded(encoded.block, is_kept, skipped_rows(encoded.skips, n_rows))


def _first_alike(scorers: Sequence[Scorer]) -> list[int]:
    """For each scorer, the position of the first that makes the same block of any rows."""
    keys = [(token(s.encoding), s.derivation.is_needed and s.derivation) for s in scorers]
    return list(map(keys.index, keys))


@dataclass(frozen=True)
class JointScorer:
    """scorers: (folds, candidates). fold: the column that has each row's fold, if any.
    key: the columns that make each row's key, if those are wanted.
    """

    scorers: Sequence[Sequence[Scorer]]
    fold: str | None
    batch_rows: int
    key: tuple[str, ...] = ()

    @cached_property
    def _alike(self) -> list[list[int]]:
        return list(map(_first_alike, self.scorers))

    def runs(self, read: Read) -> Iterator[tuple[int, PairedRows]]:
        """Runs of each fold's rows, with the number of the fold."""
        models = list(map(partial(_FoldScorer, key=self.key), self.scorers, self._alike))
        batches = short_runs(read(self.batch_rows), self.batch_rows)
        for run in in_runs((self._of_run(each, models) for each in batches), _n_cells):
            for fold in sorted(set().union(*run)):
                yield fold, PairedRows.stacked([part[fold] for part in run if fold in part])

    def _of_run(
        self, batches: Sequence[Batch], models: Sequence[_FoldScorer]
    ) -> dict[int, PairedRows]:
        with naming_the_file(batches, partial(self._by_fold, models=models)):
            return self._by_fold(joined(batches), models)

    def _by_fold(self, batch: Batch, models: Sequence[_FoldScorer]) -> dict[int, PairedRows]:
        if self.fold is None:
            return {0: models[0](batch)}
        rows = ByFold.of(batch, batch.rows.column(self.fold).to_numpy(zero_copy_only=False))
        return {k: score(own) for k, score in enumerate(models) if len((own := rows.fold(k)).rows)}


def _n_cells(by_fold: dict[int, PairedRows]) -> int:
    return sum(rows.without_offset.size for paired in by_fold.values() for rows in paired.rows)


@dataclass(frozen=True)
class JointTallies:
    """each: by the numbers of the fold and of the candidate.
    n_bins: the most bins of scores in each. A candidate's folds share those of one evaluation.
    """

    each: dict[tuple[int, int], SegmentTally]
    n_bins: int

    @classmethod
    def of(cls, each: dict[tuple[int, int], SegmentTally], n_bins: int) -> Self:
        return cls({key: coarsened(tally, n_bins) for key, tally in each.items()}, n_bins)

    def merge(self, other: Self) -> Self:
        return self.of(merged_by_key(self.each, other.each), self.n_bins)


@dataclass(frozen=True)
class JointTallier:
    """Reads a piece into `JointTallies`. measures: (folds, candidates)."""

    scorer: JointScorer
    measures: Sequence[Sequence[Measure]]

    def __call__(self, read: Read, piece: int) -> JointTallies | None:
        return merged(self._tallies(*run) for run in self.scorer.runs(read))

    def _tallies(self, fold: int, paired: PairedRows) -> JointTallies:
        each = enumerate(zip(self.measures[fold], paired.rows, strict=True))
        tallies = {(fold, k): SegmentTally.of(*own, paired.n_skipped) for k, own in each}
        return JointTallies.of(tallies, max(MAX_BINS // len(self.measures), _FEWEST_BINS))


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
