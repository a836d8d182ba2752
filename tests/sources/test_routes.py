"""A value is the same value on every route into a fit."""

import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.runtime.pieces import Batch, Piece
from dlinear.sources.frames.lazy import to_dask
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from tests.tables import B_FIT, B, L, cut, estimates, write

N_ROWS = 120
NUMBERS, CATEGORIES = ["count", "size", "flag"], ["id", "name"]


def random_table(random):
    """Narrow and wide types, ids that float64 would merge, and nulls in every feature."""

    def column(values, dtype):
        return pa.array(values, dtype, mask=random.random(N_ROWS) < 0.04)

    def draw(n):
        return random.integers(0, n, N_ROWS)

    return pa.table(
        {
            "count": column(draw(100), str(random.choice(["int8", "uint16", "int32", "uint64"]))),
            "size": column(draw(64) / 8, str(random.choice(["float32", "float64"]))),
            "flag": column(draw(2) == 1, pa.bool_()),
            "id": column(2**60 + draw(3), pa.int64()),
            "name": column(np.array(["a b", "c,d", 'é"', "x/y"])[draw(4)], pa.string()),
            "y": random.standard_normal(N_ROWS),
            "half": draw(2),
        }
    )


def lazy(frame):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(frame, npartitions=3)


def routes(table, folder):
    nullable = table.to_pandas(types_mapper=pd.ArrowDtype)
    objects = pd.DataFrame(table.to_pydict(), dtype=object)
    files = write(folder / "files", table[:50], table[50:], row_group_size=20)
    pq.write_to_dataset(table, folder / "hive", partition_cols=["name", "id"])
    nullable.to_csv(folder / "table.csv", index=False)
    return {
        "Arrow": table,
        "Arrow dictionaries": table.set_column(4, "name", table["name"].dictionary_encode()),
        "Polars": pl.from_arrow(table),
        "Polars categories": pl.from_arrow(table).cast({"name": pl.Categorical}),
        "pandas": nullable,
        "pandas masked": objects.astype({"id": "Int64", "flag": "boolean", "size": "Float32"}),
        "objects": objects,
        "Dask": lazy(nullable),
        "Dask objects": lazy(objects),
        "Parquet": files,
        "hive": folder / "hive",
        "Dataset": ds.dataset(files),
        "LazyFrame": pl.scan_parquet(files),
        "DuckDB": duckdb.connect().from_arrow(table),
        "stream": table.to_reader(7),
        "CSV": folder / "table.csv",
        "read_parquet": dl.read_parquet(files),
        "read_parquet, computed": dl.read_parquet(files).compute(),
        **{
            f"split of {name}": dd.concat(list(dl.stratified_split(data, "half")))
            for name, data in [("objects", objects), ("Polars", pl.from_arrow(table)), ("", files)]
        },
    }


