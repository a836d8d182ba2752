"""Average marginal effects, with standard errors by the delta method, from one pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import softmax

from dlinear.errors import DataError, OptionError
from dlinear.expressions.tree import columns_of
from dlinear.results.combinations import stored_covariance, variances, with_tests
from dlinear.results.model import Model
from dlinear.runtime.execution import reduce_pieces
from dlinear.runtime.pieces import Batch, Read
from dlinear.scoring.counts import Counts, report
from dlinear.scoring.scorer import Scored, Scorer
from dlinear.sources.levels import Level
from dlinear.sources.schema import listing
from dlinear.sources.source import Source
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.families.links import Link
from dlinear.terms.changes import Input, at_level, inputs, slope_of

# Each level costs one more scoring of every row.
MAX_LEVELS = 500
_FAN_IN = 8


def margins(
    model: Model, source: Source, columns: Sequence[str] | None, weight: str | None
) -> pd.DataFrame:
    has_errors = model.fit.cov_type is not None and bool(stored_covariance(model))
    # Under any other link a margin depends on the absorbed effects, which have no covariance.
    has_errors &= model.effects is None or model.link.name == "identity"
    scorer = model.scorer()
    scorer = replace(scorer, encoding=replace(scorer.encoding, weight=weight))
    read = scorer.columns_to_read(source.schema, keep=())
    read = list(dict.fromkeys([*read, *filter(None, [weight])]))
    chosen = _chosen(inputs(model.terms, source.schema), columns)
    pieces = source.pieces(read, list(model.terms.coded_columns))
    reader = _Reader(scorer, model.link, chosen, has_errors)
    sums = reduce_pieces(pieces, reader, "Margins", source.in_memory, _FAN_IN)
    if sums is None or not sums.weight.any():
        raise DataError(f"There are no rows in {source.name} that the model can score.")
    report(sums.counts)
    with np.errstate(invalid="ignore"):
        means = sums.totals / sums.weight[:, None, None]
    effects, start = [], 0
    for each in chosen:
        own = means[start : (start := start + max(len(each.levels), 1))]
        effects.append(own[1:] - own[0] if each.levels else own)
    by_outcome = np.concatenate(effects).swapaxes(0, 1)
    estimate, gradient = by_outcome[:, :, 0].ravel(), np.concatenate(by_outcome[:, :, 1:])
    std_error = (
        np.sqrt(variances(model, _on_terms(model, scorer, gradient))) if has_errors else np.nan
    )
    index = pd.Index([name for each in chosen for name in each.effect_names], name="term")
    if model.classes and not scorer.is_binary:
        index = pd.MultiIndex.from_product([model.classes.labels, index], names=["class", "term"])
    return with_tests(pd.DataFrame({"estimate": estimate, "std_error": std_error}, index), model)


def _chosen(every: list[Input], columns: Sequence[str] | None) -> list[Input]:
    used = columns_of(each.expression for each in every)
    for name in set(columns or ()).difference(used):
        raise OptionError(f"`columns` has {name!r}, but the features are made of {listing(used)}.")
    chosen = [x for x in every if columns is None or {*columns} & {*columns_of([x.expression])}]
    if not chosen:
        raise OptionError("There is no column to take a marginal effect of. Give `columns`.")
    for each in (each for each in chosen if len(each.levels) > MAX_LEVELS):
        raise OptionError(
            f"{each.name!r} has {len(each.levels):,} levels, and the limit for marginal effects is "
            f"{MAX_LEVELS}. Name the others in `columns`."
        )
    return chosen


def _on_terms(model: Model, scorer: Scorer, gradient: Floats) -> Floats:
    """From (n, design columns * predictors) to (n, estimates that have a covariance)."""
    n_own, model = len(model.coefficients), model.expanded()
    n_terms, n_predictors = model.coefficients.shape
    # Each design column takes one term's coefficient, or none. That is 0 here.
    numbered = np.arange(1.0, n_terms + 1)[:, None]
    owners = model.terms.on_design(numbered, scorer.encoding.unseen, False)[:, 0].astype(int)
    by_term = np.zeros((n_terms + 1, n_predictors, len(gradient)))
    np.add.at(by_term, owners, gradient.T.reshape(len(owners), n_predictors, -1))
    return by_term[1 : 1 + n_own, int(n_predictors > 1) :].T.reshape(len(gradient), -1)


@dataclass(frozen=True)
class _Sums:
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
class _Reader:
    """With means m(e) of the predictors e = x'B, a slope is m'(e) s, where s is the slope of e."""

    scorer: Scorer
    link: Link
    inputs: Sequence[Input]
    has_gradients: bool

    def __call__(self, read: Read, piece: int) -> _Sums | None:
        score, total = self.scorer.start(), None
        at_levels = [[self._at_level(each, x) for x in each.levels] for each in self.inputs]
        for batch in read(self.scorer.encoding.block_rows):
            scored = score(batch)
            kept = scored.encoded.kept
            rows = batch.rows if kept is None else batch.rows.take(kept)
            entries: list[tuple[Floats, float]] = []
            for each, scorers in zip(self.inputs, at_levels, strict=True):
                moved = (self._mean(s(Batch(rows, batch.origin))) for s in scorers)
                entries += moved if scorers else [self._slope(scored, rows, each)]
            totals, weights = map(np.array, zip(*entries, strict=True))
            sums = _Sums(totals, weights, self.scorer.counts(scored))
            total = total.merge(sums) if total else sums
        return total

    def _at_level(self, changed: Input, level: Level) -> Callable[[Batch], Scored]:
        derivation, encoding = self.scorer.derivation, self.scorer.encoding
        terms = at_level(derivation.terms, changed, level)
        encoding = replace(
            encoding,
            missing="fill" if encoding.missing == "fill" else "drop",
            unseen="null" if encoding.unseen == "error" else encoding.unseen,
        )
        return replace(
            self.scorer, derivation=replace(derivation, terms=terms), encoding=encoding
        ).start()

    def _mean(self, scored: Scored) -> tuple[Floats, float]:
        block, weight = scored.encoded.block, scored.encoded.block.weight
        totals = [
            self._total(float(weight @ mean), block, weight[:, None] * slope)
            for mean, slope, _ in self._outcomes(scored.of_block, None)
        ]
        # Where the level makes a cell that the model lacks, there is no mean over all the rows.
        return np.array(totals) * (np.nan if scored.encoded.skips else 1), float(weight.sum())

    def _slope(self, scored: Scored, rows: pa.RecordBatch, along: Input) -> tuple[Floats, float]:
        block, coefficients = scored.encoded.block, self.scorer.coefficients.copy()
        moved, is_defined = slope_of(self.scorer.derivation.terms, block, rows, along.expression)
        coefficients[0], weight = 0.0, (block.weight * is_defined)[:, None]
        rates = moved.times(coefficients) + (0 if moved.offset is None else moved.offset[:, None])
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
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each outcome: its mean m; dm/de, as (n, predictors); and d(dm/de . rates)/de."""
        rates = np.zeros_like(predictor) if rates is None else rates
        if predictor.shape[1] == 1:
            mean = self.link.mean(predictor)
            slope, bend = self.link.derivatives(predictor, mean)
            yield mean[:, 0], slope, slope * bend * rates
            return
        shares = softmax(predictor, axis=1)
        relative = rates - (shares * rates).sum(axis=1, keepdims=True)
        for k, unit in enumerate(np.eye(shares.shape[1])):
            slope = shares[:, [k]] * (unit - shares)
            yield shares[:, k], slope, slope * relative[:, [k]] - shares[:, [k]] * shares * relative
