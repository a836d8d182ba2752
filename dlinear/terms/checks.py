"""Guards against columns that would fit without complaint, but not as the user meant them."""

import re
from collections.abc import Sequence

import numpy as np

from dlinear.errors import DataError
from dlinear.sources.levels import Level
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Ints
from dlinear.terms.limits import MAX_CLASSES, MAX_LEVELS

# Also 1,5 and 1 234.50 and $12 and 7%, as spreadsheets save them.
_NUMBER = re.compile(r"[-+\u2212(]?[$€£]? ?(\d[\d,.' \xa0]*|[.,]\d+)([eE][-+]?\d+)? ?[%€)]?")
_MANY_LEVELS = 100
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


def check_not_numbers(name: str, levels: Sequence[Level], rows: Ints) -> None:
    """`levels` are in the order met, so that the first odd value is the first in the data."""
    texts = [(level, n) for level, n in zip(levels, rows, strict=True) if isinstance(level, str)]
    odd = [(text, n) for text, n in texts if not _NUMBER.fullmatch(text)]
    by_rows = 2 * sum(n for _, n in odd) < sum(n for _, n in texts)
    # A placeholder such as "?" may well fill most rows of a numeric column.
    by_levels = len(texts) >= 10 and 5 * len(odd) < len(texts)
    if by_rows or by_levels:
        first = next((text for text, _ in texts if not _parses(text)), None)
        cause = (
            f"its first odd value is {first!r}" if first is not None else f"{texts[0][0]!r}, ..."
        )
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
