"""Data, models and jobs on a real S3 server. `.ci/with-s3 make test` starts one."""

import os
import uuid

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest

import dlinear as dl
from dlinear.runtime.output.file import create_file
from tests.clusters import (
    FEATURES,
    PATIENCE,
    Cluster,
    dlinear,
    rows,
    status,
    until,
    write_job,
    write_rows,
)
from tests.conftest import unavailable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def options():
    if "DLINEAR_TEST_S3_ENDPOINT" not in os.environ:
        unavailable("no S3 server: run the tests under .ci/with-s3")
    names = {"endpoint_url": "ENDPOINT", "key": "KEY", "secret": "SECRET"}
    return {option: os.environ[f"DLINEAR_TEST_S3_{name}"] for option, name in names.items()}


@pytest.fixture(scope="module")
def s3(options):
    return fsspec.filesystem("s3", **options, use_listings_cache=False)


@pytest.fixture(scope="module")
def local_data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data"), n_files=3, file_rows=500)


@pytest.fixture
def bucket(s3, local_data):
    name = f"s3://test-{uuid.uuid4().hex}"
    s3.mkdir(name)
    s3.put(f"{local_data}/", f"{name}/data", recursive=True)
    return name


def files_in(bucket):
    return [f"{bucket}/data/{number}.parquet" for number in range(3)]


def assert_no_credentials(text, options):
    assert options["key"] not in text
    assert options["secret"] not in text


def test_a_model_is_fitted_saved_and_scored_on_s3(bucket, options, local_data):
    source = dl.ParquetSource(files_in(bucket), storage_options=options)
    model = dl.LinearRegression(features=FEATURES).fit(source, "y")
    local = dl.LinearRegression(features=FEATURES).fit(local_data, "y")
    np.testing.assert_array_equal(model.coef_, local.coef_)

    model.save(f"{bucket}/model.json", storage_options=options)
    with pytest.raises(FileExistsError):
        model.save(f"{bucket}/model.json", storage_options=options)
    model.save(f"{bucket}/model.json", overwrite=True, storage_options=options)
    loaded = dl.load(f"{bucket}/model.json", options)
    loaded.predict_to_parquet(source, f"{bucket}/scores", storage_options=options)
    scores = pd.read_parquet(f"{bucket}/scores", storage_options=options)
    np.testing.assert_array_equal(scores["prediction"], local.predict(rows(1500)))


def test_a_submitted_job_reads_from_and_writes_to_s3(bucket, s3, options, local_data, tmp_path):
    assert dlinear("run", write_job(tmp_path / "local", local_data)).code == 0
    on_s3 = {"output": f"{bucket}/out", "storage_options": options, "score": {"keep": ["id"]}}
    job = write_job(tmp_path, None, data={"path": files_in(bucket), "target": "label"}, **on_s3)
    with (
        Cluster(tmp_path / "cluster", n_workers=1) as cluster,
        # The second submission waits a quarter of this for a sign of life.
        dask.config.set({"dlinear.timeouts.heartbeat": PATIENCE / 3}),
    ):
        submit = ["submit", job, "--scheduler", cluster.address]
        cluster.shut_gate(tmp_path, after_passes=0)
        shown = [dlinear(*submit)]
        assert shown[0].code == 0, shown[0].err
        until(lambda: cluster.held() or status(job)["error"])
        assert status(job)["error"] is None
        shown += [dlinear(*submit), dlinear("cancel", job)]
        assert "already running" in shown[1].err
        assert status(job)["state"] == "cancelled"

        cluster.open_gate()
        shown += [dlinear(*submit), dlinear("status", job, "--wait"), dlinear("logs", job)]
        assert shown[-2].code == 0, shown[-1].out
        registered = cluster.client.get_metadata("dlinear-jobs")
        assert_no_credentials(f"{shown} {registered} {cluster.logs()}", options)

    np.testing.assert_allclose(
        dl.load(f"{bucket}/out/model.json", options).coef_,
        dl.load(tmp_path / "local" / "out" / "model.json").coef_,
        rtol=1e-12,
    )
    assert len(pd.read_parquet(f"{bucket}/out/scores", storage_options=options)) == 1500
    stored = s3.cat(s3.find(f"{bucket}/out"))
    assert {"model.json", "metrics.json", "report.html"} <= set(map(os.path.basename, stored))
    assert not any("checkpoints" in name or "draft" in name for name in stored)
    assert_no_credentials(b"".join(stored.values()).decode("latin-1"), options)


def test_a_folder_on_s3_is_read_like_a_local_one(bucket, options):
    source = dl.ParquetSource(f"{bucket}/data", storage_options=options)
    assert dl.LinearRegression(features=FEATURES).fit(source, "y").n_rows_ == 1500


def test_a_job_stages_csv_on_s3(bucket, s3, options, tmp_path):
    s3.pipe(f"{bucket}/rows.csv", rows(300).to_csv(index=False).encode())
    on_s3 = {"output": f"{bucket}/out", "storage_options": options}
    outcome = dlinear("run", write_job(tmp_path, f"{bucket}/rows.csv", **on_s3, split=None))
    assert outcome.code == 0, outcome.err
    assert dl.load(f"{bucket}/out/model.json", options).n_rows_ == 300
    assert not s3.find(f"{bucket}/out/_job/staged")


@pytest.mark.parametrize("mistake", ["secret", "secrett", "bucket"])
def test_a_mistake_is_explained_without_the_credentials(bucket, options, tmp_path, mistake):
    wrong = options if mistake == "bucket" else options | {mistake: "the-wrong-secret"}
    output = "s3://no-such-bucket/out" if mistake == "bucket" else "out"
    job = write_job(tmp_path, files_in(bucket)[0], output=output, storage_options=wrong)
    refusal = dlinear("run", job)
    assert refusal.code == 1
    assert "s3://" in refusal.err
    assert len(refusal.err.splitlines()) == 1
    assert "the-wrong-secret" not in refusal.err
    assert_no_credentials(refusal.err, options)


def test_an_object_is_claimed_only_once(bucket, s3, options):
    assert create_file(s3, f"{bucket}/claim", b"first")
    assert not create_file(s3, f"{bucket}/claim", b"second")
    assert s3.cat(f"{bucket}/claim") == b"first"
