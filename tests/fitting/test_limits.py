"""Sizes that are each within their limit, but large together: a quick fit, or a quick refusal."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import estimates, partitioned


def table(n_rows, **n_levels):
    """Each level has as many rows as the others."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({name: random.permutation(n_rows) % n for name, n in n_levels.items()})
    x, z, noise = random.normal(size=(3, n_rows))
    data = data.assign(x=x + 3, z=z, y=x * (data["a"] % 3) + z + noise)
    return data.assign(w=random.uniform(0.5, 2, n_rows), n=random.poisson(np.exp(2 + x / 4)))


@pytest.fixture
def no_matrix(monkeypatch, sizes):
    """A few levels are fitted as a great many are."""
    monkeypatch.setattr("dlinear.stats.blocks.products.MAX_DENSE_LEVELS", 4)
    sizes(max_border_cells=0)


def test_100_classes_with_100_000_levels_are_refused_before_they_are_counted(monkeypatch):
    data = table(200_000, a=100_000, label=100)
    with monkeypatch.context() as patch:
        patch.setattr("dlinear.passes.surveyor.Tally", None)
        with pytest.raises(dl.DataError, match=r"100 classes.*5,000,000.*'a' has.*max_levels=100"):
            dl.LogisticRegression(features=["x", "a"], categorical=["a"], alpha=0.1).fit(
                data, "label"
            )
    pooled = dl.LogisticRegression(formula="label ~ x + C(a, max_levels=100)", alpha=0.1)
    assert pooled.fit(data[:3000]).converged_


@pytest.mark.slow
def test_a_slope_for_each_of_100_000_levels_takes_a_few_passes():
    data = table(300_000, a=100_000)
    model = dl.LinearRegression(formula="y ~ x * C(a)").fit(data)
    x, y = (data[name] - data.groupby("a")[name].transform("mean") for name in "xy")
    slopes = (x * y).groupby(data["a"]).sum() / (x * x).groupby(data["a"]).sum()
    assert model.n_passes_ <= 8
    assert_allclose(model.coef_[0] + np.append(0, model.coef_[-99_999:]), slopes, 1e-7, 1e-7)


@pytest.mark.slow
def test_a_wide_spline_for_each_of_3_000_levels_needs_a_penalty():
    model = dl.LinearRegression(formula="y ~ ns(x, df=100):C(a)")
    with pytest.raises(dl.DataError, match=r"'C\(a\)' has 100 slopes.*16,000,000.*Set alpha"):
        model.fit(table(6000, a=3000))


def test_slopes_past_the_limit_are_fitted_with_a_penalty_or_ample_rows(no_matrix, monkeypatch):
    monkeypatch.setattr("dlinear.fitting.many_terms.preconditioners.MAX_SLOPE_CELLS", 10)
    data, model = table(400, a=10), dl.LinearRegression(formula="y ~ z * C(a)")
    expected = smf.ols(model.formula, data).fit().predict(data)
    assert_allclose(model.fit(data).predict(data), expected, atol=1e-6)
    with pytest.raises(dl.DataError, match="Set alpha above 0"):
        model.fit(data[:100])
    assert model.set_params(alpha=0.01).fit(data[:100]).converged_


def test_a_level_whose_slope_is_all_but_undetermined_is_refused(no_matrix):
    data = table(100, a=10)
    data["x"] = data["x"].mask(data["a"] == 7, 1 + 1e-6 * data["z"])
    model = dl.LinearRegression(formula="y ~ x * C(a)")
    with pytest.raises(dl.DataError, match=r"too alike.*'a\[7\]'. Measure 'x' from"):
        model.fit(data)
    assert model.set_params(alpha=1e-6).fit(data).converged_


def test_two_large_factors_crossed_give_the_means_of_their_cells():
    data = table(40_000, a=5000, b=5)
    with pytest.warns(dl.FitWarning, match="dependent"):  # some cells of the baselines are empty
        model = dl.LinearRegression(formula="y ~ C(a) * C(b)").fit(data)
    assert model.n_passes_ <= 8
    assert_allclose(model.predict(data), data.groupby(["a", "b"])["y"].transform("mean"), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula",
    [
        "x * C(a)",
        "0 + x * C(a)",
        "x:C(a) + C(b)",
        "(x + z) * C(a) + x * C(b)",
        "z + C(a) * C(b)",
        "0 + C(a) * C(b)",
        "0 + C(c) + C(a) * C(b)",
        "C(a) + C(a):C(b)",
        "C(a):C(b) + C(a):C(c)",
        "(C(a) + C(b) + C(c))^2",
        "C(a) * C(b) * C(c)",
        "x * C(a) * C(b)",
        "x * z * C(a) + z:x:C(b):C(a)",
    ],
)
@pytest.mark.parametrize("has_gaps", [False, True], ids=["all cells", "some cells"])
@pytest.mark.filterwarnings("ignore:These terms are linearly dependent")
def test_slopes_and_cells_are_those_of_a_dense_fit(request, formula, has_gaps):
    data = table(900, a=5, b=3, c=2)
    if has_gaps:  # among them, cells of the baselines
        data = data[(data["a"] + data["b"]) % 3 > 0]
    reference = smf.wls(f"y ~ {formula.replace('^', '**')}", data, weights=data["w"])
    expected = np.linalg.lstsq(reference.wexog, reference.wendog, rcond=1e-10)[0]
    model = dl.LinearRegression(formula=f"y ~ {formula}")
    flagged = model.fit(data, sample_weight="w").summary().flagged
    dense = None if has_gaps else estimates(model)
    request.getfixturevalue("no_matrix")
    model.fit(data, sample_weight="w")
    assert model.model_.fit.solver == "lbfgs"
    assert model.summary().flagged == flagged
    assert_allclose(model.predict(data), reference.exog @ expected, atol=1e-6)
    if dense is not None:
        assert_allclose(estimates(model), dense, atol=1e-6)


def test_a_likelihood_with_slopes_and_cells_is_that_of_statsmodels(no_matrix):
    data, formula = table(900, a=5, b=3), "n ~ x * C(a) * C(b)"
    model = dl.GLM(family="poisson", formula=formula).fit(partitioned(data, [300]))
    expected = smf.glm(formula, data, family=sm.families.Poisson()).fit()
    assert_allclose(model.predict(data), expected.predict(data), rtol=1e-6)
