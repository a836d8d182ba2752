"""Small tables whose fits are known by hand, and ways to store them."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

# Fits, intercept first: A is 7, 2, -3. L is 0.9, 1.4. B is -ln 3, ln 9. C is -ln 9, ln 6.
A = pd.DataFrame({"x1": [0, 1, 0, 1, 2], "x2": [0, 0, 1, 1, 1], "y": [7, 9, 4, 6, 8]}, dtype=float)
L = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 2, 6]}, dtype=float)
B = pd.DataFrame({"x": [0.0] * 4 + [1.0] * 4, "y": [1, 0, 0, 0, 1, 1, 1, 0]})
C = pd.DataFrame({"x": [0.0] * 20 + [1.0] * 20, "y": [1] * 2 + [0] * 18 + [1] * 8 + [0] * 12})
A_FIT = [7, 2, -3]
B_FIT = [-np.log(3), np.log(9)]

FEATURES = ["a", "b", "c", "g"]
FORMULA = "a + b + c + g"


def mixed(n_rows, seed=0, log_odds=-1.0):
    """Correlated, unscaled numbers and a category, with a weight and three kinds of target."""
    random = np.random.default_rng(seed)
    z = random.standard_normal((3, n_rows))
    z[1] += 0.8 * z[0]
    level = random.integers(0, 4, n_rows)
    signal = 0.7 * z[0] - 0.4 * z[1] + np.array([0, 0.5, -0.3, 0.1])[level]
    utilities = np.column_stack([0 * signal, signal, 0.5 * z[2] - 0.5])
    return pd.DataFrame(
        {
            "a": 1000 + 50 * z[0],
            "b": 0.01 * z[1],
            "c": z[2] - 3,
            "g": np.array(["p", "q", "r", "s"])[level],
            "w": random.integers(1, 4, n_rows).astype(float),
            "y": 5 + signal + random.standard_normal(n_rows) * (1 + np.abs(z[0])),
            "label": (random.random(n_rows) < expit(log_odds + signal)).astype(int),
            "kind": (utilities + random.gumbel(size=utilities.shape)).argmax(axis=1),
        }
    )


def one_hot(frame):
    """The numeric features, then an indicator for every level."""
    return pd.get_dummies(frame[FEATURES], dtype=float)


def estimates(model):
    return np.append(model.intercept_, model.coef_)


def write(folder, *parts, **options):
    """Each part, a DataFrame, an Arrow table or a dict of columns, as one file."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, part in enumerate(parts):
        if isinstance(part, pd.DataFrame):
            part = pa.Table.from_pandas(part, preserve_index=False)
        pq.write_table(pa.table(part), folder / f"part-{index}.parquet", **options)
    return folder


def cut(frame, edges):
    bounds = [0, *edges, len(frame)]
    return [frame.iloc[start:stop] for start, stop in pairwise(bounds)]


def partitioned(frame, edges):
    """A Dask DataFrame that is cut at these rows, with unknown divisions."""
    return dd.from_map(lambda part: part, cut(frame, edges), meta=frame.iloc[:0])
