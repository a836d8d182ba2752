"""Guards on what a column means, and the stated limits, for every kind of source."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.terms.limits import MAX_LEVELS, MAX_NUMERIC_COLUMNS
from tests.tables import cut, write


@pytest.fixture(params=["pandas", "dask", "parquet", "csv"])
def source(request, tmp_path):
    def make(**columns):
        data = pd.DataFrame(columns)
        if request.param == "csv":
            data.to_csv(tmp_path / "data.csv", index=False)
            return tmp_path / "data.csv"
        if request.param == "parquet":
            return write(tmp_path, *cut(data, [2]))
        return dd.from_pandas(data, npartitions=2) if request.param == "dask" else data

    return make


def test_text_that_mostly_holds_numbers(source):
    data = source(x=["1.5", "2", "?", "4", "n.a.", "7"], y=range(6))
    with pytest.raises(
        dl.DataError, match=r"'x' is text that mostly holds numbers.*odd value is '\?'"
    ):
        dl.LinearRegression().fit(data, "y")
    assert len(dl.LinearRegression(categorical=["x"]).fit(data, "y").terms_) == 5


def test_spaces_and_unicode_forms_make_no_new_level(source):
    data = source(g=["caf\u00e9", "tea", " cafe\u0301", "tea\u00a0 "], y=[1, 5, 1, 5])
    model = dl.LinearRegression().fit(data, "y")
    assert model.terms_ == ["g[tea]"]
    assert_allclose(model.predict(pd.DataFrame({"g": ["cafe\u0301 ", " tea\0"]})), [1, 5])


def test_levels_that_differ_only_by_case(source):
    data = source(g=["Rome", "Oslo", "rome", "Oslo"], y=[1, 2, 3, 4])
    with pytest.raises(dl.DataError, match="'Rome' and 'rome', which differ only by case"):
        dl.LinearRegression().fit(data, "y")
    assert dl.LinearRegression(categorical=["g"]).fit(data, "y").terms_ == ["g[Rome]", "g[rome]"]
    with pytest.raises(dl.DataError, match="differ only by case"):
        dl.LogisticRegression().fit(data, "g")


def test_three_is_three_however_it_is_stored(tmp_path):
    write(tmp_path, {"g": [3, 10], "y": [1, 5]}, {"g": [3.0, 10.0, 2.5], "y": [1, 5, 9]})
    model = dl.LinearRegression(categorical=["g"]).fit(tmp_path, "y")
    assert model.terms_ == ["g[3]", "g[10]"]
    assert_allclose(model.predict(pd.DataFrame({"g": [10, 3]})), [5, 1])
    with pytest.raises(dl.DataError, match="in training it held numbers"):
        model.predict(pd.DataFrame({"g": ["3"]}))


def test_unused_categories_are_not_levels():
    g = pd.Categorical([2, 3, 2, 3], categories=[9, 3, 2, 1])
    assert dl.LinearRegression().fit(pd.DataFrame({"g": g, "y": [1, 2, 3, 4]}), "y").terms_ == [
        "g[3]"
    ]


def test_an_id_is_not_a_feature(source):
    data = source(id=[f"user-{n}" for n in range(500)], y=np.arange(500) % 7)
    with pytest.raises(dl.DataError, match="'id' looks like an id"):
        dl.LinearRegression().fit(data, "y")


def test_too_many_levels_are_refused_before_the_pass_ends():
    reads = []

    def part(index):
        reads.append(index)
        ids = pd.Series(np.arange(MAX_LEVELS + 1)).astype(str).radd(f"{index}-")
        return pd.DataFrame({"id": ids, "y": 1.0})

    frame = dd.from_map(part, range(100), meta={"id": str, "y": float})
    with pytest.raises(dl.DataError, match="'id' has more than 500,000 distinct values"):
        dl.LinearRegression().fit(frame, "y")
    assert len(reads) < 100


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.arange(300) / 7, "is continuous"),
        (np.arange(300), "has 300 classes, and most rows are alone"),
    ],
)
def test_a_continuous_target_is_not_for_the_classifier(source, y, message):
    with pytest.raises(dl.DataError, match=f"'y' .*{message}"):
        dl.LogisticRegression().fit(source(x=y * 2, y=y), "y")


def test_too_many_columns():
    with pytest.raises(dl.DataError, match="the limit is 10,000"):
        dl.LinearRegression().fit(np.zeros((2, MAX_NUMERIC_COLUMNS + 1)), [0, 1])


@pytest.mark.parametrize(
    "spans",
    [pd.cut([1, 1, 9, 9], [0, 5, 10]), pd.PeriodIndex(["2020-01"] * 2 + ["2020-02"] * 2, freq="M")],
)
def test_bins_and_periods_are_levels(spans):
    data = pd.DataFrame({"g": spans, "y": [1, 1, 5, 5]})
    for each in (data, dd.from_pandas(data, npartitions=2)):
        model = dl.LinearRegression().fit(each, "y")
        assert model.terms_ == [f"g[{spans[-1]}]"]
        assert_allclose(model.predict(data), data["y"])
    assert len(dl.stratified_split(data, "y", by="g", test_size=0.5)[1].compute()) == 2


def test_a_level_is_the_same_in_float32():
    data = pd.DataFrame({"g": [0.1, 0.2], "y": [1, 5]})
    model = dl.LinearRegression(categorical=["g"]).fit(data.astype("float32"), "y")
    assert_allclose(model.predict(data), data["y"])
