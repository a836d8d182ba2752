"""dlinear leaves its user's process as it found it."""

import asyncio
import gc
import os
import subprocess
import sys
import warnings
from copy import deepcopy
from types import SimpleNamespace
from unittest import mock

import dask
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import dlinear as dl
from dlinear.runtime.tuning import reusing_memory
from tests.tables import L, estimates, write

IN_PROCESS = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "protocol": "tcp://"}
IN_PROCESS |= {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def mallopt(monkeypatch):
    """With the variable that a nanny leaves in its parent."""
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", ""))
    monkeypatch.setattr("dlinear.runtime.tuning.ctypes", ctypes := mock.Mock())
    return ctypes.CDLL().mallopt


def settings():
    return (
        dict(os.environ),
        gc.get_threshold(),
        {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"},
        list(warnings.filters),
        deepcopy(dask.config.config),
        (pa.cpu_count(), pa.io_thread_count(), pa.default_memory_pool().backend_name),
    )


def test_fits_here_and_on_workers_in_this_process_change_no_setting(mallopt, tmp_path):
    data = write(tmp_path / "data", L, L)
    dl.LinearRegression().fit(data, "y").predict(data).compute()  # imports add their own filters
    with threadpool_limits(2), Client(**IN_PROCESS):
        before = settings()
        dl.LinearRegression().fit(L, "y")
        dl.LinearRegression().fit(data, "y").predict(data).compute()
        assert settings() == before
    mallopt.assert_not_called()


def test_blas_is_restored_by_another_thread_than_the_one_that_limited_it():
    code = """
import scipy.linalg
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from dlinear.runtime.tuning import one_blas_thread

def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

with ThreadPoolExecutor(1) as ended:
    ended.submit(threadpool_limits, 2, "blas")
with ThreadPoolExecutor(1) as first:
    first.submit(one_blas_thread().__enter__).result()
    with one_blas_thread():
        first.submit(one_blas_thread().__exit__).result()
        print(threads())
    print(threads())
"""
    # In this process, the limit of every test is in force already.
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["{1}", "{2}"]


def test_a_nannys_worker_keeps_memory_only_while_it_reads(mallopt, monkeypatch):
    worker = SimpleNamespace(nanny="tcp://127.0.0.1:1")
    monkeypatch.setattr("dlinear.runtime.tuning.current_worker", lambda: worker)
    with reusing_memory():
        assert dict(call.args for call in mallopt.mock_calls) == {-1: 2**27, -3: 2**24}
    assert dict(call.args for call in mallopt.mock_calls) == {-1: 65536, -3: 2**17}


def test_an_asynchronous_client_gets_a_message_whose_remedy_works(tmp_path):
    data, model = write(tmp_path / "data", L), dl.LinearRegression()

    async def work():
        async with Client(asynchronous=True, **IN_PROCESS):
            with pytest.raises(dl.ClusterError, match=r"asynchronous.*asyncio\.to_thread"):
                model.fit(data, "y")
            await asyncio.to_thread(model.fit, data, "y")

    asyncio.run(work())
    assert_allclose(estimates(model), [0.9, 1.4])
