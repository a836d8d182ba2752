"""The job folder: its stored format, and who may write to it."""

import io
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pytest

import dlinear as dl
from dlinear.jobs.folder import Attempt, JobFolder
from dlinear.jobs.lease import Lease, Superseded
from dlinear.runtime.pieces import Batch
from dlinear.runtime.summary_file import decode, encode, token
from dlinear.sources.sampling.strata import Census, take_census
from tests.clusters import dlinear, status, until, write_job, write_rows

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "job-v1"


@pytest.fixture
def folder(tmp_path):
    return JobFolder(str(tmp_path / "out"))


def attempt(number=1, ticket="ticket", **fields):
    return Attempt(number, ticket, "identity", "running", **{"patience": 600} | fields)


CSV = {"path": "memory://released/l.csv", "target": "y"}
FULL = {"unseen": "null", "missing": "drop", "features": ["x"], "alpha": 1, "l1_ratio": 0.5}
SEARCH = {"cv": 3, "alphas": [0.1, 1], "balance": "undersample", "threshold": "f1", "positive": 1}
# The identities that version 0.1.0 recorded for these jobs.
RELEASED = {
    "86fd0f03132868a144e91cb8de4a56c8": {"model": {"kind": "linear"}},
    "540119e18e5f609a0d40e387798d8454": {"model": {"kind": "logistic", "alphas": 7}},
    "41ce582469dd61a2b653e84b6e742c97": {
        "model": {"kind": "linear", **FULL, "tol": 1e-6, "random_state": 3, "solver": "auto"},
        "split": {"test_size": 0.25, "by": ["x"]},
        "score": {"keep": ["x"]},
    },
    "61069743672e7d374c269f4b97168126": {
        "model": {"kind": "logistic", **SEARCH, "standardize": False}
        | {"categorical": ["x"], "unseen": "reference"},
        "split": {},
        "data": CSV
        | {"filters": [["x", ">", 0]], "sample_weight": "x"}
        | {"csv": {"separator": ",", "nulls": ["?"]}},
    },
}


@pytest.mark.parametrize("identity", RELEASED)
def test_a_job_that_the_first_release_finished_is_still_done(identity, tmp_path):
    fsspec.filesystem("memory").pipe_file(CSV["path"], b"x,y\n0,1\n1,3\n2,2\n3,6\n")
    out = shutil.copytree(VERSION_1, tmp_path / "out")
    (out / "report.html").touch()
    (out / "scores").mkdir()
    folder = JobFolder(str(out))
    folder.update(replace(folder.status(), identity=identity))
    outcome = dlinear(
        "run", write_job(tmp_path, None, **{"data": CSV, "split": None} | RELEASED[identity])
    )
    assert (outcome.code, folder.status().number) == (0, 2)
    assert "done already" in outcome.err


def test_waiting_ends_even_if_the_dead_runners_clock_was_ahead(folder):
    folder.begin(attempt(patience=0.1, updated=time.time() + 3600))
    assert status(folder.url, "--wait")["state"] == "lost"


def test_a_folder_of_version_1_still_opens():
    expected = {"state": "done", "n_passes": 2, "n_replayed": 1, "converged": True}
    assert status(VERSION_1).items() >= expected.items()
    lines = dlinear("logs", VERSION_1).out.splitlines()
    assert [line.split()[2] for line in lines] == ["Pass", "Cancelled.", "Pass", "Pass", "Done."]
    np.testing.assert_allclose(dl.load(VERSION_1 / "model.json").coef_, [0.8])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"version": 1', '"version": 2', "Upgrade dlinear"), ('"state"', "", "is damaged")],
)
def test_a_record_that_cannot_be_understood(tmp_path, monkeypatch, old, new, message):
    monkeypatch.setattr("dlinear.jobs.folder._READ_TRIES", 1)
    record = shutil.copytree(VERSION_1, tmp_path / "out") / "_job" / "attempts" / "000002.json"
    record.write_text(record.read_text().replace(old, new))
    refusal = dlinear("status", tmp_path / "out")
    assert refusal.code == 1
    assert message in refusal.err


