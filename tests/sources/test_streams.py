"""Other libraries' lazy tables are streamed, and never collected."""

import gc
import os

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.sources.inputs import open_source
from tests.tables import FEATURES, cut, estimates, mixed, write

DATA = mixed(400)


@pytest.mark.slow
@pytest.mark.parametrize(
    "select",
    [
        lambda folder: ds.dataset(folder).filter(ds.field("c") > -3),
        lambda folder: ds.dataset(folder).scanner(filter=ds.field("c") > -3),
        lambda folder: pl.scan_parquet(folder).filter(pl.col("c") > -3),
        lambda folder: duckdb.connect().read_parquet(f"{folder}/*").filter("c > -3"),
    ],
)
def test_a_query_gives_the_fit_and_the_predictions_of_its_rows(select, tmp_path):
    folder, rows = write(tmp_path, *cut(DATA, [150])), DATA.query("c > -3")
    expected = dl.LogisticRegression(features=FEATURES).fit(rows, "label")
    model = dl.LogisticRegression(features=FEATURES).fit(select(folder), "label")
    assert_allclose(estimates(model), estimates(expected), rtol=1e-7)
    lazy = model.predict_proba(select(folder))
    gc.collect()
    assert_allclose(lazy.compute(), model.predict_proba(rows))


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
def test_a_dataset_is_read_in_place_with_its_own_partitioning(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("dlinear.sources.arrow._PIECE_CELLS", 500)
    options = {"format": kind, "partitioning": ["g"]}
    ds.write_dataset(pa.table(DATA), tmp_path / "data", max_rows_per_group=30, **options)
    dataset = ds.dataset(tmp_path / "data", **options)
    model = dl.LinearRegression(features=FEATURES).fit(dataset, "y")
    assert model.n_passes_ == 1
    assert_allclose(
        estimates(model), estimates(dl.LinearRegression(features=FEATURES).fit(DATA, "y"))
    )
    assert len(dl.stratified_split(dataset, "label")[1]) == 80
    with pytest.raises(ValueError, match="input"):
        model.predict_to_parquet(dataset, tmp_path / "data", overwrite=True)


def test_a_copy_is_removed_after_cross_validation_but_kept_for_a_lazy_result():
    source = open_source(pa.table(DATA).to_reader())
    (copy,) = source.footprint.files
    dl.cross_validate(dl.LinearRegression(features=FEATURES), source, "y")
    train, test = dl.stratified_split(pa.table(DATA).to_reader(), "label")
    del source
    gc.collect()
    assert not os.path.exists(copy)
    assert len(train.compute()) + len(test.compute()) == len(DATA)


@pytest.mark.slow
def test_a_stream_is_read_once_and_its_copy_is_removed():
    table = pa.table(DATA)
    source = open_source(
        pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(50)))
    )
    for target in ("y", "label"):
        assert dl.LinearRegression(features=FEATURES).fit(source, target).n_rows_ == len(DATA)
    (copy,) = source.footprint.files
    assert os.path.exists(copy)
    del source
    gc.collect()
    assert not os.path.exists(copy)


@pytest.mark.parametrize("scan", [pl.scan_parquet, duckdb.read_parquet])
def test_predictions_never_replace_the_files_behind_a_query(scan, tmp_path):
    model = dl.LinearRegression(features=["a"]).fit(DATA, "y")
    model.predict_to_parquet(DATA, tmp_path / "out", keep=["a"])
    with pytest.raises(ValueError, match="holds the input"):
        model.predict_to_parquet(
            scan(f"{tmp_path}/out/*.parquet"), tmp_path / "out", overwrite=True
        )


def test_a_stream_without_rows_is_refused():
    with pytest.raises(dl.DataError, match="no rows"):
        dl.LinearRegression().fit(pa.table(DATA)[:0].to_reader(), "y")
