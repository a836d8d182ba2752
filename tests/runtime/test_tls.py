"""A cluster that requires TLS, set up through Dask's own configuration alone."""

import dask
import numpy as np
import pytest
from distributed import Security

import dlinear as dl
from tests.clusters import FEATURES, PATIENCE, Cluster, dlinear, status, write_job, write_rows


@pytest.mark.slow
def test_a_fit_and_a_job_run_over_tls(tmp_path):
    data = write_rows(tmp_path / "data", n_files=2)
    expected = dl.LinearRegression(features=FEATURES).fit(data, "y").coef_
    security, pem = Security.temporary(), tmp_path / "tls.pem"
    pem.write_text(security.tls_client_key + security.tls_client_cert)
    settings = {"require-encryption": True, "tls.ca-file": str(pem)}
    settings |= {f"tls.{role}.cert": str(pem) for role in ("client", "scheduler", "worker")}
    settings = {f"distributed.comm.{name}": value for name, value in settings.items()}
    environment = {
        "DASK_" + name.upper().replace(".", "__").replace("-", "_"): str(value)
        for name, value in settings.items()
    }
    with dask.config.set(settings):
        cluster = Cluster(tmp_path / "cluster", n_workers=1, tls=True, environment=environment)
    with cluster:
        assert cluster.address.startswith("tls://")
        command = ["fit", "linear", data, "--target", "y", "--features", ",".join(FEATURES)]
        command += ["--out", tmp_path / "model.json", "--scheduler", cluster.address]
        refusal = dlinear(*command)
        assert refusal.code == 1
        assert "TLS needs the certificates" in refusal.err
        assert dask.config.get("scheduler", None) is None

        with dask.config.set(settings | {"dlinear.timeouts.heartbeat": PATIENCE}):
            assert dlinear(*command).code == 0
            assert cluster.reads()
            np.testing.assert_allclose(dl.load(tmp_path / "model.json").coef_, expected, rtol=1e-12)
            job = write_job(tmp_path, data)
            assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
        assert status(job, "--wait")["state"] == "done"
