"""Guards against pairing the rows of X with those of a y that comes in another order."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd

from dlinear.errors import DataError

# The tasks of Dask's disk and peer-to-peer shuffles, which hand rows over in order of arrival.
_SHUFFLES = ("diskshuffle", "zpartd", "shuffle-barrier", "shuffle-transfer", "hash-join")


def misaligned(role: str, cause: str = "do not hold the same rows") -> DataError:
    return DataError(
        f"X and {role} {cause}. Keep {role} in the same table as X and pass its column name; or, "
        f"if they do match by position, pass {role} as an array."
    )


def require_same_shuffles(X: Any, values: Any, role: str) -> None:
    """Two runs of one shuffle give each partition the same rows, but in different orders."""
    if _shuffles_in(X) != _shuffles_in(values):
        raise _shuffled_apart(role)


def require_shuffled_together(joined: Any, X: Any, series: Mapping[str, Any]) -> None:
    """Even in one graph, Dask's optimiser may give each selection of columns its own shuffle."""
    if n_tasks := len(_shuffles_in(joined)):
        for role, values in series.items():
            if {len(_shuffles_in(X)), len(_shuffles_in(values))} != {n_tasks}:
                raise _shuffled_apart(role)


def _shuffled_apart(role: str) -> DataError:
    return DataError(
        f"X or {role} comes from a shuffle or a merge of its own, which returns rows in a new "
        f"order each time. Keep {role} in the same DataFrame as X and pass its column name, or "
        "persist that DataFrame before taking them from it."
    )


def require_not_permuted(rows: pd.Index, labels: pd.Index, role: str) -> None:
    """For whole indexes. An unrelated one says nothing; the same labels in another order do."""
    if len(rows) == len(labels) and not rows.equals(labels) and rows.isin(labels).all():
        raise misaligned(role, "have the same index in different orders")


@dataclass(frozen=True)
class IndexCheck:
    """For one partition of a Dask DataFrame, and the part of a series that is to go with it.

    Unless its divisions are known, an index that merely counts the rows says nothing.
    """

    role: str
    rows_known: bool
    labels_known: bool

    def __call__(self, rows: pd.Index, labels: pd.Index) -> None:
        if len(rows) != len(labels):
            raise misaligned(self.role)
        if rows.equals(labels) or rows.dtype.kind != labels.dtype.kind:
            return
        sides = ((rows, self.rows_known), (labels, self.labels_known))
        if all(known or not _counts_rows(index) for index, known in sides):
            raise misaligned(self.role, "have different indexes")


def _counts_rows(index: pd.Index) -> bool:
    if index.dtype.kind != "i" or index.name is not None:
        return False
    return bool(((np.diff(index) == 1) | (index[1:] == 0)).all())


def _shuffles_in(collection: Any) -> set[Any]:
    if not dask.is_dask_collection(collection):
        return set()
    if hasattr(collection, "divisions"):
        collection = collection.optimize(fuse=False)
    names = {key[0] if isinstance(key, tuple) else key for key in collection.__dask_graph__()}
    return {name for name in names if any(kind in str(name) for kind in _SHUFFLES)}
