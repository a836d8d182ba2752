"""The bounds that are taken from a table's log hold every value of their file."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType, LongType

import dlinear as dl
from dlinear.sources.lake.tables import list_data
from dlinear.sources.parquet.pruning import needed_footers
from tests.sources.test_lake import DAY, commit, iceberg_table, live, mapped_table, rows

NOON = dt.datetime(2024, 1, 1, 12, 0, 0, 1999, tzinfo=dt.UTC)
VALUES = pa.table(
    {
        "big": [2**62 + 1, 2**62 + 3],
        "narrow": pa.array([0.1, 0.7], pa.float32()),
        "wide": [0.1 + 0.2, 1e300],
        "text": ["a" * 99, "z" * 99],
        "at": [NOON, NOON],
        "naive": [NOON.replace(tzinfo=None)] * 2,
        "day": [DAY, DAY],
        "flag": [False, True],
        "money": [Decimal("1.1234567890123456789012")] * 2,
        "ancient": [dt.date(1500, 1, 1)] * 2,
    }
)


def bounds(path, name):
    pair = list_data([str(path)], None).bounds(name)
    return pair and list(zip(*(side.to_pylist() for side in pair), strict=True))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_bounds_of_every_type_hold_the_values(kind, tmp_path):
    if kind == "delta":
        write_deltalake(path := tmp_path, VALUES)
    else:
        catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
        catalog.create_namespace("db")
        (table := catalog.create_table("db.t", VALUES.schema)).append(VALUES)
        path = table.metadata_location
    listing = list_data([str(path)], None)
    for name, (least, greatest) in VALUES.to_pydict().items():
        if (kind, name) == ("delta", "money"):
            assert listing.bounds(name) is None
            continue
        low, high = listing.bounds(name)
        assert low.type == high.type == listing.declared.field(name).type
        if name == "ancient":
            assert low.null_count == high.null_count == 1
        else:
            assert low[0].as_py() <= least <= greatest <= high[0].as_py()
    assert bounds(path, "big") == [(2**62 + 1, 2**62 + 3)]
    assert listing.bounds("absent") is None


def test_delta_statistics_as_other_writers_leave_them(tmp_path):
    write_deltalake(tmp_path, pa.table({"cut": ["a"], "marked": ["a"], "x": [1.0]}))
    least = {"cut": "ab", "marked": "ab", "x": 0.1}
    add = {"partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True}
    greatest = {"cut": "ab", "marked": "ab\ufffd"}
    stats = [{"minValues": least, "maxValues": greatest | {"x": x}} for x in (0.1, "NaN")]
    adds = [{"path": f"{n}", "stats": json.dumps(s)} for n, s in enumerate(stats)] + [{"path": "2"}]
    commit(tmp_path, 1, *({"add": add | each} for each in adds))
    for name in ("cut", "marked"):
        assert "ab😀" < bounds(tmp_path, name)[0][1] < "ac"
    (low, high), with_nan, without_statistics, _ = bounds(tmp_path, "x")
    assert 0.0999 < low < 0.1 < float(np.float32(0.1)) < high < 0.1001
    assert with_nan == without_statistics == (None, None)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_bounds_follow_column_mapping(mode, tmp_path):
    stored = {"a": 1, "b": 2, "c": 3, "col-6": 6}
    add = {"path": "f", "partitionValues": {"col-p": "7"}, "modificationTime": 0, "size": 1}
    add |= {"dataChange": True, "stats": json.dumps({"minValues": stored, "maxValues": stored})}
    columns = {"a": ("b", 2), "b": ("a", 1), "c": ("col-5", 5), "d": ("col-6", 6)}
    columns["p"] = ("col-p", 4)
    protocol = {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}
    commit(tmp_path, 0, protocol, mapped_table(mode, columns), {"add": add})
    found = [bounds(tmp_path, name) for name in "abcdp"]
    assert found == [None, None, [(None, None)], [(6, 6)], [(7, 7)]]


def test_iceberg_bounds_follow_ids_and_promotions_and_not_defaults(tmp_path):
    table = iceberg_table(f"file://{tmp_path}")
    with table.update_schema() as schema:
        schema.union_by_name(VALUES.select(["narrow"]).schema)
    table.append(rows([3, 4]).append_column("narrow", VALUES["narrow"]))
    with table.update_schema() as schema:
        schema.update_column("id", LongType()).update_column("narrow", DoubleType())
        schema.add_column("later", LongType(), default_value=5)
    with table.update_schema() as schema:
        schema.rename_column("id", "number")
    assert bounds(table.metadata_location, "number") == [(3, 4)]
    assert bounds(table.metadata_location, "later") == [(None, None)]
    assert 0.0999 < bounds(table.metadata_location, "narrow")[0][0] < 0.1


def test_a_condition_opens_only_the_files_that_the_log_leaves(tmp_path):
    table = iceberg_table(f"file://{tmp_path}")
    with table.update_spec() as spec:
        spec.add_identity("g")
    for ids in ([0, 2, 3, 5], [6, 8, 9, 11]):
        table.append(rows(ids))
        write_deltalake(tmp_path / "delta", rows(ids), mode="append", partition_by=["g"])
    where = "g == '01' and id > 5"
    for data in (table, tmp_path / "delta"):
        listing = list_data([getattr(data, "metadata_location", str(data))], None)
        assert len(needed_footers(listing, None, where)) == 1
        assert live(dl.ParquetSource(data, where=where)) == rows([8, 11]).to_pylist()
