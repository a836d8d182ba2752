"""Residuals, leverages and Cook's distances, against statsmodels and R's formulas."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import dlinear as dl
from tests.cli.test_cli import run  # noqa: F401

COLUMNS = ["prediction", "residual", "standardized", "leverage", "cooks_distance"]
links, families = sm.families.links, sm.families
# Statsmodels doubts some links that R allows.
pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")


@pytest.fixture(scope="module")
def rows():
    random, n = np.random.default_rng(0), 150
    x, g = random.uniform(size=n), random.choice(list("abc"), n)
    mean = 2 + x + (g == "b")
    trials = random.integers(1, 9, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": 1000 + random.normal(size=n),
            "g": g,
            "w": trials,
            "years": random.uniform(0.5, 2, n),
            "shop": random.integers(0, 12, n),
            "y": random.gamma(5, mean / 5),
            "count": random.poisson(mean + 2),
            "share": random.binomial(trials, mean / 7) / trials,
            "label": (random.uniform(size=n) < mean / 6).astype(int),
        }
    )


def as_in_r(fit, weight=1.0):
    """R's formulas. Statsmodels standardizes Pearson residuals, and uses the observed Hessian."""
    family, design = fit.model.family, fit.model.exog
    root = np.sqrt(weight * family.weights(fit.mu))
    leverage = (np.linalg.qr(design * np.asarray(root)[:, None])[0] ** 2).sum(axis=1)
    standardized = fit.resid_deviance / np.sqrt(fit.scale * (1 - leverage))
    cook = (fit.resid_pearson / (1 - leverage)) ** 2 * leverage / (fit.scale * design.shape[1])
    return np.column_stack([fit.mu, fit.resid_deviance, standardized, leverage, cook])


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC1"}, {"cluster": "shop"}])
def test_least_squares_matches_statsmodels_from_a_loaded_model(rows, errors, tmp_path):
    formula = "np.log(y) ~ x * g + z"
    dl.LinearRegression(formula=formula[3:], **errors).fit(rows).save(tmp_path / "model.json")
    found = dl.load(tmp_path / "model.json").residuals(rows, keep=["y"]).compute()
    fit = smf.ols(formula, rows).fit()
    own = fit.get_influence()
    parts = own.resid_studentized_internal, own.hat_matrix_diag, own.cooks_distance[0]
    assert list(found) == ["y", *COLUMNS]
    expected = np.column_stack([rows["y"], fit.fittedvalues, fit.resid, *parts])
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_linear_residual_is_not_weighted_but_the_others_are(rows):
    found = dl.LinearRegression(formula="y ~ x + g").fit(rows, None, "w").residuals(rows).compute()
    expected = as_in_r(smf.glm("y ~ x + g", rows, var_weights=rows["w"]).fit(), rows["w"])
    expected[:, 1] /= np.sqrt(rows["w"])
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("target", "own", "family"),
    [
        ("count", {"family": "poisson"}, families.Poisson()),
        ("count", {"family": "poisson", "link": "identity"}, families.Poisson(links.Identity())),
        (
            "count",
            {"family": "negative_binomial", "theta": 4},
            families.NegativeBinomial(alpha=0.25),
        ),
        ("count", {"family": "tweedie", "power": 1.5}, families.Tweedie(var_power=1.5)),
        ("y", {"family": "gamma", "cov_type": "HC0"}, families.Gamma(links.Log())),
        ("y", {"family": "gamma", "link": "inverse"}, families.Gamma()),
        ("y", {"family": "gaussian", "link": "log"}, families.Gaussian(links.Log())),
        ("share", {"family": "binomial", "link": "probit"}, families.Binomial(links.Probit())),
        ("share", {"family": "binomial", "link": "cloglog"}, families.Binomial(links.CLogLog())),
    ],
)
def test_a_weighted_glm_follows_the_formulas_of_r(rows, target, own, family):
    formula = f"{target} ~ x + g"
    found = dl.GLM(formula=formula, **own).fit(rows, None, "w").residuals(rows).compute()
    fit = smf.glm(formula, rows, family=family, var_weights=rows["w"]).fit(tol=1e-13)
    np.testing.assert_allclose(found, as_in_r(fit, rows["w"]), rtol=1e-5, atol=1e-6)


