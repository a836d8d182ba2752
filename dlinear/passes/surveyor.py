"""The reader of the first pass, which learns levels and classes while it sums over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from dlinear.passes.survey import ColumnStats, EffectLabels, Survey, SurveyPart, Vocabulary
from dlinear.passes.warm_start import WarmStart
from dlinear.runtime.execution import Reuse
from dlinear.runtime.pieces import Read
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.summaries.folds import FoldGrams, Folds
from dlinear.stats.summaries.gram import Gram, with_target
from dlinear.stats.summaries.sample import (
    Distinct,
    Sample,
    by_curvature,
    by_leverage,
    by_residual,
    by_size,
)
from dlinear.stats.summaries.tally import SideTally, Tally
from dlinear.terms.encoder import Encoded, Encoder
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import check_fold_count


@dataclass(frozen=True)
class SamplePlan:
    """budget: about how many rows the sample has in all.
    allowances: each piece's share of those.
    rate: the share for each row, if the pieces' lengths are known. A piece's first blocks then
        draw only their own share, and not rows that the later ones would displace.
    """

    budget: int
    allowances: tuple[float, ...]
    rate: float | None

    @classmethod
    def of(cls, lengths: Sequence[int | None], budget: float) -> Self:
        """lengths: of the pieces. Unless all are known, they are taken to be equal."""
        sizes = [1] * len(lengths) if None in lengths else [length or 0 for length in lengths]
        total = sum(sizes) or 1
        allowances = tuple(budget * size / total for size in sizes)
        return cls(round(budget), allowances, budget / total if all(lengths) else None)

    def allowance(self, piece: int, n_read: int) -> float:
        """For the first `n_read` rows of a piece."""
        whole = self.allowances[piece]
        return min(whole, self.rate * n_read) if self.rate else whole


@dataclass(frozen=True)
class Surveyor:
    """Reads a piece into a `Survey`. A family with sides, or absorbed effects, add their summaries
    through the encoding. The other optional summaries are asked for here.

    max_distinct: the distinct rows are gathered until there are more than this.
    warm_start: where to sum the derivatives.
    is_whole: as for a `Gram`.
    extras: by the name that each has in the survey, what makes a further summary of a block.
    """

    encoding: Encoding
    n_folds: int = 1
    seed: int = 0
    sample: SamplePlan | None = None
    max_distinct: int = 0
    warm_start: WarmStart | None = None
    is_whole: bool = True
    extras: Mapping[str, Callable[[Block], SurveyPart]] = field(default_factory=dict)

    @property
    def reuse(self) -> Reuse:
        """A survey is not stored if it holds rows, or fills in means that move with every file."""
        if self.sample or self.max_distinct or self.encoding.fill is not None:
            return Reuse.NEVER
        return Reuse.SAME_PLACE if self.n_folds > 1 else Reuse.SAME_ROWS

    def __call__(self, read: Read, piece: int) -> Survey | None:
        survey = PieceSurvey(self, piece)
        survey.add(read)
        return survey.total()

    def of_block(
        self, encoder: Encoder, encoded: Encoded, piece: int, so_far: Survey | None = None
    ) -> Survey:
        """so_far: the survey of the piece's earlier blocks."""
        block, family = encoded.block, self.encoding.family
        vocabulary = Vocabulary.met_by(encoder, self.encoding)
        parts: dict[str, SurveyPart | None] = {name: of(block) for name, of in self.extras.items()}
        parts["tally"] = Tally.of(block, len(vocabulary.classes), piece)
        if family and family.has_sides:
            parts["sides"] = SideTally.of_sides(block, family.side(block.target), piece)
        summed, like = block, so_far.grams[0] if so_far else None
        if self.max_distinct and (so_far is None or so_far.distinct):
            parts["distinct"] = distinct = Distinct.of(block, self.max_distinct)
            summed = distinct.rows if distinct else block  # fewer rows, with the same sums
        if family:
            summed = replace(summed, offset=None)  # it is not on the target's scale
        # Squares that overflow are reported by column once the pass is over.
        with np.errstate(over="ignore", invalid="ignore"):
            rows = with_target(summed, like)
            parts["grams"] = FoldGrams(
                tuple(Gram.of(each, self.is_whole) for each in self._by_fold(rows))
            )
            if self.encoding.absorbed and HessianForm.of(block.n_levels, 0) is HessianForm.DENSE:
                parts["effects"] = EffectSums.of(summed, like)
                parts["labels"] = EffectLabels(dict(encoder.labels))
        fill = self.encoding.fill
        gaps = {j: where for j, where in encoded.gaps.items() if fill is None or np.isnan(fill[j])}
        # The Gram matrix's kernel has found the extremes of `rows` already.
        parts["columns"] = ColumnStats.of(block, rows.numbers.extremes[:, :-1], gaps)
        return Survey.of(vocabulary, encoded.n_skipped, parts)

    def _by_fold(self, block: Block) -> list[Block]:
        if self.n_folds == 1:
            return [block]
        check_fold_count(self.n_folds, len(self.encoding.numeric), block.n_levels)
        return block.split(Folds(self.n_folds, self.seed).assign(block), self.n_folds)

    def importance(
        self, block: Block, own: Survey, total: Survey, curvature: Floats | None
    ) -> Floats:
        """How many times an ordinary row's chance of being sampled each row should have."""
        family, gram = self.encoding.family, total.gram
        importance: Floats | float = 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            if family and family.link.is_logarithmic:
                importance = by_size(block, gram, is_proportion=family.support.high == 1)
            if curvature is not None:
                importance = by_curvature(block, curvature, total.tally, importance)
            elif len(total.vocabulary.classes) == 2:
                importance = by_residual(block, gram)
            return importance * by_leverage(block, own.gram, own.extremes)


