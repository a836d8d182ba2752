"""Where the lasso has many optima, every route gives the same one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import dlinear as dl
from tests.tables import estimates, partitioned


def table(seed, n_rows=600):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"g": random.choice(list("abc"), n_rows), "b": random.normal(size=n_rows)})
    data["h"] = random.choice(list("uvw"), n_rows)
    data["town"], data["twin"] = data.g + data.h, 3 * data.b + 1
    signal = data.b * data.g.map({"a": 2, "b": 1, "c": 0.5}) + (data.g == "b") * (data.h == "u")
    data["y"] = signal + random.normal(size=n_rows)
    return data.assign(label=data.y > 0.5, kind=np.digitize(data.y, [-1, 0, 1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "formula"),
    [
        (dl.LinearRegression, "y ~ g * b"),
        (dl.LinearRegression, "y ~ g * h"),
        (dl.LinearRegression, "y ~ g + town + b + twin"),
        (dl.LinearRegression, "y ~ 0 + g * b + h"),
        (dl.LogisticRegression, "label ~ g * b + g * h"),
        (dl.LogisticRegression, "kind ~ g * b"),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_the_lasso_is_the_same_streamed_and_in_memory(kind, formula, seed, sizes):
    data, model = table(seed), kind(formula=formula, alpha=0.002, l1_ratio=1)
    whole = estimates(model.fit(data))
    sizes(sample_rows=400)
    streamed = estimates(model.fit(partitioned(data.sort_values("y"), [100, 350])))
    assert_allclose(streamed, whole, rtol=1e-6, atol=1e-7)
    assert np.array_equal(streamed == 0, whole == 0)


def test_the_chosen_optimum_is_one_and_its_terms_are_independent():
    data = table(0)
    model = dl.LinearRegression(formula="y ~ g * b", alpha=0.002, l1_ratio=1, standardize=False)
    levels, b = pd.get_dummies(data.g).to_numpy(float), data[["b"]].to_numpy()
    X = np.hstack([levels, b, levels * b])
    expected = Lasso(0.002, tol=1e-13, max_iter=10**6).fit(X, data.y)
    assert_allclose(model.fit(data).predict(data), expected.predict(X), atol=1e-8)
    assert np.abs(model.coef_).sum() == pytest.approx(np.abs(expected.coef_).sum(), rel=1e-8)
    assert np.linalg.matrix_rank(X[:, model.coef_ != 0]) == np.count_nonzero(model.coef_)


def test_a_search_counts_the_same_terms_by_every_route():
    data, model = table(0), dl.LinearRegressionCV(formula="y ~ g * b", l1_ratio=1, alphas=12)
    streamed = model.fit(partitioned(data.sort_values("y"), [300])).path_.n_nonzero.tolist()
    assert model.fit(data).path_.n_nonzero.tolist() == streamed
    assert max(streamed) == 5


@pytest.mark.parametrize(
    ("kind", "target"), [(dl.LinearRegressionCV, "y"), (dl.LogisticRegressionCV, "label")]
)
def test_held_out_losses_are_the_same_where_a_fold_lacks_levels(kind, target, sizes):
    data = table(1).assign(firm=np.arange(600) % 11)
    formula = f"{target} ~ b + C(firm)"
    model = kind(formula=formula, cluster="firm", l1_ratio=1, alphas=[1e-3, 1e-4], cv=3, tol=1e-10)
    whole = model.fit(data).path_
    sizes(sample_rows=400)
    assert_allclose(model.fit(partitioned(data.sort_values("y"), [250])).path_, whole, rtol=1e-6)


def test_a_search_converges_where_a_tie_moves_only_certain_rows():
    random = np.random.default_rng(1)
    X = random.normal(size=(60, 10))
    log_odds, X[:, 2] = 2 * X[:, 0] - 1.4 * X[:, 1], np.exp(X[:, 2])
    rows = pd.DataFrame(X).add_prefix("x").assign(y=random.random(60) < 1 / (1 + np.exp(-log_odds)))
    rows["c"] = random.choice(list("abcde"), 60, p=[0.5, 0.3, 0.1, 0.07, 0.03])
    assert dl.LogisticRegressionCV(l1_ratio=1).fit(rows, "y").converged_
