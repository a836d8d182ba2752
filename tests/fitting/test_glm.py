"""Generalised linear models against statsmodels, scikit-learn, R's output and hand calculation."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, metrics

import dlinear as dl
from dlinear.fitting.search.search import Validation, _with_finite_losses
from dlinear.stats.families.exponential import ExponentialFamily, Support
from tests.tables import FEATURES, estimates, mixed, one_hot, partitioned, write

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")

LINKS = {
    "log": sm.families.links.Log,
    "identity": sm.families.links.Identity,
    "inverse": sm.families.links.InversePower,
    "logit": sm.families.links.Logit,
    "probit": sm.families.links.Probit,
    "cloglog": sm.families.links.CLogLog,
}
FAMILIES = {
    "poisson": sm.families.Poisson,
    "quasipoisson": sm.families.Poisson,
    "negative_binomial": lambda link: sm.families.NegativeBinomial(link, alpha=1 / 2.5),
    "gamma": sm.families.Gamma,
    "tweedie": lambda link: sm.families.Tweedie(link, var_power=1.3),
    "binomial": sm.families.Binomial,
    "gaussian": sm.families.Gaussian,
}
SHAPES = {"negative_binomial": {"theta": 2.5}, "tweedie": {"power": 1.3}}
PAIRS = [
    *((family, link) for family in list(FAMILIES)[:5] for link in ("log", "identity")),
    ("gamma", "inverse"),
    *(("binomial", link) for link in ("logit", "probit", "cloglog")),
    *(("gaussian", link) for link in ("identity", "log", "inverse")),
]
POLICIES = pd.DataFrame({"g": list("aabb"), "years": [1, 3, 2, 4], "y": [2, 6, 7, 23]})


def drawn(family, n_rows, seed=0):
    data, random = mixed(n_rows, seed), np.random.default_rng(seed)
    mean = 4 * np.exp(0.004 * (data["a"] - 1000) - 10 * data["b"] + 0.2 * (data["g"] == "q"))
    data["y"] = {
        "gamma": lambda: random.gamma(3, mean / 3),
        "tweedie": lambda: random.gamma(random.poisson(mean / 2), 2),
        "binomial": lambda: random.binomial(data["w"].astype(int), mean / (8 + mean)) / data["w"],
        "gaussian": lambda: random.normal(mean, 1),
    }.get(family, lambda: random.poisson(mean * random.gamma(5, 0.2, n_rows)))()
    return data.assign(shift=random.uniform(0, 0.05, n_rows))


def reference(family, link, data, offset=None, near=None):
    X = sm.add_constant(one_hot(data).drop(columns="g_p"))
    model = sm.GLM(
        data["y"], X, FAMILIES[family](LINKS[link]()), var_weights=data["w"], offset=offset
    )
    # Without a line search, statsmodels can diverge under a link that is not convex.
    start = np.append(model.family.link(data["y"].mean()), np.zeros(X.shape[1] - 1))
    start = start if near is None else near * 1.001
    scale = "X2" if family == "quasipoisson" else None
    return model.fit(start, scale=scale, tol=1e-12, tol_criterion="params", maxiter=200)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), PAIRS)
@pytest.mark.parametrize(("n_rows", "offset"), [(300, None), (5000, "shift")])
def test_every_family_and_link_against_statsmodels(streaming, family, link, n_rows, offset):
    data = drawn(family, n_rows, seed=len(family + link))
    model = dl.GLM(
        family=family, link=link, features=FEATURES, offset=offset, **SHAPES.get(family, {})
    )
    summary = model.fit(data, "y", "w").summary()
    expected = reference(family, link, data, data.get(offset), summary.table["estimate"])
    assert_allclose(summary.table["estimate"], expected.params, rtol=1e-6, atol=1e-8)
    assert_allclose(summary.table["std_error"], expected.bse, rtol=1e-5)
    assert_allclose(model.predict(data), expected.mu, rtol=1e-7)
    statistics = summary.statistics
    assert statistics["deviance"] == pytest.approx(expected.deviance, rel=1e-9)
    assert statistics["dispersion"] == pytest.approx(expected.scale, rel=1e-6)
    assert statistics["df_resid"] == expected.df_resid
    null = sm.GLM(
        data["y"], np.ones(n_rows), expected.family, var_weights=data["w"], offset=data.get(offset)
    )
    assert statistics["null_deviance"] == pytest.approx(null.fit(tol=1e-12).deviance, rel=1e-9)
    has_dispersion = family in ("quasipoisson", "gamma", "tweedie", "gaussian")
    distribution = stats.t(expected.df_resid) if has_dispersion else stats.norm
    row = summary.table.loc["c"]
    assert row["p_value"] == pytest.approx(2 * distribution.sf(abs(row["statistic"])))

    y, mean, w = data["y"], expected.mu, data["w"]
    spread = expected.deviance / w.sum()
    log_likelihood = {
        "poisson": lambda: w @ stats.poisson.logpmf(y, mean),
        "negative_binomial": lambda: w @ stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + mean)),
        "binomial": lambda: stats.binom.logpmf(np.rint(y * w), w, mean).sum(),
        "gamma": lambda: w @ stats.gamma.logpdf(y, 1 / spread, scale=mean * spread) - 1,
        "gaussian": lambda: (
            stats.norm.logpdf(y, mean, (expected.deviance / n_rows / w) ** 0.5).sum() - 1
        ),
    }
    aic = 2 * (7 - log_likelihood[family]()) if family in log_likelihood else None
    assert statistics.get("aic") == (aic and pytest.approx(aic, rel=1e-9))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_large_data_takes_three_passes_and_keeps_its_digits(family, tmp_path):
    data = drawn(family, 150_000)
    model = dl.GLM(family=family, features=FEATURES, offset="shift", **SHAPES.get(family, {}))
    summary = model.fit(write(tmp_path, data), "y", "w").summary()
    expected = reference(family, "log", data, data["shift"])
    assert model.n_passes_ <= 3
    assert_allclose(model.predict(data), expected.mu, rtol=1e-7)
    assert_allclose(summary.table["std_error"], expected.bse, rtol=1e-5)
    assert summary.statistics["dispersion"] == pytest.approx(expected.scale, rel=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_ridge_against_scikit_learn(streaming, family, power, solver):
    data = drawn(family, 3000).assign(a=lambda frame: frame["a"] / 50 - 20)
    model = dl.GLM(
        family=family,
        features=FEATURES,
        alpha=0.03,
        standardize=False,
        solver=solver,
        **SHAPES.get(family, {}),
    )
    expected = linear_model.TweedieRegressor(
        power=power, alpha=0.03, solver="newton-cholesky", tol=1e-12
    )
    expected.fit(one_hot(data), data["y"], data["w"])
    assert_allclose(estimates(model.fit(data, "y", "w")), estimates(expected), atol=1e-6)


def test_the_lasso_meets_its_optimality_conditions(streaming):
    data = drawn("poisson", 3000).query("g != 's'")
    model = dl.GLM(features=FEATURES, alpha=0.02, l1_ratio=1, standardize=False).fit(data, "y")
    pull = one_hot(data).to_numpy().T @ (data["y"] - model.predict(data)) / len(data) / 0.02
    active = model.coef_ != 0
    assert 0 < active.sum() < len(active)
    assert_allclose(pull[active], np.sign(model.coef_[active]), atol=1e-3)
    assert np.abs(pull[~active]).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "gamma", "negative_binomial"])
def test_a_search_ends_on_the_fit_at_its_best_alpha(streaming, family):
    data, options = drawn(family, 3000), {"family": family, "features": FEATURES, "offset": "shift"}
    search = dl.GLMCV(alphas=[1e6, 1e-3], cv=3, **options).fit(data, "y")
    final = dl.GLM(alpha=1e-3, **options).fit(data, "y")
    assert_allclose(estimates(search), estimates(final), atol=1e-6)
    losses = 2 * len(data) * search.path_["mean_loss"]
    deviances = [final.summary().statistics[name] for name in ("null_deviance", "deviance")]
    assert_allclose(losses, deviances, rtol=0.01)
    assert (losses > deviances).all()


@pytest.mark.parametrize("n_rows", [400, 6000])
def test_theta_is_estimated_with_the_coefficients(streaming, n_rows):
    data = drawn("negative_binomial", n_rows).assign(a=lambda frame: frame["a"] / 50 - 20)
    model = dl.GLM(family="negative_binomial", features=["a", "c"]).fit(data, "y")
    start = [*estimates(model).round(1), 0.2]
    expected = sm.NegativeBinomial(data["y"], sm.add_constant(data[["a", "c"]])).fit(
        start, "newton", disp=False
    )
    assert_allclose([*estimates(model), 1 / model.theta_], expected.params, rtol=1e-5)
    assert model.summary().statistics["aic"] == pytest.approx(expected.aic, rel=1e-9)


def test_counts_without_overdispersion_give_the_poisson_fit():
    data = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1], "y": [2, 2, 2, 4, 4, 4]})
    model = dl.GLM(family="negative_binomial").fit(data, "y")
    assert_allclose(estimates(model), np.log([2, 2]))
    assert "no more than Poisson" in str(model.summary())


@pytest.mark.parametrize(
    "options",
    [
        {"exposure": "years"},
        {"formula": "~ g", "exposure": "years"},
        {"formula": "~ g + offset(log(years))"},
    ],
    ids=str,
)
def test_an_exposure_is_saved_and_enters_predictions(options, tmp_path):
    dl.GLM(**options).fit(partitioned(POLICIES, [1]), "y").save(tmp_path / "model.json")
    model = dl.load(tmp_path / "model.json")
    assert type(model) is dl.GLM
    assert_allclose(model.summary().rate_ratios["estimate"], [2, 2.5])
    assert model.summary().statistics["null_deviance"] == pytest.approx(7.632149, abs=5e-7)
    assert model.predict(pd.DataFrame({"g": ["b"], "years": [10]})) == pytest.approx([50])


def test_zero_exposure_with_a_zero_count_is_dropped_and_predicted_as_zero():
    data = pd.concat([POLICIES, pd.DataFrame({"g": ["a"], "years": [0], "y": [0]})])
    model = dl.GLM(exposure="years").fit(data, "y")
    assert (model.n_rows_, model.n_dropped_) == (4, 1)
    assert_allclose(model.predict(data), [2, 6, 10, 20, 0])
    assert model.evaluate(data, "y").metrics["n_skipped"] == 1


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, {"y": [2, -3, 7, 1]}, "'y' holds -3.*poisson.*0 or more"),
        ({"family": "gamma"}, {"y": [2, 0, 7, 1]}, "'y' holds 0.*gamma.*above 0"),
        ({"family": "binomial"}, {}, "'y' holds 2.*from 0 to 1"),
        ({"exposure": "years"}, {"years": [1, -2.5, 1, 1]}, "'years' holds -2.5"),
        ({"exposure": "years"}, {"years": [1, 0, 1, 1]}, "'years' is 0.*'y' is 6"),
        ({}, {"y": 0}, "'y' has a mean of 0"),
        ({"family": "poison"}, {}, "Did you mean 'poisson'"),
        ({"link": "probit"}, {}, "does not suit the poisson family"),
        ({"power": 1.5}, {}, "applies to the tweedie family"),
        ({"family": "tweedie", "power": 2}, {}, "power=2"),
        ({"theta": 1}, {}, "applies to the negative_binomial family"),
        ({"link": "identity", "exposure": "years"}, {}, "needs a link on a log scale"),
    ],
)
def test_refusals_name_the_cause(options, change, message):
    with pytest.raises(ValueError, match=message):
        dl.GLM(features=["g"], **options).fit(POLICIES.assign(**change), "y")


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize("empty", ["b", "_first"])
def test_a_level_with_only_zero_counts_is_named(streaming, copies, empty):
    data = pd.DataFrame(
        {"g": ["a", "a", empty, empty, "c", "c"] * copies, "y": [1, 3, 0, 0, 4, 8] * copies}
    )
    with pytest.warns(dl.FitWarning, match="no finite estimate"):
        summary = dl.GLM().fit(data, "y").summary()
    assert summary.flagged == {f"g[{empty}]": "separated"}
    table = summary.table.loc[["Intercept", "g[c]"]]
    assert_allclose(table["estimate"], np.log([2, 3]))
    assert_allclose(table["std_error"] * copies**0.5, [0.5, 0.57735], rtol=1e-5)


def test_a_combination_of_numbers_without_a_finite_estimate_is_named():
    data = drawn("poisson", 200).assign(twin=lambda frame: frame["c"] + (frame["y"] == 0))
    with pytest.warns(dl.FitWarning):
        summary = dl.GLM(features=["a", "c", "twin"]).fit(data, "y").summary()
    assert summary.flagged == {"c": "separated", "twin": "separated"}
    rest = dl.GLM(features=["a", "c"]).fit(data[data["y"] > 0], "y").summary()
    assert_allclose(summary.table.loc["a"], rest.table.loc["a"], rtol=1e-5)


def test_many_levels(streaming):
    shop = np.repeat(np.arange(4200), 3)
    data = pd.DataFrame({"shop": shop, "years": 1.0 + shop % 7, "y": 1 + np.arange(len(shop)) % 5})
    model = dl.GLM(categorical=["shop"], exposure="years").fit(data, "y")
    assert_allclose(model.predict(data), data.groupby("shop")["y"].transform("mean"), rtol=1e-7)
    with pytest.raises(dl.DataError, match=r"levels of 'shop' have only.*\(7\)"):
        model.fit(data.assign(y=data["y"] * (shop != 7)), "y")


@pytest.mark.parametrize(
    ("family", "dispersion", "error"),
    [("gamma", 0.677951, 0.672285), ("tweedie", 1.491168, 0.680229)],
)
def test_dispersion_by_hand(family, dispersion, error):
    data = pd.DataFrame({"g": list("aaabbb"), "y": [1, 2, 6, 4, 5, 15]})
    summary = dl.GLM(family=family).fit(data, "y").summary()
    assert_allclose(summary.table.loc["g[b]"].iloc[:2], [0.980829, error], atol=5e-7)
    assert summary.statistics["dispersion"] == pytest.approx(dispersion, abs=5e-7)
    assert "Dispersion" in str(summary)
    assert "rate ratio" in str(summary)


def test_rates_that_are_not_counts_get_robust_errors(streaming):
    data = drawn("gamma", 3000)
    model = dl.GLM(features=FEATURES).fit(data, "y", "w")
    expected = reference("poisson", "log", data)
    X, mean = expected.model.exog, expected.mu
    bread = np.linalg.inv(X.T * (data["w"] * mean).to_numpy() @ X)
    meat = X.T * ((data["w"] * (data["y"] - mean)) ** 2).to_numpy() @ X
    assert model.model_.fit.cov_type == "HC0"
    assert_allclose(
        model.summary().table["std_error"], (bread @ meat @ bread).diagonal() ** 0.5, rtol=1e-5
    )
    assert "aic" not in model.summary().statistics


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1000, 30_000])
@pytest.mark.parametrize("kind", ["rare", "huge", "exposures", "heavy", "tiny", "bounded"])
def test_hard_data_converges_from_the_defaults(streaming, kind, n_rows):
    random = np.random.default_rng(0)
    x, years = random.standard_normal(n_rows), 10 ** random.uniform(-6, 6, n_rows)
    tail = np.exp(2 * x)
    options, feature, y = {
        "rare": ({}, x, random.poisson(np.exp(x) * 6 / n_rows)),
        "huge": ({}, x, random.poisson(np.exp(15 + 3 * x))),
        "exposures": ({"exposure": "years"}, x, random.poisson(years * np.exp(x - 9))),
        "heavy": (
            {"family": "tweedie"},
            x,
            random.pareto(0.8, n_rows) * (x > random.normal(1, 1, n_rows)),
        ),
        "tiny": ({"family": "gamma"}, x, 1e-20 * random.gamma(0.2, np.exp(4 * x))),
        "bounded": (
            {"family": "gamma", "link": "inverse"},
            tail,
            random.gamma(2, 1e4 / (1e-3 + tail)),
        ),
    }[kind]
    data = pd.DataFrame({"x": feature, "years": years, "y": y})
    model = dl.GLM(features=["x"], **options).fit(data, "y")
    mean = model.predict(data)
    power = 1 if "link" in options else {"tweedie": 1.5, "gamma": 2}.get(options.get("family"), 1)
    X = np.array([np.ones(n_rows), feature]) * mean ** (1 - power)
    assert_allclose(X @ (y - mean) / (np.abs(X) @ mean), 0, atol=1e-7)
    assert model.n_passes_ <= 25


@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_evaluation_against_scikit_learn(streaming, family, power, tmp_path):
    model = dl.GLM(family=family, features=FEATURES, **SHAPES.get(family, {})).fit(
        drawn(family, 500), "y"
    )
    data = drawn(family, 3000, seed=1)
    evaluation = model.evaluate(data, "y", "w")
    y, mean, weight = data["y"], model.predict(data), {"sample_weight": data["w"]}
    order = np.argsort(mean)
    shares = [
        np.append(0, np.cumsum(each.to_numpy()[order])) / each.sum()
        for each in (data["w"], data["w"] * y)
    ]
    assert evaluation.metrics == pytest.approx(
        {
            "n_rows": 3000,
            "n_skipped": 0,
            "mean_deviance": metrics.mean_tweedie_deviance(y, mean, power=power, **weight),
            "d2": metrics.d2_tweedie_score(y, mean, power=power, **weight),
            "gini": 1 - 2 * metrics.auc(*shares),
            "rmse": metrics.root_mean_squared_error(y, mean, **weight),
            "mae": metrics.mean_absolute_error(y, mean, **weight),
        }
    )
    deciles = evaluation.deciles
    assert_allclose(deciles["exposure"], data["w"].sum() / 10, rtol=0.01)
    assert_allclose(
        deciles["exposure"] @ deciles[["predicted", "actual"]], [data["w"] @ mean, data["w"] @ y]
    )
    assert [axes.get_title()[:6] for axes in evaluation.plot().axes] == ["Actual", "Lorenz"]


def test_deviance_explained_gives_the_exposure_no_credit():
    model = dl.GLM(exposure="years").fit(POLICIES, "y")
    doubled = POLICIES.assign(y=2 * POLICIES["y"])
    null = dl.GLM(exposure="years").fit(doubled, "y").summary().statistics["null_deviance"]
    deviance = 4 * metrics.mean_poisson_deviance(doubled["y"], model.predict(doubled))
    assert model.score(doubled, "y") == pytest.approx(1 - deviance / null)
    assert_allclose(model.evaluate(POLICIES, "y").deciles, [[2, 2, 4], [5, 5, 6]])


@dataclass(frozen=True)
class InverseGaussian(ExponentialFamily):
    name, support = "inverse_gaussian", Support(0, has_ends=False)

    def variance(self, mean):
        return mean**3

    def unit_deviance(self, target, mean):
        return (target - mean) ** 2 / (target * mean**2)


def test_a_new_family_is_one_small_class(streaming):
    data = drawn("gamma", 4000)
    summary = dl.GLM(family="inverse_gaussian", features=["a", "c"]).fit(data, "y").summary()
    family = sm.families.InverseGaussian(LINKS["log"]())
    expected = sm.GLM(data["y"], sm.add_constant(data[["a", "c"]]), family).fit(
        tol=1e-13, tol_criterion="params"
    )
    assert_allclose(
        summary.table.iloc[:, :2], np.column_stack([expected.params, expected.bse]), rtol=1e-5
    )


ORDERS = {"Group": ["<1l", "1-1.5l", "1.5-2l", ">2l"], "Age": ["<25", "25-29", "30-35", ">35"]}
PUBLISHED = {
    "insurance": (
        {"formula": "Claims ~ C(District) + poly(Group, 3) + poly(Age, 3)", "exposure": "Holders"},
        None,
    ),
    "clotting_inverse": ({"formula": "lot1 ~ log(u)", "family": "gamma", "link": "inverse"}, None),
    "clotting_log": ({"formula": "lot1 ~ log(u)", "family": "gamma"}, None),
    "menarche": ({"formula": "I(Menarche / Total) ~ Age", "family": "binomial"}, "Total"),
    "quine_main_effects": (
        {"formula": "Days ~ Eth + Sex + Age + Lrn", "family": "negative_binomial"},
        None,
    ),
    "quine_interactions": (
        {"formula": "Days ~ Eth * Age * Lrn * Sex", "family": "negative_binomial"},
        None,
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")
def test_published_results(shared_data, name):
    published = json.loads((shared_data / "models" / "published.json").read_text())[name]
    data, (options, weight) = (
        pd.read_csv(shared_data / "models" / published["file"]),
        PUBLISHED[name],
    )
    if name == "insurance":
        data = data.assign(
            **{column: data[column].map(order.index) for column, order in ORDERS.items()}
        )
    model = dl.GLM(**options).fit(data, sample_weight=weight)
    summary = model.summary()
    table = summary.table.rename(lambda term: term.replace("[", "").replace("]", ""))
    if name == "insurance":
        # R's contrasts have unit length over the 4 levels, and poly's over the 64 rows.
        table = table.set_axis(list(published["terms"])).mul([1] * 4 + [0.25] * 6, axis=0)

    def assert_as_printed(value, text):
        digits = len(text.partition(".")[2])
        rel = 1e-3 if name == "quine_main_effects" else 2e-4
        assert value == pytest.approx(float(text), rel=rel, abs=0.51 * 10.0**-digits)

    for term, printed in published["terms"].items():
        for column, text in printed.items():
            assert_as_printed(table.loc[term, column], text)
    found = summary.statistics | {"residual_deviance": summary.statistics["deviance"]}
    found |= {"theta": model.theta_} if "quine" in name else {}
    for statistic in published["statistics"].keys() & found.keys():
        assert_as_printed(found[statistic], published["statistics"][statistic])


@pytest.mark.parametrize("terms", [{}, {"features": ["x1"]}, {"formula": "~ x1"}])
def test_an_exposure_may_be_an_arrays_first_column(terms):
    X, y = np.array([[1.0, 0], [3, 0], [2, 1], [4, 1]]), np.array([2, 6, 7, 23])
    assert_allclose(dl.GLM(exposure="x0", **terms).fit(X, y).predict(X), [2, 6, 10, 20])


@pytest.mark.parametrize("family", ["poisson", "tweedie", "negative_binomial"])
def test_an_identity_link_says_when_the_best_mean_is_zero(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(list("abc"), 300), "x": rng.random(300)})
    data["y"] = rng.poisson(2 + data.x) * (data.g != "b")
    with pytest.warns(dl.ConvergenceWarning, match="Use the log link"):
        model = dl.GLM(family=family, link="identity", formula="y ~ x + g").fit(data)
    assert not model.converged_


def test_robust_errors_use_the_expected_information():
    data = drawn("gamma", 400)
    model = dl.GLM(family="gamma", features=["c"], cov_type="HC0").fit(data, "y")
    X = sm.add_constant(data["c"]).to_numpy()
    scores, bread = X.T * (data["y"].to_numpy() / model.predict(data) - 1), np.linalg.inv(X.T @ X)
    assert_allclose(model.cov_params(), bread @ scores @ scores.T @ bread, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rare", [0.0, 1.0])
@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_proportion_with_fewer_events_than_a_sample_would_meet(streaming, link, rare):
    random = np.random.default_rng(1)
    x, y = random.standard_normal(30_000), np.full(30_000, 1 - rare)
    y[random.choice(30_000, 5, replace=False)] = rare
    model = dl.GLM(family="binomial", link=link).fit(pd.DataFrame({"x": x, "y": y}), "y")
    links = {"logit": sm.families.links.Logit, "cloglog": sm.families.links.CLogLog}
    family = sm.families.Binomial(links[link]())
    expected = sm.GLM(y, sm.add_constant(x), family).fit(tol=1e-14, maxiter=500).params
    assert_allclose([model.intercept_, *model.coef_], expected, rtol=1e-6)


def test_a_search_is_refused_at_the_first_alpha_that_gives_a_mean_out_of_range():
    """The line of the other rows gives the last one a negative mean, unless it is shrunk."""
    random = np.random.default_rng(0)
    x = random.uniform(0, 4, 299)
    rows = pd.DataFrame({"x": [*x, -3], "y": [*random.poisson(2 + 2 * x), 1]})
    assert dl.GLMCV(link="identity", alphas=[10, 0.3]).fit(rows, "y").alpha_ == 0.3
    with pytest.raises(dl.DataError, match=r"At an alpha of 0\.01, a held-out row gets a mean out"):
        dl.GLMCV(link="identity", alphas=[10, 0.3, 0.01, 1e-5]).fit(rows, "y")


def test_alphas_without_a_loss_are_left_out_once_the_loss_has_risen():
    losses = np.array([[3.0, 1.0, 2.0, np.inf], [3.0, 1.0, 2.0, 0.0]])
    alphas, kept = _with_finite_losses([4, 3, 2, 1], Validation(losses, np.zeros((4, 1, 1))))
    assert (alphas, kept.losses.shape, len(kept.path)) == ([4, 3, 2], (2, 3), 3)
