"""Which byte ranges of a Parquet file to request from a store, and in what order."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from operator import attrgetter

import pyarrow as pa
import pyarrow.parquet as pq

from dlinear.sizes import SIZES
from dlinear.sources.parquet.decoding import Span
from dlinear.sources.stores.requests import StoreRequest

_SMALLEST_SLICE = 2**18
# Two chunks are fetched by one request if the gap between them is under this share of the wanted
# bytes, or is as short as the metadata that some writers put after each chunk.
_WASTED_SHARE, _SHORT_GAP = 1 / 8, 256


@dataclass(eq=False)
class Range:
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


def leaves_of(schema: pq.ParquetSchema, choose: Callable[[Container[str]], list[str]]) -> list[int]:
    """The numbers of the Parquet columns that hold the names which `choose` takes from a file's."""
    by_name: dict[str, list[int]] = {}
    for leaf, column in enumerate(schema):
        # As to Arrow's reader, a name means each column whose path starts with it.
        path = column.path.split(".")
        for depth in range(len(path)):
            by_name.setdefault(".".join(path[: depth + 1]), []).append(leaf)
    return list(dict.fromkeys(leaf for name in choose(by_name) for leaf in by_name[name]))


def sliced_chunks(
    metadata: pq.FileMetaData,
    span: Span,
    leaves: Sequence[int],
    types: Sequence[pa.DataType],
    budget: int,
) -> Iterator[Range]:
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
                yield Range(start, stop, stop - start, order, count == 1, k <= reach * count + 0.5)


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """The chunk's start and length. Some writers give a missing dictionary the offset 0."""
    start = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or start, start), chunk.total_compressed_size


def coalesced(slices: Iterable[Range], is_kept: Callable[[int, int], bool]) -> list[Range]:
    """Join neighbours into one request, and put the requests in the order in which they are read.

    is_kept: whether a range is on the scratch disk already.
    """
    ranges: list[Range] = []
    for each in sorted(slices, key=attrgetter("start")):
        if ranges and _can_join(last := ranges[-1], each, is_kept):
            last.stop, last.n_unread = each.stop, last.n_unread + each.n_unread
            last.order = min(last.order, each.order)
        else:
            ranges.append(each)
    return sorted(ranges, key=attrgetter("order"))


def _can_join(left: Range, right: Range, is_kept: Callable[[int, int], bool]) -> bool:
    gap, length = right.start - left.stop, right.stop - left.start
    is_tight = gap <= _SHORT_GAP or length <= (1 + _WASTED_SHARE) * (left.n_unread + right.n_unread)
    if not (left.is_whole and right.is_whole and is_tight) or gap < 0:
        return False
    is_either_kept = is_kept(left.start, left.stop) or is_kept(right.start, right.stop)
    return length <= SIZES.request_bytes and (not is_either_kept or is_kept(left.start, right.stop))
