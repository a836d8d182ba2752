"""Finding a row of totals, which would pass for an extreme observation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError

_LABEL = r"(?i)^\s*((grand|sub)[- ]?)?(totals?|sum|average|mean|overall)\s*:?\s*$"
# Without a label, so many columns must each add up, from so many values, to rule out chance.
_MIN_COLUMNS, _MIN_VALUES = 2, 5
# A spreadsheet adds up its exact values, and saves them rounded.
_TOLERANCE = 1e-6


class Totals:
    """Sums the columns as the batches go by, to compare the first and the last row with them."""

    def __init__(self, schema: pa.Schema) -> None:
        types = dict(enumerate(schema.types))
        self._numeric = [i for i, dtype in types.items() if dtype in (pa.int64(), pa.float64())]
        self._sums = np.zeros(len(self._numeric))
        self._counts = np.zeros(len(self._numeric))
        self._labels = {i: 0 for i, dtype in types.items() if dtype == pa.string()}
        self._ends: dict[str, pa.RecordBatch] = {}

    def add(self, rows: pa.RecordBatch) -> None:
        self._ends = {"first": rows[:1], **self._ends, "last": rows[-1:]}
        for place, index in enumerate(self._numeric):
            values = np.nan_to_num(rows[index].to_numpy(zero_copy_only=False), posinf=0, neginf=0)
            with np.errstate(over="ignore", invalid="ignore"):
                self._sums[place] += values.sum(dtype=float)
            self._counts[place] += np.count_nonzero(values)
        for index in self._labels:
            self._labels[index] += pc.match_substring_regex(rows[index], _LABEL).true_count

    def check(self) -> None:
        for place, row in self._ends.items():
            values = np.array([row[index][0].as_py() for index in self._numeric], float)
            is_sum = np.isclose(self._sums / 2, values, rtol=_TOLERANCE, atol=0) & (values != 0)
            labels = [
                row[index][0].as_py()
                for index, count in self._labels.items()
                if count == 1 == pc.match_substring_regex(row[index], _LABEL).true_count
                and (is_sum.any() or (place, index) == ("last", 0))
            ]
            n_sums = np.count_nonzero(is_sum & (self._counts >= _MIN_VALUES))
            is_unlabelled = n_sums >= max(_MIN_COLUMNS, np.count_nonzero(~np.isnan(values)) / 2)
            if labels or is_unlabelled:
                label = f", {labels[0]!r}," if labels else ""
                raise DataError(f"the {place} row{label} looks like a totals row. Remove it.")
