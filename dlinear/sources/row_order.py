"""Guards against pairing the rows of X with those of a y that comes in another order."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlinear.errors import DataError
from dlinear.runtime.dask_internals import shuffle_barriers


def misaligned(role: str, cause: str = "do not hold the same rows", beside: str = "X") -> DataError:
    return DataError(
        f"{beside} and {role} {cause}. Keep {role} in the same table as X and pass its column "
        f"name; or, if they do match by position, pass {role} as an array."
    )


def require_same_index(rows: pd.Index, labels: pd.Index, role: str, beside: str = "X") -> None:
    """Two whole indexes must be equal, unless one of them only numbers the rows.

    An index only numbers the rows if it starts again from 0 for each partition, or if it is pandas'
    default index and the other one has none of its labels.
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


def require_same_shuffles(X: object, values: object, role: str) -> None:
    """Two runs of one shuffle give each partition the same rows, but in different orders."""
    if shuffle_barriers(X) != shuffle_barriers(values):
        raise _shuffled_apart(role)


def require_shuffled_together(joined: object, X: object, series: Mapping[str, object]) -> None:
    """Even in one graph, Dask's optimiser may give each selection of columns its own shuffle."""
    if n_shuffles := len(shuffle_barriers(joined)):
        for role, values in series.items():
            if {len(shuffle_barriers(X)), len(shuffle_barriers(values))} != {n_shuffles}:
                raise _shuffled_apart(role)


def _shuffled_apart(role: str) -> DataError:
    return DataError(
        f"X or {role} comes from a shuffle or a merge of its own, which returns rows in a new "
        f"order each time. Keep {role} in the same DataFrame as X and pass its column name, or "
        "persist that DataFrame before taking them from it."
    )
