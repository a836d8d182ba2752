"""What the first pass fetches from a store is kept for the others, and is only ever a copy."""

import errno
import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import dask
import pytest

from dlinear.errors import DataError, OptionError
from dlinear.runtime.runner import wrapping_passes
from tests.clusters import Cluster, until
from tests.fetches import (
    ATTEMPTS,
    MOST_FETCHED,
    AfterEachPass,
    after_first_pass,
    linear,
    logistic,
    nameless_files,
    needs_proc,
    on,
    wanted_bytes,
    write_table,
)
from tests.tables import FEATURES

pytestmark = pytest.mark.slow

pytest.importorskip("s3fs")
pytest.importorskip("obstore")

COLUMNS = [*FEATURES, "label"]


@pytest.fixture(autouse=True)
def scratch(streaming, sizes, monkeypatch, tmp_path):
    sizes(kept_share=0)  # or later passes would read encoded blocks, and not the files
    monkeypatch.setattr(ATTEMPTS, 1)
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"temporary-directory": str(folder)}):
        yield folder


@pytest.fixture
def folder(bucket):
    return write_table(bucket / "t")


def bytes_by_pass(store, folder):
    """Of a logistic fit, which must be the one from disk. A check for changes counts as none."""
    records = []
    with wrapping_passes(AfterEachPass(lambda _: records.append(store.take_record()))):
        found = logistic(on(store, folder))
    assert found == logistic(folder)
    assert len(records) > 2
    return [sum(each.bytes for each in record if each.bytes > 1) for record in records]


def test_later_passes_fetch_nothing(store, folder):
    first, *later = bytes_by_pass(store, folder)
    assert first >= wanted_bytes(folder, COLUMNS)
    assert not any(later)


def test_nothing_is_kept_from_one_fit_to_the_next(store, folder):
    assert bytes_by_pass(store, folder) == bytes_by_pass(store, folder)


def test_a_share_of_0_keeps_nothing(store, folder):
    with dask.config.set({"dlinear.scratch-share": 0}):
        assert bytes_by_pass(store, folder)[-1] >= wanted_bytes(folder, COLUMNS)


@pytest.mark.parametrize("share", [-0.1, 1.5, "half", float("nan")])
def test_an_invalid_share_is_refused(store, folder, share):
    refused = pytest.raises(OptionError, match=r"scratch-share=.* from 0 to 1")
    with dask.config.set({"dlinear.scratch-share": share}), refused:
        logistic(on(store, folder))


def test_a_disk_without_room_keeps_nothing(store, folder, scratch, monkeypatch):
    full = shutil.disk_usage(scratch)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert bytes_by_pass(store, folder)[-1] >= wanted_bytes(folder, COLUMNS)


@pytest.mark.parametrize("ending", ["error", "short write"])
def test_what_a_disk_that_fills_up_lacks_is_fetched_again(store, folder, monkeypatch, ending):
    wanted, write = wanted_bytes(folder, COLUMNS), os.pwrite
    asked = []

    def filling(disk, content, offset):
        asked.append(len(content))
        if sum(asked) <= wanted / 2:
            return write(disk, content, offset)
        if ending == "error":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(disk, content[: len(content) // 2], offset)

    monkeypatch.setattr(os, "pwrite", filling)
    with dask.config.set(num_workers=1):
        assert wanted / 2 <= bytes_by_pass(store, folder)[-1] <= MOST_FETCHED * wanted
    assert sum(asked) > wanted / 2


def test_a_scratch_folder_that_is_not_there_keeps_nothing(store, folder, scratch):
    scratch.rmdir()
    assert bytes_by_pass(store, folder)[-1] >= wanted_bytes(folder, COLUMNS)


@needs_proc
@pytest.mark.parametrize("fails", [False, True])
def test_the_scratch_file_has_no_name_and_goes_with_the_fit(store, folder, scratch, fails):
    def look():
        assert nameless_files(scratch)
        assert not any(scratch.iterdir())
        if fails:
            store.behave(refusal=403)

    # The error stays at hand, with its traceback, as it does in a notebook.
    ending = pytest.raises((DataError, OSError)) if fails else nullcontext()
    with wrapping_passes(after_first_pass(look)), ending as _error:
        logistic(on(store, folder))
    until(lambda: not any(nameless_files(scratch)))


@needs_proc
def test_a_fit_of_one_pass_keeps_nothing(store, folder, scratch):
    seen = []
    with wrapping_passes(AfterEachPass(lambda _: seen.append(nameless_files(scratch)))):
        linear(on(store, folder))
    assert seen == [[]]


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[1000] ^= 1
    path.write_bytes(content)


def shorten(path):
    path.write_bytes(path.read_bytes()[:5000])


@pytest.mark.parametrize("share", [0.5, 0], ids=["kept", "not kept"])
@pytest.mark.parametrize(
    ("change", "words"),
    [(flip_a_byte, "changed after"), (shorten, "changed after"), (Path.unlink, "")],
)
def test_a_file_that_changes_between_passes_is_refused(store, folder, share, change, words):
    with (
        dask.config.set({"dlinear.scratch-share": share}),
        wrapping_passes(after_first_pass(lambda: change(folder / "part-2.parquet"))),
        pytest.raises(DataError, match=rf"part-2\.parquet.*{words}"),
    ):
        logistic(on(store, folder))


@needs_proc
def test_a_cluster_fetches_once_and_survives_a_killed_worker(store, folder, tmp_path):
    wanted, attempts = wanted_bytes(folder, COLUMNS), ATTEMPTS
    # A run that Dask moves from a slow worker is rightly fetched again.
    environment = {"DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False"}
    with (
        Cluster(tmp_path / "cluster", 2, environment=environment) as cluster,
        dask.config.set(scheduler=cluster.client),
        cluster.client.as_current(),
    ):
        cluster.client.run(lambda: mock.patch(attempts, 1).start())
        pids = [worker.pid for worker in cluster.workers.values()]
        records, holders = [], []

        def look(_):
            records.append(store.take_record())
            holders.append([bool(nameless_files(cluster.home, pid)) for pid in pids])

        with wrapping_passes(AfterEachPass(look)):
            calm = logistic(on(store, folder))
        assert calm == logistic(folder)
        assert len(records) > 2
        assert holders[-1] == [True, True]
        assert wanted <= records[0].bytes <= MOST_FETCHED * wanted
        assert all(request.bytes <= 1 for record in records[1:] for request in record)
        until(lambda: not any(nameless_files(cluster.home, pid) for pid in pids))

        def kill():
            cluster.kill_worker(min(cluster.workers))
            store.take_record()

        with wrapping_passes(after_first_pass(kill)):
            assert logistic(on(store, folder)) == calm
        # The survivor keeps its own half, and fetches the other once.
        assert 0.4 * wanted < store.take_record().bytes < 0.7 * wanted
