"""The footers of files on a store, as bytes. One request usually fetches each."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from dlinear.runtime.scratch import Scratch
from dlinear.sources.parquet.files import File
from dlinear.sources.stores.client import Client
from dlinear.sources.stores.read_ahead import fetched
from dlinear.sources.stores.requests import Requests

# A footer's length is in the file's last bytes, so the first request has to guess it.
_GUESSED_SHARE, _LEAST_GUESS, _MOST_GUESS = 1 / 64, 2**12, 2**17
_MAGIC, _END_BYTES = b"PAR1", 8


def tails_of(
    files: Iterable[File], client: Client, requests: Requests, scratch: Scratch | None = None
) -> Iterator[bytes | Exception]:
    """Each file's footer, with what follows it; or what fetching it raised."""

    def get(file: File, start: int, stop: int) -> bytes:
        return bytes(fetched(client, scratch, file, start, stop).content)

    return requests.map((partial(_tail, file, get), _guess(file)) for file in files)


def parsed(tail: bytes | Exception) -> pa.BufferReader:
    """As a file that has no rows but the footer's."""
    if isinstance(tail, Exception):
        raise tail
    return pa.BufferReader(tail)


def _tail(file: File, get: Callable[[File, int, int], bytes]) -> bytes | Exception:
    try:
        tail = get(file, start := file.n_bytes - _guess(file), file.n_bytes)
        length = int.from_bytes(tail[-_END_BYTES : -len(_MAGIC)], "little") + _END_BYTES
        if not tail.endswith(_MAGIC) or length > file.n_bytes:
            return tail  # Arrow will say what is wrong with it
        return (
            tail[-length:]
            if length <= len(tail)
            else get(file, file.n_bytes - length, start) + tail
        )
    except (OSError, ValueError) as error:
        return error


def _guess(file: File) -> int:
    guess = min(max(int(_GUESSED_SHARE * file.n_bytes), _LEAST_GUESS), _MOST_GUESS)
    return min(guess, file.n_bytes)