def test_an_exposure_and_an_offset_match_statsmodels(rows):
    model = dl.GLM(formula="count ~ g", exposure="years", offset="x").fit(rows)
    given = {"exposure": rows["years"], "offset": rows["x"]}
    own = smf.glm("count ~ g", rows, family=families.Poisson(), **given).fit().get_influence()
    expected = np.column_stack([own.hat_matrix_diag, own.cooks_distance[0]])
    np.testing.assert_allclose(model.residuals(rows).compute()[COLUMNS[3:]], expected, rtol=1e-4)


@pytest.mark.parametrize("positive", ["no", "yes"])
def test_two_classes_are_a_binomial_glm_of_the_positive_one(rows, positive):
    rows = rows.assign(said=np.where(rows["label"], "yes", "no"))
    model = dl.LogisticRegression(features=["x", "g"], positive=positive).fit(rows, "said", "w")
    rows["hit"] = 1.0 * (rows["said"] == positive)
    fit = smf.glm("hit ~ x + g", rows, family=families.Binomial(), var_weights=rows["w"]).fit()
    np.testing.assert_allclose(model.residuals(rows).compute(), as_in_r(fit, rows["w"]), rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.GLM])
def test_dependent_terms_change_nothing(rows, kind, cov_type):
    plain = kind(formula="count ~ x + z + g").fit(rows).residuals(rows).compute()
    with pytest.warns(dl.FitWarning, match="dependent"):
        model = kind(formula="count ~ x + I(x + z) + z + g", cov_type=cov_type).fit(rows)
    np.testing.assert_allclose(model.residuals(rows).compute(), plain, rtol=1e-5)


@pytest.mark.parametrize("cov_type", ["classical", "HC0"])
@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.GLM])
def test_a_row_alone_in_its_level_has_leverage_one_and_no_distance(rows, kind, cov_type):
    rows = rows.assign(g=["0", *rows["g"][1:]])
    found = kind(formula="count ~ x + g", cov_type=cov_type).fit(rows).residuals(rows).compute()
    assert found["leverage"][0] == 1
    assert found["leverage"].sum() == pytest.approx(5)
    assert found.isna().sum().tolist() == [0, 0, 1, 0, 1]


@pytest.mark.parametrize(("degree", "is_known"), [(5, True), (10, False)])
def test_a_leverage_that_rounding_hides_is_null(rows, degree, is_known):
    x = np.linspace(-1, 1, len(rows))
    powers = np.vander(x + 2, degree + 1)[:, :-1]
    found = dl.LinearRegression().fit(powers, rows["y"]).residuals(powers, rows["y"]).compute()
    expected = (np.linalg.qr(np.polynomial.legendre.legvander(x, degree))[0] ** 2).sum(axis=1)
    np.testing.assert_allclose(found["leverage"], expected if is_known else np.nan, rtol=1e-6)


def test_separated_rows_have_no_leverage(rows):
    rows = rows.assign(label=rows["label"] * (rows["g"] != "c"))
    with pytest.warns(dl.FitWarning, match="separate"):
        model = dl.LogisticRegression(formula="label ~ x + g").fit(rows)
    leverage = model.residuals(rows).compute()["leverage"]
    assert leverage.isna().tolist() == (rows["g"] == "c").tolist()
    assert leverage.sum() == pytest.approx(3)


