"""What writing to a store costs in requests."""

from types import SimpleNamespace

import pytest

from dlinear.jobs.folder import Attempt, JobFolder
from dlinear.jobs.lease import Cancelled, Lease
from dlinear.runtime.output.file import create_file
from dlinear.runtime.output.folder import FolderKind, FolderOutput
from dlinear.runtime.storage import content_of, locate

pytest.importorskip("s3fs")


@pytest.fixture
def filesystem(store, bucket):
    return locate(store.url(bucket), store.storage_options)[0]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr("dlinear.jobs.lease.time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def lease(store, bucket, clock):
    folder = JobFolder(store.url(bucket / "job"), store.storage_options)
    folder.begin(attempt := Attempt(1, "ticket", "identity", "running", patience=20.0))
    lease = Lease(folder, attempt)
    lease.beat()
    store.take_record()
    return lease


def test_a_small_file_is_read_or_missed_in_one_request(store, bucket, filesystem):
    (bucket / "full").write_bytes(b"content")
    assert content_of(filesystem, f"{bucket.name}/full") == b"content"
    assert content_of(filesystem, f"{bucket.name}/full", 3) == b"con"
    assert content_of(filesystem, f"{bucket.name}/absent") is None
    assert len(store.take_record()) == 3


def test_an_empty_file_is_there_and_is_not_created_again(bucket, filesystem):
    (bucket / "empty").touch()
    assert content_of(filesystem, f"{bucket.name}/empty") == b""
    assert not create_file(filesystem, f"{bucket.name}/empty", b"new")
    assert (bucket / "empty").read_bytes() == b""


def test_an_exclusive_write_takes_three_requests(store, bucket, filesystem):
    assert create_file(filesystem, f"{bucket.name}/model.json", b"{}")
    assert [each.method for each in store.take_record()] == ["GET", "PUT", "GET"]


def test_a_folder_is_published_in_few_requests(store, bucket, filesystem):
    output = FolderOutput(
        FolderKind.SCORES, store.url(bucket / "scores"), options=store.storage_options
    )
    with output.staged() as draft:
        filesystem.pipe_file(f"{draft.path}/part-00000.parquet", b"rows")
        draft.names.append("part-00000.parquet")
    assert [path.name for path in bucket.rglob("*")] == ["scores", "part-00000.parquet"]
    assert len(store.take_record()) <= 30


def test_a_quiet_job_writes_its_record_at_every_fifth_beat(store, lease, clock):
    for _ in range(20):
        clock.now += lease.interval
        lease.beat()
        assert clock.now - lease.folder.attempt(1).updated < 5
    assert len(store.take_record().of("PUT")) == 4


def test_news_and_a_cancellation_wait_only_for_the_next_beat(lease):
    lease.note("Pass 1")
    lease.beat()
    assert lease.folder.attempt(1).log[-1].endswith("Pass 1")
    lease.folder.cancel(lease.attempt)
    with pytest.raises(Cancelled):
        lease.confirm()
