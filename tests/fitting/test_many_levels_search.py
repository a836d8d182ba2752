"""Searches without a dense matrix: against other solvers, and against the dense search."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.preprocessing import OneHotEncoder

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.stats.draws import assign_folds
from tests.fitting.test_cross_validation import folds_of
from tests.tables import estimates, mixed, partitioned

ALPHAS = [1e-1, 3e-2, 1e-2, 1e-3, 1e-5]
EXEMPT = {"a": 0, "g": 0}
FORMS = ["eliminated", "products"]
by_each_route = pytest.mark.parametrize(
    ("kind", "target", "form"),
    [
        (dl.LinearRegressionCV, "y", "eliminated"),
        (dl.LinearRegressionCV, "y", "products"),
        (dl.GLMCV, "claims", "eliminated"),
    ],
)


def shops(n_rows, n_shops):
    """Many shops have one row, which some fold's training rows then lack."""
    data, random = mixed(n_rows), np.random.default_rng(1)
    shop = np.append(np.arange(n_shops), random.zipf(1.1, n_rows - n_shops) % n_shops)
    effect, years = random.normal(0, 0.5, n_shops)[shop], random.uniform(0.2, 2, n_rows)
    return data.assign(
        shop=pd.Categorical(shop),
        y=data["y"] + effect,
        years=years,
        claims=random.poisson(years * np.exp(effect + 0.3 * data["label"])),
        town=random.integers(0, 50, n_rows),
    )


@pytest.fixture
def without_a_matrix(monkeypatch, sizes):
    """Call it with one of `FORMS`, and 20 levels are then too many for a dense matrix."""

    def change(form):
        for module in ("stats.blocks.products", "terms.limits", "terms.limits"):
            monkeypatch.setattr(f"dlinear.{module}.MAX_DENSE_LEVELS", 20)
        if form == "products":
            sizes(max_border_cells=0)

    return change


def sparse_loss(data, is_held, alpha, is_poisson):
    """Of `a + b + g + shop` under EXEMPT, by Newton's method on the other rows."""
    share = (data["w"] * ~is_held / data["w"][~is_held].sum()).to_numpy()
    numbers = data[["a", "b"]].to_numpy() - share @ data[["a", "b"]].to_numpy()
    levels = OneHotEncoder().fit_transform(data[["shop", "g"]])
    # The levels of g stand for the intercept.
    X = sparse.hstack([levels, numbers / np.sqrt(share @ numbers**2)], format="csr")
    ridge = np.full(X.shape[1], alpha)
    ridge[-6:-1] = 0  # g and a
    y, b = data["claims" if is_poisson else "y"].to_numpy(), np.zeros(X.shape[1])
    step = np.inf
    while np.abs(step).max() > 1e-9:
        mean = data["years"].to_numpy() * np.exp(X @ b) if is_poisson else X @ b
        hessian = X.T @ sparse.diags(share * mean**is_poisson) @ X + sparse.diags(ridge)
        gradient = X.T @ (share * (mean - y)) + ridge * b
        step = splu(hessian.tocsc(), "NATURAL", diag_pivot_thresh=0).solve(gradient)
        b -= np.clip(step, -2, 2) if is_poisson else step
    y, mean, weight = y[is_held], mean[is_held], data["w"][is_held]
    if is_poisson:
        return mean_poisson_deviance(y, mean, sample_weight=weight) / 2
    return np.average((y - mean) ** 2, weights=weight) / 2


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_poisson", [False, True], ids=["linear", "poisson"])
def test_losses_are_those_of_sparse_solves_on_the_same_folds(sizes, form, is_poisson):
    if form == "products":
        sizes(max_border_cells=0)
    data, target = shops(8000, 4100), "claims" if is_poisson else "y"
    kind, plain = (dl.GLMCV, dl.GLM) if is_poisson else (dl.LinearRegressionCV, dl.LinearRegression)
    options = {"features": ["a", "b", "g", "shop"], "penalty_factor": EXEMPT}
    options |= {"exposure": "years"} if is_poisson else {}
    search = kind(alphas=[1e-2, 1e-3, 3e-4, 1e-4, 1e-5], cv=2, **options).fit(data, target, "w")
    folds = folds_of(data, target, False, 2)
    if is_poisson:
        folds = assign_folds(np.arange(len(data)), 2, 0)
    for row in search.path_.iloc[[1, 4]].itertuples():
        losses = [sparse_loss(data, folds == fold, row.alpha, is_poisson) for fold in (0, 1)]
        assert row.mean_loss == pytest.approx(np.mean(losses), rel=1e-7)
    final = plain(alpha=search.alpha_, **options).fit(data, target, "w")
    assert_allclose(estimates(search), estimates(final), rtol=1e-7, atol=1e-8)
    if form == "eliminated":
        assert search.n_passes_ <= (25 if is_poisson else 1)


