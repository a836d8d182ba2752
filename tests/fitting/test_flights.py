"""Real columns, which are unscaled, correlated and sorted by date, against statsmodels."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl

pytestmark = pytest.mark.slow

DELAY = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin"]
LATE = ["hour", "distance", "month", "air_time", "carrier", "origin"]


def by_term(series):
    return series.rename(lambda name: name.replace("[T.", "["))


@pytest.fixture(scope="module")
def arrived(flights):
    return flights.dropna(subset="late").astype({"late": int})


@pytest.fixture(scope="module")
def ols(arrived):
    result = smf.ols("arr_delay ~ " + " + ".join(DELAY), arrived).fit(method="qr")
    return by_term(result.params), by_term(result.bse)


@pytest.fixture(scope="module")
def logit(arrived):
    result = smf.logit("late ~ " + " + ".join(LATE), arrived).fit(tol=1e-12, disp=False)
    return by_term(result.params), by_term(result.bse)


@pytest.mark.parametrize(
    ("solver", "tolerance", "most_passes"),
    [("auto", 1e-9, 1), ("qr", 1e-9, 2), ("lbfgs", 1e-5, 3), ("gradient_descent", 1e-4, 3)],
)
def test_linear(flights_folder, ols, solver, tolerance, most_passes):
    model = dl.LinearRegression(features=DELAY, missing="drop", solver=solver)
    table = model.fit(flights_folder, "arr_delay").summary().table
    assert_allclose(table["estimate"], ols[0][table.index], rtol=tolerance)
    assert_allclose(table["std_error"], ols[1][table.index], rtol=1e-7)
    assert model.n_passes_ <= most_passes


@pytest.mark.parametrize(
    ("solver", "tolerance", "most_passes"),
    [("auto", 1e-7, 4), ("lbfgs", 1e-5, 30), ("gradient_descent", 1e-4, 40)],
)
def test_logistic(flights_folder, logit, solver, tolerance, most_passes):
    model = dl.LogisticRegression(features=LATE, missing="drop", solver=solver)
    table = model.fit(flights_folder, "late").summary().table
    assert model.converged_
    assert_allclose(table["estimate"], logit[0][table.index], rtol=tolerance)
    assert_allclose(table["std_error"], logit[1][table.index], rtol=1e-5)
    assert model.n_passes_ <= most_passes


def test_rare_destinations_are_named_and_cost_few_passes(flights_folder, arrived):
    model = dl.LogisticRegression(features=["hour", "carrier", "dest"], missing="drop")
    with pytest.warns(dl.FitWarning, match="separate the classes"):
        model.fit(flights_folder, "late")
    never_late = arrived.groupby("dest")["late"].sum().loc[lambda n: n == 0].index
    assert model.summary().flagged == {f"dest[{name}]": "separated" for name in never_late}
    assert model.converged_
    assert model.n_passes_ <= 6

    # The limit is the fit to the other rows, with certainty for these.
    apart = arrived["dest"].isin(never_late)
    rest = dl.LogisticRegression(features=["hour", "carrier", "dest"]).fit(arrived[~apart], "late")
    expected = rest.summary().table
    table = model.summary().table.loc[expected.index]
    assert_allclose(table["estimate"], expected["estimate"], atol=1e-6)
    assert_allclose(table["std_error"], expected["std_error"], rtol=1e-4)
    assert model.predict_proba(arrived[apart])[:, 1].max() < 1e-9


@pytest.mark.parametrize("balance", ["undersample", "oversample", "weights"])
def test_balancing_keeps_probabilities_true_and_finds_the_rare_class(
    flights_folder, arrived, balance
):
    features = ["hour", "distance", "carrier", "origin"]
    model = dl.LogisticRegression(features=features, missing="drop", balance=balance)
    model.fit(flights_folder, "late")
    mean = model.predict_proba(arrived)[:, 1].mean()
    assert mean == pytest.approx(arrived["late"].mean(), rel=0.05)
    metrics = model.evaluate(flights_folder, "late").metrics
    assert metrics["recall"] > 0.55
    assert (metrics["n_rows"], metrics["n_skipped"]) == (327_346, 9_430)
    assert np.isfinite(model.summary().table["std_error"]).all()
