"""The ways in which vectors are stored, and what can be wrong with them."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import DataError, PredictionWarning
from tests.tables import estimates
from tests.vectors.tables import drawn, fitted, flat, spark_vectors, with_column, written

MATRIX, OTHERS = drawn(900, size=4)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v4"
FLAT, SUM = flat(MATRIX, OTHERS)


def lists(change=None):
    rows = MATRIX.tolist()
    for row, value in (change or {}).items():
        rows[row] = value
    return with_column(OTHERS, "v", pa.array(rows))


@pytest.mark.parametrize(
    "values",
    [
        pa.FixedSizeListArray.from_arrays(MATRIX.astype("f2").ravel(), 4),
        pa.array(MATRIX.tolist(), pa.large_list(pa.float32())),
        pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX),
        spark_vectors(MATRIX),
    ],
    ids=lambda values: str(values.type)[:12],
)
def test_every_way_to_store_them(values, tmp_path):
    table, wanted = with_column(OTHERS, "v", values), estimates(fitted("y", SUM, FLAT))
    pq.write_table(table, tmp_path / "one.parquet")
    for rows in (table, tmp_path / "one.parquet", written(table, tmp_path / "rows")):
        assert_allclose(estimates(fitted("y", "v", rows)), wanted, atol=1e-12)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8", "?"])
def test_whole_numbers(dtype):
    matrix = np.abs(3 * MATRIX).round().astype(dtype)
    rows = pl.DataFrame({"v": matrix, "y": OTHERS.y.to_numpy()})
    wanted = dl.LinearRegression().fit(matrix.astype(float), OTHERS.y.to_numpy())
    assert_allclose(estimates(dl.LinearRegression().fit(rows, "y")), estimates(wanted), atol=1e-12)


def test_files_may_differ_in_their_type_of_list(tmp_path):
    types = pa.list_(pa.float32(), 4), pa.large_list(pa.float64()), pa.list_(pa.float32())
    for k, dtype in enumerate(types):
        part = with_column(OTHERS, "v", pa.array(MATRIX.tolist(), dtype)).slice(300 * k, 300)
        pq.write_table(part, tmp_path / f"{k}.parquet")
    assert_allclose(estimates(fitted("y", "v", tmp_path)), estimates(fitted("y", SUM, FLAT)))


@pytest.mark.parametrize("row", [0, 420])
@pytest.mark.parametrize("value", [[], [1.0] * 5])
def test_another_length_is_refused_with_its_file_and_row(row, value, tmp_path):
    folder = written(lists({row: value}), tmp_path / "rows")
    place = rf"{len(value)} numbers in row {row % 300} .* of .*{row // 300}\.parquet, where 4 are"
    with pytest.raises(DataError, match=place):
        fitted("y", "x + v", folder, missing="drop")
    with pytest.raises(DataError, match=place):
        fitted("y", "v", lists()).predict(folder).compute()
    others = dl.ParquetSource(folder, where=f"x != {OTHERS.x[row].item()!r}")
    assert fitted("y", "v", others).n_rows_ == 899
    assert dl.profile(folder).table["flag"]["v"] == "unsupported"


@pytest.mark.parametrize("missing", ["drop", "fill", "indicate"])
def test_null_vectors_follow_missing(missing, streaming, tmp_path):
    null = [*range(350), 700]  # the whole of the first file
    folder = written(lists(dict.fromkeys(null)), tmp_path / "rows")
    gaps = FLAT.copy()
    gaps.loc[null, SUM.split(" + ")] = np.nan
    ours = fitted("y", "v", folder, missing=missing)
    terms = SUM + " + isnull(v0)" * (missing == "indicate")
    theirs = fitted("y", terms, gaps, missing=missing.replace("indicate", "fill"))
    assert_allclose(estimates(ours), estimates(theirs), atol=1e-10)
    if missing != "drop":
        assert ours.model_.fit.n_filled == {"v": 351}
        assert ours.predict_one({"v": None})["prediction"] == pytest.approx(theirs.predict(gaps)[0])


@pytest.mark.parametrize("value", [None, [1.0, None, 1.0, 1.0], [1.0, np.nan, np.nan, 1.0]])
def test_a_gap_in_one_is_a_missing_value(value, tmp_path):
    folder = written(lists({500: value, 501: [np.nan, 1.0, 1.0, 1.0]}), tmp_path / "rows")
    with pytest.raises(DataError, match=r"'v' has missing values in .*1\.parquet"):
        fitted("y", "v", folder)
    model = fitted("y", "v", folder, missing="drop")
    assert_allclose(estimates(model), estimates(fitted("y", SUM, FLAT.drop([500, 501]))))
    with pytest.warns(PredictionWarning, match="missing value in 'v'"):
        assert np.isnan(model.predict(lists({5: value}))).nonzero()[0].tolist() == [5]


def test_an_infinity_is_refused_and_counted_by_drift(tmp_path):
    folder = written(lists({500: [1.0, np.inf, 1.0, 1.0]}), tmp_path / "rows")
    with pytest.raises(DataError, match=r"'v' holds an infinity \(inf\) in .*1\.parquet"):
        fitted("y", "v", folder, missing="drop")
    drift = fitted("y", "v", lists()).drift(folder, lists())
    assert drift["missing"].tolist() == pytest.approx([1 / 900] * 2)


def test_limits_and_other_types():
    wide = pa.table({"v": [[0.0] * 4097] * 3, "y": [1, 2, 3]})
    with pytest.raises(DataError, match="4,097 numbers, and the limit is 4,096"):
        fitted("y", "v", wide)
    with pytest.raises(DataError, match="nested values"):
        fitted("y", "v", pa.table({"v": [[[1.0]]] * 3, "y": [1, 2, 3]}))
    model = fitted("y", "v", lists())
    with pytest.raises(DataError, match="in training it held vectors of numbers"):
        model.predict(OTHERS.assign(v=1.0))
    with pytest.raises(DataError, match="vector of 3 numbers in the row, where 4 are needed"):
        model.predict_one({"v": [1, 2, 3]})


def test_a_long_row_group_is_read_in_short_batches(sizes, tmp_path):
    from dlinear.sources.inputs import open_source

    sizes(max_batch_cells=400)
    pq.write_table(lists(), tmp_path / "one.parquet")
    pieces = open_source(tmp_path / "one.parquet").pieces(["v"])
    assert max(len(rows) for piece in pieces for rows, _ in piece.read(10_000)) == 100


def test_a_stored_model_of_version_4_opens():
    model = dl.load(FIXTURE / "vectors.json")
    sparse = {"type": 0, "size": 8, "indices": [5], "values": [2.0]}
    row = {"v": [1.0, None], "s": sparse, "tags": ["red", "new"]}
    assert model.terms_[:3] == ["v[0]", "v[1]", "s[0]"]
    with pytest.warns(PredictionWarning, match="tags"):
        assert model.predict_one(row)["prediction"] == pytest.approx(-1.9310508496723615)


@pytest.mark.parametrize("lazy", [lambda rows: pl.from_arrow(rows).lazy(), pa.Table.to_reader])
def test_from_a_query_or_a_stream(lazy):
    model = fitted("y", "v", lazy(lists()))
    assert_allclose(estimates(model), estimates(fitted("y", SUM, FLAT)))
    assert_allclose(model.predict(lazy(lists())).compute(), model.predict(lists()))


def test_tensors_can_be_split_and_are_no_key(tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)
    pq.write_table(with_column(OTHERS, "v", tensors), path := tmp_path / "rows.parquet")
    assert fitted("y", "v", dl.stratified_split(path, "label")[0]).n_rows_ == 720
    with pytest.raises(DataError, match="Choose another `key`"):
        dl.stratified_split(path, "label", key="v")


def test_sparks_gaps_are_dropped_whichever_rows_come_first():
    vectors = spark_vectors(MATRIX * (np.arange(900) >= 450)[:, None]).to_pylist()
    vectors[::10] = [None] * 90
    rows = with_column(OTHERS, "v", pa.array(vectors, spark_vectors(MATRIX).type))
    fits = [fitted("y", "v", each, missing="fill") for each in (rows, rows[::-1])]
    assert [each.n_dropped_ for each in fits] == [90, 90]
    assert_allclose(*map(estimates, fits))
