"""Values that are slow to make and too large for memory, kept on a scratch disk between passes.

Dask's own spilling writes a value again after each use. Here each is written once, and is read
back through the page cache. What a worker does not have, it makes again.
"""

import pickle
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from itertools import accumulate, islice
from typing import Any, NamedTuple, TypeVar

from dlinear.runtime.scratch_file import Allowance, ScratchFile, padded, pages

T = TypeVar("T")

_CACHE_LINE = 64


class _Record(NamedTuple):
    """One value on the disk. spans: from `place` on, its pickle and then each of its arrays."""

    place: int
    spans: list[slice]


class Spill:
    """Sequences of values, by key. Only one value of a sequence is in memory at a time."""

    def __init__(self, allowance: Allowance) -> None:
        self._file = ScratchFile(allowance, is_direct=False)
        self._records: dict[Hashable, list[_Record]] = {}

    def discard(self) -> None:
        self._file.discard()

    def values(self, key: Hashable, make: Callable[[], Iterator[T]]) -> Iterator[T]:
        """What `make` yields, which must be the same whenever the key is."""
        if (records := self._records.get(key)) is None:
            yield from self._writing(key, make())
            return
        for n_read, record in enumerate(records):
            try:
                value = self._read(record)
            except OSError:
                yield from islice(make(), n_read, None)
                return
            yield value

    def _writing(self, key: Hashable, values: Iterator[T]) -> Iterator[T]:
        records = []
        for value in values:
            if not self._file.is_full:
                with suppress(OSError):
                    records.append(self._write(value))
            yield value
        if not self._file.is_full:
            self._records[key] = records

    def _write(self, value: object) -> _Record:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(each.raw() for each in buffers)]
        edges = accumulate((padded(len(part), _CACHE_LINE) for part in parts), initial=0)
        spans = [slice(at, at + len(part)) for at, part in zip(edges, parts, strict=False)]
        content = pages(spans[-1].stop)
        for span, part in zip(spans, parts, strict=True):
            content[span] = part
        return _Record(self._file.append(content), spans)

    def _read(self, record: _Record) -> Any:
        content = self._file.read(record.place, record.spans[-1].stop)
        pickled, *arrays = (content[span] for span in record.spans)
        return pickle.loads(pickled, buffers=arrays)
