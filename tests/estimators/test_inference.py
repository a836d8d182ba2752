"""Tests, intervals, margins and comparisons, against statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import dlinear as dl
from dlinear.errors import OptionError

FAMILIES, LINKS = sm.families, sm.families.links


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 400
    rows = pd.DataFrame(
        {"x": rng.uniform(1, 4, n), "z": rng.normal(size=n), "w": rng.uniform(1, 3, n)}
    )
    rows = rows.assign(g=rng.choice(list("abc"), n), h=rng.choice(list("uv"), n))
    signal = 0.3 * rows.x - 0.4 * rows.z + 0.5 * (rows.g == "b") - 0.7
    return rows.assign(
        y=signal + rng.normal(size=n),
        hit=(rng.random(n) < expit(signal)).astype(int),
        count=rng.poisson(np.exp(signal) * rows.w),
        cost=rng.gamma(5, 1 / (5 * (3 + signal))),
        label=np.digitize(signal + rng.logistic(size=n), [-0.5, 1]),
    )


def pair(kind, right, table):
    """The same model here and in statsmodels."""
    if kind in ("classical", "HC1"):
        theirs = smf.ols(f"y ~ {right}", table).fit(
            cov_type=kind.replace("classical", "nonrobust"), use_t=True
        )
        return dl.LinearRegression(formula=f"y ~ {right}", cov_type=kind).fit(table), theirs
    target, ours, family = {
        "logistic": ("hit", dl.LogisticRegression(), FAMILIES.Binomial()),
        "probit": (
            "hit",
            dl.GLM(family="binomial", link="probit"),
            FAMILIES.Binomial(LINKS.Probit()),
        ),
        "poisson": ("count", dl.GLM(), FAMILIES.Poisson()),
        "gamma": ("cost", dl.GLM(family="gamma", link="inverse"), FAMILIES.Gamma()),
    }[kind]
    theirs = smf.glm(f"{target} ~ {right}", table, family=family).fit(
        tol=1e-13, use_t=kind == "gamma"
    )
    return ours.set_params(formula=f"{target} ~ {right}", tol=1e-11).fit(table), theirs


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.json")
    return dl.load(tmp_path / "model.json")


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize("kind", ["classical", "HC1", "logistic", "probit", "poisson", "gamma"])
def test_a_loaded_model_agrees_with_statsmodels(kind, table, tmp_path):
    ours, theirs = pair(kind, "g * x + h + z", table)
    ours, covariance = reloaded(ours, tmp_path), theirs.cov_params()
    names = [name.replace("[T.", "[") for name in covariance.index]
    assert_allclose(ours.cov_params().loc[names, names], covariance, rtol=1e-6, atol=1e-12)
    assert ours.cov_params().index.equals(ours.summary().table.index)

    for hypothesis in ["g[b] = g[c], 2 * x - z / 4 = 1", "Intercept + g[b]:x = 0.5", "x = z = 0"]:
        found, wanted = (
            ours.wald_test(hypothesis),
            theirs.wald_test(hypothesis.replace("[", "[T."), scalar=True),
        )
        assert_allclose(
            [found.statistic, found.p_value], [wanted.statistic, wanted.pvalue], rtol=1e-5
        )
    wanted, tests = theirs.wald_test_terms(scalar=True).table, ours.summary().tests
    assert_allclose(tests, wanted.loc[tests.index].iloc[:, :3].astype(float), rtol=1e-5)
    assert ours.wald_test("g:x").statistic == pytest.approx(tests.statistic["g:x"])

    found = ours.predict_frame(table, interval="confidence", level=0.9).compute()
    wanted = np.sort(theirs.get_prediction(table).conf_int(alpha=0.1), axis=1)
    assert_allclose(found[["lower", "upper"]], wanted, rtol=1e-6)


@pytest.mark.parametrize("weight", [None, "w"])
def test_a_prediction_interval_adds_the_rows_own_noise(weight, table, tmp_path):
    model = dl.LinearRegression(formula="y ~ g + x").fit(table, sample_weight=weight)
    weights = table.w.to_numpy() if weight else np.ones(len(table))
    theirs = (
        smf.wls("y ~ g + x", table, weights=weights).fit().get_prediction(table, weights=weights)
    )
    model.predict_to_parquet(table, tmp_path / "out", interval="prediction")
    found = pd.read_parquet(tmp_path / "out")
    assert list(found) == ["prediction", "lower", "upper"]
    assert_allclose(found[["lower", "upper"]], theirs.conf_int(obs=True), rtol=1e-9)
    if weight:
        with pytest.raises(dl.DataError, match="no column 'w'"):
            model.predict_frame(table[["g", "x"]], interval="prediction")


def test_intervals_follow_the_rules_for_unseen_and_separated_levels(table):
    rows = table.assign(hit=table.hit.where(table.g != "c", 0))
    with pytest.warns(dl.FitWarning, match="separate"):
        model = dl.LogisticRegression(formula="hit ~ g + x", unseen="reference").fit(rows)
    with pytest.warns(dl.PredictionWarning):
        found = model.predict_frame(pd.DataFrame({"g": list("a?c"), "x": 2}), interval="confidence")
    lower = found.compute().lower
    assert lower[0] == lower[1] > 0
    assert pd.isna(lower[2])
    assert model.summary().tests.statistic.isna().tolist() == [True, False]
    others = rows[rows.g != "c"]
    wanted = dl.LogisticRegression(formula="hit ~ g + x").fit(others).margins(others).std_error["x"]
    errors = model.margins(rows).std_error
    assert errors.isna().tolist() == [False, True, False]
    assert errors["x"] == pytest.approx(wanted * len(others) / len(rows), rel=1e-4)
    assert model.cov_params()["g[c]"].isna().all()
    with pytest.raises(OptionError, match=r"'g\[c\]' has no standard error"):
        model.wald_test("g")


def test_names_in_a_hypothesis_may_hold_any_character(table):
    rows = table.assign(g=table.g.map({"a": "a", "b": "b, = `]", "c": "c"}))
    model = dl.LinearRegression(formula="y ~ 0 + C(g) + ns(x, df=2) + I(z >= 0)").fit(rows)
    statistics, tests = model.summary().table.statistic, model.summary().tests
    for name in statistics.index:
        assert model.wald_test(f"{name} = 0").statistic == pytest.approx(statistics[name] ** 2)
    for name, feature in {"g": "C(g)", "ns(x, df=2)": "ns(x, df=2)"}.items():
        assert model.wald_test(name).statistic == pytest.approx(tests.statistic[feature])
    assert model.wald_test("g[a] = g[c], g[c] = 1, g[a] = 1").df == 2
    assert list(model.cov_params()) == list(statistics.index)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("x * z = 0", "not linear"),
        ("x / 0 = 1", "not linear"),
        ("x = 1, x = 2", "contradicts"),
        ("x = x", "is empty"),
        ("", "empty part"),
        ("g[a] = 0", "a reference level.*Write 0"),
        ("g[d] = 0", r"no term or feature 'g\[d\]'"),
        ("g = 1", "name one"),
    ],
)
def test_a_wrong_hypothesis_is_explained(hypothesis, message, table):
    with pytest.raises(OptionError, match=message):
        dl.LinearRegression(formula="y ~ g + x + z").fit(table).wald_test(hypothesis)


@pytest.mark.parametrize(
    ("ours", "theirs", "target"),
    [
        (dl.LogisticRegression(), smf.logit, "hit"),
        (dl.GLM(), smf.poisson, "count"),
        (dl.LogisticRegression(), smf.mnlogit, "label"),
    ],
)
def test_margins_agree_with_statsmodels(ours, theirs, target, table, sizes):
    sizes(memory_piece_cells=1000)
    formula = f"{target} ~ h + x + z"
    found = ours.set_params(formula=formula, tol=1e-11).fit(table).margins(table)
    fitted = theirs(formula, table).fit(disp=0)
    # With several classes, only the slopes are compared.
    wanted, rows = fitted.get_margeff(dummy=target != "label"), slice(target == "label", None)
    for column, values in {"estimate": wanted.margeff, "std_error": wanted.margeff_se}.items():
        assert_allclose(
            found[column].to_numpy().reshape(-1, 3).T[rows], values.reshape(3, -1)[rows], rtol=1e-5
        )
    if target == "label":
        wanted = fitted.wald_test(np.eye(8)[[2, 6]], scalar=True)
        assert ours.wald_test("x").statistic == pytest.approx(wanted.statistic)
        assert ours.wald_test("2: z").p_value == pytest.approx(fitted.pvalues.iloc[3, 1])


@pytest.mark.slow
def test_margins_go_through_every_term_that_a_column_enters(table):
    right = (
        "ns(x, df=3) * g + poly(z, 2):log(x) + I(sqrt(x) / exp(z / 9) - x ** z / 50) + abs(z) + g:h"
        " + I(log1p(x) * clip(z, -1, 1)) + I(z * (g == 'b')) + offset(x / 9)"
    )
    model = dl.GLM(formula=f"count ~ {right}", exposure="w").fit(table)
    found, fitted = model.margins(table, sample_weight="w"), model.model_

    def by_differences(coefficients):
        estimates = fitted.estimates.model_copy(update={"values": [coefficients]})
        model.model_ = fitted.model_copy(update={"estimates": estimates})
        moved = [table.assign(**{name: table[name] + h}) for name in "xz" for h in (1e-6, -1e-6)]
        moved += [table.assign(g="c"), table.assign(g="a")]
        means = np.average(model.predict(pd.concat(moved)).reshape(6, -1), axis=1, weights=table.w)
        return (means[::2] - means[1::2]) / [2e-6, 2e-6, 1]

    covariance, values = model.cov_params().to_numpy(), fitted.coefficients[:, 0]
    steps = 1e-3 * np.linalg.cholesky(covariance).T
    slopes = [(by_differences(values + s) - by_differences(values - s)) / 2e-3 for s in steps]
    assert list(found.index) == ["x", "g[b]", "g[c]", "z", "h[v]"]
    assert_allclose(found.estimate[["x", "z", "g[c]"]], by_differences(values), rtol=1e-6)
    assert_allclose(found.std_error[["x", "z", "g[c]"]], np.linalg.norm(slopes, axis=0), rtol=1e-4)


@pytest.mark.parametrize("left", ["y", "hit", "label"])
def test_margins_of_a_category_are_the_same_without_rescoring(left, table, monkeypatch):
    formula = f"{left} ~ poly(x, 2) * C(g, ref='b') + cut(z, [0, 1]) + C(h, max_levels=2)"
    estimator = dl.LinearRegression if left == "y" else dl.LogisticRegression
    model = estimator(formula=formula).fit(table)
    with monkeypatch.context() as patch:
        patch.delattr("dlinear.model.scoring.margins.at_level")
        found = model.margins(table, sample_weight="w")
    monkeypatch.setattr("dlinear.model.scoring.margins.own_factors", lambda *_: [])
    pd.testing.assert_frame_equal(found, model.margins(table, sample_weight="w"), rtol=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log", "identity", "inverse"])
def test_margins_of_many_levels_are_the_differences_of_mean_predictions(link, monkeypatch):
    rng, n_levels = np.random.default_rng(0), 150
    rows = pd.DataFrame({"x": rng.normal(size=1500), "g": np.arange(1500) % n_levels})
    effects = rng.normal(0, 1.5, n_levels)
    rows["y"] = expit(0.1 * rows.x + effects[rows.g] + rng.normal(0, 0.1, 1500))
    family = "gaussian" if link in ("log", "identity", "inverse") else "binomial"
    model = dl.GLM(family=family, link=link, formula="y ~ x + C(g)").fit(rows)
    means = model.predict(rows[["x"]].merge(rows.g[:n_levels], "cross")).reshape(-1, n_levels)
    found = model.margins(rows)
    assert_allclose(found.estimate[1:], (means - means[:, :1]).mean(axis=0)[1:], atol=1e-12)
    monkeypatch.setattr(type(model.model_.link), "strip", 0.0)
    assert_allclose(found.std_error, model.margins(rows).std_error, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::dlinear.errors.FitWarning")
def test_margins_that_the_data_does_not_determine_are_not_tested(table):
    rows = table.assign(fixed=(table.g == "b") * 1.0, twice=2 * table.z)
    for model in [dl.LinearRegression(), dl.GLM()]:
        found = model.set_params(formula="count ~ x * fixed | g").fit(rows).margins(rows)
        assert found.estimate.isna().to_dict() == {"x": False, "fixed": True}
        assert np.isnan(found.std_error["fixed"])
    found = dl.LogisticRegression(formula="label ~ x + z + twice").fit(rows).margins(rows)
    wanted = dl.LogisticRegression(formula="label ~ x + z").fit(rows).margins(rows)
    assert found.std_error.isna().tolist() == [False, True, True] * 3
    assert_allclose(found.std_error[::3], wanted.std_error[::2], rtol=1e-5)


def test_margins_of_steps_are_changes_of_level(table):
    rows = table.assign(
        flag=table.z > 1, day=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.index, "h")
    )
    formula = "y ~ cut(x, [2, 3]) + I(z > 0) + flag + hour(day) + C(weekday(day), max_levels=3)"
    model = dl.LinearRegression(formula=formula).fit(rows)
    pd.testing.assert_frame_equal(
        model.margins(rows).reset_index(drop=True), model.summary().table[1:].reset_index(drop=True)
    )
    assert list(model.margins(rows, columns=["z", "flag"]).index) == [
        "I(z > 0)[True]",
        "flag[True]",
    ]


def test_a_model_without_a_covariance_says_why(table):
    old = dl.load(Path(__file__).parents[1] / "fixtures" / "model-v1" / "linear.json")
    ridge = dl.LinearRegression(formula="y ~ x", alpha=0.1).fit(table)
    for model, message in [(old, "version 1.*Refit"), (ridge, "a penalty biases")]:
        for use in [
            lambda m: m.cov_params(),
            lambda m: m.wald_test("x"),
            lambda m: m.summary().tests,
            lambda m: m.predict_frame(table, interval="confidence"),
        ]:
            with pytest.raises(OptionError, match=message):
                use(model)
    with pytest.raises(OptionError, match="Refit"):
        old.margins(table.assign(**dict.fromkeys(old.feature_names_in_, 0)))
    assert_allclose(ridge.margins(table).iloc[0, :2], [ridge.coef_[0], np.nan])


def test_models_are_compared_side_by_side(table):
    plain = dl.LinearRegression(formula="y ~ x").fit(table)
    rich = dl.LogisticRegression(formula="hit ~ x + g").fit(table.assign(g=table.g + "<i>"))
    comparison = dl.compare(plain, rich, names=["plain", "rich"])
    pd.testing.assert_frame_equal(comparison.table["rich"], rich.summary().table)
    assert comparison.table["plain"].estimate.isna().tolist() == [False, False, True, True]
    assert f"({plain.summary().table.std_error['x']:.6g})" in str(comparison)
    assert str(comparison).index("Target") < str(comparison).index("Deviance")
    assert "g[b&lt;i&gt;]" in comparison._repr_html_()
    assert json.loads(json.dumps(comparison.to_dict()))["rich"]["tests"]["g"]["df"] == 2


def test_rows_without_weight_are_not_reported_as_null_margins(recwarn):
    rows = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1.0, 3, 5, 7.5], "w": [1, 0, 2, 1]})
    model = dl.LinearRegression(features=["x"]).fit(rows, "y")
    assert model.margins(rows, sample_weight="w")["estimate"]["x"] == pytest.approx(2.15)
    assert not recwarn.list


@pytest.mark.parametrize(("gap", "is_known"), [(1e-5, True), (1e-9, False)])
def test_a_variance_that_is_lost_to_rounding_is_not_reported(gap, is_known):
    x, z, noise = np.random.default_rng(0).standard_normal((3, 500))
    rows = pd.DataFrame({"x": x, "z": z, "near": x + gap * z, "y": x + noise})
    model, alike = (dl.LinearRegression(formula=f"y ~ x + {n}").fit(rows) for n in ("near", "z"))
    found, wanted = (m.predict_frame(rows, interval="confidence").compute() for m in (model, alike))
    if is_known:
        assert_allclose(found["upper"], wanted["upper"], atol=1e-6)
        statistic = model.wald_test("x + near = 1").statistic
        assert_allclose(statistic, alike.wald_test("x = 1").statistic, rtol=1e-4)
    else:
        # Only a row near the means has a variance whose terms do not cancel.
        widths = ((found["upper"] - found["lower"]) / (wanted["upper"] - wanted["lower"])).dropna()
        assert len(widths) < 5
        assert_allclose(widths, 1, rtol=1e-2)
        with pytest.raises(OptionError, match="rounding"):
            model.wald_test("x + near = 1")
