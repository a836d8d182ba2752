"""Delta Lake and Iceberg tables, as their libraries write them, give their live rows."""

import datetime
import json
import shutil
import struct
import sys
import zlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from numpy.testing import assert_allclose
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import LongType
from pyroaring import BitMap

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import run_job
from dlinear.sources.inputs import open_files
from tests.clusters import dlinear, write_job
from tests.jobs.test_job_runs import interrupt, no_plots  # noqa: F401
from tests.tables import estimates

DAY = datetime.date(2024, 2, 29)


def rows(ids):
    ids = np.array(ids)
    return pa.table(
        {
            "id": ids.astype("int32"),
            "x": np.sin(ids),
            "g": np.array(["a b", "é/=%20", "01"])[ids % 3],
            "y": np.cos(3 * ids) + ids % 3,
        }
    )


def live(source, columns=None):
    table = open_files(source)
    pieces = table.pieces(columns or table.schema.default_columns)
    found = [row for p in pieces for batch in p.read(3) for row in batch.rows.to_pylist()]
    return sorted(found, key=lambda row: next(iter(row.values())))


def assert_fits_like(source, expected):
    models = [dl.LinearRegression(features=["x", "g"], categorical=["g"]) for _ in range(2)]
    assert_allclose(estimates(models[0].fit(source, "y")), estimates(models[1].fit(expected, "y")))
    assert models[0].n_rows_ == len(expected)


