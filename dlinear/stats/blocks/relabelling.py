"""Moving a summary from one numbering of levels and classes to another.

Each piece numbers levels as it meets them, so summaries are relabelled before they merge.
"""

from dataclasses import dataclass

import numpy as np

from dlinear.stats.arrays import Ints

ABSENT = -1


@dataclass(frozen=True)
class Relabelling:
    """For each new code, the old code that it had, or `ABSENT`."""

    levels: tuple[Ints, ...]
    classes: Ints


def gather(table: np.ndarray, old_codes: Ints, axis: int = 0) -> np.ndarray:
    """Reorder one axis of a table of sums. Absent codes get zeros."""
    padding = [(0, int(each == axis)) for each in range(table.ndim)]
    return np.pad(table, padding).take(old_codes, axis=axis)


def recode(codes: Ints, old_codes: Ints) -> Ints:
    """The new code of each row."""
    present = np.flatnonzero(old_codes != ABSENT)
    new_codes = np.full(old_codes.max(initial=0) + 1, ABSENT)
    new_codes[old_codes[present]] = present
    return new_codes[codes]
