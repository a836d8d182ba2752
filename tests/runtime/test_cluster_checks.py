"""What is checked before a cluster's first task, and how a pass ends when the cluster fails."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

import dlinear as dl
from dlinear.runtime.compatibility import own_digest, own_files
from dlinear.stats.families.exponential import FAMILIES
from tests.clusters import (
    FEATURES,
    PACKAGE,
    PATIENCE,
    Cluster,
    contents,
    dlinear,
    install,
    rows,
    status,
    until,
    write_job,
    write_rows,
)
from tests.runtime import test_own_families as own
from tests.tables import estimates, write

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def expected(data):
    with dask.config.set(scheduler="threads"):
        return fit(data).coef_


@pytest.fixture(scope="module")
def other_version(tmp_path_factory):
    """The same version number, and other source."""
    return install(tmp_path_factory.mktemp("other"), b"EDITED = True\n")


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("stock"), n_workers=0, stock=True) as cluster:
        cluster.add_workers(1, n_threads=2)
        assert not any(has_dlinear(cluster.client.run).values())
        assert not has_dlinear(cluster.client.run_on_scheduler)
        yield cluster


@pytest.fixture
def client(stock):
    with Client(stock.address) as client:
        yield client
    assert stock.is_intact()


def fit(data):
    return dl.LinearRegression(features=FEATURES).fit(data, "y")


def has_dlinear(run):
    """`run` is a client's `run` or `run_on_scheduler`. A lambda travels by value."""
    return run(lambda: find_spec("dlinear") is not None)


def test_no_scheduler(data, tmp_path):
    job = write_job(tmp_path, data)
    # The port is ours, and nothing listens on it.
    with socket.socket() as port, dask.config.set({"dlinear.timeouts.connect": 0.3}):
        port.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*port.getsockname())
        for command in (["run", job], ["submit", job], ["jobs"]):
            refusal = dlinear(*command, "--scheduler", address)
            assert refusal.code == 1
            assert refusal.err.startswith(f"Error: No scheduler answers at {address}")
    assert "--scheduler" in dlinear("submit", job).err
    assert not (tmp_path / "out").exists()


def test_a_stock_cluster_gets_the_package(stock, client, data, expected, tmp_path):
    np.testing.assert_allclose(fit(data).coef_, expected, rtol=1e-12)
    (modules,) = client.run(lambda: list(sys.modules)).values()
    assert "dlinear.passes.survey" in modules
    assert not {"sklearn", "dask.dataframe"} & set(modules)
    (pools,) = client.run(threadpool_info).values()
    assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {1}

    # The report is made on the worker, from templates that were shipped too.
    job = write_job(tmp_path, data, data={"path": f"{data}/0.parquet", "target": "label"})
    with dask.config.set({"dlinear.timeouts.heartbeat": PATIENCE}):
        assert dlinear("submit", job, "--scheduler", stock.address).code == 0
    assert status(job, "--wait")["state"] == "done"
    assert "group[y]" in (tmp_path / "out" / "report.html").read_text()


def test_workers_that_join_in_mid_pass_run_this_version(
    stock, client, data, expected, other_version
):
    stock.shut_gate(data, after_passes=0)
    with ThreadPoolExecutor() as pool:
        try:
            fitting = pool.submit(fit, data)
            until(stock.held)
            joiners = stock.add_workers(1) + stock.add_workers(1, other_version)
            until(lambda: stock.held() >= set(joiners))
        finally:
            stock.open_gate()
        np.testing.assert_allclose(fitting.result().coef_, expected, rtol=1e-12)
    assert not any(client.run(lambda: hasattr(sys.modules["dlinear"], "EDITED")).values())
    assert "in place of the one here" in stock.logs()
    assert stock.is_intact()
    for address in joiners:
        stock.kill_worker(address)


def test_a_worker_that_joins_without_the_dependencies_is_refused(stock, client, data):
    fit(data)
    (joiner,) = stock.add_workers(1)
    client.run(lambda: sys.modules.update(pyarrow=None), workers=[joiner])
    with pytest.raises(dl.ClusterError, match=f"missing on the worker {joiner}: pyarrow"):
        fit(data)
    client.run(lambda: sys.modules.pop("pyarrow"), workers=[joiner])
    client.run(lambda: setattr(sys.modules["numpy"], "__version__", "1.26.4"), workers=[joiner])
    with pytest.raises(
        dl.ClusterError, match=rf"too old on the worker {joiner}: numpy 1.26.4 \(it"
    ):
        fit(data)
    assert stock.is_intact()
    stock.kill_worker(joiner)


def test_a_worker_without_approx_chol_is_refused_before_a_job_starts(stock, client, data, tmp_path):
    client.run(lambda: sys.modules.update(approx_chol=None))
    refusal = dlinear("submit", write_job(tmp_path, data), "--scheduler", stock.address)
    client.run(lambda: sys.modules.pop("approx_chol"))
    assert "missing on the worker" in refusal.err
    assert ": approx-chol." in refusal.err
    assert not (tmp_path / "out").exists()


def test_a_notebooks_family_travels_with_the_tasks(client, tmp_path, sizes, monkeypatch):
    sizes(sample_rows=150)
    monkeypatch.setitem(FAMILIES, "own", None)  # to be removed afterwards
    data = write(tmp_path / "data", own.ROWS[:900], own.ROWS[900:])
    model = dl.GLM(family="own", features=["b", "c"], reuse=tmp_path / "kept")
    for power in (3, 4):
        own.define(own.CELL.replace("POWER = 3", f"POWER = {power}").replace("@cache", ""))
        first = model.fit(data, "y").n_passes_
        assert model.fit(data, "y").n_passes_ < first
        np.testing.assert_allclose(estimates(model), own.expected(power), rtol=1e-5)
    assert model.score(data, "y") == pytest.approx(model.score(own.ROWS, "y"))


