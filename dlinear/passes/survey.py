"""What the first pass finds: a table's levels and classes, and named summaries of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol, Self

import numpy as np

from dlinear.sources.levels import Level, Levels, Positions
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.products import HessianForm
from dlinear.stats.blocks.relabelling import ABSENT, Relabelling, gather, old_codes_of
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.gram import Gram
from dlinear.stats.summaries.sample import Distinct, Sample
from dlinear.stats.summaries.tally import Tally
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import (
    Cost,
    check_class_count,
    check_coefficient_count,
    check_fold_count,
    check_level_count,
)

# These serve only a fit with a dense Hessian, so they are dropped once the levels are too many.
_ONLY_IF_DENSE = {"sample", "distinct", "derivatives", "effects", "labels"}
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Vocabulary:
    """The levels behind each categorical column's codes, and the classes behind the target's.

    Each piece numbers them as it meets them.

    orders: for each categorical column, its categories if they are ordered. Only the survey's own
    vocabulary has them.
    """

    levels: Mapping[str, Sequence[Level]]
    target: str
    classes: tuple[Level, ...]
    orders: tuple[tuple[Level, ...], ...] = ()

    def __post_init__(self) -> None:
        check_class_count(self.target, self.classes)
        n_levels = {name: len(levels) for name, levels in self.levels.items()}
        sparse = [name for name, levels in self.levels.items() if isinstance(levels, Positions)]
        for name in n_levels.keys() - sparse:
            check_level_count(name, n_levels[name])
        check_coefficient_count(n_levels, len(self.classes), sparse)

    @classmethod
    def met_by(cls, encoder: Encoder, encoding: Encoding) -> Self:
        """In the rows that it has encoded so far."""
        coders = zip(encoding.categorical, encoder.coders, strict=True)
        return cls(
            {name: coder.levels for name, coder in coders},
            encoding.target or "",
            encoder.class_coder.levels.values if encoding.classify else (None,),
            tuple(coder.order for coder in encoder.coders),
        )

    @property
    def n_levels(self) -> list[int]:
        return list(map(len, self.levels.values()))

    def is_same(self, other: Self) -> bool:
        return (self.classes, self.orders) == (other.classes, other.orders) and all(
            len(own) == len(others) and Levels.of(own).starts_with(Levels.of(others))
            for own, others in zip(self.levels.values(), other.levels.values(), strict=True)
        )

    def union(self, other: Self) -> tuple[Self, Relabelling, Relabelling]:
        """These levels and classes, then the other's new ones; and how to relabel each side."""
        unions = [a.union(b) for a, b in zip(self._packed(), other._packed(), strict=True)]
        *levels, classes = united = [each for each, _ in unions]
        orders = tuple(max(both, key=len) for both in zip(self.orders, other.orders, strict=True))
        by_name = dict(zip(self.levels, levels, strict=True))
        both = type(self)(by_name, self.target, classes.values, orders)
        unchanged = [np.arange(len(each)) for each in (*self.levels.values(), self.classes)]
        return both, _change(unchanged, united), _change([codes for _, codes in unions], united)

    def relabelling_from(self, old: Self) -> Relabelling:
        if not self.levels and self.classes == old.classes:
            return Relabelling((), np.arange(len(self.classes)))
        packed = self._packed()
        return _change([a.union(b)[1] for a, b in zip(packed, old._packed(), strict=True)], packed)

    def _packed(self) -> list[Levels]:
        return [Levels.of(each) for each in (*self.levels.values(), self.classes)]


def _change(new_codes: Sequence[Ints], new: Sequence[Levels]) -> Relabelling:
    *levels, classes = map(old_codes_of, new_codes, map(len, new))
    return Relabelling(tuple(levels), classes)


class SurveyPart(Protocol):
    """A summary that a survey can hold."""

    def merge(self, other: Self) -> Self | None:
        """Both have the same codes. None if the summary is given up."""

    def relabelled(self, change: Relabelling) -> Self:
        """For new codes of levels and classes. A class without rows counts as absent."""


@dataclass(frozen=True)
class ColumnStats:
    """The range of each numeric column, and how much of it was missing.

    extremes: (2, columns), the least and greatest values. NaN where there are no rows.
    gap_weight, gap_sum: (columns,), the weight of the rows whose value is missing, and the weighted
        sum of the placeholders that those rows have, so that means can leave both out.
    gap_rows: (columns,), the number of those rows.

    Any leading axes stack the summaries of several tables.
    """

    extremes: Floats
    gap_weight: Floats
    gap_sum: Floats
    gap_rows: Ints

    @classmethod
    def of(cls, block: Block, extremes: Floats, gaps: Mapping[int, Bools]) -> Self:
        """gaps: by column, the rows that hold its shift as a placeholder."""
        gap_weight = np.zeros(len(block.shift))
        gap_rows = np.zeros(len(block.shift), np.int64)
        for column, rows in gaps.items():
            gap_weight[column], gap_rows[column] = block.weight @ rows, np.count_nonzero(rows)
        return cls(extremes, gap_weight, gap_weight * block.shift, gap_rows)

    def merge(self, other: Self) -> Self:
        extremes = np.fmin(self.extremes, other.extremes)
        extremes[..., 1, :] = np.fmax(self.extremes, other.extremes)[..., 1, :]
        return type(self)(
            extremes,
            self.gap_weight + other.gap_weight,
            self.gap_sum + other.gap_sum,
            self.gap_rows + other.gap_rows,
        )

    def relabelled(self, change: Relabelling) -> Self:
        return self

    def observed_means(self, gram: Gram) -> Floats:
        """`gram` is of the same rows. The mean is zero for a column with no values at all."""
        mean, observed = gram.mean[:-1], gram.weight - self.gap_weight
        empty = observed <= _ROUNDING * gram.weight
        excess = (mean * self.gap_weight - self.gap_sum) / np.where(empty, 1.0, observed)
        return np.where(empty, 0.0, mean + excess)


