"""Event studies and combined clusters, against statsmodels on columns that are made by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError


def panel():
    random = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(200), 5)
    data = pd.DataFrame({"unit": unit, "t": t, "state": unit % 7, "treated": 1 * (unit < 18)})
    data["x"], data["flag"] = random.normal(size=200), data.treated == 1
    data["arm"] = np.where(data.flag, "treated", "control")
    mean = data.treated * (t > 2) + random.normal(size=40)[unit] / 3 + t / 5
    data["y"], data["n"] = mean + random.normal(size=200), 1 + random.poisson(np.exp(mean))
    return data.assign(**{f"d{k}": data.treated * (t == k) for k in range(5)})


DATA = panel()


@pytest.mark.parametrize(
    ("right", "periods"),
    [
        ("treated:C(t, ref=2) | unit + t", "0134"),
        ("C(t, ref=2):flag | unit + t", "0134"),
        ("arm:C(t, ref=2) | unit + t", "0134"),
        ("C(t, ref=2) + treated:C(t, ref=2) | unit", "0134"),
        ("C(unit) + C(t) + treated:C(t, ref=2)", "0134"),
        ("treated:C(t) | unit + t", "1234"),
    ],
)
def test_effects_are_against_the_reference_period(right, periods):
    summary = dl.LinearRegression(formula=f"y ~ {right}").fit(DATA).summary()
    names = [f"d{k}" for k in periods]
    expected = smf.ols(f"y ~ {' + '.join(names)} + C(unit) + C(t)", DATA).fit()
    effects = summary.table.filter(like=":", axis=0)
    assert [f"t[{k}]" in name for k, name in zip(periods, effects.index, strict=True)] == [True] * 4
    assert_allclose(effects.estimate, expected.params[names])
    assert_allclose(effects.std_error, expected.bse[names])
    assert not summary.flagged


def test_a_poisson_event_study_predicts_after_saving(tmp_path):
    model = dl.GLM(formula="n ~ treated:C(t, ref=2) | unit + t").fit(DATA)
    model.save(tmp_path / "model.json")
    formula = "n ~ d0 + d1 + d3 + d4 + C(unit) + C(t)"
    expected = smf.glm(formula, DATA, family=sm.families.Poisson()).fit(tol=1e-12)
    assert_allclose(model.summary().table.std_error, expected.bse[-4:], rtol=1e-5)
    assert_allclose(dl.load(tmp_path / "model.json").predict(DATA), expected.mu)


def test_a_reference_holds_beside_effects_where_treatment_varies_within_a_unit():
    data = DATA.assign(treated=DATA.treated.mask(DATA.index == 199, 1))
    data["d4"] = data.treated * (data.t == 4)
    model = dl.LinearRegression(formula="y ~ treated:C(t, ref=2) | unit + t").fit(data)
    expected = smf.ols("y ~ d0 + d1 + d3 + d4 + C(unit) + C(t)", data).fit()
    assert_allclose(model.coef_, expected.params[-4:])
    assert_allclose(model.summary().table.std_error, expected.bse[-4:])


@pytest.mark.parametrize("right", ["x:C(t, ref=2)", "0 + C(t, ref=2)"])
def test_a_reference_without_effect_is_reported(right):
    with pytest.warns(dl.FitWarning, match=r"`ref` of 'C\(t, ref=2\)' has no effect"):
        model = dl.LinearRegression(formula=f"y ~ {right}").fit(DATA)
    assert_allclose(
        model.coef_, smf.ols(f"y ~ {right.replace(', ref=2', '')}", DATA).fit().params[-5:]
    )


@pytest.mark.filterwarnings("ignore:The `ref` of")
@pytest.mark.parametrize("right", ["x:C(t, ref=2)", "C(t, ref=2) + C(t, ref=2):I(x + 1e7)"])
def test_a_reference_never_takes_a_slope_that_the_fit_needs(right):
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(DATA)
    expected = smf.ols("y ~ x:C(t)" + " + C(t)" * ("+" in right), DATA).fit()
    assert_allclose(model.coef_[-5:], expected.params[-5:], rtol=1e-6)


@pytest.mark.parametrize("cluster", ["state:t", "state^t", "~ state ^ t", ["t:state"]])
def test_a_combination_is_one_way_of_clustering(cluster):
    model = dl.LinearRegression(formula="y ~ x + treated", cluster=cluster).fit(DATA)
    groups = {"groups": 5 * DATA.state + DATA.t}
    expected = smf.ols("y ~ x + treated", DATA).fit(cov_type="cluster", cov_kwds=groups)
    assert_allclose(model.summary().table.std_error, expected.bse)
    assert list(model.model_.fit.clusters.values()) == [35]


@pytest.mark.slow
@pytest.mark.parametrize("absorb", ["state^t", "state", "t:state:treated", "unit + t"])
@pytest.mark.parametrize("other", ["", " + arm"])
def test_effects_nest_in_a_combination_as_in_its_column(absorb, other):
    data = DATA.assign(cell=5 * DATA.state + DATA.t)
    found, expected = (
        dl.LinearRegression(formula="y ~ x", absorb=absorb, cluster=way + other).fit(data).summary()
        for way in ("state:t", "cell")
    )
    pd.testing.assert_frame_equal(found.table, expected.table)


def test_a_cluster_name_may_hold_signs_and_three_ways_are_refused():
    data = DATA.rename(columns={"state": "a:b+c"})
    model = dl.LinearRegression(formula="y ~ x", cluster="a:b+c").fit(data)
    assert model.model_.fit.clusters == {"a:b+c": 7}
    for cluster in "state + t + unit", ["state:t", "t^state"]:
        with pytest.raises(OptionError, match="two different"):
            dl.LinearRegression(formula="y ~ x", cluster=cluster).fit(DATA)
