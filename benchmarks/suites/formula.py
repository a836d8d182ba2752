"""A formula on the flights, checked by plain least squares."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from benchmarks.contestants import Outcome, Stopwatch
from benchmarks.tables import Shelf
from benchmarks.targets import lead, worker_peak
from benchmarks.workload import Workload

_TERMS = "~ bs(air_time, df=6) + log(distance) * origin + C(hour) + carrier"
_COLUMNS = ["y", "air_time", "distance", "origin", "hour", "carrier"]
_CHECKED_ROWS, _BLOCK_ROWS = 1_000, 200_000


def workloads(shelf: Shelf) -> Iterator[Workload]:
    yield Workload(
        "formula-linear",
        "Flights, a formula with a spline and an interaction",
        shelf["flights"],
        "linear",
        ("dlinear", "glum"),
        targets=(lead(3), worker_peak(550)),
        runs={"dlinear": _with_dlinear, "glum": _with_glum},
        error=_error,
    )


def _with_dlinear(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    import dlinear as dl

    model = dl.LinearRegression(formula=_TERMS).fit(workload.table.folder, workload.target)
    stopwatch.stop()
    predictions = model.predict(_checked_rows(workload))
    return Outcome(n_passes=model.n_passes_, answer=predictions.tolist())


def _with_glum(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    from glum import GeneralizedLinearRegressor

    text = ["origin", "carrier"]
    rows = pq.read_table(workload.table.files, columns=_COLUMNS, read_dictionary=text).to_pandas()
    model = GeneralizedLinearRegressor(
        formula=f"{workload.target} {_TERMS}", alpha=0, drop_first=True, gradient_tol=1e-6
    ).fit(rows)
    stopwatch.stop()
    predictions = model.predict(_checked_rows(workload).astype(rows.dtypes))
    return Outcome(n_passes=int(model.n_iter_), answer=predictions.tolist())


def _checked_rows(workload: Workload) -> pd.DataFrame:
    """Contestants name and order their terms differently, so predictions are compared instead."""
    first = pq.ParquetFile(workload.table.files[0])
    return next(first.iter_batches(_CHECKED_ROWS, columns=_COLUMNS)).to_pandas()


def _error(workload: Workload, predictions: list[float]) -> float:
    """The largest error in a prediction, over the largest prediction."""
    from scipy.interpolate import BSpline

    rows = pq.read_table(workload.table.files, columns=_COLUMNS).to_pandas()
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
