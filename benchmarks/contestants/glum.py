"""glum, with the table in memory."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor

from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.loading import Loaded, load, term_names
from benchmarks.workload import Workload

SETTINGS = (
    "in memory, with no limit, on every core; its own choice of solver, with native categoricals "
    "and gradient_tol=1e-6; no standard errors"
)

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    loaded = load(workload)
    model = estimator(workload).fit(features(workload, loaded), loaded.target)
    stopwatch.stop()
    coefficients = named(term_names(workload, loaded), model.intercept_, model.coef_)
    return Outcome(coefficients, int(model.n_iter_))


def estimator(workload: Workload) -> GeneralizedLinearRegressor:
    return GeneralizedLinearRegressor(
        family={"linear": "normal", "logistic": "binomial"}.get(workload.family, workload.family),
        alpha=0,
        drop_first=True,
        scale_predictors=True,
        gradient_tol=1e-6,
    )


def features(workload: Workload, loaded: Loaded) -> np.ndarray | pd.DataFrame:
    if not loaded.categorical:
        return loaded.numeric
    return pd.DataFrame(loaded.numeric, columns=workload.table.numeric).assign(**loaded.categorical)
