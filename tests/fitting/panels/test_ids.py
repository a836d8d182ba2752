"""The types that the ids of clusters and absorbed levels come in."""

from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.jobs.pipeline import Pipeline, SplitOptions
from dlinear.sources.inputs import open_source

X, Y = [0, 1, 0, 2, 1, 3], [1.0, 3, 5, 6, 9, 14]


def write(folder, *ids):
    for part, own in enumerate(ids):
        pq.write_table(pa.table({"id": own, "x": X, "y": Y}), folder / f"{part}.parquet")
    return folder


def test_a_uuid_is_its_text(tmp_path):
    ids = [UUID(int=2**127 + k // 2) for k in range(6)]
    write(tmp_path, pa.array([each.bytes for each in ids], pa.uuid()))
    as_text = pa.table({"id": list(map(str, ids)), "x": X, "y": Y})
    model, wanted = (
        dl.LinearRegression(formula="y ~ x | id", cluster="id").fit(data)
        for data in (tmp_path, as_text)
    )
    assert_allclose(model.summary().table, wanted.summary().table)
    assert_allclose(wanted.predict(tmp_path).compute(), model.predict(as_text))
    assert_allclose(
        model.predict_one({"id": ids[0], "x": 0})["prediction"], wanted.predict(as_text)[0]
    )


USES = [{"cluster": "id"}, {"absorb": "id"}, {"categorical": ["id"]}]


@pytest.mark.parametrize("use", USES)
def test_ids_that_another_files_floats_would_merge_are_refused(use, tmp_path):
    ids = pa.array([2**60 + k // 2 for k in range(6)])
    write(tmp_path, ids, ids.cast(pa.float64(), safe=False))
    with pytest.raises(dl.DataError, match=r"'id' holds .*0\.parquet.*could be merged"):
        dl.LinearRegression(**use).fit(tmp_path, "y")


@pytest.mark.parametrize("use", USES)
def test_a_float32_id_is_the_same_as_another_files_float64(use, tmp_path):
    ids, tables = [0.1, 0.2, 0.3] * 2, []
    for dtype in ("f4", "f8"):
        (folder := tmp_path / dtype).mkdir()
        write(folder, pa.array(ids, dtype), pa.array(ids))
        tables.append(dl.LinearRegression(**use).fit(folder, "y").summary().table)
    assert tables[0].equals(tables[1])


def test_ids_that_floats_hold_may_differ_in_type(tmp_path):
    write(tmp_path, *(pa.array([1, 1, 2, 2, 3, 3], dtype) for dtype in ("int8", "f4", "f8")))
    assert list(dl.LinearRegression(absorb="id").fit(tmp_path, "y").effects_["id"].index) == [
        1,
        2,
        3,
    ]


def test_a_split_by_an_absorbed_id_is_refused_before_the_fit():
    rows = open_source(pa.table({"id": X, "x": X, "y": Y}))
    model = dl.LinearRegression(formula="y ~ 1 | id:x")
    with pytest.raises(OptionError, match="whole levels of the absorbed effect 'id:x'"):
        Pipeline.of(model, rows, None, None, SplitOptions(key=("id",)))
