"""dlinear, with its defaults."""

from functools import partial

import numpy as np

import dlinear as dl
from benchmarks.cluster import local_cluster
from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.contestants.partitions import inputs
from benchmarks.workload import Workload

SETTINGS = "defaults, which include standard errors"

engine = local_cluster


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    plain = {"linear": dl.LinearRegression, "logistic": dl.LogisticRegression}
    estimator = plain.get(workload.family) or partial(dl.GLM, family=workload.family)
    features = None if workload.given == "array" else workload.table.features
    model = estimator(features=features, alpha=workload.alpha, standardize=not workload.alpha)
    model.fit(*inputs(workload))
    stopwatch.stop()
    terms = workload.table.features if workload.given == "array" else model.terms_
    coefficients = named(terms, np.ravel(model.intercept_)[0], np.ravel(model.coef_))
    return Outcome(coefficients, model.n_passes_, model.converged_)
