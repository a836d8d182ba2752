"""Output never destroys or misleads: on a disk, and on a store that cannot rename."""

import errno
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import dlinear as dl
from dlinear.runtime.output import drafts
from dlinear.runtime.output.file import MODEL_FILE, FileOutput
from dlinear.runtime.output.folder import FolderKind, FolderOutput, part_name
from dlinear.runtime.storage import locate
from dlinear.sources.writing import open_writer
from tests.clusters import contents, dlinear, write_job
from tests.tables import B, L, write

FIXTURES = Path(__file__).parents[1] / "fixtures"
LINEAR = {"kind": "linear"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")
    monkeypatch.setattr("dlinear.runtime.storage._RETRY_PAUSES", (0, 0))


@pytest.fixture(scope="module")
def model():
    return dl.LinearRegression().fit(L, "y")


@pytest.fixture
def store(tmp_path):
    yield f"memory://{tmp_path.name}"
    MemoryFileSystem.store.clear()


@pytest.fixture(params=["disk", "store"])
def place(request, tmp_path, store):
    return store if request.param == "store" else str(tmp_path)


def put(url, values, overwrite=False, meanwhile=lambda: None):
    """A folder with a part for each value."""
    output = FolderOutput(FolderKind.CONVERTED, url, overwrite)
    with output.staged() as draft:
        for number, value in enumerate(values):
            table, name = pa.table({"v": [value]}), part_name(number)
            with (
                output.filesystem.open(f"{draft.path}/{name}", "wb") as file,
                open_writer(file, table.schema) as writer,
            ):
                writer.write_table(table)
            draft.names.append(name)
        meanwhile()


def get(url):
    return dl.read_parquet(url)["v"].compute().tolist()


def names(url):
    filesystem, path = locate(url)
    return sorted(name.removeprefix(f"{path}/") for name in filesystem.find(path))


def pipe(url, content):
    with fsspec.open(url, "wb", expand=False) as file:
        file.write(content)


# Inputs


@pytest.mark.parametrize(
    "read",
    [
        str,
        dl.read_parquet,
        dd.read_parquet,
        lambda path: dl.stratified_split(dl.read_parquet(path), "y")[0],
    ],
)
def test_not_even_dlinears_own_folder_is_replaced_while_it_is_the_input(model, read, tmp_path):
    model.predict_to_parquet(B, "data", keep=["x", "y"])
    os.symlink("data", "latest")
    before = contents(tmp_path)
    for source, output in [("latest", "data"), (f"../{tmp_path.name}/data", "latest")]:
        with pytest.raises(ValueError, match="holds the input"):
            model.predict_to_parquet(read(source), output, overwrite=True)
        with pytest.raises(ValueError, match="taken for data"):
            model.predict_to_parquet(read(source), f"{output}/scored")
    assert contents(tmp_path) == before


def test_models_and_reports_stay_out_of_the_data(tmp_path):
    write(tmp_path / "data", L)
    write(tmp_path / "test", L)
    fitted = dl.LinearRegression().fit("data", "y")
    evaluation = fitted.evaluate("test", "y")
    before = contents(tmp_path)
    for save, path in [
        (fitted.save, "data/m.json"),
        (fitted.save, "data/part-0.parquet"),
        (evaluation.save_report, "data/r.html"),
        (evaluation.save_report, "test/r.html"),
    ]:
        with pytest.raises(ValueError, match="input"):
            save(path, overwrite=True)
    refusal = dlinear("fit", "linear", "data", "--target", "y", "--out", "data/m.json")
    assert "taken for data" in refusal.err
    assert contents(tmp_path) == before


def test_predictions_stay_out_of_the_inputs_glob(model, tmp_path):
    write(tmp_path / "a", L)
    with pytest.raises(ValueError, match="taken for data"):
        model.predict_to_parquet("*/*.parquet", "scored")
    assert model.predict_to_parquet("*/*.parquet", "_scored") == 4


def test_a_job_never_replaces_an_input_that_links_to_its_scores(model, tmp_path):
    model.predict_to_parquet(L, "out/scores", keep=["x", "y"])
    os.mkdir("data")
    os.symlink("../out/scores", "data/latest")
    before = contents(tmp_path / "out")
    for path in ("data/latest", "data"):
        job = write_job(tmp_path, None, data={"path": path, "target": "y"}, model=LINEAR, score={})
        assert "scores go, holds the input" in dlinear("run", job, "--overwrite").err
    assert contents(tmp_path / "out") == before


# What dlinear did not write


@pytest.mark.parametrize("checksums", [False, True])
def test_a_users_parts_are_not_replaced(place, checksums):
    put(f"{place}/own", [1])
    with fsspec.open(f"{place}/own/part-00000.parquet") as file:
        rewritten = pq.read_table(file)
    with fsspec.open(f"{place}/out/part-00000.parquet", "wb") as file:
        pq.write_table(rewritten, file, write_page_checksum=checksums)
    with pytest.raises(FileExistsError, match="not one of dlinear's parts"):
        put(f"{place}/out", [2], overwrite=True)
    assert get(f"{place}/out") == [1]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("kind", ["predicted", "converted", "generated"])
def test_a_folder_is_replaced_only_by_its_own_kind(model, tmp_path, version, kind):
    model.save("m.json")
    L.to_csv("l.csv", index=False)
    commands = {
        "predicted": ["predict", "m.json", "l.csv", "--out", "out"],
        "converted": ["convert", "l.csv", "out"],
        "generated": ["generate", "out", "--rows", 9, "--columns", 2],
    }
    own = commands.pop(kind)
    before = contents(shutil.copytree(FIXTURES / f"output-{version}" / kind, tmp_path / "out"))
    for command in commands.values():
        assert "not even --overwrite replaces with" in dlinear(*command, "--overwrite").err
    assert contents(tmp_path / "out") == before
    for _ in range(2):
        assert dlinear(*own, "--overwrite").code == 0
    assert contents(tmp_path / "out") != before


@pytest.mark.parametrize("kind", ["predicted", "converted", "generated"])
def test_parts_without_a_stamp_are_read_but_not_replaced(tmp_path, kind):
    out = shutil.copytree(FIXTURES / "output-v0.1" / kind, tmp_path / "out")
    assert len(dl.read_parquet(out)) == len(pd.read_parquet(out))
    with pytest.raises(FileExistsError, match="not one of dlinear's parts"):
        put(out, [1], overwrite=True)


@pytest.mark.parametrize("flags", [[], ["--where", "x > 0"]])
def test_a_converted_table_is_not_taken_for_scores(model, tmp_path, flags):
    L.assign(prediction=[1, 0, 0, 0]).to_csv("l.csv", index=False)
    assert dlinear("convert", "l.csv", "out/scores", *flags).code == 0
    before = contents(tmp_path / "out" / "scores")
    with pytest.raises(FileExistsError, match="holds converted data"):
        model.predict_to_parquet(L, "out/scores", overwrite=True)
    job = write_job(tmp_path, None, data={"path": "l.csv", "target": "y"}, model=LINEAR, split=None)
    assert dlinear("run", job, "--overwrite").code == 0
    assert contents(tmp_path / "out" / "scores") == before


def test_a_file_is_replaced_only_by_its_own_kind(model, tmp_path):
    L.to_csv("rows.csv")
    os.mkfifo("pipe.json")
    os.mkdir("folder.json")
    for name in ("rows.csv", "pipe.json", "folder.json"):
        with pytest.raises(FileExistsError, match=r"not a (file|model that dlinear wrote)"):
            model.save(name, overwrite=True)
    with pytest.raises(FileExistsError, match="is a file and not a folder"):
        put("rows.csv", [1], overwrite=True)
    for _ in range(2):
        model.save("model", overwrite=True)
    with pytest.raises(FileExistsError, match="is not a report that dlinear wrote, so"):
        model.evaluate(L, "y").save_report("model", overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.json", b'{"learner": {}}'),
        ("model.json", b'// settings\n{"rate": 1}'),
        ("model.json", '{"rate": 1}'.encode("utf-16")),
        ("model.json", b'Its "format": "dlinear-model" tells what it is.'),
        ("model.json", b'{"about": {"format": "dlinear-model"}}'),
        ("metrics.json", "\ufeff [0.9]".encode()),
        ("metrics.json", b'{"n_rows": 5, "auc": 0.9}'),
        ("report.html", b"<!doctype html><title>A model of sales</title>"),
        ("report.html", b'{% extends "base.html" %}'),
    ],
)
def test_another_programs_document_is_not_replaced(model, tmp_path, name, content):
    (theirs := tmp_path / "out" / name).parent.mkdir()
    theirs.write_bytes(content)
    for save in (model.save, model.evaluate(L, "y").save_report):
        with pytest.raises(FileExistsError, match="that dlinear wrote"):
            save(theirs, overwrite=True)
    data = {"path": str(write(tmp_path / "data", L)), "target": "y"}
    job = write_job(tmp_path, None, data=data, model=LINEAR, split=None)
    assert "that dlinear wrote" in dlinear("run", job, "--overwrite").err
    assert theirs.read_bytes() == content