@pytest.mark.parametrize("command", ["status", "logs", "cancel"])
def test_a_folder_without_a_job(tmp_path, command):
    refusal = dlinear(command, tmp_path / "absent")
    assert refusal.code == 1
    assert "There is no job in" in refusal.err


def test_of_several_that_race_for_a_folder_one_wins(folder):
    with ThreadPoolExecutor(8) as pool:
        for number in range(1, 20):
            won = list(pool.map(folder.begin, [attempt(number, str(n)) for n in range(8)]))
            assert sum(won) == 1
            assert folder.status().ticket == str(won.index(True))


def test_a_runner_that_was_given_up_for_lost_stops_and_changes_nothing(folder):
    old, new = attempt(updated=time.time() - 601), attempt(2, "another")
    assert folder.begin(old)
    assert folder.status().state == "lost"
    assert folder.begin(new)
    lease = Lease(folder, old)
    with pytest.raises(Superseded):
        lease.confirm()
    lease.end("done")
    assert (folder.attempt(1), folder.status()) == (old, new)


def test_a_runner_stops_when_its_folder_is_removed(folder):
    folder.begin(own := attempt())
    folder.remove("")
    with pytest.raises(Superseded):
        Lease(folder, own).confirm()
    assert not folder.exists("")


def test_the_heart_beats_while_the_runner_is_busy(folder):
    folder.begin(own := attempt(patience=1))
    with Lease(folder, own).held():
        assert until(lambda: folder.status().updated > own.updated)


def test_cancelling_a_lost_job_keeps_it_from_starting_again(folder):
    folder.begin(attempt(updated=0))
    assert "is cancelled" in dlinear("cancel", folder.url).err
    assert folder.status().state == "cancelled"


@pytest.mark.slow
@pytest.mark.parametrize("clock_ahead", [0, 3600])
def test_a_job_resumes_right_after_its_runner_was_killed(folder, tmp_path, clock_ahead):
    folder.begin(attempt(patience=0.5, updated=time.time() + clock_ahead))
    job = write_job(tmp_path, write_rows(tmp_path / "data", n_files=1, file_rows=500))
    assert dlinear("run", job).code == 0
    assert folder.status().number == 2


def test_a_summary_comes_back_exactly():
    matrix = np.asfortranarray(np.random.default_rng(0).random((3, 2)))
    plain = {
        "floats": [0.1, -0.0, float("inf"), 5e-324],
        (1, None): (2**70, True, "array", ["array", 0]),
        "records": [Census((("é", 1.5),), (3,), 2**64 - 1), Batch(None, "origin")],
        "scalars": [np.float64(1 / 3), np.int8(-1), np.bool_(True)],
    }
    decoded, array, labels = decode(encode([plain, matrix, np.array(["a", None])]))
    assert repr(decoded) == repr(plain)
    np.testing.assert_array_equal(array, matrix, strict=True)
    assert array.flags.f_contiguous
    assert labels.tolist() == ["a", None]


@pytest.mark.parametrize(
    "outline",
    [
        ["record", "subprocess:Popen", {"args": "true"}],
        ["record", "dlinear.runtime.storage:redact", {"text": "x"}],
        ["named", "os:getpid"],
        ["array", 0],
    ],
)
def test_reading_a_checkpoint_runs_no_code(outline):
    file, encoded = io.BytesIO(), np.frombuffer(json.dumps(outline).encode(), np.uint8)
    np.savez(file, np.array([{"needs": "pickle"}]), outline=encoded)
    with pytest.raises(ValueError, match=r"not a summary|allow_pickle"):
        decode(file.getvalue())


def test_a_token_tells_requests_apart():
    census = Census((), (1,), 0)
    requests = [
        partial(take_census, np.array([1.0, 2.0])),
        partial(take_census, np.array([1.0, np.nextafter(2.0, 3.0)])),
        partial(take_census, np.array([[1.0, 2.0]])),
        partial(encode, np.array([1.0, 2.0])),
        census,
        replace(census, rows=(True,)),
    ]
    assert len(set(map(token, requests))) == len(requests)
    assert token(requests[0]) == token(partial(take_census, np.arange(1.0, 3.0)))
    with pytest.raises(TypeError, match="closes over"):
        token(lambda: census)
