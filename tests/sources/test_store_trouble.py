"""A store that is busy, slow or unwilling."""

import threading

import dask
import pytest

from dlinear.errors import DataError
from dlinear.runtime.runner import wrapping_passes
from dlinear.sources.stores.requests import Requests
from tests.clusters import PATIENCE
from tests.fetches import after_first_pass, linear, logistic, of_files, on, per_file, write_table
from tests.tables import FEATURES

pytestmark = pytest.mark.slow

pytest.importorskip("s3fs")
pytest.importorskip("obstore")


@pytest.fixture
def folder(bucket, streaming, sizes):
    sizes(kept_share=0)
    return write_table(bucket / "t", 8, 1000)


def test_a_busy_store_gives_the_same_bits(store, folder):
    store.behave(busy_share=0.15, only=".parquet")
    assert logistic(on(store, folder)) == logistic(folder)
    assert any(request.status == 503 for request in store.take_record())


def test_a_stalled_request_is_made_again_and_gives_the_same_bits(store, folder):
    store.behave(stall_share=0.1, seed=1, only=".parquet")
    assert linear(on(store, folder), [*FEATURES, "w"]) == linear(folder, [*FEATURES, "w"])
    assert max(per_file(of_files(store.take_record(), folder))) > 2  # its footer, and its columns


def test_the_first_answer_counts():
    attempts, ended = [], threading.Event()

    def stalls_at_first():
        attempts.append(threading.get_ident())
        if attempts[0] != threading.get_ident():
            return "second"
        ended.wait(PATIENCE)
        return "first"

    with Requests() as requests:
        assert list(requests.map([(int, 1)] * 5 + [(stalls_at_first, 1)])) == [0] * 5 + ["second"]
    ended.set()


@pytest.mark.parametrize("share", [0.5, 0], ids=["kept", "not kept"])
@pytest.mark.parametrize(
    ("status", "words"), [(403, "denie[sd].*credentials"), (301, "another region")]
)
def test_a_refusal_in_mid_fit_is_reported_at_once(store, folder, status, words, share):
    def refuse():
        store.behave(refusal=status)
        store.take_record()

    with (
        dask.config.set({"dlinear.scratch-share": share}),
        wrapping_passes(after_first_pass(refuse)),
        pytest.raises((DataError, OSError), match=rf"(?i)part-\d\.parquet.*{words}") as caught,
    ):
        logistic(on(store, folder, secret="dummy-secret"))
    assert len(str(caught.value)) < 300
    assert "dummy-secret" not in str(caught.value)
    assert max(per_file(store.take_record())) <= 12
