"""A target that is given apart from a Parquet table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl


@pytest.mark.parametrize("estimator", [dl.LinearRegression, dl.LogisticRegression, dl.GLM])
@pytest.mark.parametrize("dtype", [int, float])
def test_it_gives_the_fit_of_the_same_column(tmp_path, estimator, dtype):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.random(500), "g": random.choice(["a", "b"], 500)})
    y = random.integers(2, size=500).astype(dtype)
    rows.to_parquet(path := tmp_path / "a.parquet")
    expected = estimator().fit(rows.assign(y=y), "y").coef_
    assert_allclose(estimator().fit(path, y).coef_, expected, rtol=1e-9)
