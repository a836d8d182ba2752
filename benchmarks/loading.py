"""Reading a whole table for the in-memory peers, with as few copies as Arrow allows.

From a store it is read by Polars.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.stored import polars_query
from benchmarks.workload import Workload


@dataclass(frozen=True)
class Loaded:
    """numeric: column-major float64. categorical: with levels in sorted order."""

    numeric: np.ndarray
    categorical: dict[str, pd.Categorical]
    target: np.ndarray


def load(workload: Workload, files: list[Path] | None = None) -> Loaded:
    """files: some of those on the disk, in place of the whole table."""
    table = workload.table
    rows = _from_store(workload) if workload.store else _from_disk(workload, files or table.files)
    numeric = np.empty((len(rows), len(table.numeric)), order="F")

    def fill(j: int) -> None:
        np.concatenate(rows[table.numeric[j]].chunks, out=numeric[:, j])

    with ThreadPoolExecutor(workload.n_workers) as pool:
        list(pool.map(fill, range(len(table.numeric))))
    coded = {name: rows[name].to_pandas().array for name in table.categorical}
    categorical = {name: c.reorder_categories(sorted(c.categories)) for name, c in coded.items()}
    return Loaded(numeric, categorical, rows[workload.target].to_numpy().astype(float))


def _from_disk(workload: Workload, files: list[Path]) -> pa.Table:
    coded = workload.table.categorical
    return pq.read_table(files, columns=workload.columns, read_dictionary=coded)


def _from_store(workload: Workload) -> pa.Table:
    import polars as pl

    workload.store.behave(**vars(workload.conditions))
    # By default, all columns would share one list of levels.
    coded = {name: pl.Categorical(pl.Categories.random()) for name in workload.table.categorical}
    return polars_query(workload).cast(coded).collect(engine="streaming").to_arrow()


def term_names(workload: Workload, loaded: Loaded) -> list[str]:
    """As in dlinear, the first level is the reference unless there is a penalty."""
    first = 0 if workload.alpha else 1
    indicators = (
        f"{name}[{level}]"
        for name, column in loaded.categorical.items()
        for level in column.categories[first:]
    )
    return [*workload.table.numeric, *indicators]
