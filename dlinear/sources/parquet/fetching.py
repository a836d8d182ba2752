"""Which byte ranges a task will decode, and fetching those from a store ahead of the decoder."""

import io
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import ceil
from operator import attrgetter
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from dlinear.errors import DataError
from dlinear.runtime.cluster import memory_of_a_task
from dlinear.runtime.scratch_space import current_range_cache
from dlinear.sizes import SIZES
from dlinear.sources.files.listing import File
from dlinear.sources.parquet.decoding import Cursor, Span
from dlinear.sources.parquet.footers import columns_in, explaining, raw_footers
from dlinear.sources.stores.client import client_of
from dlinear.sources.stores.requests import Requests, StoreRequest

# A file for Arrow, where its reading is to go on, and its footer if that has been read.
Opened: TypeAlias = tuple[pa.NativeFile | io.RawIOBase, Cursor, pq.FileMetaData | None]

_SMALLEST_SLICE = 2**18
# Two chunks are fetched by one request if the gap between them is under this share of the wanted
# bytes, or is as short as the metadata that some writers put after each chunk.
_WASTED_SHARE, _SHORT_GAP = 1 / 8, 256
# A parsed footer takes about this many times its bytes.
_PARSED_FOOTER = 10
_current: ContextVar["Fetcher | None"] = ContextVar("dlinear_fetcher", default=None)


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
        """Whether it begins in the middle of a row group."""
        return bool((rows := self.spans[0].rows) and rows.start)

    @staticmethod
    @contextmanager
    def fetching(run: Sequence["Spans"]) -> Iterator[None]:
        with Fetcher.of(run) as fetcher:
            token = _current.set(fetcher)
            try:
                yield
            finally:
                _current.reset(token)

    def fetcher(self) -> AbstractContextManager["Fetcher"]:
        """The fetcher of the whole task, if these spans come next in it. Otherwise a new one."""
        if (current := _current.get()) and current.is_next(self.spans[0]):
            return nullcontext(current)
        return Fetcher.of([self])


@dataclass(eq=False)
class _Range:
    """The bytes of one request.

    n_unread: how many of them are still to be read. They are released when that reaches zero.
    order: sorts a file's ranges by when the decoder needs them.
    is_whole: whether it has whole column chunks, and so may share a request with its neighbours.
    is_likely: whether the decoder is expected to get this far, so that it is worth fetching ahead.
    """

    start: int
    stop: int
    n_unread: int
    order: tuple[float, ...] = ()
    is_whole: bool = False
    is_likely: bool = True
    request: StoreRequest | None = None

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(eq=False)
class _FilePlan:
    """The ranges of one file, in the order in which they will be read.

    n_other_bytes: the memory that its parsed footer, `metadata`, takes from the budget.
    is_checked: whether every request so far has shown that the file is unchanged.
    """

    file: File
    ranges: list[_Range]
    n_other_bytes: int
    metadata: pq.FileMetaData
    is_checked: bool = True


