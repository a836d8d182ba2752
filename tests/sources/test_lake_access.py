"""A pyiceberg table's access to its store, as a worker gets it, against a catalog on loopback."""

import json
import pickle
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io.fsspec import FsspecFileIO

import dlinear as dl
from dlinear.sources.inputs import open_files
from dlinear.sources.lake import iceberg_s3
from dlinear.sources.lake.iceberg import filesystem_of
from tests.sources.test_lake import iceberg_table, live, rows

pytestmark = pytest.mark.slow

ROLE = """<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>role-key</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>
<SessionToken>role-token</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def keys_for(store):
    return {
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
        "s3.endpoint": store.endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": "dummy",
        "s3.secret-access-key": "dummy",
    }


@pytest.fixture
def catalog(store, bucket):
    """A REST catalog with one table, its signer, and STS. `config` is what it grants."""
    table = iceberg_table(store.url(bucket), **keys_for(store))
    table.append(rows(range(5)))
    state = SimpleNamespace(config={}, n_loads=0, posts=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "/config" in self.path:
                return self.reply(json.dumps({"defaults": {}, "overrides": {}}))
            state.n_loads += 1
            answer = {"metadata-location": table.metadata_location, "config": state.config}
            answer["metadata"] = json.loads(table.metadata.model_dump_json())
            return self.reply(json.dumps(answer), state.status)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            state.posts.append((self.headers["Authorization"], body))
            if not self.path.endswith("/sign"):
                return self.reply(ROLE)
            status = 200 if json.loads(body)["uri"].count("forbidden") == 0 else 403
            return self.reply(json.dumps({"uri": json.loads(body)["uri"], "headers": {}}), status)

        def reply(self, text, status=200):
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    with serving(Handler) as state.endpoint:
        rest = RestCatalog("rest", uri=state.endpoint, token="my-login", **keys_for(store))
        state.load = lambda: rest.load_table("db.rows")
        store.take_record()
        yield state


def on_a_worker(table):
    """Its file system and a data file. A new process would have no instance in fsspec's cache."""
    opened = open_files(table)
    iceberg_s3.CatalogS3FileSystem.clear_instance_cache()
    return pickle.loads(pickle.dumps(opened.filesystem)), opened.footers[0].file.path


def token_sent(filesystem, path):
    sent = []

    def note(request, **_):
        sent.append(request.headers["X-Amz-Security-Token"].decode())

    filesystem.connect().meta.events.register("before-send.s3", note)
    assert filesystem.cat_file(path, start=0, end=4) == b"PAR1"
    return sent[0]


def test_a_worker_has_its_requests_signed_by_the_catalog(catalog, store):
    catalog.config = {"s3.signer": "S3V4RestSigner"}
    table = catalog.load()
    assert live(table) == rows(range(5)).to_pylist()
    filesystem, path = on_a_worker(table)
    assert len(catalog.posts) == len(store.take_record())
    catalog.posts.clear()
    assert filesystem.cat_file(path, start=0, end=4) == b"PAR1"
    assert [login for login, _ in catalog.posts] == ["Bearer my-login"]
    with pytest.raises(PermissionError, match="signer refused"):
        filesystem.cat_file(f"{path}-forbidden", start=0)


def test_a_vended_token_is_renewed_before_it_expires(catalog, monkeypatch):
    start = time.time()

    def at(seconds, token):
        monkeypatch.setattr(iceberg_s3, "time", SimpleNamespace(time=lambda: start + seconds))
        expiry = str(int(1000 * (start + seconds + 3600)))
        catalog.config = {"s3.session-token": token, "s3.session-token-expires-at-ms": expiry}

    at(0, "first")
    filesystem, path = on_a_worker(catalog.load())
    at(3000, "second")
    assert (token_sent(filesystem, path), catalog.n_loads) == ("first", 1)
    at(3500, "second")
    assert [token_sent(filesystem, path) for _ in range(2)] == ["second"] * 2
    assert catalog.n_loads == 2
    catalog.status = 403
    at(7000, "third")
    assert token_sent(filesystem, path) == "second"
    at(7200, "third")
    for _ in range(2):
        with pytest.raises(PermissionError, match="catalog did not renew"):
            token_sent(filesystem, path)


def test_a_role_is_assumed(catalog, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", catalog.endpoint)
    role = "arn:aws:iam::000000000000:role/reader"
    catalog.config = {"s3.role-arn": role, "s3.role-session-name": "mine"}
    assert token_sent(*on_a_worker(catalog.load())) == "role-token"
    signature, body = catalog.posts[-1]
    assert "Credential=dummy/" in signature
    assert dict(parse_qsl(body)).items() >= {"RoleArn": role, "RoleSessionName": "mine"}.items()


def test_azure_s_account_is_kept_and_an_expired_token_is_named(monkeypatch):
    host = "account.dfs.core.windows.net"
    monkeypatch.setattr(FsspecFileIO, "get_fs", lambda _, *where: where)
    io = SimpleNamespace(properties={})
    table = SimpleNamespace(location=lambda: f"abfss://container@{host}/t", io=io)
    assert filesystem_of(table) == ("abfss", host)
    io.properties[f"adls.sas-token-expires-at-ms.{host}"] = "1000"
    with pytest.raises(dl.DataError, match=r"expired, by its 'adls\.sas-token"):
        filesystem_of(table)
