"""Moving a summary from one numbering of levels and classes to another.

Each piece numbers levels as it meets them, so summaries are relabelled before they merge.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dlinear.stats.arrays import Ints

ABSENT = -1


@dataclass(frozen=True)
class Relabelling:
    """For each new code, the old code that it had, or `ABSENT`."""

    levels: tuple[Ints, ...]
    classes: Ints


def old_codes_of(new_codes: Ints, n_new: int) -> Ints:
    """From the new code of each old one. An old code whose new one is `n_new` or more is lost."""
    old_codes, kept = np.full(n_new, ABSENT), np.flatnonzero(new_codes < n_new)
    old_codes[new_codes[kept]] = kept
    return old_codes


def gather(table: np.ndarray, old_codes: Ints, axis: int = 0) -> np.ndarray:
    """Reorder one axis of a table of sums. Absent codes get zeros."""
    if not table.shape[axis]:
        shape = *table.shape[:axis], len(old_codes), *table.shape[axis + 1 :]
        return np.zeros(shape, table.dtype)
    gathered = table.take(old_codes, axis=axis)
    gathered.swapaxes(0, axis)[old_codes == ABSENT] = 0
    return gathered


def gather_terms(table: np.ndarray, n_levels: Sequence[int], change: Relabelling) -> np.ndarray:
    """As `gather`, for a table with a row for each dense column and then for each old level."""
    dense, *by_level, _ = np.split(table, len(table) - sum(n_levels) + np.cumsum([0, *n_levels]))
    return np.concatenate([dense, *map(gather, by_level, change.levels)])


def recode(codes: np.ndarray, old_codes: Ints) -> np.ndarray:
    """The new code of each row."""
    present = np.flatnonzero(old_codes != ABSENT)
    new_codes = np.full(old_codes.max(initial=0) + 1, ABSENT, codes.dtype)
    new_codes[old_codes[present]] = present
    return new_codes[codes]
