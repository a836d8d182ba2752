"""The requests that fetch some column chunks of a file, in the order in which they are decoded."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dlinear.sizes import SIZES
from dlinear.sources.parquet.decoding import Span
from dlinear.sources.stores.read_ahead import Range

_SMALLEST_SLICE = 2**18
# A request takes in what lies between two chunks while that is under this share of what it is for,
# or is as short as the note that some writers put after each chunk.
_WASTED_SHARE, _SHORT_GAP = 1 / 8, 256


class _Slice(NamedTuple):
    """turn: sorts the slices by when they are needed."""

    start: int
    stop: int
    turn: tuple[int, float, int]
    is_whole: bool
    is_likely: bool


def ranges_of(
    metadata: pq.FileMetaData,
    span: Span,
    leaves: Sequence[int],
    types: Sequence[pa.DataType],
    budget: int,
    is_kept: Callable[[int, int], bool],
) -> list[Range]:
    """leaves: the wanted columns, in the order in which they are read. types: as they are decoded.
    budget: the most bytes that are fetched ahead. is_kept: whether a range is on the scratch disk.
    """
    slices = (
        s
        for group in span.row_groups
        for s in _slices(metadata, group, span, leaves, types, budget)
    )
    ranges: list[Range] = []
    turns: dict[Range, tuple[int, float, int]] = {}
    was_whole = False
    for start, stop, turn, is_whole, is_likely in sorted(slices):
        if was_whole and is_whole and _can_join(last := ranges[-1], start, stop, is_kept):
            last.stop, last.n_unread = stop, last.n_unread + stop - start
            turns[last] = min(turns[last], turn)
        else:
            ranges.append(Range(start, stop, stop - start, is_likely))
            turns[ranges[-1]] = turn
        was_whole = is_whole
    return sorted(ranges, key=turns.__getitem__)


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
) -> Iterator[_Slice]:
    """A large row group is streamed, with all its columns in step. So each chunk is cut into slices
    that are short enough for two of every column to be held."""
    row_group = metadata.row_group(group)
    chunks = [_extent(row_group.column(leaf)) for leaf in leaves]
    most, is_streamed = SIZES.request_bytes, span.is_streamed(types, row_group.num_rows)
    if is_streamed and sum(length for _, length in chunks) > budget:
        most = min(max(budget // (2 * len(chunks)), _SMALLEST_SLICE), most)
    # Of a part of a row group, the rows before it are decoded too, but not those after it.
    reach = span.rows.stop / row_group.num_rows if span.rows else 1
    for rank, (start, length) in enumerate(chunks):
        count = ceil(length / most)
        for k in range(count):
            ends = start + length * k // count, start + length * (k + 1) // count
            turn = (group, k / count, rank) if is_streamed else (group, rank, k)
            yield _Slice(*ends, turn, count == 1, k <= reach * count + 0.5)


def _extent(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    """Its start and its length. Some writers give a chunk without a dictionary the offset 0."""
    start = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or start, start), chunk.total_compressed_size