class PieceSurvey:
    """The survey of one piece, whose rows may be given a few at a time."""

    def __init__(self, surveyor: Surveyor, piece: int) -> None:
        self._surveyor, self._piece = surveyor, piece
        self._encoder = Encoder(surveyor.encoding, piece)
        self._total: Survey | None = None
        self._so_far: Survey | None = None  # the total, once it has rows
        self._samples: list[Sample] = []

    def add(self, read: Read) -> None:
        surveyor, start = self._surveyor, self._surveyor.warm_start
        # The derivatives and the sample are made only once a block is known to be finite.
        for (block, *_), own in self._encoder.summarise_all(read, self._of_block, _is_finite):
            is_usable, curvature = own.is_dense and not own.has_gaps, None
            if start and is_usable and (self._so_far is None or self._so_far.derivatives):
                derivatives, curvature = start.sums(block, own.vocabulary)
                own = own.with_parts(derivatives=derivatives)
            self._total = total = self._total.merge(own) if self._total else own
            self._so_far = total if total.tally.n_rows else None
            if (plan := surveyor.sample) and len(block) and total.is_dense:
                importance = surveyor.importance(block, own, total, curvature)
                allowance = plan.allowance(self._piece, total.tally.n_rows + total.n_dropped)
                seed = surveyor.seed + 1
                self._samples.append(
                    Sample.of(block, importance, total.tally, allowance, plan.budget, seed)
                )

    def total(self) -> Survey | None:
        total, plan = self._total, self._surveyor.sample
        if not (total and plan and self._samples and total.is_dense):
            return total
        sample = replace(Sample.joined(self._samples), allowance=plan.allowances[self._piece])
        return total.with_parts(sample=replace(sample, tally=total.tally).thinned())

    def _of_block(self, encoded: Encoded) -> Survey:
        return self._surveyor.of_block(self._encoder, encoded, self._piece, self._so_far)


def _is_finite(survey: Survey) -> bool:
    return bool(np.isfinite(survey.extremes).all())