def commit(folder, version, *actions):
    (folder / "_delta_log").mkdir(parents=True, exist_ok=True)
    (folder / "_delta_log" / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_delta_deletes_versions_partitions_and_added_columns(tmp_path):
    path = tmp_path / "my table"
    write_deltalake(path, rows(range(20)), partition_by=["g"])
    DeltaTable(path).delete("id < 5")
    later = rows(range(20, 30)).append_column("extra", pa.array(range(10)))
    write_deltalake(path, later, mode="append", schema_mode="merge")
    DeltaTable(path).create_checkpoint()
    expected = pa.concat_tables([rows(range(5, 20)), later], promote_options="default")
    for source in (path, f"file://{path}/", dl.DeltaSource(path), DeltaTable(path)):
        assert live(source) == expected.to_pylist()
    assert_fits_like(path, expected)
    assert_fits_like(dl.read_parquet(path), expected)
    assert_fits_like(dl.DeltaSource(path, version=0), rows(range(20)))
    assert len(live(dl.ParquetSource(path, [("g", "=", "01"), ("id", "<", 12)]))) == 3
    assert len(live(dl.DeltaSource(path, where="g == '01' and id < 12"))) == 3
    with pytest.raises(dl.DataError, match=r"Cannot read version 9 of .*my table"):
        live(dl.DeltaSource(path, version=9))
    with pytest.raises(dl.DataError, match="files have no set order"):
        dl.LinearRegression(features=["x"]).fit(path, expected["y"].to_numpy())


def test_delta_partition_values_have_their_types(tmp_path):
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    keys = {"day": [DAY, None], "n": [None, 7], "flag": [True, False], "at": [noon, None]}
    table = pa.table({"id": [0, 1], **keys})
    write_deltalake(tmp_path, table, partition_by=list(keys))
    assert live(tmp_path) == table.to_pylist()


def test_one_version_holds_while_writers_go_on(tmp_path):
    write_deltalake(tmp_path, rows(range(20)))
    opened = open_files(tmp_path)
    write_deltalake(tmp_path, rows(range(50, 60)), mode="overwrite")
    assert_fits_like(opened, rows(range(20)))
    assert_fits_like(tmp_path, rows(range(50, 60)))


def test_a_deletion_vector_that_spark_wrote(shared_data, tmp_path):
    path = shutil.copytree(shared_data / "delta/table-with-dv-small", tmp_path / "a b")
    (tmp_path / "link").symlink_to(path)
    for source in (path, tmp_path / "link"):
        assert live(source) == [{"value": value} for value in range(1, 9)]
    assert len(live(dl.DeltaSource(path, version=0))) == 10
    assert dl.read_parquet(path).compute()["value"].tolist() == list(range(1, 9))
    stamps = {open_files(dl.DeltaSource(path, v)).footers[0].file.stamp for v in (0, 1)}
    assert len(stamps) == 2


def mapped_table(mode, columns):
    """The action that gives each column a stored name and an id. The last is the partition."""
    fields = [
        {
            "name": name,
            "type": "long",
            "nullable": True,
            "metadata": {"delta.columnMapping.physicalName": stored, "delta.columnMapping.id": id_},
        }
        for name, (stored, id_) in columns.items()
    ]
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"}
    return {
        "metaData": {
            "id": "table",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": list(columns)[-1:],
            "configuration": settings,
        }
    }


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_that_were_swapped_dropped_and_added_again(mode, tmp_path):
    fields = [
        pa.field(name, pa.int32(), metadata={"PARQUET:field_id": str(number)})
        for number, name in enumerate("abc", 1)
    ]
    pq.write_table(pa.table([[1], [2], [3]], pa.schema(fields)), tmp_path / "f.parquet")
    add = {"path": "f.parquet", "partitionValues": {"col-p": "7"}, "modificationTime": 0}
    add |= {"size": (tmp_path / "f.parquet").stat().st_size, "dataChange": True}
    columns = {"a": ("b", 2), "b": ("a", 1), "c": ("col-5", 5), "p": ("col-p", 4)}
    protocol = {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}
    commit(tmp_path, 0, protocol, mapped_table(mode, columns), {"add": add})
    assert live(tmp_path) == [{"a": 2, "b": 1, "c": None, "p": 7}]
    assert live(dl.ParquetSource(tmp_path, [("a", "=", 2)]), ["b"]) == [{"b": 1}]


def test_an_unknown_delta_feature_is_refused_by_name(tmp_path):
    write_deltalake(tmp_path, rows(range(5)))
    features = {"readerFeatures": ["timeWarp"], "writerFeatures": ["timeWarp"]}
    commit(tmp_path, 1, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(dl.DataError, match="timeWarp"):
        live(tmp_path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    write_deltalake(tmp_path, rows(range(5)))
    monkeypatch.setitem(sys.modules, "dlinear.sources.lake.delta", None)
    monkeypatch.delattr("dlinear.sources.lake.delta", raising=False)
    with pytest.raises(dl.DataError, match=r"dlinear\[delta\]"):
        live(tmp_path)


def iceberg_table(warehouse, **properties):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=warehouse, **properties)
    catalog.create_namespace("db")
    return catalog.create_table("db.rows", rows([0]).schema)


@pytest.fixture
def iceberg(tmp_path):
    table = iceberg_table(f"file://{tmp_path}")
    table.append(rows(range(20)))
    return table


def test_iceberg_deletes_and_columns_that_changed(iceberg, tmp_path):
    first = iceberg.metadata_location
    iceberg.delete("id < 5")
    with iceberg.update_spec() as spec:
        spec.add_identity("g")
    iceberg.append(rows(range(20, 30)))
    assert_fits_like(iceberg, rows(range(5, 30)))
    with iceberg.update_schema() as schema:
        schema.update_column("id", LongType()).delete_column("y")
    with iceberg.update_schema() as schema:
        schema.rename_column("x", "y")
    with iceberg.update_schema() as schema:
        schema.add_column("x", LongType())
    expected = [
        {"id": row["id"], "y": row["x"], "g": row["g"], "x": None}
        for row in rows(range(5, 30)).to_pylist()
    ]
    assert live(iceberg) == live(iceberg.metadata_location) == expected
    assert_fits_like(first, rows(range(20)))
    with pytest.raises(dl.DataError, match=r"an Iceberg table.*its current metadata file"):
        live(iceberg.location())
    (tmp_path / "db/rows/metadata/version-hint.text").write_text(first.rpartition("/")[2])
    assert len(live(iceberg.location())) == 20


def test_the_rows_of_a_table_object_can_be_selected(iceberg, tmp_path):
    write_deltalake(tmp_path / "delta", rows(range(20)))
    for table in (iceberg, DeltaTable(tmp_path / "delta")):
        source = dl.ParquetSource(table, filters=[("id", "<", 15)], where="id >= 3")
        assert_fits_like(source, rows(range(3, 15)))
        assert "Table, filters" in repr(source)
    with pytest.raises(ValueError, match="its own credentials"):
        live(dl.ParquetSource(iceberg, storage_options={"anon": True}))
    with pytest.raises(dl.DataError, match="DataScan, which cannot be read as a table"):
        dl.LinearRegression().fit(iceberg.scan(), "y")


def test_iceberg_files_without_field_ids_go_by_the_name_mapping(iceberg, tmp_path):
    pq.write_table(rows([20]), tmp_path / "added.parquet")
    iceberg.add_files([f"file://{tmp_path}/added.parquet"])
    with iceberg.update_schema() as schema:
        schema.rename_column("id", "number")
    assert live(iceberg, ["number"]) == [{"number": number} for number in range(21)]


def add_file(table, path, content, file_format):
    """pyiceberg rewrites data files when it deletes, so other engines' files are added by hand."""
    file = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=file_format,
        partition=next(iter(table.scan().plan_files())).file.partition,
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    file.spec_id = 0
    with table.transaction() as changes, changes.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_iceberg_position_deletes_and_deletion_vectors(tmp_path):
    table = iceberg_table(
        f"file://{tmp_path}", **{"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO"}
    )
    table.transaction().set_properties({"write.parquet.row-group-limit": "7"}).commit_transaction()
    table.append(rows(range(20)))
    (target,) = (task.file.file_path for task in table.scan().plan_files())
    for name, positions in {"first": [0, 9], "second": [9, 15]}.items():
        deletes = {"file_path": [target, target, "another"], "pos": [*positions, 1]}
        pq.write_table(pa.table(deletes), tmp_path / name)
        add_file(table, tmp_path / name, DataFileContent.POSITION_DELETES, FileFormat.PARQUET)
    vector = b"\xd1\xd3\x39\x64" + struct.pack("<qi", 1, 0) + BitMap([8, 19]).serialize()
    blob = struct.pack(">i", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
    entry = {"type": "deletion-vector-v1", "fields": [], "snapshot-id": -1, "sequence-number": -1}
    entry |= {"offset": 4, "length": len(blob), "properties": {"referenced-data-file": target}}
    footer = json.dumps({"blobs": [entry]}).encode()
    puffin = b"PFA1" + blob + b"PFA1" + footer + struct.pack("<ii", len(footer), 0) + b"PFA1"
    (tmp_path / "third").write_bytes(puffin)
    add_file(table, tmp_path / "third", DataFileContent.POSITION_DELETES, FileFormat.PUFFIN)
    expected = rows(sorted(set(range(20)) - {0, 8, 9, 15, 19}))
    assert live(table) == expected.to_pylist()
    assert_fits_like(table, expected)


@pytest.mark.parametrize(
    ("content", "file_format", "name"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "equality deletes"),
        (DataFileContent.DATA, FileFormat.ORC, "ORC files"),
    ],
)
def test_other_iceberg_features_are_refused_by_name(content, file_format, name, iceberg, tmp_path):
    (tmp_path / "other").write_bytes(b"unread")
    add_file(iceberg, tmp_path / "other", content, file_format)
    with pytest.raises(dl.DataError, match=name):
        live(iceberg)


def test_the_command_line_reads_both_and_writes_into_neither(iceberg, tmp_path):
    write_deltalake(tmp_path / "delta", rows(range(20)))
    for data in (tmp_path / "delta", iceberg.metadata_location):
        model, scores = tmp_path / "model.json", tmp_path / "scores"
        flags = ["--target", "y", "--features", "x", "--out", model, "--overwrite"]
        assert dlinear("fit", "linear", data, *flags).code == 0
        assert dlinear("predict", model, data, "--out", scores, "--overwrite").code == 0
        assert len(pd.read_parquet(scores)) == 20
    assert dlinear("predict", model, tmp_path / "delta", "--out", tmp_path / "delta/new").code != 0


def test_a_job_resumes_on_its_snapshot_and_the_next_takes_the_latest(tmp_path):
    write_deltalake(tmp_path / "delta", rows(range(20)))
    data, model = {"path": "delta", "target": "y"}, {"kind": "linear", "features": ["x"]}
    job = write_job(tmp_path, None, data=data, model=model, split=None, score={})
    interrupt(job, after_passes=1)
    write_deltalake(tmp_path / "delta", rows(range(20, 30)), mode="append")
    assert run_job(read_job(job)).n_replayed == 1
    assert dl.load(tmp_path / "out/model.json").n_rows_ == 20
    assert len(pd.read_parquet(tmp_path / "out/scores")) == 20
    assert run_job(read_job(job), overwrite=True).n_replayed == 0
    assert dl.load(tmp_path / "out/model.json").n_rows_ == 30


def test_a_job_that_its_data_failed_takes_the_mended_table(tmp_path):
    write_deltalake(tmp_path / "delta", pa.table({"x": [0, 1, 2, np.inf], "y": [1.0, 3, 2, 6]}))
    data = {"path": "delta", "target": "y"}
    job = write_job(tmp_path, None, data=data, model={"kind": "linear"}, split=None)
    assert run_job(read_job(job)).state == "failed"
    DeltaTable(tmp_path / "delta").update({"x": "3"}, predicate="y = 6")
    assert run_job(read_job(job)).state == "done"
    assert_allclose(estimates(dl.load(tmp_path / "out/model.json")), [0.9, 1.4])


def test_a_vacuumed_version_and_a_damaged_log_are_explained(tmp_path):
    for _ in range(2):
        write_deltalake(tmp_path, rows(range(9)), mode="overwrite")
    DeltaTable(tmp_path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(dl.DataError, match="has been vacuumed"):
        open_files(dl.DeltaSource(tmp_path, version=0))
    max((tmp_path / "_delta_log").glob("*.json")).write_text('{"add":')
    with pytest.raises(dl.DataError, match=r"as a Delta Lake table: [^\n]*$"):
        open_files(tmp_path)