def test_fits_inside_tasks_do_not_starve_their_own_passes(client, data, expected):
    fit(data)  # ships dlinear
    model = dl.LinearRegression(features=FEATURES)
    fits = client.map(lambda path: model.fit(path, "y").coef_, [data] * 3, pure=False)
    for future in fits:
        np.testing.assert_allclose(future.result(timeout=PATIENCE), expected, rtol=1e-12)


def test_an_error_in_a_task_arrives_as_it_is(client, tmp_path):
    rows(50).assign(a=np.inf).to_parquet(tmp_path / "bad.parquet")
    with pytest.raises(dl.DataError, match="Column 'a'"):
        fit(tmp_path / "bad.parquet")


@pytest.fixture
def unshared(tmp_path):
    """Storage that only this process can see."""
    memory = fsspec.filesystem("memory")
    memory.mkdir(f"/{tmp_path.name}")
    yield f"memory://{tmp_path.name}"
    memory.rm(f"/{tmp_path.name}", recursive=True)


def test_data_that_the_workers_cannot_read(stock, client, unshared, tmp_path):
    rows(50).to_parquet(f"{unshared}/rows.parquet")
    with pytest.raises(dl.ClusterError, match=r"worker .* cannot read .*rows.parquet: it is not"):
        fit(unshared)
    refusal = dlinear("submit", write_job(tmp_path, unshared), "--scheduler", stock.address)
    assert refusal.code == 1
    assert "every worker can read" in refusal.err
    assert not (tmp_path / "out").exists()


def test_output_that_the_workers_cannot_write(stock, client, data, unshared, tmp_path):
    with pytest.raises(dl.ClusterError, match=r"worker .* cannot write"):
        fit(data).predict_to_parquet(data, f"{unshared}/scores")
    job = write_job(tmp_path, data, output=unshared)
    refusal = dlinear("submit", job, "--scheduler", stock.address)
    assert refusal.code == 1
    assert "every worker can write" in refusal.err
    assert not fsspec.filesystem("memory").find(unshared)


def test_a_cluster_that_is_unfit_is_refused_and_left_intact(data, other_version, tmp_path):
    job = write_job(tmp_path, data, data={"path": f"{data}/0.parquet", "target": "label"})
    assert dlinear("run", job).code == 0
    earlier = contents(tmp_path / "out")

    with Cluster(tmp_path / "cluster", n_workers=0, stock=True) as cluster:

        def refusal():
            outcome = dlinear("submit", job, "--overwrite", "--scheduler", cluster.address)
            assert outcome.code == 1
            assert contents(tmp_path / "out") == earlier
            assert cluster.is_intact()
            assert not has_dlinear(cluster.client.run_on_scheduler)
            return outcome.err

        with dask.config.set({"dlinear.timeouts.workers": 0.3}):
            notice, error = refusal().splitlines()
        assert "has no workers. Waiting up to 0.3 s" in notice
        assert f"dask worker {cluster.address}" in error

        (worker,) = cluster.add_workers(1, other_version)
        assert f"Another version of dlinear is on the worker {worker}" in (message := refusal())
        assert own_digest() in message
        with Client(cluster.address), pytest.raises(dl.ClusterError, match="Another version"):
            fit(data)

        cluster.kill_worker(worker)
        (worker,) = cluster.add_workers(1)
        cluster.client.run(lambda: sys.modules.update(tqdm=None))
        assert f"missing on the worker {worker}: tqdm" in refusal()


def test_a_pass_ends_when_the_cluster_fails_under_it(data, tmp_path):
    fragile = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    with (
        Cluster(tmp_path, n_workers=1, environment=fragile) as cluster,
        Client(cluster.address, timeout=PATIENCE),
        ThreadPoolExecutor() as pool,
    ):
        cluster.shut_gate(data, after_passes=0)
        one_piece = data / "0.parquet"

        def kill_in_mid_pass():
            (worker,) = until(cluster.held)
            cluster.kill_worker(worker)

        with dask.config.set({"dlinear.timeouts.workers": 0.3}):
            fitting = pool.submit(fit, one_piece)
            kill_in_mid_pass()
            with pytest.raises(dl.ClusterError, match="No workers joined"):
                fitting.result(PATIENCE)
        until(cluster.is_idle)

        fitting = pool.submit(fit, one_piece)
        for _ in range(2):
            cluster.add_workers(1)
            kill_in_mid_pass()
        with pytest.raises(dl.ClusterError, match=r"on 2 workers when they died.*more memory"):
            fitting.result(PATIENCE)

        cluster.add_workers(1)
        os.kill(cluster.scheduler.pid, signal.SIGSTOP)
        with (
            dask.config.set({"dlinear.timeouts.reply": 0.3}),
            pytest.raises(dl.ClusterError, match="has not answered"),
        ):
            fit(one_piece)
        os.kill(cluster.scheduler.pid, signal.SIGCONT)

        fitting = pool.submit(fit, one_piece)
        until(cluster.held)
        cluster.scheduler.kill()
        with pytest.raises(dl.ClusterError, match="connection to the scheduler was lost"):
            fitting.result(PATIENCE)


def test_every_kind_of_file_in_the_package_is_shipped():
    files = (path for path in PACKAGE.rglob("[!.]*") if "__pycache__" not in path.parts)
    kinds = {path.suffix for path in files if path.is_file()} - {".typed"}
    assert kinds == {Path(name).suffix for name in own_files()}
