"""Completing terms with what the data held: levels, cells, row counts, means and ranges.

Levels that would not mean what the user meant, such as ids or numbers as text, are refused here.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.sources.coder import KnownLevels
from dlinear.sources.levels import Level, Levels, canonical, in_order, level_name
from dlinear.sources.schema import Schema, listing
from dlinear.sources.spellings import NUMBERS_ADVICE
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.terms.limits import DROP_OR_POOL, LevelSpread
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.variables import POOL, Categorical, levels_in
from dlinear.terms.vectors import SparseVector

# Also 1,5 and 1 234.50 and $12 and 7%, as spreadsheets save them.
_NUMBER = (
    "^[-+\u2212(]?[$€£]? ?(\\p{Nd}[\\p{Nd},.' \xa0]*|[.,]\\p{Nd}+)([eE][-+]?\\p{Nd}+)? ?[%€)]?$"
)
_DECLARE = "If its values really are categories, name it in `categorical`."


class Met(NamedTuple):
    """What a column of codes held.

    rows: (levels,). is_mixed: (levels,), false where the level's targets alone would make its
        estimate infinite, as when they are all of one class.
    order: the levels of an ordered category, as its type lists them.
    """

    levels: Sequence[Level]
    rows: Ints
    is_mixed: Bools
    order: Sequence[Level]

    def present(self) -> "Met":
        """Without the levels whose rows were all skipped or have no weight."""
        has_rows = self.rows > 0
        levels = Levels.of(self.levels).take(np.flatnonzero(has_rows))
        return Met(levels, self.rows[has_rows], self.is_mixed[has_rows], self.order)


def as_found(
    terms: Terms, met: Mapping[str, Met], means: Floats, extremes: Floats, schema: Schema
) -> Terms:
    """means, extremes: of the block's numeric columns."""
    terms = with_ranges(terms, means, extremes)
    if not met:
        return terms
    found, level_rows = dict(terms.named), {}
    for name, category in {**terms.categorical_variables, **terms.sparse}.items():
        if not isinstance(category, SparseVector):
            found[name], level_rows[name] = _with_levels(category, met[name], schema)
    terms = replace(terms, variables=tuple(found.values()))

    def with_cells(feature: Feature) -> Feature:
        categories = terms.categories(feature)
        if not categories:
            return feature
        if len(categories) == 1:
            return replace(feature, rows=level_rows.get(categories[0].name, ()))
        keys, rows, _, _ = met[next(iter(terms.factors_of(feature)))].present()
        columns = zip(categories, zip(*levels_in(keys), strict=True), strict=True)
        cells = np.array([list(map(numbered(v.levels).get, levels)) for v, levels in columns])
        order = np.lexsort(cells)
        counts = tuple(rows[order].tolist())
        return replace(feature, cells=tuple(map(tuple, cells[:, order].tolist())), rows=counts)

    return replace(terms, features=tuple(map(with_cells, terms.features)))


def with_ranges(terms: Terms, means: Floats, extremes: Floats) -> Terms:
    ranges = dict(zip(terms.numeric, np.vstack([means, extremes]).T.tolist(), strict=True))
    found = dict(terms.named)
    for name, number in terms.numeric_variables.items():
        mean, low, high = ranges[name]
        found[name] = replace(number, mean=mean, low=low, high=high)
    for name, vector in terms.vectors.items():
        found[name] = replace(vector, means=tuple(ranges[each][0] for each in vector.part_names()))
    return replace(terms, variables=tuple(found.values()))


def _with_levels(
    variable: Categorical, met: Met, schema: Schema
) -> tuple[Categorical, tuple[int, ...]]:
    """The variable with its levels and its baseline, and the number of rows in each level."""
    name, (present, rows, is_mixed, order) = variable.name, met.present()
    if not (len(rows) or variable.is_scalar):
        raise DataError(f"Every list in column {name!r} is empty. Leave it out.")
    if variable.is_pooled:
        present, order = [level for (level,) in levels_in(present)], variable.levels
    present = Levels.of(present)
    places = present.sorted_codes()
    if order:
        places = np.array(list(map(numbered(present).get, listed(present, order))), np.int64)
    levels = present.take(places).values
    if not variable.is_declared:
        if variable.is_scalar and name not in schema.dictionaries:
            check_not_numbers(name, present, rows)
        _check_not_an_id(name, rows)  # first, since free text also has levels that differ by case
        check_case(name, levels)
    if not variable.is_scalar:
        baseline = 0
    elif variable.reference is None:
        # Against a baseline that lacks a class, every other level's estimate would be infinite.
        baseline = int(is_mixed[places].argmax())
    else:
        baseline = _position_of_reference(variable, levels)
    return replace(variable, levels=levels, baseline=baseline), tuple(rows[places].tolist())


def numbered(levels: Sequence[Level]) -> dict[Level, int]:
    return dict(zip(levels, count()))


def listed(levels: Sequence[Level], order: Sequence[Level]) -> tuple[Level, ...]:
    """Those in `order` as it has them, and then the others sorted."""
    if not order:
        return in_order(levels)
    places = numbered(order)
    return tuple(sorted(in_order(levels), key=lambda level: places.get(level, len(order))))


def _position_of_reference(variable: Categorical, levels: Sequence[Level]) -> int:
    wanted = KnownLevels(levels).match(canonical(variable.reference))
    for position, level in enumerate(levels):
        if level == wanted or level_name(level) == str(wanted):
            return position
    pooled = f" Rare ones are pooled as {POOL!r}." if variable.is_pooled else ""
    raise DataError(
        f"The reference of {variable.name!r} is not a level in the rows that count. Choose one of "
        f"{listing(levels)}.{pooled}"
    )


def are_mostly_numbers(texts: pa.Array, rows: Ints) -> bool:
    """texts: distinct ones. rows: how many hold each."""
    is_odd = ~pc.match_substring_regex(texts, _NUMBER).to_numpy(zero_copy_only=False)
    by_rows = 2 * rows[is_odd].sum() < rows.sum()
    # A placeholder such as "?" may well fill most rows of a numeric column.
    by_levels = len(texts) >= 10 and 5 * is_odd.sum() < len(texts)
    return bool(by_rows or by_levels)


def check_not_numbers(name: str, levels: Levels, rows: Ints) -> None:
    """`levels` are in the order met, so that the first odd value is the first in the data."""
    is_text = levels.is_text
    if are_mostly_numbers(texts := levels.keys.filter(is_text), rows[is_text]):
        texts = texts.to_pylist()
        first = next((text for text in texts if not _parses(text)), None)
        cause = f"its first odd value is {first!r}" if first is not None else f"{texts[0]!r}, ..."
        raise DataError(
            f"Column {name!r} is text that mostly holds numbers ({cause}). Convert it to numbers. "
            f"{NUMBERS_ADVICE} {_DECLARE}"
        )


def check_case(name: str, levels: Sequence[Level], advice: str = _DECLARE) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str) and (twin := seen.setdefault(level.casefold(), level)) != level:
            raise DataError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only by "
                f"case. Spell them one way. {advice}".strip()
            )


def _check_not_an_id(name: str, rows: Ints) -> None:
    if LevelSpread.of(rows).is_id:
        raise DataError(
            f"Column {name!r} looks like an id or free text: it has {len(rows):,} distinct values "
            f"in {rows.sum():,} rows. {DROP_OR_POOL}"
        )


def _parses(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
