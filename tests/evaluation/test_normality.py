"""The Q-Q plot, against the sorted residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import dlinear as dl


@pytest.mark.parametrize("n_rows", [1, 7, 20_000])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_points_are_order_statistics_out_to_both_ends(n_rows, unit, streaming):
    random = np.random.default_rng(n_rows)
    x, weight = random.normal(size=20_000), random.uniform(0.1, 9, 20_000)
    rows = pd.DataFrame({"x": x, "w": weight, "y": unit * (x + random.standard_t(2, len(x)))})
    model, rows = dl.LinearRegression(formula="y ~ x").fit(rows[:50], None, "w"), rows[:n_rows]
    points = model.evaluate(rows).qq
    ranks = np.round(n_rows * ndtr(points["normal"]) - 0.5).astype(int)
    ordered = np.sort((rows["y"] - model.predict(rows)) * np.sqrt(rows["w"]))
    assert_allclose(points["residual"], ordered[ranks], rtol=2e-3)
    assert (ranks.min(), ranks.max()) == (0, n_rows - 1)
    assert len(points) <= 201


def test_normal_residuals_lie_on_the_line():
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    rows = pd.DataFrame({"x": x, "y": x + 3 * noise})
    evaluation = dl.LinearRegression(formula="y ~ x").fit(rows).evaluate(rows)
    middle = evaluation.qq.query("abs(normal) < 2")
    assert_allclose(middle["residual"], 3 * middle["normal"], atol=0.1)
    assert_allclose(middle["line"], 3 * middle["normal"], atol=0.1)
    assert evaluation.plot().axes[-1].get_title() == "Normal Q-Q"
