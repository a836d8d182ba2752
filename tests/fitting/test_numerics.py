"""Columns that are collinear, constant, badly scaled or separating."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from tests.tables import FEATURES, B, C, L, estimates, mixed, partitioned

LOGISTIC_SOLVERS = ["auto", "lbfgs", "gradient_descent"]


def fit_flagged(model, data, target="y"):
    with pytest.warns(dl.FitWarning):
        return model.fit(data, target)


@pytest.mark.parametrize("edges", [[], [1, 2, 3]])
def test_a_huge_offset_beside_a_constant(edges):
    data = partitioned(L.assign(x=L["x"] + 1e9, c=0.1), edges)
    model = fit_flagged(dl.LinearRegression(), data)
    assert_allclose(model.coef_, [1.4, 0], rtol=1e-12)
    assert model.summary().flagged == {"c": "constant"}
    assert model.n_passes_ == 1


@pytest.mark.parametrize("solver", ["auto", "normal", "qr", "lbfgs"])
@pytest.mark.parametrize(("standardize", "slopes"), [(True, [0.7, 0.35]), (False, [0.28, 0.56])])
def test_dependent_columns_are_named_and_get_the_limit_of_ridge(solver, standardize, slopes):
    data = L.assign(double=2 * L["x"])
    model = fit_flagged(dl.LinearRegression(solver=solver, standardize=standardize), data)
    assert_allclose(model.predict(data), [0.9, 2.3, 3.7, 5.1])
    assert_allclose(model.coef_, slopes)
    summary = model.summary()
    assert summary.flagged == {"x": "dependent", "double": "dependent"}
    assert summary.table["p_value"].isna().tolist() == [False, True, True]
    assert summary.statistics["df_resid"] == 2
    nearly = dl.LinearRegression(alpha=1e-9, standardize=standardize).fit(data, "y")
    assert_allclose(nearly.coef_, slopes, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [50, 200_000])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e6)])
def test_rank_decisions_ignore_units_offsets_and_the_number_of_rows(n_rows, unit, offset):
    data = mixed(n_rows)
    total = 0.1 * data["a"] + 3 * data["c"]
    features = [*FEATURES, "total"]
    exact = data.assign(total=(total + offset) * unit)
    model = fit_flagged(dl.LinearRegression(features=features), exact)
    assert model.summary().flagged.keys() - {"Intercept"} == {"a", "c", "total"}
    near = data.assign(total=(total + 1e-6 * data["y"] + offset) * unit)
    model = dl.LinearRegression(features=features).fit(near, "y")
    assert model.coef_[-1] * unit == pytest.approx(1e6, rel=1e-3)


def test_nested_categories_and_a_number_that_follows_a_level():
    data = mixed(500)
    data = data.assign(pair=data["g"].isin(["p", "q"]).map(str), size=data["g"].map(ord) * 0.1)
    for kind, target in [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label")]:
        plain = kind(features=["a", "g"]).fit(data, target)
        model = fit_flagged(kind(features=["a", "g", "pair", "size"]), data, target)
        assert_allclose(
            model.predict_frame(data).compute().astype(float),
            plain.predict_frame(data).compute().astype(float),
        )
        assert {"size", "pair[True]", "g[r]"} <= model.summary().flagged.keys()
        assert_allclose(model.summary().table.loc["a"], plain.summary().table.loc["a"], rtol=1e-6)


def test_more_columns_than_rows_gives_the_least_norm_fit():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((8, 20)), random.standard_normal(8)
    model = fit_flagged(dl.LinearRegression(standardize=False), X, y)
    assert_allclose(model.coef_, np.linalg.pinv(X - X.mean(axis=0)) @ y, atol=1e-10)
    assert "no more rows than terms" in str(model.summary())


def test_the_normal_equations_say_when_they_are_not_enough():
    x = np.linspace(1, 2, 200)
    X = np.column_stack([x**power for power in range(1, 7)])
    with pytest.warns(dl.FitWarning, match="solver='auto'"):
        dl.LinearRegression(solver="normal").fit(X, X.sum(axis=1))
    model = dl.LinearRegression().fit(X, X.sum(axis=1))
    assert_allclose(model.coef_, 1, rtol=1e-8)
    assert model.n_passes_ == 2


@pytest.mark.parametrize("solver", LOGISTIC_SOLVERS)
def test_a_narrow_column_far_from_zero(solver):
    data = B.assign(x=500 + 0.01 * B["x"])
    model = dl.LogisticRegression(solver=solver).fit(data, "y")
    assert model.coef_[0, 0] == pytest.approx(219.7225, abs=5e-5)
    assert_allclose(model.predict_proba(data)[[0, -1], 1], [0.25, 0.75])


def test_logistic_names_constant_and_dependent_columns():
    data = C.assign(c=0.1, double=2 * C["x"])
    model = fit_flagged(dl.LogisticRegression(), data)
    assert model.summary().flagged == {"x": "dependent", "c": "constant", "double": "dependent"}
    assert_allclose(estimates(model), [-np.log(9), np.log(6) / 2, 0, np.log(6) / 4])


@pytest.mark.parametrize("solver", LOGISTIC_SOLVERS)
def test_a_separated_term_is_named_in_place_of_an_estimate(solver):
    data = pd.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1, 1]})
    model = fit_flagged(dl.LogisticRegression(solver=solver), data)
    summary = model.summary()
    assert summary.flagged == {"x": "separated"}
    assert summary.to_dict()["terms"]["x"]["estimate"] is None
    assert summary.table.loc["Intercept", "std_error"] == pytest.approx(1)
    assert_allclose(model.predict_proba(data)[[0, -1], 1], [0.5, 1], atol=1e-9)
    assert model.converged_


@pytest.mark.slow
@pytest.mark.parametrize("level", ["A first", "z last"])
@pytest.mark.parametrize("balance", [None, "undersample", "oversample"])
def test_a_rare_level_with_one_outcome(streaming, level, balance):
    data = mixed(20_000)
    rare = data.index[data["label"] == 0][-3:]
    data.loc[rare, "g"] = level
    model = fit_flagged(dl.LogisticRegression(features=FEATURES, balance=balance), data, "label")
    assert model.summary().flagged == {f"g[{level}]": "separated"}
    assert model.n_passes_ <= 6
    assert model.predict_proba(data.loc[rare])[:, 1].max() < 1e-9
    if balance is None:
        rest = (
            dl.LogisticRegression(features=FEATURES).fit(data.drop(rare), "label").summary().table
        )
        assert_allclose(model.summary().table["estimate"][rest.index], rest["estimate"], rtol=1e-6)


@pytest.mark.slow
def test_a_rare_flag_that_the_sample_misses(streaming):
    data = mixed(30_000).assign(flag=0.0)
    data.loc[data.index[data["label"] == 0][:2], "flag"] = 1.0
    model = fit_flagged(dl.LogisticRegression(features=[*FEATURES, "flag"]), data, "label")
    assert model.summary().flagged == {"flag": "separated"}
    assert model.n_passes_ <= 9


def test_a_flag_that_only_the_sample_separates(streaming):
    data = mixed(30_000).assign(flag=0.0)
    data.loc[data.index[data["label"] == 1][:200], "flag"] = 1.0
    data.loc[data.index[data["label"] == 0][0], "flag"] = 1.0
    model = dl.LogisticRegression(features=["flag"]).fit(data, "label")
    assert expit(estimates(model).sum()) == pytest.approx(200 / 201, rel=1e-9)
    assert model.n_passes_ <= 10


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [20, 20_000])
def test_complete_separation_is_reported_as_such(streaming, n_rows):
    data = mixed(n_rows).assign(label=lambda frame: frame["c"] > -3)
    with pytest.warns(dl.FitWarning) as caught:
        model = dl.LogisticRegression(features=["a", "c"]).fit(data, "label")
    assert caught[0].category is dl.ConvergenceWarning
    assert "complete separation" in str(caught[0].message)
    assert not model.converged_
    assert model.summary().table["estimate"].isna().all()
    assert model.score(data, "label") == 1
    assert model.n_passes_ <= 15
    assert dl.LogisticRegression(features=["a", "c"], alpha=1e-3).fit(data, "label").converged_


def test_heavy_tails_and_an_outlier(streaming):
    random = np.random.default_rng(0)
    X = np.exp(2.5 * random.standard_normal((20_000, 2)))
    y = random.random(len(X)) < expit(X @ [0.01, -0.02] - 2)
    X[0, 0], y[0] = 1e9, True
    with np.errstate(all="ignore"):
        expected = sm.Logit(y[1:], sm.add_constant(X[1:])).fit(disp=False, tol=1e-12).params
    assert_allclose(estimates(dl.LogisticRegression().fit(X, y)), expected, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize("n_rows", [100, 20_000])
@pytest.mark.parametrize("sentinel", [99_999, 9_999_999_999])
def test_a_sentinel_value_is_not_taken_for_separation(streaming, sentinel, n_rows, outcome):
    data = mixed(n_rows).assign(x=lambda frame: (frame["a"] - 1000) / 50)
    data.loc[7, ["x", "label"]] = [sentinel, outcome]
    model = dl.LogisticRegression(features=["x"]).fit(data, "label")
    residual = model.predict_proba(data)[:, 1] - data["label"]
    assert_allclose([residual.mean(), (residual * data["x"]).mean()], 0, atol=1e-7)
    assert model.n_passes_ <= 15


@pytest.mark.slow
def test_a_steep_but_finite_slope_is_not_taken_for_separation(streaming):
    random = np.random.default_rng(0)
    x = random.standard_normal(100_000)
    y = random.random(len(x)) < expit(3000 * (x - 1))
    table = dl.LogisticRegression().fit(x[:, None], y).summary().table
    assert table.loc["x0", "ci_low"] < 3000 < table.loc["x0", "ci_high"]


def skewed_with_rare_levels(seed, n_rows=120_000):
    random = np.random.default_rng(seed)
    shares = np.arange(1, 61) ** -2.2
    data = pd.DataFrame(
        {
            "a": random.standard_normal(n_rows),
            "amount": random.lognormal(3, 3, n_rows),
            "g": random.choice([f"l{n:02}" for n in range(60)], n_rows, p=shares / shares.sum()),
        }
    )
    return data.assign(
        y=random.random(n_rows) < expit(data["a"] + 0.3 * np.log(data["amount"]) - 7)
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("options", [{}, {"alpha": 1e-9}, {"alpha": 1e-6, "l1_ratio": 1}], ids=str)
@pytest.mark.filterwarnings("ignore:These terms separate")
def test_a_skewed_amount_beside_rare_levels_and_rare_positives(seed, options):
    data = skewed_with_rare_levels(seed)
    model = dl.LogisticRegression(**options).fit(data, "y")
    assert model.predict_proba(data)[:, 1].mean() == pytest.approx(data["y"].mean(), rel=1e-7)
    assert model.n_passes_ <= 6


@pytest.mark.parametrize("n_shops", [500, 700, 1000])
def test_a_number_that_is_constant_within_each_of_many_levels_is_dependent(n_shops):
    random = np.random.default_rng(0)
    shop = np.arange(10 * n_shops) // 10
    x, size = random.standard_normal(len(shop)), random.integers(50, 500, n_shops)[shop]
    y = x + size / 100 + random.standard_normal(len(shop))
    data = pd.DataFrame({"x": x, "size": size, "shop": shop, "y": y})
    with pytest.warns(dl.FitWarning, match="linearly dependent.*'size'"):
        model = dl.LinearRegression(categorical=["shop"]).fit(data, "y")
    assert model.summary().statistics["df_model"] == n_shops
    within = data - data.groupby("shop").transform("mean")
    assert_allclose(model.coef_[0], within["x"] @ within["y"] / (within["x"] @ within["x"]), 1e-12)