class Fetcher:
    """Opens spans in the order given. Their columns are fetched ahead, across files and pieces,
    with about a budget of unread bytes fetched or in flight.
    """

    def __init__(self, run: Sequence[Spans], requests: Requests) -> None:
        self._client, self._scratch = client_of(run[0].filesystem), current_range_cache()
        self._requests = requests
        self._room = min(int(SIZES.read_ahead_share * memory_of_a_task()), SIZES.read_ahead_bytes)
        self._unopened = deque(span for each in run for span in each.spans)
        self._open: tuple[_FilePlan, Cursor] | None = None
        self._unplanned = self._planned(_joined(run), budget=self._room)
        self._plans: deque[_FilePlan] = deque()
        self._waiting: deque[tuple[File, _Range]] = deque()
        self._checks: deque[StoreRequest] = deque()

    @classmethod
    @contextmanager
    def of(cls, run: Sequence[Spans]) -> Iterator["Fetcher"]:
        with Requests() as requests:
            yield (fetcher := cls(run, requests))
            for check in fetcher._checks:
                requests.result(check)

    def is_next(self, span: Span) -> bool:
        return bool(self._unopened) and self._unopened[0] is span

    @contextmanager
    def opened(self, span: Span) -> Iterator[Opened]:
        assert self.is_next(span)
        self._unopened.popleft()
        plan, cursor = self._open or (self._next_plan(), Cursor())
        goes_on = bool(self._unopened) and _follows(self._unopened[0], span)
        self._open = (plan, cursor) if goes_on else None
        try:
            with explaining(span.file):
                yield _PlannedFile(self, plan), cursor, plan.metadata
        except DataError:
            # A file that changed while it was read looks damaged, so check for that first.
            with suppress(OSError):
                self._client.require_unchanged(span.file)
            raise
        finally:
            if not goes_on:
                self._finish(plan)

    def content(self, plan: _FilePlan, each: _Range, n_bytes: int) -> memoryview:
        """The bytes of the whole range. The caller is about to read `n_bytes` of them."""
        request = each.request or self._start(plan.file, each, is_urgent=True)
        content, is_checked = self._requests.result(request)
        plan.is_checked &= is_checked
        each.n_unread -= n_bytes
        if each.n_unread <= 0:
            self._release(each)
            self._fill()
        return content

    def _planned(self, work: Sequence[tuple[Span, Spans]], budget: int) -> Iterator[_FilePlan]:
        by_file = [list(run) for _, run in groupby(work, key=lambda each: each[0].file.path)]
        firsts = [run[0][0] for run in by_file]
        lacking = (span.file for span in firsts if not span.raw_footer)
        footers, last = raw_footers(lacking, self._client, self._requests, self._scratch), None
        for first, run in zip(firsts, by_file, strict=True):
            file = first.file
            with explaining(file):
                metadata = pq.read_metadata(pa.BufferReader(first.raw_footer or next(footers)))
            is_kept = partial(self._scratch.holds, file) if self._scratch else lambda *ends: False
            schema, n_bytes = columns_in(metadata), _PARSED_FOOTER * metadata.serialized_size
            for span, piece in run:
                if last != (schema, span.renames):
                    leaves = _leaves_of(schema, partial(piece.names, span))
                    last = (schema, span.renames)
                slices = _sliced_chunks(metadata, span, leaves, piece.types, budget)
                ranges = _coalesced(slices, is_kept)
                yield _FilePlan(file, ranges, n_bytes if span is first else 0, metadata)

    def _next_plan(self) -> _FilePlan:
        self._fill()
        if not self._plans:
            self._take(next(self._unplanned))
        return self._plans.popleft()

    def _fill(self) -> None:
        while self._room > 0:
            if self._waiting:
                file, each = self._waiting.popleft()
                if each.n_unread > 0 and each.request is None:
                    self._start(file, each)
            elif plan := next(self._unplanned, None):
                self._take(plan)
            else:
                return

    def _take(self, plan: _FilePlan) -> None:
        self._plans.append(plan)
        self._room -= plan.n_other_bytes
        self._waiting.extend((plan.file, each) for each in plan.ranges if each.is_likely)

    def _start(self, file: File, each: _Range, is_urgent: bool = False) -> StoreRequest:
        fetch = partial(self._client.get, file, each.start, each.stop, self._scratch)
        is_kept = self._scratch and self._scratch.holds(file, each.start, each.stop)
        each.request = self._requests.start(fetch, 0 if is_kept else len(each), is_urgent)
        self._room -= len(each)
        return each.request

    def _release(self, each: _Range) -> None:
        if each.request:
            each.request.outcome.cancel()
            self._room += len(each)
        each.request, each.n_unread = None, 0

    def _finish(self, plan: _FilePlan) -> None:
        """Release the plan's bytes, and check its file for changes unless its requests did."""
        for each in plan.ranges:
            self._release(each)
        self._room += plan.n_other_bytes
        if not (plan.is_checked or plan.file.is_logged):
            check = partial(self._client.require_unchanged, plan.file)
            self._checks.append(self._requests.start(check, 1))
        while self._checks and self._checks[0].outcome.done():
            self._checks.popleft().outcome.result()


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


def _leaves_of(
    schema: pq.ParquetSchema, choose: Callable[[Container[str]], list[str]]
) -> list[int]:
    """The numbers of the Parquet columns that hold the names which `choose` takes from a file's."""
    by_name: dict[str, list[int]] = {}
    for leaf, column in enumerate(schema):
        # As to Arrow's reader, a name means each column whose path starts with it.
        path = column.path.split(".")
        for depth in range(len(path)):
            by_name.setdefault(".".join(path[: depth + 1]), []).append(leaf)
    return list(dict.fromkeys(leaf for name in choose(by_name) for leaf in by_name[name]))


