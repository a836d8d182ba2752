"""Output never lands inside a table, and a project's folder is no table."""

import os

import fsspec
import pandas as pd
import pytest
from deltalake import write_deltalake
from fsspec.implementations.memory import MemoryFileSystem

import dlinear as dl
from tests.clusters import contents, dlinear, write_job
from tests.tables import L, write

TABLES = [
    ["part-0.parquet"],
    ["part.0.parquet", "manifest.json"],
    ["part-00000-c000.csv", "_SUCCESS"],
    ["data_0.parquet"],
    ["000000_0"],
    ["00000000.parquet"],
    ["5f0c1d6e9b8a4c3d8e7f6a5b4c3d2e1f-0.parquet"],
    ["0.parquet"],
    ["trips_2024-01.parquet", "trips_2024-02.parquet", "README.md"],
    ["north.parquet", "_SUCCESS"],
    ["year=2024/month=1/rows.parquet"],
    ["2023/part-0.parquet", "2024/part-0.parquet"],
    ["2024/01/part-0.parquet"],
    ["_delta_log/00000000000000000000.json", "notes.txt"],
    ["metadata/00001-a.metadata.json", "data/rows.parquet"],
]
PROJECTS = [
    ["train.parquet"],
    ["train.parquet", "test.parquet"],
    ["sales_2024.parquet"],
    ["2024.parquet"],
    ["data_1.parquet", "fit.py"],
    ["part-0.parquet", "fit.py"],
    ["2023/train.parquet", "2024/train.parquet"],
    ["2023/part-0.parquet", "2024/part-0.parquet", "fit.py"],
    ["data_2024.parquet", "fit.py"],
    ["trips_2024-01.parquet", "trips_2024-02.parquet", "fit.ipynb"],
    ["data/part-0.parquet", "lake/_delta_log/00000000000000000000.json"],
    ["part-0.parquet", "fit.py", "notes.txt"],
    ["alpha=1/model.json", "alpha=1/scores/part-00000.parquet"],
    ["2024-01.parquet/part-00000.parquet", "2024-02.parquet/part-00000.parquet"],
    ["metadata/columns.json", "2024-01-01/part-00000.parquet"],
]


@pytest.fixture(scope="module")
def model():
    return dl.LinearRegression().fit(L, "y")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dlinear.evaluation.report.data_url", lambda figure: "")


@pytest.fixture(params=["disk", "store"])
def folder(request, tmp_path):
    yield f"memory://{tmp_path.name}/t" if request.param == "store" else f"{tmp_path}/t"
    MemoryFileSystem.store.clear()


def fill(folder, names):
    for name in names:
        with fsspec.open(f"{folder}/{name}", "wb") as file:
            file.write(b"rows")


@pytest.mark.parametrize("names", TABLES, ids=str)
def test_a_table_is_known_by_its_names(model, folder, names):
    fill(folder, names)
    for inside in ("m.json", "runs/first/m.json", f"{os.path.dirname(names[0])}/m.json"):
        with pytest.raises(ValueError, match="lies inside"):
            model.save(f"{folder}/{inside.lstrip('/')}", overwrite=True)
    model.save(f"{folder}/_models/m.json")  # readers skip it


@pytest.mark.slow
@pytest.mark.parametrize("names", PROJECTS, ids=str)
def test_a_project_takes_output_beside_its_data(model, folder, names):
    fill(folder, names)
    model.save(f"{folder}/m.json")
    assert model.predict_to_parquet(L, f"{folder}/scores") == len(L)


@pytest.mark.parametrize(
    "inside", ["plain", "link", "lake", "lake/_delta_log", "lake/_change_data"]
)
def test_no_kind_of_output_joins_another_table(model, tmp_path, inside):
    write(tmp_path / "plain", L)
    os.symlink("plain", "link")
    write_deltalake("lake", L)
    L.to_csv("l.csv", index=False)
    data, out = {"path": "l.csv", "target": "y"}, f"{inside}/out"
    job = write_job(tmp_path, None, output=out, data=data, model={"kind": "linear"}, split=None)
    before = contents(tmp_path)
    for attempt in (
        lambda: model.predict_to_parquet(L, out),
        lambda: model.evaluate(L, "y").save_report(out),
        lambda: dl.LinearRegression(reuse=out).fit(L, "y"),
    ):
        with pytest.raises(ValueError, match="lies inside"):
            attempt()
    for command in (
        ["run", job],
        ["convert", "l.csv", out],
        ["generate", out, "--rows=9", "--columns=1"],
    ):
        assert "lies inside" in dlinear(*command).err
    assert contents(tmp_path) == before
    assert not os.path.exists(out)


def test_a_reuse_folder_that_a_table_has_grown_around_is_refused(tmp_path):
    model = dl.LinearRegression(reuse="sales/kept").fit(L, "y")
    write(tmp_path / "sales", L)
    with pytest.raises(ValueError, match=r"a table that holds part-0\.parquet"):
        model.fit(L, "y")


def test_scores_can_be_partitions_of_a_table_of_scores_and_of_no_other(model, tmp_path):
    for day in (1, 2, 2):
        model.predict_to_parquet(L, f"scores/year=2024/day={day}", overwrite=True)
    assert pd.read_parquet("scores")["day"].tolist() == [1] * 4 + [2] * 4
    write(tmp_path / "sales" / "day=1", L)
    for path in ("sales/day=2", "scores/latest", "scores/year=2024/day=1/again=1"):
        with pytest.raises(ValueError, match="lies inside"):
            model.predict_to_parquet(L, path)


def test_each_day_can_have_a_plain_folder_of_scores(model):
    for day in ("2024/01/01", "2024/01/02", "2024/02/01", "2024/01/02"):
        model.predict_to_parquet(L, f"scores/{day}", overwrite=True)
    assert len(pd.read_parquet("scores")) == 3 * len(L)
    with pytest.raises(FileExistsError, match="holds '2024', which is a folder, so not even"):
        model.predict_to_parquet(L, "scores", overwrite=True)
