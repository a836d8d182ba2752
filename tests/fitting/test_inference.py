"""Standard errors that are valid, or absent with the reason given."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from tests.tables import FEATURES, FORMULA, L, mixed, partitioned


def as_table(result):
    columns = [result.params, result.bse, result.tvalues, result.pvalues, result.conf_int()]
    return pd.concat(columns, axis=1).rename(lambda name: name.replace("[T.", "["))


@pytest.mark.parametrize(
    ("cov_type", "expected", "n_passes"),
    [("auto", [1.212436, 0.648074], 1), ("HC0", [0.380263, 0.328024], 2)],
)
def test_one_row_a_partition(cov_type, expected, n_passes):
    model = dl.LinearRegression(cov_type=cov_type).fit(partitioned(L, [1, 2, 3]), "y")
    assert_allclose(model.summary().table["std_error"], expected, atol=5e-7)
    assert model.n_passes_ == n_passes


@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1"])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_linear_against_statsmodels(streaming, cov_type, weight, fit_intercept):
    data = mixed(3000)
    features = FEATURES if fit_intercept else FEATURES[:3]
    model = dl.LinearRegression(features=features, cov_type=cov_type, fit_intercept=fit_intercept)
    summary = model.fit(data, "y", weight).summary()
    formula = f"y ~ {FORMULA}" if fit_intercept else "y ~ 0 + a + b + c"
    result = smf.wls(formula, data, weights=data.get(weight, 1.0)).fit(
        method="qr", cov_type=cov_type.replace("classical", "nonrobust"), use_t=True
    )
    assert_allclose(summary.table, as_table(result).loc[summary.table.index], rtol=1e-7)
    expected = {
        "r_squared": result.rsquared,
        "adj_r_squared": result.rsquared_adj,
        "residual_se": result.scale**0.5,
        "df_model": result.df_model,
        "df_resid": result.df_resid,
    }
    if cov_type == "classical":
        expected |= {"f_statistic": result.fvalue, "f_p_value": result.f_pvalue}
    assert summary.statistics == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_logistic_against_statsmodels(streaming, cov_type, weight):
    data = mixed(6000)
    model = dl.LogisticRegression(features=FEATURES, cov_type=cov_type).fit(data, "label", weight)
    rows = data.loc[data.index.repeat(data.get(weight, 1))].reset_index()
    result = smf.logit(f"label ~ {FORMULA}", rows).fit(
        disp=False, tol=1e-12, cov_type="nonrobust" if cov_type == "classical" else "HC0"
    )
    summary = model.summary()
    expected = as_table(result).loc[summary.table.index].set_axis(summary.table.columns, axis=1)
    if cov_type == "HC1":
        expected = expected[["std_error"]] * np.sqrt(result.nobs / result.df_resid)
    for column in expected.columns.difference(["p_value"]):
        assert_allclose(summary.table[column], expected[column], rtol=1e-5, atol=1e-6)
    assert summary.statistics == pytest.approx(
        {
            "deviance": -2 * result.llf,
            "null_deviance": -2 * result.llnull,
            "aic": result.aic,
            "bic": result.bic,
            "df_resid": result.df_resid,
        },
        rel=1e-9,
    )
    assert_allclose(
        summary.odds_ratios["estimate"],
        np.exp(as_table(result).iloc[:, 0][summary.table.index]),
        rtol=1e-6,
    )


def test_robust_errors_and_a_tuned_threshold_share_one_pass(streaming):
    data = mixed(6000)
    plain = dl.LogisticRegression(features=FEATURES).fit(data, "label")
    both = dl.LogisticRegression(features=FEATURES, cov_type="HC0", threshold="f1").fit(
        data, "label"
    )
    assert both.n_passes_ == plain.n_passes_ + 1


@pytest.mark.parametrize(
    ("kind", "target"), [(dl.LinearRegression, "y"), (dl.LogisticRegression, "label")]
)
def test_penalised_terms_get_no_p_value_and_the_reason_is_given(kind, target):
    summary = kind(features=FEATURES, alpha=0.1).fit(mixed(200), target).summary()
    assert summary.table.drop(columns="estimate").isna().all(axis=None)
    assert "a penalty biases the estimates" in str(summary)
    assert "aic" not in summary.statistics


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"balance": "undersample"},
        {"balance": "oversample"},
        {"balance": "weights"},
        {"prevalence": 0},
    ],
    ids=str,
)
@pytest.mark.long
def test_intervals_cover_the_truth_95_times_in_100(options):
    random, truth, covered = np.random.default_rng(0), np.array([-3.0, 1.0]), []
    for seed in range(500):
        x = random.standard_normal(3000)
        y = random.random(len(x)) < expit(truth[0] + truth[1] * x)
        if "prevalence" in options:
            nodes, weights = np.polynomial.hermite_e.hermegauss(40)
            options = {
                "prevalence": np.average(expit(truth[0] + truth[1] * nodes), weights=weights)
            }
            kept = y | (random.random(len(x)) < 0.1)
            x, y = x[kept], y[kept]
        table = (
            dl.LogisticRegression(random_state=seed, **options).fit(x[:, None], y).summary().table
        )
        covered.append((table["ci_low"] < truth) & (truth < table["ci_high"]))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)


def test_oversampling_invents_no_precision():
    data = mixed(5000, log_odds=-3)
    X, y = data[["a", "c"]], data["label"]
    plain, oversampled = (
        dl.LogisticRegression(balance=balance).fit(X, y).summary().table["std_error"]
        for balance in (None, "oversample")
    )
    weight = np.where(y, (y == 0).sum() / y.sum(), 1)
    naive = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), freq_weights=weight).fit().bse
    assert (naive.to_numpy() < 0.6 * plain).all()
    assert (oversampled > 0.95 * plain).all()


@pytest.mark.parametrize(
    ("level", "absent"), [("z", {"g[z]"}), ("A", {"Intercept", "g[p]", "g[q]", "g[r]", "g[s]"})]
)
def test_a_row_alone_in_its_level_gives_no_robust_error(level, absent):
    data = mixed(500)
    data.loc[7, "g"] = level
    summary = dl.LinearRegression(features=FEATURES, cov_type="HC1").fit(data, "y").summary()
    assert set(summary.table.index[summary.table["p_value"].isna()]) == absent
    assert "alone in its level" in str(summary)
    expected = smf.ols(f"y ~ {FORMULA}", data).fit(cov_type="HC1").bse
    assert_allclose(summary.table.loc[["a", "b"], "std_error"], expected[["a", "b"]], rtol=1e-7)
