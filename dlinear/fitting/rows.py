"""The rows of a fit after its survey: in memory if the survey could hold them, or else streamed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dlinear.passes.passes import Passes
from dlinear.passes.survey import Survey
from dlinear.stats.arrays import Floats
from dlinear.stats.balance import Balance
from dlinear.stats.blocks.block import Block
from dlinear.stats.summaries.merging import S, Summarisers, Together
from dlinear.terms.encoding import Encoding


@dataclass(frozen=True)
class Rows:
    """The one way to a summary of all the rows. Its callers need not know if that takes a pass.

    A survey holds rows in one of two ways. Its sample is the whole table if that is small, and then
    gives every summary. Or it holds the distinct rows, each with the weight of all its copies.
    Those give every summary that is linear in the weights, such as a gradient or a Hessian, but not
    one that counts or draws rows, such as a robust error.
    """

    passes: Passes
    encoding: Encoding
    survey: Survey

    @property
    def in_memory(self) -> bool:
        """Whether derivatives cost no pass."""
        return self._held(is_linear=True) is not None

    def summarise(
        self, purpose: str, shift: Floats, summarise: Callable[[Block], S], is_linear: bool = False
    ) -> S:
        """With `shift` taken off the numeric columns. is_linear: in the rows' weights."""
        if (held := self._held(is_linear)) is not None:
            return summarise(held.shifted_to(shift))
        encoding = replace(self.encoding, shift=shift)
        return self.passes.revisit(purpose, encoding, summarise, self.survey.tally.n_rows)

    def summarise_together(
        self, shift: Floats, wanted: Summarisers, is_linear: bool = False
    ) -> Mapping[str, Any]:
        """All the wanted summaries from one pass. If none is wanted, no pass is made."""
        if not wanted:
            return {}
        together = partial(Together.of, summarisers=wanted)
        return self.summarise(", ".join(wanted), shift, together, is_linear).parts

    @property
    def drawn(self) -> Block | None:
        """The rows that the survey holds, if any, with their own weights."""
        held = self.survey.sample or self.survey.distinct
        return held.rows if held else None

    def sample(self, shift: Floats, balance: Balance | None = None) -> Block | None:
        """Rows in memory whose weighted sums estimate those of all the rows, if there are any."""
        if (sample := self.survey.sample) is None:
            distinct = self._held(is_linear=balance is None)
            return distinct and distinct.shifted_to(shift)
        rows, chance = sample.rows, sample.whole.chance
        weight = rows.weight / chance
        if balance is not None:
            # Drawing again from rows that were drawn already would only add noise.
            weight *= np.where(chance == 1, balance.copies(rows), balance.rates[rows.target])
        return replace(rows.shifted_to(shift), weight=weight)

    def _held(self, is_linear: bool) -> Block | None:
        sample, distinct = self.survey.sample, self.survey.distinct
        if sample and sample.n_rows == self.survey.tally.n_rows:
            return sample.rows
        return distinct.rows if distinct and is_linear else None
