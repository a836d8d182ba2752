"""Frames from `dl.read_parquet` are streamed from their files for as long as that is right."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.parquet.decoding import Decoder
from tests.tables import cut, estimates, mixed, write

DATA = mixed(1200).assign(b=lambda frame: frame["b"].mask(frame["c"] > -2))


@pytest.fixture
def frame(tmp_path, streaming, monkeypatch):
    """Its partitions cut row groups, and its pieces hold several."""
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_HELD_CELLS", 1500)
    return dl.read_parquet(write(tmp_path, *cut(DATA, [20, 50, 700]), row_group_size=400))


@pytest.fixture
def columns_read(monkeypatch):
    names, read = set(), Decoder.batches

    def recording(decoder, *arguments):
        names.update(decoder.names)
        return read(decoder, *arguments)

    monkeypatch.setattr(Decoder, "batches", recording)
    return names


def assert_fits_its_rows(frame, rows, *arguments):
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows["a"]]), rows["y"])[0]
    model = dl.LinearRegression(features=["a"]).fit(frame, *(arguments or ["y"]))
    assert model.n_rows_ == len(rows)
    assert_allclose(estimates(model), expected, rtol=1e-8)


def train(frame):
    return dl.stratified_split(frame, "label", random_state=3)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        lambda f: f.drop(columns=["w", "g"]).dropna(),
        lambda f: f.dropna(subset="b")[["y", "a"]],
        lambda f: dl.undersample(train(f.dropna(subset=["b"])), "label"),
        lambda f: train(dl.oversample(f, "label")).dropna(subset=["b"], how="any"),
        lambda f: dl.stratified_split(f, "label", key="c", test_size=0.5)[1],
    ],
)
def test_the_rows_of_pandas_without_going_through_it(steps, frame, columns_read, monkeypatch):
    result, expected = steps(frame), steps(dd.from_pandas(DATA, npartitions=2)).compute()
    assert type(result) is dd.DataFrame
    pd.testing.assert_frame_equal(
        result.compute(), expected, check_dtype=False, check_index_type=False
    )
    columns_read.clear()
    monkeypatch.delattr("dlinear.sources.frames.lazy.to_pandas")
    assert_fits_its_rows(result, expected)
    assert_fits_its_rows(result[["a"]], expected, result["y"])
    assert "g" not in columns_read


def test_a_selection_after_a_draw_reads_only_what_it_needs(frame, columns_read):
    dl.undersample(train(frame), "label")["a"].compute()
    assert columns_read == {"a", "label"}


def assigned(frame):
    frame["a"] = frame["c"]
    return frame


def renamed(frame):
    frame.columns = ["c", "b", "a", *frame.columns[3:]]
    return frame


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        assigned,
        renamed,
        lambda f: f[f["c"] > -3],
        lambda f: f.dropna(how="all"),
        lambda f: f.dropna(thresh=2),
        lambda f: f.dropna(subset=["a", "b"], how="all"),
        lambda f: f.drop_duplicates(subset=["w"], split_out=1),
        lambda f: f.loc[100:900],
        lambda f: f.partitions[1:4].optimize(),
        lambda f: f[["a", "y"]].round(),
        lambda f: f.head(9, compute=False),
    ],
)
def test_any_other_step_is_computed_by_dask(step, frame):
    result = step(train(frame))
    assert_fits_its_rows(result, result.compute())


def test_a_y_from_other_rows_is_not_taken_for_a_column(frame):
    with pytest.raises(dl.DataError, match="same rows"):
        dl.LinearRegression().fit(frame.dropna()[["a"]], frame["y"])


def test_one_row_is_repeated_over_many_partitions(tmp_path):
    data = pd.DataFrame({"id": range(6000), "y": [1] + [0] * 5999})
    over = dl.oversample(dl.read_parquet(write(tmp_path, *cut(data, [5, 10]))), "y")
    assert over["id"].compute().tolist() == [0] * 5999 + list(range(1, 6000))
    assert dl.LinearRegression().fit(over, "y").n_rows_ == 2 * 5999


def test_a_split_keeps_objects_and_any_index():
    data = pd.DataFrame({"flag": [True, None, False] * 4, "y": [0, 1] * 6})
    data.index = pd.MultiIndex.from_product([["u", "v"], range(6)])
    parts = [side.compute() for side in dl.stratified_split(data, "y", test_size=0.5)]
    assert pd.concat(parts)["flag"].to_dict() == data["flag"].to_dict()
    nested = pl.from_pandas(data).with_columns(tags=["a"], pair=pl.struct(text=pl.lit("b")))
    polars = dl.stratified_split(nested, "y", test_size=0.5)[1].compute()
    assert polars["flag"].isna().tolist() == parts[1]["flag"].isna().tolist()


@pytest.mark.parametrize("draw", [train, lambda frame: dl.oversample(frame, "label")])
def test_a_draw_from_a_table_with_vectors_takes_the_rows_of_pandas(draw, tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_HELD_CELLS", 1500)
    data = pd.DataFrame({"id": range(100), "label": [0, 0, 0, 1] * 25})
    path = write(tmp_path, data.assign(vector=[[float(row)] * 40 for row in range(100)]))
    drawn, expected = draw(dl.read_parquet(path)), draw(data).compute()["id"].tolist()
    rows = drawn.compute()
    assert drawn.npartitions == 3
    assert rows["id"].tolist() == [vector[0] for vector in rows["vector"]] == expected


def sized(values, order):
    size = pd.Categorical(list(values) * 4, list(order), ordered=True)
    return pd.DataFrame({"size": size, "y": np.arange(len(size)) % 2})


def terms(data):
    return dl.LinearRegression(missing="drop").fit(data, "y").terms_


def test_ordered_categories_keep_their_order_where_files_differ(tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.sources.parquet.table._MAX_HELD_CELLS", 16)
    plain = sized("BA", "BA").astype({"size": str})
    parts = sized("LM", "ML"), sized("LSM", "SML"), sized([None], "S"), plain
    path = write(tmp_path, *parts)
    frame = dl.read_parquet(path)
    assert frame.npartitions > 3
    train, _ = dl.stratified_split(path, "y")
    for each in (frame, train, frame[frame["y"] >= 0]):
        assert each["size"].dtype == pd.CategoricalDtype(list("SMLAB"), ordered=True)
        assert each.compute()["size"].dtype == each["size"].dtype
    assert frame.compute()["size"].dropna().tolist() == list("LM" * 4 + "LSM" * 4 + "BA" * 4)
    for data in (path, frame, frame.compute(), frame[frame["y"] >= 0]):
        assert terms(data) == ["size[M]", "size[L]", "size[A]", "size[B]"]
    chosen = dl.ParquetSource(path, where="size in ['S', 'M', 'L', 'B']")
    for data in (chosen, dl.read_parquet(chosen).compute()):
        assert terms(data) == ["size[M]", "size[L]", "size[B]"]


@pytest.mark.parametrize("order", ["SML", [3, 1, 2]])
def test_a_split_of_an_arrow_table_keeps_the_order_of_its_categories(order):
    rows = sized(sorted(order), order)
    train, _ = dl.stratified_split(pa.table(rows), "y")
    assert train.compute()["size"].dtype == rows["size"].dtype
    assert terms(train) == terms(rows)
