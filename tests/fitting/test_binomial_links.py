"""Risk ratios and risk differences: the binomial family under the log and the identity link."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import FitWarning
from tests.tables import estimates

RISKS = pd.DataFrame({"x": [0, 1], "y": [0.2, 0.4], "n": [100, 100]})
LINKS = {"log": sm.families.links.Log(), "identity": sm.families.links.Identity()}


def binomial(link, formula="y ~ x"):
    return dl.GLM(family="binomial", link=link, formula=formula)


@pytest.mark.parametrize(
    ("link", "expected", "variance"),
    [
        ("log", np.log([0.2, 2]), 0.8 / 20 + 0.6 / 40),
        ("identity", [0.2, 0.2], 0.16 / 100 + 0.24 / 100),
    ],
)
def test_two_risks(link, expected, variance):
    each = pd.DataFrame({"x": [0] * 100 + [1] * 100, "y": np.repeat([1, 0] * 2, [20, 80, 40, 60])})
    for model in binomial(link).fit(each), binomial(link).fit(RISKS, sample_weight="n"):
        assert_allclose(estimates(model), expected, rtol=1e-9)
        assert model.summary().table.std_error["x"] == pytest.approx(variance**0.5)
        assert_allclose(model.predict(RISKS), RISKS.y)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_against_statsmodels_with_an_offset(link, streaming):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.random(4000), "o": 0.2 * random.random(4000)})
    data["y"] = 1.0 * (random.random(4000) < 0.15 + 0.5 * data.x + data.o)
    model = binomial(link, "y ~ x + offset(o)").fit(data)
    family, summary = sm.families.Binomial(LINKS[link]), model.summary()
    expected = sm.GLM(data.y, sm.add_constant(data.x), family, offset=data.o).fit(
        [LINKS[link](0.4), 0], tol=1e-13, tol_criterion="params"
    )
    assert_allclose(estimates(model), expected.params, rtol=1e-6)
    assert_allclose(summary.table.std_error, expected.bse, rtol=1e-5)
    assert summary.statistics["aic"] == pytest.approx(expected.aic)


def test_an_offset_that_leaves_little_room_below_one():
    data = pd.DataFrame({"y": [0.9, 0.009], "n": [1000, 1000], "years": [1, 0.01]})
    model = binomial("log", "y ~ offset(log(years))").fit(data, sample_weight="n")
    assert model.intercept_ == pytest.approx(np.log(0.9))


@pytest.mark.parametrize(("link", "risk"), [("log", 1), ("identity", 1), ("identity", 0)])
def test_a_best_fit_on_the_edge_is_named(link, risk):
    with pytest.warns(dl.ConvergenceWarning, match="edge. Use the logit link"):
        model = binomial(link).fit(RISKS.assign(y=[0.2, risk]), sample_weight="n")
    assert not model.converged_


def test_no_events_under_the_log_link_are_separated():
    with pytest.warns(FitWarning, match="separate"):
        model = binomial("log").fit(RISKS.assign(y=[0.2, 0]), sample_weight="n")
    assert model.summary().flagged == {"x": "separated"}
    assert model.intercept_ == pytest.approx(np.log(0.2))
