"""A CSV field or a hive key keeps its text wherever a number would lose something."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.jobs.pipeline import Pipeline, SplitOptions
from dlinear.sources.csv.conversion import convert_csv
from dlinear.sources.inputs import open_files
from tests.tables import estimates, write

VERSIONS = 'v,y\n"3.1",0\n"3.10",10\n"3.9",4\n'


@pytest.fixture
def csv(tmp_path):
    def saved(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text)
        return path

    return saved


def test_declared_levels_that_are_one_number_stay_apart(csv, tmp_path):
    path = csv(VERSIONS + VERSIONS[4:])
    convert_csv(dl.CsvSource(path), tmp_path / "converted", False)
    for data in (path, tmp_path / "converted"):
        model = dl.LinearRegression(categorical=["v"]).fit(data, "y")
        assert model.terms_ == ["v[3.10]", "v[3.9]"]
        assert_allclose(model.coef_, [10, 4])
        assert_allclose(model.predict(csv("v\n3.10\n")).compute(), [10])
        assert dl.LinearRegression().fit(data, "y").terms_ == ["v"]
    given_apart = dl.LinearRegression(features=["v"], categorical=["v"]).fit(path, [0, 10, 4] * 2)
    assert_allclose(given_apart.coef_, [10, 4])


def test_levels_stay_apart_through_a_split(csv):
    model = dl.LinearRegression(categorical=["v"])
    table = open_files(csv(VERSIONS + VERSIONS[4:] * 20))
    pipeline = Pipeline.of(model, table, "y", None, SplitOptions(by=("v",)))
    pipeline.fit()
    assert_allclose(model.coef_, [10, 4])
    assert pipeline.evaluate().metrics["rmse"] < 1e-9


@pytest.mark.parametrize(
    ("other", "level"),
    [("02134", "10001"), ("unsure", "True"), ("V1", "250.0"), ("never", "2024-01-02"), ("x", "+1")],
)
def test_a_file_whose_levels_all_look_like_values_is_scored(other, level, csv, tmp_path):
    training = csv(f"g,y\n{other},1\n{level},5\n{other},1\n")
    model, new = dl.LinearRegression(categorical=["g"]).fit(training, "y"), csv(f"g\n{level}\n")
    assert_allclose(model.predict(new).compute(), [5])
    model.predict_to_parquet(new, tmp_path / "scores", keep=["g"])
    assert pd.read_parquet(tmp_path / "scores")["g"].tolist() == [level]


def test_whole_numbers_are_the_same_levels_however_they_are_written(csv):
    model = dl.LinearRegression(categorical=["g"]).fit(csv("g,y\n3.0,1\n10.00,5\n3,1\n"), "y")
    assert model.terms_ == ["g[10]"]


def test_signed_labels_are_numbers(csv):
    labels = ["+1", "-1", "-1", "-1", "+1", "+1", "+1", "-1"]
    path = csv("x,y\n" + "".join(f"{row // 4},{y}\n" for row, y in enumerate(labels)))
    model = dl.LogisticRegression().fit(path, "y")
    assert_allclose(estimates(model), np.log([1 / 3, 9]))
    assert model.evaluate(path, "y").metrics["accuracy"] == 0.75


def test_labels_that_are_one_number_stay_apart(csv):
    path = csv("x,y\n0,3.1\n0,3.1\n0,3.10\n1,3.10\n1,3.10\n1,3.1\n")
    model = dl.LogisticRegression().fit(path, "y")
    assert model.classes_.tolist() == ["3.1", "3.10"]
    assert model.evaluate(csv("x,y\n1,3.10\n0,3.1\n"), "y").metrics["accuracy"] == 1


def test_kept_columns_lose_nothing(csv):
    path = csv("x,y,item,phone,price\n0,1,1.1,+4471,1.50\n1,3,1.10,+4472,2.25\n2,2,2,+4473,3.00\n")
    model = dl.LinearRegression(features=["x"]).fit(path, "y")
    kept = ["item", "phone", "price"]
    assert model.predict_frame(path, kept).compute()[kept].to_dict("list") == {
        "item": ["1.1", "1.10", "2"],
        "phone": ["+4471", "+4472", "+4473"],
        "price": [1.5, 2.25, 3.0],
    }


def test_hive_keys_with_leading_zeros_are_codes(tmp_path):
    for state, y in {"01": 1, "02": 10, "10": 2}.items():
        write(tmp_path / f"state={state}", {"y": [y] * 4})
    for data in (
        tmp_path,
        dl.stratified_split(tmp_path, "state", test_size=0.5)[0],
        dl.read_parquet(tmp_path),
    ):
        model = dl.LinearRegression().fit(data, "y")
        assert model.terms_ == ["state[02]", "state[10]"]
        assert_allclose(model.coef_, [9, 1])
    for state, y in {"02": 10, "10": 2}.items():
        assert_allclose(model.predict(tmp_path / f"state={state}").compute(), [y] * 4)
    for condition in [("state", "<", 10), ("state", "in", ["01", "02"])]:
        early = dl.LinearRegression().fit(dl.ParquetSource(tmp_path, [condition]), "y")
        assert early.terms_ == ["state[02]"]