@pytest.mark.slow
def test_three_classes_with_too_many_coefficients_equal_scikit_learn():
    data, alpha = shops(4000, 1400), 1e-4
    options = {"features": ["c", "g", "shop"], "standardize": False}
    search = dl.LogisticRegressionCV(alphas=[1e-2, alpha], cv=2, **options).fit(data, "kind")
    X = sparse.hstack([data[["c"]], OneHotEncoder().fit_transform(data[["g", "shop"]])], "csr")
    y, folds, losses = data["kind"].to_numpy(), folds_of(data, "kind", True, 2), []
    for held in (folds == 0, folds == 1):
        model = LogisticRegression(C=1 / (alpha * np.sum(~held)), solver="newton-cg", tol=1e-11)
        losses.append(log_loss(y[held], model.fit(X[~held], y[~held]).predict_proba(X[held])))
    assert search.path_["mean_loss"][1] == pytest.approx(np.mean(losses), rel=1e-7)


def losses_of_two_folds(path):
    return path["mean_loss"] - path["std_error"], path["mean_loss"] + path["std_error"]


CASES = {
    "linear": (dl.LinearRegressionCV, "y ~ a + b + g + shop + offset(years)", {}),
    "no intercept": (dl.LinearRegressionCV, "y ~ 0 + b + c + shop + g", {"standardize": False}),
    "slopes": (dl.LinearRegressionCV, "y ~ a + c * shop", {}),
    "clusters": (dl.LinearRegressionCV, "y ~ a + g + shop", {"cluster": "town"}),
    "held-out levels": (dl.LogisticRegressionCV, "label ~ a + g + shop", {"cluster": "shop"}),
    "undersampled": (dl.LogisticRegressionCV, "label ~ a + shop", {"balance": "undersample"}),
    "classes": (dl.LogisticRegressionCV, "kind ~ a + c + shop", {"balance": "weights"}),
    "exempt classes": (dl.LogisticRegressionCV, "kind ~ a + g + shop", {"penalty_factor": EXEMPT}),
    "factors": (dl.GLMCV, "claims ~ a + g + shop", {"penalty_factor": {"g": 0, "shop": 0.1}}),
    "theta": (dl.GLMCV, "claims ~ a + shop", {"family": "negative_binomial"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_search_equals_the_dense_one(without_a_matrix, case):
    (kind, formula, options), data = CASES[case], shops(900, 60)
    search = kind(formula=formula, alphas=ALPHAS, cv=2, **options)
    path, coefficients = search.fit(data, sample_weight="w").path_, estimates(search)
    for form in FORMS[len(getattr(search, "classes_", ())) > 2 :]:  # classes are never eliminated
        without_a_matrix(form)
        search.fit(data, sample_weight="w")
        assert search.model_.fit.solver == ("lbfgs" if form == "products" else "elimination")
        assert_allclose(losses_of_two_folds(search.path_), losses_of_two_folds(path), rtol=1e-6)
        assert search.path_["n_nonzero"].equals(path["n_nonzero"])
        assert_allclose(estimates(search), coefficients, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*list(CASES)[4:6], "theta"])
def test_a_ridge_search_eliminates_hundreds_of_levels_and_equals_the_dense_one(case, monkeypatch):
    (kind, formula, options), data = CASES[case], shops(1500, 250)
    search = kind(formula=formula, alphas=ALPHAS[::2], cv=2, **options)
    with monkeypatch.context() as patch:
        patch.delattr("dlinear.fitting.search.validators.PassValidator")
        path, coefficients = search.fit(data, sample_weight="w").path_, estimates(search)
    monkeypatch.setattr("dlinear.fitting.search.validators._MANY_LEVELS", 251)
    monkeypatch.delattr("dlinear.fitting.search.validators.PathValidator")
    search.fit(data, sample_weight="w")
    assert_allclose(losses_of_two_folds(search.path_), losses_of_two_folds(path), rtol=1e-6)
    assert_allclose(estimates(search), coefficients, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_a_ridge_search_takes_levels_whose_hessians_would_not_fit_in_memory():
    search = dl.GLMCV(formula="claims ~ a + shop").fit(shops(4000, 1600))
    assert search.converged_
    assert 0 < search.path_["mean_loss"].idxmin() < 19


@pytest.mark.slow
def test_a_search_of_nested_categories_converges_without_a_ridge():
    data = shops(1500, 400).assign(region=lambda rows: rows["shop"].cat.codes // 10)
    search = dl.GLMCV(formula="claims ~ a + C(region) + shop", alphas=[1e-2, 0], cv=2)
    assert search.fit(data).converged_


def test_the_grid_does_not_go_down_to_the_slope_of_the_rarest_level():
    data = shops(900, 60)
    plain, sloped = (
        dl.LinearRegressionCV(formula=f"y ~ {terms}", alphas=2).fit(data).path_["alpha"].min()
        for terms in ("a + shop", "a * shop")
    )
    assert sloped > plain / 10


@by_each_route
def test_the_automatic_grid_is_the_dense_one(without_a_matrix, kind, target, form):
    data = partitioned(shops(900, 60), [300])
    search = kind(features=["a", "b", "g", "shop"], alphas=6, cv=2, penalty_factor={"a": 0})
    dense = search.fit(data, target).path_
    without_a_matrix(form)
    path = search.fit(data, target).path_
    assert_allclose(path["alpha"], dense["alpha"], rtol=1e-9)
    assert_allclose(path["mean_loss"], dense["mean_loss"], rtol=1e-6)


@by_each_route
def test_exempt_terms_may_be_dependent_in_one_fold(without_a_matrix, kind, target, form):
    """One fold's training rows have a constant `flag`, and one's lack the level "z"."""
    data = shops(900, 60).assign(flag=0.0)
    data.loc[[0, 1], "claims"], data.loc[0, "flag"], data.loc[1, "g"] = 1, 1.0, "z"
    exempt = {"flag": 0, **EXEMPT}
    search = kind(features=[*exempt, "shop"], alphas=ALPHAS, cv=3, penalty_factor=exempt)
    dense = search.fit(data, target).path_
    without_a_matrix(form)
    assert_allclose(search.fit(data, target).path_["mean_loss"], dense["mean_loss"], rtol=1e-6)


@pytest.mark.slow
def test_fits_wait_their_turn_where_memory_is_short(without_a_matrix, sizes):
    without_a_matrix("eliminated")
    data, search = shops(900, 60), dl.GLMCV(formula="claims ~ a + shop", alphas=ALPHAS, cv=3)
    together, n_passes = search.fit(data).path_, search.n_passes_
    sizes(fold_summary_cells=0)
    assert_allclose(search.fit(data).path_, together, rtol=1e-6)
    assert search.n_passes_ > 3 * n_passes


def test_a_search_that_stops_short_says_so(without_a_matrix):
    without_a_matrix("eliminated")
    search = dl.GLMCV(formula="claims ~ a + shop", alphas=[1e-2, 1e-9], cv=2, max_iter=6)
    with pytest.warns(dl.ConvergenceWarning, match="search has not converged in . of its 6 fits"):
        search.fit(shops(900, 60))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1}, "An L1 penalty needs a dense matrix"),
        ({"formula": "y ~ increasing(a) + shop"}, "A search with .*a.* needs a dense matrix"),
        ({"alphas": 20_000}, "20,000 alphas are too many"),
    ],
)
def test_what_cannot_be_searched_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        dl.LinearRegressionCV(**{"formula": "y ~ a + shop", **options}).fit(shops(9000, 4100))


@pytest.mark.slow
@by_each_route
def test_searches_by_group_and_by_fold_equal_dense_ones(without_a_matrix, kind, target, form):
    data = shops(900, 60)
    search = kind(formula=f"{target} ~ a + shop", alphas=ALPHAS[:3], cv=2)

    def results():
        models, tried = dl.fit_by(search, data, by="label"), dl.cross_validate(search, data, cv=2)
        return [models[label].path_["mean_loss"] for label in (0, 1)], tried.folds

    dense = results()
    without_a_matrix(form)
    by_group, by_fold = results()
    assert_allclose(by_group, dense[0], rtol=1e-6)
    pd.testing.assert_frame_equal(by_fold, dense[1], rtol=1e-6)
