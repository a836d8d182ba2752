"""Lake tables are opened through the user's own file system, in few requests."""

import json
import struct
import threading
import uuid
import zlib
from http.server import BaseHTTPRequestHandler

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from fsspec.implementations.memory import MemoryFileSystem
from pyroaring import BitMap64

import dlinear as dl
from dlinear.sources.files.listing import list_files
from dlinear.sources.lake import tables
from tests.sources.test_lake import commit, iceberg_table, live, rows
from tests.sources.test_lake_access import keys_for, serving


@pytest.fixture
def in_memory():
    """Copies a folder to fsspec's memory, for which `deltalake` has no client."""
    memory, root = fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"

    def copy(folder):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            memory.pipe_file(f"{root}/a b/{file.relative_to(folder)}", file.read_bytes())
        return f"memory://{root}/a b"

    yield copy
    memory.rm(root, recursive=True)


def appended(folder, n_versions, checkpoints):
    for version in range(n_versions):
        write_deltalake(folder, rows([version]), mode="append", partition_by=["g"])
        if version in checkpoints:
            DeltaTable(folder).create_checkpoint()
    return folder / "_delta_log"


def actions_of(log, version):
    return [json.loads(line) for line in (log / f"{version:020}.json").read_text().splitlines()]


def test_only_the_needed_part_of_a_delta_log_is_fetched(store, bucket):
    log = appended(bucket / "t", 6, checkpoints=(1, 3))
    for version, first, last in ((None, 3, 5), ("2", 1, 2)):
        listing = tables.list_data([store.url(bucket / "t")], store.storage_options, version)
        record = store.take_record()
        needed = [f"{first:020}.checkpoint.parquet"]
        needed += [f"{number:020}.json" for number in range(first, last + 1)]
        fetched = [request.key.rpartition("/")[2] for request in record if request.bytes]
        assert sorted(fetched) == needed
        assert record.bytes == sum((log / name).stat().st_size for name in needed)
        assert sum(r.key.endswith("_delta_log/") for r in record.of("LIST")) == 1
        assert (listing.snapshot, len(listing.files)) == (str(last), last + 1)


def test_checkpoints_in_parts_and_unfinished_ones(tmp_path, in_memory):
    log = appended(tmp_path, 4, checkpoints=(1,))
    actions = pq.read_table(whole := log / f"{1:020}.checkpoint.parquet")
    for version, part, content in ((1, 1, actions[:2]), (1, 2, actions[2:]), (2, 1, actions[:2])):
        pq.write_table(content, log / f"{version:020}.checkpoint.{part:010}.{2:010}.parquet")
    (log / f"{3:020}.checkpoint.parquet").touch()
    whole.unlink()
    (log / f"{0:020}.json").unlink()
    url = in_memory(tmp_path)
    assert live(url) == rows(range(4)).to_pylist()
    for version in (0, 9):
        with pytest.raises(dl.DataError, match=f"Cannot read version {version} of memory") as error:
            live(dl.DeltaSource(url, version))
        assert "dlinear-" not in str(error.value)
    with pytest.raises(dl.DataError, match=r"is missing .*_delta_log"):
        live(dl.DeltaSource(f"{url}/absent"))


@pytest.mark.parametrize("kind", ["json", "parquet"])
def test_a_checkpoint_with_sidecars(kind, tmp_path, in_memory):
    log = appended(tmp_path, 2, checkpoints=(0,))
    classic = pq.read_table(path := log / f"{0:020}.checkpoint.parquet")
    (log / "_sidecars").mkdir()
    added = classic.select(["add", "remove"]).filter(classic["add"].is_valid())
    pq.write_table(added, sidecar := log / "_sidecars/a b.parquet")
    named = {"path": "s3://bucket/t/_delta_log/_sidecars/a%20b.parquet", "modificationTime": 0}
    features = {"readerFeatures": ["v2Checkpoint"], "writerFeatures": ["v2Checkpoint"]}
    actions = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"checkpointMetadata": {"version": 0}},
        {"sidecar": named | {"sizeInBytes": sidecar.stat().st_size}},
        *(action for action in actions_of(log, 0) if "metaData" in action),
    ]
    checkpoint = log / f"{0:020}.checkpoint.{uuid.uuid4()}.{kind}"
    if kind == "json":
        checkpoint.write_text("\n".join(map(json.dumps, actions)))
    else:
        fields = [classic.field(name) for name in ("protocol", "metaData", "sidecar")]
        fields.append(pa.field("checkpointMetadata", pa.struct({"version": pa.int64()})))
        pq.write_table(pa.Table.from_pylist(actions, pa.schema(fields)), checkpoint)
    path.unlink()
    (log / f"{0:020}.json").unlink()
    assert live(in_memory(tmp_path)) == rows(range(2)).to_pylist()


