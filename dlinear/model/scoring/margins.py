"""The sums behind average marginal effects, and their gradients in the coefficients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from dlinear.model.scoring.counts import Counts
from dlinear.model.scoring.scorer import Scored, Scorer
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.derivatives import predictor_of
from dlinear.terms.changes import Input, at_level, own_factors, slope_of

# Means are taken for a strip of rows and a few levels at a time, so that they stay in the cache.
_STRIP_CELLS, _CODES_AT_ONCE = 2**15, 32

# One entry of `MarginSums.totals`, and its weight.
Entry: TypeAlias = tuple[Floats, float]


@dataclass(frozen=True)
class MarginSums:
    """An entry for each number's slope, and for the mean at each level.

    totals: (entries, outcomes, 1 + coefficients), the weighted sum and then its gradient.
    """

    totals: Floats
    weight: Floats
    counts: Counts

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.totals + other.totals, self.weight + other.weight, self.counts + other.counts
        )


@dataclass(frozen=True)
class MarginReader:
    """Reads a piece into `MarginSums`. For a mean m(e) of the predictor e = x'B, the marginal
    effect of a number u is m'(e) de/du, and that of a level is a difference between means."""

    scorer: Scorer
    inputs: Sequence[Input]
    has_gradients: bool

    def __call__(self, read: Read, piece: int) -> MarginSums | None:
        score, total = self.scorer.start(), None
        readers = list(map(self._start, self.inputs))
        for batch in read(self.scorer.encoding.block_rows):
            scored = score(batch)
            kept = scored.encoded.kept
            rows = batch.rows if kept is None else batch.rows.take(kept)
            entries = (x for each in readers for x in each(scored, Batch(rows, batch.origin)))
            totals, weights = map(np.array, zip(*entries, strict=True))
            sums = MarginSums(totals, weights, self.scorer.counts(scored))
            total = total.merge(sums) if total else sums
        return total

    def _start(self, changed: Input) -> Callable[[Scored, Batch], Iterable[Entry]]:
        """Gives the input's entries, from a scored batch and those of its rows that were kept."""
        if not changed.levels:
            return lambda scored, kept: [self._slope(scored, kept.rows, changed)]
        terms = self.scorer.derivation.terms
        if factors := own_factors(terms, changed):
            (variable,) = terms.categories(list(terms.factors.values())[factors[0]].feature)
            codes = list(map(variable.levels.index, changed.levels))
            return lambda scored, _: self._recoded(scored.encoded.block, factors, codes)
        scorers = [self._at_level(changed, level) for level in changed.levels]
        return lambda _, kept: (self._mean(score(kept)) for score in scorers)

    def _recoded(self, block: Block, own: list[int], codes: list[int]) -> Iterator[Entry]:
        """The mean at each code of the `own` factors. The other terms are summed only once."""
        others, spans = self.scorer.coefficients.copy(), block.spans[1:]
        for index in own:
            others[spans[index]] = 0
        rest = predictor_of(block, others)
        step = _STRIP_CELLS // (min(len(codes), _CODES_AT_ONCE) * rest.shape[1]) + 1
        strips = [slice(start, start + step) for start in range(0, max(len(block), 1), step)]
        for start in range(0, len(codes), _CODES_AT_ONCE):
            some = np.array(codes[start : start + _CODES_AT_ONCE])
            totals = np.sum([self._at(block.take(s), rest[s], own, some) for s in strips], axis=0)
            yield from ((each, float(block.weight.sum())) for each in totals)

    def _at(self, block: Block, rest: Floats, own: list[int], codes: Ints) -> Floats:
        """(codes, outcomes, 1 + coefficients). The sums with every row set to each code in turn."""
        (n, k), spans = rest.shape, block.spans[1:]
        predictor = rest[:, None]
        for index in own:
            effects = self.scorer.coefficients[spans[index]][codes]
            if (slope := block.factors[index].slope) is not None:
                effects = np.multiply.outer(slope, effects)
            predictor = predictor + effects
        totals: list[np.ndarray] = []
        for mean, slope, _ in self._outcomes(predictor.reshape(-1, k), None):
            sums: list[np.ndarray] = [(block.weight @ mean.reshape(n, len(codes)))[:, None]]
            if self.has_gradients:
                values = block.weight[:, None] * slope.reshape(n, len(codes) * k)
                gradient = block.transpose_times(values).reshape(-1, len(codes), k).swapaxes(0, 1)
                for span in (spans[index] for index in own):  # all rows are at the code
                    moved, gradient[:, span] = gradient[:, span].sum(axis=1), 0
                    gradient[np.arange(len(codes)), span.start + codes] = moved
                sums.append(gradient.reshape(len(codes), -1))
            totals.append(np.hstack(sums))
        return np.stack(totals, axis=1)

    def _at_level(self, changed: Input, level: Level) -> Callable[[Batch], Scored]:
        derivation, encoding = self.scorer.derivation, self.scorer.encoding
        derivation = replace(derivation, terms=at_level(derivation.terms, changed, level))
        encoding = replace(
            encoding,
            missing="drop" if encoding.missing == "error" else encoding.missing,
            unseen="null" if encoding.unseen == "error" else encoding.unseen,
        )
        return replace(self.scorer, derivation=derivation, encoding=encoding).start()

    def _mean(self, scored: Scored) -> Entry:
        block = scored.encoded.block
        totals = [
            self._total(float(block.weight @ mean), block, block.weight[:, None] * slope)
            for mean, slope, _ in self._outcomes(scored.of_block, None)
        ]
        # Where the level makes a cell that the model lacks, there is no mean over all the rows.
        return np.array(totals) * (np.nan if scored.encoded.skips else 1), float(block.weight.sum())

    def _slope(self, scored: Scored, rows: pa.RecordBatch, along: Input) -> Entry:
        block, coefficients = scored.encoded.block, self.scorer.coefficients.copy()
        rows = self.scorer.derivation.in_training_zones(rows)
        moved, is_defined = slope_of(self.scorer.derivation.terms, block, rows, along.expression)
        coefficients[0], weight = 0.0, (block.weight * is_defined)[:, None]
        rates = predictor_of(moved, coefficients)
        totals = []
        for _, slope, bend in self._outcomes(scored.of_block, rates):
            total = self._total((weight * slope * rates).sum(), moved, weight * slope)
            total[1 : 1 + rates.shape[1]] = 0  # the intercept's column does not move
            totals.append(total + self._total(0, block, weight * bend))
        return np.array(totals), float(weight.sum())

    def _total(self, value: float, block: Block, values: Floats) -> Floats:
        """The value, and then X'V."""
        return np.append(value, block.transpose_times(values) if self.has_gradients else ())

    def _outcomes(
        self, predictor: Floats, rates: Floats | None
    ) -> Iterator[tuple[Floats, Floats, Floats | float]]:
        """For each outcome: its mean m; dm/de, as (n, predictors); and d(dm/de . rates)/de."""
        if predictor.shape[1] == 1:
            mean = self.scorer.link.mean(predictor)
            slope, bend = self.scorer.link.derivatives(predictor, mean)
            yield mean[:, 0], slope, 0.0 if rates is None else slope * bend * rates
            return
        shares = softmax(predictor, axis=1)
        relative = None if rates is None else rates - (shares * rates).sum(axis=1, keepdims=True)
        for k, unit in enumerate(np.eye(shares.shape[1])):
            own, slope = shares[:, [k]], shares[:, [k]] * (unit - shares)
            bend = 0.0 if relative is None else slope * relative[:, [k]] - own * shares * relative
            yield shares[:, k], slope, bend
