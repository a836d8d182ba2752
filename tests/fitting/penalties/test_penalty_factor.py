"""A factor on alpha for each feature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.linear_model import Lasso

import dlinear as dl
from dlinear.errors import FitWarning, OptionError
from tests.tables import estimates

random = np.random.default_rng(0)
ROWS = pd.DataFrame(random.standard_normal((600, 2)), columns=["x", "z"])
ROWS["fuel"], ROWS["shop"] = random.choice(["d", "p"], 600), random.choice(list("abcd"), 600)
SIGNAL = ROWS.x - 0.3 * ROWS.z + (ROWS.fuel == "p") + 0.5 * (ROWS.shop == "a")
ROWS["y"] = SIGNAL + random.standard_normal(600)
ROWS["label"] = (random.random(600) < expit(SIGNAL)).astype(int)
X = np.column_stack([np.ones(600), ROWS.x, ROWS.z, ROWS.fuel == "p", pd.get_dummies(ROWS.shop)])
OPTIONS = {"alpha": 0.05, "standardize": False, "penalty_factor": {"z": 3, "fuel": 0}}
RIDGE = 0.05 * np.array([0, 1, 3, 0, 1, 1, 1, 1])


def test_ridge_has_the_closed_form_and_an_exempt_feature_its_reference():
    model = dl.LinearRegression(formula="y ~ x + z + fuel + shop", **OPTIONS).fit(ROWS)
    assert model.terms_[2:4] == ["fuel[p]", "shop[a]"]
    expected = np.linalg.solve(X.T @ X / 600 + np.diag(RIDGE), X.T @ ROWS.y / 600)
    assert_allclose(estimates(model), expected, atol=1e-10)


def test_a_likelihood_is_at_the_penalised_optimum():
    model = dl.LogisticRegression(formula="label ~ x + z + fuel + shop", **OPTIONS).fit(ROWS)
    b = estimates(model)
    assert_allclose(X.T @ (expit(X @ b) - ROWS.label) / 600 + RIDGE * b, 0, atol=1e-8)


def test_each_of_several_classes_is_too():
    rows = ROWS.assign(size=pd.qcut(ROWS.y, 3, labels=False))
    model = dl.LogisticRegression(formula="size ~ x + z + fuel + shop", **OPTIONS).fit(rows)
    b = np.column_stack([model.intercept_, model.coef_]).T
    residual = softmax(X @ b, axis=1) - np.eye(3)[rows["size"]]
    assert_allclose(X.T @ residual / 600 + RIDGE[:, None] * b, 0, atol=1e-8)


def test_the_lasso_is_that_of_columns_divided_by_their_factors():
    options = OPTIONS | {"l1_ratio": 1, "penalty_factor": {"x": 0.5, "z": 3}}
    model = dl.LinearRegression(formula="y ~ x + z", **options).fit(ROWS)
    peer = Lasso(0.05, tol=1e-12).fit(ROWS[["x", "z"]] / [0.5, 3], ROWS.y)
    assert_allclose(model.coef_, peer.coef_ / [0.5, 3], atol=1e-9)


def test_a_column_stands_for_its_features_unless_they_are_named():
    def fitted(factors):
        options = OPTIONS | {"penalty_factor": factors}
        return dl.LinearRegression(formula="y ~ x + I(x^2) + I(x^3) + z", **options).fit(ROWS).coef_

    assert_allclose(fitted({"x": 2, "I(x^3)": 5}), fitted({"x": 2, "I(x^2)": 2, "I(x^3)": 5}))


def test_only_a_shrunk_feature_scores_an_unseen_level(tmp_path):
    dl.LinearRegression(formula="y ~ z + fuel + shop", **OPTIONS).fit(ROWS).save(tmp_path / "m")
    model, new = dl.load(tmp_path / "m"), pd.DataFrame({"fuel": ["d", "e"], "shop": ["new", "a"]})
    with pytest.warns(dl.PredictionWarning):
        assert_allclose(model.predict(new.assign(z=0.0)), [model.intercept_, np.nan])
    assert model.penalty_factor == OPTIONS["penalty_factor"]


def test_an_exempt_feature_can_separate():
    rows = ROWS.assign(label=ROWS.label * (ROWS.fuel == "d"))
    with pytest.warns(FitWarning, match=r"separate the classes.*'fuel\[p\]'"):
        dl.LogisticRegression(formula="label ~ z + fuel", **OPTIONS).fit(rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "does nothing without a penalty"),
        ({"penalty_factor": {"fule": 0}}, "'fule', which is not a feature. Did you mean 'fuel'"),
        ({"penalty_factor": {"fuel": -1}}, "penalty_factor=-1 is not valid"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(OptionError, match=message):
        dl.LinearRegression(formula="y ~ z + fuel", **OPTIONS | options).fit(ROWS)
