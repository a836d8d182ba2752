"""The process behind `benchmarks.store`: as much of S3's protocol as dlinear's clients speak.

It checks no signatures. It needs only the standard library, so it starts at once.
"""

import json
import math
import os
import random
import shutil
import sys
import tempfile
import threading
import time
from bisect import bisect_right
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

HOST = "127.0.0.1"
REGION = "us-east-1"
CONTROL = "/_control"  # No bucket's name starts with an underscore.
SLICE_BYTES = 2**20
PAGE_KEYS = 1000
ERRORS = {
    301: ("PermanentRedirect", "The bucket must be addressed using the specified endpoint."),
    400: ("InvalidRequest", "This store does not take such a request."),
    403: ("AccessDenied", "Access Denied"),
    404: ("NoSuchKey", "The specified key does not exist."),
    412: ("PreconditionFailed", "At least one of the pre-conditions you specified did not hold"),
    416: ("InvalidRange", "The requested range is not satisfiable"),
    503: ("SlowDown", "Please reduce your request rate."),
}


@dataclass(frozen=True)
class Conditions:
    latency: float = 0.0  # Seconds to the first byte.
    rate: float = math.inf  # Bytes a second, for each request.
    busy_share: float = 0.0  # Of requests, answered 503.
    stall_share: float = 0.0  # Of requests, answered `stall_seconds` late.
    stall_seconds: float = 2.0
    seed: int = 0
    refusal: int | None = None  # 403 or 301: the answer to every request.
    only: str = ""  # 503s, stalls and refusals meet only the keys that contain this.


class Request(NamedTuple):
    method: str  # HTTP's, or LIST.
    key: str  # With its bucket. For LIST, the prefix.
    range: tuple[int, int] | None  # The start and stop of a ranged read that was granted.
    bytes: int  # Of the object, in the answer.
    status: int  # 0 until it is answered.


class Refused(Exception):
    """Ends a request. Its arguments are the status and, for 412, the header that failed."""


def xml(tag, *children, **fields):
    inside = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inside}{''.join(children)}</{tag}>"


def etag(status):
    # Unlike the modification time, the change time cannot be set back after a rewrite.
    return f'"{status.st_ino:x}{status.st_size:x}{status.st_ctime_ns:x}"'


def version(status):
    modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
    return {"ETag": etag(status), "LastModified": modified}


