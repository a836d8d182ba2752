"""Variance inflation factors, and the level of a summary's intervals."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.outliers_influence import variance_inflation_factor

import dlinear as dl
from tests.cli.test_cli import run  # noqa: F401
from tests.evaluation.test_report import text_of
from tests.model.test_diagnostics import rows  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize("errors", [{}, {"cov_type": "HC3"}, {"cluster": "shop"}])
def test_single_terms_match_statsmodels(rows, errors):
    summary = dl.LinearRegression(formula="z ~ x + y + count", **errors).fit(rows).summary()
    X = sm.add_constant(rows[["x", "y", "count"]]).to_numpy()
    assert_allclose(summary.vif, [variance_inflation_factor(X, k) for k in (1, 2, 3)])
    assert summary.to_dict()["vif"] == summary.vif.to_dict()


def test_several_terms_follow_the_determinants_of_car(rows):
    fit = smf.logit("label ~ g + y + x", rows).fit(disp=0)
    covariance = fit.cov_params().to_numpy()[1:, 1:]

    def determinant(places):
        return np.linalg.det(covariance[np.ix_(places, places)])

    pairs = [([0, 1], [2, 3]), ([2], [0, 1, 3]), ([3], [0, 1, 2])]
    expected = [determinant(a) * determinant(b) / determinant(a + b) for a, b in pairs]
    for g in ("g", "C(g, ref='b')"):
        model = dl.LogisticRegression(formula=f"label ~ {g} + y + x").fit(rows)
        assert_allclose(model.summary().vif, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.GLM])
def test_dependent_features_are_infinite_and_leave_the_others_right(rows, kind):
    plain = kind(formula="count ~ x + z + y").fit(rows).summary().vif
    with pytest.warns(dl.FitWarning):
        model = kind(formula="count ~ x + I(x + z) + z + y + one").fit(rows.assign(one=1))
    assert_allclose(model.summary().vif, [np.inf, np.inf, np.inf, plain["y"], np.nan])
    assert model.summary().to_dict()["vif"]["x"] is None


@pytest.mark.parametrize("parameters", [{"formula": "g ~ x"}, {"formula": "label ~ x", "alpha": 1}])
def test_a_model_without_them_is_refused(rows, parameters):
    summary = dl.LogisticRegression(**parameters).fit(rows).summary()
    with pytest.raises(ValueError, match="vif"):
        _ = summary.vif
    assert "vif" not in summary.to_dict()


def test_the_level_sets_the_intervals_by_every_route(rows, run):
    model, bounds = dl.LinearRegression(formula="y ~ x"), ["ci_low", "ci_high"]
    expected = smf.ols("y ~ x", rows[rows["g"] == "a"]).fit().conf_int(0.2)
    models = dl.fit_by(model, rows, by="g")
    assert_allclose(models.summary(level=0.8).table.loc["a"][bounds], expected)
    assert_allclose(models["a"].summary(level=0.8).table[bounds], expected)
    models.save("groups.json")
    models["a"].save("a.json")
    assert {"10%", "90%"} <= set(run("show a.json --level 0.8").out.split())
    for content in (
        run("show groups.json --level 0.8 --json").json["groups"][0],
        run("show a.json ./a.json --level 0.8 --json").json["a.json"],
    ):
        assert content["terms"]["x"]["ci_low"] == pytest.approx(expected.loc["x", 0])
    assert "--level 95" in run("show a.json --level 95").err


@pytest.mark.slow
def test_the_report_has_the_factors(rows, tmp_path):
    model = dl.LinearRegression(formula="z ~ y + g").fit(rows)
    model.evaluate(rows).save_report(tmp_path / "report.html")
    vif = model.summary().vif["g"]
    assert f"g {vif:.4g} 2 {vif**0.25:.4g}" in text_of(tmp_path / "report.html")
