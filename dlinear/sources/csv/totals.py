"""Finding a row of totals, which would otherwise be fitted as an extreme observation."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.stats.arrays import Floats

_LABEL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|sum|average|mean)\b|\btotals?\s*:?\s*$"
# With such a label in the last row, one column that adds up is enough. The label alone is not,
# since a firm may be called Total.
_PLAIN_LABEL = re.compile(r"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)
# Without a label, this many columns must each add up, from this many values, to rule out chance.
_MIN_COLUMNS, _MIN_VALUES, _MANY_VALUES = 2, 4, 10
_MAX_SUMMARY_ROWS = 2
# A spreadsheet adds up its exact values and saves them rounded, so a sum may be a bit off.
_EXACT, _ROUNDED = 1e-6, 5e-3
# In a doubling series 1, 2, 4, ..., the last value is nearly the sum of the others too. Such a
# series is recognised by the squares of the others, which add up to a third of the last one's.
_DOUBLING_SQUARES, _DOUBLING_TOLERANCE = 1 / 3, 0.05


class TotalsCheck:
    """Sums the columns batch by batch, and then checks whether some row holds those sums.

    The rows checked are the first that has a label such as Total, the last row, and for each column
    the row with its largest value. `names` are the columns to look at.
    """

    def __init__(self, schema: pa.Schema, names: Collection[str]) -> None:
        wanted = set(names)
        types = {index: each.type for index, each in enumerate(schema) if each.name in wanted}
        self._numeric = [i for i, dtype in types.items() if dtype in (pa.int64(), pa.float64())]
        self._n_labels = {i: 0 for i, dtype in types.items() if dtype == pa.string()}
        self._sums, self._sizes, self._squares, self._counts = np.zeros((4, len(self._numeric)))
        # For each column, the largest size so far, and the number and values of its row.
        self._peaks = np.zeros(len(self._numeric))
        self._largest: dict[int, tuple[int, Floats]] = {}
        self._n_rows = 0
        # The labelled row's number, its column, the row itself and the sums of the rows above it.
        self._labelled: tuple[int, int, pa.RecordBatch, Floats] | None = None

    def add(self, rows: pa.RecordBatch) -> None:
        values = self._values(rows)
        for index in self._n_labels:
            coded = rows[index].dictionary_encode()  # the pattern is slow
            is_label = pc.match_substring_regex(coded.dictionary, _LABEL).take(coded.indices)
            self._n_labels[index] += is_label.true_count
            if is_label.true_count and self._labelled is None:
                at = pc.index(is_label, True).as_py()
                above = self._sums + values[:, :at].sum(axis=1)
                self._labelled = self._n_rows + at, index, rows[at : at + 1], above
        sizes = np.abs(values)
        places, copies = sizes.argmax(axis=1), dict[int, Floats]()
        for column in np.flatnonzero(sizes.max(axis=1) > self._peaks).tolist():
            at = int(places[column])
            self._peaks[column] = sizes[column, at]
            self._largest[column] = self._n_rows + at, copies.setdefault(at, values[:, at].copy())
        self._sums += values.sum(axis=1)
        self._sizes += sizes.sum(axis=1)
        self._squares += np.einsum("ij,ij->i", values, values)
        self._counts += np.count_nonzero(values, axis=1)
        self._n_rows += len(rows)
        self._last = rows[-1:]

    def check(self) -> None:
        if not self._n_rows:
            return
        if self._labelled:
            self._check_labelled(*self._labelled)
        last = self._values(self._last)[:, 0]
        is_sum = _equal(last, self._sums - last, _ROUNDED) & (self._counts >= _MIN_VALUES)
        for index, count in self._n_labels.items():
            label = self._last[index][0].as_py() or ""
            if count == 1 and _PLAIN_LABEL.fullmatch(label) and is_sum.any():
                raise _refusal(f"the last row, {label!r},")
        if self._holds_sums(last, is_last=True):
            raise _refusal("the last row")
        for at, values in dict(self._largest.values()).items():
            if self._holds_sums(values, is_last=False):
                raise _refusal(f"row {at + 1}")

    def _holds_sums(self, values: Floats, is_last: bool) -> bool:
        needed = max(_MIN_COLUMNS, np.count_nonzero(values) / 2)
        squares = values**2
        excess = np.abs(self._squares - (1 + _DOUBLING_SQUARES) * squares)
        is_doubling = (excess < _DOUBLING_TOLERANCE * squares) & (self._counts >= _MANY_VALUES)
        # Among many rows, a value that is half of its column's sum is no accident, even if rounded.
        is_near = _equal(values, self._sums - values, _ROUNDED) & (self._counts >= _MANY_VALUES)
        if is_near.any() and is_doubling[is_near].all():
            return False
        if is_near.sum() >= needed and (is_near & (3 * np.abs(values) > self._sizes)).any():
            return True
        # A text column may hold a label in another language, so fewer values are then enough.
        is_long = self._counts >= _MIN_VALUES + (not self._n_labels)
        is_long &= is_last | (self._counts >= _MANY_VALUES)
        return bool((_equal(values, self._sums / 2, _EXACT) & is_long).sum() >= needed)

    def _check_labelled(self, at: int, index: int, row: pa.RecordBatch, above: Floats) -> None:
        label, values = row[index][0].as_py(), self._values(row)[:, 0]
        # A label that many rows have is a level, as in Male, Female, Total.
        is_subtotal = label.strip().lower().startswith("sub")
        if self._n_labels[index] > _MAX_SUMMARY_ROWS and not is_subtotal:
            return
        others = above if at else self._sums - values
        is_mean = label.strip().lower() in ("average", "mean")
        is_summary = _equal(values, others / max(at, 1) if is_mean else others, _ROUNDED)
        if is_mean:
            is_summary &= at == self._n_rows - 1 and is_summary.sum() >= _MIN_COLUMNS
        if at != 1 and is_summary.any() and 2 * is_summary.sum() >= np.count_nonzero(values):
            raise _refusal(f"row {at + 1}, {label!r},")

    def _values(self, rows: pa.RecordBatch) -> Floats:
        """(numeric columns, rows), with zero for what is null or too large to add up."""
        columns = [rows[index].to_numpy(zero_copy_only=False) for index in self._numeric]
        values = np.array(columns, float).reshape(len(columns), len(rows))
        values[~(np.abs(values) < 1e150)] = 0
        return values


def _equal(values: Floats, expected: Floats, tolerance: float) -> np.ndarray:
    return np.isclose(values, expected, rtol=tolerance, atol=0) & (values != 0)


def _refusal(row: str) -> DataError:
    return DataError(
        f"{row} looks like a totals row. Remove it, or if it is data, pass keep_totals=True."
    )
