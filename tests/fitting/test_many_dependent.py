"""Terms that are dependent, or all but so, among more levels than a dense matrix can hold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import partitioned

MODELS = [(dl.LinearRegression, "y"), (dl.GLM, "n"), (dl.LogisticRegression, "label")]


@pytest.fixture
def panel():
    random = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(360), 12)
    x, noise = random.normal(size=(2, 360))
    data = pd.DataFrame({"unit": unit, "t": t % 4, "treated": unit % 2, "x": x})
    return data.assign(
        y=x * (unit % 3) + data.treated * (5 + (data.t > 2)) + noise,
        n=1 + random.poisson(2, 360),
        label=np.where(t < 2, (t + unit // 2) % 2, random.integers(2, size=360)),
        kind=(t + unit) % 3,
    )


@pytest.fixture
def many(monkeypatch, sizes):
    """From the call on, a few levels are fitted as a great many are."""

    def switch(can_eliminate):
        monkeypatch.setattr("dlinear.stats.blocks.products.MAX_DENSE_LEVELS", 4)
        if not can_eliminate:
            sizes(max_border_cells=0)

    return switch


def test_an_event_study_with_indicators_keeps_its_reference(panel, many):
    many(can_eliminate=True)
    model = dl.LinearRegression(formula="y ~ treated:C(t, ref=2) + C(unit) + C(t)").fit(panel)
    data = panel.assign(**{f"d{k}": panel.treated * (panel.t == k) for k in (0, 1, 3)})
    expected = smf.ols("y ~ d0 + d1 + d3 + C(unit) + C(t)", data).fit().params[-3:]
    assert model.model_.fit.solver == "elimination"
    assert_allclose(model.summary().table.estimate.filter(like=":"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "target"), [*MODELS, (dl.LogisticRegression, "kind")])
@pytest.mark.parametrize("can_eliminate", [True, False])
def test_dependent_terms_are_those_of_a_small_model(panel, many, kind, target, can_eliminate):
    model = kind(formula=f"{target} ~ treated + x + C(unit)")
    with pytest.warns(dl.FitWarning, match="limit of ridge"):
        flagged, expected = model.fit(panel).summary().flagged, model.coef_
    many(can_eliminate)
    with pytest.warns(dl.FitWarning, match="limit of ridge" if can_eliminate else "arbitrary"):
        model.fit(panel)
    assert model.summary().flagged == flagged
    determined = np.s_[:] if can_eliminate else np.s_[..., 1]
    assert_allclose(model.coef_[determined], expected[determined], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ C(unit) / time", "y ~ C(unit) * time"])
@pytest.mark.parametrize("step", [1e-2, 10.0, 1e3])
def test_slopes_in_short_sessions_are_refused_with_a_remedy(panel, many, formula, step):
    many(can_eliminate=False)
    data = panel.assign(time=1.7e9 + 1e6 * panel.unit + step * panel.x)
    model = dl.LinearRegression(formula=formula)
    with pytest.raises(dl.DataError, match="Measure 'time' from each level's own mean or first"):
        model.fit(partitioned(data, [100, 205]))
    data["time"] -= data.groupby("unit").time.transform("first")
    expected = smf.ols(formula, data).fit().fittedvalues
    assert_allclose(model.fit(partitioned(data, [100, 205])).predict(data), expected, atol=1e-6)


def test_separation_that_gradients_take_for_an_optimum_is_refused(panel, many):
    many(can_eliminate=False)
    leak = (2 * panel.label - 1) * (panel.index % 24 == 3) + panel.x
    with pytest.raises(dl.DataError, match=r"separate.*'leak'.*Set alpha"):
        dl.LogisticRegression(formula="label ~ x + leak + C(unit)", tol=1e-4).fit(
            panel.assign(leak=leak)
        )
