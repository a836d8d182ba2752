"""obstore makes the requests where it would do just what s3fs does, and fsspec the others."""

import uuid

import fsspec
import pytest

import dlinear as dl
from dlinear.errors import DataError
from dlinear.runtime.runner import wrapping_passes
from dlinear.sources.stores.client import open_bucket
from tests.fetches import (
    ATTEMPTS,
    MOST_FETCHED,
    after_first_pass,
    logistic,
    of_files,
    on,
    wanted_bytes,
    write_table,
)
from tests.tables import FEATURES

s3fs = pytest.importorskip("s3fs")
pytest.importorskip("obstore")

OWN_AGENT = {"config_kwargs": {"user_agent_extra": "tests"}}


@pytest.fixture(autouse=True)
def small_and_patient(streaming, sizes, monkeypatch):
    sizes(kept_share=0)
    monkeypatch.setattr(ATTEMPTS, 1)


@pytest.fixture
def in_memory(tmp_path):
    """The URL of a copy of the table in `tmp_path`."""
    memory, url = fsspec.filesystem("memory"), f"memory://{uuid.uuid4().hex}"
    for path in write_table(tmp_path).iterdir():
        memory.pipe_file(f"{url}/{path.name}", path.read_bytes())
    yield url
    memory.rm(url, recursive=True)


def test_any_fsspec_store_is_fetched_once(in_memory, tmp_path, monkeypatch):
    kind, lengths = type(fsspec.filesystem("memory")), []
    cat_file = kind.cat_file

    def counted(*args, **options):
        lengths.append(len(content := cat_file(*args, **options)))
        return content

    monkeypatch.setattr(kind, "cat_file", counted)
    assert logistic(dl.ParquetSource(in_memory)) == logistic(tmp_path)
    wanted = wanted_bytes(tmp_path, [*FEATURES, "label"])
    assert wanted <= sum(lengths) <= MOST_FETCHED * wanted


def test_a_file_that_is_replaced_on_any_fsspec_store_is_refused(in_memory):
    memory, path = fsspec.filesystem("memory"), f"{in_memory}/part-1.parquet"
    other = memory.cat_file(f"{in_memory}/part-2.parquet")
    with (
        wrapping_passes(after_first_pass(lambda: memory.pipe_file(path, other))),
        pytest.raises(DataError, match=r"part-1\.parquet changed"),
    ):
        logistic(dl.ParquetSource(in_memory))


@pytest.mark.slow
def test_s3fs_fetches_once_where_obstore_cannot_honour_an_option(store, bucket):
    folder = write_table(bucket / "t")
    assert logistic(on(store, folder, **OWN_AGENT)) == logistic(folder)
    record = of_files(store.take_record(), folder)
    wanted = wanted_bytes(folder, [*FEATURES, "label"])
    assert wanted <= record.bytes <= MOST_FETCHED * wanted
    assert record.of("HEAD"), "s3fs asks whether a file is unchanged"


def test_s3fs_refuses_a_replacement_of_the_same_size(store, bucket):
    path = write_table(bucket / "t") / "part-1.parquet"
    with (
        wrapping_passes(after_first_pass(lambda: path.write_bytes(path.read_bytes()))),
        pytest.raises(DataError, match=r"part-1\.parquet changed"),
    ):
        logistic(on(store, path.parent, **OWN_AGENT))


def connected(store, **options):
    filesystem = s3fs.S3FileSystem(**store.storage_options | options, skip_instance_cache=True)
    filesystem.connect()
    return filesystem


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"key": None, "secret": None, "anon": True},
        {"key": None, "secret": None, "username": "dummy", "password": "dummy"},
        {
            "key": None,
            "secret": None,
            "client_kwargs": {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"},
        },
        {"token": "dummy", "requester_pays": True, "default_block_size": 2**23},
        {"client_kwargs": {"verify": False}, "s3_additional_kwargs": None},
        {"config_kwargs": {"signature_version": "s3v4", "s3": {"addressing_style": "path"}}},
    ],
    ids=str,
)
def test_options_that_obstore_honours(store, bucket, options):
    (bucket / "object").write_bytes(b"content")
    quick = open_bucket(connected(store, **options), bucket.name)
    assert bytes(quick.get("object").bytes()) == b"content"


@pytest.mark.parametrize(
    "options",
    [
        OWN_AGENT,
        {"version_aware": True},
        {"s3_additional_kwargs": {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "dummy"}},
        {"config_kwargs": {"proxies": {"https": "http://127.0.0.1"}}},
        {"config_kwargs": {"signature_version": "s3"}},
        {"config_kwargs": {"s3": {"addressing_style": "virtual"}}},
        {"client_kwargs": {"verify": "authority.pem"}},
    ],
    ids=str,
)
def test_options_that_are_left_to_s3fs(store, options):
    filesystem = s3fs.S3FileSystem(**store.storage_options | options, skip_instance_cache=True)
    assert open_bucket(filesystem, "bucket") is None


def test_a_subclass_of_s3fs_makes_its_own_requests(store):
    class S3FileSystem(s3fs.S3FileSystem):
        pass

    assert open_bucket(S3FileSystem(**store.storage_options), "bucket") is None
