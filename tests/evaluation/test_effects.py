"""The effects that a report draws, against statsmodels' tests of the same contrasts."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.evaluation.drawings import FRAME, drawn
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
    main = found["b"]
    pairs = [(main.curves[0], change(reference, main.x))]
    if "*" in right:
        by_level = found[f"{name}:g"]
        rows = change(reference, by_level.x, g="r") - change(reference, by_level.x)
        pairs.append((by_level.curves[2], rows))
        assert by_level.curves[0].label == f"p, {(DATA.g == 'p').sum()} rows, reference"
    for curve, rows in pairs:
        expected = reference.t_test(rows)
        assert_allclose(curve.estimate, expected.effect, atol=1e-8)
        assert_allclose(curve.estimate + curve.half_width, expected.conf_int()[:, 1], atol=1e-8)
    assert main.histogram.tolist() == np.histogram(DATA.b, 24)[0].tolist()
    bars = found["g"].bars
    assert {bar.label: bar.rows for bar in bars} == DATA.g.value_counts().to_dict()
    assert (bars[0].note == "reference") == ("*" in right)
    if "*" in right:  # at the mean of b
        (expected,) = reference.t_test(change(reference, DATA.b.mean(), g=["s", "p"])).conf_int()
    else:
        expected = reference.conf_int().loc["g[s]"]
    assert_allclose(bars[3].estimate + np.array([-1, 1]) * bars[3].half_width, expected)


def test_each_class_is_measured_against_the_first():
    effect = effects(dl.LogisticRegression(formula="kind ~ bs(b, df=3)"))["b, for class 2"]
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


@pytest.mark.parametrize("right", ["a + I(a ** 2)", "log(a)", "I(1 / a)"])
def test_a_column_is_drawn_once_in_its_own_units(right):
    model = dl.LinearRegression(formula=f"y ~ {right}")
    (effect,) = effects(model).values()
    curve = model.curve("a")
    assert effect.title == effect.x_name == "a"
    assert_allclose([effect.x, effect.curves[0].estimate], [curve.index, curve["effect"]])
    assert effect.spread == pytest.approx(model.predict(DATA).std(), rel=0.03)
    inner = effect.edges[1:-1]
    assert effect.histogram.tolist() == np.bincount(inner.searchsorted(DATA.a)).tolist()
    assert_allclose(effect.edges[[0, -1]], [DATA.a.min(), DATA.a.max()])
    places, widths, heights, _ = zip(*drawn(effect)["histogram"], strict=True)
    assert (places[0], places[-1] + widths[-1] + 1) == pytest.approx(
        (FRAME["left"], FRAME["right"])
    )
    density = effect.histogram / np.diff(effect.edges)
    assert_allclose(heights, max(heights) * density / density.max(), atol=1)


def test_what_no_columns_curve_shows_is_drawn_by_itself():
    model = dl.LinearRegression(formula="y ~ abs(b) + a + I(a / c) + a:w + I(w > 1) | g")
    found = effects(model)
    assert set(found) == {"abs(b)", "a", "I(a / c)", "a:w: slopes", "w", "g"}
    table = model.summary().table
    assert found["a:w: slopes"].bars[0].estimate == table.loc["a:w", "estimate"]
    ratio = found["I(a / c)"]
    expected = table.loc["I(a / c)", "estimate"] * (ratio.x - (DATA.a / DATA.c).mean())
    assert_allclose(ratio.curves[0].estimate, expected)


def test_a_missing_number_has_its_own_bar():
    data = DATA.assign(b=DATA.b.mask(DATA.w == 1))
    model = dl.LinearRegression(formula="y ~ b", missing="indicate").fit(data)
    found = partial_effects(model.model_, model.evaluate(data)._tallies.histograms)
    ((present, missing),) = [each.bars for each in found if each.title == "isnull(b)"]
    assert (present.note, missing.label) == ("reference", "True")
    assert missing.estimate == pytest.approx(data.y[data.w == 1].mean() - data.y[data.w > 1].mean())