def test_a_job_keeps_a_users_folder_named_scores(tmp_path):
    data = {"path": str(write(tmp_path / "data", L)), "target": "y"}
    before = contents(write(tmp_path / "out" / "scores", L))
    job = write_job(tmp_path, None, data=data, model=LINEAR, split=None, score={})
    assert "not one of dlinear's parts" in dlinear("run", job, "--overwrite").err
    write_job(tmp_path, None, data=data, model=LINEAR, split=None)
    assert dlinear("run", job, "--overwrite").code == 0
    assert contents(tmp_path / "out" / "scores") == before


def test_glob_characters_mean_themselves(place):
    put(f"{place}/run1", [1])
    put(f"{place}/run[1]", [2, 2])
    put(f"{place}/run[1]", [3], overwrite=True)
    assert (get(f"{place}/run1"), get(f"{place}/run[1]")) == ([1], [3])
    assert names(place) == ["run1/part-00000.parquet", "run[1]/part-00000.parquet"]


# Races


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_appears_meanwhile_is_kept(place, overwrite):
    with pytest.raises(FileExistsError):
        put(f"{place}/out", [1], overwrite, lambda: pipe(f"{place}/out/notes", b"mine"))
    assert names(place) == ["out/notes"]


def test_of_two_runs_that_share_a_new_folder_one_fails(place, monkeypatch):
    def rival(_):
        monkeypatch.setattr("dlinear.runtime.journal.Journal.before_replacing", lambda _: None)
        put(f"{place}/out", [2])

    # At the last moment: after every check of the first run.
    monkeypatch.setattr("dlinear.runtime.journal.Journal.before_replacing", rival)
    with pytest.raises(FileExistsError, match="during this run"):
        put(f"{place}/out", [1, 1])
    assert (get(f"{place}/out"), names(place)) == ([2], ["out/part-00000.parquet"])


