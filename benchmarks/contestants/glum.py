"""glum, with the table in memory."""

from contextlib import nullcontext

import pandas as pd
import pyarrow.parquet as pq
from glum import GeneralizedLinearRegressor

from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.formula import COLUMNS, FORMULA, checked_rows
from benchmarks.loading import load, term_names
from benchmarks.workloads import Workload

SETTINGS = (
    "in memory, with no limit, on every core; its own choice of solver, with native categoricals "
    "and gradient_tol=1e-6; no standard errors"
)

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    if workload.task == "formula":
        return _fit_formula(workload)
    loaded = load(workload)
    X = loaded.numeric
    if loaded.categorical:
        X = pd.DataFrame(X, columns=workload.table.numeric).assign(**loaded.categorical)
    model = GeneralizedLinearRegressor(
        family="normal" if workload.family == "linear" else "binomial",
        alpha=0,
        drop_first=True,
        scale_predictors=True,
        gradient_tol=1e-6,
    ).fit(X, loaded.target)
    coefficients = named(term_names(workload, loaded), model.intercept_, model.coef_)
    return Outcome(coefficients, int(model.n_iter_))


def _fit_formula(workload: Workload) -> Outcome:
    files, text = workload.table.files, ["origin", "carrier"]
    rows = pq.read_table(files, columns=COLUMNS, read_dictionary=text).to_pandas()
    model = GeneralizedLinearRegressor(
        formula=FORMULA, alpha=0, drop_first=True, gradient_tol=1e-6
    ).fit(rows)
    predictions = model.predict(checked_rows(files).astype(rows.dtypes))
    return Outcome(n_passes=int(model.n_iter_), predictions=predictions.tolist())
