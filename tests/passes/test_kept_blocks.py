"""Blocks that stay where they were encoded."""

import gc
import time

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import dlinear as dl
from dlinear.runtime.runner import wrapping_passes
from dlinear.terms.encoder import Encoder
from tests.tables import estimates


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("shops"), np.random.default_rng(0)
    for part in range(3):
        x, shop = random.standard_normal(10_000), random.integers(0, 5000, 10_000)
        rows = pd.DataFrame({"x": x, "shop": shop, "y": random.logistic(size=10_000) < x})
        rows.to_parquet(folder / f"{part}.parquet")
    return folder


def fit(folder):
    return dl.LogisticRegression(categorical=["shop"], alpha=1e-3).fit(folder, "y")


@pytest.mark.slow
def test_kept_blocks_are_decoded_once_and_change_no_bit(shops, streaming, sizes, monkeypatch):
    sizes(pilot_share=0)
    pieces, start = [], Encoder.__init__
    monkeypatch.setattr(Encoder, "__init__", lambda *a: pieces.append(1) or start(*a))
    kept, n_encoded = fit(shops), len(pieces)
    sizes(kept_share=0)
    assert_array_equal(estimates(fit(shops)), estimates(kept))
    assert n_encoded == 2 * 3  # by the survey, and once more
    assert len(pieces) - n_encoded == kept.n_passes_ * 3 > n_encoded


@pytest.mark.slow
def test_a_cluster_remakes_lost_blocks_and_keeps_none_afterwards(shops, streaming):
    def losing_a_worker(inner, this):
        if this.label.startswith("Pass 3"):
            address = max(held := client.has_what(), key=lambda worker: len(held[worker]))
            assert held[address]
            (worker,) = (each for each in cluster.workers.values() if each.address == address)
            client.sync(worker.close)
        return inner(this)

    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"processes": False, "worker_dashboard_address": "127.0.0.1:0", **loopback}
    expected = estimates(fit(shops))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        gc.disable()
        try:
            with wrapping_passes(losing_a_worker):
                assert_array_equal(estimates(fit(shops)), expected)
            deadline = time.monotonic() + 10
            while any(client.has_what().values()) and time.monotonic() < deadline:
                time.sleep(0.02)
        finally:
            gc.enable()
        assert not any(client.has_what().values())


def test_a_long_fit_of_short_rows_stops_decoding_them(shops, streaming, sizes, monkeypatch):
    def descend():
        model = dl.LogisticRegression(features=["x"], solver="gradient_descent", tol=1e-12)
        return model.fit(shops, "y")

    pieces, start = [], Encoder.__init__
    monkeypatch.setattr(Encoder, "__init__", lambda *a: pieces.append(1) or start(*a))
    kept = descend()
    assert len(pieces) == 5 * 3 < kept.n_passes_ * 3
    sizes(kept_share=0)
    assert_array_equal(estimates(descend()), estimates(kept))
