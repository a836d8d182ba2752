"""The means that fill gaps, the indicators of those gaps, and how many were filled.

A survey that meets gaps has summed placeholders, and must be made again. If the footers show gaps
in a few columns only, a pass over just those finds their means first, for far less.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dlinear.passes.passes import Passes
from dlinear.passes.survey import Survey
from dlinear.terms.encoding import Encoding, fills
from dlinear.terms.gaps import gap_name, with_indicators
from dlinear.terms.terms import Terms
from dlinear.terms.vectors import SparseVector


@dataclass(frozen=True)
class Gaps:
    """By column, as a survey met them.

    rows: how many lack a value.
    shares: those rows' share of the weight. It is zero where all of them do, since an indicator
        would then be constant.
    """

    rows: Mapping[str, int]
    shares: Mapping[str, float]

    @classmethod
    def of(cls, found: Survey, encoding: Encoding) -> Self:
        rows: dict[str, int] = {}
        shares: dict[str, float] = {}
        each = encoding.origins, found.gap_rows.tolist(), found.gap_shares.tolist()
        for name, n_rows, share in zip(*each, strict=True):  # a null vector lacks all its columns
            rows[name] = max(rows.get(name, 0), n_rows)
            shares[name] = min(shares.get(name, 1.0), share * (n_rows < found.tally.n_rows))
        return cls(rows, shares)

    def indicated(self, terms: Terms) -> Terms:
        return with_indicators(terms, {name: x for name, x in self.shares.items() if x})


def columns_to_read_first(passes: Passes, encoding: Encoding) -> tuple[str, ...]:
    """The numeric columns that are known to have gaps, if those are at most half of all."""
    # A null among these drops its row, and the means would have to leave that row out too.
    may_drop_rows = encoding.vectors or encoding.sparse or encoding.slopes
    if may_drop_rows or not fills(encoding.missing) or encoding.fill is not None:
        return ()
    names = tuple(name for name in encoding.numeric if name in passes.source.schema.gaps)
    return names if 2 * len(names) <= len(encoding.columns) else ()


def with_means(encoding: Encoding, names: tuple[str, ...], found: Survey) -> Encoding:
    """Filling in the means of these columns, which are all that the survey has."""
    means = dict(zip(names, found.observed_means, strict=True))
    return replace(encoding, fill=np.array([means.get(name, np.nan) for name in encoding.numeric]))


def n_filled(terms: Terms, found: Survey, gap_rows: Mapping[str, int]) -> dict[str, int]:
    """By column, the missing values that became a mean or a level. gap_rows: of the numbers."""
    counts, cell_rows = dict(gap_rows), dict(zip(terms.factors, found.tally.cell_rows, strict=True))
    for name, category in {**terms.categorical_variables, **terms.sparse}.items():
        if not isinstance(category, SparseVector) and None in category.levels:
            counts[name] = int(cell_rows[name][category.levels.index(None)].sum())
    return {gap_name(each): n for each in terms.variables if (n := counts.get(each.name))}
