"""dlinear, with its defaults."""

from functools import partial
from typing import Any

import numpy as np

import dlinear as dl
from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.contestants.partitions import inputs
from benchmarks.workload import Workload

SETTINGS = "defaults, which include standard errors"

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    model = estimator(workload).fit(*inputs(workload))
    stopwatch.stop()
    return outcome(model, workload.table.features if workload.given == "array" else None)


def estimator(workload: Workload, **parameters: Any) -> Any:
    plain = {"linear": dl.LinearRegression, "logistic": dl.LogisticRegression}
    kind = plain.get(workload.family) or partial(dl.GLM, family=workload.family)
    features = None if workload.given == "array" else workload.table.features
    return kind(
        features=features, alpha=workload.alpha, standardize=not workload.alpha, **parameters
    )


def outcome(model: Any, terms: list[str] | None = None) -> Outcome:
    intercept, slopes = np.ravel(model.intercept_)[0], np.ravel(model.coef_)
    return Outcome(
        named(terms or model.terms_, intercept, slopes), model.n_passes_, model.converged_
    )
