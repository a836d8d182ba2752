"""Messages about separation, which name first the feature that separates most.

A row in which a feature rules some classes out is evidence of -log(share of the other classes).
Rare levels lack a class by chance, so each level, and each number, counts only for what it has
above log(rows). It all comes from the survey, and takes no pass.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from dlinear.expressions.syntax import quoted_name
from dlinear.expressions.tree import Column
from dlinear.fitting.design import Design
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Bools, Floats
from dlinear.terms.limits import DROP_OR_POOL, LevelSpread
from dlinear.terms.terms import INTERCEPT, Feature

_MOST_NAMED = 12


class Evidence(NamedTuple):
    """That a feature separates: beyond what chance would give, and in all."""

    beyond_chance: float
    in_all: float


class Suspect(NamedTuple):
    """terms: the names of the feature's terms that are separated."""

    feature: Feature
    terms: list[str]
    evidence: Evidence
    is_free_text: bool


class Suspects:
    """The features that have separated terms, from the one that separates most."""

    def __init__(self, design: Design, is_separated: Bools) -> None:
        """is_separated: (design columns, predictors)."""
        self._design, terms = design, design.fitted_terms
        placement, names = terms.placement(), terms.names()
        is_flagged, found = list(map(any, is_separated[placement.columns])), []
        for feature, run in zip(terms.features, placement.features, strict=True):
            if own := list(compress(names[run], is_flagged[run])):
                is_free_text = LevelSpread.of(feature.rows).is_free_text
                found.append(Suspect(feature, own, evidence_of(design, feature), is_free_text))
        self._ranked = sorted(found, key=lambda each: each.evidence, reverse=True)

    def __str__(self) -> str:
        """One entry for each feature, however many levels it has."""
        entries = [
            repr(own[0]) if len(own) == 1 else f"{feature.name!r} ({len(own):,} terms)"
            for feature, own, *_ in self._ranked
        ]
        n_more = len(entries) - _MOST_NAMED
        rest = f" and {n_more:,} more" if n_more > 0 else ""
        return ", ".join(entries[:_MOST_NAMED] or [repr(INTERCEPT)]) + rest

    def likeliest(self) -> str:
        """A sentence for complete separation, with a space before it."""
        first = self._ranked[0].feature.name if self._ranked else None
        return "" if first is None else f" The likeliest cause is {first!r}."

    def advice(self) -> str:
        """Sentences, each with a space before it."""
        sentences = [
            f"{first.feature.name!r} separates most: leave it out if it leaks the target."
            for first in self._ranked[:1]
            if first.evidence.beyond_chance
        ]
        if texts := [each.feature.name for each in self._ranked if each.is_free_text]:
            sentences.append(free_text_advice(texts))
        # Absorbed effects allow no penalty.
        if not self._design.options.absorbs and (not texts or len(texts) < len(self._ranked)):
            others = [each.feature for each in self._ranked if not each.is_free_text]
            sentences.append(finite_estimates_advice(self._design, others))
        return "".join(f" {sentence}" for sentence in sentences)


def finite_estimates_advice(design: Design, features: Sequence[Feature]) -> str:
    """For these separated features, the likeliest first."""
    terms, remedies = design.terms, []
    if not design.penalty.strengths:
        remedies.append("set alpha above 0")
    categories = (
        terms.categories(each)
        for each in filter(terms.is_scalar, features)
        if not terms.numbers(each)
    )
    if len(design.classes) <= 2 and (own := next(categories, None)):
        names = (quoted_name(v.name) if v.expression == Column(v.name) else v.name for v in own)
        remedies.append(f"make the levels a random effect, with (1 | {':'.join(names)})")
    sentence = ", or ".join(remedies or ["leave such terms out"])
    return f"{sentence[0].upper()}{sentence[1:]}."


def free_text_advice(names: Sequence[str]) -> str:
    return f"Most levels of {listing(names)} have one row, as ids and free text do. {DROP_OR_POOL}"


def evidence_of(design: Design, feature: Feature) -> Evidence:
    """That of the feature's column which has the most."""
    chance = np.log(design.n_rows)
    return max(
        Evidence(float(np.maximum(each - chance, 0).sum()), float(each.sum()))
        for each in _by_column(design, feature)
    )


def _by_column(design: Design, feature: Feature) -> Iterator[Floats]:
    terms, encoding, survey = design.terms, design.encoding, design.survey
    if feature.name in encoding.numeric:
        yield np.array([_of_number(design, encoding.numeric.index(feature.name))])
    elif not terms.categories(feature):
        for name in terms.products(feature):
            yield np.array([_of_number(design, encoding.numeric.index(name))])
    for name in terms.factors_of(feature):
        index = encoding.categorical.index(name)
        rows = survey.parts.get("sides", survey.tally).cell_rows[index]
        possible = (rows > 0) @ rows.sum(axis=0) / rows.sum()
        is_pure = ~survey.mixed_levels[index] & rows.any(axis=1)
        yield -rows.sum(axis=1)[is_pure] * np.log(possible[is_pure])


def _of_number(design: Design, index: int) -> float:
    """A number rules a class out in the rows that lie beyond that class's range."""
    gram, family = design.gram, design.encoding.family
    if (rows := design.rows.sample(gram.shift[:-1])) is None:
        # With no rows at hand, the likelihood ratio of its correlation with the target stands in.
        means = gram.products.dense[0] / gram.weight
        covariance = gram.products.dense[-1, 1 + index] / gram.weight - means[1 + index] * means[-1]
        variances = gram.variance[index] * gram.variance[-1]
        explained = covariance**2 / variances if variances else 0.0
        return float(-design.n_rows / 2 * np.log1p(-min(explained, 1 - 1e-12)))
    values, shares = rows.numbers.arrays[index], rows.weight / rows.weight.sum()
    classes = family.side(rows.target) if family else rows.target
    possible = np.zeros(len(rows))
    for own in (classes == label for label in np.unique(classes)):
        is_within = (values >= values[own].min()) & (values <= values[own].max())
        possible += shares[own].sum() * is_within
    return float(-design.n_rows * shares @ np.log(possible))
