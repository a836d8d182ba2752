"""Weights as counts under every balance, and weights of very unequal size."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets, metrics

import dlinear as dl
from tests.tables import B_FIT, B, L, estimates, mixed, partitioned

METHODS = ["undersample", "oversample", "weights"]


def exactly(X, y, w):
    """Weighted least squares in rational arithmetic: the coefficients and their standard errors."""
    X, y, w = (np.vectorize(Fraction, otypes="O")(np.asarray(a, float)) for a in (X, y, w))
    p = X.shape[1]
    table = np.column_stack([X.T * w @ X, X.T * w @ y, np.eye(p, dtype=int).astype(object)])
    for j in range(p):
        table[j] /= table[j, j]
        table[np.arange(p) != j] -= np.outer(np.delete(table[:, j], j), table[j])
    variance = w @ (y - X @ table[:, p]) ** 2 / (len(y) - p)
    return np.column_stack(
        [table[:, p], np.sqrt((table[:, p + 1 :].diagonal() * variance).astype(float))]
    ).astype(float)


@pytest.mark.parametrize("balance", METHODS)
@pytest.mark.parametrize("seed", range(3))
def test_a_count_is_that_many_rows(balance, seed):
    data = pd.DataFrame(
        {
            "x": [*range(5)] * 2,
            "y": [1] * 5 + [0] * 5,
            "n": [100, 200, 400, 800, 1600] + [10_000] * 5,
        }
    )
    model = dl.LogisticRegression(balance=balance, random_state=seed).fit(data, "y", "n")
    assert_allclose(estimates(model), [np.log(0.01), np.log(2)], rtol=1e-7)
    rows = data.loc[data.index.repeat(data["n"]), ["x", "y"]]
    expected = dl.LogisticRegression(balance="weights").fit(rows, "y").summary().table
    assert_allclose(model.summary().table["std_error"], expected["std_error"], rtol=1e-5)


@pytest.mark.parametrize("balance", METHODS)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:These terms separate")
def test_six_small_classes_are_fitted_soundly(balance, seed):
    shares = np.array([70, 76, 17, 13, 9, 29]) / 214
    X, y = datasets.make_classification(
        214,
        9,
        n_informative=5,
        n_redundant=0,
        n_classes=6,
        n_clusters_per_class=1,
        weights=shares,
        random_state=seed,
    )
    model = dl.LogisticRegression(balance=balance).fit(X, y)
    assert metrics.log_loss(y, model.predict_proba(X)) < -shares @ np.log(shares)


def test_undersampling_that_would_invent_separation_weights_instead():
    data = mixed(30_000, log_odds=-4).assign(flag=0.0)
    data.loc[[*data.index[data["label"] == 1][:5], *data.index[data["label"] == 0][:3]], "flag"] = 1
    drawn, weighted = (
        dl.LogisticRegression(features=["a", "flag"], balance=balance).fit(data, "label")
        for balance in ("undersample", "weights")
    )
    assert_allclose(estimates(drawn), estimates(weighted))
    assert "all the rows were kept" in str(drawn.summary())


def test_weights_that_sum_to_one_give_estimates_and_a_reason():
    model = dl.LogisticRegression().fit(B, "y", np.full(8, 1 / 8))
    assert_allclose(estimates(model), B_FIT)
    assert "df_resid" not in model.summary().statistics
    assert "no standard errors: weights count as rows, and these sum to 1" in str(model.summary())


@pytest.mark.parametrize("heavy", [[0], [3], [0, 3], [1, 2, 3]])
@pytest.mark.parametrize("edges", [[], [1, 2, 3]])
def test_a_line_through_rows_that_weigh_1e16_times_the_rest(heavy, edges):
    data = L.assign(x=L["x"] + 0.1, w=np.where(L.index.isin(heavy), 1e8, 1e-8))
    table = dl.LinearRegression().fit(partitioned(data, edges), "y", "w").summary().table
    expected = exactly(np.column_stack([np.ones(4), data["x"]]), data["y"], data["w"])
    assert_allclose(table.iloc[:, :2], expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_least_squares_with_weights_over_sixteen_orders(seed):
    data, random = mixed(40, seed), np.random.default_rng(seed)
    by_level = data["g"].map(dict(zip("pqrs", random.permutation([-8, -8, 0, 8]), strict=True)))
    data["w"] = (
        10.0 ** [random.uniform(-8, 8, 40), by_level, 16 * (data.index == seed) - 8][seed % 3]
    )
    table = dl.LinearRegression(features=["a", "b", "g"]).fit(data, "y", "w").summary().table
    X = pd.get_dummies(data[["a", "b", "g"]], drop_first=True)
    expected = exactly(np.column_stack([np.ones(40), X]), data["y"], data["w"])
    assert_allclose(table.iloc[:, :2], expected, rtol=1e-6)


@pytest.mark.parametrize("heavy", [0, 1])
@pytest.mark.parametrize("categorical", [(), ["x"]])
def test_logistic_groups_whose_weights_differ_by_1e16(heavy, categorical):
    data = B.assign(w=np.where(B["x"] == heavy, 1e16, 1.0))
    model = dl.LogisticRegression(categorical=categorical).fit(data, "y", "w")
    assert_allclose(estimates(model), B_FIT, rtol=1e-7)


def test_terms_that_only_rounding_makes_dependent_are_refused():
    data = pd.DataFrame({"g": list("aabbab"), "h": list("ppqqqp"), "y": [0, 1, 0, 1, 0, 1]})
    for kind in (dl.LinearRegression, dl.LogisticRegression):
        with pytest.raises(dl.DataError, match="too unequal"):
            kind().fit(data, "y", [1e16] * 4 + [1, 1])


def test_weights_that_are_all_zero_are_named():
    with pytest.raises(dl.DataError, match=r"each has a weight of zero.*Check the column 'w'"):
        dl.LinearRegression(formula="y ~ a").fit(mixed(50, 0).assign(w=0.0), sample_weight="w")
