"""Ridge, lasso and elastic net against scikit-learn, on the same objective."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model

import dlinear as dl
from tests.tables import FEATURES, estimates, mixed, one_hot


def scaled(data, standardize, weight):
    """Centred columns as the penalty sees them, with their means and scales."""
    X = one_hot(data).to_numpy()
    mean = np.average(X, axis=0, weights=weight)
    scale = np.ones(X.shape[1])
    if standardize:
        scale[:3] = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weight))[:3]
    return (X - mean) / scale, mean, scale


def assert_same_fit(model, reference, mean, scale):
    coef = reference.coef_ / scale
    assert_allclose(model.coef_, coef, rtol=1e-5, atol=1e-8)
    assert np.array_equal(model.coef_ == 0, coef == 0)
    intercept = reference.intercept_ - coef @ mean
    # Only differences between the intercepts of several classes mean anything.
    common = intercept.mean() if intercept.size > 1 else 0
    assert_allclose(model.intercept_, intercept - common, rtol=1e-5)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("alpha", [0.001, 0.05])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.filterwarnings("ignore:.*coordinate descent")
def test_linear(streaming, alpha, l1_ratio, standardize):
    # With an even number of levels, the lasso's optimum need not be unique.
    data = mixed(3000).query("g != 's'")
    model = dl.LinearRegression(
        features=FEATURES, alpha=alpha, l1_ratio=l1_ratio, standardize=standardize
    )
    model.fit(data, "y", "w")
    X, mean, scale = scaled(data, standardize, data["w"])
    reference = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5)
    if not l1_ratio:
        reference = linear_model.Ridge(alpha * data["w"].sum(), solver="svd")
    assert_same_fit(model, reference.fit(X, data["y"], data["w"]), mean, scale)
    assert model.terms_[3:] == ["g[p]", "g[q]", "g[r]"]
    assert model.n_passes_ == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("l1_ratio", "solver"),
    [(0, "auto"), (0, "lbfgs"), (0, "gradient_descent"), (0.5, "auto"), (1, "auto")],
)
@pytest.mark.parametrize("alpha", [0.002, 0.02])
@pytest.mark.parametrize("target", ["label", "kind"])
def test_logistic(streaming, alpha, l1_ratio, solver, target):
    data = mixed(3000).query("g != 's'")
    model = dl.LogisticRegression(features=FEATURES, alpha=alpha, l1_ratio=l1_ratio, solver=solver)
    model.fit(data, target, "w")
    X, mean, scale = scaled(data, True, data["w"])
    reference = linear_model.LogisticRegression(
        C=1 / (alpha * data["w"].sum()),
        l1_ratio=l1_ratio,
        solver="saga" if l1_ratio else "newton-cg",
        tol=1e-12,
        max_iter=10**4,
        random_state=0,
    )
    assert_same_fit(model, reference.fit(X, data[target], data["w"]), mean, scale)
    assert solver != "auto" or model.n_passes_ <= 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_lasso_meets_its_optimality_conditions_on_dependent_columns(streaming, seed):
    data = mixed(4000, seed).assign(
        twin=lambda frame: frame["c"], four=lambda frame: frame.index % 4
    )
    X = pd.concat([one_hot(data), data["twin"]], axis=1).to_numpy()
    for kind, target, inverse_link in [
        (dl.LinearRegression, "y", np.asarray),
        (dl.LogisticRegression, "label", expit),
    ]:
        model = kind(features=[*FEATURES, "twin"], alpha=1e-4, l1_ratio=1, standardize=False)
        b = estimates(model.fit(data, target))
        residual = inverse_link(b[0] + X @ b[1:]) - data[target].to_numpy()
        pull = -(X - X.mean(axis=0)).T @ residual / len(X) / 1e-4
        assert_allclose(pull[b[1:] != 0], np.sign(b[1:][b[1:] != 0]), atol=1e-3)
        assert np.abs(pull).max() < 1 + 1e-3
        assert model.n_passes_ <= 5
    four = dl.LogisticRegression(features=FEATURES, alpha=1e-3, l1_ratio=1).fit(data, "four")
    assert four.n_passes_ <= 5


def test_an_unseen_level_gets_no_effect_under_a_penalty():
    data = pd.DataFrame({"g": list("ppqq"), "y": [1.0, 1.0, 5.0, 5.0]})
    model = dl.LinearRegression(alpha=0.1, unseen="reference").fit(data, "y")
    assert model.predict(pd.DataFrame({"g": ["new"]})) == pytest.approx([3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target"),
    [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label"), (dl.LogisticRegression, "kind")],
)
@pytest.mark.parametrize("alpha", [0, 0.001])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("border_cells", [0, 10_000], ids=["gradients", "elimination"])
def test_matrix_free_fits_equal_dense_ones(
    streaming, monkeypatch, sizes, kind, target, alpha, fit_intercept, border_cells
):
    data = mixed(6000).assign(shop=lambda frame: "s" + (frame.index % 40).astype(str))
    features = [*FEATURES[:1], "shop", *FEATURES[1:]]
    options = {"features": features, "alpha": alpha, "fit_intercept": fit_intercept}
    dense = kind(**options).fit(data, target, "w")
    for module in ("stats.blocks.products", "terms.limits"):
        monkeypatch.setattr(f"dlinear.{module}.MAX_DENSE_LEVELS", 20)
    sizes(max_border_cells=border_cells)
    free = kind(**options).fit(data, target, "w")
    assert free.model_.fit.solver == (
        "elimination" if border_cells and target != "kind" else "lbfgs"
    )
    assert_allclose(estimates(free), estimates(dense), rtol=1e-5, atol=1e-6)


def test_many_levels_go_matrix_free_and_refuse_what_needs_a_matrix():
    random = np.random.default_rng(0)
    level = random.integers(0, 5000, 30_000)
    data = pd.DataFrame(
        {"shop": np.char.add("s", level.astype(str)), "y": level % 7 + random.random(len(level))}
    )
    model = dl.LinearRegression().fit(data, "y")
    assert_allclose(model.predict(data), data.groupby("shop")["y"].transform("mean"), atol=1e-6)
    assert "too many terms for a covariance matrix" in str(model.summary())
    for refused in (
        dl.LinearRegression(solver="qr"),
        dl.LinearRegression(alpha=1, l1_ratio=1),
        dl.LinearRegressionCV(l1_ratio=1),
    ):
        with pytest.raises(ValueError, match=r"needs a dense matrix.*'shop' has"):
            refused.fit(data, "y")
    with pytest.raises(dl.DataError, match="levels of 'shop' lack a class"):
        dl.LogisticRegression().fit(data.assign(y=data["y"] > 3.5), "y")
