"""Coefficients near the optimum that are known before the first pass.

They come from a pilot fit to a few rows, or from an earlier fit of the same model. The survey sums
the gradient and the Hessian there, and so does the work of a first Newton step.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.passes.survey import Survey, Vocabulary
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import gather_terms
from dlinear.stats.families import Bernoulli, Family
from dlinear.stats.summaries.derivatives import ByRow, Derivatives


@dataclass(frozen=True)
class WarmStart:
    """coefficients: (columns, predictors), for the numeric columns less `shift`, and then for the
        levels of `vocabulary`.
    derivatives: the sums over all the rows at these coefficients, once a survey has made them.
    """

    vocabulary: Vocabulary
    family: Family
    shift: Floats
    coefficients: Floats
    derivatives: Derivatives | None = None

    def shifted_to(self, shift: Floats) -> Self:
        """The same predictors, from numeric columns less another shift."""
        coefficients = self.coefficients.copy()
        coefficients[0] += (shift - self.shift) @ coefficients[1 : 1 + len(shift)]
        derivatives = self.derivatives and self.derivatives.translated(self.shift - shift)
        return replace(self, shift=shift, coefficients=coefficients, derivatives=derivatives)

    def for_levels(self, vocabulary: Vocabulary, derivatives: Derivatives | None = None) -> Self:
        """A level that this start lacks gets a coefficient of zero."""
        change = vocabulary.relabelling_from(self.vocabulary)
        coefficients = gather_terms(self.coefficients, self.vocabulary.n_levels, change)
        return type(self)(vocabulary, self.family, self.shift, coefficients, derivatives)

    def for_classes_of(self, table: Survey, fitted: Survey) -> Self:
        """For a table whose two classes have other shares than the rows that were fitted. If those
        were chosen by class, only the intercept differs, by the logarithm of the odds ratio."""
        assert isinstance(self.family, Bernoulli)
        weights = table.in_terms_of(replace(self.vocabulary, levels={})).tally.class_weight
        log_ratios, positive = np.log(weights / fitted.tally.class_weight), self.family.positive
        coefficients = self.coefficients.copy()
        coefficients[0] += log_ratios[positive] - log_ratios[1 - positive]
        return replace(self, coefficients=coefficients)

    def sums(self, block: Block, vocabulary: Vocabulary) -> tuple[Derivatives, Floats]:
        """A block's derivatives, and each row's curvature. Its codes stand for `vocabulary`."""
        coefficients, target = self.for_levels(vocabulary).coefficients, block.target
        known = self.vocabulary.classes
        if block.has_classes:
            # If the block has a class that this start lacks, the fit will not use these sums.
            target = np.take(
                [known.index(c) if c in known else 0 for c in vocabulary.classes], target
            )
        block = replace(block.shifted_to(self.shift), target=target)
        # Targets and values are not checked until the pass is over.
        with np.errstate(all="ignore"):
            rows = ByRow.of(block, self.family, coefficients, with_curvature=True)
            curvature, *_ = rows.curvature or ()
            return Derivatives.of_rows(block, block.weight, rows), curvature
