"""One table in several forms: with its numbers as flat columns, as vectors, and as Spark's."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import dlinear as dl

ESTIMATORS = {
    "y": dl.LinearRegression,
    "label": dl.LogisticRegression,
    "grade": dl.LogisticRegression,
    "count": dl.GLM,
}


def drawn(n_rows=2000, size=6, share=1.0, seed=0):
    """A matrix of which this share is not zero, and a frame of other columns and of targets."""
    random = np.random.default_rng(seed)
    values = random.normal(0.5, 1, (n_rows, size)).astype("f2").astype(float)
    matrix = values * (random.random((n_rows, size)) < share)
    x, g = random.standard_normal(n_rows), random.integers(3, size=n_rows)
    signal = matrix @ np.random.default_rng(0).normal(0, 0.4, size) + 0.3 * x + 0.2 * g - 0.5
    others = {
        "x": x,
        "g": np.array(["a", "b", "c"])[g],
        "w": random.integers(1, 4, n_rows),
        "y": signal + random.standard_normal(n_rows),
        "label": (random.random(n_rows) < expit(signal)).astype(int),
        "grade": np.digitize(signal + random.logistic(size=n_rows), [-1, 0.5]),
        "count": random.poisson(np.exp(signal / 2)),
    }
    return matrix, pd.DataFrame(others)


def flat(matrix, others):
    """With the columns v0, v1, ..., and the sum of those as a formula writes it."""
    columns = {f"v{j}": column for j, column in enumerate(matrix.T)}
    return others.assign(**columns), " + ".join(columns)


def with_column(others, name, values):
    return pa.Table.from_pandas(others).append_column(name, values)


def spark_vectors(matrix):
    """As `VectorAssembler` writes them: a row is dense unless most of it is zero."""
    rows = [
        {"type": 1, "values": row.tolist()}
        if np.count_nonzero(row) > len(row) / 4
        else {"type": 0, "size": len(row), "indices": row.nonzero()[0], "values": row[row != 0]}
        for row in matrix
    ]
    fields = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
    return pa.array(rows, pa.struct(fields | {"values": pa.list_(pa.float64())}))


def written(table, folder, n_files=3):
    """Without Arrow's own schema, as other writers leave it."""
    folder.mkdir()
    step = -(-len(table) // n_files)
    for k in range(n_files):
        part = table.slice(k * step, step)
        pq.write_table(part, folder / f"{k}.parquet", row_group_size=300, store_schema=False)
    return folder


def fitted(target, terms, rows, sample_weight=None, **options):
    estimator = ESTIMATORS[target](formula=f"{target} ~ {terms}", **options)
    return estimator.fit(rows, sample_weight=sample_weight)
