"""Folders and files as other tools write them: the clean data's answer, or a clear refusal."""

import datetime
import gc
import json
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.formula.api as smf
from fsspec.implementations.local import LocalFileSystem
from numpy.testing import assert_allclose, assert_array_equal

import dlinear as dl
from dlinear.expressions.kinds import Kind
from dlinear.sources.inputs import open_files
from dlinear.sources.levels import canonical
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from tests.tables import A_FIT, A, cut, estimates, mixed, write


def fit(data, **options):
    return dl.LinearRegression(**options).fit(data, "y")


def test_columns_are_matched_by_name(tmp_path):
    model = fit(write(tmp_path / "train", A[:3], A[3:].iloc[:, ::-1]))
    assert_allclose(estimates(model), A_FIT)
    reversed_ = A.iloc[:, ::-1]
    assert_allclose(model.predict(reversed_), A["y"])
    assert_allclose(model.predict(write(tmp_path / "new", reversed_)).compute(), A["y"])


@pytest.mark.parametrize("nothing", [pa.null(), pa.string(), pa.int32()], ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_types_are_widened_across_files(nothing, order, tmp_path):
    parts = [
        {"x": [0, 1], "y": [1, 3]},
        {"x": [2.5], "y": [6.0]},
        {"x": pa.nulls(1, nothing), "y": [9]},
    ]
    write(tmp_path, *parts[::order])
    for data in (tmp_path, dl.read_parquet(tmp_path)):
        assert_allclose(estimates(fit(data, missing="drop")), [1, 2])


def test_widening_loses_nothing(tmp_path):
    write(
        tmp_path,
        {"x": pa.array([0.5], pa.float32()), "n": pa.array([-1], pa.int8())},
        {"x": [0.1], "n": pa.array([2**64 - 1], pa.uint64())},
    )
    assert dl.read_parquet(tmp_path).compute().to_dict("list") == {
        "x": [0.5, 0.1],
        "n": [-1, 2**64 - 1],
    }


@pytest.mark.parametrize(
    "x2",
    [
        pa.array(A["x2"] > 0),
        pa.array(map(Decimal, A["x2"]), pa.decimal128(9, 2)),
        pa.array(A["x2"].to_numpy(np.float16)),
        pa.array(A["x2"].to_numpy(np.uint64)),
        pa.array(A["x2"].map({0: "no", 1: "yes"})).dictionary_encode(),
        pa.array([b"no", b"no", b"yes", b"yes", b"yes"]),
        pa.array(["no", "no", "yes", "yes", "yes"], pa.string_view()),
    ],
    ids=lambda array: str(array.type),
)
def test_column_types(x2, tmp_path):
    write(tmp_path, {"x1": A["x1"], "x2": x2, "y": A["y"]})
    for data in (tmp_path, dl.read_parquet(tmp_path)):
        model = fit(data)
        assert_allclose(estimates(model), A_FIT)
        assert_allclose(model.predict(data).compute(), A["y"])


def test_a_column_of_nothing_but_nulls(tmp_path):
    write(tmp_path, A.assign(empty=None))
    with pytest.raises(dl.DataError, match="'empty'"):
        fit(tmp_path, missing="drop")
    with pytest.warns(dl.FitWarning, match="constant.*'empty'"):
        assert_allclose(estimates(fit(tmp_path, missing="fill")), [*A_FIT, 0])


def test_a_column_that_some_files_lack_follows_missing(tmp_path):
    write(tmp_path, A[["x1", "y"]], A)
    with pytest.raises(dl.DataError, match=r"'x2' is absent from .*part-0\.parquet"):
        fit(tmp_path)
    model = fit(tmp_path, missing="drop")
    assert_allclose(estimates(model), A_FIT)
    assert model.n_dropped_ == 5


WRITERS = {
    "pandas": lambda data, path: data.to_parquet(path, partition_cols=["g", "n"]),
    "dask": lambda data, path: dd.from_pandas(data, 2).to_parquet(
        path, partition_on=["g", "n"], write_metadata_file=True
    ),
    "polars": lambda data, path: pl.from_pandas(data).write_parquet(path, partition_by=["g", "n"]),
    "duckdb": lambda data, path: duckdb.from_arrow(
        pa.Table.from_pandas(data, preserve_index=False)
    ).write_parquet(str(path), partition_by=["g", "n"]),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_hive_keys_are_columns(writer, tmp_path):
    data = mixed(300)
    keys = {"p": "a b", "q": "é=1", "r": "plain", "s": "plain" if writer == "dask" else None}
    data = data.assign(g=data["g"].map(keys), n=data.index % 3)[["a", "y", "g", "n"]][::-1]
    WRITERS[writer](data, tmp_path / "table")
    stored, expected = (
        fit(each, missing="fill").summary().table for each in (tmp_path / "table", data)
    )
    pd.testing.assert_frame_equal(stored, expected)


def test_hive_keys_that_only_look_equal_stay_apart(tmp_path):
    for key, y in [("01", 1), ("1", 5), ("a%2Fb", 7)]:
        write(tmp_path / f"k={key}", {"y": [y, y]})
    assert fit(tmp_path, categorical=["k"]).terms_ == ["k[1]", "k[a/b]"]


def test_what_spark_and_hive_leave_in_a_folder(tmp_path):
    write(tmp_path, A[:2], A[2:], A[:0])
    (tmp_path / "part-1.parquet").rename(tmp_path / "000001_0")
    write(tmp_path / "_temporary" / "0", A * 9)
    write(tmp_path / ".hive-staging", A * 9)
    shutil.copy(tmp_path / "_temporary/0/part-0.parquet", tmp_path / "_metadata")
    for name, content in [("_SUCCESS", b""), (".part-0.parquet.crc", b"crc"), ("000002_0", b"")]:
        (tmp_path / name).write_bytes(content)
    model = fit(tmp_path)
    assert_allclose(estimates(model), A_FIT)
    assert model.n_rows_ == 5


@pytest.mark.parametrize("name", [None, "key"])
def test_a_stored_index_is_not_a_feature(name, tmp_path):
    A.set_axis(pd.Index([9, 4, 7, 1, 3], name=name)).to_parquet(tmp_path / "a.parquet")
    model = fit(tmp_path)
    assert model.terms_ == ["x1", "x2"]
    assert model.predict(tmp_path).compute().index.tolist() == [9, 4, 7, 1, 3]


def test_filters_skip_files_and_row_groups(tmp_path):
    data = mixed(1000)[["a", "c", "y"]].sort_values("a")
    write(tmp_path / "year=2020", data, row_group_size=100)
    write(tmp_path / "year=2021", data * 2, row_group_size=100)
    source = dl.ParquetSource(
        tmp_path, filters=[("year", "=", 2020), ("a", ">", data["a"].iloc[749])]
    )
    assert_allclose(
        estimates(fit(source, features=["c"])), estimates(fit(data[750:], features=["c"]))
    )
    batches = [batch for piece in open_files(source).pieces(["c"]) for batch in piece.read(100)]
    assert [len(batch.rows) for batch in batches] == [50, 100, 100]
    assert len(dl.read_parquet(source, ["y"]).compute()) == 250
    with pytest.raises(dl.DataError, match="no rows"):
        fit(dl.ParquetSource(tmp_path, filters=[("year", "=", 1999)]))
    with pytest.raises(dl.DataError, match="filters cannot be applied"):
        fit(dl.ParquetSource(tmp_path, filters=[("a", "=", "text")]))


def test_a_truncated_file_is_named(tmp_path):
    path = write(tmp_path, A, A) / "part-1.parquet"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(dl.DataError, match=r"part-1\.parquet is damaged, truncated"):
        fit(tmp_path)


@pytest.mark.parametrize("name", ["rows.CSV.bz2", "rows.jsonl"])
def test_a_file_of_another_format_is_not_called_damaged(tmp_path, name):
    A.to_csv(tmp_path / name)
    with pytest.raises(dl.DataError, match=f"{name} is not Parquet.*Convert the data"):
        fit(tmp_path)


def test_written_pages_have_checksums_that_are_verified(tmp_path):
    data = mixed(2000)
    fit(data, features=["a"]).predict_to_parquet(data, tmp_path / "out", keep=["y"])
    (path,) = (tmp_path / "out").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 4] ^= 1
    path.write_bytes(content)
    assert len(pq.read_table(path)) == 2000
    with pytest.raises(dl.DataError, match=r"part-00000\.parquet is damaged.*checksum"):
        fit(tmp_path / "out")


def test_a_file_that_changes_in_mid_fit_is_refused_and_a_new_fit_sees_it(tmp_path):
    opened = open_files(write(tmp_path, A))
    assert_allclose(estimates(fit(opened)), A_FIT)
    write(tmp_path, A.assign(y=2 * A["y"]))
    with pytest.raises(dl.DataError, match=r"part-0\.parquet changed"):
        fit(opened)
    assert_allclose(estimates(fit(tmp_path)), np.multiply(A_FIT, 2))


@pytest.mark.parametrize(
    ("x2", "message"),
    [
        ([np.inf] * 5, r"'x2' holds an infinity \(inf\) in .*part-1"),
        (list("abcde"), r"'x2' holds numbers .* in .*part-0.* but text .* in .*part-1"),
    ],
)
@pytest.mark.parametrize("missing", ["error", "drop", "fill"])
def test_refusals_name_the_file_and_the_column(x2, message, missing, tmp_path):
    write(tmp_path, A, A.assign(x2=x2))
    with pytest.raises(dl.DataError, match=message):
        fit(tmp_path, missing=missing)
    assert fit(tmp_path, features=["x1"]).n_rows_ == 10


@pytest.mark.parametrize(
    ("value", "kind"),
    [(datetime.datetime(2020, 1, 1), "dates"), ([[1, 2]], "nested"), ({"a": 1}, "nested")],
)
def test_timestamps_and_nested_columns_are_not_features(value, kind, tmp_path):
    data = A.assign(odd=[value] * 5)
    for each in (data, write(tmp_path, data)):
        with pytest.raises(dl.DataError, match=f"'odd' holds {kind}"):
            fit(each)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_two_taxi_months_whose_types_differ(shared_data, order):
    paths = sorted(shared_data.glob("real/green_tripdata_*.parquet"))[::order]
    numeric = ["trip_distance", "fare_amount", "passenger_count", "congestion_surcharge"]
    coded = ["payment_type", "VendorID", "store_and_fwd_flag"]
    model = dl.LinearRegression(features=numeric + coded, categorical=coded, missing="drop")
    model.fit(paths, "tip_amount")
    data = pd.concat(map(pd.read_parquet, paths), ignore_index=True)
    result = smf.ols("tip_amount ~ " + " + ".join(numeric + [f"C({c})" for c in coded]), data).fit()
    names = result.params.index.str.replace(r"C\((\w+)\)\[T\.(\w+)(\.0)?\]", r"\1[\2]", regex=True)
    table = model.summary().table
    assert_allclose(table["estimate"], result.params.set_axis(names)[table.index], rtol=1e-9)
    assert model.n_rows_ == result.nobs


@pytest.mark.slow
def test_every_flat_column_of_the_parquet_test_files(shared_data):
    n_columns = 0
    for path in sorted(shared_data.glob("parquet/*.parquet")):
        table, expected = open_files(path), pq.read_table(path)
        flat = [
            name
            for name in table.schema.types
            if table.schema.kind(name) in (Kind.NUMBER, Kind.TEXT)
        ]
        frame = dl.read_parquet(path, flat).compute() if flat else None
        for name in flat:
            values = expected[name].to_pylist()
            present = [value for value in values if value is not None and value == value]
            assert frame[name].dropna().tolist() == present, (path.name, name)
            try:
                wanted = [canonical(v) if isinstance(v, str | bytes) else float(v) for v in present]
            except UnicodeDecodeError:
                continue  # binary, not text
            if np.inf not in [abs(value) for value in wanted if isinstance(value, float)]:
                assert_array_equal(as_fitted(table, name), wanted, err_msg=f"{path.name} {name}")
                n_columns += 1
    assert n_columns > 200


def as_fitted(table, name):
    """A column's values, as they reach a block."""
    is_text = table.schema.kind(name) is Kind.TEXT
    columns = ((), (name,)) if is_text else ((name,), ())
    encoding = Encoding(*columns, None, None, False, "drop", shift=np.zeros(len(columns[0])))
    values = []
    for piece in table.pieces([name], encoding.coded_columns):
        encoder = Encoder(encoding, 0)
        for batch in piece.read(1000):
            block = encoder.encode(batch).block
            values += (
                list(map(encoder.coders[0].levels.__getitem__, block.codes[0]))
                if is_text
                else list(block.dense[:, 1])
            )
    return values


def test_read_parquet_keeps_its_partitions_and_read_arrays_its_chunks(streaming, tmp_path):
    data = mixed(3000)
    write(tmp_path, *cut(data, range(250, 3000, 250)))
    frame = dl.read_parquet(tmp_path)
    lengths = [
        each.map_partitions(len).compute().tolist() for each in (frame, frame[["a"]], frame["y"])
    ]
    assert lengths[0] == lengths[1] == lengths[2]
    pd.testing.assert_frame_equal(frame.compute(), data, check_dtype=False)
    X, y = dl.read_arrays(tmp_path, "y", ["c", "a"])
    assert X.chunks[0] == y.chunks[0]
    assert X.shape == (3000, 2)
    assert_array_equal(X.compute(), data[["c", "a"]])
    with pytest.raises(dl.DataError, match="'g' holds text"):
        dl.read_arrays(tmp_path, "y")


@pytest.mark.parametrize("index", [pd.RangeIndex(100, 105), pd.RangeIndex(8, -2, -2, name="key")])
def test_an_index_that_pandas_notes_as_a_range(index, tmp_path):
    A.set_axis(index).to_parquet(tmp_path / "a.parquet", row_group_size=2)
    model = fit(tmp_path)
    assert model.terms_ == ["x1", "x2"]
    assert model.predict(tmp_path).compute().index.tolist() == list(index)
    later = dl.ParquetSource(tmp_path, filters=[("x2", "=", 1)])
    assert dl.read_parquet(later).index.compute().tolist() == list(index[2:])


def test_links_are_followed_or_named(tmp_path):
    data, other = write(tmp_path / "data", A[:1]), write(tmp_path / "other", A[1:3])
    (data / "folder").symlink_to(other)
    (data / "file").symlink_to(write(tmp_path / "third", A[3:]) / "part-0.parquet")
    assert fit(data).n_rows_ == 5
    for target in (tmp_path / "nowhere", data):
        (data / "broken").symlink_to(target)
        with pytest.raises(dl.DataError, match=r"broken.* leads nowhere, or in a circle"):
            fit(data)
        (data / "broken").unlink()


def test_brackets_in_the_name_of_a_folder_are_not_a_pattern(tmp_path):
    write(tmp_path / "rows[1]", A[:2], A[2:])
    write(tmp_path / "rows1", A, A)
    for path in ("rows[1]", "rows[1]/*.parquet", "rows[1]/part-[01].parquet"):
        assert fit(f"{tmp_path}/{path}").n_rows_ == 5
    assert fit(f"{tmp_path}/rows[0-9]/*.parquet").n_rows_ == 10


def test_a_file_that_a_link_would_count_twice_is_refused(tmp_path):
    write(tmp_path / "may", A)
    (tmp_path / "may" / "copy.parquet").hardlink_to(tmp_path / "may" / "part-0.parquet")
    assert dl.LinearRegression().fit(tmp_path, "y").n_rows_ == 2 * len(A)
    (tmp_path / "latest").symlink_to(tmp_path / "may")
    for both in (tmp_path, [tmp_path / "may", tmp_path / "latest"]):
        with pytest.raises(dl.DataError, match=r"latest/.* and .*may/.* are one file"):
            dl.LinearRegression().fit(both, "y")


@pytest.mark.parametrize(
    ("kind", "log", "data"),
    [
        ("Delta Lake", "_delta_log/0.json", "."),
        ("Hudi", ".hoodie/hoodie.properties", "."),
        ("Iceberg", "metadata/v1.metadata.json", "data"),
        ("Paimon", "snapshot/snapshot-1", "bucket-0"),
        ("Spark streaming", "_spark_metadata/0", "."),
        ("Hive ACID", "delete_delta_0000002_0000002_0000/bucket_00000", "base_0000001"),
    ],
)
def test_no_folder_of_a_table_that_keeps_deleted_rows_is_read(kind, log, data, tmp_path):
    tmp_path /= "table"
    partition = write(tmp_path / data / "year=2020", A)
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    globs = [folder / data / "*" / "*.parquet" for folder in (tmp_path, f"{tmp_path}*" / Path())]
    for path in (tmp_path, tmp_path / data, partition, *globs):
        for paths in (path, [path, path]):
            with pytest.raises(dl.DataError, match=f"{kind} table") as refusal:
                dl.LinearRegression().fit(paths, "y")
            assert refusal.type is dl.DataError
    current = [partition / "part-0.parquet"]
    assert_allclose(estimates(dl.LinearRegression().fit(current, "y")), A_FIT)


def test_predictions_are_not_written_where_they_would_be_taken_for_data(tmp_path):
    model = dl.LinearRegression().fit(write(tmp_path, A), "y")
    with pytest.raises(ValueError, match="lies inside the input"):
        model.predict_to_parquet(tmp_path, tmp_path / "scores")
    assert model.predict_to_parquet(tmp_path, tmp_path / "_scores") == len(A)
    with pytest.raises(ValueError, match="lies inside"):
        model.predict_to_parquet(tmp_path / "part-0.parquet", tmp_path / "scores")


def test_pieces_do_not_depend_on_the_columns_and_their_number_is_bounded(monkeypatch, tmp_path):
    monkeypatch.setattr("dlinear.sources.parquet.table._MIN_PIECE_CELLS", 100)
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_PIECE_CELLS", 100)
    monkeypatch.setattr("dlinear.sources.parquet.table._CELLS_PER_FILE", 0)
    table = open_files(write(tmp_path, mixed(2000), row_group_size=20))
    narrow, wide = ([p.n_rows for p in table.pieces(names)] for names in (["a"], list("abcy")))
    assert narrow == wide == [20] * 100
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_PIECES", 25)
    assert [piece.n_rows for piece in table.pieces(["a"])] == [80] * 25


@pytest.mark.slow
def test_the_rest_of_a_row_group_is_freed_without_the_garbage_collector(monkeypatch, tmp_path):
    """The cycle collector does not see how much memory Arrow holds, so it may not run for long."""
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_HELD_CELLS", 1000)
    columns = [f"x{n}" for n in range(4)]
    write(tmp_path, *[{name: np.arange(30_000.0) for name in columns}] * 12)
    firsts = [cut[0] for cut in open_files(tmp_path).partitions(columns, width=1)]
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        assert [sum(len(rows) for rows, _ in p.read(100)) for p in firsts] == [1000] * len(firsts)
        assert pa.total_allocated_bytes() - before < 8 * 30_000
    finally:
        gc.enable()


def test_a_databricks_folder_is_read_by_its_commit_files(tmp_path):
    names = [f"part-0-tid-{job}-c000.parquet" for job in (1, 2, 3)]
    retried = "part-0-tid-2-c001.parquet"
    for name in (*names, retried):
        (A if name == names[1] else A * 9).to_parquet(tmp_path / name)
    (tmp_path / "_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (tmp_path / "_committed_2").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    (tmp_path / "_started_3").touch()
    for path in (tmp_path, tmp_path / "*.parquet"):
        assert fit(path).n_rows_ == 5
        assert_allclose(estimates(fit(path)), A_FIT)
    A.to_parquet(tmp_path / "other.parquet")
    with pytest.raises(dl.DataError, match=r"none of them accounts for other\.parquet"):
        fit(tmp_path)


@pytest.mark.slow
def test_periods_and_intervals_are_the_levels_that_they_are_in_memory(tmp_path):
    data = pd.DataFrame(
        {
            "month": pd.PeriodIndex(["2020-01", "2020-02", None, "2020-03"], freq="M"),
            "age": pd.IntervalIndex.from_breaks([0, 10, 20, 30, 40]),
            "dose": pd.IntervalIndex.from_tuples([(0, 0.5), None, (0.5, 1), (0, 0.5)], "left"),
        }
    )
    data.to_parquet(tmp_path / "a.parquet")
    expected = {name: [None if pd.isna(v) else str(v) for v in data[name]] for name in data}
    program = (
        "from dlinear.sources.parquet.table import ParquetSource, ParquetTable;"
        f"(piece,) = ParquetTable(ParquetSource({str(tmp_path)!r})).pieces({list(data)});"
        "print(next(piece.read(9)).rows.to_pydict())"
    )
    fresh = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert fresh.stdout.strip() == str(expected), fresh.stderr
    (piece,) = open_files(tmp_path).pieces(list(data), list(data))
    assert next(piece.read(9)).rows.to_pydict() == expected


def test_an_empty_object_that_is_named_like_the_folder(monkeypatch, tmp_path):
    """An object store can hold both. A disk cannot, so this one is made to say that it does."""
    folder, info = str(write(tmp_path, A)), LocalFileSystem.info

    def marked(self, path, **options):
        marker = {"type": "file", "size": 0} if path == folder else {}
        return info(self, path, **options) | marker

    monkeypatch.setattr(LocalFileSystem, "info", marked)
    monkeypatch.setattr(LocalFileSystem, "isfile", lambda _, path: path == folder)
    listed = {str(path): info(LocalFileSystem(), str(path)) for path in tmp_path.iterdir()}
    monkeypatch.setattr(LocalFileSystem, "find", lambda *_, **__: listed)
    assert_allclose(estimates(fit(folder)), A_FIT)
