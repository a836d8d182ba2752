"""X and y that are given apart are paired rightly, or refused."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from tests.tables import cut, estimates, mixed, partitioned, write

X = ["a", "b"]
DATA = mixed(600)[[*X, "y"]].assign(key=range(600))
SHUFFLED = DATA.sample(frac=1, random_state=0)


def assert_right(*arguments, rows=DATA, **options):
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows[X]]), rows["y"])[0]
    assert_allclose(estimates(dl.LinearRegression(**options).fit(*arguments)), expected, rtol=1e-8)


def merged():
    other = dd.from_pandas(DATA[["key"]].assign(z=1), npartitions=3)
    return dd.from_pandas(DATA, npartitions=4).merge(other, on="key")


@pytest.mark.slow
@pytest.mark.parametrize(
    "apart",
    [
        lambda frame: (frame[X].values, frame["y"].values),
        lambda frame: (
            frame[X].to_dask_array(lengths=True),
            frame["y"].to_dask_array(lengths=True),
        ),
        lambda frame: (frame[X], frame["y"].values),
        lambda frame: (frame.drop(columns=["y", "key", "z"]), frame["y"] * 1),
        lambda frame: (frame[X].values, frame["y"]),
        lambda frame: (frame[X], frame["y"].compute()),
        lambda frame: (frame[X], frame["y"].repartition(npartitions=2)),
    ],
)
def test_x_and_y_from_two_runs_of_a_shuffle(apart):
    with pytest.raises(dl.DataError, match="a shuffle or a merge of its own"):
        dl.LinearRegression().fit(*apart(merged()))
    assert_right(*apart(merged().persist()))


@pytest.mark.slow
def test_x_and_y_from_one_run_of_a_shuffle():
    frame = merged()
    assert_right(frame[X], frame["y"])
    assert_right(frame[X], (frame["y"] * 2).rename("double") / 2)
    matrix = frame[[*X, "y"]].values
    assert_right(matrix[:, :2], matrix[:, 2])


@pytest.mark.parametrize(
    "arguments",
    [
        (DATA[X], SHUFFLED["y"]),
        (dd.from_pandas(SHUFFLED[X], npartitions=3), SHUFFLED["y"]),  # from_pandas sorts
        (dd.from_pandas(DATA[X], npartitions=4), dd.from_pandas(SHUFFLED["y"], 4, sort=False)),
        (dd.from_pandas(DATA[X], npartitions=4), dd.from_pandas(SHUFFLED["y"], 3, sort=False)),
    ],
)
def test_indexes_that_disagree(arguments):
    with pytest.raises(dl.DataError, match="index"):
        dl.LinearRegression().fit(*arguments)


def test_indexes_that_only_count_rows_say_nothing(tmp_path):
    write(tmp_path, *cut(DATA, [100, 350]))
    restarting = dd.read_parquet(tmp_path)
    assert_right(restarting[X], DATA["y"])
    assert_right(dl.read_parquet(tmp_path)[X], restarting["y"])
    assert_right(DATA[X][400:].reset_index(drop=True), DATA["y"][400:], rows=DATA[400:])


@pytest.mark.parametrize("edges", [[], [0, 0, 7], [300, 300, 600], [1, 599]])
def test_y_is_cut_to_match_x(edges):
    assert_right(partitioned(DATA[X], [0, 300, 300, 450, 600]), partitioned(DATA, edges)["y"])


def test_a_series_that_pandas_read_in_another_order_of_files(tmp_path):
    DATA.assign(month=DATA["key"] % 12).to_parquet(tmp_path, partition_cols=["month"])
    with pytest.raises(dl.DataError, match="pandas sorts these files otherwise"):
        dl.LinearRegression(features=X).fit(tmp_path, pd.read_parquet(tmp_path)["y"])


@pytest.mark.parametrize("table", [pl.from_pandas, pa.table])
def test_arrow_and_polars_tables_are_matched_by_name(table):
    assert_right(table(DATA[["b", "y", "a"]]), "y", features=X)


@pytest.mark.parametrize("wrap", [np.ma.asarray, da.from_array])
def test_masked_values_are_missing(wrap):
    matrix = np.ma.masked_greater(DATA[X].to_numpy(), 1050)
    y = np.ma.masked_greater(DATA["y"].to_numpy(), 7)
    assert_right(wrap(matrix), wrap(y), rows=DATA.query("a <= 1050 and y <= 7"), missing="drop")


def test_integer_column_labels():
    assert_right(pd.DataFrame(DATA[[*X, "y"]].to_numpy()), 2, features=[0, 1])


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: partitioned(part, [3])])
@pytest.mark.parametrize("step", [1, -1])
def test_x_and_y_that_each_dropped_their_own_nulls(wrap, step):
    data = pd.DataFrame({"x": [np.nan, 1, 5, 2, 6, 3], "y": [0, 2, 10, 4, 12, np.nan]})
    data = data[::step].reset_index(drop=True)
    with pytest.raises(dl.DataError, match="different indexes"):
        dl.LinearRegression().fit(wrap(data[["x"]].dropna()), wrap(data["y"].dropna()))


def test_weights_in_another_order_than_y():
    with pytest.raises(dl.DataError, match="y and sample_weight have different indexes"):
        dl.LinearRegression().fit(DATA[X].to_numpy(), DATA["y"], SHUFFLED["key"])


@pytest.mark.parametrize("wrap", [lambda data: data, pl.from_pandas, dd.from_pandas])
def test_a_series_hides_its_namesake_only_if_it_is_a_copy(wrap):
    frame = wrap(DATA[[*X, "y"]])
    assert_right(frame, frame["y"])
    assert_right(frame, frame["y"] * 1)
    with pytest.warns(UserWarning, match="named like the column 'a'"):
        model = dl.LinearRegression().fit(frame[X], frame["a"] * 2)
    assert_allclose(model.coef_, [2, 0], atol=1e-7)


def test_an_array_is_read_by_position_whatever_the_features_are_called():
    frame = DATA[X].set_axis(["x1", "x0"], axis=1)
    model = dl.LinearRegression().fit(frame, DATA["y"])
    assert_allclose(model.predict(frame.to_numpy()), model.predict(frame))


def test_steps_that_keep_their_order_are_not_taken_for_shuffles():
    frame = dd.from_pandas(DATA, npartitions=6)
    recentred = frame[X].assign(a=frame["a"] - frame["a"].mean() + DATA["a"].mean())
    assert_right(recentred, DATA["y"].to_numpy())
    assert_right(frame.repartition(npartitions=2)[X].values, DATA["y"].to_numpy())
    matrix = da.from_array(DATA[X].to_numpy(), chunks=(100, 1))
    assert_right((matrix + matrix).rechunk((70, 2)) / 2, DATA["y"].to_numpy())


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_both_kinds_of_shuffle_are_found(method):
    frame, other = dd.from_pandas(DATA, npartitions=4), dd.from_pandas(DATA[["key"]], npartitions=3)
    shuffled = frame.shuffle("key", shuffle_method=method)[X]
    joined = frame.merge(other, on="key", shuffle_method=method, broadcast=False)[X]
    for features in (shuffled, shuffled.values, joined, joined.values):
        with pytest.raises(dl.DataError, match="a shuffle or a merge of its own"):
            dl.LinearRegression().fit(features, DATA["y"].to_numpy())
