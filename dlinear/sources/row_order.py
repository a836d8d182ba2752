"""Guards against pairing the rows of X with those of a y that comes in another order."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.core import get_deps

from dlinear.errors import DataError


def misaligned(role: str, cause: str = "do not hold the same rows", beside: str = "X") -> DataError:
    return DataError(
        f"{beside} and {role} {cause}. Keep {role} in the same table as X and pass its column "
        f"name; or, if they do match by position, pass {role} as an array."
    )


def require_same_index(rows: pd.Index, labels: pd.Index, role: str, beside: str = "X") -> None:
    """For whole indexes, which must be equal unless one of them only counts the rows.

    That is a count that starts again for each partition, or pandas' default where the other index
    has none of its labels.
    """
    if len(rows) != len(labels) or rows.equals(labels):
        return
    for index, other in ((rows, labels), (labels, rows)):
        is_default = index.equals(pd.RangeIndex(len(index)))
        if is_default and not other.to_flat_index().isin(index).any():
            return
        if _counts_rows(index) and (index[1:] == 0).any():
            return
    raise misaligned(role, "have different indexes", beside)


@dataclass(frozen=True)
class IndexCheck:
    """For one partition of a Dask DataFrame, and the part of a series that is to go with it.

    Unless its divisions are known, an index that counts the rows may start again at any partition,
    and so it tells something only in the first.
    """

    role: str
    rows_known: bool
    labels_known: bool

    def __call__(self, partition: int, rows: pd.Index, labels: pd.Index) -> None:
        if len(rows) != len(labels):
            raise misaligned(self.role)
        if rows.equals(labels) or rows.dtype.kind != labels.dtype.kind:
            return
        sides = ((rows, self.rows_known), (labels, self.labels_known))
        if all(known or not _counts_rows(index) for index, known in sides):
            raise misaligned(self.role, "have different indexes")
        if partition == 0:
            require_same_index(rows, labels, self.role)


def _counts_rows(index: pd.Index) -> bool:
    if index.dtype.kind != "i" or index.name is not None:
        return False
    return bool(((np.diff(index) == 1) | (index[1:] == 0)).all())


def require_same_shuffles(X: Any, values: Any, role: str) -> None:
    """Two runs of one shuffle give each partition the same rows, but in different orders."""
    if _barriers_in(X) != _barriers_in(values):
        raise _shuffled_apart(role)


def require_shuffled_together(joined: Any, X: Any, series: Mapping[str, Any]) -> None:
    """Even in one graph, Dask's optimiser may give each selection of columns its own shuffle."""
    if n_shuffles := len(_barriers_in(joined)):
        for role, values in series.items():
            if {len(_barriers_in(X)), len(_barriers_in(values))} != {n_shuffles}:
                raise _shuffled_apart(role)


def _shuffled_apart(role: str) -> DataError:
    return DataError(
        f"X or {role} comes from a shuffle or a merge of its own, which returns rows in a new "
        f"order each time. Keep {role} in the same DataFrame as X and pass its column name, or "
        "persist that DataFrame before taking them from it."
    )


def _barriers_in(collection: Any) -> set[Any]:
    """The tasks at which rows are exchanged outside the graph, and so in order of arrival.

    Such a task waits for every partition of one step. The partitions of the next step then all
    have the same inputs, so the graph does not say which rows each gets. A mean that is taken off
    every partition is not one, since each subtraction also has a partition of its own.
    """
    if not dask.is_dask_collection(collection):
        return set()
    if hasattr(collection, "divisions"):
        collection = collection.optimize(fuse=False)
    inputs, followers = get_deps(dict(collection.__dask_graph__()))
    n_tasks = Counter(map(_step, inputs))

    def is_barrier(key: Any) -> bool:
        awaited = Counter(map(_step, inputs[key]))
        alike = Counter((_step(each), frozenset(inputs[each])) for each in followers[key])
        return max(alike.values()) > 1 and any(1 < n == n_tasks[s] for s, n in awaited.items())

    return {k for k in inputs if len(inputs[k]) > 1 and len(followers[k]) > 1 and is_barrier(k)}


def _step(key: Any) -> Any:
    """The key of a partition is its step's, followed by its position."""
    return key[0] if isinstance(key, tuple) else key
