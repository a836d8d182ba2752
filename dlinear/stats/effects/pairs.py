"""The weight of each pair of levels that two effects have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dlinear.stats.arrays import Codes, Floats, Ints, floats
from dlinear.stats.effects.keys import kernels


@dataclass(frozen=True)
class Pairs:
    """A table in compressed sparse rows. No row is empty, and its entries are in no order.

    Only what `summed` gives is sure to have 32-bit columns and float weights.
    """

    starts: Ints
    columns: Codes
    weights: Floats
    n_columns: int

    @classmethod
    def of(cls, rows: Codes, columns: Codes, weights: Floats, shape: tuple[int, int]) -> Self:
        table = cls._with_room(np.bincount(rows, minlength=shape[0]), shape[1])
        cursors = table.starts.copy()
        kernels().place_entries(rows, columns, weights, cursors, table.columns, table.weights)
        return table._pooled().narrowed()

    @classmethod
    def summed(
        cls,
        tables: Sequence[Self],
        rows: Sequence[Codes],
        columns: Sequence[Codes],
        shape: tuple[int, int],
    ) -> Self:
        """`rows` and `columns` have, for each table, the new number of each of its own."""
        lengths = np.zeros(shape[0], np.int64)
        for table, places in zip(tables, rows, strict=True):
            lengths[places] += np.diff(table.starts)
        total = cls._with_room(lengths, shape[1])
        out = total.starts.copy(), total.columns, total.weights
        for table, *numbers in zip(tables, rows, columns, strict=True):
            entries = table.columns.astype(np.int32, copy=False), floats(table.weights)
            kernels().place_rows(table.starts, *entries, *numbers, *out)
        return total._pooled()

    def narrowed(self) -> Self:
        """In less memory, with no loss. Weights are mostly small counts of rows."""
        weights: np.ndarray = self.weights
        if weights.max(initial=0) < 256 and (weights == (counts := weights.astype(np.uint8))).all():
            weights = counts
        columns = self.columns.astype(np.min_scalar_type(self.n_columns))
        return replace(self, columns=columns, weights=weights)

    @cached_property
    def components(self) -> tuple[Codes, Codes]:
        """For each row and each column, a label that it shares with all it is connected to."""
        roots = np.arange(self.n_columns, dtype=np.int32)
        kernels().join_columns(self.starts, self.columns, roots)
        return roots[self.columns[self.starts[:-1]]], roots

    @property
    def n_components(self) -> int:
        return int(np.count_nonzero(self.components[1] == np.arange(self.n_columns)))

    @classmethod
    def _with_room(cls, lengths: Ints, n_columns: int) -> Self:
        starts = np.append(0, np.cumsum(lengths))
        return cls(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1]), n_columns)

    def _pooled(self) -> Self:
        kernels().pool_entries(self.starts, self.columns, self.weights, self.n_columns)
        for entries in (self.columns, self.weights):
            entries.resize(self.starts[-1], refcheck=False)
        return self
