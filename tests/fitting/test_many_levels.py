"""Past the levels that a dense matrix can hold, against sparse solvers and hand calculation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.special import expit, logit

import dlinear as dl
from tests.tables import estimates, mixed, partitioned

FEATURES = ["a", "b", "g", "shop"]
N_SHOPS = 4500


@pytest.fixture(scope="module")
def shops():
    data = mixed(40_000, log_odds=-2.0)
    random = np.random.default_rng(1)
    # Some shops have one row and some hundreds, and the later ones turn up late.
    shop = np.sort(np.append(np.arange(N_SHOPS), random.zipf(1.2, len(data) - N_SHOPS) % N_SHOPS))
    return data.assign(shop=[f"s{each:04}" for each in shop], y=data["y"] + shop % 5)


def design(data):
    """Centred, so that the reference's own rounding stays small."""
    numbers = data[["a", "b"]] - data[["a", "b"]].mean()
    levels = pd.get_dummies(data[["g", "shop"]], sparse=True, dtype=float).sparse.to_coo()
    return sparse.hstack([np.ones((len(data), 1)), numbers.to_numpy(), levels], format="csc")


def newton(data, target, alpha, is_logistic):
    X, share = design(data), (data["w"] / data["w"].sum()).to_numpy()
    ridge = np.append(0.0, np.full(X.shape[1] - 1, alpha))
    b = np.zeros(X.shape[1])
    for _ in range(25 if is_logistic else 2):
        mean = expit(X @ b) if is_logistic else X @ b
        curvature = share * (mean * (1 - mean) if is_logistic else 1)
        hessian = X.T @ sparse.diags(curvature) @ X + sparse.diags(ridge)
        gradient = X.T @ (share * (mean - data[target].to_numpy())) + ridge * b
        b -= spsolve(hessian.tocsc(), gradient, permc_spec="MMD_AT_PLUS_A")
    b[0] -= b[1:3] @ data[["a", "b"]].mean()
    return b


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "n_passes"), [(1e-4, [1]), (1e-9, [3, 4, 5])])
def test_ridge_takes_one_pass_unless_that_would_lose_digits(shops, alpha, n_passes):
    model = dl.LinearRegression(features=FEATURES, alpha=alpha, standardize=False)
    model.fit(partitioned(shops, [9000, 9100, 30_000]), "y", "w")
    expected = newton(shops, "y", alpha, is_logistic=False)
    assert model.n_passes_ in n_passes
    assert_allclose(estimates(model), expected, rtol=1e-7, atol=1e-6 if alpha < 1e-6 else 1e-9)
    squares = shops["w"] @ (shops["y"] - model.predict(shops)) ** 2
    total = shops["w"] @ (shops["y"] - np.average(shops["y"], weights=shops["w"])) ** 2
    assert model.summary().statistics["r_squared"] == pytest.approx(1 - squares / total, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "most_passes"), [(1e-4, 8), (1e-7, 14)])
def test_logistic_ridge_takes_newtons_few_passes(shops, alpha, most_passes):
    model = dl.LogisticRegression(features=FEATURES, alpha=alpha, standardize=False)
    model.fit(partitioned(shops, [9000, 30_000]), "label", "w")
    assert model.converged_
    assert model.n_passes_ <= most_passes
    assert_allclose(estimates(model), newton(shops, "label", alpha, True), rtol=1e-7, atol=1e-7)


def test_unpenalised_log_odds_are_each_levels_own():
    size = 2 + np.arange(N_SHOPS) % 9
    shop = np.repeat(np.arange(N_SHOPS), size)
    data = pd.DataFrame({"shop": shop, "y": np.diff(shop, prepend=-1)})
    model = dl.LogisticRegression(categorical=["shop"]).fit(data, "y")
    assert_allclose(model.decision_function(data), logit(1 / size)[shop], atol=1e-8)
    deviance = -2 * np.sum(np.log(1 / size) + (size - 1) * np.log1p(-1 / size))
    assert model.summary().statistics["deviance"] == pytest.approx(deviance, rel=1e-11)


