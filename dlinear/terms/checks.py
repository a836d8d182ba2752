"""Refusing designs that are too large, and columns that would not mean what the user meant."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow.compute as pc

from dlinear.errors import DataError, OptionError
from dlinear.sources.levels import Level, Levels
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Ints
from dlinear.terms.limits import (
    MAX_CLASSES,
    MAX_FOLD_CELLS,
    MAX_LEVEL_COEFFICIENTS,
    MAX_LEVELS,
    Cost,
)

# Also 1,5 and 1 234.50 and $12 and 7%, as spreadsheets save them.
_NUMBER = (
    "^[-+\u2212(]?[$€£]? ?(\\p{Nd}[\\p{Nd},.' \xa0]*|[.,]\\p{Nd}+)([eE][-+]?\\p{Nd}+)? ?[%€)]?$"
)
_MANY_LEVELS = 100
_USUAL_FOLDS = 10
_DECLARE = "If its values really are categories, name it in `categorical`."


def check_level_count(name: str, n_levels: int) -> None:
    if n_levels > MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has more than {MAX_LEVELS:,} distinct values, the limit for a "
            "categorical feature. If it is an id, leave it out with `features`; if it "
            "holds numbers as text, convert it."
        )


def check_class_count(name: str, classes: Sequence[Level]) -> None:
    if len(classes) > 2 and any(isinstance(label, float) for label in classes):
        raise DataError(
            f"Unknown label type: the target {name!r} is continuous, with values such as "
            f"{listing(classes[:3])}. Use linear regression, or turn it into classes."
        )
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The target {name!r} has more than {MAX_CLASSES} distinct values, the limit for "
            "classes. If it is continuous, use linear regression."
        )


def check_coefficient_count(n_levels: Mapping[str, int], n_classes: int) -> None:
    """n_levels: by factor, as many as have been met."""
    cost = Cost(0, list(n_levels.values()), n_classes)
    if sum(cost.n_levels) * cost.n_predictors > MAX_LEVEL_COEFFICIENTS:
        classes = f" for each of {n_classes} classes" * (cost.n_predictors > 1)
        raise DataError(
            f"The model is too large: so far it has {sum(cost.n_levels):,} levels, each with a "
            f"coefficient{classes}. The limit is {MAX_LEVEL_COEFFICIENTS:,} such coefficients. "
            + pooling_advice(n_levels)
        )


def pooling_advice(n_levels: Mapping[str, int]) -> str:
    """For a model that is too large. Empty unless some factor has many levels."""
    if (most := max(n_levels.values(), default=0)) <= _MANY_LEVELS:
        return ""
    return (
        f"{max(n_levels, key=n_levels.__getitem__)!r} has {most:,} levels or more: leave it out, "
        f"or pool its rare levels in a formula, as in C(column, max_levels={_MANY_LEVELS})."
    )


def check_fold_count(n_folds: int, n_numeric: int, n_levels: Sequence[int] = ()) -> None:
    if n_folds <= _USUAL_FOLDS:
        return
    most = MAX_FOLD_CELLS // Cost(n_numeric, n_levels).gram
    if n_folds > most:
        levels = f" and {sum(n_levels):,} levels or more" * bool(n_levels)
        raise OptionError(
            f"cv={n_folds} is too many folds for {n_numeric:,} numeric features{levels}: the limit "
            f"is {max(most, _USUAL_FOLDS)}. Lower `cv`."
        )


def check_not_numbers(name: str, levels: Levels, rows: Ints) -> None:
    """`levels` are in the order met, so that the first odd value is the first in the data."""
    is_text = levels.is_text
    texts, rows = levels.keys.filter(is_text), rows[is_text]
    is_odd = ~pc.match_substring_regex(texts, _NUMBER).to_numpy(zero_copy_only=False)
    by_rows = 2 * rows[is_odd].sum() < rows.sum()
    # A placeholder such as "?" may well fill most rows of a numeric column.
    by_levels = len(texts) >= 10 and 5 * is_odd.sum() < len(texts)
    if by_rows or by_levels:
        texts = texts.to_pylist()
        first = next((text for text in texts if not _parses(text)), None)
        cause = f"its first odd value is {first!r}" if first is not None else f"{texts[0]!r}, ..."
        raise DataError(
            f"Column {name!r} is text that mostly holds numbers ({cause}). Convert it to numbers; "
            "in a CSV file, set the `decimal` mark or the spellings in `nulls`. " + _DECLARE
        )


def check_case(name: str, levels: Sequence[Level], advice: str = _DECLARE) -> None:
    seen: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str) and (twin := seen.setdefault(level.casefold(), level)) != level:
            raise DataError(
                f"Column {name!r} has the levels {twin!r} and {level!r}, which differ only by "
                f"case. Spell them one way. {advice}".strip()
            )


def check_not_an_id(name: str, rows: Ints) -> None:
    if len(rows) > _MANY_LEVELS and 2 * np.count_nonzero(rows == 1) > rows.sum():
        raise DataError(
            f"Column {name!r} looks like an id: it has {len(rows):,} distinct values in "
            f"{rows.sum():,} rows. Leave it out with `features`. {_DECLARE}"
        )


def _parses(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
