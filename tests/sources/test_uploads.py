"""Writing scores to a store."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dlinear as dl


@pytest.fixture
def score(store, bucket, tmp_path):
    """Scores to the store, checks them against those on a disk, and gives the parts' requests."""
    rows = pd.DataFrame(np.random.default_rng(0).random((30_000, 2)), columns=["x", "y"])
    model = dl.LinearRegression().fit(rows, "y")
    model.predict_to_parquet(rows, tmp_path / "scores", keep=["x"])

    def score(name):
        url, options = store.url(bucket / name), store.storage_options
        model.predict_to_parquet(rows, url, keep=["x"], storage_options=options)
        assert_frame_equal(pd.read_parquet(bucket / name), pd.read_parquet(tmp_path / "scores"))
        return [each for each in store.take_record().of("PUT") if ".draft/part-" in each.key]

    return score


@pytest.mark.parametrize("name", ["scores", "a b%20#+é"])
def test_a_small_part_is_one_request(score, name):
    assert len(score(name)) == 1


def test_a_large_part_goes_up_in_parts(score, monkeypatch):
    monkeypatch.setattr("dlinear.sources.stores.client._PART_BYTES", 2**16)
    assert len(score("scores")) > 6


def test_fsspec_writes_what_obstore_cannot(score, monkeypatch):
    monkeypatch.setattr("obstore.open_writer", lambda *_, **__: 1 / 0)
    assert len(score("scores")) == 1
