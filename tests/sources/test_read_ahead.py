"""From a store, a table gives the same bits as from a disk, for few requests and bytes."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dlinear as dl
from dlinear.sources.inputs import open_source
from tests.clusters import dlinear, terms, write_job, write_rows
from tests.fetches import (
    ATTEMPTS,
    MOST_FETCHED,
    linear,
    logistic,
    of_files,
    on,
    per_file,
    wanted_bytes,
    write_table,
)
from tests.tables import FEATURES, cut, mixed, write

pytestmark = pytest.mark.slow

pytest.importorskip("s3fs")
pytest.importorskip("obstore")

FITS = pytest.mark.parametrize(("fit", "target"), [(linear, "y"), (logistic, "label")])


@pytest.fixture(autouse=True)
def small_and_patient(streaming, sizes, monkeypatch):
    sizes(kept_share=0)  # or later passes would read encoded blocks, and not the files
    monkeypatch.setattr(ATTEMPTS, 1)


def by_group(source):
    models = dl.fit_by(dl.LogisticRegression(features=["a", "b"]), source, "label", by="g")
    return models.table.to_csv(float_format=float.hex)


def split(source):
    parts = dl.stratified_split(source, "label", random_state=1)
    return [part["y"].compute().tolist() for part in parts]


def evaluation(source):
    return dl.LinearRegression(features=FEATURES).fit(mixed(200), "y").evaluate(source, "y").metrics


@pytest.mark.parametrize("use", [linear, logistic, by_group, split, evaluation])
def test_the_same_bits_as_from_a_disk(store, bucket, use):
    folder = write_table(bucket / "t", row_group_size=1700)
    assert use(on(store, folder)) == use(dl.ParquetSource(folder))


def test_the_same_scores_as_from_a_disk(store, bucket, tmp_path):
    folder = write_table(bucket / "t", row_group_size=1700)
    model = dl.LogisticRegression(features=FEATURES).fit(mixed(500), "label")
    model.predict_to_parquet(folder, tmp_path / "scores", keep=["w"])
    url, options = store.url(bucket / "scores"), store.storage_options
    model.predict_to_parquet(on(store, folder), url, keep=["w"], storage_options=options)
    assert pq.read_table(bucket / "scores").equals(pq.read_table(tmp_path / "scores"))
    wanted = wanted_bytes(folder, [*FEATURES, "w"])
    assert wanted <= of_files(store.take_record(), folder).bytes <= MOST_FETCHED * wanted


def every_kind(n_rows, random):
    numbers = np.arange(n_rows)
    return pa.table(
        {
            "n": numbers,
            "x": pa.array(random.standard_normal(n_rows), mask=random.random(n_rows) < 0.1),
            "list": [[float(k)] * (k % 4) for k in numbers],
            "text": [random.bytes(k % 30).hex() for k in numbers],
            "pair": [{"u": k, "v": str(k)} for k in numbers],
            "level": random.choice(["p", "q", "r"], n_rows),
            "z": random.random(n_rows, np.float32),
        }
    )


@pytest.mark.parametrize("seed", range(24))
def test_the_rows_are_the_same_however_the_fetching_is_cut(store, bucket, sizes, seed):
    random = np.random.default_rng(seed)

    def any_of(*values):
        return values[random.integers(len(values))]

    rows = every_kind(2400, random)
    edges = [0, *sorted(random.integers(len(rows), size=any_of(0, 0, 1, 4))), len(rows)]
    folder = write(
        bucket / "t",
        *(rows[edges[k] : edges[k + 1]] for k in range(len(edges) - 1)),
        row_group_size=any_of(130, 900, 2400),
        data_page_size=any_of(500, 2**20),
        write_batch_size=50,
        use_dictionary=any_of(True, False),
        compression=any_of("none", "zstd"),
        write_page_index=any_of(True, False),
    )
    sizes(request_bytes=any_of(1500, 9000, 2**22), read_ahead_bytes=any_of(1, 20_000, 2**28))
    sizes(decoded_bytes=any_of(0, 2**27), kept_footer_bytes=any_of(0, 2**26))
    names = random.permutation(rows.column_names)[: random.integers(1, 8)].tolist()
    where, keep = any_of(
        (None, np.full(len(rows), True)),
        ("n >= 1000 and n < 1900", np.isin(rows["n"], range(1000, 1900))),
        ("level == 'q'", np.array(rows["level"]) == "q"),
    )
    pieces = open_source(on(store, folder, where)).pieces(names)
    found = [row for piece in pieces for batch in piece.read(350) for row in batch.rows.to_pylist()]
    assert found == rows.filter(keep).select(names).to_pylist()


@FITS
@pytest.mark.parametrize("row_group_size", [1000, 3000])
def test_a_fit_fetches_little_more_than_its_columns(store, bucket, fit, target, row_group_size):
    folder = write_table(bucket / "t", row_group_size=row_group_size)
    fit(on(store, folder))
    wanted, record = wanted_bytes(folder, [*FEATURES, target]), store.take_record()
    assert wanted <= record.bytes <= MOST_FETCHED * wanted
    assert not of_files(record, folder).of("HEAD")


@FITS
def test_a_few_of_many_columns(store, bucket, fit, target):
    rows = mixed(12_000)
    for k, name in enumerate(rows.columns.tolist() * 3):
        rows.insert(rows.columns.get_loc(name), f"other{k}", rows["c"] + k)
    folder = write(bucket / "t", *cut(rows, [6000]))
    assert fit(on(store, folder)) == fit(folder)
    wanted = wanted_bytes(folder, [*FEATURES, target])
    assert wanted <= store.take_record().bytes <= MOST_FETCHED * wanted


@FITS
def test_the_halves_of_one_huge_row_group_share_their_bytes(store, bucket, sizes, fit, target):
    folder = write_table(bucket / "t", 1, 80_000, data_page_size=8000, use_dictionary=False)
    sizes(request_bytes=50_000, read_ahead_bytes=400_000, decoded_bytes=400_000)
    sizes(min_batch_rows=8000, max_batch_rows=8000)
    assert len(open_source(folder).pieces(FEATURES)) == 2
    assert fit(on(store, folder)) == fit(folder)
    wanted, record = wanted_bytes(folder, [*FEATURES, target]), store.take_record()
    assert wanted <= record.bytes <= MOST_FETCHED * wanted
    assert max(request.bytes for request in record) <= 50_000


def test_a_pilot_does_not_fetch_a_huge_row_group_again(store, bucket, sizes):
    folder = write_table(bucket / "t", 1, 80_000, data_page_size=8000, use_dictionary=False)
    sizes(sample_rows=2000)
    assert logistic(on(store, folder)) == logistic(folder)
    assert store.take_record().bytes <= MOST_FETCHED * wanted_bytes(folder, [*FEATURES, "label"])


def test_a_job_fetches_its_columns_once(store, bucket, tmp_path):
    folder = write_rows(bucket / "t", 4)
    for name, source in {"disk": folder, "store": store.url(folder)}.items():
        options = store.storage_options if name == "store" else None
        job = write_job(tmp_path / name, source, storage_options=options)
        outcome = dlinear("run", job)
        assert not outcome.code, outcome.err
    assert terms(tmp_path / "store" / "out") == terms(tmp_path / "disk" / "out")
    wanted = wanted_bytes(folder, ["a", "b", "group", "label"])
    assert wanted <= store.take_record().bytes <= MOST_FETCHED * wanted


def test_a_small_file_is_one_request_besides_its_footer(store, bucket):
    rows = mixed(12_000)[[*FEATURES, "y"]]
    folder = write(bucket / "t", *cut(rows, range(600, 12_000, 600)), row_group_size=300)
    assert linear(on(store, folder)) == linear(folder)
    record = of_files(store.take_record(), folder)
    assert per_file(record) == {2}
    assert len(record.of("GET")) == 40


@FITS
def test_each_footer_is_fetched_once(store, bucket, fit, target):
    folder = write_table(bucket / "t", row_group_size=1500)
    fit(on(store, folder, where="c < 0"))
    record = of_files(store.take_record(), folder)
    ends = [r for r in record if r.range[1] == (store.folder / r.key).stat().st_size]
    assert len(ends) == 4
    assert per_file(ends) == {1}


def test_a_long_footer_takes_a_second_request_for_its_start(store, bucket):
    folder = write_table(bucket / "t", 1, 1000, row_group_size=20)
    path = folder / "part-0.parquet"
    length, size = pq.read_metadata(path).serialized_size + 8, path.stat().st_size
    open_source(on(store, folder))
    end, start = (request.range for request in of_files(store.take_record(), folder))
    assert (start, end) == ((size - length, end[0]), (start[1], size))
    assert linear(on(store, folder)) == linear(folder)


def test_row_groups_that_cannot_match_are_not_fetched(store, bucket):
    rows = pd.concat([mixed(3000).assign(day=day) for day in range(4)])
    folder = write(bucket / "t", rows, row_group_size=3000)
    assert linear(on(store, folder, "day == 2")) == linear(dl.ParquetSource(folder, where="day==2"))
    wanted = wanted_bytes(folder, [*FEATURES, "y", "day"]) / 4
    assert store.take_record().bytes <= MOST_FETCHED * wanted
