"""Choosing the levels that `C(x, min_count=..., max_levels=...)` keeps, among any number of values.

One pass counts a column of up to `MAX_LEVELS` values exactly. Of a larger one it gives candidates,
whose counts are too low by a known error, and a second pass counts those exactly. If that error
could hide a level worth keeping, the values are split by their hashes into shares, taken in turn.
"""

from dataclasses import KW_ONLY, dataclass, replace
from math import ceil
from typing import ClassVar

import numpy as np

from dlinear.errors import DataError
from dlinear.stats.summaries.merging import merged
from dlinear.terms.found import listed, numbered
from dlinear.terms.limits import MAX_LEVELS
from dlinear.terms.questions import AskLevels, LevelCounts, Question
from dlinear.terms.variables import POOL, Categorical
from dlinear.terms.vectors import Tags

_MOST_SHARES = 64
# Shares are not quite equal, so there are this many times more than would just do.
_SPARE = 1.2


@dataclass(frozen=True)
class PoolingPlan(Categorical):
    """A category that has yet to learn which of its levels are common enough to keep.

    waiting: the questions that are left, once one pass has turned out not to be enough.
    found: the exact counts of the common levels so far.
    """

    becomes: ClassVar[type[Categorical]] = Categorical

    min_count: int
    max_levels: int | None
    _: KW_ONLY
    waiting: tuple[AskLevels, ...] = ()
    found: LevelCounts | None = None

    @property
    def question(self) -> Question:
        return self._asked

    @property
    def _asked(self) -> AskLevels:
        return self.waiting[0] if self.waiting else AskLevels(self.name, self.expression)

    def learnt(self, counts: LevelCounts) -> Categorical:
        if counts.error:
            return self._narrowed(counts)
        if not self.waiting:
            return self._keeping(counts, has_others=False)
        found = merged([self.found, counts.where(counts.rows >= self.min_count)])
        assert found
        if self.waiting[1:] and not found.error:
            found = found.where(found.rows >= self._least(found))
            return replace(self, waiting=self.waiting[1:], found=found)
        return self._keeping(found, has_others=True)

    def _least(self, counts: LevelCounts) -> int:
        """No level with fewer rows will be kept, beside these."""
        if not self.max_levels or len(counts.rows) < self.max_levels:
            return self.min_count
        return max(self.min_count, int(np.sort(counts.rows)[-self.max_levels]))

    def _narrowed(self, counts: LevelCounts) -> "PoolingPlan":
        """Levels of one row are pooled, since finding them all would take too many passes."""
        least, asked = max(self._least(counts), 2), self._asked
        if counts.error < least:
            following = [
                replace(asked, among=counts.where(counts.rows + counts.error >= least).levels)
            ]
        else:
            n_shares = asked.n_shares * ceil(_SPARE * counts.error / (least - 1))
            if n_shares > _MOST_SHARES:
                enough = ceil(1 + n_shares * (least - 1) / _MOST_SHARES)
                raise DataError(
                    f"{self.name!r} has too many distinct values to find all those of {least:,} "
                    f"rows in {2 * _MOST_SHARES} passes. Set a min_count of {enough:,} or more."
                )
            shares = range(asked.share, n_shares, asked.n_shares)
            following = [replace(asked, share=share, n_shares=n_shares) for share in shares]
        return replace(self, min_count=least, waiting=(*following, *self.waiting[1:]))

    def _keeping(self, counts: LevelCounts, has_others: bool) -> Categorical:
        if counts.error:
            raise DataError(
                f"{self.name!r} would keep more than {MAX_LEVELS:,} levels, which is the limit. "
                "Raise its min_count."
            )
        levels = listed([level for level in counts.levels if level != POOL], counts.order)
        rows = counts.rows[list(map(numbered(counts.levels).__getitem__, levels))]
        commonest = np.argsort(-rows, kind="stable")[: self.max_levels]
        kept = np.sort(commonest[rows[commonest] >= self.min_count])
        variable = self.becomes(
            self.name, self.expression, label=self.label, is_declared=True, reference=self.reference
        )
        if len(kept) == len(counts.levels) and not has_others:
            return variable
        return replace(variable, is_pooled=True, levels=(*(levels[index] for index in kept), POOL))


@dataclass(frozen=True)
class TagPoolingPlan(PoolingPlan, Tags):
    becomes = Tags
