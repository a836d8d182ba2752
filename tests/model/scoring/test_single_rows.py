"""`predict_one` and `explain`, on the models and odd rows that the SQL is tested on."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from tests.model.sql import cases

pytestmark = pytest.mark.filterwarnings("ignore::dlinear.errors.PredictionWarning")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["columns", "dates", "filled", "logistic", "multinomial", "poisson"]
)
def test_one_row_is_scored_as_it_is_in_a_table(name):
    model, wanted = cases.fitted(name)
    with ThreadPoolExecutor(2) as pool:
        found = pd.DataFrame(pool.map(model.predict_one, cases.new_rows().to_pylist()))
    cases.assert_agrees(found.assign(id=found.index)[list(wanted)], wanted)


@pytest.mark.parametrize(
    ("right", "values"),
    [
        ("C(x)", pa.array([0.1, 0.3, 0.7], pa.float32())),
        ("I(x > 0.1) + I(x > 0.3)", pa.array([0.1, 0.3, 0.7], pa.float32())),
        ("C(x)", pa.array([1, 2**64 - 2, 2**64 - 1], pa.uint64())),
    ],
)
def test_one_row_may_have_lost_its_types_to_python(right, values):
    rows = pa.table({"x": values, "y": [1.0, 2, 4]})
    model = dl.LinearRegression(formula=f"y ~ {right}").fit(rows)
    assert_allclose([model.predict_one(row)["prediction"] for row in rows.to_pylist()], [1, 2, 4])


def test_one_row_follows_the_estimators_present_rules():
    model = dl.LogisticRegression(formula="hit ~ x + h").fit(cases.training())
    row = {"x": np.float32(8), "h": np.str_("u"), "unused": object()}
    assert model.predict_one(row)["prediction"] is True
    assert model.set_params(threshold=0.99).predict_one(row)["prediction"] is False
    with pytest.warns(dl.PredictionWarning, match="a level of 'h' not met"):
        assert model.predict_one(row | {"h": "?"}) == {"prediction": None, "probability": None}
    with pytest.warns(dl.PredictionWarning, match="no effect for an unseen level"):
        assert model.set_params(unseen="reference").predict_one(row | {"h": "?"})["probability"]
    before = model.predict_one(row)
    assert pickle.loads(pickle.dumps(model)).predict_one(row) == before
    assert model.fit(cases.training()[:300]).predict_one(row) != before


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": 1}, "has no 'h'"),
        ({"x": "1", "h": "u"}, "holds text, where numbers"),
        ({"x": 1, "h": 1}, "in training it held text"),
        ({"x": pd.NA, "h": "u"}, "has missing values"),
        ({"x": np.inf, "h": "u"}, "infinity"),
        ({"x": object(), "h": "u"}, "not a number, text or a date"),
    ],
)
def test_a_wrong_row_is_refused(row, message):
    model = dl.LinearRegression(formula="y ~ x + h").fit(cases.training())
    with pytest.raises(dl.DataError, match=message):
        model.predict_one(row)


@pytest.mark.parametrize("name", ["bases", "filled", "levels, penalised", "logistic", "poisson"])
def test_the_parts_have_a_mean_of_zero_in_training_and_sum_to_the_predictor(name):
    model, wanted = cases.fitted(name)
    parts = model.explain(cases.new_rows(), keep="id").compute().set_index("id")
    mean = model.model_.link.mean(parts.sum(axis=1, skipna=False).to_numpy(float, na_value=np.nan))
    assert_allclose(mean, wanted.iloc[:, -1].astype(float), rtol=1e-9, atol=1e-12)
    features = [feature.name for feature in model.model_.terms.features]
    assert list(parts) == ["baseline", *features, *["offset"] * (name in ("filled", "poisson"))]
    assert_allclose(model.explain(cases.training()).compute()[features].mean(), 0, atol=1e-9)


def test_a_part_is_measured_from_the_weighted_mean():
    rows = pd.DataFrame({"x": [0, 1, 2, 5], "g": list("abab"), "w": [1, 1, 1, 5]})
    model = dl.LinearRegression(formula="~ x + g").fit(
        rows, 1 + 2 * rows.x + 8 * (rows.g == "b"), "w"
    )
    assert_allclose(model.explain(rows[:1]).compute(), [[14, -7, -6]])


def test_each_of_several_classes_has_its_parts():
    model, rows = cases.fitted("multinomial")[0], cases.training()
    parts = model.explain(rows).compute()
    assert list(parts)[5:7] == [f"{model.classes_[1]}: {name}" for name in ("baseline", "x")]
    assert_allclose(parts.to_numpy().reshape(-1, 4, 5).sum(axis=2), model.decision_function(rows))
