"""HC3, against statsmodels and against the jackknife that it stands for."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from tests.model.test_diagnostics import rows  # noqa: F401

# ruff: noqa: F811


def errors(kind, formula, rows, weight=None, **parameters):
    model = kind(formula=formula, cov_type="HC3", **parameters).fit(rows, None, weight)
    return model.summary().table["std_error"]


@pytest.mark.parametrize("weight", [None, "w"])
def test_least_squares_matches_statsmodels_in_one_more_pass(rows, weight):
    model = dl.LinearRegression(formula="y ~ x * g + z", cov_type="HC3").fit(rows, None, weight)
    fit = smf.wls("y ~ x * g + z", rows, weights=rows.get(weight, 1.0)).fit(cov_type="HC3")
    expected = fit.bse.rename(lambda name: name.replace("T.", ""))
    assert_allclose(model.summary().table["std_error"][expected.index], expected, rtol=1e-7)
    assert model.n_passes_ == 2


@pytest.mark.parametrize("route", ["sizes", "streaming"])
def test_a_glm_uses_the_leverages_of_its_working_weights(rows, route, request):
    """As R's sandwich package does. For a GLM, statsmodels gives HC0 under this name."""
    request.getfixturevalue(route)
    family = sm.families.Binomial(sm.families.links.Probit())
    fit = smf.glm("share ~ x + z", rows, family=family, var_weights=rows["w"]).fit(tol=1e-13)
    X, working = fit.model.exog, rows["w"].to_numpy() * family.weights(fit.mu)
    pulls = X @ np.linalg.inv(X.T @ (working[:, None] * X))
    left = 1 - working * (pulls * X).sum(axis=1)
    changes = pulls * (fit.model.score_factor(fit.params) / left)[:, None]
    found = errors(dl.GLM, "share ~ x + z", rows, "w", family="binomial", link="probit")
    assert_allclose(found, np.linalg.norm(changes, axis=0), rtol=1e-5)


@pytest.mark.parametrize("target", ["label", "g"])
def test_a_classifiers_weights_are_repeated_rows(rows, target):
    repeated = rows.loc[rows.index.repeat(rows["w"])]
    found = errors(dl.LogisticRegression, f"{target} ~ x + y", rows, "w")
    assert_allclose(found, errors(dl.LogisticRegression, f"{target} ~ x + y", repeated), rtol=1e-6)


def test_three_classes_sum_the_newton_steps_that_leave_each_row_out(rows):
    rows = rows.assign(h=np.where(rows["shop"] < 5, "u", "v"))
    fit = sm.MNLogit(rows["g"], np.c_[np.ones(len(rows)), rows["x"], rows["h"] == "v"]).fit(disp=0)
    X, p = fit.model.exog, fit.predict()[:, 1:]
    own = [np.kron(np.diag(a) - np.outer(a, a), np.outer(x, x)) for a, x in zip(p, X, strict=True)]
    scores = fit.model.score_obs(fit.params.to_numpy())
    steps = np.linalg.solve(np.sum(own, axis=0) - own, scores[:, :, None])[:, :, 0]
    found = errors(dl.LogisticRegression, "g ~ x + h", rows)
    assert_allclose(found, np.linalg.norm(steps, axis=0), rtol=1e-6)


def test_a_row_is_left_out_with_the_weight_that_balance_gave_it(rows):
    rows = rows[(rows["label"] == 0) | (rows.index % 3 == 0)]
    weighted = rows.assign(w=1 / rows.groupby("label")["x"].transform("size"))
    expected = errors(dl.GLM, "label ~ x + y", weighted, "w", family="binomial")
    found = errors(dl.LogisticRegression, "label ~ x + y", rows, balance="weights")
    assert_allclose(found[1:], expected[1:], rtol=1e-6)


@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.GLM])
def test_a_row_of_leverage_one_changes_no_other_error(rows, kind):
    alone = pd.concat([rows, rows[:1].assign(g="d")])
    found = errors(kind, "count ~ x + g", alone)
    assert np.isnan(found.pop("g[d]"))
    assert_allclose(found, errors(kind, "count ~ x + g", rows), rtol=1e-6)


@pytest.mark.parametrize("target", ["label", "g"])
def test_a_separated_row_changes_no_other_error(rows, target):
    alone = pd.concat([rows.assign(h="u"), rows[:1].assign(h="v")])
    with pytest.warns(dl.FitWarning, match="separate"):
        found = errors(dl.LogisticRegression, f"{target} ~ x + h", alone).dropna()
    assert_allclose(found, errors(dl.LogisticRegression, f"{target} ~ x", rows), rtol=1e-5)


@pytest.mark.parametrize("kind", [dl.LinearRegression, dl.GLM])
def test_one_absorbed_effect_is_as_its_indicators(rows, kind):
    found = errors(kind, "count ~ x + g | shop", rows, "w")
    expected = errors(kind, "count ~ x + g + C(shop)", rows, "w")
    assert_allclose(found, expected[found.index], rtol=1e-5)
    with pytest.raises(ValueError, match="one absorbed effect"):
        errors(kind, "count ~ x | shop + g", rows)


def test_groups_get_their_own_errors(rows):
    models = dl.fit_by(dl.GLM(formula="count ~ x", cov_type="HC3"), rows, by="g")
    expected = errors(dl.GLM, "count ~ x", rows[rows["g"] == "b"])
    assert_allclose(models["b"].summary().table["std_error"], expected, rtol=1e-6)