def least_squares(table, categories):
    """By hand, on the complete rows, with Python's exact integers."""
    rows = table.select([*NUMBERS, *categories, "y"]).drop_null().to_pydict()
    design = [np.ones(len(rows["y"])), *(rows[name] for name in NUMBERS)]
    for name in categories:
        design += [[x == level for x in rows[name]] for level in sorted(set(rows[name]))[1:]]
    return np.linalg.lstsq(np.array(design, dtype=float).T, rows["y"])[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_route_gives_one_model(seed, tmp_path):
    table = random_table(np.random.default_rng(seed))
    expected, names = least_squares(table, CATEGORIES), set()
    for route, data in routes(table, tmp_path).items():
        model = dl.LinearRegression(
            features=NUMBERS + CATEGORIES, categorical=["id"], missing="drop"
        ).fit(data, "y")
        assert_allclose(estimates(model), expected, rtol=1e-8, err_msg=route)
        names.add(tuple(model.terms_))
    assert len(names) == 1

    matrix = np.array([table[name].to_pylist() for name in NUMBERS], dtype=float).T
    y = table["y"].to_numpy()
    for X, target in [
        (matrix, y),
        (np.ma.masked_invalid(matrix), table["y"]),
        (da.from_array(matrix, chunks=(50, 2)), da.from_array(y[:, None], chunks=70)),
        dl.read_arrays(tmp_path / "files", "y", NUMBERS),
    ]:
        model = dl.LinearRegression(missing="drop").fit(X, target)
        assert_allclose(estimates(model), least_squares(table, []), rtol=1e-8)


def test_a_new_source_is_one_small_class():
    class Line(Source):
        name = "a line"
        schema = Schema({"x": pa.int64(), "y": pa.float64()})

        def pieces(self, columns, as_codes=()):
            def piece(start):
                x = np.arange(start, start + 10)
                rows = pa.record_batch({"x": x, "y": 3 + 2.0 * x}).select(columns)
                return Piece(lambda batch_rows: iter([Batch(rows, self.name)]))

            return [piece(start) for start in (0, 10, 20)]

    model = dl.LinearRegression().fit(Line(), "y")
    assert_allclose(estimates(model), [3, 2])
    assert_allclose(model.predict(Line()).compute(), to_dask(Line())["y"].compute())


@pytest.mark.parametrize("wrap", [pa.table, pl.DataFrame])
def test_large_ids_beside_a_null_stay_apart(wrap):
    data = wrap({"id": [2**60, 2**60 + 1, 2**60 + 2, None], "y": [0, 5, 10, 7]})
    model = dl.LinearRegression(categorical=["id"], missing="drop").fit(data, "y")
    assert_allclose(model.coef_, [5, 10])
    with pytest.warns(dl.PredictionWarning):
        kept = model.predict_frame(data, keep=["id"]).compute()["id"]
    assert kept.tolist() == [2**60, 2**60 + 1, 2**60 + 2, pd.NA]


def test_an_index_that_pandas_stored_in_an_arrow_table_is_no_feature():
    data = pa.table(L.set_axis([7, 3, 9, 1]))
    model = dl.LinearRegression().fit(data, "y")
    assert_allclose(estimates(model), [0.9, 1.4])
    assert model.predict_frame(data).compute().index.tolist() == [7, 3, 9, 1]


@pytest.mark.parametrize("wrap", [lambda frame: frame, pa.table, lazy])
def test_periods_are_categories(wrap):
    months = pd.period_range("2020-01", periods=3, freq="M").repeat(2)
    model = dl.LinearRegression().fit(wrap(pd.DataFrame({"m": months, "y": range(6)})), "y")
    assert model.terms_ == ["m[2020-02]", "m[2020-03]"]
    assert_allclose(model.coef_, [2, 4])


def test_a_lazy_frame_is_typed_by_partitions_that_have_values():
    data = pd.concat([L.assign(x=None), L]).astype(object).reset_index(drop=True)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(lambda part: part, cut(data, [4]), meta=data[:0])
    model = dl.LinearRegression(missing="drop").fit(frame[["x"]], frame["y"])
    assert_allclose(estimates(model), [0.9, 1.4])
    assert_allclose(estimates(model.fit(frame, "y")), [0.9, 1.4])
    assert_allclose(model.predict(frame).compute()[4:], 0.9 + 1.4 * L["x"])


def test_lazy_categories_of_numbers_can_be_scored():
    frame = lazy(L.astype({"x": int})).astype({"x": "category"})
    model = dl.LinearRegression().fit(frame, "y")
    assert_allclose(model.predict(frame).compute(), L["y"])


@pytest.mark.parametrize(
    "labels",
    [(" <=50K", " >50K"), (0.0, 1.0), (False, True), (2**60, 2**60 + 1), ("e\u0301", "é2")],
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    y = [labels[code] for code in B["y"]]
    dl.LogisticRegression(missing="drop").fit(B[["x"]], y).save(tmp_path / "model.json")
    model = dl.load(tmp_path / "model.json")
    assert_allclose(estimates(model), B_FIT, rtol=1e-6)
    assert model.score(B[["x"]], y) == 0.75
    new = pd.DataFrame({"x": [0, 1, np.nan]})
    with pytest.warns(dl.PredictionWarning):
        model.predict_to_parquet(new, tmp_path / "scored")
    with pytest.warns(dl.PredictionWarning):
        in_memory = model.predict(new).tolist()
    for found in (
        model.classes_.tolist(),
        model.predict(new[:2]).tolist(),
        in_memory,
        model.predict(lazy(new)).compute().tolist(),
        pq.read_table(tmp_path / "scored")["prediction"].to_pylist(),
    ):
        assert [(label, type(label)) for label in found[:2]] == [(x, type(x)) for x in labels]
        assert pd.isna(found[2:]).all()


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (L["x"], L[["y"]]),
        (lazy(L)["x"], lazy(L)[["y"]]),
        (pl.from_pandas(L), pl.from_pandas(L)["y"]),
        (pl.from_pandas(L)["x"], pl.from_pandas(L)[["y"]]),
        (L[["x"]].astype("Sparse[float]"), L["y"].astype("Int64").array),
        (L[["x"]].to_numpy(), pa.array(L["y"])),
    ],
)
def test_a_series_as_x_and_a_table_as_y(X, y):
    assert_allclose(estimates(dl.LinearRegression().fit(X, y)), [0.9, 1.4])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (L[["x"]], L, "y has 2 columns"),
        (lazy(L)[["x"]], lazy(L), "y has 2 columns"),
        (B[["x"]], ["a", "b", np.nan, "a"] * 2, "missing values"),
    ],
)
def test_shapes_that_are_refused_by_their_cause(X, y, message):
    with pytest.raises(dl.DataError, match=message):
        dl.LogisticRegression().fit(X, y)
