"""From a column's sums to what is said of it: its figures, and its flag."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlinear.expressions.kinds import Kind, level_kind
from dlinear.expressions.times import is_dated, zone_of
from dlinear.profiling.reading import ColumnSums
from dlinear.profiling.strength import (
    Outcome,
    binnings,
    information_value,
    rows_in,
    strength_of,
)
from dlinear.sources.vectors import element_kind, holds_vectors, is_list
from dlinear.stats.arrays import Floats
from dlinear.stats.summaries.columns import ROWS
from dlinear.terms.found import are_mostly_numbers
from dlinear.terms.limits import MAX_LEVELS, MAX_SPARSE_COLUMNS, MAX_VECTOR_SIZE

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|uuid|guid))$|[a-z](Id|ID)$|(?i:^id[\W_])")
_FEWEST_IDS = 15
# The share of distinct values from which a column counts as unique, given the sketch's error.
_UNIQUE = 0.95
# The strengths from which a column is a leak.
_LEAKED_AUC, _LEAKED_DEVIANCE, _LEAKED_VARIANCE = 0.98, 0.95, 0.99
# A set of rows leaks a class if it has this share of the class, is this pure, and would be so by
# chance with less than this probability.
_RECALL, _PURITY, _CHANCE = 0.1, 0.98, 1e-6
# A strong predictor that is no leak has a pure tail too, but with a smaller likelihood ratio.
_LIKELIHOOD_RATIO = 1000


@dataclass(frozen=True)
class Finding:
    """One column.

    is_declared: whether it is stored as categories.
    parts: for dates and times, the same for their "month" and so on.
    """

    name: str
    dtype: pa.DataType
    sums: ColumnSums
    outcome: Outcome
    is_declared: bool = False
    parts: dict[str, "Finding"] = field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return level_kind(self.dtype)

    @property
    def is_ordered(self) -> bool:
        return self.kind in (Kind.NUMBER, Kind.TIME)

    @property
    def is_readable(self) -> bool:
        return self.kind is not Kind.NESTED and not self.sums.is_mixed

    @property
    def has_tags(self) -> bool:
        return element_kind(self.dtype) is Kind.TEXT and not self.sums.is_mixed

    @property
    def vector_size(self) -> int:
        """0 unless it holds vectors that a fit can use."""
        extent = self.sums.extent
        most = MAX_VECTOR_SIZE if is_list(self.dtype) else MAX_SPARSE_COLUMNS
        is_sound = holds_vectors(self.dtype) and not (self.sums.is_mixed or extent.infinite)
        return int(extent.low) if is_sound and extent.low == extent.high <= most else 0

    @cached_property
    def rows(self) -> Floats:
        """By bin, with the missing values first."""
        return rows_in(self.sums.bins)

    @cached_property
    def outcomes(self) -> Floats:
        """By bin: the weight of each class, or the weight and the target's sum about its mean."""
        return self.outcome.halves(self.sums.bins).sum(axis=1)

    @cached_property
    def distinct(self) -> int:
        bins, extent = self.sums.bins, self.sums.extent
        # Floats do not tell long integers apart.
        is_long = pa.types.is_integer(self.dtype) and max(-extent.low, extent.high) >= 2**53
        if bins.is_exact and not is_long:
            return len(bins.keys)
        return round(np.clip(self.sums.cardinality.estimate, len(bins.keys), self.rows[1:].sum()))

    @cached_property
    def strength(self) -> float:
        if not (self.outcome.varies and self.is_readable):
            return np.nan
        own = strength_of(self.sums.bins, self.outcome, self.is_ordered)
        return max([own, *(part.strength for part in self.parts.values())])

    @cached_property
    def information_value(self) -> float:
        if len(self.outcome.classes) != 2 or not self.is_readable:
            return np.nan
        own = information_value(self.sums.bins, self.outcome, self.is_ordered)
        return max([own, *(part.information_value for part in self.parts.values())])

    @cached_property
    def flag(self) -> str:
        if self.has_tags or self.vector_size:
            return "" if self.sums.extent.high > 0 else "empty"
        if not self.is_readable or pa.types.is_duration(self.dtype) or self.holds_numbers:
            return "unsupported"
        if not self.distinct:
            return "empty"
        if self.distinct == 1 and not self.rows[0]:
            return "constant"
        if self.kind is Kind.TEXT and not self.parts and (flag := self._text_flag()):
            return flag
        if self.kind is Kind.NUMBER and self._is_numeric_id():
            return "id"
        return "leak" if self._is_leak() else ""

    def value(self, number: float) -> Any:
        """One of its numbers as a user knows it: for times, a Timestamp or a Timedelta."""
        if self.kind is not Kind.TIME:
            return number
        try:
            count = round(number / 1000)
            if not is_dated(self.dtype):
                return pd.Timedelta(count, unit="us")
            return pd.Timestamp(count, unit="us", tz=zone_of(self.dtype))
        except (ValueError, OverflowError, NotImplementedError):  # too far off for a calendar
            return np.nan

    @property
    def is_code(self) -> bool:
        """Whether it is whole numbers that are named like an id, such as `shop_id`."""
        is_whole = self.kind is Kind.NUMBER and self.sums.extent.is_whole
        return is_whole and bool(_ID_NAME.search(self.name))

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether it is text that was meant as numbers. Digits alone are taken for ids or codes."""
        if self.kind is not Kind.TEXT or self.is_declared or self.parts or not self.is_readable:
            return False
        texts = self.sums.sample.texts
        if self.distinct < _FEWEST_IDS or _ID_NAME.search(self.name) or "".join(texts).isdigit():
            return False
        return are_mostly_numbers(pa.array(texts, pa.string()), np.ones(len(texts), np.int64))

    @property
    def _uniqueness(self) -> float:
        """Distinct values for each row that has a value, without counting copies of rows."""
        return self.distinct * (self.outcome.copies or 1.0) / self.rows[1:].sum()

    def _text_flag(self) -> str:
        spaces = self.sums.n_spaces / self.rows[1:].sum()
        is_sparse = self.distinct >= _FEWEST_IDS and self._uniqueness > 0.5
        is_prose = spaces >= 4 and self.distinct > 1000
        if is_sparse or is_prose or self.distinct > _UNIQUE * MAX_LEVELS:
            return "free text" if spaces >= 1 else "id"
        return ""

    def _is_numeric_id(self) -> bool:
        """Amounts can all differ too, so that alone is not enough."""
        bins, extent = self.sums.bins, self.sums.extent
        if not extent.is_whole or self.distinct < _FEWEST_IDS:
            return False
        if self.is_code:
            return self._uniqueness > 0.5 or not bins.is_exact
        if self._uniqueness < _UNIQUE:
            return False
        shares, values = np.cumsum(self.rows[1:]) / self.rows[1:].sum(), bins.edges[0]
        deciles = values[np.searchsorted(shares, np.arange(1, 10) / 10)] / 2
        gaps = 2 * np.diff(deciles)
        # Amounts that lay this close together would often be equal.
        is_serial = np.median(gaps) < 3 * self.distinct / 10
        # Random keys are long, and are spread evenly.
        is_random = values[-1] >= 1e8 and gaps.max() < 1.5 * gaps.min()
        is_integer = not pa.types.is_floating(self.dtype)
        return bool(
            is_serial or (is_random and extent.high < 2**64) or (is_integer and extent.high > 1e15)
        )

    def _is_leak(self) -> bool:
        n_classes = len(self.outcome.classes)
        limit = {0: _LEAKED_VARIANCE, 2: _LEAKED_AUC}.get(n_classes, _LEAKED_DEVIANCE)
        if self.strength >= limit:
            return True
        halves, copies = self.outcome.halves(self.sums.bins), self.outcome.copies or 1.0
        rows = self.outcome.halved(self.sums.bins)[..., ROWS]
        for k in range(n_classes if n_classes > 1 else 0):
            sums = np.stack([np.delete(halves, k, axis=2).sum(axis=2), halves[..., k], rows], -1)
            others, own, _ = sums.sum(axis=(0, 1))
            # The majority class is not tested, since rows with none of a rare class are common.
            if own <= 1.2 * others and any(
                found >= _RECALL * own
                and found >= _PURITY * (found + wrong)
                and (own / (own + others)) ** (min(found, n_rows) / copies) < _CHANCE
                for wrong, found, n_rows in self._leak_candidates(sums)
            ):
                return True
        return False

    def _leak_candidates(self, halves: Floats) -> Iterator[Floats]:
        """The sums over some sets of rows that may leak a class.

        halves: the weight of the other classes, that of this class, and the rows.
        """
        whole = halves.sum(axis=1)
        total = whole.sum(axis=0)
        # Missing values, and the usual value of either side, such as a recovery of zero.
        for place in {0, *whole.argmax(axis=0)}:
            yield from (whole[place], total - whole[place])
        for sums in binnings(halves, self.rows, self.is_ordered):
            is_pure = sums[..., 1] > _PURITY * (sums[..., 0] + sums[..., 1])
            wrong, found, _ = held_out = sums[is_pure[:, ::-1]].sum(axis=0)
            if found / total[1] >= _LIKELIHOOD_RATIO * (wrong + 0.5) / total[0]:
                yield held_out
