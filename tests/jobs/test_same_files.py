"""A job never takes rewritten files for those that it has read."""

import os
from dataclasses import replace
from pathlib import Path

import fsspec
import pytest
from deltalake import write_deltalake
from fsspec.implementations.memory import MemoryFileSystem

import dlinear as dl
from dlinear.jobs.folder import JobFolder
from dlinear.runtime.storage import revision_of
from dlinear.runtime.summary_file import token
from tests.clusters import dlinear, write_job
from tests.tables import L

MIRRORED = L.assign(y=L["y"].to_numpy()[::-1])  # its slope is -1.4, where L's is 1.4


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    yield
    MemoryFileSystem.store.clear()


def put(url, rows):
    """With the same size and modification time each time."""
    plain = {"compression": None, "use_dictionary": False}
    content = rows.to_csv(index=False).encode() if url.endswith("csv") else rows.to_parquet(**plain)
    with fsspec.open(url, "wb") as file:
        file.write(content)
    if os.path.exists(url):
        os.utime(url, (1, 1))
    return len(content)


def job_on(path, folder):
    data = {"path": path, "target": "y"}
    return write_job(folder, None, data=data, model={"kind": "linear"}, split=None)


def slope(folder):
    return dl.load(folder / "out" / "model.json").coef_[0]


@pytest.mark.slow
@pytest.mark.parametrize("url", ["{}/l.parquet", "{}/l.csv", "memory://{}/l.parquet", "{}/lake"])
def test_a_job_resumes_on_rewritten_files_with_their_fit(url, tmp_path, monkeypatch):
    url = file = url.format(tmp_path)
    if url.endswith("lake"):
        write_deltalake(url, L)
        file = str(next(Path(url).glob("*.parquet")))
    job, size = job_on(url, tmp_path), put(file, L)
    with monkeypatch.context() as patch:
        patch.setattr("dlinear.jobs.runner._draft", lambda *_: 1 / 0)
        assert dlinear("run", job).code == 1
    assert list(tmp_path.glob("out/_job/checkpoints/*.npz"))
    assert put(file, MIRRORED) == size
    assert dlinear("run", job).code == 0
    assert slope(tmp_path) == pytest.approx(-1.4)

    assert "done already" in dlinear("run", job).err
    put(file, L)
    assert "results from other data" in dlinear("run", job).err


def test_a_job_recorded_without_ctimes_is_done_until_a_file_changes(tmp_path):
    path = f"{tmp_path}/l.parquet"
    job, size = job_on(path, tmp_path), put(path, L)
    assert dlinear("run", job).code == 0
    files = [[(path, f"{size}:1.0")]]
    recorded = token([token(["linear", '{"target":"y"}', None, "{}", None, files]), "auto"])
    folder = JobFolder(str(tmp_path / "out"))
    folder.update(replace(folder.status(), identity=recorded))
    assert "done already" in dlinear("run", job).err
    put(path, MIRRORED)
    assert "results from other data" in dlinear("run", job).err


def test_a_stores_digest_outranks_its_times_and_a_size_alone_proves_nothing():
    def revision(**details):
        return revision_of(MemoryFileSystem(), "/l.parquet", {"size": 9, **details})

    assert revision(ETag="a", LastModified=1) == revision(ETag="a", LastModified=2)
    assert revision(ETag="", LastModified=1) != revision(ETag="", LastModified=2)
    assert revision(LastModified=1) == revision(LastModified=1)
    assert revision() != revision()
