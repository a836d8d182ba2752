"""The S3 look-alike, by the clients that tests and benchmarks point at it."""

from contextlib import closing
from http.client import HTTPConnection

import deltalake
import obstore
import polars
import pyarrow as pa
import pytest
import s3fs
from obstore.exceptions import NotModifiedError, PreconditionError
from obstore.store import S3Store


@pytest.fixture
def fs(store):
    return s3fs.S3FileSystem(**store.storage_options)


def status_of(store, path):
    with closing(HTTPConnection(store.endpoint.removeprefix("http://"))) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def test_ranges_are_served_and_recorded_while_the_object_is_the_same(store, bucket):
    (bucket / "a b").write_bytes(b"0123456789")
    client = S3Store(
        bucket.name,
        endpoint=store.endpoint,
        skip_signature=True,
        client_options={"allow_http": True},
    )
    tail = obstore.get(client, "a b", options={"range": {"suffix": 3}})
    tag = tail.meta["e_tag"]
    assert tail.bytes() == b"789"
    assert obstore.get(client, "a b", options={"range": (2, 4), "if_match": tag}).bytes() == b"23"
    key = f"{bucket.name}/a b"
    assert store.take_record() == [("GET", key, (7, 10), 3, 206), ("GET", key, (2, 4), 2, 206)]
    with pytest.raises(NotModifiedError):
        obstore.get(client, "a b", options={"if_none_match": tag})
    obstore.put(client, "a b", b"9876543210")
    with pytest.raises(PreconditionError):
        obstore.get(client, "a b", options={"if_match": tag})
    assert store.take_record().bytes == 0


def test_a_listing_comes_in_pages_and_has_no_empty_folders(store, bucket, fs):
    for folder in ("empty", "full"):
        (bucket / folder).mkdir()
    names = [f"{bucket.name}/full/{number:04}" for number in range(1001)]
    for name in names:
        (store.folder / name).touch()
    assert fs.ls(bucket.name) == [f"{bucket.name}/full"]
    store.take_record()
    assert fs.find(bucket.name) == names
    assert len(store.take_record().of("LIST")) == 2


def test_objects_are_written_copied_and_deleted(bucket, fs):
    first, second = (f"{bucket.name}/out/{name}" for name in ("first", "second"))
    fs.pipe_file(first, b"one", mode="create")
    with pytest.raises(FileExistsError):
        fs.pipe_file(first, b"two", mode="create")
    fs.copy(first, second)
    assert (bucket / "out/second").read_bytes() == b"one"
    part = 5 * 2**20
    with fs.open(first, "wb", block_size=part) as file:
        file.write(b"a" * part)
        file.write(b"b")
    assert (bucket / "out/first").read_bytes() == b"a" * part + b"b"
    fs.rm(f"{bucket.name}/out", recursive=True)
    assert not list(bucket.iterdir())


def test_polars_and_deltalake_read_it(store, bucket):
    table, options = pa.table({"x": [1, 2, 3]}), store.object_store_options
    deltalake.write_deltalake(store.url(bucket), table, storage_options=options)
    assert deltalake.DeltaTable(store.url(bucket), storage_options=options).version() == 0
    scan = polars.scan_parquet(f"{store.url(bucket)}/*.parquet", storage_options=options)
    assert scan.sum().collect().item() == 6


def test_trouble_follows_the_seed_and_meets_only_the_chosen_keys(store, bucket):
    (bucket / "file").touch()
    path, rounds = f"/{bucket.name}/file", []
    for _ in range(2):
        store.behave(busy_share=0.5, seed=1)
        rounds.append([status_of(store, path) for _ in range(20)])
    assert rounds[0] == rounds[1]
    assert set(rounds[0]) == {200, 503}
    for refusal in (301, 403):
        store.behave(refusal=refusal, only="file")
        assert [status_of(store, path), status_of(store, f"/{bucket.name}")] == [refusal, 200]