def test_rows_that_a_fit_leaves_out_are_null(rows):
    rows = rows.assign(y=rows["y"].mask(rows.index == 3), w=rows["w"] * (rows.index != 5))
    model = dl.LinearRegression(formula="y ~ x", missing="drop").fit(rows, None, "w")
    with pytest.warns(dl.PredictionWarning, match="missing value in 'y'"):
        found = model.residuals(rows).compute()
    assert found.loc[[3, 5]].isna().all(axis=None)
    assert found["leverage"].sum() == pytest.approx(2)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (dl.LinearRegression(formula="y ~ x", alpha=0.1), "penalty"),
        (dl.LinearRegression(formula="y ~ x | shop"), "absorbed"),
        (dl.LogisticRegression(formula="label ~ x", balance="undersample"), "balance"),
        (dl.LogisticRegression(formula="label ~ x", prevalence=0.1), "prevalence"),
    ],
)
def test_a_model_without_leverages_gives_its_residuals_and_says_why(rows, model, reason, capsys):
    found = model.fit(rows).residuals(rows).compute()
    assert list(found) == COLUMNS[:2]
    assert reason in capsys.readouterr().err
    assert (found["residual"] * (rows[model.model_.target] - found["prediction"]) > 0).all()


def test_an_old_file_with_robust_errors_has_no_leverages(rows, tmp_path, capsys):
    path = tmp_path / "model.json"
    dl.LinearRegression(formula="y ~ x", cov_type="HC0").fit(rows).save(path)
    content = json.loads(path.read_text())
    del content["estimates"]["unscaled"]
    path.write_text(json.dumps(content))
    assert list(dl.load(path).residuals(rows).columns) == COLUMNS[:2]
    assert "refit" in capsys.readouterr().err


def test_refusals(rows):
    with pytest.raises(ValueError, match="two classes"):
        dl.LogisticRegression(formula="g ~ x").fit(rows).residuals(rows)
    with pytest.raises(ValueError, match="fitted with the weights 'w'"):
        dl.GLM(formula="count ~ x").fit(rows, None, "w").residuals(rows.drop(columns="w"))
    with pytest.raises(ValueError, match="without weights"):
        dl.GLM(formula="count ~ x").fit(rows).residuals(rows, sample_weight="w")


@pytest.mark.slow
def test_every_source_gives_the_same_rows(rows, tmp_path):
    rows = rows.set_axis(rows.index * 2 + 7)
    X, y, weight = rows[["x", "z"]], rows["y"], rows["w"]
    model = dl.LinearRegression().fit(X, y, weight.to_numpy())
    expected = model.residuals(rows, sample_weight="w").compute()
    lazy = dd.from_pandas(rows, npartitions=3)
    lazy.to_parquet(tmp_path / "rows", write_index=False)
    for given in [(X, y, weight), (lazy, "y", "w"), (lazy[["x", "z"]], lazy["y"], lazy["w"])]:
        found = model.residuals(*given[:2], sample_weight=given[2]).compute()
        pd.testing.assert_frame_equal(found, expected)
    for given in [(X.to_numpy(), y.to_numpy()), (tmp_path / "rows", y.to_numpy())]:
        found = model.residuals(*given, sample_weight=weight.to_numpy()).compute()
        np.testing.assert_allclose(found, expected)
    read = dl.read_parquet(tmp_path / "rows")
    found = model.residuals(read[["x", "z"]], read["y"], sample_weight=read["w"]).compute()
    np.testing.assert_allclose(found, expected)
    assert model.residuals_to_parquet(tmp_path / "rows", tmp_path / "out", sample_weight="w") == 150
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out"), expected)


def test_the_command_writes_parquet(rows, run):  # noqa: F811
    rows.to_csv("rows.csv", index=False)
    model = dl.LogisticRegression(features=["x", "g"]).fit(rows, "label", "w")
    model.save("model.json")
    assert "150 rows" in run("residuals model.json rows.csv --out out --keep label,shop").err
    expected = model.residuals(rows, keep=["label", "shop"]).compute()
    pd.testing.assert_frame_equal(pd.read_parquet("out"), expected, check_dtype=False)
