"""Stratified splitting and resampling of Dask DataFrames.

Each counts the strata once, when it is called. The result is lazy: a partition then chooses its
own rows, from their ranks in their strata, with no shuffle.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil
from numbers import Integral
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from dlinear.errors import DataError, OptionError
from dlinear.runtime.allocator import reusing_memory
from dlinear.runtime.execution import gather_pieces
from dlinear.sampling.strata import (
    BATCH_ROWS,
    Census,
    Population,
    Share,
    Stratifier,
    check_test_size,
    held_out_by_key,
    take_census,
)
from dlinear.sources.collections import read_parquet
from dlinear.sources.frames import DaskTable, empty_like, pinned_partitions, read_frame, select
from dlinear.stats.arrays import Bools, Ints
from dlinear.stats.draws import resampled_sizes

Columns = str | Sequence[str] | None

# Oversampling cuts up a partition that would outgrow the largest one by more than this.
_GROWTH = 2
_SMALL_PARTITION = 1000


def stratified_split(
    frame: dd.DataFrame,
    target: str,
    *,
    test_size: float = 0.2,
    by: Columns = None,
    key: Columns = None,
    random_state: int = 0,
) -> tuple[dd.DataFrame, dd.DataFrame]:
    """Lazy `(train, test)`, with `test_size` of each class in the test set, to the nearest row.

    `by` names further strata. With `key`, all rows of one key fall on one side, whatever the order
    or partitioning of the rows, and the shares hold only on average.
    """
    check_test_size(test_size)
    _check_seed(random_state)
    if key is not None and by is not None:
        raise OptionError("A split by `key` ignores strata, so `by` cannot be honoured. Give one.")
    counted = _Counted(frame, target, by)
    if key is None:
        held_out = counted.copies(counted.population.test_shares(test_size, random_state))
    else:
        counted.table.schema.require(_names(key))
        choose = dask.delayed(partial(_held_out, _names(key), test_size, random_state))
        held_out = list(map(choose, counted.partitions))
    train, test = (
        counted.frame_of(
            [
                dask.delayed(_side)(*each, side)
                for each in zip(counted.partitions, held_out, strict=True)
            ]
        )
        for side in (False, True)
    )
    return train, test


def undersample(
    frame: dd.DataFrame,
    target: str,
    *,
    ratio: float = 1.0,
    by: Columns = None,
    random_state: int = 0,
) -> dd.DataFrame:
    """Drop rows at random, until the smallest class is `ratio` times the size of the largest.

    `by` names further strata, which keep their shares of each class.
    """
    return _resample("undersample", frame, target, ratio, by, random_state)


def oversample(
    frame: dd.DataFrame,
    target: str,
    *,
    ratio: float = 1.0,
    by: Columns = None,
    random_state: int = 0,
) -> dd.DataFrame:
    """Repeat rows, until the smallest class is `ratio` times the size of the largest.

    Every row stays, and the rows of a stratum differ by at most one copy. `by` names further
    strata, which keep their shares of each class.
    """
    return _resample("oversample", frame, target, ratio, by, random_state)


def _resample(method: str, frame: Any, target: str, ratio: float, by: Columns, seed: int) -> Any:
    _check_seed(seed)
    if not 0 < ratio <= 1:
        raise OptionError(f"ratio is minority over majority: above 0 and at most 1, not {ratio}.")
    counted = _Counted(frame, target, by)
    if len(classes := counted.population.classes) < 2:
        raise DataError(f"{target!r} has only one class, {classes[0]!r}. Give at least two.")
    # The complement keeps this draw apart from that of a split with the same seed.
    shares = counted.population.shares(partial(resampled_sizes, method=method, ratio=ratio), ~seed)
    rates = shares[0].plan.totals / shares[0].plan.sizes
    most = max(_GROWTH * max(sum(census.rows) for census in counted.censuses), _SMALL_PARTITION)
    parts = []
    for partition, census, share, copies in zip(
        counted.partitions, counted.censuses, shares, counted.copies(shares), strict=True
    ):
        n_slices = max(ceil(rates[share.numbers] @ census.rows / most), 1)
        parts += [dask.delayed(_repeat)(partition, copies, i, n_slices) for i in range(n_slices)]
    return counted.frame_of(parts)


class _Counted:
    """A frame's pinned partitions, and the strata in each."""

    def __init__(self, frame: Any, target: str, by: Columns) -> None:
        if isinstance(frame, pd.DataFrame):
            frame = dd.from_pandas(frame, npartitions=1, sort=False)
        self.table = DaskTable(frame if isinstance(frame, dd.DataFrame) else read_parquet(frame))
        self._columns = list(dict.fromkeys([str(target), *_names(by)]))
        self.table.schema.require(self._columns)
        count = partial(take_census, self._columns)
        self.censuses = gather_pieces(self.table.pieces(self._columns), count, "Counting strata")
        self.population = Population(self._columns, self.censuses)
        self.population.require_labels(f"Drop them first, with dropna(subset=[{target!r}]).")
        self.partitions = pinned_partitions(self.table.frame)
        if len(self.partitions) != len(self.censuses):
            raise _unstable()

    def copies(self, shares: Sequence[Share]) -> list[Any]:
        return [
            dask.delayed(partial(_copies, self._columns, census, share))(partition)
            for partition, census, share in zip(self.partitions, self.censuses, shares, strict=True)
        ]

    def frame_of(self, parts: Sequence[Any]) -> dd.DataFrame:
        frame = self.table.frame
        same_edges = frame.known_divisions and len(parts) == frame.npartitions
        divisions = frame.divisions if same_edges else None
        return dd.from_delayed(parts, empty_like(frame), divisions, verify_meta=False)


@reusing_memory()
def _copies(columns: Sequence[str], census: Census, share: Share, partition: pd.DataFrame) -> Ints:
    stratifier = Stratifier(columns)
    batches = read_frame("", BATCH_ROWS, select(partition, columns))
    numbered = [stratifier.number(batch.rows) for batch in batches if len(batch.rows)]
    if stratifier.census != census:
        raise _unstable()
    return np.concatenate([np.zeros(0, np.int64), *(share.copies(*each) for each in numbered)])


def _held_out(key: Sequence[str], test_size: float, seed: int, partition: pd.DataFrame) -> Bools:
    batches = read_frame("", BATCH_ROWS, select(partition, key))
    chosen = (held_out_by_key(batch.rows, key, test_size, seed) for batch in batches)
    return np.concatenate([np.zeros(0, bool), *chosen])


def _side(partition: pd.DataFrame, held_out: np.ndarray, side: bool) -> pd.DataFrame:
    return partition.take(np.flatnonzero(held_out == side))


def _repeat(partition: pd.DataFrame, copies: Ints, index: int, n_slices: int) -> pd.DataFrame:
    total = int(copies.sum())
    places = np.arange(total * index // n_slices, total * (index + 1) // n_slices)
    return partition.take(np.searchsorted(np.cumsum(copies), places, side="right"))


def _check_seed(seed: int) -> None:
    if not isinstance(seed, Integral):
        raise OptionError(f"random_state must be an integer, not {seed!r}.")


def _names(columns: Columns) -> list[str]:
    return [columns] if isinstance(columns, str) else list(map(str, columns or ()))


def _unstable() -> DataError:
    return DataError(
        "The DataFrame's rows differ from one compute to the next, as they do after a shuffle, a "
        "merge or an unseeded sample, so a draw would not be repeatable. Persist it or write it "
        "to Parquet first, or split with `key`."
    )
