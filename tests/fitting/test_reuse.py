"""`reuse`: a refit reads only what is new, and always gives the fresh fit."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_allclose
from sklearn.base import clone

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.sources.parquet.stream import ParquetStream
from tests.tables import FEATURES, FORMULA, cut, estimates, mixed, write

FIXTURE = Path(__file__).parents[1] / "fixtures" / "reuse-v1"
ROWS = mixed(2000)
PARTS = cut(ROWS, [400, 800, 1200, 1600])


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "data", *PARTS[:4])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "kept"


@pytest.fixture
def read(monkeypatch):
    """The files whose rows were read."""
    paths, call = [], ParquetStream.__call__

    def recorded(self, spans, *arguments, **options):
        paths.extend(Path(span.file.path).name for span in spans)
        return call(self, spans, *arguments, **options)

    monkeypatch.setattr(ParquetStream, "__call__", recorded)
    return paths


def assert_is_fresh(model, *data, rtol=1e-10):
    fresh = clone(model).set_params(reuse=None).fit(*data)
    assert model.n_rows_ == fresh.n_rows_
    pd.testing.assert_frame_equal(
        *(each.summary().table[["estimate", "std_error"]] for each in (model, fresh)),
        rtol=rtol,
        atol=rtol,
    )


def test_only_new_and_changed_files_are_read(data, folder, read):
    model = dl.LinearRegression(features=FEATURES, reuse=folder).fit(data, "y")
    (data / "part-0.parquet").unlink()
    changed = PARTS[2].assign(y=PARTS[2].y + 1)
    new = PARTS[4].replace({"g": {"p": "a new level"}})
    changed.to_parquet(data / "part-2.parquet", index=False)
    new.to_parquet(data / "new.parquet", index=False)
    read.clear()
    model.fit(data, "y")
    assert sorted(read) == ["new.parquet", "part-2.parquet"]
    expected = smf.ols(f"y ~ {FORMULA}", pd.concat([PARTS[1], changed, PARTS[3], new])).fit()
    assert_allclose(model.summary().table.estimate[FEATURES[:3]], expected.params[FEATURES[:3]])
    assert_is_fresh(model, data, "y")
    assert len(list(folder.glob("*.npz"))) == 4

    read.clear()
    before = estimates(model)
    assert np.array_equal(estimates(model.fit(data, "y")), before)
    model.set_params(alpha=0.1).fit(data, "y")
    assert read == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        dl.LinearRegression(formula="~ ns(a, df=3) + scale(b) * g + qcut(c, 3)"),
        dl.LinearRegression(features=FEATURES, missing="fill", cov_type="HC1"),
        dl.LinearRegression(features=["a", "b"], absorb=["g"], cluster="kind"),
        dl.LinearRegressionCV(features=FEATURES, l1_ratio=1, alphas=10),
    ],
)
def test_what_depends_on_all_the_rows_is_never_stale(data, folder, streaming, estimator):
    model = clone(estimator).set_params(reuse=folder).fit(data, "y", "w")
    new = PARTS[4].assign(a=PARTS[4].a + 200, b=PARTS[4].b * 3)
    if model.missing == "fill":
        new.loc[new.index[::3], "c"] = np.nan
    new.to_parquet(data / "new.parquet", index=False)
    assert_is_fresh(model.fit(data, "y", "w"), data, "y", "w")


@pytest.mark.slow
def test_other_options_targets_and_filters_share_a_folder(data, folder):
    for options, source, roles in [
        ({"features": ["a", "b"]}, data, ["y"]),
        ({"features": ["b", "a"]}, data, ["y"]),
        ({"features": ["a", "b"]}, data, ["c"]),
        ({"features": ["a", "b"]}, data, ["y", "w"]),
        ({"features": ["a", "b"]}, dl.ParquetSource(data, where="c > -3"), ["y"]),
        ({"features": ["a", "b"]}, dl.ParquetSource(data, where="c > -4"), ["y"]),
        ({"features": ["a", "b"]}, dl.ParquetSource(data, [("g", "in", ["p"])]), ["y"]),
        ({"features": ["a", "b"]}, dl.ParquetSource(data, [("g", "in", ["q"])]), ["y"]),
        ({"features": ["a", "w"]}, data, ["y"]),
        ({"features": ["a", "w"], "categorical": ["w"]}, data, ["y"]),
    ]:
        model = dl.LinearRegression(**options, reuse=folder).fit(source, *roles)
        assert_is_fresh(model, source, *roles)


def test_types_may_drift(tmp_path, folder):
    data = write(tmp_path / "data", PARTS[0].astype({"w": "int8", "kind": "int32"}))
    model = dl.LinearRegression(formula="y ~ w + C(kind) + g", reuse=folder).fit(data)
    new = PARTS[1].assign(w=PARTS[1].w + 0.5).astype({"kind": float, "g": "category"})
    new.to_parquet(data / "new.parquet", index=False)
    assert_is_fresh(model.fit(data), data)


def test_a_delta_window_moves_on_without_reading_the_months_inside_it(tmp_path, folder, read):
    lake = str(tmp_path / "lake")
    rows = ROWS.assign(month=np.arange(2000) // 400)
    write_deltalake(lake, rows[rows.month < 4], partition_by=["month"])
    model = dl.LinearRegression(features=FEATURES, reuse=folder)
    model.fit(dl.DeltaSource(lake, where="month >= 0"), "y")
    write_deltalake(lake, rows[rows.month == 4], partition_by=["month"], mode="append")
    DeltaTable(lake).delete("month = 2 and w = 1")
    read.clear()
    model.fit(dl.DeltaSource(lake, where="month >= 1"), "y")
    assert len(read) == 2
    assert_is_fresh(model, rows.query("month >= 1 and not (month == 2 and w == 1)"), "y")


def test_damaged_and_misplaced_entries_are_computed_again(data, folder, read):
    model = dl.LinearRegression(features=FEATURES, reuse=folder).fit(data, "y")
    before, entries = estimates(model), sorted(folder.glob("*.npz"))
    entries[0].write_bytes(entries[0].read_bytes()[:-50])
    content = bytearray(entries[1].read_bytes())
    content[content.index(b"\x93NUMPY") + 130] ^= 1
    entries[1].write_bytes(content)
    shutil.copy(entries[3], entries[2])
    (folder / "dlinear-reuse.json").write_text("{")
    (folder / "notes.txt").write_text("mine")
    read.clear()
    assert np.array_equal(estimates(model.fit(data, "y")), before)
    assert len(read) == 3
    assert (folder / "notes.txt").read_text() == "mine"


def test_fits_at_once_on_different_files(data, folder):
    def fit(n_files):
        files = sorted(data.iterdir())[:n_files]
        return dl.LinearRegression(features=FEATURES, reuse=folder).fit(files, "y"), files

    with ThreadPoolExecutor(4) as pool:
        for model, files in pool.map(fit, [4, 1, 3, 2] * 2):
            assert_is_fresh(model, files, "y")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (dl.LogisticRegression(), "label"),
        (dl.LogisticRegression(), "kind"),
        (dl.LogisticRegression(balance="weights"), "label"),
        (dl.LogisticRegression(solver="lbfgs", alpha=0.01), "label"),
        (dl.GLM(family="gamma"), "w"),
    ],
)
def test_a_likelihood_starts_from_the_last_answer(data, folder, sizes, estimator, target):
    sizes(sample_rows=150)
    model = clone(estimator).set_params(features=FEATURES, reuse=folder)
    first = model.fit(data, target).n_passes_
    assert model.fit(data, target).n_passes_ < first
    PARTS[4].replace({"g": {"p": "a new level"}}).to_parquet(data / "new.parquet", index=False)
    assert_is_fresh(model.fit(data, target), data, target, rtol=1e-5)
    for entry in folder.glob("*.npz"):  # none has room for rows
        with np.load(entry) as arrays:
            assert max(len(np.atleast_1d(arrays[n])) for n in arrays if n != "outline") < 30


def test_a_logistic_refit_surveys_only_the_new_file(data, folder, sizes, read):
    sizes(sample_rows=150)
    model = dl.LogisticRegression(features=FEATURES, reuse=folder).fit(data, "label")
    PARTS[4][:5].to_parquet(data / "new.parquet", index=False)
    read.clear()
    model.fit(data, "label")
    assert read.count("new.parquet") == model.n_passes_ == 1 + read.count("part-0.parquet")
    assert_is_fresh(model, data, "label", rtol=1e-5)


def test_a_last_answer_that_is_far_off_does_no_harm(folder, sizes):
    sizes(sample_rows=150)
    model = dl.LogisticRegression(features=FEATURES, reuse=folder).fit(ROWS, "label")
    other = ROWS.assign(b=ROWS.b * -1e4, a=ROWS.a + 1e5)
    assert_is_fresh(model.fit(other, "label"), other, "label", rtol=1e-5)


@pytest.mark.parametrize("estimator", [dl.LinearRegression(), dl.GLM(absorb=["g"])])
def test_the_summary_says_when_nothing_can_be_reused(folder, estimator):
    model = clone(estimator).set_params(features=["b", "c"], reuse=folder).fit(ROWS, "kind")
    assert "Nothing is reused" in repr(model.summary())


def test_the_folder_cannot_lie_among_the_data(data):
    with pytest.raises(OptionError, match="inside the input"):
        dl.LinearRegression(reuse=data / "kept").fit(data, "y")
    assert len(os.listdir(data)) == 4


def test_a_stored_folder_of_version_1_opens_and_a_newer_one_is_refused(data, folder):
    shutil.copytree(FIXTURE, folder)
    # Its entry is from other code, so it is never read, and the survey is made again.
    assert list(folder.glob("*.npz"))
    model = dl.LinearRegression(features=FEATURES, reuse=folder)
    assert_is_fresh(model.fit(data, "y"), data, "y")
    (folder / "dlinear-reuse.json").write_text(
        json.dumps({"format": "dlinear-reuse", "version": 2})
    )
    with pytest.raises(dl.DataError, match="format version 2"):
        model.fit(data, "y")


def test_a_file_replaced_by_one_of_the_same_size_and_time_is_read(data, folder):
    def replace_with(rows):
        rows.to_parquet(data / "new.parquet", compression=None, use_dictionary=False, index=False)
        os.utime(data / "new.parquet", (1, 1))  # as in archives and images with fixed times
        return (data / "new.parquet").stat().st_size

    size = replace_with(PARTS[4])
    model = dl.LinearRegression(features=FEATURES, reuse=folder).fit(data, "y")
    assert replace_with(PARTS[4].assign(y=-PARTS[4].y)) == size
    assert_is_fresh(model.fit(data, "y"), data, "y")