def names_under(folder, stem, recursive):
    """The files in `folder` that start with `stem`; unless `recursive`, also "subfolder/"."""
    try:
        entries = [entry for entry in os.scandir(folder) if entry.name.startswith(stem)]
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not entry.is_dir():
            yield entry.name
        elif recursive:
            yield from (f"{entry.name}/{name}" for name in names_under(entry, "", True))
        elif any(names_under(entry, "", True)):
            yield f"{entry.name}/"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        """The record takes the place of a log."""

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == CONTROL:
            return self.control()
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.bucket, _, key = unquote(url.path).lstrip("/").partition("/")
        self.method = "LIST" if self.command == "GET" and not key else self.command
        self.key = f"{self.bucket}/{key or self.query.get('prefix', '')}"
        self.conditions = self.server.conditions
        self.record, self.entry = self.server.enter(Request(self.method, self.key, None, 0, 0))
        try:
            self.meet_conditions()
            self.operation(key)()
        except Refused as refused:
            self.refuse(*refused.args)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            self.refuse(404)
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def control(self):
        self.entry = None
        if self.command == "PUT":
            self.server.behave(Conditions(**json.loads(self.body)))
            self.reply(200)
        else:
            self.reply(200, json.dumps(self.server.take_record()))

    def meet_conditions(self):
        conditions = self.conditions
        time.sleep(conditions.latency + len(self.body) / conditions.rate)
        if conditions.only not in self.key:
            return
        if conditions.refusal:
            raise Refused(conditions.refusal)
        draw = self.server.random.random()
        if draw < conditions.busy_share:
            raise Refused(503)
        if draw < conditions.busy_share + conditions.stall_share:
            time.sleep(conditions.stall_seconds)

    def operation(self, key):
        if self.method == "LIST":
            return self.list_objects
        if "delete" in self.query:
            return self.delete_objects
        if not key:
            return self.touch_bucket
        if "uploads" in self.query or "uploadId" in self.query:
            return self.upload_in_parts
        operations = {"PUT": self.put_object, "DELETE": self.delete_object}
        return operations.get(self.method, self.get_object)

    def file(self, key):
        if ".." in key.split("/"):
            raise Refused(400)
        return self.server.root / key.lstrip("/")

    def begin_reply(self, status, length, headers, **recorded):
        if self.entry is not None:
            self.record[self.entry] = self.record[self.entry]._replace(status=status, **recorded)
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def reply(self, status, text="", **headers):
        body = text.encode()
        self.begin_reply(status, len(body), headers)
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, condition=""):
        if status not in ERRORS:
            return self.reply(status)
        code, message = ERRORS[status]
        # Like S3's, the 301 names a region and has no Location to follow.
        headers = {"x-amz-bucket-region": "eu-west-1"} if status == 301 else {}
        error = xml("Error", Code=code, Message=message, Condition=condition)
        return self.reply(status, error, **headers)

    def check_preconditions(self, tag):
        """`tag` is the object's ETag, or None if there is no object."""

        def matches(header):
            return tag is not None and self.headers[header].strip('"') in ("*", tag.strip('"'))

        if "If-Match" in self.headers and not matches("If-Match"):
            raise Refused(412 if tag else 404, "If-Match")
        if "If-None-Match" in self.headers and matches("If-None-Match"):
            raise Refused(304 if self.method in ("GET", "HEAD") else 412, "If-None-Match")

    def asked_range(self, size):
        if "Range" not in self.headers:
            return None
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        if first:
            start, stop = int(first), min(int(last or size) + 1, size)
        else:
            start, stop = max(size - int(last), 0), size
        if start >= stop:
            raise Refused(416)
        return start, stop

    def get_object(self):
        with self.file(self.key).open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            self.check_preconditions(etag(status))
            span = self.asked_range(status.st_size)
            start, stop = span or (0, status.st_size)
            headers = {
                "ETag": etag(status),
                "Last-Modified": formatdate(status.st_mtime, usegmt=True),
                "Accept-Ranges": "bytes",
            }
            if span:
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            sent = 0 if self.method == "HEAD" else stop - start
            self.begin_reply(206 if span else 200, stop - start, headers, range=span, bytes=sent)
            began = time.monotonic()
            for done in range(0, sent, SLICE_BYTES):
                count = min(SLICE_BYTES, sent - done)
                due = began + (done + count) / self.conditions.rate
                time.sleep(max(due - time.monotonic(), 0))
                self.connection.sendfile(file, start + done, count)

    def content(self):
        """What a PUT carries, or the object that it copies."""
        if source := self.headers.get("x-amz-copy-source"):
            return self.file(unquote(urlsplit(source).path)).read_bytes()
        return self.body

    def publish(self, chunks):
        """Make the object appear whole, if the preconditions hold, and return its `version`."""
        path = self.file(self.key)
        with tempfile.TemporaryDirectory(dir=self.server.uploads) as folder:
            with (staged := Path(folder, "object")).open("wb") as file:
                file.writelines(chunks)
            with self.server.writing:
                self.check_preconditions(etag(path.stat()) if path.is_file() else None)
                path.parent.mkdir(parents=True, exist_ok=True)
                return version(staged.replace(path).stat())

    def put_object(self):
        if self.key.endswith("/"):  # A folder's marker, which no file can stand for.
            return self.reply(200, ETag='"0"')
        published = self.publish([self.content()])
        copied = xml("CopyObjectResult", **published) if "x-amz-copy-source" in self.headers else ""
        return self.reply(200, copied, ETag=published["ETag"])

    def upload_in_parts(self):
        if "uploads" in self.query:
            upload = Path(tempfile.mkdtemp(dir=self.server.uploads)).name
            return self.reply(200, xml("InitiateMultipartUploadResult", UploadId=upload))
        folder = self.file(f"{self.server.uploads.name}/{self.query['uploadId']}")
        if self.method == "PUT":
            part = folder / str(int(self.query["partNumber"]))
            part.write_bytes(self.content())
            return self.reply(200, ETag=etag(part.stat()))
        if self.method == "DELETE":
            shutil.rmtree(folder)
            return self.reply(204)
        published = self.publish(
            (folder / str(int(n))).read_bytes() for n in self.sent("PartNumber")
        )
        shutil.rmtree(folder)
        return self.reply(200, xml("CompleteMultipartUploadResult", ETag=published["ETag"]))

    def sent(self, tag):
        """The texts of the elements `tag` in the request's body."""
        return [
            found.text for found in ElementTree.fromstring(self.body).iterfind(f".//{{*}}{tag}")
        ]

    def remove(self, key):
        path = self.file(key)
        with self.server.writing:
            if not path.is_file():
                return
            path.unlink()
            # S3 has no empty folders, and a later object may take the name of one.
            for folder in path.parents[: len(Path(key).parts) - 2]:
                if folder.is_symlink() or any(folder.iterdir()):
                    break
                folder.rmdir()

    def delete_object(self):
        self.remove(self.key)
        self.reply(204)

    def delete_objects(self):
        keys = self.sent("Key")
        for key in keys:
            self.remove(f"{self.bucket}/{key}")
        self.reply(200, xml("DeleteResult", *(xml("Deleted", Key=key) for key in keys)))

    def touch_bucket(self):
        folder = self.file(self.bucket)
        if self.method == "PUT":
            folder.mkdir(exist_ok=True)
        self.reply(200 if folder.is_dir() else 404)

    def list_objects(self):
        bucket, query = self.file(self.bucket), self.query
        if not bucket.is_dir():
            return self.reply(404, xml("Error", Code="NoSuchBucket", Message="No such bucket"))
        prefix = query.get("prefix", "")
        parent, slash, stem = prefix.rpartition("/")
        names = names_under(self.file(f"{self.bucket}/{parent}"), stem, not query.get("delimiter"))
        keys = sorted(parent + slash + name for name in names)
        first = bisect_right(keys, query.get("continuation-token", query.get("start-after", "")))
        page = keys[first : first + min(int(query.get("max-keys", PAGE_KEYS)), PAGE_KEYS)]
        fields = {"Name": self.bucket, "Prefix": prefix, "IsTruncated": "false"}
        if page and page[-1] != keys[-1]:
            fields |= {"IsTruncated": "true", "NextContinuationToken": page[-1]}
        objects, folders = [], []
        for key in page:
            if key.endswith("/"):
                folders.append(xml("CommonPrefixes", Prefix=key))
                continue
            try:
                status = os.stat(f"{bucket}/{key}")
            except FileNotFoundError:  # Deleted since the folder was read.
                continue
            objects.append(xml("Contents", Key=key, Size=status.st_size, **version(status)))
        fields["KeyCount"] = len(objects) + len(folders)
        return self.reply(200, xml("ListBucketResult", *objects, *folders, **fields))


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, root):
        super().__init__((HOST, 0), Handler)
        self.root = root
        # Beside the buckets: on their file system, so that a rename publishes an object.
        self.uploads = root / "_uploads"
        self.uploads.mkdir(exist_ok=True)
        self.writing, self.recording = threading.Lock(), threading.Lock()
        self.record = []
        self.behave(Conditions())

    def behave(self, conditions):
        self.conditions, self.random = conditions, random.Random(conditions.seed)

    def enter(self, request):
        """Record a request as it arrives, so that a late answer cannot fall in a later record."""
        with self.recording:
            self.record.append(request)
            return self.record, len(self.record) - 1

    def take_record(self):
        with self.recording:
            record, self.record = self.record, []
        return record

    def handle_error(self, request, address):
        # A client hangs up on a request that it has given up or made twice.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


if __name__ == "__main__":
    server = Server(Path(sys.argv[1]))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