def _sliced_chunks(
    metadata: pq.FileMetaData,
    span: Span,
    leaves: Sequence[int],
    types: Sequence[pa.DataType],
    budget: int,
) -> Iterator[_Range]:
    """The wanted column chunks of a span, cut into slices of at most one request.

    leaves: the wanted columns, in the order in which they are read.
    types: what they are decoded to.
    budget: the most bytes that are fetched ahead. Streaming reads all columns side by side, so two
        slices of every column must then fit in it.
    """
    for group in span.row_groups:
        row_group = metadata.row_group(group)
        chunks = [_extent(row_group.column(leaf)) for leaf in leaves]
        most, is_streamed = SIZES.request_bytes, span.is_streamed(types, row_group.num_rows)
        if is_streamed and sum(length for _, length in chunks) > budget:
            most = min(max(budget // (2 * len(chunks)), _SMALLEST_SLICE), most)
        # To decode a part of a row group, the rows before it are needed, but not those after it.
        reach = span.rows.stop / row_group.num_rows if span.rows else 1
        for rank, (first, length) in enumerate(chunks):
            count = ceil(length / most)
            for k in range(count):
                start, stop = first + length * k // count, first + length * (k + 1) // count
                order = (group, k / count, rank) if is_streamed else (group, rank, k)
                yield _Range(start, stop, stop - start, order, count == 1, k <= reach * count + 0.5)


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """The chunk's start and length. Some writers give a missing dictionary the offset 0."""
    start = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or start, start), chunk.total_compressed_size


def _coalesced(slices: Iterable[_Range], is_kept: Callable[[int, int], bool]) -> list[_Range]:
    """Join neighbours into one request, and put the requests in the order in which they are read.

    is_kept: whether a range is on the scratch disk already.
    """
    ranges: list[_Range] = []
    for each in sorted(slices, key=attrgetter("start")):
        if ranges and _can_join(last := ranges[-1], each, is_kept):
            last.stop, last.n_unread = each.stop, last.n_unread + each.n_unread
            last.order = min(last.order, each.order)
        else:
            ranges.append(each)
    return sorted(ranges, key=attrgetter("order"))


def _can_join(left: _Range, right: _Range, is_kept: Callable[[int, int], bool]) -> bool:
    gap, length = right.start - left.stop, right.stop - left.start
    is_tight = gap <= _SHORT_GAP or length <= (1 + _WASTED_SHARE) * (left.n_unread + right.n_unread)
    if not (left.is_whole and right.is_whole and is_tight) or gap < 0:
        return False
    is_either_kept = is_kept(left.start, left.stop) or is_kept(right.start, right.stop)
    return length <= SIZES.request_bytes and (not is_either_kept or is_kept(left.start, right.stop))


class _PlannedFile(io.RawIOBase):
    """A file for Arrow to read. Whatever the plan lacks is fetched when it is asked for."""

    def __init__(self, fetcher: Fetcher, plan: _FilePlan) -> None:
        self._fetcher, self._plan, self._position = fetcher, plan, 0
        self._ranges = sorted(plan.ranges, key=attrgetter("start"))
        self._starts = [each.start for each in self._ranges] + [plan.file.n_bytes]

    def read(self, size: int = -1) -> Any:
        n_left = self._plan.file.n_bytes - self._position
        stop, parts = self._position + (n_left if size < 0 else min(size, n_left)), []
        while self._position < stop:
            parts.append(self._part(self._position, stop))
            self._position += len(parts[-1])
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._plan.file.n_bytes)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def _part(self, start: int, stop: int) -> memoryview:
        """The bytes from `start`, as far as one source has them."""
        index = bisect_right(self._starts, start)
        if not index or start >= (each := self._ranges[index - 1]).stop:
            stop = min(stop, self._starts[index])
            each = _Range(start, stop, stop - start)
        stop = min(stop, each.stop)
        content = self._fetcher.content(self._plan, each, stop - start)
        return content[start - each.start : stop - each.start]
