"""A model keeps the covariance of its estimates, to the bit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import dlinear as dl
from dlinear.model.model_file import read_model


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    x, g = rng.integers(0, 40, 300) / 4, rng.choice(list("pqr"), 300)
    y = x / 5 + rng.normal(size=300)
    return pd.DataFrame({"g": g, "x": x, "y": y, "label": np.digitize(y, [0.5, 1.5])})


def design(table):
    return np.column_stack([np.ones(len(table)), table.g == "q", table.g == "r", table.x])


def saved(estimator, tmp_path):
    estimator.save(tmp_path / "model.json")
    model = read_model(tmp_path / "model.json")
    assert model == estimator.summary().model
    return model


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_a_linear_model_has_its_covariance_and_t_tests(table, cov_type, tmp_path):
    fitted = dl.LinearRegression(cov_type=cov_type).fit(table[["g", "x"]], table.y)
    model = saved(fitted, tmp_path)
    wanted = sm.OLS(table.y, design(table)).fit(cov_type=cov_type.replace("classical", "nonrobust"))
    matrix = model.estimates.covariance.matrix()
    assert_allclose(matrix, wanted.cov_params(), rtol=1e-9)
    assert_array_equal(matrix, matrix.T)
    assert model.fit.df_tests == 296


def test_classes_are_measured_from_the_first_with_z_tests(table, tmp_path):
    model = saved(dl.LogisticRegression().fit(table[["g", "x"]], table.label), tmp_path)
    wanted = sm.MNLogit(table.label.to_numpy(), design(table)).fit(disp=0)
    assert_allclose(model.estimates.covariance.matrix(), wanted.cov_params(), rtol=1e-5)
    assert model.fit.df_tests is None


def test_an_offset_costs_the_variance_of_a_prediction_no_digits(table, tmp_path):
    far = table.assign(x=table.x + 1e9)
    model = saved(dl.LinearRegression().fit(far[["g", "x"]], far.y), tmp_path)
    covariance = model.estimates.covariance
    rows = design(far) - covariance.centre
    wanted = sm.OLS(table.y, design(table)).fit().get_prediction().var_pred_mean
    assert_allclose((rows @ covariance.centred() * rows).sum(axis=1), wanted, rtol=1e-6)
