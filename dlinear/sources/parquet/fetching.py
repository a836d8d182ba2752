"""Fetching from a store the byte ranges that a task will decode, ahead of the decoder."""

from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby
from math import ceil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.cluster import memory_of_a_task
from dlinear.runtime.fetch_cache import current_scratch
from dlinear.sizes import SIZES
from dlinear.sources.parquet.decoding import Cursor, Span
from dlinear.sources.parquet.footers import columns_in, explaining, raw_footers
from dlinear.sources.stores.client import client_of
from dlinear.sources.stores.read_ahead import FilePlan, PlannedFile, Range, ReadAhead
from dlinear.sources.stores.requests import Requests

# A parsed footer takes about this many times its bytes.
_PARSED_FOOTER = 10

_current: ContextVar["Fetcher | None"] = ContextVar("dlinear_fetcher", default=None)
_SMALLEST_SLICE = 2**18
# Two chunks are fetched by one request if the gap between them is under this share of the wanted
# bytes, or is as short as the metadata that some writers put after each chunk.
_WASTED_SHARE, _SHORT_GAP = 1 / 8, 256


class Opened(NamedTuple):
    """A file for Arrow, and its footer if that has been read."""

    handle: pa.NativeFile | PlannedFile
    cursor: Cursor
    metadata: pq.FileMetaData | None = None


@dataclass(frozen=True)
class Spans:
    """What one piece fetches. It is a `Fetch`, in the terms of `runtime.pieces`.

    names: given a span and the names that its file has, the columns that are read, in order.
    types: what those are decoded to.
    """

    filesystem: AbstractFileSystem
    spans: Sequence[Span]
    names: Callable[[Span, Container[str]], list[str]]
    types: Sequence[pa.DataType]

    @property
    def n_cells(self) -> int:
        return sum(span.n_rows for span in self.spans) * max(len(self.types), 1)

    @property
    def is_continuation(self) -> bool:
        return self.spans[0].is_continuation

    @staticmethod
    @contextmanager
    def fetching(run: Sequence["Spans"]) -> Iterator[None]:
        with Fetcher.of(run) as fetcher:
            token = _current.set(fetcher)
            try:
                yield
            finally:
                _current.reset(token)

    @contextmanager
    def fetcher(self) -> Iterator["Fetcher"]:
        """The fetcher of the whole task, if these spans come next in it. Otherwise a new one."""
        if (current := _current.get()) and current.is_next(self.spans[0]):
            yield current
        else:
            with Fetcher.of([self]) as own:
                yield own


class Fetcher:
    """Opens spans in the order given. Their columns are fetched ahead, across files and pieces."""

    def __init__(self, run: Sequence[Spans], requests: Requests) -> None:
        self._client, self._scratch = client_of(run[0].filesystem), current_scratch()
        self._budget = min(int(SIZES.read_ahead_share * memory_of_a_task()), SIZES.read_ahead_bytes)
        self._unopened = deque(span for each in run for span in each.spans)
        self._open: tuple[FilePlan, Cursor] | None = None
        plans = self._plans(_joined(run), requests)
        self._ahead = ReadAhead(plans, self._client, requests, self._scratch, self._budget)

    @classmethod
    @contextmanager
    def of(cls, run: Sequence[Spans]) -> Iterator["Fetcher"]:
        with Requests() as requests:
            fetcher = cls(run, requests)
            yield fetcher
            fetcher._ahead.wait_for_checks()

    def is_next(self, span: Span) -> bool:
        return bool(self._unopened) and self._unopened[0] is span

    @contextmanager
    def opened(self, span: Span) -> Iterator[Opened]:
        assert self.is_next(span)
        self._unopened.popleft()
        plan, cursor = self._open or (self._ahead.next_plan(), Cursor())
        goes_on = bool(self._unopened) and _follows(self._unopened[0], span)
        self._open = (plan, cursor) if goes_on else None
        try:
            with explaining(span.file):
                yield Opened(PlannedFile(self._ahead, plan), cursor, plan.metadata)
        except DataError:
            # A file that changed while it was read looks damaged, so check for that first.
            with suppress(OSError):
                self._client.require_unchanged(span.file)
            raise
        finally:
            if not goes_on:
                self._ahead.finish(plan)

    def _plans(self, work: Sequence[tuple[Span, Spans]], requests: Requests) -> Iterator[FilePlan]:
        by_file = [list(run) for _, run in groupby(work, key=lambda each: each[0].file.path)]
        firsts = [run[0][0] for run in by_file]
        lacking = (span.file for span in firsts if not span.raw_footer)
        footers, leaves = raw_footers(lacking, self._client, requests, self._scratch), _Leaves()
        for first, run in zip(firsts, by_file, strict=True):
            file = first.file
            with explaining(file):
                metadata = pq.read_metadata(pa.BufferReader(first.raw_footer or next(footers)))
            is_kept = partial(self._scratch.holds, file) if self._scratch else lambda *ends: False
            n_bytes = _PARSED_FOOTER * metadata.serialized_size
            for span, piece in run:
                wanted = leaves.of(metadata, span, piece)
                ranges = _ranges(metadata, span, wanted, piece.types, self._budget, is_kept)
                yield FilePlan(file, ranges, n_bytes if span is first else 0, metadata)


