"""Files as lazy Dask collections, whose partitions do not depend on the columns selected."""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np

from dlinear.docstrings import documented
from dlinear.errors import DataError
from dlinear.expressions.kinds import Kind, to_float64
from dlinear.runtime.pieces import Piece
from dlinear.sources.frames.lazy import streamed_frame
from dlinear.sources.inputs import open_files
from dlinear.sources.schema import choose_features
from dlinear.sources.source import BATCH_ROWS


def read_parquet(path: Any, columns: Sequence[str] | None = None) -> dd.DataFrame:
    """Read Parquet as a lazy Dask DataFrame, with one schema over all the files.

    Columns are matched by name, and types that differ between files are widened. Unlike those of
    Dask's own reader, the partitions stay the same whichever columns are selected later. After
    only column selections, ``dropna``, splits and resampling, a fit streams from the files.

    Only the footers are read at once, and any columns of ordered categories, to list those.

    Parameters
    ----------
    path : str, path-like, list of them, or source
        A file, folder, glob or fsspec URL. To select rows or to give options, pass a
        `ParquetSource`, `CsvSource` or `DeltaSource`.
    columns : sequence of str, default=None
        The columns to read. None is all.

    Returns
    -------
    dask.dataframe.DataFrame
        Its index is the one that pandas stored, if every file has it and it has one level, and
        otherwise the row number.

    See Also
    --------
    read_arrays : The same data as numeric arrays.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({"year": [2019, 2020, 2021], "miles": [1, 2, 4], "fare": [9, 8, 14]})
    >>> trips.to_parquet("trips.parquet")
    >>> dl.read_parquet("trips.parquet", columns=["miles", "fare"]).compute()
       miles  fare
    0      1     9
    1      2     8
    2      4    14
    """
    return streamed_frame(open_files(path), columns)


@documented(read_parquet)
def read_arrays(
    path: Any, target: str, features: Sequence[str] | None = None
) -> tuple[da.Array, da.Array]:
    """Read Parquet as lazy Dask arrays of features and target, for libraries that need arrays.

    Parameters
    ----------
    target : str
        The column of `y`.
    features : sequence of str, default=None
        The columns of `X`, in order. None is all but the target.

    Returns
    -------
    X : dask.array.Array of shape (n_rows, n_features)
        The features as float64, with NaN for a null.
    y : dask.array.Array of shape (n_rows,)
        The target, in the same way and with the same chunks of rows.

    Raises
    ------
    DataError
        If one of the columns does not hold numbers.

    See Also
    --------
    read_parquet : The same data as a DataFrame, which can hold text.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({"year": [2019, 2020, 2021], "miles": [1, 2, 4], "fare": [9, 8, 14]})
    >>> trips.to_parquet("trips.parquet")
    >>> X, y = dl.read_arrays("trips.parquet", "fare", features=["miles"])
    >>> X.shape, y.compute()
    ((3, 1), array([ 9.,  8., 14.]))
    """
    table = open_files(path)
    table.schema.require([target])
    columns = [*choose_features(table.schema, features, target, None), target]
    for name in columns:
        if table.schema.kind(name) not in (Kind.NUMBER, Kind.EMPTY):
            raise DataError(
                f"Column {name!r} holds {table.schema.kind(name)}, but arrays hold only numbers. "
                "Leave it out with `features`, or use read_parquet."
            )
    chunks = [
        da.from_delayed(
            dask.delayed(_read_matrix)(dask.delayed(piece, traverse=False), columns),
            (np.nan if piece.n_rows is None else piece.n_rows, len(columns)),
            float,
        )
        for piece in chain(*table.partitions(columns, width=table.row_width(columns)))
    ]
    whole = da.concatenate(chunks) if chunks else da.empty((0, len(columns)))
    return whole[:, :-1], whole[:, -1]


def _read_matrix(piece: Piece, columns: Sequence[str]) -> np.ndarray:
    batches = [batch.rows for batch in piece.read(BATCH_ROWS)]
    edges = [0, *accumulate(map(len, batches))]
    matrix = np.empty((edges[-1], len(columns)), order="F")
    for rows, start, stop in zip(batches, edges, edges[1:], strict=False):
        for name, column in zip(columns, matrix[start:stop].T, strict=True):
            column[:] = to_float64(rows.column(name)).to_numpy(zero_copy_only=False)
    return matrix
