"""scikit-learn, with the table in memory."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.loading import load, term_names
from benchmarks.workload import Workload

SETTINGS = (
    "in memory, with no limit, on every core; Ridge(alpha=0) by Cholesky, which is far faster than "
    "LinearRegression; newton-cholesky on scaled columns; sparse indicators, with conjugate "
    "gradients for many levels; no finiteness checks; no standard errors"
)

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    loaded = load(workload)
    X, terms = loaded.numeric, term_names(workload, loaded)
    # Cholesky needs no scaling, and scaling would change the meaning of a penalty.
    needs_scaling = not workload.alpha and (workload.family == "logistic" or loaded.categorical)
    mean, scale, p = np.zeros(len(terms)), np.ones(len(terms)), X.shape[1]
    if needs_scaling:
        mean[:p], scale[:p] = X[:10_000].mean(axis=0), X[:10_000].std(axis=0)
        X -= mean[:p]
        X /= scale[:p]
    if loaded.categorical:
        first = 0 if workload.alpha else 1
        indicators = (_indicators(column)[:, first:] for column in loaded.categorical.values())
        X = sparse.hstack([sparse.csr_array(X), *indicators], format="csr")
    model = _estimator(workload, len(loaded.target))
    if not model.fit_intercept:
        X = sparse.hstack([X, sparse.csr_array(np.ones((X.shape[0], 1)))], format="csr")
    with config_context(assume_finite=True):
        model.fit(X, loaded.target)
    stopwatch.stop()
    # The intercept follows the slopes, whether it was fitted apart or as the last column.
    fitted = np.append(model.coef_, model.intercept_)
    slopes = fitted[: len(terms)] / scale
    coefficients = named(terms, fitted[len(terms)] - slopes @ mean, slopes)
    return Outcome(coefficients, None if model.n_iter_ is None else int(model.n_iter_[0]))


def _estimator(workload: Workload, n_rows: int) -> Any:
    penalty = workload.alpha * n_rows  # scikit-learn sums the loss that dlinear averages
    if workload.family == "linear":
        if penalty:
            return Ridge(penalty, solver="sparse_cg", tol=1e-8, copy_X=False)
        # Cholesky takes sparse input only if the intercept is a column of it.
        is_dense = not workload.table.categorical
        return Ridge(0, solver="cholesky", fit_intercept=is_dense, copy_X=False)
    if penalty:
        return LogisticRegression(C=1 / penalty, solver="newton-cg", tol=1e-10)
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)


def _indicators(column: pd.Categorical) -> sparse.csr_array:
    n = len(column)
    return sparse.csr_array(
        (np.ones(n), column.codes, np.arange(n + 1)), (n, len(column.categories))
    )