def _joined(run: Sequence[Spans]) -> list[tuple[Span, Spans]]:
    """Each span with its piece. Adjacent parts of one row group share a plan, which is that of the
    last part, since it needs the bytes of all the earlier ones.
    """
    work: list[tuple[Span, Spans]] = []
    for span, piece in ((span, each) for each in run for span in each.spans):
        if work and _follows(span, work[-1][0]):
            work.pop()
        work.append((span, piece))
    return work


def _follows(span: Span, last: Span) -> bool:
    is_alike = (span.file.path, span.row_groups) == (last.file.path, last.row_groups)
    return bool(is_alike and span.rows and last.rows and span.rows.start == last.rows.stop)


class _Leaves:
    """Finds the numbers of the wanted Parquet columns, and reuses them for the same schema."""

    def __init__(self) -> None:
        self._last: tuple[pq.ParquetSchema, object] | None = None
        self._leaves: list[int] = []

    def of(self, metadata: pq.FileMetaData, span: Span, piece: Spans) -> list[int]:
        schema = columns_in(metadata)
        if self._last != (schema, span.renames):
            by_name: dict[str, list[int]] = {}
            for leaf in range(len(schema)):
                # As to Arrow's reader, a name means each column whose path starts with it.
                path = schema.column(leaf).path.split(".")
                for depth in range(len(path)):
                    by_name.setdefault(".".join(path[: depth + 1]), []).append(leaf)
            leaves = (leaf for name in piece.names(span, by_name) for leaf in by_name[name])
            self._last, self._leaves = (schema, span.renames), list(dict.fromkeys(leaves))
        return self._leaves


class _ChunkSlice(NamedTuple):
    """Some bytes of a column chunk.

    order: sorts the slices by when the decoder needs them.
    is_whole: whether it is the whole chunk, and so may share a request with its neighbours.
    is_likely: whether the decoder is expected to get this far.
    """

    start: int
    stop: int
    order: tuple[int, float, int]
    is_whole: bool
    is_likely: bool


def _ranges(
    metadata: pq.FileMetaData,
    span: Span,
    leaves: Sequence[int],
    types: Sequence[pa.DataType],
    budget: int,
    is_kept: Callable[[int, int], bool],
) -> list[Range]:
    """The byte ranges to request for a span, in the order in which they are decoded.

    leaves: the wanted columns, in the order in which they are read.
    types: what they are decoded to.
    budget: the most bytes that are fetched ahead.
    is_kept: whether a range is on the scratch disk already.
    """
    slices = chain.from_iterable(
        _slices(metadata, group, span, leaves, types, budget) for group in span.row_groups
    )
    ranges: list[Range] = []
    orders: dict[Range, tuple[int, float, int]] = {}
    was_whole = False
    for start, stop, order, is_whole, is_likely in sorted(slices):
        if was_whole and is_whole and _can_join(last := ranges[-1], start, stop, is_kept):
            last.stop, last.n_unread = stop, last.n_unread + stop - start
            orders[last] = min(orders[last], order)
        else:
            ranges.append(Range(start, stop, stop - start, is_likely))
            orders[ranges[-1]] = order
        was_whole = is_whole
    return sorted(ranges, key=orders.__getitem__)


def _can_join(last: Range, start: int, stop: int, is_kept: Callable[[int, int], bool]) -> bool:
    if not is_kept(last.start, stop) and (is_kept(last.start, last.stop) or is_kept(start, stop)):
        return False
    n_wanted, length = last.n_unread + stop - start, stop - last.start
    is_tight = start - last.stop <= _SHORT_GAP or length <= (1 + _WASTED_SHARE) * n_wanted
    return last.stop <= start and length <= SIZES.request_bytes and is_tight


def _slices(
    metadata: pq.FileMetaData,
    group: int,
    span: Span,
    leaves: Sequence[int],
    types: Sequence[pa.DataType],
    budget: int,
) -> Iterator[_ChunkSlice]:
    """The wanted column chunks of a row group, cut into slices of at most one request.

    Streaming reads all columns side by side, so two slices of every column must then fit in the
    budget.
    """
    row_group = metadata.row_group(group)
    chunks = [_extent(row_group.column(leaf)) for leaf in leaves]
    most, is_streamed = SIZES.request_bytes, span.is_streamed(types, row_group.num_rows)
    if is_streamed and sum(length for _, length in chunks) > budget:
        most = min(max(budget // (2 * len(chunks)), _SMALLEST_SLICE), most)
    # To decode a part of a row group, the rows before it are needed, but not those after it.
    reach = span.rows.stop / row_group.num_rows if span.rows else 1
    for rank, (start, length) in enumerate(chunks):
        count = ceil(length / most)
        for k in range(count):
            ends = start + length * k // count, start + length * (k + 1) // count
            order = (group, k / count, rank) if is_streamed else (group, rank, k)
            yield _ChunkSlice(*ends, order, count == 1, k <= reach * count + 0.5)


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """The chunk's start and length. Some writers give a missing dictionary the offset 0."""
    start = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or start, start), chunk.total_compressed_size