def test_spark_s_deletion_vector_in_any_store(shared_data, in_memory):
    url = in_memory(shared_data / "delta/table-with-dv-small")
    assert live(url) == [{"value": value} for value in range(1, 9)]


def test_inline_and_shared_deletion_vectors(store, bucket):
    for start in (0, 100, 200):
        write_deltalake(bucket, rows(range(start, start + 30)), mode="append")
    # The inline one is the example of Delta Lake's kernel, for the rows 3, 4, 7, 11, 18 and 29.
    inline = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L"
    vectors = [{"storageType": "i", "pathOrInlineDv": inline, "sizeInBytes": 44, "cardinality": 6}]
    content, url = b"\1", f"{store.url(bucket)}/the%20vectors.bin"
    for position in (0, 29):
        data = struct.pack("<I", 1681511377) + BitMap64([position]).serialize()
        place = {"offset": len(content), "sizeInBytes": len(data), "cardinality": 1}
        vectors.append({"storageType": "p", "pathOrInlineDv": url, **place})
        content += struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))
    (bucket / "the vectors.bin").write_bytes(content)
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    actions = [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}]
    for version, vector in enumerate(vectors):
        (add,) = (a["add"] for a in actions_of(bucket / "_delta_log", version) if "add" in a)
        actions.append({"remove": {"path": add["path"], "dataChange": True}})
        actions.append({"add": add | {"deletionVector": vector}})
    commit(bucket, 3, *actions)
    source = dl.DeltaSource(store.url(bucket), storage_options=store.storage_options)
    written = {start + row for start in (0, 100, 200) for row in range(30)}
    assert {row["id"] for row in live(source)} == written - {3, 4, 7, 11, 18, 29, 100, 229}
    assert sum(request.key.endswith(".bin") for request in store.take_record()) == 1
    (bucket / "the vectors.bin").write_bytes(content[:-5] + b"\7" + content[-4:])
    with pytest.raises(dl.DataError, match=r"deletion vector of .* is damaged"):
        live(source)


@pytest.mark.parametrize("status", [301, 403])
def test_a_refused_delta_log_is_reported_at_once(status, store, bucket):
    appended(bucket / "t", 1, checkpoints=())
    store.behave(refusal=status, only=".json")
    with pytest.raises(OSError, match="Cannot read s3://") as error:
        live(dl.DeltaSource(store.url(bucket / "t"), storage_options=store.storage_options))
    assert "try again" not in str(error.value)
    assert "\x1b" not in str(error.value)
    assert len(store.take_record().of("GET")) <= 2  # botocore follows a redirect once


@pytest.mark.slow
def test_plain_parquet_pays_no_request_beyond_its_listing(store, bucket):
    # At a bucket's root, one request is started early and may end after the listing does.
    (folder := bucket / "t").mkdir()
    pq.write_table(rows(range(5)), folder / "f.parquet")
    store.behave(latency=0.2)  # or one reply may come in time to spare a parallel request
    counts = []
    for lister in (list_files, tables.list_data):
        lister([store.url(folder)], store.storage_options)
        counts.append(len(store.take_record()))
    assert counts[0] == counts[1]


def test_a_signed_url_is_not_taken_for_a_table(tmp_path):
    pq.write_table(rows(range(5)), tmp_path / "f.parquet")
    content, paths = (tmp_path / "f.parquet").read_bytes(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.add(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with serving(Handler) as endpoint:
        (file,) = tables.list_data([f"{endpoint}/f.parquet?sig=1"], None).files
    assert (file.n_bytes, paths) == (len(content), {"/f.parquet?sig=1"})


def test_each_iceberg_manifest_takes_one_request(store, bucket):
    table = iceberg_table(store.url(bucket), **keys_for(store))
    for number in range(3):
        table.append(rows([number]))
    store.take_record()
    assert len(tables.list_data([table.metadata_location], store.storage_options).files) == 3
    assert [request.method for request in store.take_record()] == ["GET"] * (1 + 1 + 3)


def test_the_files_of_a_log_are_fetched_at_once(tmp_path, in_memory, monkeypatch):
    appended(tmp_path, 4, checkpoints=())
    url, together, get_file = in_memory(tmp_path), threading.Barrier(4), MemoryFileSystem.get_file

    def get_together(*args):
        together.wait(20)
        get_file(*args)

    monkeypatch.setattr(MemoryFileSystem, "get_file", get_together)
    assert len(tables.list_data([url], None).files) == 4
