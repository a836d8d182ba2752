"""What the pass of an evaluation adds up: for all rows, for each segment, and for each number.

This runs on workers, which need not have pydantic, so it does not import `Model`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from dlinear.errors import DataError
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.groups import Grouper
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.families import Bernoulli, ExponentialFamily, Family, Multinomial
from dlinear.stats.influence import ClassInfluence, NumberInfluence
from dlinear.stats.summaries.distribution import Quantiles
from dlinear.stats.summaries.merging import merged
from dlinear.stats.summaries.null_model import NullDeviance
from dlinear.stats.summaries.outcomes import ClassOutcomes, GlmOutcomes, Residuals, class_values
from dlinear.stats.summaries.scores import ScoreBins
from dlinear.terms.encoder import Encoder, skipped_rows
from dlinear.terms.encoding import Encoding
from dlinear.terms.joining import joined, naming_the_file, short_runs

K = TypeVar("K")
T = TypeVar("T")
# A value of each column that the rows are segmented by.
Segment: TypeAlias = tuple[Level, ...]

MAX_SEGMENTS = 2_000
HISTOGRAM_BINS = 24
# All segments together have this many bins of scores, so up to 32 of them lose no resolution.
_SEGMENT_BINS = 2**21
# Rows are measured in runs of this many predictors, since each segment costs Python time in each.
_RUN_CELLS = 2**19
# With more numeric variables, histograms count every n-th row, which bounds the cost of a row.
MOST_COUNTED_IN_FULL = 16
_FEWEST_COUNTED = 500  # rows of a block


class PredictedRows(NamedTuple):
    """The rows of a block. without_offset: (n, k), their linear predictors. offset: (n, 1)."""

    target: np.ndarray
    weight: Floats
    without_offset: Floats
    offset: Floats

    @classmethod
    def of(cls, block: Block, coefficients: Floats) -> Self:
        offset = np.zeros(len(block)) if block.offset is None else block.offset
        without_offset = block.times_repeatably(coefficients)
        return cls(block.target, block.weight, without_offset, offset[:, None])

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def predictor(self) -> Floats:
        return self.without_offset + self.offset

    def take(self, rows: Ints) -> Self:
        return type(self)(*(array[rows] for array in self))


# Reduces some rows to a summary that merges.
Measure: TypeAlias = Callable[[PredictedRows], Any]
# Gives, by metric, the influence value of each of some rows.
Influences: TypeAlias = Callable[[PredictedRows], dict[str, Floats]]


def residuals(scale: tuple[float, float], rows: PredictedRows) -> Residuals:
    predicted, offset = rows.predictor[:, 0], rows.offset[:, 0]
    sums = Residuals.of(rows.target, predicted, rows.weight, *scale, offset)
    scaled = (rows.target - predicted) * np.sqrt(rows.weight)
    return replace(sums, quantiles=Quantiles.of_rounded(scaled))


def class_outcomes(scorer: Scorer, rows: PredictedRows) -> ClassOutcomes:
    family, predictor = _family_of(scorer), rows.predictor
    predicted = scorer.class_codes(predictor)
    return ClassOutcomes.of(family, rows.target, predictor, predicted, rows.weight, scorer.positive)


def glm_outcomes(
    family: ExponentialFamily,
    null_intercept: float,
    scale: tuple[float, float],
    has_exposure: bool,
    rows: PredictedRows,
) -> GlmOutcomes:
    return GlmOutcomes.of(*rows, family, null_intercept, scale, has_exposure)


def linear_influences(influence: NumberInfluence, rows: PredictedRows) -> dict[str, Floats]:
    residual = rows.target - rows.predictor[:, 0]
    return influence.of_rows(rows.target - rows.offset[:, 0], residual, None)


def class_influences(
    scorer: Scorer, influence: ClassInfluence, rows: PredictedRows
) -> dict[str, Floats]:
    predictor = rows.predictor
    values = class_values(_family_of(scorer), rows.target, predictor, scorer.positive)
    return influence.of_rows(values, rows.target, scorer.class_codes(predictor), predictor)


def glm_influences(
    family: ExponentialFamily, influence: NumberInfluence, rows: PredictedRows
) -> dict[str, Floats]:
    y, predictor = rows.target, rows.predictor
    deviance = 2 * family.loss_and_residual(y, predictor)[0]
    return influence.of_rows(y, y - family.link.mean(predictor)[:, 0], deviance)


def _family_of(classifier: Scorer) -> Family:
    n_predictors = classifier.coefficients.shape[1]
    return Bernoulli(classifier.positive) if classifier.is_binary else Multinomial(n_predictors)


@dataclass(frozen=True)
class SegmentTally:
    """The sums over one segment, or over all the rows.

    summary: what the model's `Measure` gives; None if no row could be scored.
    """

    summary: Any
    n_rows: int
    n_skipped: int

    @classmethod
    def of(cls, measure: Measure, rows: PredictedRows, n_skipped: int) -> Self:
        n_rows = len(rows.target)
        return cls(measure(rows) if n_rows else None, n_rows, n_skipped)

    @property
    def counts(self) -> dict[str, float]:
        return {"n_rows": self.n_rows, "n_skipped": self.n_skipped}

    def merge(self, other: Self) -> Self:
        summary = merged([self.summary, other.summary])
        return type(self)(summary, self.n_rows + other.n_rows, self.n_skipped + other.n_skipped)


def merged_by_key(
    first: Mapping[K, SegmentTally], second: Mapping[K, SegmentTally]
) -> dict[K, SegmentTally]:
    both = dict(first)
    for key, tally in second.items():
        both[key] = both[key].merge(tally) if key in both else tally
    return both


def coarsened(summary: Any, n_bins: int) -> Any:
    """The summary, with at most this many bins in each distribution that it holds."""
    if isinstance(summary, ScoreBins | Quantiles):
        return summary.within(n_bins)
    if isinstance(summary, SegmentTally | ClassOutcomes | GlmOutcomes | NullDeviance | Residuals):
        return replace(summary, **{k: coarsened(v, n_bins) for k, v in vars(summary).items()})
    return summary


@dataclass(frozen=True)
class Tallies:
    """All that an evaluation keeps of the rows.

    segments: by the values of the columns `by`, and empty without any.
    order: for each of those columns, its categories if they are ordered.
    histograms: (numeric variables, bins), row counts in equal bins of each training range.
    weight: the column of weights in the sums.
    """

    whole: SegmentTally
    by: tuple[str, ...]
    segments: dict[Segment, SegmentTally]
    order: tuple[tuple[Level, ...], ...]
    histograms: Ints
    weight: str | None

    def merge(self, other: Self) -> Self:
        segments = merged_by_key(self.segments, other.segments)
        _check_count(self.by, len(segments))
        segments = {k: coarsened(v, _SEGMENT_BINS // len(segments)) for k, v in segments.items()}
        whole = self.whole.merge(other.whole)
        order = tuple(max(pair, key=len) for pair in zip(self.order, other.order, strict=True))
        histograms = self.histograms + other.histograms
        return type(self)(whole, self.by, segments, order, histograms, self.weight)


class _Part(NamedTuple):
    """kept, skipped: the segment of each row that was scored, and of each that could not be."""

    rows: PredictedRows
    kept: Codes
    skipped: Codes
    histograms: Ints

    def n_cells(self) -> int:
        return self.rows.without_offset.size + len(self.skipped) + self.histograms.size


@dataclass(frozen=True)
class Tallier:
    """Reads a piece into `Tallies`.

    ranges: (2, variables), the training minimum and maximum of each numeric variable. Those
        variables are a block's first numeric columns.
    """

    encoding: Encoding
    coefficients: Floats
    measure: Measure
    by: tuple[str, ...]
    ranges: Floats

    def __call__(self, read: Read, piece: int) -> Tallies | None:
        encoder, segmenter = Encoder(self.encoding, piece), Grouper(self.by)
        n_rows = min(self.encoding.batch_rows, self.encoding.most_predicted)
        parts = (self._part(run, encoder, segmenter) for run in short_runs(read(n_rows), n_rows))
        return merged(self._tallies(run, segmenter) for run in in_runs(parts, _Part.n_cells))

    def _part(self, batches: Sequence[Batch], encoder: Encoder, segmenter: Grouper) -> _Part:
        batch = joined(batches)
        with naming_the_file(batches, encoder.encode):
            encoded = encoder.encode(batch)
        codes = segmenter.numbers(batch.rows)
        _check_count(self.by, len(segmenter))
        return _Part(
            PredictedRows.of(encoded.block, self.coefficients),
            codes if encoded.kept is None else codes[encoded.kept],
            codes[skipped_rows(encoded.skips, len(codes))],
            _histograms(encoded.block, *self.ranges),
        )

    def _tallies(self, run: Sequence[_Part], segmenter: Grouper) -> Tallies:
        parts, *codes, histograms = zip(*run, strict=True)
        rows, (kept, skipped) = PredictedRows.stacked(parts), map(np.concatenate, codes)
        segments = {}
        if self.by:
            met = segmenter.keys
            sizes, n_skipped = (np.bincount(each, minlength=len(met)) for each in (kept, skipped))
            # NumPy sorts 16-bit integers by radix, in linear time.
            places = np.split(kept.astype(np.int16).argsort(kind="stable"), sizes.cumsum()[:-1])
            for segment, own, n in zip(met, places, n_skipped.tolist(), strict=True):
                if len(own) or n:
                    segments[segment] = SegmentTally.of(self.measure, rows.take(own), n)
        whole = SegmentTally.of(self.measure, rows, len(skipped))
        counts = np.sum(histograms, axis=0)
        return Tallies(whole, self.by, segments, segmenter.orders, counts, self.encoding.weight)


def _histograms(block: Block, low: Floats, high: Floats) -> Ints:
    """(variables, bins) of row counts. A value outside the range counts in the nearest bin."""
    step = max(min(ceil(len(low) / MOST_COUNTED_IN_FULL), len(block) // _FEWEST_COUNTED), 1)
    counts = np.zeros((len(low), HISTOGRAM_BINS), np.int64)
    scales = HISTOGRAM_BINS / np.where(high > low, high - low, np.inf)
    for values, start, scale, own in zip(block.numbers.arrays, low, scales, counts, strict=False):
        places = values[::step] - start
        places *= scale
        np.clip(places, 0, HISTOGRAM_BINS - 1, out=places)
        own += step * np.bincount(places.astype(np.intp), minlength=HISTOGRAM_BINS)
    return counts


def in_runs(parts: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """The parts in order, in runs that are long enough to be worth measuring."""
    run, n_cells = [], 0
    for part in parts:
        run.append(part)
        n_cells += size(part)
        if n_cells >= _RUN_CELLS:
            yield run
            run, n_cells = [], 0
    if run:
        yield run


def _check_count(by: Sequence[str], n_segments: int) -> None:
    if n_segments > MAX_SEGMENTS:
        raise DataError(
            f"{' by '.join(map(repr, by))} has more than {MAX_SEGMENTS:,} values, which is the "
            "limit for segments. Put them in groups, as with qcut(x, 10) or month(t)."
        )
