"""Stores that fsspec chains, or that are archives or web servers."""

import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dlinear as dl


@pytest.fixture
def file(bucket):
    rows = pd.DataFrame(np.random.default_rng(0).random((20_000, 3)), columns=["x", "z", "y"])
    rows.to_parquet(path := bucket / "a.parquet", row_group_size=3000)
    return path


def assert_same_fit(url, options, file):
    found = dl.LinearRegression(features=["z"]).fit(dl.ParquetSource(url, None, options), "y")
    assert_array_equal(found.coef_, dl.LinearRegression(features=["z"]).fit(file, "y").coef_)


@pytest.mark.parametrize("cache", ["blockcache", "filecache", "simplecache"])
def test_a_cache_in_front_of_a_store(store, file, cache, tmp_path):
    options = {"s3": store.storage_options, cache: {"cache_storage": str(tmp_path)}}
    assert_same_fit(f"{cache}::{store.url(file)}", options, file)


def test_a_web_server(store, file):
    assert_same_fit(store.url(file).replace("s3:/", store.endpoint), None, file)


def test_archives(file, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(file, file.name)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(file, file.name)
    for kind in ("zip", "tar"):
        assert_same_fit(f"{kind}://{file.name}::{tmp_path}/a.{kind}", None, file)