def test_terms_that_depend_on_the_levels_still_give_exact_predictions(shops):
    number = shops["shop"].str[1:].astype(int)
    data = shops.assign(area=np.sqrt(number), region="r" + (number % 3).astype(str))
    with pytest.warns(dl.FitWarning, match="linearly dependent.*'area'"):
        model = dl.LinearRegression(features=["area", "region", "shop"]).fit(data, "y")
    assert_allclose(model.predict(data), data.groupby("shop")["y"].transform("mean"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target"), [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label")]
)
@pytest.mark.parametrize("n_unused", [N_SHOPS, 600_000])
def test_categories_that_no_row_has_do_not_count(streaming, kind, target, n_unused):
    data = mixed(4000)
    unused = [f"u{number}" for number in range(n_unused)]
    padded = data.assign(g=data["g"].astype("category").cat.add_categories(unused))
    plain, other = (kind(features=["a", "b", "c", "g"]).fit(d, target) for d in (data, padded))
    pd.testing.assert_frame_equal(other.summary().table, plain.summary().table)
    assert other.n_passes_ == plain.n_passes_


@pytest.mark.parametrize("left_out", [{"w": 0.0}, {"a": np.nan}], ids=["weightless", "dropped"])
def test_levels_of_rows_that_are_left_out_do_not_count(left_out):
    data = mixed(2000).assign(h=lambda frame: "h" + (frame.index % 3).astype(str))
    names = [f"u{number}" for number in range(N_SHOPS)]
    padded = pd.concat([mixed(N_SHOPS).assign(g=names, h=names, **left_out), data])
    model = dl.LinearRegression(features=["a", "g", "h"], missing="drop")
    expected = model.fit(data, "y", "w").summary().table
    pd.testing.assert_frame_equal(model.fit(padded, "y", "w").summary().table, expected)
    assert model.model_.fit.n_dropped == N_SHOPS * ("a" in left_out)


@pytest.fixture(scope="module")
def panel():
    """Six rows for each shop, with both classes among them."""
    random = np.random.default_rng(0)
    row = np.arange(6 * N_SHOPS)
    x = random.standard_normal(len(row))
    y = np.where(row % 6 < 2, row % 6, random.random(len(row)) < expit(x))
    return pd.DataFrame({"x": x, "shop": row // 6, "y": y})


@pytest.mark.slow
@pytest.mark.parametrize("placeholder", [99999999.0, 9999999999.0, 1e12])
def test_a_placeholder_in_rows_of_one_class_only_takes_those_rows_out(panel, placeholder):
    marked = panel.index[(panel["y"] == 1) & (panel.index % 6 > 1)][::200]
    model = dl.LogisticRegression(categorical=["shop"])
    expected = estimates(model.fit(panel.drop(marked), "y"))
    model.fit(panel.assign(x=panel["x"].mask(panel.index.isin(marked), placeholder)), "y")
    assert_allclose(estimates(model), expected, atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize(("label", "sign", "end"), [(1, 1, "least"), (0, -0.3, "greatest")])
def test_a_flag_that_only_one_class_has_is_refused(panel, solver, label, sign, end):
    flag = 7.1 + sign * ((panel["y"] == label) & (panel.index % 50 == 3))
    with pytest.raises(dl.DataError, match=f"'refund' has its {end} value.*Set alpha"):
        dl.LogisticRegression(categorical=["shop"], solver=solver).fit(
            panel.assign(refund=flag), "y"
        )


@pytest.mark.parametrize("beside", [0, 1], ids=["alone", "with another column"])
def test_other_separation_does_not_pass_for_an_optimum(panel, beside):
    leak = (2 * panel["y"] - 1) * (panel.index % 50 == 3) + beside * panel["x"]
    with pytest.warns(dl.ConvergenceWarning, match="add a penalty"):
        model = dl.LogisticRegression(categorical=["shop"]).fit(panel.assign(leak=leak), "y")
    assert model.n_passes_ < 60


def test_a_click_log_takes_about_a_dozen_passes():
    random, sizes = np.random.default_rng(0), {"ad": 3000, "site": 2500, "slot": 8}
    codes = {name: random.zipf(1.1, 60_000) % size for name, size in sizes.items()}
    signal = sum(random.normal(0, 0.5, sizes[name])[each] for name, each in codes.items())
    data = pd.DataFrame(codes).assign(y=random.logistic(size=60_000) < signal - 3)
    model = dl.LogisticRegression(categorical=list(sizes), alpha=1e-4).fit(data, "y")
    assert model.converged_
    assert model.n_passes_ <= 16
    residual = model.predict_proba(data)[:, 1] - data["y"]
    gradient = np.concatenate([residual.groupby(data[name]).sum() for name in sizes]) / len(data)
    assert_allclose(gradient, -1e-4 * model.coef_[0], atol=1e-9)


def test_least_squares_that_stops_short_points_to_absorbing(shops):
    with pytest.warns(dl.ConvergenceWarning, match="`absorb`"):
        dl.LinearRegression(features=FEATURES, solver="lbfgs", max_iter=1).fit(shops, "y")
