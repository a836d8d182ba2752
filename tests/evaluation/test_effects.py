"""The effects that a report draws, against statsmodels' tests of the same contrasts."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.evaluation.partial_effects import partial_effects
from tests.tables import mixed, partitioned

DATA = mixed(800)


def effects(model, data=DATA):
    histograms = model.fit(DATA).evaluate(data)._tallies.histograms
    return {effect.title: effect for effect in partial_effects(model.model_, histograms)}


def change(reference, x, **others):
    """The design's rows at each `b`, less that at its mean."""
    frame = pd.DataFrame({"b": np.append(x, DATA.b.mean()), "c": 0.0, "g": "p"} | others)
    rows = np.asarray(patsy.dmatrix(reference.model.data.orig_exog.design_info, frame))
    return rows[:-1] - rows[-1]


@pytest.mark.parametrize("right", ["bs(b, df=4) * g + c", "b * g + c", "0 + g + bs(b, df=4) + c"])
def test_curves_and_bars(right):
    found = effects(dl.LinearRegression(formula=f"y ~ {right}"), partitioned(DATA, [300]))
    reference = smf.ols(f"y ~ {right}", DATA).fit()
    name = "bs(b, df=4)" if "bs" in right else "b"
    main = found[name]
    drawn = [(main.curves[0], change(reference, main.x))]
    if "*" in right:
        drawn.append((found[f"{name}:g"].curves[2], change(reference, main.x, g="r") - drawn[0][1]))
    for curve, rows in drawn:
        expected = reference.t_test(rows)
        assert_allclose(curve.estimate, expected.effect, atol=1e-8)
        assert_allclose(curve.estimate + curve.half_width, expected.conf_int()[:, 1], atol=1e-8)
    assert main.histogram.tolist() == np.histogram(DATA.b, 24)[0].tolist()
    bars = found["g"].bars
    assert {bar.label: bar.rows for bar in bars} == DATA.g.value_counts().to_dict()
    assert (bars[0].note == "reference") == ("*" in right)
    expected = reference.conf_int().loc["g[T.s]" if "*" in right else "g[s]"]
    assert_allclose(bars[3].estimate + np.array([-1, 1]) * bars[3].half_width, expected)


def test_each_class_is_measured_against_the_first():
    effect = effects(dl.LogisticRegression(formula="kind ~ bs(b, df=3)"))[
        "bs(b, df=3), for class 2"
    ]
    reference = smf.mnlogit("kind ~ bs(b, df=3)", DATA).fit(disp=False)
    rows, covariance = change(reference, effect.x), reference.cov_params().to_numpy()[4:, 4:]
    assert_allclose(effect.curves[0].estimate, rows @ reference.params[1], atol=1e-6)
    errors = np.sqrt(np.diag(rows @ covariance @ rows.T))
    assert_allclose(effect.curves[0].half_width, 1.959964 * errors, rtol=1e-4)


def test_effects_are_ranked_whatever_their_units():
    formula = f"I(b / {DATA.b.std()} + 3 * c / {DATA.c.std()}) ~ b + c"
    found = effects(dl.LinearRegression(formula=formula, alpha=1e-9))
    assert list(found) == ["c", "b"]
    assert [each.spread for each in found.values()] == pytest.approx([3, 1], rel=0.02)
    assert np.isnan(found["b"].curves[0].half_width).all()