def test_of_two_runs_that_share_a_new_file_one_fails(place, monkeypatch):
    monkeypatch.setattr(FileOutput, "check", lambda _: pipe(f"{place}/m.json", b"rival"))
    with pytest.raises(FileExistsError):
        FileOutput(MODEL_FILE, f"{place}/m.json").write(b"late")
    assert fsspec.open(f"{place}/m.json").open().read() == b"rival"


# Kills


def watch_every_change(monkeypatch, look):
    """Call `look` before each change to a disk or the store: a kill would leave what it sees."""
    calls = [(os, name) for name in ("link", "remove", "rename", "replace", "rmdir", "unlink")]
    calls += [(MemoryFileSystem, name) for name in ("cp_file", "pipe_file", "rm_file")]
    for owner, name in calls:
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, call=call, **k: look() or call(*a, **k))
    monkeypatch.setattr("dlinear.runtime.storage.PARALLEL_REQUESTS", 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_mount", [False, True])
def test_a_kill_at_any_moment_leaves_the_old_the_new_or_a_refusal(place, is_mount, monkeypatch):
    url, seen = f"{place}/out", set()
    put(url, [1, 1, 1])

    def look():
        for read in (
            get,
            lambda url: get(f"{url}/*.parquet"),
            lambda url: pd.read_parquet(url)["v"],
        ):
            with suppress(OSError, ValueError, KeyError):
                seen.add(tuple(read(url)))

    with monkeypatch.context() as patch:
        patch.setattr("os.path.ismount", lambda _: is_mount)
        watch_every_change(patch, look)
        put(url, [2, 2], overwrite=True)
    look()
    assert seen == {(1, 1, 1), (2, 2)}
    assert names(place) == ["out/part-00000.parquet", "out/part-00001.parquet"]


def test_a_job_never_shows_one_runs_model_beside_anothers_results(tmp_path, monkeypatch):
    def run(factor):
        data = {"path": str(write(tmp_path / "data", L.assign(y=L["y"] * factor))), "target": "y"}
        job = write_job(tmp_path, None, data=data, model=LINEAR, split=None, score={})
        assert dlinear("run", job, "--overwrite").code == 0

    def look():
        with suppress(OSError, ValueError):
            intercept = dl.load("out/model.json").intercept_
            seen.add((round(intercept, 9), round(pd.read_parquet("out/scores").iloc[0, 0], 9)))

    seen = set()
    run(1)
    watch_every_change(monkeypatch, look)
    run(2)
    assert seen == {(0.9, 0.9), (1.8, 1.8)}


def test_the_next_run_removes_what_a_dead_one_left(place, tmp_path, monkeypatch):
    with subprocess.Popen(["true"]) as dead:
        pass
    own = drafts._new_name("out")
    abandoned, alive = (own.replace(f"-{os.getpid()}-", f"-{n}-") for n in (dead.pid, os.getppid()))
    elsewhere = ".out.01234567-1-0123456789ab.draft"  # from another machine
    for name in (abandoned, alive, elsewhere, another := elsewhere.replace(".out.", ".other.")):
        pipe(f"{place}/{name}/part", b"rows")
    pipe(f"{place}/out/_UNFINISHED", abandoned.encode())
    put(f"{place}/out", [1], overwrite=True)
    assert names(place) == [
        f"{another}/part",
        f"{alive}/part",
        "out/part-00000.parquet",
    ]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    copy = tmp_path / abandoned.replace(".out.", ".dlinear-scratch.")
    copy.mkdir()
    assert os.stat(drafts.scratch_folder()).st_mode & 0o777 == 0o700
    assert not copy.exists()


@pytest.mark.parametrize("start", ["a" * 60, "\N{SNOWMAN}" * 80])
def test_long_names_that_begin_alike_keep_their_drafts_apart(place, start, monkeypatch):
    def on_another_machine():
        monkeypatch.setattr("socket.gethostname", lambda: "another machine")
        put(f"{place}/{start}-2", [2])

    put(f"{place}/{start}-1", [1], meanwhile=on_another_machine)
    assert (get(f"{place}/{start}-1"), get(f"{place}/{start}-2")) == ([1], [2])


def test_a_signal_removes_the_draft(model, tmp_path, monkeypatch):
    model.save("m.json")
    write(tmp_path / "data", L)
    terminate = lambda *_: signal.raise_signal(signal.SIGTERM)  # noqa: E731
    monkeypatch.setattr("dlinear.runtime.journal.Journal.keep_going", terminate)
    assert dlinear("predict", "m.json", "data", "--out", "out").code == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["data", "m.json"]


# Permissions and links


def test_modes_and_links_are_kept(model):
    model.save("m.json")
    put("out", [1])
    modes = {"m.json": 0o600, "out": 0o750, "out/part-00000.parquet": 0o640}
    for path, mode in modes.items():
        os.chmod(path, mode)
    os.symlink("m.json", "latest.json")
    os.symlink("out", "latest")
    model.save("latest.json", overwrite=True)
    put("latest", [2, 2], overwrite=True)
    modes["out/part-00001.parquet"] = 0o640
    assert {path: os.stat(path).st_mode & 0o777 for path in modes} == modes
    assert (os.readlink("latest.json"), os.readlink("latest")) == ("m.json", "out")
    assert get("out") == [2, 2]


def test_the_working_directory_stays_in_place():
    put(".", [1, 1])
    put(".", [2], overwrite=True)
    assert os.listdir() == ["part-00000.parquet"]


# A store or a disk that fails


def test_a_delete_that_fails_silently_is_reported_and_mended_by_the_next_run(store, monkeypatch):
    put(f"{store}/out", [1, 1, 1])
    with monkeypatch.context() as patch:
        remove = MemoryFileSystem.rm_file
        patch.setattr(
            MemoryFileSystem, "rm_file", lambda fs, path: "00002" in path or remove(fs, path)
        )
        with pytest.raises(OSError, match=r"did not delete part-00002\.parquet"):
            put(f"{store}/out", [2], overwrite=True)
    with pytest.raises(dl.DataError, match="cut short"):
        get(f"{store}/out")
    put(f"{store}/out", [3], overwrite=True)
    assert get(f"{store}/out") == [3]


@pytest.mark.slow
@pytest.mark.parametrize("error", [OSError(errno.EBUSY, "Slow down"), ConnectionResetError()])
@pytest.mark.parametrize("method", ["_open", "cat_file", "cp_file", "info", "ls", "pipe_file"])
def test_a_passing_error_is_retried(model, store, monkeypatch, method, error):
    pipe(f"{store}/data/0.parquet", L.to_parquet())
    monkeypatch.setattr("dlinear.runtime.storage._RETRY_PAUSES", (0,) * 20)
    first_try = set()
    call = getattr(MemoryFileSystem, method)

    def flaky(filesystem, path, *args, **options):
        if path not in first_try:
            first_try.add(path)
            raise error
        return call(filesystem, path, *args, **options)

    monkeypatch.setattr(MemoryFileSystem, method, flaky)
    dl.LinearRegression().fit(f"{store}/data", "y").save(f"{store}/m.json")
    dl.load(f"{store}/m.json").predict_to_parquet(f"{store}/data", f"{store}/out")
    scores = dl.read_parquet(f"{store}/out").compute()["prediction"]
    assert scores.tolist() == pytest.approx([0.9, 2.3, 3.7, 5.1])


@pytest.mark.parametrize("method", ["cat_file", "info"])
def test_a_lasting_error_is_reported_as_the_stores(store, monkeypatch, method):
    pipe(f"{store}/0.parquet", L.to_parquet())
    unavailable = mock.Mock(side_effect=OSError(errno.EBUSY, "Service Unavailable"))
    monkeypatch.setattr(MemoryFileSystem, method, unavailable)
    with pytest.raises(OSError, match=r"0.parquet: the store keeps failing \(Service Unavailable"):
        dl.LinearRegression().fit(f"{store}/0.parquet", "y")


def test_a_full_disk_is_reported_with_the_path(model, monkeypatch):
    L.to_csv("l.csv", index=False)
    full = mock.Mock(side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    monkeypatch.setattr(pq.ParquetWriter, "write_table", full)
    with pytest.raises(OSError, match=r"Cannot write to out: No space left on device\. Make room"):
        model.predict_to_parquet(L, "out")
    assert "Cannot write to out: No space" in dlinear("convert", "l.csv", "out").err
    with pytest.raises(OSError, match=r"dlinear-scratch.*: No space"):
        model.predict("l.csv")
    assert os.listdir() == ["l.csv"]
