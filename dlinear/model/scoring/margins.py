"""The sums behind average marginal effects, and their gradients in the coefficients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from dlinear.model.scoring.counts import Counts
from dlinear.model.scoring.scorer import Scored, Scorer
from dlinear.runtime.pieces import Batch, Read
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.interpolation import Interpolation, interpolation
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


class _Recoding(NamedTuple):
    """What does not depend on the rows, for an input whose levels are just some factors' codes.

    factors, spans: the positions of those factors, and their design columns.
    codes: of the input's levels.
    others: the coefficients, with zeros for those factors.
    effects: (codes, factors, predictors).
    interpolated: where a level only adds a number to the predictor, the sums are smooth functions
        of that number. They are then made at a few dozen values, however many levels there are.
    """

    factors: list[int]
    spans: list[slice]
    codes: Ints
    others: Floats
    effects: Floats
    interpolated: Interpolation | None

    @classmethod
    def of(cls, scorer: Scorer, factors: list[int], levels: Sequence[Level]) -> Self:
        terms, strip = scorer.derivation.terms, scorer.link.strip
        names, placement = list(terms.factors), terms.placement(scorer.encoding.spared)
        feature, slope = terms.factors[names[factors[0]]]
        (variable,) = terms.categories(feature)
        known = {level: code for code, level in enumerate(variable.levels)}
        codes = np.array([known[level] for level in levels])
        others, spans = scorer.coefficients.copy(), [placement.spans[names[k]] for k in factors]
        effects = np.stack([others[span][codes] for span in spans], axis=1)
        for span in spans:
            others[span] = 0
        interpolated = None
        if strip and effects[0].size == 1 and slope is None:
            interpolated = interpolation(effects.ravel(), strip)
        return cls(factors, spans, codes, others, effects, interpolated)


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
        if factors := own_factors(self.scorer.derivation.terms, changed):
            recoding = _Recoding.of(self.scorer, factors, changed.levels)
            return lambda scored, _: self._recoded(scored.encoded.block, recoding)
        scorers = [self._at_level(changed, level) for level in changed.levels]
        return lambda _, kept: (self._mean(score(kept)) for score in scorers)

    def _recoded(self, block: Block, recoding: _Recoding) -> Iterator[Entry]:
        """The mean at each of the codes. The other terms are summed only once."""
        own, spans, codes, others, effects, interpolated = recoding
        rest = predictor_of(block, others)
        if interpolated:
            nodes, weights = interpolated
            at_nodes = self._at(block, rest, own, nodes[:, None, None])[:, 0]
            # A sum that is the same at every node must be exactly that at every level.
            totals = (at_nodes[0] + weights @ (at_nodes - at_nodes[0]))[:, None]
        else:
            totals = self._at(block, rest, own, effects)
        gradient = totals[:, :, 1:].reshape(*totals.shape[:2], -1, rest.shape[1])
        for span in spans if self.has_gradients else ():  # all rows are at the code
            moved, gradient[:, :, span] = gradient[:, :, span].sum(axis=2), 0
            gradient[np.arange(len(codes)), :, span.start + codes] = moved
        return zip(totals, repeat(float(block.weight.sum())))

    def _at(self, block: Block, rest: Floats, own: list[int], effects: Floats) -> Floats:
        """(codes, outcomes, 1 + coefficients), for effects of (codes, own factors, predictors)."""
        step = _STRIP_CELLS // (min(len(effects), _CODES_AT_ONCE) * rest.shape[1]) + 1
        strips = [slice(start, start + step) for start in range(0, max(len(block), 1), step)]
        totals = (
            sum(self._of_strip(block.take(rows), rest[rows], own, some) for rows in strips)
            for some in np.split(effects, range(_CODES_AT_ONCE, len(effects), _CODES_AT_ONCE))
        )
        return np.concatenate(list(totals))

    def _of_strip(self, block: Block, rest: Floats, own: list[int], effects: Floats) -> Floats:
        (n, k), n_codes = rest.shape, len(effects)
        predictor = rest[:, None]
        for index, added in zip(own, effects.swapaxes(0, 1), strict=True):
            slope = block.factors[index].slope
            predictor = predictor + (added if slope is None else np.multiply.outer(slope, added))
        totals: list[np.ndarray] = []
        for mean, slope, _ in self._outcomes(predictor.reshape(-1, k), None):
            sums: list[np.ndarray] = [(block.weight @ mean.reshape(n, n_codes))[:, None]]
            if self.has_gradients:
                values = block.weight[:, None] * slope.reshape(n, n_codes * k)
                gradient = block.transpose_times(values).reshape(-1, n_codes, k).swapaxes(0, 1)
                sums.append(gradient.reshape(n_codes, -1))
            totals.append(np.hstack(sums))
        return np.stack(totals, axis=1)

    def _at_level(self, changed: Input, level: Level) -> Callable[[Batch], Scored]:
        derivation = self.scorer.derivation
        derivation = replace(derivation, terms=at_level(derivation.terms, changed, level))
        return replace(self.scorer.without_refusals(), derivation=derivation).start()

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
        for _, slope, second in self._outcomes(scored.of_block, rates):
            total = self._total((weight * slope * rates).sum(), moved, weight * slope)
            total[1 : 1 + rates.shape[1]] = 0  # the intercept's column does not move
            totals.append(total + self._total(0, block, weight * second))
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
            slope, second_over_first = self.scorer.link.derivatives(predictor, mean)
            yield mean[:, 0], slope, 0.0 if rates is None else slope * second_over_first * rates
            return
        shares = softmax(predictor, axis=1)
        relative = None if rates is None else rates - (shares * rates).sum(axis=1, keepdims=True)
        for k, unit in enumerate(np.eye(shares.shape[1])):
            own, slope = shares[:, [k]], shares[:, [k]] * (unit - shares)
            second = 0.0 if relative is None else slope * relative[:, [k]] - own * shares * relative
            yield shares[:, k], slope, second
