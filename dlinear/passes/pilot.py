"""Coefficients from a small part of the rows, at which the survey also sums the derivatives.

The first pass then does the work of a Newton pass too.
"""

from dataclasses import dataclass, replace

import numpy as np

from dlinear.passes.vocabulary import Vocabulary
from dlinear.stats.arrays import Floats
from dlinear.stats.blocks.block import Block
from dlinear.stats.blocks.relabelling import gather_terms
from dlinear.stats.families import Family
from dlinear.stats.summaries.derivatives import ByRow, Derivatives


@dataclass(frozen=True)
class Pilot:
    """coefficients: (columns, 1), for the levels of `vocabulary` and columns less `shift`."""

    vocabulary: Vocabulary
    family: Family
    shift: Floats
    coefficients: Floats

    def coefficients_for(self, vocabulary: Vocabulary) -> Floats:
        """A level that the pilot did not meet has no effect."""
        change = vocabulary.relabelling_from(self.vocabulary)
        n_levels = list(map(len, self.vocabulary.levels.values()))
        return gather_terms(self.coefficients, n_levels, change)

    def on_columns(self, vocabulary: Vocabulary, shift: Floats) -> Floats:
        """The same predictors, from numeric columns less this shift."""
        coefficients = self.coefficients_for(vocabulary)
        coefficients[0] += (shift - self.shift) @ coefficients[1 : 1 + len(shift)]
        return coefficients

    def sums(self, block: Block, vocabulary: Vocabulary) -> tuple[Derivatives, Floats]:
        """With each row's curvature. `vocabulary` is what the block's codes stand for."""
        coefficients, target = self.coefficients_for(vocabulary), block.target
        known = self.vocabulary.classes
        if block.has_classes:
            # A class that the pilot did not meet changes the family, and the sums go unused.
            target = np.take(
                [known.index(c) if c in known else 0 for c in vocabulary.classes], target
            )
        block = replace(block, shift=self.shift, target=target)
        # Targets and values are not checked until the pass is over.
        with np.errstate(all="ignore"):
            rows = ByRow.of(block, self.family, coefficients, with_curvature=True)
            curvature, *_ = rows.curvature or ()
            return Derivatives.of_rows(block, block.weight, rows), curvature
