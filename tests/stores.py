"""An S3 look-alike for tests. `tests/conftest.py` offers its fixtures to every test.

    def test_a_fit(store, bucket):
        frame.to_parquet(bucket / "part.parquet")
        dlinear.fit("y ~ x", store.url(bucket), storage_options=store.storage_options)
        assert not store.take_record().of("HEAD")

`store.behave(refusal=403)` and the like last until the end of the test.
"""

import uuid

import pytest

from benchmarks.store import serving


@pytest.fixture(scope="session")
def running_store(tmp_path_factory):
    """The store itself, for fixtures of a wider scope than one test."""
    with pytest.MonkeyPatch.context() as patch, serving(tmp_path_factory.mktemp("store")) as store:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield store


@pytest.fixture
def store(running_store):
    """A `benchmarks.store.Store` without latency or trouble, and with an empty record."""
    running_store.take_record()
    yield running_store
    running_store.behave()


@pytest.fixture
def bucket(store):
    """The folder of an empty bucket. Its name is new, so no client has a listing of it cached."""
    folder = store.folder / f"bucket-{uuid.uuid4().hex[:8]}"
    folder.mkdir()
    return folder
