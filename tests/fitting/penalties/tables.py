"""A table with a curve, group effects and a target for each kind of model."""

import numpy as np
import pandas as pd
from scipy.special import expit

import dlinear as dl

ESTIMATORS = {"y": dl.LinearRegression, "label": dl.LogisticRegression, "count": dl.GLM}


def drawn(n_rows, n_groups=12, seed=0):
    """x runs from 0 to 6 and has the effect sin(x), z has 0.5 z, and g a deviation of 0.6."""
    random = np.random.default_rng(seed)
    x, z = random.uniform(0, 6, n_rows), random.standard_normal(n_rows)
    g = random.permutation(np.arange(n_rows) % n_groups)
    signal = np.sin(x) + 0.5 * z + 0.6 * random.standard_normal(n_groups)[g] - 0.5
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "f": random.choice(["a", "b", "c"], n_rows),
            "y": signal + random.standard_normal(n_rows),
            "label": (random.random(n_rows) < expit(signal)).astype(int),
            "count": random.poisson(np.exp(signal)),
        }
    )


def fitted(target, terms, rows, sample_weight=None, **options):
    estimator = ESTIMATORS[target](formula=f"{target} ~ {terms}", **options)
    return estimator.fit(rows, sample_weight=sample_weight)
