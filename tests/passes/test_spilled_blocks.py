"""Blocks that are too large for memory wait on the scratch disk, and are only ever a copy."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

import dlinear as dl
from dlinear.runtime.cluster import compute
from dlinear.runtime.runner import wrapping_passes
from dlinear.terms.encoder import Encoder
from tests.clusters import Cluster, until
from tests.fetches import nameless_files, needs_proc
from tests.tables import estimates

N_FILES, N_ROWS = 4, 3_000
MODELS = {
    "vectors": {"features": ["vector", "x"], "solver": "lbfgs"},
    "tags": {"features": ["tags", "x"], "solver": "lbfgs"},
    "levels": {"features": ["user", "shop", "x"], "categorical": ["user", "shop"]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("lists"), np.random.default_rng(0)
    for part in range(N_FILES):
        vectors, x = random.normal(size=(N_ROWS, 6)).astype("f4"), random.integers(9, size=N_ROWS)
        rows = {
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 6),
            "tags": [list("abcde"[:n]) for n in random.integers(5, size=N_ROWS)],
            "user": random.integers(3000, size=N_ROWS),
            "shop": random.integers(3000, size=N_ROWS),
            "x": x,
            "w": random.uniform(0.5, 2, N_ROWS),
            "y": random.logistic(size=N_ROWS) < vectors[:, 0] + x / 4 - 1,
        }
        pq.write_table(pa.table(rows), folder / f"{part}.parquet")
    return folder


@pytest.fixture(autouse=True)
def scratch(streaming, sizes, tmp_path):
    sizes(kept_share=0, pilot_share=0)
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


@pytest.fixture
def decoded(monkeypatch):
    """Gains an item whenever a piece is decoded."""
    pieces, start = [], Encoder.encode_all
    monkeypatch.setattr(Encoder, "encode_all", lambda *a: pieces.append(1) or start(*a))
    return pieces


def fit(folder, kind="vectors"):
    model = dl.LogisticRegression(alpha=1e-3, standardize=False, **MODELS[kind])
    return model.fit(folder, "y", sample_weight="w")


def never_spilled(folder, kind="vectors"):
    with dask.config.set({"dlinear.scratch-share": 0}):
        return fit(folder, kind)


@pytest.mark.parametrize(("kind", "n_decoded"), [("vectors", 2), ("tags", 2), ("levels", 1)])
def test_later_passes_decode_nothing_and_change_no_bit(folder, decoded, kind, n_decoded):
    spilled = fit(folder, kind)
    assert len(decoded) == n_decoded * N_FILES
    decoded.clear()
    assert_array_equal(estimates(never_spilled(folder, kind)), estimates(spilled))
    assert len(decoded) == (spilled.n_passes_ - 1) * N_FILES > 3 * N_FILES


def test_the_fit_is_scikit_learns(folder):
    rows = pq.read_table(folder).to_pandas()
    expected = LogisticRegression(C=1e3 / rows.w.sum(), solver="newton-cholesky", tol=1e-12)
    expected.fit(np.column_stack([np.stack(rows.vector), rows.x]), rows.y, rows.w)
    assert_allclose(fit(folder).coef_, expected.coef_, atol=1e-7)


def test_rows_far_larger_than_memory_are_not_written(folder, decoded, sizes):
    sizes(spilled_share=0)
    assert (fit(folder).n_passes_ - 1) * N_FILES == len(decoded)


@pytest.mark.parametrize("n_working", [0, 1, 5])
@pytest.mark.parametrize("call", ["pwrite", "preadv"])
def test_a_failing_disk_changes_no_bit(folder, monkeypatch, call, n_working):
    def failing(*arguments):
        if next(calls) >= n_working:
            raise OSError(errno.EIO, "Input/output error")
        return working(*arguments)

    expected, working, calls = estimates(never_spilled(folder)), getattr(os, call), count()
    monkeypatch.setattr(os, call, failing)
    assert_array_equal(estimates(fit(folder)), expected)
    assert next(calls) > n_working


@needs_proc
def test_the_copy_has_no_name_and_goes_with_the_fit(folder, scratch):
    def looking(inner, this):
        seen.append((sum(nameless_files(scratch)), list(scratch.iterdir())))
        return inner(this)

    seen = []
    with wrapping_passes(looking):
        fit(folder)
    n_bytes, names = seen[-1]
    assert n_bytes > N_FILES * N_ROWS * 6 * 4
    assert not names
    until(lambda: not any(nameless_files(scratch)))


@needs_proc
@pytest.mark.slow
def test_each_worker_has_its_own_blocks_and_another_decodes_those_of_a_lost_one(folder, tmp_path):
    def losing_a_worker(inner, this):
        if this.label.startswith("Pass 5"):
            assert all(nameless_files(cluster.home, each.pid) for each in cluster.workers.values())
            cluster.kill_worker(min(cluster.workers))
        return inner(this)

    with (
        Cluster(tmp_path / "cluster", 2) as cluster,
        dask.config.set(scheduler=cluster.client),
        cluster.client.as_current(),
    ):
        expected = estimates(never_spilled(folder))
        with wrapping_passes(losing_a_worker):
            assert_array_equal(estimates(fit(folder)), expected)


@pytest.mark.slow
def test_a_pass_goes_on_when_its_only_worker_is_replaced(folder, tmp_path, monkeypatch):
    """The worker dies after the pass's tasks have been told to prefer it."""

    def replacing_the_worker(client, *arguments):
        if next(n_passes) == 4:
            cluster.kill_worker(min(cluster.workers))
            replacing.submit(lambda: until(has_stranded_tasks) and cluster.add_workers(1))
        return compute(client, *arguments)

    def has_stranded_tasks():
        return cluster.client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.unrunnable)
        )

    with (
        Cluster(tmp_path / "cluster", 1) as cluster,
        ThreadPoolExecutor(1) as replacing,
        dask.config.set({"scheduler": cluster.client, "dlinear.timeouts.workers": 20}),
        cluster.client.as_current(),
    ):
        expected, n_passes = estimates(never_spilled(folder)), count()
        monkeypatch.setattr("dlinear.runtime.cluster.compute", replacing_the_worker)
        assert_array_equal(estimates(fit(folder)), expected)
        assert next(n_passes) > 5
