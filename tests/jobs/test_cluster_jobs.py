"""Submitted jobs on a real cluster, and what they survive."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import dask
import pandas as pd
import pytest
from distributed import Event, Future

from dlinear.jobs.folder import JobFolder
from dlinear.jobs.watching import wait
from tests.clusters import (
    N_FILES,
    PATIENCE,
    Cluster,
    dlinear,
    rows,
    status,
    terms,
    until,
    write_job,
    write_rows,
)

pytestmark = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture(autouse=True)
def patient_heartbeat():
    """So that a loaded machine does not look like a lost one."""
    with dask.config.set({"dlinear.timeouts.heartbeat": PATIENCE}):
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), n_workers=1) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """It has a single one-thread worker before each test, and no work after it."""
    yield shared_cluster
    shared_cluster.open_gate()
    until(shared_cluster.is_idle)
    for address in list(shared_cluster.workers)[1:]:
        shared_cluster.kill_worker(address)


@pytest.fixture(scope="module")
def undisturbed(shared_cluster, data, tmp_path_factory):
    job = write_job(tmp_path_factory.mktemp("undisturbed"), data)
    assert dlinear("submit", job, "--scheduler", shared_cluster.address).code == 0
    assert status(job, "--wait")["state"] == "done"
    return terms(job.parent / "out")


@pytest.fixture
def job(tmp_path, data):
    return write_job(tmp_path, data)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def submit_and_hold(cluster, job, after_passes=2):
    cluster.shut_gate(job.parent / "out", after_passes)
    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    until(lambda: cluster.held() == set(cluster.workers))


def test_the_cluster_listens_on_loopback_only(cluster):
    assert cluster.listening_hosts() == {"127.0.0.1"}


def test_a_job_outlives_its_client_on_a_single_thread(cluster, undisturbed, job, out):
    cluster.shut_gate(out, after_passes=2)
    client = cluster.start("dlinear", "submit", job, "--scheduler", cluster.address)
    assert client.wait(PATIENCE) == 0
    until(cluster.held)
    assert status(out).items() >= {"state": "running", "n_passes": 2}.items()
    listed = json.loads(dlinear("jobs", "--scheduler", cluster.address, "--json").out)
    assert (listed[0]["state"], listed[-1]["state"]) == ("done", "running")
    assert f"running         2  {out}" in dlinear("jobs", "--scheduler", cluster.address).out

    cluster.open_gate()
    followed = dlinear("logs", out, "--follow").out
    assert followed == dlinear("logs", out).out
    assert "Submitted" in followed.splitlines()[0]
    assert followed.endswith("Done.\n")
    assert dlinear("status", out, "--wait").code == 0
    assert terms(out) == undisturbed

    reads = cluster.reads()
    assert "done already" in dlinear("submit", job, "--scheduler", cluster.address).err
    assert cluster.reads() == reads


def test_two_jobs_cannot_share_a_folder(cluster, undisturbed, job, out):
    submit_and_hold(cluster, job)
    for command in (["run"], ["run", "--overwrite"], ["submit", "--scheduler", cluster.address]):
        refusal = dlinear(*command, job)
        assert refusal.code == 1
        assert "already running" in refusal.err
    cluster.open_gate()
    assert status(out, "--wait")["state"] == "done"
    assert terms(out) == undisturbed


def test_cancelling_stops_the_work_and_submitting_resumes_it(cluster, undisturbed, job, out):
    submit_and_hold(cluster, job)
    assert "is cancelled" in dlinear("cancel", out).err
    until(lambda: not any(key[0].startswith("dlinear-read") for key in all_keys(cluster)))
    n_reads = len(cluster.reads())
    cluster.open_gate()
    until(cluster.is_idle)
    assert cluster.is_intact()
    # Only the piece that was in hand is read to its end.
    assert len(cluster.reads()) - n_reads < N_FILES / 2
    assert dlinear("status", out, "--wait")[:2] == (1, "cancelled, after 2 passes\n")
    assert not (out / "model.json").exists()

    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    assert status(out, "--wait").items() >= {"state": "done", "n_replayed": 2}.items()
    assert terms(out) == undisturbed


def all_keys(cluster):
    return cluster.client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_a_job_is_queued_while_the_cluster_is_busy(cluster, job, out, ending):
    busy, free = (Event(f"{name}-{ending}", cluster.client) for name in ("busy", "free"))
    other_work = cluster.client.submit(lambda: (busy.set(), free.wait()))
    assert busy.wait(PATIENCE)
    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    submitted = status(out)["updated"]
    until(lambda: status(out)["updated"] != submitted)
    assert status(out)["state"] == "queued"

    reads = cluster.reads()
    if ending == "cancelled":
        dlinear("cancel", out)
    else:
        keys = [key for key in all_keys(cluster) if key.startswith("dlinear-job")]
        cluster.client.cancel([Future(key, cluster.client) for key in keys], force=True)
    assert status(out, "--wait")["state"] == ending
    free.set()
    other_work.result(PATIENCE)
    other_work.release()
    until(cluster.is_idle)
    assert status(out)["state"] == ending
    assert cluster.reads() == reads


def test_a_failed_job_shows_its_error(cluster, tmp_path, out):
    rows(50).assign(a=lambda frame: frame["a"] / (frame["id"] != 7)).to_parquet(tmp_path / "bad")
    job = write_job(tmp_path, "bad", split=None)
    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    shown = dlinear("status", out, "--wait")
    assert shown.code == 1
    assert shown.out.startswith("failed")
    assert "Column 'a'" in shown.out
    assert "Column 'a'" in dlinear("logs", out).out
    assert "Traceback" not in dlinear("logs", out).out


def test_csv_is_staged_where_the_workers_can_read_it(cluster, tmp_path, out):
    rows(500).to_csv(tmp_path / "rows.csv", index=False)
    job = write_job(tmp_path, "rows.csv", score={"keep": ["id"]})
    cluster.shut_gate(out, after_passes=0)
    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    until(cluster.held)
    assert list(out.glob("_job/staged/*/*.parquet"))
    cluster.open_gate()
    assert status(out, "--wait")["state"] == "done"
    assert pd.read_parquet(out / "scores")["id"].tolist() == list(range(500))
    assert not (out / "_job" / "staged").exists()


def test_ctrl_c_leaves_no_work_running(cluster, job, out):
    cluster.shut_gate(out, after_passes=2)
    # A shell's background jobs ignore SIGINT, and so would the child.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    flags = ["--scheduler", cluster.address]
    client = cluster.start("dlinear", "run", job, *flags, stderr=subprocess.PIPE)
    until(cluster.held)
    client.send_signal(signal.SIGINT)
    _, messages = client.communicate(timeout=PATIENCE)
    assert client.returncode == 130
    assert "Traceback" not in messages
    until(cluster.is_idle)
    assert status(out).items() >= {"state": "cancelled", "n_passes": 2}.items()
    cluster.open_gate()
    assert cluster.is_intact()


def test_a_worker_joins_and_another_is_killed_in_mid_pass(cluster, undisturbed, job, out):
    submit_and_hold(cluster, job)
    (victim,) = cluster.add_workers(1)
    until(lambda: victim in cluster.held())
    assert cluster.driver() != victim
    cluster.kill_worker(victim)
    cluster.open_gate()
    assert status(out, "--wait").items() >= {"state": "done", "n_replayed": 0}.items()
    assert terms(out) == undisturbed


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_the_driving_worker_is_killed_in_mid_pass(cluster, undisturbed, job, out, how):
    submit_and_hold(cluster, job, after_passes=3)
    driver = cluster.driver()
    (heir,) = cluster.add_workers(1)
    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(wait, JobFolder(str(out)), PATIENCE)
        cluster.workers[driver].send_signal(how)
        until(lambda: cluster.driver() == heir)
        cluster.open_gate()
        # Whoever waits never sees the job as lost or failed in between.
        attempt = watcher.result()
    cluster.kill_worker(driver)
    assert (attempt.state, attempt.n_replayed) == ("done", 3)
    assert terms(out) == undisturbed


def test_a_job_is_lost_with_its_scheduler_and_resumes_on_another(
    cluster, undisturbed, job, out, tmp_path
):
    with Cluster(tmp_path / "doomed", n_workers=1) as doomed:
        with dask.config.set({"dlinear.timeouts.heartbeat": 2}):
            submit_and_hold(doomed, job, after_passes=3)
        doomed.client.close()
        doomed.scheduler.kill()
        doomed.scheduler.wait()
        until(lambda: status(out)["state"] == "lost")
    ending = dlinear("status", out, "--wait")
    assert ending.code == 1
    assert ending.out.startswith("lost, after 3 passes")

    assert dlinear("submit", job, "--scheduler", cluster.address).code == 0
    assert status(out, "--wait").items() >= {"state": "done", "n_replayed": 3}.items()
    assert terms(out) == undisturbed
