"""Writing one file to a store. Each part is uploaded while the next ones are being made."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem

from dlinear.sources.stores.client import client_of

if TYPE_CHECKING:
    from obstore.store import S3Store

# S3 takes parts from 5 MB, and 10,000 of them.
_PART_BYTES, _PARTS_IN_FLIGHT = 2**23, 6


@contextmanager
def creating(filesystem: AbstractFileSystem, path: str) -> Iterator[io.IOBase]:
    """Open a file for writing. The caller retries: after obstore fails, fsspec is used instead."""
    client = client_of(filesystem)
    if not (bucket := client.bucket_of(path)):
        with filesystem.open(path, "wb") as file:
            yield file
        return
    yield (upload := _Upload(bucket, path.partition("/")[2], partial(client.pause_obstore, path)))
    upload.finish()
    filesystem.invalidate_cache(path)


class _Upload(io.RawIOBase):
    """obstore's writer, as a file that Arrow takes."""

    def __init__(self, bucket: "S3Store", key: str, on_failure: Callable[[], None]) -> None:
        from obstore import open_writer

        self._on_failure, self._position = on_failure, 0
        with self._failing():
            self._writer = open_writer(
                bucket, key, buffer_size=_PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
            )

    def write(self, content: Any) -> int:
        with self._failing():
            self._writer.write(content := bytes(content))
        self._position += len(content)
        return len(content)

    def finish(self) -> None:
        with self._failing():
            self._writer.close()

    def tell(self) -> int:
        return self._position

    def writable(self) -> bool:
        return True

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """obstore's errors quote the request, so they are not for users."""
        try:
            yield
        except Exception:
            self._on_failure()
            raise ConnectionError("an upload failed") from None
