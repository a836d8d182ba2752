"""The formula that is measured on the flights, and its fitted values by plain least squares."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

# y is arr_delay.
FORMULA = "y ~ bs(air_time, df=6) + log(distance) * origin + C(hour) + carrier"
COLUMNS = ["y", "air_time", "distance", "origin", "hour", "carrier"]
_CHECKED_ROWS, _BLOCK_ROWS = 1_000, 200_000


def checked_rows(files: list[Path]) -> pd.DataFrame:
    """Contestants name and order their terms differently, so predictions are compared instead."""
    return next(pq.ParquetFile(files[0]).iter_batches(_CHECKED_ROWS, columns=COLUMNS)).to_pandas()


def prediction_error(files: list[Path], predictions: list[float]) -> float:
    """The largest error in a prediction, over the largest prediction."""
    from scipy.interpolate import BSpline

    rows = pq.read_table(files, columns=COLUMNS).to_pandas()
    knots = np.pad(np.quantile(rows.air_time, [0, 0.25, 0.5, 0.75, 1]), 3, mode="edge")
    rows = rows.astype(dict.fromkeys(["origin", "hour", "carrier"], "category"))

    def design(part: pd.DataFrame) -> np.ndarray:
        spline = BSpline.design_matrix(part.air_time, knots, 3).toarray()
        slopes = pd.get_dummies(part.origin).mul(np.log(part.distance), axis=0)
        levels = pd.get_dummies(part[["origin", "hour", "carrier"]], drop_first=True)
        return np.hstack([spline, slopes, levels, part[["y"]]], dtype=float)

    blocks = (
        design(rows[start : start + _BLOCK_ROWS]) for start in range(0, len(rows), _BLOCK_ROWS)
    )
    gram = sum(block.T @ block for block in blocks)
    exact = design(rows[: len(predictions)])[:, :-1] @ np.linalg.solve(
        gram[:-1, :-1], gram[:-1, -1]
    )
    return float(np.abs(predictions - exact).max() / np.abs(exact).max())
