"""An S3 look-alike on loopback, over a folder whose subfolders are the buckets.

    with serving(folder, latency=0.03, rate=80e6) as store:
        dlinear.fit("y ~ x", "s3://bucket/table", storage_options=store.storage_options)
        record = store.take_record()

It runs in a process of its own, so a client that holds the GIL cannot hold it up.
`store_server.py` is that process.
"""

import json
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import store_server
from benchmarks.store_server import CONTROL, HOST, REGION, Request


class Record(list):
    """`Request`s, in the order of their arrival."""

    @property
    def bytes(self):
        """The bytes of objects that were asked for and granted."""
        return sum(request.bytes for request in self)

    def of(self, method):
        return Record(request for request in self if request.method == method)


@dataclass(frozen=True)
class Store:
    """A running store, in which `s3://bucket/key` is the file `folder/bucket/key`."""

    folder: Path
    port: int

    @property
    def endpoint(self):
        return f"http://{HOST}:{self.port}"

    @property
    def storage_options(self):
        """As s3fs, and so dlinear, takes them."""
        return {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": self.endpoint,
            "client_kwargs": {"region_name": REGION},
        }

    @property
    def object_store_options(self):
        """As Polars and deltalake take them."""
        return {
            "aws_access_key_id": "dummy",
            "aws_secret_access_key": "dummy",
            "aws_endpoint_url": self.endpoint,
            "aws_region": REGION,
            "aws_allow_http": "true",
        }

    def url(self, path):
        """The address of a file or folder inside `folder`."""
        return f"s3://{Path(path).relative_to(self.folder).as_posix()}"

    def behave(self, **conditions):
        """Set the given fields of `store_server.Conditions`, and the others to their defaults."""
        self._control("PUT", json.dumps(vars(store_server.Conditions(**conditions))))

    def take_record(self):
        """The requests since the record was last taken."""
        return Record(
            Request(method, key, span and tuple(span), *rest)
            for method, key, span, *rest in json.loads(self._control("POST"))
        )

    def _control(self, method, body=None):
        with closing(HTTPConnection(HOST, self.port)) as connection:
            connection.request(method, CONTROL, body)
            return connection.getresponse().read()


@contextmanager
def serving(folder, **conditions):
    """Run a `Store` over `folder`. It ends with its input, and so with this process at the last."""
    command = [sys.executable, "-I", store_server.__file__, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            store = Store(Path(folder), int(process.stdout.readline()))
            store.behave(**conditions)
            yield store
        finally:
            process.kill()
