"""The first pass, which learns a source's levels and classes while it sums over them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from dlinear.passes.vocabulary import Vocabulary
from dlinear.passes.warm_start import WarmStart
from dlinear.runtime.pieces import Read
from dlinear.sources.levels import Level, Levels
from dlinear.stats.arrays import Bools, Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.blocks.relabelling import Relabelling
from dlinear.stats.draws import assign_folds
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.distinct import Distinct
from dlinear.stats.summaries.gram import Gram, with_target
from dlinear.stats.summaries.sample import Sample
from dlinear.stats.summaries.sampling_weights import by_curvature, by_leverage, by_size, by_surprise
from dlinear.stats.summaries.tally import Tally
from dlinear.terms.checks import check_fold_count
from dlinear.terms.cost import Cost
from dlinear.terms.encoder import Encoded, Encoder
from dlinear.terms.encoding import Encoding

_ROUNDING = 1e-13
_SIDES = np.arange(3)


@dataclass(frozen=True)
class Survey:
    """grams: one for each fold, or a single one.
    extremes: (2, numeric columns), the least and greatest values.
    gap_weight, gap_sum: for each numeric column, the weight of the rows that were filled in and
    the weighted sum of what stood in for them, so that means can leave both out.
    orders: for each categorical column, its categories if they are ordered.
    sides: rows by `Family.side` in place of class, if the family has sides.
    sample, distinct, derivatives: if the `Surveyor` was to make them, and the form is dense.
    effects: if some are absorbed, and the form is dense. labels: of their columns, as in `keyed`.
    """

    vocabulary: Vocabulary
    tally: Tally
    grams: tuple[Gram, ...]
    extremes: Floats
    n_dropped: int
    gap_weight: Floats
    gap_sum: Floats
    orders: tuple[tuple[Level, ...], ...]
    sides: Tally | None = None
    sample: Sample | None = None
    distinct: Distinct | None = None
    derivatives: Derivatives | None = None
    effects: EffectSums | None = None
    labels: Mapping[str, Levels] = field(default_factory=dict)

    @property
    def gram(self) -> Gram:
        return reduce(Gram.merge, self.grams)

    @property
    def form(self) -> HessianForm:
        n_levels = list(map(len, self.vocabulary.levels.values()))
        return HessianForm.of(n_levels, len(self.grams[0].products.dense))

    @property
    def is_dense(self) -> bool:
        return self.form is HessianForm.DENSE

    @cached_property
    def cost(self) -> Cost:
        """Of a fit, which has only the levels and classes of the rows that count."""
        n_levels = [int(rows.any(axis=1).sum()) for rows in self.tally.cell_rows]
        return Cost(self.extremes.shape[1], n_levels, int(np.count_nonzero(self.tally.class_rows)))

    @property
    def n_cells(self) -> int:
        """About how many numbers it holds, beside any rows."""
        n_levels = list(map(len, self.vocabulary.levels.values()))
        cost = Cost(self.extremes.shape[1], n_levels, len(self.vocabulary.classes))
        n_effects = sum(map(len, self.effects.levels)) if self.effects else 0
        return cost.survey(len(self.grams)) + n_effects * cost.n_coefficients

    @property
    def mixed_levels(self) -> list[Bools]:
        """For each factor, the levels that have every class, or targets not all at one edge."""
        if self.sides is None:
            return [rows.min(axis=1) > 0 for rows in self.tally.cell_rows]
        return [rows[:, ::2].max(axis=1) < rows.sum(axis=1) for rows in self.sides.cell_rows]

    @property
    def observed_means(self) -> Floats:
        """Zero for a column with no values at all."""
        gram = self.gram
        mean, observed = gram.mean[:-1], gram.weight - self.gap_weight
        empty = observed <= _ROUNDING * gram.weight
        excess = (mean * self.gap_weight - self.gap_sum) / np.where(empty, 1.0, observed)
        return np.where(empty, 0.0, mean + excess)

    def in_terms_of(self, vocabulary: Vocabulary, change: Relabelling | None = None) -> Self:
        change = change or vocabulary.relabelling_from(self.vocabulary)
        classes = np.flatnonzero(self.tally.class_rows)
        return replace(
            self,
            vocabulary=vocabulary,
            tally=self.tally.relabelled(change),
            sides=self.sides and self.sides.relabelled(replace(change, classes=_SIDES)),
            grams=tuple(gram.relabelled(change, classes) for gram in self.grams),
            sample=self.sample and self.sample.relabelled(change),
            distinct=self.distinct and self.distinct.relabelled(change),
            derivatives=self.derivatives and self.derivatives.relabelled(change),
            effects=self.effects and self.effects.relabelled(change, classes),
        )

    def merge(self, other: Self) -> Self:
        if not (self.tally.n_rows and other.tally.n_rows):
            full = self if self.tally.n_rows else other
            return replace(full, n_dropped=self.n_dropped + other.n_dropped)
        vocabulary, a, b = self.vocabulary, self, other
        if not vocabulary.is_same(other.vocabulary):
            vocabulary, own, others = vocabulary.union(other.vocabulary)
            n_levels = list(map(len, vocabulary.levels.values()))
            check_fold_count(len(self.grams), self.extremes.shape[1], n_levels)
            a, b = self.in_terms_of(vocabulary, own), other.in_terms_of(vocabulary, others)
        tally = a.tally.merge(b.tally)
        extremes = np.sort(np.vstack([a.extremes, b.extremes]), axis=0)[[0, -1]]
        merged = type(self)(
            vocabulary,
            tally,
            tuple(map(Gram.merge, a.grams, b.grams)),
            extremes,
            a.n_dropped + b.n_dropped,
            a.gap_weight + b.gap_weight,
            a.gap_sum + b.gap_sum,
            tuple(max(both, key=len) for both in zip(a.orders, b.orders, strict=True)),
            a.sides and b.sides and a.sides.merge(b.sides),
        )
        if not merged.is_dense:
            return merged
        return replace(
            merged,
            sample=a.sample and b.sample and a.sample.merge(b.sample, tally),
            distinct=a.distinct and b.distinct and a.distinct.merge(b.distinct),
            derivatives=a.derivatives and b.derivatives and a.derivatives.merge(b.derivatives),
            effects=a.effects and b.effects and a.effects.merge(b.effects),
            labels={name: own.union(b.labels[name])[0] for name, own in a.labels.items()},
        )


@dataclass(frozen=True)
class Surveyor:
    """Reads a piece into a `Survey`.

    allowances: how many rows each piece may add to the sample; none for no sample.
    most_distinct: the distinct rows are gathered until there are more than this.
    pilot: where to sum the derivatives.
    rate: the allowance for each row that is read, if the pieces' lengths are known. A piece's first
    blocks then draw only their own share, and not rows that the later ones would displace.
    """

    encoding: Encoding
    n_folds: int
    seed: int
    allowances: tuple[float, ...] = ()
    most_distinct: int = 0
    pilot: WarmStart | None = None
    rate: float | None = None

    @cached_property
    def _budget(self) -> int:
        return round(sum(self.allowances))

    def __call__(self, read: Read, piece: int) -> Survey | None:
        encoder = Encoder(self.encoding, piece)
        total: Survey | None = None
        samples = []
        so_far: Survey | None = None  # the total, once it has rows

        def of_block(encoded: Encoded) -> Survey:
            return self.of_block(encoder, encoded, piece, so_far)

        for (block, *_), survey in encoder.summarise_all(read, of_block, _is_finite):
            # Sums over what stands in for gaps would be of no use.
            is_usable = survey.is_dense and not survey.gap_weight.any()
            curvature = None
            if self.pilot and is_usable and (so_far is None or so_far.derivatives):
                derivatives, curvature = self.pilot.sums(block, survey.vocabulary)
                survey = replace(survey, derivatives=derivatives)
            total = total.merge(survey) if total else survey
            so_far = total if total.tally.n_rows else None
            if self._budget and len(block) and total.is_dense:
                emphasis = _emphasis(block, survey, total, self.encoding, curvature)
                n_read, allowance = total.tally.n_rows + total.n_dropped, self.allowances[piece]
                allowance = min(allowance, self.rate * n_read) if self.rate else allowance
                whole = Sample.of(block, emphasis, allowance, self._budget, self.seed + 1)
                samples.append(whole.thinned(total.tally))
        if total and samples and total.is_dense:
            sample = replace(Sample.joined(samples), allowance=self.allowances[piece])
            return replace(total, sample=sample.thinned(total.tally))
        return total

    def of_block(
        self, encoder: Encoder, encoded: Encoded, piece: int, so_far: Survey | None
    ) -> Survey:
        block, classify = encoded.block, self.encoding.classify
        coders = zip(self.encoding.categorical, encoder.coders, strict=True)
        vocabulary = Vocabulary(
            {name: coder.levels for name, coder in coders},
            self.encoding.target or "",
            encoder.class_coder.levels.values if classify else (None,),
        )
        gap_weight = np.zeros(len(block.shift))
        for index, filled in encoded.gaps.items() if self.encoding.fill is None else ():
            gap_weight[index] = block.weight @ filled
        distinct = None
        if self.most_distinct and (so_far is None or so_far.distinct):
            distinct = Distinct.of(block, self.most_distinct)
        like, summed = so_far.grams[0] if so_far else None, distinct.rows if distinct else block
        sides = None
        if family := self.encoding.family:
            summed = replace(summed, offset=None)  # it is not on the target's scale
            if family.has_sides:
                side = 1 + family.side(block.target).astype(np.int64)
                sides = Tally.of(replace(block, target=side), len(_SIDES), piece)
        # Squares that overflow are reported by column once the pass is over.
        with np.errstate(over="ignore", invalid="ignore"):
            rows = with_target(summed, like)
            grams = tuple(map(Gram.of, self._by_fold(rows)))
            is_dense = HessianForm.of(block.n_levels, 0) is HessianForm.DENSE
            effects = EffectSums.of(summed, like) if block.effect_keys and is_dense else None
        return Survey(
            vocabulary,
            Tally.of(block, len(vocabulary.classes), piece),
            grams,
            rows.numbers.extremes[:, :-1],
            encoded.n_skipped,
            gap_weight,
            gap_weight * block.shift,
            tuple(coder.order for coder in encoder.coders),
            sides,
            distinct=distinct,
            effects=effects,
            labels=dict(encoder.labels),
        )

    def _by_fold(self, block: Block) -> list[Block]:
        if self.n_folds == 1:
            return [block]
        check_fold_count(self.n_folds, len(self.encoding.numeric), block.n_levels)
        folds = assign_folds(
            block.clusters[0] if block.clusters else block.row_id, self.n_folds, self.seed
        )
        return block.split(folds, self.n_folds)


def _is_finite(survey: Survey) -> bool:
    return bool(np.isfinite(survey.extremes).all())


def _emphasis(
    block: Block, own: Survey, so_far: Survey, encoding: Encoding, curvature: Floats | None
) -> Floats:
    family, gram = encoding.family, so_far.gram
    emphasis: Floats | float = 1.0
    with np.errstate(over="ignore", invalid="ignore"):
        if family and family.link.is_logarithmic:
            emphasis = by_size(block, gram, is_proportion=family.support.high == 1)
        if curvature is not None:
            emphasis = by_curvature(block, curvature, so_far.tally, emphasis)
        elif len(so_far.vocabulary.classes) == 2:
            emphasis = by_surprise(block, gram)
        return emphasis * by_leverage(block, own.gram, own.extremes)
