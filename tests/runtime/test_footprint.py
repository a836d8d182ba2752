"""Every kind of input tells which paths it reads, however it is spelt or wrapped."""

import os

import dask.dataframe as dd
import pandas as pd
import pytest

import dlinear as dl
from dlinear.sources.inputs import open_source
from tests.tables import B, write

INPUTS = {
    "a path": lambda: "data",
    "a link": lambda: "latest",
    "a detour": lambda: "other/../data/",
    "a URL": lambda: "file://latest",
    "a glob": lambda: "data/*",
    "read_parquet": lambda: dl.read_parquet("latest").assign(z=1),
    "read_arrays": lambda: dl.read_arrays("data", "y")[0],
    "a split": lambda: dl.stratified_split(dl.read_parquet("data"), "y")[1],
    "a resample": lambda: dl.undersample(dl.read_parquet("data"), "y"),
    "Dask's reader": lambda: dd.read_parquet("latest").query("x >= 0"),
    "Dask's Arrow reader": lambda: dd.read_parquet(os.path.abspath("data"), filesystem="arrow"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "data", B, B)
    (tmp_path / "other").mkdir()
    (tmp_path / "latest").symlink_to("data")


@pytest.mark.parametrize("kind", INPUTS)
def test_an_input_knows_its_folder(kind, tmp_path):
    footprint = open_source(INPUTS[kind]()).footprint
    for spelling in ("data", "latest", "other/../data"):
        assert footprint.lies_in(f"{tmp_path}/{spelling}")
        assert footprint.lies_in(f"{tmp_path}/{spelling}/part-1.parquet")
        assert footprint.would_find(f"{tmp_path}/{spelling}/m.json")
    assert not footprint.would_find(f"{tmp_path}/data/_m.json")
    for elsewhere in ("other", "data2", "m.json"):
        assert not footprint.lies_in(f"{tmp_path}/{elsewhere}")
        assert not footprint.would_find(f"{tmp_path}/{elsewhere}")


@pytest.mark.parametrize(
    "read",
    [
        lambda: ["data/part-0.parquet"],
        lambda: dd.read_parquet("data/part-0.parquet"),
        lambda: dd.from_map(pd.read_parquet, ["data/part-0.parquet"]),
        lambda: dd.read_parquet("data/part-0.parquet").to_dask_array(),
    ],
)
def test_a_single_file_does_not_claim_its_neighbours(read, tmp_path):
    footprint = open_source(read()).footprint
    assert footprint.lies_in(f"{tmp_path}/data")
    assert not footprint.lies_in(f"{tmp_path}/data/part-1.parquet")
    assert not footprint.would_find(f"{tmp_path}/data/m.json")


def test_a_glob_finds_only_what_it_matches(tmp_path):
    footprint = open_source("d*/*.parquet").footprint
    assert footprint.would_find(f"{tmp_path}/done/part-00000.parquet")
    assert not footprint.would_find(f"{tmp_path}/scored/part-00000.parquet")
    assert not footprint.would_find(f"{tmp_path}/data/m.json")


def test_a_linked_subfolder_is_searched_too(tmp_path):
    (tmp_path / "data" / "more").symlink_to(write(tmp_path / "other", B))
    assert open_source("data").footprint.would_find(f"{tmp_path}/other/m.json")


@pytest.mark.parametrize("read", [str, dl.read_parquet, dd.read_csv])
def test_a_csv_file_is_known_behind_its_copy(read, tmp_path):
    B.to_csv("other/b.csv", index=False)
    assert open_source(read("other/b.csv")).footprint.lies_in(f"{tmp_path}/other/b.csv")
