"""What it costs to list a table on a store, and that each guard holds there."""

from types import SimpleNamespace

import pandas as pd
import pytest

from dlinear.errors import DataError
from dlinear.runtime.storage import explained, is_transient
from dlinear.sources.csv.options import CsvSource
from dlinear.sources.files.listing import list_files
from dlinear.sources.inputs import open_source
from dlinear.sources.stores.client import Client

pytest.importorskip("s3fs")


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"rows")


def listed(store, bucket, *paths):
    listing = list_files([store.url(bucket / path) for path in paths], store.storage_options)
    return [file.path.removeprefix(f"{bucket.name}/") for file in listing.files]


def test_a_flat_folder_is_listed_once(store, bucket):
    store.behave(latency=0.2)  # or one reply may come in time to spare a parallel request
    put(bucket, "trips/part-10.parquet", "trips/part-2.parquet", "trips/_SUCCESS")
    assert listed(store, bucket, "trips") == ["trips/part-2.parquet", "trips/part-10.parquet"]
    asked = [(each.method, each.key.removeprefix(bucket.name)) for each in store.take_record()]
    assert sorted(asked) == [("GET", "/trips"), ("LIST", "/trips/"), ("LIST", "/trips/_delta_log/")]


@pytest.mark.slow
def test_a_hive_tree_is_listed_twice_however_many_folders_it_has(store, bucket):
    store.behave(latency=0.2)  # or one reply may come in time to spare a parallel request
    names = [f"trips/year={year}/month={month}/a.parquet" for year in (1, 2) for month in range(9)]
    put(bucket, *names)
    assert listed(store, bucket, "trips") == names
    assert len(store.take_record()) == 4


def test_a_file_carries_the_stores_etag(store, bucket):
    put(bucket, "trips/a.parquet")
    folder, file = (
        list_files([store.url(bucket / path)], store.storage_options).files[0]
        for path in ("trips", "trips/a.parquet")
    )
    assert folder.etag == file.etag != ""


def test_each_of_many_files_costs_one_request(store, bucket):
    put(bucket, *(names := [f"trips/{number}.parquet" for number in range(40, 0, -1)]))
    assert listed(store, bucket, *names) == names
    assert len(store.take_record()) == 40


def test_partitions_share_the_probes_of_their_table(store, bucket):
    put(bucket, *(f"trips/month={month}/a.parquet" for month in range(6)))
    assert len(listed(store, bucket, *(f"trips/month={month}" for month in range(6)))) == 6
    keys = [each.key for each in store.take_record()]
    assert keys.count(f"{bucket.name}/trips/_delta_log/") == 1


@pytest.mark.parametrize(
    "pattern", ["t/*/*.parquet", "t/m=1*", "t/m=[12]/a*", "t/**/a.parquet", "*/m=?", "t[1]/*.pq"]
)
def test_a_glob_means_the_same_files_as_on_a_disk(store, bucket, pattern):
    put(bucket, *(f"t/m={m}/{name}" for m in (1, 2, 13) for name in ("a.parquet", "b.pq")))
    put(bucket, "t/_temporary/a.parquet", "t/m=1/deep/a.parquet", "t[1]/c.pq", "t1/d.pq")
    on_disk = [file.path for file in list_files([str(bucket / pattern)], None).files]
    assert [str(bucket / name) for name in listed(store, bucket, pattern)] == on_disk


def test_a_glob_lists_only_the_folders_that_match(store, bucket):
    put(bucket, *(f"t/m={month}/a.parquet" for month in range(20)))
    assert listed(store, bucket, "t/m=[3]/*") == ["t/m=3/a.parquet"]
    assert not any("m=4" in each.key for each in store.take_record())


@pytest.mark.slow
@pytest.mark.parametrize("path", ["t", "t/m=1", "t/m=1/*.parquet", "t/*/a.parquet"])
@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("t/_delta_log/0.json", "a Delta Lake table"),
        ("t/.hoodie/hoodie.properties", "a Hudi table"),
        ("t/metadata/v1.metadata.json", "an Iceberg table"),
        ("t/m=1/_UNFINISHED", "cut short"),
        ("t/m=1/_started_7", "Databricks"),
    ],
)
def test_a_folder_that_holds_stale_rows_is_refused(store, bucket, path, marker, message):
    put(bucket, "t/m=1/a.parquet", marker)
    with pytest.raises(DataError, match=message):
        listed(store, bucket, path)


@pytest.mark.parametrize(("status", "message"), [(403, "denies access"), (301, "another region")])
def test_a_refusal_is_plain_and_is_not_retried(store, bucket, monkeypatch, status, message):
    put(bucket, "t/a.parquet")
    store.behave(refusal=status)
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=pauses.append)
    monkeypatch.setattr("dlinear.runtime.storage.time", clock)
    with pytest.raises(DataError, match=message):
        listed(store, bucket, "t")
    assert not pauses


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Forbidden: b/bucket/o", "denies access"),
        ("Server returned non-2xx status code: 403 Forbidden", "denies access"),
        ("AWS Error ACCESS_DENIED during HeadObject operation", "denies access"),
        ("Received redirect without LOCATION", "another region"),
    ],
)
def test_a_refusal_is_known_by_its_words_where_it_has_no_status(text, message):
    assert not is_transient(OSError(text))
    assert message in str(explained(OSError(text), "s3://bucket/t", "read"))


def test_csv_files_from_a_store_keep_their_order(store, bucket):
    for number in range(20):
        pd.DataFrame({"x": [number] * (20 - number)}).to_csv(bucket / f"{number}.csv", index=False)
    table = open_source(CsvSource(store.url(bucket), storage_options=store.storage_options))
    found = pd.read_parquet(table.asked[0])["x"].tolist()
    assert found == [number for number in range(20) for _ in range(20 - number)]


@pytest.fixture(params=["obstore", "fsspec"])
def long_csv(request, store, bucket, sizes, monkeypatch):
    """A file of many ranges."""
    if request.param == "fsspec":
        monkeypatch.setattr(Client, "_bucket_of", lambda *_: None)
    sizes(request_bytes=1000)
    pd.DataFrame({"x": range(5000)}).to_csv(bucket / "long.csv", index=False)
    return CsvSource(store.url(bucket / "long.csv"), storage_options=store.storage_options)


def test_a_long_csv_file_is_put_together_from_its_ranges(long_csv, store, bucket):
    assert pd.read_parquet(open_source(long_csv).asked[0])["x"].tolist() == list(range(5000))
    fetched = [request.bytes for request in store.take_record() if request.bytes > 1]  # not checks
    assert max(fetched) == 1000
    assert sum(fetched) == (bucket / "long.csv").stat().st_size


def test_a_csv_file_that_is_replaced_during_its_download_is_refused(long_csv, bucket, monkeypatch):
    def replacing(client, file, start, *others):
        if start == 9000:
            (bucket / "new").write_text((bucket / "long.csv").read_text().replace("1", "2"))
            (bucket / "new").replace(bucket / "long.csv")
        return get(client, file, start, *others)

    get = Client.get
    monkeypatch.setattr(Client, "get", replacing)
    with pytest.raises(DataError, match="changed after it was first read"):
        open_source(long_csv)
