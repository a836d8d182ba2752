"""Smooths and random effects, against what mgcv and lme4 computed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit, ndtri, stdtrit

import dlinear as dl

RESULTS = json.loads((Path(__file__).parents[2] / "fixtures/mgcv-lme4/results.json").read_text())
WAGE = "models/wage.csv", "wage ~ year + s(age) + (1 | education)"
BANK = "real/bank.csv", "I(y == 'yes') ~ housing + s(duration) + s(age) + (1 | job)"
CLAIMS = "Claims ~ Group + (1 | District) + (1 | Age)"
# By name: the table, the formula, the estimator, and the link.
BY_BAM = {
    "gaussian": (*WAGE, dl.LinearRegression(), np.asarray),
    "gamma": (*WAGE, dl.GLM(family="gamma"), np.log),
    "quasipoisson": (*WAGE, dl.GLM(family="quasipoisson"), np.log),
    "negative_binomial": (
        *("models/quine.csv", "Days ~ Eth + (1 | Age)"),
        *(dl.GLM(family="negative_binomial", theta=1.3), np.log),
    ),
    "poisson": ("models/insurance.csv", CLAIMS, dl.GLM(exposure="Holders"), np.log),
    "logit": (*BANK, dl.LogisticRegression(), logit),
    "probit": (*BANK, dl.GLM(family="binomial", link="probit"), ndtri),
}


@pytest.fixture(scope="module")
def computed(shared_data):
    return json.loads((shared_data / "r" / "computed.json").read_text())


def predictors(model, rows, link):
    """Their values and their standard errors, from the ends of the intervals."""
    ends = model.predict_frame(rows, interval="confidence").compute()
    low, high = link(ends["lower"]), link(ends["upper"])
    return (low + high) / 2, (high - low) / 2 / stdtrit(model.model_.fit.df_tests or np.inf, 0.975)


def assert_is_lmer(model, rows, expected):
    summary = model.summary()
    fixed = summary.table.dropna()
    assert_allclose(fixed["estimate"], expected["estimate"], rtol=1e-4)
    assert_allclose(fixed["std_error"], expected["std_error"], rtol=1e-4)
    deviations = [*summary.penalties["std_dev"], summary.statistics["residual_se"]]
    assert_allclose(sorted(deviations), sorted(np.round(expected["deviations"], 6)), rtol=1e-4)
    assert_allclose(model.predict(rows), expected["fitted"], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "estimator", "link"),
    [("mcycle", dl.LinearRegression, np.asarray), ("pima", dl.LogisticRegression, logit)],
)
def test_smooths(shared_data, computed, name, estimator, link):
    expected = computed[name]
    rows = pd.read_csv(shared_data / "r" / expected["file"])
    model = estimator(formula=expected["formula"]).fit(rows)
    assert_allclose(model.summary().penalties["edf"], expected["edf"], rtol=1e-4)
    assert_allclose(model.summary().statistics.get("residual_se", 1) ** 2, expected["scale"], 1e-4)
    found = predictors(model, rows.iloc[expected["rows"]], link)
    assert_allclose(found, [expected["linear_predictor"], expected["std_error"]], rtol=1e-4)


@pytest.mark.parametrize("name", ["sleepstudy", pytest.param("insteval", marks=pytest.mark.slow)])
def test_random_effects(shared_data, computed, name):
    expected = computed[name]
    rows = pd.read_csv(shared_data / "r" / expected["file"])
    model = dl.LinearRegression(formula=expected["formula"]).fit(rows)
    assert_is_lmer(model, rows.iloc[expected["rows"]], expected)


@pytest.mark.parametrize("is_streamed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", BY_BAM)
def test_each_family(shared_data, name, is_streamed, request):
    (file, formula, estimator, link), expected = BY_BAM[name], RESULTS[name]
    rows = pd.read_csv(shared_data / file, sep=";" if "bank" in file else ",")
    if is_streamed:
        request.getfixturevalue("streaming")
    model = estimator.set_params(formula=formula).fit(rows)
    assert_allclose(model.summary().penalties["edf"], expected["edf"], rtol=1e-3)
    found = predictors(model, rows.iloc[RESULTS["rows"]], link)
    assert_allclose(found, [expected["predictor"], expected["std_error"]], rtol=1e-3)


def test_weights_are_precisions(shared_data):
    rows = pd.read_csv(shared_data / "models/grunfeld.csv")
    model = dl.LinearRegression(formula="inv ~ capital + (1 | firm) + (1 | year)")
    model.fit(rows, sample_weight=1 / rows["value"])
    assert_is_lmer(model, rows.iloc[RESULTS["rows"]], RESULTS["weighted"])


@pytest.mark.slow
def test_intercepts_and_slopes_of_many_levels(shared_data):
    rows = pd.read_csv(shared_data / "models/trade.csv.gz").eval("t = Year - 2011")
    formula = "log(Euros) ~ log(dist_km) + t + (1 + t || Origin:Destination:Product) + (1 | Origin)"
    model = dl.LinearRegression(formula=formula).fit(rows)
    assert model.model_.fit.solver == "elimination"
    assert_is_lmer(model, rows.iloc[RESULTS["rows"]], RESULTS["many_levels"])