@dataclass(frozen=True)
class EffectLabels:
    """For each absorbed column, the levels that were hashed to make its ids."""

    by_column: Mapping[str, Levels]

    def merge(self, other: Self) -> Self:
        own = self.by_column.items()
        return type(self)({name: levels.union(other.by_column[name])[0] for name, levels in own})

    def relabelled(self, change: Relabelling) -> Self:
        return self


@dataclass(frozen=True)
class Survey:
    """n_dropped: the rows that were skipped, which no summary has seen.
    parts: each a `SurveyPart`, by name. "tally", "grams" and "columns" are always there. Any other
        is there if the `Surveyor` was to make it, and could for every block.
    """

    vocabulary: Vocabulary
    n_dropped: int
    parts: Mapping[str, Any]

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, n_dropped: int, parts: Mapping[str, SurveyPart | None]
    ) -> Self:
        """With those of the parts that exist, and are of use with so many levels."""
        is_dense = HessianForm.of(vocabulary.n_levels, 0) is HessianForm.DENSE
        kept = {
            name: part
            for name, part in parts.items()
            if part is not None and (is_dense or name not in _ONLY_IF_DENSE)
        }
        return cls(vocabulary, n_dropped, kept)

    def with_parts(self, **parts: SurveyPart) -> Self:
        return self.of(self.vocabulary, self.n_dropped, {**self.parts, **parts})

    def in_terms_of(self, vocabulary: Vocabulary, change: Relabelling | None = None) -> Self:
        change = change or vocabulary.relabelling_from(self.vocabulary)
        has_rows = gather(self.tally.class_rows, change.classes) > 0
        change = replace(change, classes=np.where(has_rows, change.classes, ABSENT))
        parts = {name: part.relabelled(change) for name, part in self.parts.items()}
        return self.of(vocabulary, self.n_dropped, parts)

    def merge(self, other: Self) -> Self:
        a, b, n_dropped = self, other, self.n_dropped + other.n_dropped
        if not (a.tally.n_rows and b.tally.n_rows):
            return replace(a if a.tally.n_rows else b, n_dropped=n_dropped)
        if not a.vocabulary.is_same(b.vocabulary):
            vocabulary, own, others = a.vocabulary.union(b.vocabulary)
            check_fold_count(len(a.grams), a.extremes.shape[1], vocabulary.n_levels)
            a, b = a.in_terms_of(vocabulary, own), b.in_terms_of(vocabulary, others)
        parts = {name: own.merge(b.parts[name]) for name, own in a.parts.items() if name in b.parts}
        return self.of(a.vocabulary, n_dropped, parts)

    @property
    def tally(self) -> Tally:
        return self.parts["tally"]

    @property
    def grams(self) -> tuple[Gram, ...]:
        """One for each fold, or a single one."""
        return self.parts["grams"].grams

    @property
    def gram(self) -> Gram:
        return reduce(Gram.merge, self.grams)

    @property
    def extremes(self) -> Floats:
        """(2, numeric columns): the least and greatest values."""
        return self.parts["columns"].extremes

    @property
    def has_gaps(self) -> bool:
        """Whether its sums are over placeholders, because the means to fill in were not known."""
        return bool(self.gap_rows.any())

    @property
    def gap_rows(self) -> Ints:
        """(numeric columns,): how many rows have a placeholder."""
        return self.parts["columns"].gap_rows

    @property
    def gap_shares(self) -> Floats:
        """(numeric columns,): those rows' share of the weight."""
        return self.parts["columns"].gap_weight / self.gram.weight

    @property
    def observed_means(self) -> Floats:
        return self.parts["columns"].observed_means(self.gram)

    @property
    def sample(self) -> Sample | None:
        return self.parts.get("sample")

    @property
    def distinct(self) -> Distinct | None:
        return self.parts.get("distinct")

    @property
    def derivatives(self) -> Derivatives | None:
        """At the coefficients of the warm start."""
        return self.parts.get("derivatives")

    @property
    def effects(self) -> EffectSums | None:
        return self.parts.get("effects")

    @property
    def labels(self) -> Mapping[str, Levels]:
        return self.parts["labels"].by_column

    @property
    def mixed_levels(self) -> list[Bools]:
        """For each factor, the levels that have every class, or whose targets are not all at the
        same edge of the family's range."""
        if sides := self.parts.get("sides"):
            return [rows[:, ::2].max(axis=1) < rows.sum(axis=1) for rows in sides.cell_rows]
        return [rows.min(axis=1) > 0 for rows in self.tally.cell_rows]

    @property
    def form(self) -> HessianForm:
        if not (gram := self.grams[0]).is_whole:
            return HessianForm.PRODUCTS
        return HessianForm.of(self.vocabulary.n_levels, len(gram.products.dense), bool(gram.sparse))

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
        cost = Cost(self.extremes.shape[1], self.vocabulary.n_levels, len(self.vocabulary.classes))
        n_effects = sum(map(len, self.effects.levels)) if self.effects else 0
        return cost.survey(len(self.grams)) + n_effects * cost.n_coefficients
