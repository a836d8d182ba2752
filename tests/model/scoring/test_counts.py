"""Null predictions and unseen levels are counted by cause and column, and reported once."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV

import dlinear as dl
from tests.tables import cut, mixed, write

TRAIN = pd.DataFrame({"x": [0.0, 1, 2, 3], "g": list("pqqp"), "y": [1, 3, 2, 6]})
NEW = pd.DataFrame({"x": [np.nan, 1, np.nan, 0, 0], "g": ["p", "new", "new", "new", "q"]})
NULLS = (
    "4 of 5 predictions are null: 3 rows have a level of 'g' not met in training; 2 rows have a "
    "missing value in 'x'."
)


def reported(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments)
    return [str(each.message) for each in caught if each.category is dl.PredictionWarning]


def test_nulls_are_reported_once_in_memory_and_for_files(tmp_path):
    model = dl.LinearRegression(missing="drop").fit(TRAIN, "y")
    folder = write(tmp_path / "new", *cut(NEW, [2]))
    assert reported(model.predict, NEW) == [NULLS]
    assert reported(model.predict_frame, NEW) == [NULLS]
    assert reported(model.predict_to_parquet, folder, tmp_path / "out") == [NULLS]
    assert len(pd.read_parquet(tmp_path / "out")) == 5
    assert reported(model.predict, TRAIN) == []


def test_under_a_penalty_an_unseen_level_adds_nothing_and_is_counted():
    model = dl.LinearRegression(missing="drop", alpha=0.1).fit(TRAIN, "y")
    with pytest.warns(dl.PredictionWarning, match="no effect .*: 2 rows have a level of 'g'"):
        predictions = model.predict(NEW)
    assert_allclose(predictions[[1, 3]], model.intercept_ + model.coef_[0] * np.array([1, 0]))


def test_a_search_with_a_rare_level_picks_the_best_candidate():
    data = mixed(150).assign(g=lambda frame: ["rare", *frame["g"][1:]])
    search = GridSearchCV(
        dl.LinearRegression(), {"alpha": [1e3, 1e-2]}, cv=3, scoring="neg_mean_squared_error"
    )
    with pytest.warns(dl.PredictionWarning):
        search.fit(data[["a", "g"]], data["a"] / 10 + data["y"])
    assert search.best_params_ == {"alpha": 1e-2}


def test_a_dropped_singleton_is_not_called_new():
    rows = pd.DataFrame({"x": [0.0, 1, 2, 4, 3], "firm": list("aabbc"), "y": [1.0, 3, 2, 7, 5]})
    model = dl.LinearRegression(formula="y ~ x | firm").fit(rows)
    cause = "that is new, or that the fit dropped as a singleton"
    assert reported(model.predict, rows) == [
        f"1 of 5 predictions is null: 1 row has a level of 'firm' {cause}."
    ]
    assert cause in repr(model.evaluate(rows))
    with pytest.warns(UserWarning, match=cause):
        model.score(rows)
    with pytest.raises(dl.DataError, match=cause):
        dl.LinearRegression(formula="y ~ x | firm", unseen="error").fit(rows).predict(rows)
    (message,) = reported(model.fit(rows[:4]).predict, rows)
    assert message.endswith("a level of 'firm' not met in training.")


@pytest.mark.parametrize(
    ("family", "link", "n_outside"),
    [
        ("binomial", "log", 1),
        ("binomial", "identity", 2),
        ("poisson", "identity", 1),
        ("gamma", "inverse", 1),
    ],
)
def test_predictions_outside_the_range_are_kept_and_counted(tmp_path, family, link, n_outside):
    rows = pd.DataFrame({"x": [0.0, 0, 1, 1], "y": [0.1, 0.3, 0.3, 0.5], "g": "a"})
    new = pd.DataFrame({"x": [0.5, 30, -30], "g": "a"})
    model = dl.GLM(family=family, link=link, formula="y ~ x").fit(rows)
    expected = {
        "log": 0.2 * 2**new.x,
        "identity": 0.2 + 0.2 * new.x,
        "inverse": 1 / (5 - 2.5 * new.x),
    }
    with pytest.warns(dl.PredictionWarning, match=f"{n_outside} of 3 .* outside the family's"):
        assert_allclose(model.predict(new), expected[link], rtol=1e-5)
    messages = reported(model.predict, new)
    assert reported(model.predict_to_parquet, new, tmp_path / "out") == messages
    assert reported(dl.fit_by(model, rows, by="g").predict_frame, new) == messages
    assert sum(len(reported(model.predict_one, {"x": x})) for x in new.x) == n_outside
    assert reported(model.predict, rows) == []
